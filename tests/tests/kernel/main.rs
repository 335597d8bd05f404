//! The kernel program on a bench: no interface, no daemon.

mod properties;
