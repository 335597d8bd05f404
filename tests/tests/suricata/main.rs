//! Holds Sanitizer's alerts and records to those of a real Suricata, which only ever reads a capture here.

mod alerts;
mod buffers;
mod captures;
mod et_open;
mod live;
mod records;
mod stock_rules;
mod trial;
