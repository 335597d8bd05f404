//! The application protocols that tests name.

use sanitizer_protocols::AppProtocol;

pub const DCERPC: AppProtocol = AppProtocol::named("dcerpc");
pub const DNS: AppProtocol = AppProtocol::named("dns");
pub const FTP: AppProtocol = AppProtocol::named("ftp");
pub const FTP_DATA: AppProtocol = AppProtocol::named("ftp-data");
pub const HTTP: AppProtocol = AppProtocol::named("http");
pub const POP3: AppProtocol = AppProtocol::named("pop3");
pub const KRB5: AppProtocol = AppProtocol::named("krb5");
pub const SMB: AppProtocol = AppProtocol::named("smb");
pub const SMTP: AppProtocol = AppProtocol::named("smtp");
pub const SSH: AppProtocol = AppProtocol::named("ssh");
pub const TLS: AppProtocol = AppProtocol::named("tls");
pub const HTTP2: AppProtocol = AppProtocol::named("http2");
pub const QUIC: AppProtocol = AppProtocol::named("quic");
pub const WEBSOCKET: AppProtocol = AppProtocol::named("websocket");
