//! One request or response, from the end of its first line to the end of its body.

use super::anomalies::Odd;
use super::body::Body;
use super::framing::{Framing, Piece};
use super::head::Head;
use crate::support::line::{Line, chomp};
use crate::{Anomalies, Counters, Needs, Readiness};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Stage {
    #[default]
    Awaited,
    Head,
    /// The parser has to say how the body is framed.
    HeadEnded,
    Body(Framing),
    Trailers,
    /// Every line is part of the body, until one starts a message.
    Unframed,
    Complete,
}

#[derive(Default)]
pub(super) struct Message {
    pub stage: Stage,
    pub revision: u32,
    pub head: Head,
    pub body: Body,
    pub anomalies: Anomalies,
    /// The bytes of the chunked coding itself.
    chunk_lines: u64,
    has_continued: bool,
    line: Line,
    is_request: bool,
}

impl Message {
    pub fn new(is_request: bool, inline: bool, needs: Needs) -> Self {
        Self { body: Body::new(inline, needs), is_request, ..Self::default() }
    }

    pub fn start(&mut self, line: &[u8]) {
        self.head = Head::new(chomp(line), self.is_request);
        self.stage = Stage::Head;
        // A response's first line waits for its headers, which show whether it is an interim one.
        self.revision += u32::from(self.is_request);
    }

    /// Forgets an interim response, such as `100 Continue`.
    pub fn await_final_head(&mut self) {
        if self.head.status() == Some(100) && std::mem::replace(&mut self.has_continued, true) {
            self.anomalies.add_once(Odd::ContinueAlreadySeen);
        }
        self.head = Head::default();
        self.stage = Stage::Unframed;
    }

    pub fn expect_body(&mut self, framing: Framing) {
        self.stage = Stage::Body(framing);
        self.revision += 1;
        match framing {
            Framing::Length(0) => self.finish(),
            Framing::Length(length) => self.body.expect(&self.head, length),
            _ => self.body.expect(&self.head, 0),
        }
    }

    pub fn expect_unframed_body(&mut self) {
        self.stage = Stage::Unframed;
        self.revision += 1;
        self.body.expect_parts(&self.head);
    }

    /// Consumes some of `data`.
    pub fn read(&mut self, data: &mut &[u8], counters: &mut Counters) {
        if let Stage::Body(framing) = &mut self.stage {
            let (unread, is_line) = (data.len(), *framing == Framing::Chunked(0));
            let piece = framing.read(data, &mut self.line, counters);
            self.chunk_lines += if is_line { (unread - data.len()) as u64 } else { 0 };
            self.take(piece, counters);
            if self.stage == Stage::Body(Framing::Length(0)) {
                self.finish();
            }
            return;
        }
        while let Some(line) = self.line.read(data, counters) {
            let is_blank = matches!(*line, [b'\n'] | [b'\r', b'\n']);
            self.head.add_line(&line, counters);
            if is_blank && self.stage == Stage::Trailers {
                return self.finish();
            }
            if is_blank {
                self.head.parse();
                self.stage = Stage::HeadEnded;
                return;
            }
        }
    }

    fn take(&mut self, piece: Piece<'_>, counters: &mut Counters) {
        let either = |request, response| if self.is_request { request } else { response };
        match piece {
            Piece::Data(data) => self.add_to_body(&data, counters),
            Piece::NoSize(line) => {
                self.anomalies
                    .add(either(Odd::InvalidRequestChunkLen, Odd::InvalidResponseChunkLen));
                self.chunk_lines = self.chunk_lines.saturating_sub(line.len() as u64);
                self.add_to_body(&line, counters);
            }
            Piece::Size { is_last, has_extension } => {
                if has_extension {
                    self.anomalies
                        .add_once(either(Odd::RequestChunkExtension, Odd::ResponseChunkExtension));
                }
                if is_last {
                    self.stage = Stage::Trailers;
                }
            }
        }
    }

    pub fn add_to_body(&mut self, data: &[u8], counters: &mut Counters) {
        self.body.add(data, &mut self.anomalies, counters);
    }

    /// Of the body, with the chunked coding.
    pub fn length_as_sent(&self) -> u64 {
        self.body.length.saturating_add(self.chunk_lines)
    }

    /// The framing of what is left, once no more of the body is inspected.
    pub fn uninspected_rest(&self) -> Option<Framing> {
        match self.stage {
            Stage::Body(framing) if self.body.is_past_limit() => Some(framing),
            _ => None,
        }
    }

    /// Steps over lost bytes, if they are all in the body.
    pub fn skip(&mut self, length: u64) -> bool {
        let Stage::Body(framing) = &mut self.stage else {
            self.anomalies.add_once(Odd::InvalidGap);
            return false;
        };
        // The kernel passes the rest of a chunk that is not inspected.
        if matches!(*framing, Framing::Chunked(left) if length > left || !self.body.is_past_limit())
        {
            self.anomalies.add_once(Odd::InvalidGap);
        }
        if !framing.skip(length) {
            // The lost bytes may have held the rest of the body.
            self.body.skip(if let Framing::Length(left) = *framing { left } else { 0 });
            return false;
        }
        self.body.skip(length);
        match self.stage {
            Stage::Body(Framing::Length(0)) => self.finish(),
            _ => self.show_body_if_due(),
        }
        true
    }

    pub fn show_body_if_due(&mut self) {
        if self.body.is_due() {
            self.show_body();
        }
    }

    fn show_body(&mut self) {
        self.body.show();
        self.revision += 1;
    }

    /// Makes do with what has arrived.
    pub fn finish(&mut self) {
        let stage = std::mem::replace(&mut self.stage, Stage::Complete);
        match stage {
            Stage::Awaited | Stage::Complete => return,
            Stage::Head | Stage::Trailers => self.head.end_with(self.line.begun()),
            _ => {}
        }
        self.line = Line::default();
        self.body.end(!matches!(stage, Stage::Body(Framing::Length(1..) | Framing::Chunked(_))));
        self.show_body();
    }

    pub fn line_readiness(&self) -> Readiness {
        match self.stage {
            Stage::Head if self.is_request => Readiness::Final,
            _ => self.head_readiness(),
        }
    }

    pub fn head_readiness(&self) -> Readiness {
        match self.stage {
            Stage::Awaited | Stage::Head | Stage::HeadEnded => Readiness::Pending,
            Stage::Unframed if !self.head.has_line() => Readiness::Pending,
            _ => Readiness::Final,
        }
    }

    /// Of the buffers that trailers add to.
    pub fn trailer_readiness(&self) -> Readiness {
        match self.stage {
            Stage::Body(Framing::Chunked(_)) | Stage::Trailers => Readiness::Growing,
            _ => self.head_readiness(),
        }
    }

    pub fn body_readiness(&self) -> Readiness {
        match self.stage {
            Stage::Complete => Readiness::Final,
            _ => self.body.readiness(),
        }
    }

    pub fn memory(&self) -> usize {
        self.head.memory() + self.body.memory() + self.line.memory()
    }
}
