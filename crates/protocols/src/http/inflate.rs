//! Undoes one `gzip` or `deflate` coding. Servers mislabel them, so the data decides the format.

use flate2::{Decompress, FlushDecompress, Status};

use super::body::append;

/// Data that fails within this many bytes, and yields none, is not compressed.
const TRIAL_BYTES: usize = 512;

/// What zlib allocates for one stream: the window and its tables.
const STATE_BYTES: usize = 48 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Progress {
    Open,
    Ended,
    Broken,
    /// The output reached its limit.
    Full,
}

#[derive(Default)]
pub(super) struct Inflater {
    format: Format,
    /// The first bytes of the input.
    start: Vec<u8>,
    consumed: usize,
}

#[derive(Default)]
enum Format {
    #[default]
    Undecided,
    Compressed(Decompress),
    Plain,
}

impl Inflater {
    /// Appends the expansion of `data` to `output`, as far as that stays within `limit`.
    pub fn expand(&mut self, mut data: &[u8], output: &mut Vec<u8>, limit: usize) -> Progress {
        if matches!(self.format, Format::Undecided) {
            let (first, rest) = data.split_at(data.len().min(2 - self.start.len()));
            self.start.extend_from_slice(first);
            let &[first, second] = &self.start[..] else { return Progress::Open };
            self.format = Format::starting_with([first, second]);
            self.start.clear();
            // Whatever two bytes lead to, the next call finds again.
            self.expand(&[first, second], output, limit);
            data = rest;
        }
        self.consumed = self.consumed.saturating_add(data.len());
        match &mut self.format {
            Format::Undecided | Format::Plain => append(output, data, limit),
            Format::Compressed(stream) => {
                let progress = inflate(stream, data, output, limit);
                let is_on_trial = stream.total_out() == 0 && stream.total_in() < TRIAL_BYTES as u64;
                if progress != Progress::Broken || !is_on_trial {
                    append(&mut self.start, data, TRIAL_BYTES);
                    return progress;
                }
                self.format = Format::Plain;
                append(output, &self.start, limit).max(append(output, data, limit))
            }
        }
    }

    pub fn consumed(&self) -> usize {
        self.consumed
    }

    pub fn memory(&self) -> usize {
        let has_state = matches!(self.format, Format::Compressed(_));
        size_of::<Self>() + self.start.capacity() + if has_state { STATE_BYTES } else { 0 }
    }
}

impl Format {
    fn starting_with(bytes: [u8; 2]) -> Self {
        let is_zlib = bytes[0] & 0x8f == 0x08 && u16::from_be_bytes(bytes).is_multiple_of(31);
        Self::Compressed(match bytes {
            [0x1f, 0x8b] => Decompress::new_gzip(15),
            _ => Decompress::new(is_zlib),
        })
    }
}

fn inflate(
    stream: &mut Decompress,
    mut data: &[u8],
    output: &mut Vec<u8>,
    limit: usize,
) -> Progress {
    let mut window = [0; 8 << 10];
    loop {
        let (read, written) = (stream.total_in(), stream.total_out());
        let result = stream.decompress(data, &mut window, FlushDecompress::None);
        data = &data[(stream.total_in() - read) as usize..];
        let piece = &window[..(stream.total_out() - written) as usize];
        if append(output, piece, limit) == Progress::Full {
            return Progress::Full;
        }
        match result {
            Err(_) => return Progress::Broken,
            Ok(Status::StreamEnd) => return Progress::Ended,
            // With room to spare, it stopped for lack of input.
            Ok(_) if piece.len() < window.len() => return Progress::Open,
            Ok(_) => {}
        }
    }
}
