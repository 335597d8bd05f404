//! The daemon on real drivers, and on the devices that are stacked on them.
//!
//! These need the NICs and the modules of `tests/in-guest`, so they are ignored elsewhere;
//! `tests/run --drivers` runs them. Under emulation a daemon is slow to start, so each test makes
//! many checks with one.

mod bonds;
mod both_ways;
mod bridges;
mod checks;
mod essentials;
mod hooks;
mod igb;
mod lab;
mod mirror;
mod mtu;
mod path;
mod tunnels;
mod vlans;
