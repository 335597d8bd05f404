//! An event in a form that outlives its packet.

use std::net::SocketAddr;
use std::time::Duration;

use sanitizer_ids::{Alert, Event};

use super::eve;

/// About what a record's numbers and addresses take in a message.
const FIXED_BYTES: usize = 100;

pub struct Record {
    /// Counted from 1. It is 0 until the record is among the recent ones.
    pub sequence: u64,
    pub eve_json: String,
    pub alert: AlertSummary,
}

/// The fields of an alert that a client gets without parsing its JSON.
pub struct AlertSummary {
    /// Since 1970.
    pub time: Duration,
    pub interface: String,
    pub protocol: u8,
    pub source: SocketAddr,
    pub destination: SocketAddr,
    pub app_protocol: String,
    pub gid: u32,
    pub sid: u32,
    pub rev: u32,
    pub message: String,
    pub category: String,
    pub severity: u8,
    pub blocked: bool,
}

impl Record {
    pub(super) fn of_alert(event: &Event, alert: Alert) -> Self {
        let (signature, class) = (alert.signature, alert.signature.class.as_ref());
        let summary = AlertSummary {
            time: event.time,
            interface: event.interface.to_owned(),
            protocol: event.protocol,
            source: event.source,
            destination: event.destination,
            app_protocol: event.app_protocol.unwrap_or_default().to_owned(),
            gid: signature.gid,
            sid: signature.sid,
            rev: signature.rev,
            message: signature.message.clone(),
            category: class.map(|class| class.description.clone()).unwrap_or_default(),
            severity: signature.priority,
            blocked: alert.blocked,
        };
        Self { sequence: 0, eve_json: eve::line(event), alert: summary }
    }

    /// What the record counts for in the queue, among the recent ones, and in a message.
    pub(super) fn bytes(&self) -> usize {
        let AlertSummary { interface, app_protocol, message, category, .. } = &self.alert;
        let texts = [&self.eve_json, interface, app_protocol, message, category];
        FIXED_BYTES + texts.into_iter().map(String::len).sum::<usize>()
    }

    #[cfg(test)]
    pub(super) fn of_line(eve_json: &str) -> Self {
        let nowhere = SocketAddr::from(([0; 4], 0));
        let alert = AlertSummary {
            time: Duration::ZERO,
            interface: String::new(),
            protocol: 0,
            source: nowhere,
            destination: nowhere,
            app_protocol: String::new(),
            gid: 0,
            sid: 0,
            rev: 0,
            message: String::new(),
            category: String::new(),
            severity: 0,
            blocked: false,
        };
        Self { sequence: 0, eve_json: eve_json.into(), alert }
    }
}
