//! The protocol parsers, driven as the engine drives them.

mod detection;
mod dns;
mod ftp;
mod http;
mod http_anomalies;
mod http_bodies;
mod mail;
mod mutation;
mod pop3;
mod session;
mod smtp;
mod ssh;
mod tls;
mod windows;
mod windows_messages;

use sanitizer_protocols::AppProtocol;

const DNS: AppProtocol = AppProtocol::named("dns");
const FTP: AppProtocol = AppProtocol::named("ftp");
const HTTP: AppProtocol = AppProtocol::named("http");
const POP3: AppProtocol = AppProtocol::named("pop3");
const SMB: AppProtocol = AppProtocol::named("smb");
const SMTP: AppProtocol = AppProtocol::named("smtp");
const SSH: AppProtocol = AppProtocol::named("ssh");
const TLS: AppProtocol = AppProtocol::named("tls");
