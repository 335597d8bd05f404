//! The bytes that a signature can look at.

use super::AppProtocol::{self, Dns, Http, Ssh, Tls};
use super::Direction::{self, ToClient, ToServer};

macro_rules! buffers {
    ($($(#[$doc:meta])* $variant:ident $name:literal $application:expr, $direction:expr;)*) => {
        /// Each holds what Suricata's keyword of that [name](Buffer::name) does.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub enum Buffer {
            $($(#[$doc])* $variant,)*
        }

        impl Buffer {
            /// In the order of the discriminants.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }

            /// The protocol whose parser fills it; `None` for a part of the packet.
            pub fn application(self) -> Option<AppProtocol> {
                match self {
                    $(Self::$variant => $application,)*
                }
            }

            /// The only direction that has it; `None` if both do.
            pub fn direction(self) -> Option<Direction> {
                match self {
                    $(Self::$variant => $direction,)*
                }
            }
        }
    };
}

buffers! {
    /// The payload of a packet, or the reassembled stream.
    Payload "pkt_data" None, None;
    Ipv4Header "ipv4.hdr" None, None;
    /// With the extension headers.
    Ipv6Header "ipv6.hdr" None, None;
    TcpHeader "tcp.hdr" None, None;
    UdpHeader "udp.hdr" None, None;
    Icmpv4Header "icmpv4.hdr" None, None;
    Icmpv6Header "icmpv6.hdr" None, None;

    HttpMethod "http.method" Some(Http), Some(ToServer);
    HttpUri "http.uri" Some(Http), Some(ToServer);
    HttpUriRaw "http.uri.raw" Some(Http), Some(ToServer);
    HttpRequestLine "http.request_line" Some(Http), Some(ToServer);
    /// In lower case, without the port.
    HttpHost "http.host" Some(Http), Some(ToServer);
    HttpHostRaw "http.host.raw" Some(Http), Some(ToServer);
    HttpUserAgent "http.user_agent" Some(Http), Some(ToServer);
    HttpAccept "http.accept" Some(Http), Some(ToServer);
    HttpAcceptEncoding "http.accept_enc" Some(Http), Some(ToServer);
    HttpAcceptLanguage "http.accept_lang" Some(Http), Some(ToServer);
    HttpReferer "http.referer" Some(Http), Some(ToServer);
    /// One `Name: value` for each header.
    HttpRequestHeader "http.request_header" Some(Http), Some(ToServer);
    HttpRequestBody "http.request_body" Some(Http), Some(ToServer);
    HttpStatusCode "http.stat_code" Some(Http), Some(ToClient);
    HttpStatusMessage "http.stat_msg" Some(Http), Some(ToClient);
    HttpResponseLine "http.response_line" Some(Http), Some(ToClient);
    HttpServer "http.server" Some(Http), Some(ToClient);
    HttpLocation "http.location" Some(Http), Some(ToClient);
    /// One `Name: value` for each header.
    HttpResponseHeader "http.response_header" Some(Http), Some(ToClient);
    HttpResponseBody "http.response_body" Some(Http), Some(ToClient);
    HttpProtocol "http.protocol" Some(Http), None;
    /// The first line and the normalized headers.
    HttpStart "http.start" Some(Http), None;
    /// Without `Cookie` and `Set-Cookie`.
    HttpHeader "http.header" Some(Http), None;
    HttpHeaderRaw "http.header.raw" Some(Http), None;
    HttpHeaderNames "http.header_names" Some(Http), None;
    HttpCookie "http.cookie" Some(Http), None;
    HttpConnection "http.connection" Some(Http), None;
    HttpContentType "http.content_type" Some(Http), None;
    HttpContentLength "http.content_len" Some(Http), None;
    /// A response's decompressed body, or a file that a request uploads.
    FileData "file.data" Some(Http), None;
    FileName "file.name" Some(Http), None;

    DnsQuery "dns.query" Some(Dns), Some(ToServer);

    TlsSni "tls.sni" Some(Tls), Some(ToServer);
    /// Each certificate of the chain, in DER.
    TlsCertificates "tls.certs" Some(Tls), None;
    TlsCertificateSubject "tls.cert_subject" Some(Tls), None;
    TlsCertificateIssuer "tls.cert_issuer" Some(Tls), None;
    TlsCertificateSerial "tls.cert_serial" Some(Tls), None;
    TlsCertificateFingerprint "tls.cert_fingerprint" Some(Tls), None;
    /// The 32 random bytes of a hello.
    TlsRandom "tls.random" Some(Tls), None;
    /// Their first 4.
    TlsRandomTime "tls.random_time" Some(Tls), None;
    /// Their last 28.
    TlsRandomBytes "tls.random_bytes" Some(Tls), None;
    Ja3Hash "ja3.hash" Some(Tls), Some(ToServer);
    Ja3String "ja3.string" Some(Tls), Some(ToServer);
    Ja3sHash "ja3s.hash" Some(Tls), Some(ToClient);
    Ja3sString "ja3s.string" Some(Tls), Some(ToClient);

    SshProtocol "ssh.proto" Some(Ssh), None;
    SshSoftware "ssh.software" Some(Ssh), None;
}

impl Buffer {
    /// Whether one message can have several instances, of which any may match.
    pub fn repeats(self) -> bool {
        matches!(
            self,
            Self::HttpRequestHeader
                | Self::HttpResponseHeader
                | Self::FileData
                | Self::FileName
                | Self::DnsQuery
                | Self::TlsCertificates
        )
    }

    /// How good a place for a fast pattern it is. Some buffers hold the same few values always.
    pub(super) fn selectivity(self) -> u8 {
        match self {
            Self::HttpMethod
            | Self::HttpProtocol
            | Self::HttpStatusCode
            | Self::HttpStatusMessage
            | Self::HttpConnection
            | Self::SshProtocol => 0,
            _ if self.application().is_none() => 1,
            _ => 2,
        }
    }
}

/// A change to a buffer before it is inspected.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Transform {
    /// Puts a `.` in front.
    DotPrefix,
    StripWhitespace,
    /// Keeps the first character of each run of white space.
    CompressWhitespace,
    Lowercase,
    Uppercase,
    /// Lower-cases each line up to its colon.
    HeaderLowercase,
    /// Removes the lines that begin with a colon.
    StripPseudoHeaders,
    /// Decodes `%XX` and `+`.
    UrlDecode,
    /// The digest's bytes, as for the next two.
    Md5,
    Sha1,
    Sha256,
    /// With this key, repeated. Never empty.
    Xor(Vec<u8>),
    /// `pcrexform`: the first capture of a match. Without a match the buffer stays as it is.
    Capture(super::Regex),
}
