//! The protocol parsers, driven as the engine drives them.

mod detection;
mod dns;
mod http;
mod http_bodies;
mod mutation;
mod session;
mod ssh;
mod tls;
