//! The events of a replay.

use std::time::{Duration, SystemTime};

use anyhow::Result;
use sanitizer_dataplane::{Error, SampleReader};
use sanitizer_events::{DropEvent, Event, EventTypes};
use serde::Serialize;

use crate::bans::{Ledger, Moment};
use crate::events::EveFile;
use crate::floods::drop_event;
use crate::model::RuleNames;
use crate::sets::View;

/// How often the bans are looked over, by the capture's time. None is shorter.
const BANS: Duration = Duration::from_secs(1);

pub struct Log {
    /// The EVE file, or why it could not be written.
    file: Result<Option<EveFile>>,
    pub types: EventTypes,
    alerts: u64,
}

impl Log {
    pub fn new(file: Option<EveFile>, types: EventTypes) -> Self {
        Self { file: Ok(file), types, alerts: 0 }
    }

    pub fn add(&mut self, event: &Event) {
        self.alerts += u64::from(event.alert().is_some());
        if self.types.alerts || event.alert().is_none() {
            self.write(event);
        }
    }

    pub fn write(&mut self, event: &impl Serialize) {
        if let Ok(Some(file)) = &mut self.file
            && let Err(error) = file.write(event)
        {
            self.file = Err(error);
        }
    }

    /// Returns the number of alerts.
    pub fn finish(self) -> Result<u64> {
        self.file?.map(EveFile::finish).transpose()?;
        Ok(self.alerts)
    }
}

/// Gives the events of the policy: its logged drops, and its bans.
pub struct PolicyEvents {
    view: View,
    drops: SampleReader,
    rules: RuleNames,
    bans: Ledger,
    /// The time of the latest packet, and that at which the bans were last looked over.
    now: Duration,
    last_sweep: Duration,
}

impl PolicyEvents {
    pub fn new(view: View, drops: SampleReader) -> Self {
        let (mut rules, bans) = (RuleNames::default(), Ledger::default());
        rules.follow(&view.enforced);
        Self { view, drops, rules, bans, now: Duration::ZERO, last_sweep: Duration::ZERO }
    }

    /// Comes after each packet.
    pub fn advance(&mut self, time: Duration, interface: &str, log: &mut Log) -> Result<(), Error> {
        self.now = time;
        let now = self.moment();
        self.drops.read(|record, _| {
            if let Some(event) = drop_event(record, &self.rules, now).filter(|_| log.types.drops) {
                log.write(&DropEvent { interface, ..event });
            }
        });
        if time.abs_diff(self.last_sweep) >= BANS { self.sweep(log) } else { Ok(()) }
    }

    pub fn sweep(&mut self, log: &mut Log) -> Result<(), Error> {
        self.last_sweep = self.now;
        self.bans.update(&self.view, self.moment(), None, |event| {
            if log.types.bans {
                log.write(event);
            }
        })
    }

    fn moment(&self) -> Moment {
        Moment { kernel: self.now, of_day: SystemTime::UNIX_EPOCH + self.now }
    }
}
