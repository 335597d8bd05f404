//! One request or response, from the end of its first line to the end of its body.

use super::body::Body;
use super::framing::{Framing, Piece};
use super::head::{Head, Header};
use super::multipart::{self, File};
use crate::support::line::{Line, chomp};
use crate::{Counters, Readiness};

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
    /// The files in the body, if it is a request's and `multipart/form-data`.
    pub files: Option<Vec<File>>,
    line: Line,
    is_request: bool,
}

impl Message {
    pub fn new(is_request: bool, inline: bool) -> Self {
        Self { body: Body::new(inline), is_request, ..Self::default() }
    }

    pub fn start(&mut self, line: &[u8]) {
        self.head = Head::new(chomp(line), self.is_request);
        self.stage = Stage::Head;
        // A response's first line waits for its headers, which show whether it is an interim one.
        self.revision += u32::from(self.is_request);
    }

    /// Forgets an interim response, such as `100 Continue`.
    pub fn await_final_head(&mut self) {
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
    }

    /// Consumes some of `data`.
    pub fn read(&mut self, data: &mut &[u8], counters: &mut Counters) {
        if let Stage::Body(framing) = &mut self.stage {
            match framing.read(data, &mut self.line, counters) {
                Piece::Data(piece) => self.body.add(&piece, counters),
                Piece::LastChunk => self.stage = Stage::Trailers,
            }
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

    pub fn add_to_body(&mut self, data: &[u8], counters: &mut Counters) {
        self.body.add(data, counters);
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
        let Stage::Body(framing) = &mut self.stage else { return false };
        if !framing.skip(length) {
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
        if self.is_request {
            let content_type = self.head.value(Header::ContentType);
            self.files = content_type.and_then(|it| multipart::files(it, self.body.shown()));
        }
    }

    /// Makes do with what has arrived.
    pub fn finish(&mut self) {
        match std::mem::replace(&mut self.stage, Stage::Complete) {
            Stage::Awaited | Stage::Complete => return,
            Stage::Head | Stage::Trailers => self.head.end_with(self.line.begun()),
            _ => {}
        }
        self.line = Line::default();
        self.body.end();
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
        let files = self.files.as_ref().map_or(0, |files| files.capacity() * size_of::<File>());
        self.head.memory() + self.body.memory() + self.line.memory() + files
    }
}
