//! The daemon and its clients, between test hosts.

mod access;
mod alerts;
mod capture;
mod commits;
mod connections;
mod containers;
mod controller;
mod credentials;
mod doctor;
mod fleet;
mod floods;
mod ids;
mod interfaces;
mod offload;
mod rules;
mod sanctl;
mod sets;
mod settings;
mod signatures;
mod stats;
mod support;
mod survival;
mod systemd;
mod traffic;
mod watch;
