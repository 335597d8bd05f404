//! The kernel program on a bench: no interface, no daemon.

mod cases;
mod counters;
mod essentials;
mod fields;
mod limits;
mod malformed;
mod operators;
mod properties;
mod scale;
mod sets;
