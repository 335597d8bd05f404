//! The kernel program in a test run: no interface, no daemon.

mod audit;
mod capture;
mod cases;
mod connections;
mod counters;
mod empty_buffer;
mod essentials;
mod fields;
mod flow_table;
mod forgeries;
mod fragments;
mod fuzz;
mod ip_operators;
mod limits;
mod malformed;
mod merged;
mod mitigation;
mod netfilter;
mod operators;
mod path_mtu;
mod ports;
mod properties;
mod scale;
mod sets;
mod translation;
mod verifier;
