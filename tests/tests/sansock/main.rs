//! `sansock`, between test hosts.

mod knocking;
mod reach;
mod rules;
mod service;
mod starting;
mod support;
