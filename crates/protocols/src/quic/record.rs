//! EVE's `quic` object.

use serde::{Serialize, Serializer};

use super::summary::Summary;
use crate::Direction::{ToClient, ToServer};
use crate::support::reader::Reader;
use crate::support::unless_empty;
use crate::tls::Hello;
use crate::{Text, object};

impl Serialize for Summary {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let hello = self.hello.as_ref();
        let ja3_of = |direction| hello.filter(|_| self.direction == direction).map(Hello::ja3);
        let extensions = hello.and_then(|hello| {
            unless_empty(hello.extensions().map(|(kind, data)| Extension { hello, kind, data }))
        });
        object!(serializer,
            "version": format_args!("{}", self.version),
            "sni"?: self.server_name().map(Text),
            "ua"?: self.tagged.user_agent.as_deref().map(Text),
            "cyu"?: self.tagged.cyu.as_ref().map(|cyu| [cyu]),
            "ja3"?: ja3_of(ToServer),
            "ja3s"?: ja3_of(ToClient),
            "ja4"?: self.ja4(),
            "extensions"?: extensions,
        )
    }
}

struct Extension<'a> {
    hello: &'a Hello,
    kind: u16,
    data: Reader<'a>,
}

impl Extension<'_> {
    fn name(&self) -> Option<&'static str> {
        match self.kind {
            13_172 => Some("next_protocol_negotiation"),
            65_281 => Some("renegotiation_info"),
            kind => NAMES.get(usize::from(kind)).copied().filter(|name| !name.is_empty()),
        }
    }

    fn values(&self) -> Option<Vec<String>> {
        let mut data = self.data;
        let text = |bytes: Reader| String::from_utf8_lossy(bytes.0).into_owned();
        match self.name()? {
            "server_name" => {
                let mut list = data.vector(2)?;
                unless_empty(
                    std::iter::from_fn(|| list.u8().and_then(|_| list.vector(2))).map(text),
                )
            }
            "alpn" => {
                let mut list = data.vector(2)?;
                unless_empty(std::iter::from_fn(|| list.vector(1)).map(text))
            }
            "signature_algorithms" => unless_empty(data.vector(2)?.u16s().map(|it| it.to_string())),
            "supported_versions" => {
                let list = if self.hello.direction == ToServer { data.vector(1)? } else { data };
                unless_empty(list.u16s().map(version_name))
            }
            _ => None,
        }
    }
}

impl Serialize for Extension<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        object!(serializer, "name"?: self.name(), "type": self.kind, "values"?: self.values())
    }
}

fn version_name(version: u16) -> String {
    match version {
        0x0300 => "Ssl30".into(),
        0x0301..=0x0304 => format!("Tls1{}", version - 0x0301),
        0x7f12..=0x7f17 => format!("Tls13Draft{}", version & 0xff),
        _ => format!("{version:#06x}"),
    }
}

/// By type, as in IANA's registry but for EVE's `alpn`. Two types are reserved.
#[rustfmt::skip]
const NAMES: [&str; 60] = [
    "server_name", "max_fragment_length", "client_certificate_url", "trusted_ca_keys",
    "truncated_hmac", "status_request", "user_mapping", "client_authz", "server_authz", "cert_type",
    "supported_groups", "ec_point_formats", "srp", "signature_algorithms", "use_srtp", "heartbeat",
    "alpn", "status_request_v2", "signed_certificate_timestamp", "client_certificate_type",
    "server_certificate_type", "padding", "encrypt_then_mac", "extended_master_secret",
    "token_binding", "cached_info", "tls_lts", "compress_certificate", "record_size_limit",
    "pwd_protect", "pwd_clear", "password_salt", "ticket_pinning", "tls_cert_with_extern_psk",
    "delegated_credentials", "session_ticket", "tlmsp", "tlmsp_proxying", "tlmsp_delegate",
    "supported_ekt_ciphers", "", "pre_shared_key", "early_data", "supported_versions", "cookie",
    "psk_key_exchange_modes", "", "certificate_authorities", "oid_filters", "post_handshake_auth",
    "signature_algorithms_cert", "key_share", "transparency_info", "connection_id_deprecated",
    "connection_id", "external_id_hash", "external_session_id", "quic_transport_parameters",
    "ticket_request", "dnssec_chain",
];
