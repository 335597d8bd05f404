use super::*;

const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
const DATA: u8 = 0;
/// RFC 7541, C.4.1: `GET http / www.example.com`, whose authority is Huffman-coded and indexed.
const FIRST: &[u8] = b"\x82\x86\x84\x41\x8c\xf1\xe3\xc2\xe5\xf2\x3a\x6b\xa0\xab\x90\xf4\xff";
/// The same fields, with the authority from the table.
const AGAIN: &[u8] = b"\x82\x86\x84\xbe";
const REWRITTEN: &[u8] =
    b"\0\x07:method\x03GET\0\x07:scheme\x04http\0\x05:path\x01/\0\x0a:authority\x09localhost";

fn frame(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    FrameHead { length: payload.len(), kind, flags, stream }.write(&mut bytes);
    [&bytes, payload].concat()
}

/// What becomes of some frames that come in pieces of one size.
fn rewritten(frames: &[Vec<u8>], piece_bytes: usize) -> io::Result<Vec<u8>> {
    let (mut rewriter, mut output) = (Rewriter::new(), Vec::new());
    for piece in [PREFACE, &frames.concat()].concat().chunks(piece_bytes) {
        rewriter.input.extend(piece);
        output.extend(rewriter.advance()?);
    }
    Ok(output.strip_prefix(PREFACE).unwrap().to_vec())
}

/// A field that enters the table, and so many references to it.
fn repeated_field(references: usize) -> Vec<u8> {
    [&b"\x40\x01a"[..], &encode_integer(4000, 7), &[b'x'; 4000], &vec![0xbe; references]].concat()
}

#[test]
fn only_the_authority_changes_however_the_bytes_are_cut() {
    let data = frame(DATA, 0, 1, &frame(HEADERS, END_HEADERS, 1, FIRST));
    let padded = [&[2], &[0, 0, 0, 0, 15][..], &AGAIN[..1], &[0, 0]].concat();
    let input = [
        frame(HEADERS, END_HEADERS, 1, FIRST),
        data.clone(),
        frame(HEADERS, PADDED | PRIORITY | END_STREAM, 3, &padded),
        frame(CONTINUATION, END_HEADERS, 3, &AGAIN[1..]),
        frame(HEADERS, END_HEADERS | END_STREAM, 1, b""),
    ];
    let expected = [
        frame(HEADERS, END_HEADERS, 1, REWRITTEN),
        data,
        frame(HEADERS, END_HEADERS | END_STREAM, 3, REWRITTEN),
        frame(HEADERS, END_HEADERS | END_STREAM, 1, b""),
    ];
    for piece_bytes in 1..150 {
        assert_eq!(rewritten(&input, piece_bytes).unwrap(), expected.concat());
    }
}

#[test]
fn a_block_that_outgrows_its_frame_is_continued() {
    let field = [&b"\0\x01a"[..], &encode_integer(4000, 7), &[b'x'; 4000]].concat();
    let block = field.repeat(5);
    let expected = [
        frame(HEADERS, END_STREAM, 1, &block[..MAX_FRAME_BYTES]),
        frame(CONTINUATION, END_HEADERS, 1, &block[MAX_FRAME_BYTES..]),
    ];
    let input = [frame(HEADERS, END_HEADERS | END_STREAM, 1, &repeated_field(4))];
    assert!(rewritten(&input, 1000).unwrap() == expected.concat());
}

#[test]
fn broken_or_endless_headers_end_the_connection() {
    let open = || frame(HEADERS, 0, 1, FIRST);
    let more = frame(CONTINUATION, 0, 1, &[0x82; MAX_FRAME_BYTES]);
    for (frames, words) in [
        (vec![frame(HEADERS, END_HEADERS | PADDED, 1, &[9, 0x82])], "padding"),
        (vec![frame(HEADERS, END_HEADERS, 1, AGAIN)], "index"),
        (vec![frame(HEADERS, END_HEADERS, 1, &repeated_field(10_000))], "headers are too long"),
        (vec![frame(HEADERS, 0, 1, &[0x82; MAX_FRAME_BYTES + 1])], "frame is too long"),
        (vec![open(), frame(DATA, 0, 1, b"")], "interrupts"),
        (vec![open(), frame(CONTINUATION, END_HEADERS, 3, b"")], "interrupts"),
        (vec![open(), more.repeat(4)], "block is too long"),
    ] {
        let cause = rewritten(&frames, 1000).unwrap_err().to_string();
        assert!(cause.to_lowercase().contains(words), "{cause}");
    }
}

#[test]
fn no_short_block_makes_the_decoder_panic() {
    for [first, second] in (0..=u16::MAX).map(u16::to_be_bytes) {
        for block in [&[first, second][..], &[0x40, first, second], &[first, 0xff, second]] {
            _ = Rewriter::new().rewrite(block);
        }
    }
    // A change of the table's size that is cut short, which the decoder's ancestors panicked at.
    assert!(Rewriter::new().rewrite(&[0x3f]).is_err());
}
