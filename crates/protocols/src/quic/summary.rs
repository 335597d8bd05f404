//! What one packet has shown, as a transaction.

use std::cell::OnceCell;

use super::google::Tagged;
use super::version::Version;
use super::{CYU_HASH, CYU_STRING, SNI, USER_AGENT, VERSION};
use crate::Direction::{self, ToServer};
use crate::support::queue::Queued;
use crate::tls::{self, Hello};
use crate::{Anomalies, Anomaly, Buffer, Describe, Readiness, Transaction};

pub(super) struct Summary {
    pub id: u64,
    pub direction: Direction,
    pub version: Version,
    /// Present if the packet has completed it.
    pub hello: Option<Hello>,
    pub tagged: Tagged,
    pub anomalies: Anomalies,
    ja4: OnceCell<String>,
}

impl Summary {
    pub fn new(id: u64, direction: Direction, version: Version) -> Self {
        let (hello, tagged, anomalies, ja4) = Default::default();
        Self { id, direction, version, hello, tagged, anomalies, ja4 }
    }

    pub fn client_hello(&self) -> Option<&Hello> {
        self.hello.as_ref().filter(|_| self.direction == ToServer)
    }

    pub fn server_name(&self) -> Option<&[u8]> {
        self.client_hello().and_then(Hello::server_name).or(self.tagged.server_name.as_deref())
    }

    /// Its first letter names the transport.
    pub fn ja4(&self) -> Option<&str> {
        let hello = self.client_hello()?;
        Some(self.ja4.get_or_init(|| format!("q{}", &hello.ja4()[1..])))
    }
}

impl Queued for Summary {
    fn memory(&self) -> usize {
        self.hello.as_ref().map_or(0, Hello::memory) + self.tagged.memory()
    }
}

impl Transaction for Summary {
    fn id(&self) -> u64 {
        self.id
    }

    fn revision(&self, direction: Direction) -> u32 {
        u32::from(direction == self.direction)
    }

    fn is_complete(&self, _: Direction) -> bool {
        true
    }

    fn readiness(&self, _: Buffer, _: Direction) -> Readiness {
        Readiness::Final
    }

    fn buffer(&self, buffer: Buffer, direction: Direction, position: usize) -> Option<&[u8]> {
        if direction != self.direction || !buffer.may_have(direction, position) {
            return None;
        }
        Some(match buffer {
            VERSION => &self.version.0,
            SNI => self.server_name()?,
            USER_AGENT => self.tagged.user_agent.as_ref()?,
            CYU_HASH => self.tagged.cyu.as_ref()?.hash.as_bytes(),
            CYU_STRING => self.tagged.cyu.as_ref()?.string.as_bytes(),
            tls::JA3_HASH | tls::JA3S_HASH => self.hello.as_ref()?.ja3().hash.as_bytes(),
            tls::JA3_STRING | tls::JA3S_STRING => self.hello.as_ref()?.ja3().string.as_bytes(),
            tls::JA4_HASH => self.ja4()?.as_bytes(),
            _ => return None,
        })
    }

    fn anomalies(&self, direction: Direction) -> &[Anomaly] {
        if direction == self.direction { &self.anomalies } else { &[] }
    }

    fn describe(&self, add: Describe<'_>) {
        add("quic", self);
    }
}
