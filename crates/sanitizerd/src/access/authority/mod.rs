//! Gives every request on a local socket the `:authority` of `localhost`.
//!
//! A socket has no host name, so many gRPC clients send its path: grpcio and the others on gRPC's C
//! core percent-encoded, and Java's as it is. The C core also sends a target of several addresses whole.
//! The HTTP/2 library resets such a request before any
//! of our code sees it. So the header blocks are rewritten on their way in, and nothing else is.

use std::io::{self, ErrorKind};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use loona_hpack::Decoder;
use loona_hpack::encoder::encode_integer;
use tokio::io::{AsyncRead, ReadBuf};

const PREFACE_BYTES: usize = 24;
const FRAME_HEAD_BYTES: usize = 9;
const PRIORITY_BYTES: usize = 5;
/// The defaults of HTTP/2, which the server does not lower or raise.
const MAX_FRAME_BYTES: usize = 16_384;
const MAX_TABLE_BYTES: usize = 4096;
/// Of one block, as it comes and as it is decoded. The server itself takes a quarter of this.
const MAX_BLOCK_BYTES: usize = 64 << 10;
const READ_BYTES: usize = 16 << 10;

const HEADERS: u8 = 1;
const CONTINUATION: u8 = 9;
const END_STREAM: u8 = 0x01;
const END_HEADERS: u8 = 0x04;
const PADDED: u8 = 0x08;
const PRIORITY: u8 = 0x20;

/// Reads what a client sends, rewritten.
pub struct LocalAuthority<R> {
    client: R,
    rewriter: Rewriter,
    output: io::Cursor<Vec<u8>>,
}

impl<R> LocalAuthority<R> {
    pub fn new(client: R) -> Self {
        Self { client, rewriter: Rewriter::new(), output: io::Cursor::default() }
    }
}

impl<R: AsyncRead + Unpin> AsyncRead for LocalAuthority<R> {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        let Self { client, rewriter, output } = self.get_mut();
        while output.position() == output.get_ref().len() as u64 {
            let mut bytes = [0; READ_BYTES];
            let mut input = ReadBuf::new(&mut bytes);
            ready!(Pin::new(&mut *client).poll_read(context, &mut input))?;
            if input.filled().is_empty() {
                break;
            }
            rewriter.input.extend_from_slice(input.filled());
            *output = io::Cursor::new(rewriter.advance()?);
        }
        Pin::new(output).poll_read(context, buffer)
    }
}

struct Rewriter {
    input: Vec<u8>,
    /// The bytes at the start of the input that go on as they are, whether or not they have come.
    passing: usize,
    /// The head of a HEADERS frame, and its block so far.
    open: Option<(FrameHead, Vec<u8>)>,
    decoder: Decoder<'static>,
}

#[derive(Clone, Copy)]
struct FrameHead {
    length: usize,
    kind: u8,
    flags: u8,
    stream: u32,
}

impl FrameHead {
    fn read(&[a, b, c, kind, flags, stream @ ..]: &[u8; FRAME_HEAD_BYTES]) -> Self {
        let length = u32::from_be_bytes([0, a, b, c]) as usize;
        Self { length, kind, flags, stream: u32::from_be_bytes(stream) }
    }

    fn write(self, output: &mut Vec<u8>) {
        output.extend(&(self.length as u32).to_be_bytes()[1..]);
        output.extend([self.kind, self.flags]);
        output.extend(self.stream.to_be_bytes());
    }

    /// The part of a HEADERS frame's payload that belongs to its block.
    fn fragment(self, mut payload: &[u8]) -> Option<&[u8]> {
        if self.flags & PADDED != 0 {
            let (&padding, rest) = payload.split_first()?;
            payload = &rest[..rest.len().checked_sub(padding.into())?];
        }
        payload.get(if self.flags & PRIORITY != 0 { PRIORITY_BYTES } else { 0 }..)
    }
}

impl Rewriter {
    fn new() -> Self {
        let mut decoder = Decoder::new();
        decoder.set_max_allowed_table_size(MAX_TABLE_BYTES);
        Self { input: Vec::new(), passing: PREFACE_BYTES, open: None, decoder }
    }

    /// Takes as much of the input as it can, and returns what that becomes.
    fn advance(&mut self) -> io::Result<Vec<u8>> {
        let (input, mut output) = (std::mem::take(&mut self.input), Vec::new());
        let mut rest = &input[..];
        loop {
            let passed;
            (passed, rest) = rest.split_at(self.passing.min(rest.len()));
            output.extend_from_slice(passed);
            self.passing -= passed.len();

            let Some((head, after)) = rest.split_first_chunk() else { break };
            let head = FrameHead::read(head);
            if head.kind != HEADERS && self.open.is_none() {
                self.passing = FRAME_HEAD_BYTES + head.length;
                continue;
            }
            if head.length > MAX_FRAME_BYTES {
                return Err(invalid("a frame is too long"));
            }
            let Some((payload, after)) = after.split_at_checked(head.length) else { break };
            rest = after;
            self.take_frame(head, payload, &mut output)?;
        }
        self.input = rest.to_vec();
        Ok(output)
    }

    fn take_frame(
        &mut self,
        head: FrameHead,
        payload: &[u8],
        output: &mut Vec<u8>,
    ) -> io::Result<()> {
        let (first, block) = match self.open.take() {
            None => (head, head.fragment(payload).ok_or_else(|| invalid("bad padding"))?.to_vec()),
            Some((first, mut block))
                if (head.kind, head.stream) == (CONTINUATION, first.stream) =>
            {
                block.extend_from_slice(payload);
                (first, block)
            }
            Some(_) => return Err(invalid("another frame interrupts a header block")),
        };
        if block.len() > MAX_BLOCK_BYTES {
            return Err(invalid("a header block is too long"));
        }
        if head.flags & END_HEADERS == 0 {
            self.open = Some((first, block));
        } else {
            write_block(first, &self.rewrite(&block)?, output);
        }
        Ok(())
    }

    /// Each field becomes a literal that is not indexed, so the server's table stays empty.
    fn rewrite(&mut self, block: &[u8]) -> io::Result<Vec<u8>> {
        let mut fields = Vec::new();
        let decoded = self.decoder.decode_with_cb(block, |name, value| {
            let value = if *name == *b":authority" { b"localhost" } else { &*value };
            if fields.len() <= MAX_BLOCK_BYTES {
                fields.push(0);
                for text in [&*name, value] {
                    fields.extend(encode_integer(text.len(), 7));
                    fields.extend_from_slice(text);
                }
            }
        });
        decoded.map_err(invalid)?;
        if fields.len() > MAX_BLOCK_BYTES {
            return Err(invalid("the headers are too long"));
        }
        Ok(fields)
    }
}

/// Writes a HEADERS frame, and as many CONTINUATION frames as the block needs.
fn write_block(first: FrameHead, mut block: &[u8], output: &mut Vec<u8>) {
    let (mut kind, mut flags) = (HEADERS, first.flags & END_STREAM);
    while flags & END_HEADERS == 0 {
        let fragment;
        (fragment, block) = block.split_at(block.len().min(MAX_FRAME_BYTES));
        let end = if block.is_empty() { END_HEADERS } else { 0 };
        FrameHead { length: fragment.len(), kind, flags: flags | end, ..first }.write(output);
        output.extend_from_slice(fragment);
        (kind, flags) = (CONTINUATION, end);
    }
}

fn invalid(cause: impl ToString) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, cause.to_string())
}

#[cfg(test)]
mod tests;
