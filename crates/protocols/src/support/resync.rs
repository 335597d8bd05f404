//! Finds the next message of a binary protocol after a gap, however the bytes are cut.

/// Consumes `data` until `buffer` has the `width` bytes with which a message starts, and says
/// whether it has. Until then `buffer` keeps the last few bytes.
pub fn find_start(
    buffer: &mut Vec<u8>,
    width: usize,
    data: &mut &[u8],
    is_start: impl Fn(&[u8]) -> bool,
) -> bool {
    let kept = buffer.len();
    buffer.extend_from_slice(&data[..data.len().min(width - 1)]);
    if let Some(start) = buffer.windows(width).position(&is_start) {
        *data = &data[(start + width).saturating_sub(kept)..];
        buffer.truncate(start + width);
        buffer.drain(..start);
        return true;
    }
    let start = data.windows(width).position(&is_start);
    let (searched, rest) = data.split_at(start.map_or(data.len(), |start| start + width));
    if searched.len() >= width {
        buffer.clear();
        buffer.extend_from_slice(&searched[searched.len() - width..]);
    }
    if start.is_none() {
        buffer.drain(..buffer.len().saturating_sub(width - 1));
    }
    *data = rest;
    start.is_some()
}

#[test]
fn a_start_is_found_wherever_the_bytes_are_cut() {
    let stream = b"sta star stars start rest";
    for size in 1..=stream.len() {
        let (mut buffer, mut is_found, mut rest) = (Vec::new(), false, Vec::<u8>::new());
        for mut piece in stream.chunks(size) {
            is_found = is_found || find_start(&mut buffer, 5, &mut piece, |it| it == b"start");
            rest.extend(piece);
        }
        assert_eq!((&buffer[..], &rest[..]), (&b"start"[..], &b" rest"[..]), "{size}");
    }
}
