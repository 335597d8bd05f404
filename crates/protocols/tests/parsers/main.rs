//! The protocol parsers, driven as the engine drives them.

mod detection;
mod dns;
mod ftp;
mod http;
mod http2;
mod http2_limits;
mod http_anomalies;
mod http_bodies;
mod mail;
mod mdns;
mod mutation;
mod pop3;
mod quic;
mod quic_packets;
mod session;
mod smtp;
mod ssh;
mod tls;
mod web_frames;
mod websocket;
mod windows;
mod windows_messages;

use sanitizer_protocols::AppProtocol;

const DNS: AppProtocol = AppProtocol::named("dns");
const FTP: AppProtocol = AppProtocol::named("ftp");
const HTTP: AppProtocol = AppProtocol::named("http");
const POP3: AppProtocol = AppProtocol::named("pop3");
const HTTP2: AppProtocol = AppProtocol::named("http2");
const MDNS: AppProtocol = AppProtocol::named("mdns");
const QUIC: AppProtocol = AppProtocol::named("quic");
const SMB: AppProtocol = AppProtocol::named("smb");
const SMTP: AppProtocol = AppProtocol::named("smtp");
const SSH: AppProtocol = AppProtocol::named("ssh");
const TLS: AppProtocol = AppProtocol::named("tls");
const WEBSOCKET: AppProtocol = AppProtocol::named("websocket");
