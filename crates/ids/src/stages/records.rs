//! Gives the records of transactions, and of the files and anomalies in them.

use sanitizer_events::{Event, EventTypes, Sink, Subject};
use sanitizer_flows::{Direction, Flow};
use sanitizer_protocols::{AppProtocol, Finding, Transaction};

use super::{Dispatch, LaterStages, State};

impl Dispatch<'_> {
    /// Gives what the latest updates have completed, and frees those transactions.
    pub(super) fn record_updates(
        &mut self,
        flow: &Flow,
        State { application, detection }: &mut State,
    ) {
        let Some(parsing) = application.parsing_mut() else { return };
        let LaterStages { updates, records, .. } = &*self.stages;
        let subject = Subject { flow, variables: &detection.variables };
        let mut recorder =
            Recorder { subject, protocol: parsing.protocol, types: records.types, sink: self.sink };
        if records.types.files || records.types.anomalies {
            parsing.list_findings(updates, |it, direction, found| {
                recorder.finding(it, direction, found)
            });
        }
        parsing.release(updates, |it| recorder.transaction(it));
    }

    /// Gives what was still open in the parsers that are gone.
    pub(super) fn note_discarded(&mut self, flow: &Flow, state: &mut State) {
        while let Some(mut parsing) = self.stages.parsing.discarded.pop() {
            state.detection.forget_transactions();
            let (subject, types) = (
                Subject { flow, variables: &state.detection.variables },
                self.stages.records.types,
            );
            let mut recorder =
                Recorder { subject, protocol: parsing.protocol, types, sink: self.sink };
            parsing
                .list_last_findings(|it, direction, found| recorder.finding(it, direction, found));
            parsing.transactions().for_each(|it| recorder.transaction(it));
        }
    }
}

struct Recorder<'a, 's> {
    subject: Subject<'a>,
    protocol: AppProtocol,
    types: EventTypes,
    sink: Sink<'s>,
}

impl Recorder<'_, '_> {
    fn finding(&mut self, transaction: &dyn Transaction, direction: Direction, finding: Finding) {
        let is_wanted = match finding {
            Finding::File(_) => self.types.files,
            Finding::Anomaly(_) => self.types.anomalies,
        };
        if is_wanted {
            (self.sink)(&Event::of_finding(
                self.subject,
                (self.protocol, transaction),
                direction,
                finding,
            ));
        }
    }

    fn transaction(&mut self, transaction: &dyn Transaction) {
        let protocol = transaction.recorded_as().unwrap_or(self.protocol);
        if self.types.transactions.contains(protocol) && transaction.has_record() {
            (self.sink)(&Event::of_transaction(self.subject, self.protocol, transaction));
        }
    }
}
