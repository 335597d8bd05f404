//! The IDS's second stage in a replay. It runs between packets, so nothing is lost or overtaken.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use sanitizer_abi::steering::{Metadata, PORT_SEPARATES_VLANS, Placement, Port};
use sanitizer_compiler::prefilter::Prefilter;
use sanitizer_dataplane::{Flows, Stats, Steering};
use sanitizer_ids::{Bypass, Counters, Detector, Engine, EngineGroup, Event, Packet};

use super::INTERFACE;
use super::log::Log;
use crate::ids::{Generation, Tracking, inspect, prefilter_for, recall, stats_record};

#[derive(clap::Args)]
#[command(next_help_heading = "IDS")]
#[group(id = "ids_options")]
pub struct Arguments {
    /// With inline, drop signatures drop; with mirror, nothing passes [default: only alert]
    #[arg(long, value_name = "mirror|inline", ignore_case = true, hide_possible_values = true)]
    ids: Option<PlacementFlag>,
    /// Show user space every packet, without the kernel stage's choice
    #[arg(long)]
    no_prefilter: bool,
    /// Let the kernel stage have each answer this many packets late, as from a busy worker
    #[arg(long, value_name = "PACKETS", default_value_t = 0)]
    answer_delay: u16,
    #[command(flatten)]
    pub tracking: Tracking,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum PlacementFlag {
    Host,
    Inline,
    Mirror,
}

impl Arguments {
    pub fn placement(&self) -> Placement {
        match self.ids {
            None | Some(PlacementFlag::Host) => Placement::Host,
            Some(PlacementFlag::Inline) => Placement::Inline,
            Some(PlacementFlag::Mirror) => Placement::Mirror,
        }
    }
}

pub struct ReplayIds {
    engine: Engine,
    generation: Generation,
    flows: Arc<Flows>,
    /// Each with the number of the packet from which on the kernel has it.
    answers: VecDeque<(u64, Metadata, Option<Bypass>)>,
    delay: u64,
    /// The times of the first packet and of the latest.
    span: Option<(Duration, Duration)>,
}

impl ReplayIds {
    pub fn start(
        arguments: &Arguments,
        detector: Arc<Detector>,
        steering: &Steering,
    ) -> Result<Self> {
        let prefilter = if arguments.no_prefilter {
            Prefilter::everything(detector.signatures())
        } else {
            prefilter_for(&detector)
        };
        let flows = steering.flows(arguments.tracking.max_flows as usize)?;
        let records = arguments.tracking.records();
        let generation =
            Generation::new(1, detector.clone(), prefilter, records, (steering, &flows))?;
        steering.select(Some(&generation.tables))?;
        let placement = arguments.placement() as u32;
        steering.set_port(
            INTERFACE,
            Some(Port { placement, flags: PORT_SEPARATES_VLANS, ..Default::default() }),
        )?;
        let mut engine =
            Engine::new(detector, EngineGroup::default(), arguments.tracking.settings(false));
        engine.set_records(records);
        engine.set_recall(recall(flows.clone()));
        Ok(Self {
            engine,
            generation,
            flows,
            answers: VecDeque::new(),
            delay: arguments.answer_delay.into(),
            span: None,
        })
    }

    /// Does what is due before a packet: the engine's timeouts, and the answers to the kernel.
    pub fn advance(&mut self, number: u64, time: Duration, log: &mut Log) {
        self.span.get_or_insert((time, time)).1 = time;
        self.engine.advance(time, &mut |event| log.add(event));
        while self.answers.front().is_some_and(|(due, ..)| *due <= number)
            && let Some((_, metadata, bypass)) = self.answers.pop_front()
        {
            self.generation.answer(&self.flows, &metadata, bypass);
        }
    }

    /// Returns whether the packet is dropped.
    pub fn inspect(
        &mut self,
        metadata: &Metadata,
        packet: Packet,
        mut on_event: impl FnMut(&Event),
    ) -> bool {
        let due = packet.number.unwrap_or(0) + 1 + self.delay;
        let packet = Packet { separate_vlans: true, ..packet };
        let outcome =
            inspect(&mut self.engine, Some(&self.flows), metadata, packet, &mut |event| {
                on_event(event)
            });
        self.answers.push_back((due, *metadata, outcome.bypass));
        outcome.drop
    }

    pub fn counters(&self) -> Counters {
        self.engine.counters()
    }

    /// Ends the flows.
    pub fn finish(mut self, kernel: &Stats, log: &mut Log) {
        self.engine.finish(&mut |event| log.add(event));
        if log.types.stats {
            let (first, last) = self.span.unwrap_or_default();
            log.write(&stats_record(
                last,
                last.saturating_sub(first),
                kernel,
                &self.engine.counters(),
            ));
        }
        if let Some(warning) = crate::ids::home_net_warning(&self.engine.counters())
            && !self.generation.detector.signatures().is_empty()
        {
            eprintln!("warning: {warning}");
        }
    }
}
