//! The translated connections. Without its translation a connection breaks, so they move with a
//! flow table that changes its size.

use std::mem::offset_of;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use sanitizer_abi::ReprC;
use sanitizer_abi::connections::{self as abi, Adoption};
use sanitizer_abi::flows::tick_at;
use sanitizer_abi::translation::{TRANSLATION_MODULATED, TRANSLATION_PROXIED, Translation};

use crate::connections::adoption;
use crate::error::{Doing, Error};
use crate::mapped::Memory;
use crate::side_tables::SideTable;
use crate::tc_programs::TcProgram;
use crate::test_run::test_run;
use crate::{Connection, Flows, Steering};

const TC_ACT_SHOT: u32 = 2;

pub(crate) struct Translated {
    pub connection: Connection,
    pub tracked: abi::Connection,
    pub translation: Translation,
}

impl Flows {
    /// The connections whose translation has one of these flags.
    pub(crate) fn translated(&self, now: Duration, flags: u8) -> Result<Vec<Translated>, Error> {
        let table = self.side_tables.lock().get(&SideTable::Translations).map(Memory::of);
        let (Some(table), tick) = (table.transpose()?, tick_at(now)) else { return Ok(Vec::new()) };
        let has_flags = |number: &usize| {
            let offset = number * Translation::SIZE + offset_of!(Translation, flags);
            table.byte(offset).load(Relaxed) & flags != 0
        };
        let read = |number| {
            Some(Translated {
                connection: self.connection(number, tick).filter(|it| it.is_translated)?,
                tracked: self.tracked(number),
                translation: table.read(number * Translation::SIZE),
            })
        };
        Ok(self.alive(tick, 0).filter(has_flags).filter_map(read).collect())
    }

    /// Puts those that it lacks into the table in use. Returns how many have found no room.
    pub(crate) fn hand_translations_over(&self, steering: &Steering) -> Result<usize, Error> {
        let (adopt, mut lost) = (steering.tc_programs.get(TcProgram::Adopt)?, 0);
        for it in self.translated(Self::now(), TRANSLATION_PROXIED | TRANSLATION_MODULATED)? {
            let Connection { protocol, src, dst, expires_in, .. } = it.connection;
            let whole = Adoption {
                connection: it.tracked,
                translation: it.translation,
                ..adoption(protocol, [src, dst], expires_in)
            };
            let run = test_run(&adopt, &whole.to_bytes(), None).doing("move a connection")?;
            lost += usize::from(run.1 == TC_ACT_SHOT);
        }
        Ok(lost)
    }
}
