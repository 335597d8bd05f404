//! Finds out what a flow speaks, from the first bytes of each side or from a message further on.

use sanitizer_flows::Parties;

use super::doubt::{Doubt, Ruling, is_credible};
use super::opening::Opening;
use super::{Application, Parsing, Stage, Workspace};
use crate::RecognitionAnomaly::*;
use crate::{AppProtocol, Detection, Direction, Transport, registry};

/// In a flow that was picked up, the start of a message is looked for in so many bytes after each
/// side's first, and for as long as only one has spoken. A side that only answers the other
/// is taken to begin with a message.
pub const SEEKING_BYTES: u64 = 16 << 10;

/// What is known of a flow's application protocol.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Recognition {
    #[default]
    Pending,
    Failed,
    Found(AppProtocol),
}

impl Recognition {
    pub fn protocol(self) -> Option<AppProtocol> {
        match self {
            Self::Found(protocol) => Some(protocol),
            Self::Pending | Self::Failed => None,
        }
    }

    /// EVE's `app_proto`.
    pub fn name(self) -> Option<&'static str> {
        match self {
            Self::Pending => None,
            Self::Failed => Some("failed"),
            Self::Found(protocol) => Some(protocol.name()),
        }
    }
}

impl Application {
    /// What one direction has told.
    pub fn recognition_of(&self, direction: Direction) -> Recognition {
        self.dissent.filter(|it| it.0 == direction).map_or(self.recognition, |it| it.1)
    }

    pub(super) fn weigh_doubt(
        &mut self,
        parties: &mut Parties,
        end: usize,
        piece: (u64, &[u8]),
        workspace: &mut Workspace,
    ) {
        let Some(mut doubt) = self.doubt.take() else { return };
        match doubt.weigh(parties, end, piece) {
            Ruling::Open => self.doubt = Some(doubt),
            Ruling::Upheld => self.is_encrypted = doubt.is_encrypted,
            Ruling::Overturned => {
                (parties.client, parties.is_guess) = (doubt.client, true);
                let mut openings = <[Opening; 2]>::default();
                // The kernel may have bypassed the start of the speaker's next message.
                openings[doubt.speaker].is_unknown = true;
                openings[1 - doubt.speaker] = doubt.answer;
                self.enter(Stage::Detecting(openings), workspace);
                self.seeking = Some(SEEKING_BYTES);
            }
        }
    }

    pub(super) fn recognise(
        &mut self,
        parties: &mut Parties,
        end: usize,
        (gap, data): (u64, &[u8]),
        workspace: &mut Workspace,
    ) -> bool {
        let Stage::Detecting(openings) = &mut self.stage else { return false };
        if let Some(protocol) = self.upgrade.as_ref().map(|upgrade| upgrade.protocol) {
            let mut openings = std::mem::take(openings);
            openings[end].lost = gap;
            self.begin(protocol, parties, end, (&openings, data), workspace);
            return true;
        }
        let is_first_to_speak = openings[1 - end].is_unused();
        let (opening, before) = (&mut openings[end], self.recognition);
        let is_stream = parties.transport == Some(Transport::Tcp);
        if let Some(left) = self.seeking.as_mut().filter(|_| opening.is_unused()) {
            *left = SEEKING_BYTES;
        }
        let mut detection = match opening.is_unknown || gap > 0 {
            true => Detection::Unknown,
            false => opening.detect(parties, end, data),
        };
        if self.seeking.is_some()
            && is_first_to_speak
            && !is_credible(detection, parties, end, data)
        {
            detection = Detection::Unknown;
        }
        if self.seeking.is_some() && is_first_to_speak && opening.is_unused() {
            let mut protocols = AppProtocol::all().map(AppProtocol::descriptor);
            let is_sequel = protocols.any(|it| it.client_begins && (it.may_follow)(data));
            let is_unexplained = is_sequel && detection == Detection::Unknown;
            self.anomaly = is_unexplained.then_some(WrongDirectionFirstData);
        }
        // What the kernel has passed unseen must make no difference.
        let (mut data, gap) =
            (data, if self.seeking.is_some() && opening.is_unknown { 0 } else { gap });
        if let Some(left) = self.seeking.as_mut().filter(|left| **left > 0 || is_first_to_speak) {
            *left = left.saturating_sub(data.len() as u64);
            if detection == Detection::Unknown
                && let Some((start, found)) = registry::seek(parties.direction(end), data)
                && is_credible(found, parties, end, &data[start..])
            {
                (*opening, detection, data) = (Opening::default(), found, &data[start..]);
            }
        }
        match detection {
            Detection::Found { protocol, reversed } if !reversed || parties.is_guess => {
                let openings = std::mem::take(openings);
                let is_doubted = self.seeking.is_some() && is_first_to_speak;
                self.doubt = is_doubted.then(|| Doubt::new(protocol, end, parties.client).into());
                if reversed {
                    parties.client = 1 - parties.client;
                }
                parties.is_guess = false;
                self.begin(protocol, parties, end, (&openings, data), workspace);
                return true;
            }
            Detection::NotYet => {}
            _ => opening.is_unknown = true,
        }
        let is_too_long = is_stream && !opening.keep(gap, data);
        let has_failed = is_too_long || openings.iter().all(|opening| opening.is_unknown);
        if !is_stream || has_failed || self.seeking == Some(0) {
            self.recognition = Recognition::Failed;
        }
        if has_failed && self.seeking.is_none() {
            let is_skipped = is_too_long && openings[1 - end].is_unused();
            self.anomaly = match self.original.and_then(|it| it.descriptor().switches_to) {
                Some(_) => Some(NoTlsAfterStarttls),
                None => (is_skipped && !openings[end].is_unknown).then_some(ProtoDetectionSkipped),
            };
        }
        let is_over = match self.seeking {
            Some(left) => {
                for opening in openings.iter_mut().filter(|it| it.is_unknown || is_too_long) {
                    let is_unknown = !opening.is_unused();
                    *opening = Opening { is_unknown, ..Opening::default() };
                }
                left == 0 && !openings.iter().any(Opening::is_unused)
            }
            None => has_failed,
        };
        if is_over {
            self.stage = Stage::Over;
        }
        self.recognition != before
    }

    /// Follows a parser that has told the protocol more exactly. Returns whether it just has.
    pub(super) fn refine(&mut self) -> bool {
        let Some(parsing) = self.parsing_mut() else { return false };
        let refined = parsing.parser.refined_protocol().filter(|it| *it != parsing.protocol);
        let Some(refined) = refined else { return false };
        self.original = Some(std::mem::replace(&mut parsing.protocol, refined));
        (self.recognition, self.unheard) = (Recognition::Found(refined), None);
        true
    }

    /// Notes what is odd about a protocol that `end` has just told. `earlier` is what the peer has sent.
    fn judge_beginning(
        &mut self,
        protocol: AppProtocol,
        parties: &Parties,
        end: usize,
        (earlier, is_picked_up): (&Opening, bool),
    ) {
        if parties.transport != Some(Transport::Tcp) {
            return;
        }
        let (descriptor, direction) = (protocol.descriptor(), parties.direction(end));
        let expected = self.original.and_then(|it| it.descriptor().switches_to);
        // The probes of the others know the first words of only one end.
        let is_mutual =
            !descriptor.buffers.is_empty() && !descriptor.server_greets && !is_picked_up;
        let server_began = (direction == Direction::ToClient) == earlier.is_unused();
        self.unheard = (is_mutual && earlier.is_unused()).then_some(1 - end);
        if is_mutual && earlier.is_unknown {
            self.dissent = Some((direction.opposite(), Recognition::Failed));
        }
        self.anomaly = if expected.is_some_and(|name| name != descriptor.name) {
            Some(UnexpectedProtocol)
        } else if descriptor.client_begins && server_began && self.original.is_none() {
            Some(WrongDirectionFirstData)
        } else {
            (is_mutual && earlier.is_unknown).then_some(DetectProtocolOnlyOneDirection)
        };
    }

    /// Holds the first bytes of the end that has not told the protocol against it.
    pub(super) fn hear_answer(&mut self, parties: &Parties, end: usize, data: &[u8]) {
        let (Some(spoken), direction) = (self.recognition.protocol(), parties.direction(end))
        else {
            return;
        };
        let (found, anomaly) = match registry::detect(&parties.endpoints(), direction, data) {
            Detection::Found { protocol, .. } if protocol != spoken => {
                (Recognition::Found(protocol), MismatchProtocolBothDirections)
            }
            Detection::Unknown if !(spoken.descriptor().may_follow)(data) => {
                (Recognition::Failed, DetectProtocolOnlyOneDirection)
            }
            _ => return,
        };
        (self.dissent, self.anomaly) = (Some((direction, found)), Some(anomaly));
    }

    /// Starts a parser, and gives it all that both ends have sent. `end` has just sent `data`.
    fn begin(
        &mut self,
        protocol: AppProtocol,
        parties: &Parties,
        end: usize,
        (openings, data): (&[Opening; 2], &[u8]),
        Workspace { counters, needs, .. }: &mut Workspace,
    ) {
        let is_picked_up = self.seeking.take().is_some();
        self.recognition = Recognition::Found(protocol);
        self.unconfirmed_by = (parties.transport == Some(Transport::Tcp)).then_some(1 - end);
        let upgrade = self.upgrade.take();
        if upgrade.is_none() {
            self.judge_beginning(protocol, parties, end, (&openings[1 - end], is_picked_up));
        }
        self.stage = Stage::Over;
        let Some(mut parsing) = Parsing::new(protocol, parties) else { return };
        parsing.parser.provide(*needs);
        self.original.inspect(|&previous| parsing.parser.succeed(previous));
        if let Some(upgrade) = upgrade {
            parsing.parser.inherit(&upgrade, counters);
            parsing.feed(Direction::ToServer, 0, &upgrade.early, counters);
        }
        for earlier in [1 - end, end] {
            let (direction, opening) = (parties.direction(earlier), &openings[earlier]);
            // Only an end that answers the other is known to be at the start of a message.
            let may_be_within = is_picked_up && (earlier != end || self.doubt.is_some());
            if may_be_within && protocol.descriptor().resumes {
                parsing.feed(direction, 1, &[], counters);
            }
            parsing.feed(direction, 0, &opening.bytes, counters);
            parsing.feed(direction, opening.lost, &[], counters);
        }
        parsing.feed(parties.direction(end), 0, data, counters);
        self.stage = Stage::Parsing(parsing);
    }
}
