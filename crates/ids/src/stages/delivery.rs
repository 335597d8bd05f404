//! The way of one delivery: to the parser, to the signatures, and to the records.

use sanitizer_events::{Event, Subject};
use sanitizer_flows::{Delivery, Flow, FlowVerdict};

use super::{Dispatch, State};

impl Dispatch<'_> {
    /// Returns whether to drop the packet. With `ends_message`, the sender's message gets no longer.
    pub(super) fn take_delivery(
        &mut self,
        flow: &mut Flow,
        state: &mut State,
        delivery: &Delivery<'_>,
        ends_message: bool,
    ) -> bool {
        if !flow.is_followed() {
            return false;
        }
        let mut drop = self.run_batches(flow, state, delivery, ends_message);
        loop {
            let rest = state.application.follow_parser(&mut self.stages.parsing);
            self.note_discarded(flow, state);
            flow.is_encrypted = state.application.is_encrypted;
            flow.is_recorded =
                self.stages.records.types.needs_parsers() && !state.application.is_over();
            if rest == 0 || !flow.is_followed() {
                break;
            }
            // The server's last bytes are the first of another protocol.
            let server = 1 - flow.parties.client;
            let mut again = Delivery::empty(flow, server, delivery.time);
            (again.fresh, again.holds_packet) =
                (again.fresh.saturating_sub(rest), delivery.is_inline());
            state.detection.set_boundary(server, again.fresh);
            drop |= self.run_batches(flow, state, &again, false);
        }
        if flow.ignores_payload() || !flow.is_inspected() {
            state.detection.free_watches();
        }
        if !flow.is_inspected() && flow.is_followed() {
            state.detection.look_away(flow);
        } else if matches!(flow.verdict, FlowVerdict::Pass | FlowVerdict::Drop) {
            state.application.abandon(&mut self.stages.parsing);
            self.note_discarded(flow, state);
        }
        drop
    }

    fn run_batches(
        &mut self,
        flow: &mut Flow,
        state: &mut State,
        delivery: &Delivery<'_>,
        ends_message: bool,
    ) -> bool {
        let mut drop = self.run_stages(flow, state, delivery, ends_message);
        while state.application.has_backlog() {
            let mut next = Delivery::empty(flow, delivery.sender, delivery.time);
            (next.holds_packet, next.closes) = (delivery.is_inline(), delivery.closes);
            drop |= self.run_stages(flow, state, &next, ends_message);
        }
        drop
    }

    fn run_stages(
        &mut self,
        flow: &mut Flow,
        state: &mut State,
        delivery: &Delivery<'_>,
        ends_message: bool,
    ) -> bool {
        let (client, peer) = (flow.parties.client, 1 - delivery.sender);
        let parsed = state.application.parsing().map(|parsing| parsing.protocol);
        let is_recognised = state.application.take(flow, delivery, &mut self.stages.parsing);
        self.note_discarded(flow, state);
        let State { application, detection } = state;
        flow.is_encrypted = application.is_encrypted;
        if flow.parties.client != client || (is_recognised && parsed.is_some()) {
            detection.forget_rules();
        }

        // These bytes may have completed the peer's message, or told what it speaks.
        let has_news_of_peer = application.parsing_mut().is_some_and(|parsing| {
            parsing.list_updates(&mut self.stages.updates);
            detection.note_updates(parsing, &self.stages.updates, flow.parties.direction(peer))
        });
        if flow.is_inspected() && (has_news_of_peer || (is_recognised && flow.connection.is_some()))
        {
            let of_peer = Delivery::empty(flow, peer, delivery.time);
            self.detect(|it| it.delivery(flow, application, detection, &of_peer, false));
        }
        let drop = flow.is_inspected()
            && self.detect(|it| it.delivery(flow, application, detection, delivery, ends_message));

        if let Some(anomaly) = application.anomaly.filter(|_| self.stages.records.types.anomalies) {
            let (subject, direction) = (
                Subject { flow, variables: &detection.variables },
                flow.parties.direction(delivery.sender),
            );
            (self.sink)(&Event::of_recognition(subject, direction, anomaly));
        }
        self.record_updates(flow, state);
        drop
    }
}
