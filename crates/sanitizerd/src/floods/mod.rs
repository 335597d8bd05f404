//! Turns what the kernel tells of single packets into talkers, rules against floods, and events.

mod drops;

use std::sync::{Arc, Weak, mpsc};
use std::time::{Duration, Instant};

use anyhow::Result;
use parking_lot::{Mutex, MutexGuard};
use rustc_hash::FxHashMap;
use sanitizer_abi::key::Field;
use sanitizer_dataplane::host::name_of;
use sanitizer_dataplane::{SampleReader, Steering};
use sanitizer_events::DropEvent;
use sanitizer_floods::{Circumstances, Mitigator, PERIOD, Sample, Talkers};
use sanitizer_policy::{MITIGATION_OWNER, Mitigation, Policy};
use tokio::sync::Notify;

use crate::bans::Moment;
use crate::events::{Events, Header};
use crate::model::RuleNames;
use crate::sets::SetsInForce;
pub use drops::drop_event;

/// The time from one reading of the kernel's ring to the next.
const READING: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Floods {
    talkers: Mutex<Talkers>,
    /// `None` unless the policy has `mitigation`.
    mitigator: Mutex<Option<Mitigator>>,
    /// Notified when the mitigator has drawn conclusions.
    pub concluded: Notify,
}

impl Floods {
    /// Starts a thread, which runs for as long as the result is held. Logged drops go to `events`.
    pub fn start(
        steering: Arc<Steering>,
        sets: SetsInForce,
        events: Option<Events>,
    ) -> Result<Arc<Self>> {
        let (floods, (sender, opened)) = (Arc::<Self>::default(), mpsc::channel());
        let shared = Arc::downgrade(&floods);
        // A reader cannot move between threads.
        let run = move || match SampleReader::new(steering) {
            Err(error) => drop(sender.send(Err(error))),
            Ok(reader) => {
                _ = sender.send(Ok(()));
                Sampler { reader, sets, events, rules: RuleNames::default() }.run(&shared);
            }
        };
        std::thread::Builder::new().name("samples".into()).spawn(run)?;
        opened.recv()??;
        Ok(floods)
    }

    pub fn talkers(&self) -> MutexGuard<'_, Talkers> {
        self.talkers.lock()
    }

    /// It is held during a search for rules, which can take a moment.
    pub fn mitigator(&self) -> MutexGuard<'_, Option<Mitigator>> {
        self.mitigator.lock()
    }

    /// Turns the mitigation on or off. What it has learned outlasts a change of its settings.
    pub fn configure(&self, wanted: Option<(Mitigation, Circumstances)>, in_force: &Policy) {
        let mut slot = self.mitigator();
        let Some((settings, circumstances)) = wanted else { return *slot = None };
        let mitigator =
            slot.get_or_insert_with(|| Mitigator::new(settings, in_force, rand::random()));
        (mitigator.settings, mitigator.circumstances) = (settings, circumstances);
    }

    /// The rules that are to be in force against floods.
    pub fn policy(&self) -> Policy {
        self.mitigator().as_ref().map_or_else(|| Policy::empty(MITIGATION_OWNER), Mitigator::policy)
    }
}

struct Sampler {
    reader: SampleReader,
    sets: SetsInForce,
    events: Option<Events>,
    rules: RuleNames,
}

impl Sampler {
    fn run(mut self, floods: &Weak<Floods>) {
        let start = Instant::now();
        let mut period_start = start;
        while let Some(floods) = floods.upgrade() {
            let now = Instant::now();
            self.read(&floods);
            self.reader.adapt();
            floods.talkers().advance(now - start);
            if now - period_start >= PERIOD - READING / 2 {
                let length = now - std::mem::replace(&mut period_start, now);
                if let Some(mitigator) = &mut *floods.mitigator() {
                    mitigator.end_period(length);
                    floods.concluded.notify_one();
                }
            }
            drop(floods);
            std::thread::sleep(READING.saturating_sub(now.elapsed()));
        }
    }

    fn read(&mut self, floods: &Floods) {
        let Self { reader, sets, events, rules } = self;
        sets.view().inspect(|view| rules.follow(&view.enforced));
        let (mut talkers, mut mitigator) = (floods.talkers(), floods.mitigator());
        let (now, mut interfaces) = (Moment::now(), FxHashMap::default());
        reader.read(|record, payload| {
            if let Some(event) = drop_event(record, rules, now) {
                let index = Field::Interface.of(&record.key) as u32;
                let interface =
                    interfaces.entry(index).or_insert_with(|| name_of(index).unwrap_or_default());
                events.iter().for_each(|events| publish(events, &DropEvent { interface, ..event }));
            } else if let Some(sample) = Sample::read(record) {
                talkers.add(&sample);
                mitigator.iter_mut().for_each(|it| it.add(&sample, payload));
            }
        });
    }
}

fn publish(events: &Events, event: &DropEvent) {
    let header = Header {
        time: event.time,
        interface: event.interface,
        protocol: event.packet.map_or(0, |it| it.protocol),
        ends: event.packet.map(|it| it.sockets()),
        ..Header::default()
    };
    events.publish_record(DropEvent::TYPE, header, event);
}
