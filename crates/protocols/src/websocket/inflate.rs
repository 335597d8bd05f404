//! Undoes the `permessage-deflate` extension (RFC 7692), whose window lasts across messages.

use flate2::{Decompress, FlushDecompress, Status};

/// What zlib allocates for one stream: the window and its tables.
const STATE_BYTES: usize = 48 << 10;

/// A sender leaves this off the end of each message.
pub(super) const TAIL: &[u8] = &[0, 0, 0xff, 0xff];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Failure {
    Broken,
    Bomb,
}

#[derive(Default)]
pub(super) struct Inflater(Option<Decompress>);

impl Inflater {
    /// `output` takes each piece, and says whether to go on. A failure loses the window.
    pub fn expand(
        &mut self,
        mut data: &[u8],
        mut output: impl FnMut(&[u8]) -> bool,
    ) -> Result<(), Failure> {
        let mut state = self.0.take().unwrap_or_else(|| Decompress::new(false));
        let mut piece = [0; 4_096];
        loop {
            let before = (state.total_in(), state.total_out());
            let status = state.decompress(data, &mut piece, FlushDecompress::Sync);
            data = &data[(state.total_in() - before.0) as usize..];
            if !output(&piece[..(state.total_out() - before.1) as usize]) {
                return Err(Failure::Bomb);
            }
            match status.map_err(|_| Failure::Broken)? {
                Status::StreamEnd => state.reset(false),
                _ if before == (state.total_in(), state.total_out()) => break,
                _ => {}
            }
        }
        self.0 = Some(state);
        Ok(())
    }

    pub fn is_unused(&self) -> bool {
        self.0.is_none()
    }

    pub fn memory(&self) -> usize {
        if self.is_unused() { 0 } else { STATE_BYTES }
    }
}
