//! What the later stages make of all that happens to a flow between its deliveries.

use std::time::Duration;

use sanitizer_events::{Event, Subject};
use sanitizer_flows::{Delivery, Flow, FlowState, Notice};
use sanitizer_protocols::Application;

use super::{Dispatch, State};

impl Dispatch<'_> {
    pub(super) fn take_notice(&mut self, flow: &mut Flow, state: &mut State, notice: Notice<'_>) {
        let (State { application, detection }, parsing) = (&mut *state, &mut self.stages.parsing);
        match notice {
            Notice::PickedUp => application.start_midstream(),
            Notice::Restarted => {
                application.abandon(parsing);
                (*application, flow.is_encrypted) = (Application::default(), false);
                detection.restart(flow);
            }
            Notice::Bypassed { sender, message_start } => {
                if message_start > detection.message_start(sender) {
                    detection.begin_message(sender, message_start);
                }
            }
            Notice::Turn { sender, time } => self.take_turn(flow, state, sender, time),
            Notice::Arriving { sender, time, start, data } => {
                let (parser, direction) = (application.parser(), flow.parties.direction(sender));
                if start == flow.streams()[sender].next()
                    && parser.is_some_and(|parser| parser.is_interrupted_by(direction, data))
                {
                    self.end_message(flow, state, sender, time);
                    state.detection.set_boundary(sender, start);
                }
                state.detection.limit_comparison(flow, sender);
            }
            Notice::Pause { sender, time } => self.end_message(flow, state, sender, time),
            Notice::Closed { sender } => {
                if application.close(flow.parties.direction(sender), parsing) {
                    let last = Delivery::empty(flow, sender, application.last_needed);
                    self.take_delivery(flow, state, &Delivery { closes: true, ..last }, false);
                }
            }
            Notice::PacketDone => detection.free_acknowledged(flow),
            Notice::MemoryShort => {
                let is_closed = flow.connection.as_ref().is_some_and(|it| it.is_closed());
                let is_over = is_closed && !state.is_waiting(flow);
                state.detection.free_spare(flow, is_over);
                state.application.free_if_idle(parsing);
            }
            Notice::Evicted => {
                detection.free_watches();
                application.start_over(parsing);
            }
            Notice::Ended(reason) => {
                application.start_over(parsing);
                self.note_discarded(flow, state);
                if self.stages.records.types.flows && !flow.shares_record {
                    let subject = Subject { flow, variables: &state.detection.variables };
                    (self.sink)(&Event::of_ended_flow(subject, &state.application, reason));
                }
            }
        }
        self.note_discarded(flow, state);
    }

    /// Begins a message of `sender`, and so ends the peer's.
    fn take_turn(&mut self, flow: &mut Flow, state: &mut State, sender: usize, time: Duration) {
        state.detection.begin_message(sender, flow.streams()[sender].next());
        self.end_message(flow, state, 1 - sender, time);
        // With a parser, rules on its transactions may see further back.
        if state.application.parser().is_none() {
            state.detection.free_message(flow, 1 - sender);
        }
    }

    /// Decides the matches that more bytes of `sender` might have undone.
    fn end_message(&mut self, flow: &mut Flow, state: &mut State, sender: usize, time: Duration) {
        if state.detection.is_undecided(sender) {
            self.take_delivery(flow, state, &Delivery::empty(flow, sender, time), true);
        }
    }
}
