//! Passes on the flows that a parser announces, and recognises a flow that was announced.

use std::time::Duration;

use sanitizer_flows::decode::Vlans;
use sanitizer_flows::{Flow, Parties};

use super::opening::Opening;
use super::{Application, Parsing, Recognition, Stage, Workspace};
use crate::announcement::Awaited;
use crate::{Announcement, Announcements, Detection, Transport, registry};

impl Application {
    pub(super) fn announce(&mut self, flow: &Flow, time: Duration, workspace: &mut Workspace) {
        while let Some(announcement) = self.parsing_mut().and_then(|it| it.parser.announce()) {
            let awaited = Awaited { announcement, parent: flow.summary(0).id, time };
            workspace.announcements.add(flow.context.vlans, awaited, &mut workspace.counters);
        }
    }

    /// Starts the parser of an announced flow if these are its first bytes, and says whether it has.
    pub(super) fn claim(
        &mut self,
        parties: &mut Parties,
        vlans: Vlans,
        (sender, time, data): (usize, Duration, &[u8]),
        announcements: &Announcements,
    ) -> bool {
        // Over UDP, a further file may travel between the same ports.
        let may_go_on = parties.transport == Some(Transport::Udp) && self.parent.is_some();
        let is_new = match &self.stage {
            Stage::Detecting(openings) => openings.iter().all(Opening::is_unused),
            Stage::Parsing(parsing) => may_go_on && parsing.parser.is_idle(),
            Stage::Paused { .. } | Stage::Over => may_go_on,
        };
        let Some(transport) = parties.transport.filter(|_| is_new) else { return false };
        let claim = |listener: usize| {
            // An announcement must not let a flow in another protocol escape its parser.
            let fits = |Announcement { protocol, ticket, .. }: &Announcement| {
                let is_due = |sends| sends == (sender == listener);
                let detect =
                    || registry::detect(&parties.endpoints(), parties.direction(sender), data);
                protocol.runs_over(transport)
                    && (ticket.errand().is_some_and(|it| is_due(it.listener_sends))
                        || !matches!(detect(), Detection::Found { .. }))
            };
            let ends = (vlans, parties.ends[listener], parties.ends[1 - listener].ip());
            Some((listener, announcements.claim(ends, time, fits)?))
        };
        let found = match transport {
            Transport::Udp => claim(1 - sender),
            Transport::Tcp if parties.is_guess => claim(0).or_else(|| claim(1)),
            Transport::Tcp => claim(1 - parties.client),
        };
        let Some((listener, Awaited { announcement, parent, .. })) = found else { return false };
        // Over UDP, the listener has sent the request.
        parties.client = if transport == Transport::Udp { listener } else { 1 - listener };
        parties.is_guess = false;
        let Some(mut parsing) = Parsing::new(announcement.protocol, parties) else { return false };
        parsing.parser.attend(announcement.ticket, parent);
        (self.recognition, self.parent) =
            (Recognition::Found(parsing.protocol), parent.try_into().ok());
        (self.stage, self.seeking) = (Stage::Parsing(parsing), None);
        true
    }
}
