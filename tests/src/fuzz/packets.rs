//! Frames for the IDS. It keeps within its caps, and gives all its memory back at the end.

use std::collections::BTreeSet;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use sanitizer_ids::{Counters, Detector, Engine, EngineGroup, Event, Records, Settings};
use sanitizer_signatures::{Loaded, Source, Variables, load};

use super::{Target, flagged_pieces, joined, seeds};
use crate::conversation::Conversation;
use crate::packet::{Packet, TCP, UDP};
use crate::random::Random;

pub const PACKETS: Target = Target { name: "packets", check, seeds };

pub const RULES: &str = include_str!("../../fuzz/watched.rules");
/// So low that a short input reaches them.
const MAX_FLOWS: usize = 4;
const MAX_BYTES: usize = 6000;

pub fn detector(loaded: Loaded) -> Arc<Detector> {
    Arc::new(Detector::new(loaded.signatures, &loaded.thresholds, Variables::default().home_net()))
}

/// An engine, and what it has alerted on.
pub struct Watcher {
    engine: Engine,
    pub time: Duration,
    pub inline: bool,
    alerts: Alerts,
}

/// The sid of each, and the transaction if it has one.
pub type Alerts = BTreeSet<(u32, Option<u64>)>;

fn note(alerts: &mut Alerts, event: &Event) {
    let transaction = serde_json::json!(event)["tx_id"].as_u64();
    alerts.extend(event.alert().map(|alert| (alert.signature.sid, transaction)));
}

impl Watcher {
    pub fn new(detector: Arc<Detector>, settings: Settings) -> Self {
        let engine = Engine::new(detector, EngineGroup::default(), settings);
        Self {
            engine,
            time: Duration::from_secs(1_700_000_000),
            inline: false,
            alerts: Alerts::new(),
        }
    }

    pub fn with_usual_rules(settings: Settings) -> Self {
        static DETECTOR: LazyLock<Arc<Detector>> = LazyLock::new(|| {
            let source = Source { name: "watched.rules".into(), text: RULES.into() };
            let loaded = load(&[source], &Variables::default());
            assert_eq!(loaded.refused, []);
            detector(loaded)
        });
        Self::new(DETECTOR.clone(), settings)
    }

    pub fn inspect(&mut self, frame: &[u8]) {
        let Self { time, inline, .. } = *self;
        let packet = sanitizer_ids::Packet { time, frame, inline, ..Default::default() };
        let outcome = self.engine.inspect(&packet, &mut |alert| note(&mut self.alerts, alert));
        assert!(inline || !outcome.drop);
    }

    pub fn finish(mut self) -> (Alerts, Counters) {
        self.engine.finish(&mut |alert| note(&mut self.alerts, alert));
        let held = self.engine.counters();
        assert_eq!(
            [
                held.tracking.flows,
                held.tracking.stream_memory,
                held.tracking.app_memory,
                held.tracking.fragment_memory
            ],
            [0; 4]
        );
        (self.alerts, held)
    }
}

/// The first frame's flags choose the settings, and each frame's high ones the time before it.
fn check(input: &[u8]) -> bool {
    let is_set = |bit: u8| input.first().is_some_and(|flags| flags & bit != 0);
    let mut watcher = Watcher::with_usual_rules(Settings {
        midstream: is_set(1),
        async_oneside: is_set(2),
        max_flows: MAX_FLOWS,
        fail_closed: is_set(8),
        flow_memory: MAX_BYTES,
        out_of_order_memory: MAX_BYTES / 4,
        fragment_memory: MAX_BYTES,
    });
    watcher.inline = is_set(4);
    if is_set(16) {
        watcher.engine.set_records(Records { types: "all".parse().unwrap(), payloads: true });
    }
    for (flags, frame) in flagged_pieces(input) {
        watcher.time += Duration::from_secs([0, 2, 61, 601][usize::from(flags >> 6)]);
        watcher.inspect(frame);
        let held = watcher.engine.counters();
        let most = (held.tracking.stream_memory + held.tracking.app_memory)
            .max(held.tracking.fragment_memory);
        assert!(
            held.tracking.flows as usize <= MAX_FLOWS && most as usize <= MAX_BYTES,
            "{held:?}"
        );
    }
    watcher.finish().1.tracking.flows_created > 0
}

/// The frames of each conversation.
pub fn flows() -> Vec<Vec<Vec<u8>>> {
    let families = [Packet::v4, Packet::v6].into_iter().cycle();
    let frames = |(script, family): (super::session::Script, fn(u8) -> Packet)| {
        let mut conversation = Conversation::open(family(TCP));
        script.iter().for_each(|(direction, bytes)| conversation.send(direction.index(), bytes));
        conversation.close()
    };
    seeds::conversations().into_iter().zip(families).map(frames).collect()
}

fn seeds() -> Vec<Vec<u8>> {
    let mut all = flows();
    // VXLAN, Geneve, and GRE with Ethernet and with ERSPAN II in it.
    let tunnels: [(u8, u16, &[u8]); 4] = [
        (UDP, 4789, &[8, 0, 0, 0, 0, 0, 1, 0]),
        (UDP, 6081, &[0, 0, 0x65, 0x58, 0, 0, 1, 0]),
        (47, 0, &[0, 0, 0x65, 0x58]),
        (47, 0, &[0x10, 0, 0x88, 0xbe, 0, 0, 0, 1, 0x10, 0, 0, 0, 0, 0, 0, 0]),
    ];
    for (protocol, port, header) in tunnels {
        let outer = Packet { ports: (5555, port), ..Packet::v4(protocol) };
        let wrap =
            |frame: &Vec<u8>| Packet { payload: [header, frame].concat(), ..outer.clone() }.frame();
        all.push(all[3].iter().map(wrap).collect());
    }
    for seed in 0..20 {
        let mut random = Random::new(seed);
        let mut exchange = random.exchange();
        let mut packets: Vec<_> = (0..8).map(|_| random.next_of(&mut exchange).0).collect();
        packets.push(Packet { payload: b"evil".into(), ..random.odd_packet() });
        all.push(packets.iter().map(Packet::frame).collect());
    }
    let flagged = |(frames, flags): (Vec<_>, u8)| joined(frames.into_iter().map(|it| (flags, it)));
    all.into_iter().zip((0..8).chain(16..24).cycle()).map(flagged).collect()
}
