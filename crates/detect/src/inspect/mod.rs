//! Tries the signatures on what is new in a flow, or on a packet that has none.

pub(crate) mod lack;
mod payload;
mod report;
mod state;
mod transactions;
mod view;

use sanitizer_flows::decode::Datagram;
use sanitizer_flows::{Delivery, Flow, Packet};
use sanitizer_protocols::{Application, Recognition};
use sanitizer_signatures::Rejection;

use self::payload::Occasion;
pub use self::report::Match;
use self::report::{Hit, Surroundings};
use self::view::StreamView;
use crate::detector::{Hits, RuleId};
use crate::matching::{Effects, Evaluator};
use crate::watch::{NEAR, Stale};
use crate::{Counters, CrossFlowState, DetectionState, Detector, Facts, FlowFacts};

/// Lists that are used afresh for each packet.
#[derive(Default)]
pub struct Scratch {
    hits: Hits,
    candidates: Vec<RuleId>,
    patternless: Vec<RuleId>,
    /// The rules on transactions whose pattern is in the raw payload.
    transaction_candidates: Vec<RuleId>,
    matches: Vec<Hit>,
    effects: Effects,
}

/// A [`Workspace`](crate::Workspace) at work. Its methods return whether to drop the packet.
pub struct Inspector<'a> {
    pub(crate) detector: &'a Detector,
    pub(crate) generation: u32,
    pub(crate) cross_flow: &'a CrossFlowState,
    pub(crate) counters: &'a mut Counters,
    pub(crate) rejection: &'a mut Rejection,
    pub(crate) scratch: &'a mut Scratch,
    pub(crate) report: &'a mut dyn FnMut(&Match<'_>),
}

impl Inspector<'_> {
    pub fn lone_packet(&mut self, packet: &Packet<'_>, datagram: &Datagram<'_>) -> bool {
        let facts = Facts::of(packet, datagram);
        let reads_payload = !packet.is_discarded;
        let occasion = Occasion { is_first: true, is_recognition: false, reads_payload };
        self.match_payload(&facts, occasion, None, None);
        self.act(&facts, None, Surroundings::default())
    }

    /// Inspects an ICMP error about a flow. It shares the flow's direction and bits.
    pub fn related_packet(
        &mut self,
        flow: &Flow,
        application: &Application,
        state: &mut DetectionState,
        sender: usize,
        (packet, datagram): (&Packet<'_>, &Datagram<'_>),
    ) -> bool {
        let of_flow =
            Facts::of_delivery(flow, application, &Delivery::empty(flow, sender, packet.time));
        let mut facts = Facts::of(packet, datagram);
        facts.flow = of_flow.flow.map(|flow| FlowFacts {
            verified: false,
            recognition: Recognition::Pending,
            anomaly: None,
            ..flow
        });
        let is_first = !state.was_introduced[sender];
        let occasion = Occasion { is_first, is_recognition: false, reads_payload: true };
        self.match_payload(&facts, occasion, Some(&mut state.variables), None);
        let (application, variables) = (Some(application), Some(&state.variables));
        self.act(&facts, None, Surroundings { application, variables, message_start: 0 })
    }

    /// Inspects a delivery that `application` has parsed. With `ends_message`, the sender's message
    /// gets no longer, so the matches that more bytes could have undone are decided.
    pub fn delivery(
        &mut self,
        flow: &mut Flow,
        application: &Application,
        state: &mut DetectionState,
        delivery: &Delivery<'_>,
        ends_message: bool,
    ) -> bool {
        state.keep_up_with(self.generation);
        let (sender, facts) = (delivery.sender, Facts::of_delivery(flow, application, delivery));
        let told = application.recognition_of(flow.parties.direction(sender));
        let is_known = told != Recognition::Pending && application.is_confirmed(flow);
        let once = |done: &mut bool| delivery.packet.is_some() && !std::mem::replace(done, true);
        let occasion = Occasion {
            is_first: once(&mut state.was_introduced[sender]),
            is_recognition: is_known
                && delivery.packet.is_some()
                && std::mem::replace(&mut state.was_recognised[sender], told) != told,
            reads_payload: !flow.ignores_payload(),
        };
        let (direction, parsing) = (flow.parties.direction(sender), application.parsing());
        let is_at_boundary = parsing.is_some_and(|it| it.parser.is_between_messages(direction));
        let ends_protocol = parsing.is_some_and(|it| it.rest > 0);
        let parser_window = parsing.map_or(NEAR, |parsing| {
            parsing.protocol.descriptor().lookback.max(NEAR + parsing.rest)
        });
        let DetectionState { variables, watches, reviews, .. } = state;
        let message_start = watches[sender].message_start;
        let mut view = flow.streams_mut().get_mut(sender).map(|stream| {
            let settles = ends_message || delivery.closes || is_at_boundary || ends_protocol;
            let mut view =
                StreamView::new(stream, &mut watches[sender], delivery, settles, parser_window);
            view.is_framed =
                is_at_boundary || parsing.is_some_and(|it| it.parser.is_in_message(direction));
            view
        });

        self.match_payload(&facts, occasion, Some(variables), view.as_mut());
        let wakes_others = parsing.is_some_and(|parsing| {
            let reviews = &mut reviews.0[direction.index()];
            self.match_transactions(&facts, parsing, reviews, variables, view.as_ref())
        });
        if let Some(view) = view {
            if wakes_others {
                view.watch.stale = view.watch.stale.max(Stale::WithState);
            }
            view.conclude(is_at_boundary);
        }
        let (application, variables) = (Some(application), Some(&*variables));
        self.act(&facts, Some(flow), Surroundings { application, variables, message_start })
    }

    fn evaluator(&mut self, variables: u8) -> Evaluator<'_> {
        Evaluator::new(variables, &self.detector.regexes, self.counters, &mut self.scratch.effects)
    }
}
