//! Undoes a part's transfer encoding, line by line. What breaks its rules is read as mail programs
//! read it.

use base64::Engine;
use base64::alphabet::STANDARD;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};

const BASE64: GeneralPurpose = GeneralPurpose::new(
    &STANDARD,
    GeneralPurposeConfig::new()
        .with_decode_allow_trailing_bits(true)
        .with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Coding {
    #[default]
    Plain,
    Base64,
    QuotedPrintable,
}

impl Coding {
    pub fn named(value: &[u8]) -> Self {
        let is_named = |name: &str| {
            let mut words = value.split(|&byte| !byte.is_ascii_alphanumeric() && byte != b'-');
            words.any(|word| word.eq_ignore_ascii_case(name.as_bytes()))
        };
        if is_named("base64") {
            Self::Base64
        } else if is_named("quoted-printable") {
            Self::QuotedPrintable
        } else {
            Self::Plain
        }
    }

    /// A whole text, such as a word of a header.
    pub fn decode(self, text: &[u8], output: &mut Vec<u8>) {
        let mut decoder = Decoder::new(self);
        decoder.add(text, b"", output);
        decoder.finish(output);
    }
}

#[derive(Default)]
pub struct Decoder {
    pub coding: Coding,
    /// The start of a group of four, or of an escape.
    held: Vec<u8>,
    /// The latest line's ending. In front of a delimiter it is no part of the content.
    ending: &'static [u8],
}

impl Decoder {
    pub fn new(coding: Coding) -> Self {
        Self { coding, ..Self::default() }
    }

    /// Takes a line, or without an `ending` a piece of one. Returns whether it was sound.
    pub fn add(&mut self, text: &[u8], ending: &'static [u8], output: &mut Vec<u8>) -> bool {
        if self.coding == Coding::Base64 {
            return self.add_base64(text, output);
        }
        output.extend_from_slice(std::mem::replace(&mut self.ending, ending));
        if self.coding == Coding::QuotedPrintable {
            return self.add_quoted(text, output);
        }
        output.extend_from_slice(text);
        true
    }

    /// Gives what it has held back.
    pub fn finish(&mut self, output: &mut Vec<u8>) {
        match self.coding {
            Coding::Base64 => _ = self.flush_base64(usize::MAX, output),
            _ => output.append(&mut self.held),
        }
    }

    fn add_base64(&mut self, text: &[u8], output: &mut Vec<u8>) -> bool {
        let before = output.len();
        if self.held.is_empty()
            && text.len().is_multiple_of(4)
            && BASE64.decode_vec(text, output).is_ok()
        {
            return true;
        }
        output.truncate(before);
        let mut is_sound = true;
        for &byte in text {
            match byte {
                b'=' => is_sound &= self.flush_base64(usize::MAX, output),
                b'+' | b'/' => self.held.push(byte),
                _ if byte.is_ascii_alphanumeric() => self.held.push(byte),
                _ => is_sound &= byte.is_ascii_whitespace(),
            }
        }
        self.flush_base64(self.held.len() / 4 * 4, output) && is_sound
    }

    /// Decodes so many of the held digits. Returns whether none was left over.
    fn flush_base64(&mut self, count: usize, output: &mut Vec<u8>) -> bool {
        let count = count.min(self.held.len());
        let usable = count - usize::from(count % 4 == 1);
        let is_decoded = BASE64.decode_vec(&self.held[..usable], output).is_ok();
        self.held.drain(..count);
        is_decoded && usable == count
    }

    fn add_quoted(&mut self, text: &[u8], output: &mut Vec<u8>) -> bool {
        let (joined, mut rest, mut is_sound);
        (rest, is_sound) = (text, true);
        if !self.held.is_empty() {
            joined = [&std::mem::take(&mut self.held), text].concat();
            rest = &joined;
        }
        while let Some(sign) = memchr::memchr(b'=', rest) {
            output.extend_from_slice(&rest[..sign]);
            let (escape, mut byte) = (&rest[sign + 1..], [0]);
            rest = if escape.get(..2).is_some_and(|it| hex::decode_to_slice(it, &mut byte).is_ok())
            {
                output.extend(byte);
                &escape[2..]
            } else if self.ending.is_empty() && escape.len() < 2 {
                self.held = rest[sign..].to_vec();
                b""
            } else if escape.trim_ascii_start().is_empty() {
                self.ending = b"";
                b""
            } else {
                output.push(b'=');
                is_sound = false;
                escape
            };
        }
        output.extend_from_slice(rest);
        is_sound
    }
}
