//! EVE's `tls` object.

use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};
use x509_parser::time::ASN1Time;

use super::certificate::Leaf;
use super::handshake::{Handshake, SSL_2};
use super::hello::Hello;
use crate::{AppProtocol, Text, members};

impl Serialize for Handshake {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let ([client, server], mut tls) = (&self.peers, serializer.serialize_map(None)?);
        let hellos = [client, server].map(|peer| peer.hello.as_ref());
        let [client_protocols, server_protocols] = hellos.map(|hello| {
            Some(Vec::from_iter(hello?.protocols().map(Text))).filter(|all| !all.is_empty())
        });
        server.leaf().iter().try_for_each(|leaf| leaf.add_to(&mut tls))?;
        members!(tls,
            "session_resumed"?: self.is_resumed().then_some(true),
            "sni"?: hellos[0].and_then(Hello::server_name).map(Text),
            "version": version_name(server.version.or(client.version)),
            "ja3"?: hellos[0].map(Hello::ja3),
            "ja3s"?: hellos[1].map(Hello::ja3),
            "ja4"?: hellos[0].map(Hello::ja4),
            "client_alpns"?: client_protocols,
            "server_alpns"?: server_protocols,
            "client"?: client.leaf(),
            "from_proto"?: self.previous.map(AppProtocol::name),
        );
        tls.end()
    }
}

impl Leaf {
    fn add_to<M: SerializeMap>(&self, object: &mut M) -> Result<(), M::Error> {
        members!(object,
            "subject": self.subject,
            "issuerdn": self.issuer,
            "subjectaltname"?: Some(&self.alternative_names).filter(|all| !all.is_empty()),
            "serial": self.serial,
            "fingerprint": self.fingerprint,
            "notbefore": date(self.not_before),
            "notafter": date(self.not_after),
        );
        Ok(())
    }
}

impl Serialize for Leaf {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut leaf = serializer.serialize_map(None)?;
        self.add_to(&mut leaf)?;
        leaf.end()
    }
}

/// As `2024-01-31T12:00:00`.
fn date(time: ASN1Time) -> String {
    let time = time.to_datetime();
    let (hour, minute, second) = time.to_hms();
    format!("{}T{hour:02}:{minute:02}:{second:02}", time.date())
}

fn version_name(version: Option<u16>) -> String {
    match version {
        None => "UNDETERMINED".into(),
        Some(SSL_2) => "SSLv2".into(),
        Some(0x0300) => "SSLv3".into(),
        Some(0x0301) => "TLSv1".into(),
        Some(version @ 0x0302..=0x0304) => format!("TLS 1.{}", version - 0x0301),
        Some(0x7f00..0x7f10) => "TLS 1.3 draft-<16".into(),
        Some(version @ 0x7f10..=0x7f1c) => format!("TLS 1.3 draft-{}", version & 0xff),
        Some(version @ 0xfb14..=0xfb1a) => format!("TLS 1.3 draft-{}-fb", version & 0xff),
        Some(version) => format!("{version:#06x}"),
    }
}
