//! A mail (RFC 5322) and its MIME parts, read as they arrive. SMTP and POP3 carry them.

mod attachments;
mod coding;
pub mod dotted;
mod head;
mod lines;
mod parameters;
mod record;
mod urls;

use self::attachments::Attachments;
use self::coding::{Coding, Decoder};
use self::head::{Head, Headers};
use self::lines::{Lines, PIECE_LIMIT, Piece};
use self::urls::Urls;
use crate::smtp::{self, Odd};
use crate::support::named_file::Handling;
use crate::{Anomalies, Buffer, Counters, File, Readiness, Transfer};

/// The most multiparts that lie in one another. A further one takes the place of the innermost.
const DEPTH_LIMIT: usize = 100;

/// Beyond these there is an anomaly.
const LONGEST_LINE: usize = 998;
const LONGEST_ENCODED_LINE: usize = 76;
const LONGEST_BOUNDARY: usize = 254;

/// Takes what is odd in a mail, each kind once.
pub struct Notes<'a> {
    pub anomalies: &'a mut Anomalies,
    pub counters: &'a mut Counters,
}

impl Notes<'_> {
    pub fn odd_if(&mut self, is_there: bool, odd: Odd) {
        if is_there {
            self.anomalies.add_once(odd);
        }
    }

    /// Something was left out.
    pub fn limit(&mut self, odd: Odd) {
        self.counters.app_limit_hits += u64::from(!self.anomalies.contains(&odd.into()));
        self.anomalies.add_once(odd);
    }
}

#[derive(Default)]
pub struct Mail {
    handling: Handling,
    lines: Lines,
    place: Place,
    /// Outermost first.
    boundaries: Vec<Box<[u8]>>,
    headers: Headers,
    /// Its own head has ended.
    has_headers: bool,
    attachments: Attachments,
    urls: Urls,
    /// What the latest line has decoded to.
    decoded: Vec<u8>,
}

enum Place {
    Head(Head),
    Body(Body),
    /// The rest of a part, of which nothing is needed.
    Skipped,
}

impl Default for Place {
    fn default() -> Self {
        Self::Head(Head::default())
    }
}

#[derive(Default)]
struct Body {
    decoder: Decoder,
    /// It is text that the reader is shown, so all of it is searched for addresses.
    is_text: bool,
    /// Its decoded bytes so far.
    length: usize,
    /// The rest of a line whose start was lost is no use.
    is_astray: bool,
}

impl Mail {
    pub fn new(handling: Handling) -> Box<Self> {
        Box::new(Self { handling, ..Self::default() })
    }

    pub fn add(&mut self, mut data: &[u8], notes: &mut Notes<'_>) {
        while !data.is_empty() {
            if matches!(self.place, Place::Skipped) {
                self.lines.skip_to_hyphen(&mut data);
            }
            if let Some(piece) = self.lines.read(&mut data) {
                self.take(&piece, notes);
            }
        }
    }

    /// Learns that bytes were lost, or passed unseen.
    pub fn gap(&mut self, length: u64, notes: &mut Notes<'_>) {
        let length = length.saturating_add(std::mem::take(&mut self.lines.begun).len() as u64);
        self.lines.is_within = true;
        match &mut self.place {
            Place::Head(head) => {
                head.finish_header((!self.has_headers).then_some(&mut self.headers), notes);
            }
            Place::Body(Body { decoder, is_astray, .. }) => {
                (*is_astray, *decoder) =
                    (decoder.coding == Coding::Base64, Decoder::new(decoder.coding));
                let length = if *is_astray { length / 4 * 3 } else { length };
                self.attachments.open_mut().into_iter().for_each(|file| file.skip(length));
                self.urls.finish(notes);
            }
            Place::Skipped => {}
        }
    }

    pub fn end(&mut self, is_whole: bool, notes: &mut Notes<'_>) {
        if let Some(piece) = self.lines.rest() {
            self.take(&piece, notes);
        }
        self.end_part(is_whole, notes);
        (self.boundaries, self.decoded) = Default::default();
    }

    /// For when signatures have seen all that has come.
    pub fn make_room(&mut self) {
        self.attachments.make_room();
    }

    /// Whether only a delimiter that begins later is of interest.
    pub fn is_skipping(&self) -> bool {
        matches!(self.place, Place::Skipped) && !self.lines.begun.starts_with(b"-")
    }

    fn take(&mut self, piece: &Piece<'_>, notes: &mut Notes<'_>) {
        let text = piece.text();
        if piece.begins_line
            && let Some((depth, is_last)) = self.delimiter(text)
        {
            self.end_part(true, notes);
            self.boundaries.truncate(depth + usize::from(!is_last));
            self.place = if is_last { Place::Body(Body::default()) } else { Place::default() };
            return;
        }
        let is_long = text.len() > LONGEST_LINE;
        match &mut self.place {
            Place::Head(_) if piece.begins_line && text.is_empty() => self.begin_body(notes),
            Place::Head(head) => {
                notes.odd_if(is_long, Odd::MimeLongLine);
                let headers = (!self.has_headers).then_some(&mut self.headers);
                head.add(text, piece.begins_line, headers, notes);
            }
            Place::Body(body) if body.is_astray => body.is_astray = piece.ending.is_empty(),
            Place::Body(Body { decoder, .. }) => {
                let is_sound = decoder.add(text, piece.ending, &mut self.decoded);
                // Mail programs are lax with the quoted-printable of their text.
                let is_encoded = decoder.coding == Coding::Base64
                    || (decoder.coding == Coding::QuotedPrintable
                        && self.attachments.open().is_some());
                let is_sound = is_sound || !is_encoded;
                notes.odd_if(is_encoded && text.len() > LONGEST_ENCODED_LINE, Odd::MimeLongEncLine);
                notes.odd_if(is_long, Odd::MimeLongLine);
                notes.odd_if(!is_sound && decoder.coding == Coding::Base64, Odd::MimeInvalidBase64);
                notes.odd_if(!is_sound && decoder.coding != Coding::Base64, Odd::MimeInvalidQp);
                if !self.take_decoded(notes) {
                    self.end_part(false, notes);
                }
            }
            Place::Skipped => {}
        }
    }

    /// The depth of the multipart whose delimiter this line begins with, and whether it is its last.
    fn delimiter(&self, line: &[u8]) -> Option<(usize, bool)> {
        let line = line.strip_prefix(b"--")?.trim_ascii_end();
        let boundaries = self.boundaries.iter().enumerate().rev();
        let rests = boundaries
            .filter_map(|(depth, boundary)| Some((depth, line.strip_prefix(&boundary[..])?)));
        let (depth, rest) = rests.min_by_key(|(_, rest)| rest.len())?;
        Some((depth, rest.starts_with(b"--")))
    }

    fn begin_body(&mut self, notes: &mut Notes<'_>) {
        let Place::Head(mut head) = std::mem::take(&mut self.place) else { return };
        head.finish_header((!self.has_headers).then_some(&mut self.headers), notes);
        self.has_headers = true;
        if let Some(boundary) = head.boundary() {
            self.enter_multipart(boundary.trim_ascii_end(), notes);
        }
        let names = head.file_names();
        names.last().inspect(|name| self.attachments.note_name(name, notes));
        if head.is_message() {
            return;
        }
        let is_file = !names.is_empty() || head.is_attachment();
        if is_file {
            self.attachments.begin(names, self.handling, notes);
        }
        let (decoder, is_text) = (Decoder::new(head.coding), !is_file && head.is_text());
        self.place = Place::Body(Body { decoder, is_text, ..Body::default() });
    }

    fn enter_multipart(&mut self, boundary: &[u8], notes: &mut Notes<'_>) {
        notes.odd_if(boundary.len() > LONGEST_BOUNDARY, Odd::MimeLongBoundary);
        if self.boundaries.len() == DEPTH_LIMIT {
            notes.limit(Odd::MimeMaxBoundaries);
            self.boundaries.pop();
        }
        self.boundaries.push(boundary[..boundary.len().min(PIECE_LIMIT - "--".len())].into());
    }

    /// Returns whether more of the part is wanted.
    fn take_decoded(&mut self, notes: &mut Notes<'_>) -> bool {
        let Place::Body(body) = &mut self.place else { return false };
        let (file, is_early) = (self.attachments.open_mut(), body.length <= File::INSPECTED_BYTES);
        if body.is_text || (is_early && file.is_some()) {
            self.urls.add(&self.decoded, notes);
        }
        body.length = body.length.saturating_add(self.decoded.len());
        let is_wanted = match file {
            Some(file) => {
                file.add(&self.decoded, notes.counters);
                file.wants_bytes() || self.handling.is_measured
            }
            None => body.is_text || is_early,
        };
        self.decoded.clear();
        is_wanted
    }

    fn end_part(&mut self, is_whole: bool, notes: &mut Notes<'_>) {
        match &mut self.place {
            Place::Head(head) => {
                head.finish_header((!self.has_headers).then_some(&mut self.headers), notes);
            }
            Place::Body(body) => {
                body.decoder.finish(&mut self.decoded);
                self.take_decoded(notes);
            }
            Place::Skipped => {}
        }
        self.urls.finish(notes);
        self.attachments.end(is_whole);
        (self.place, self.has_headers) = (Place::Skipped, true);
    }

    /// It rises whenever a buffer has something new.
    pub fn revision(&self) -> u32 {
        u32::from(self.has_headers) + self.urls.found.len() as u32 + self.attachments.revision()
    }

    /// Of a mail that has not ended.
    pub fn readiness(&self, buffer: Buffer) -> Readiness {
        match self.has_headers {
            false => Readiness::Pending,
            true if buffer == smtp::URL || File::BUFFERS.contains(&buffer) => Readiness::Growing,
            true => Readiness::Final,
        }
    }

    pub fn buffer(&self, buffer: Buffer, position: usize) -> Option<&[u8]> {
        match buffer {
            smtp::URL => self.urls.found.get(position),
            _ if File::BUFFERS.contains(&buffer) => self.attachments.buffer(buffer, position),
            _ => self.headers.get(buffer, position),
        }
    }

    pub fn of_file(&self, buffer: Buffer, file: usize, position: usize) -> Option<&[u8]> {
        self.attachments.of_file(buffer, file, position)
    }

    pub fn file(&self, position: usize) -> Option<Transfer<'_>> {
        self.attachments.transfer(position)
    }

    pub fn memory(&self) -> usize {
        let head = if let Place::Head(head) = &self.place { head.memory() } else { 0 };
        size_of::<Self>()
            + (head + self.lines.begun.capacity() + self.decoded.capacity())
            + self.boundaries.iter().map(|it| size_of_val(it) + it.len()).sum::<usize>()
            + (self.headers.memory() + self.attachments.memory() + self.urls.memory())
    }
}
