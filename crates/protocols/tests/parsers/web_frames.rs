//! Makes the frames of HTTP/2 and of WebSocket.

pub const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";

pub const DATA: u8 = 0;
pub const HEADERS: u8 = 1;
pub const RST_STREAM: u8 = 3;
pub const SETTINGS: u8 = 4;

pub const END_STREAM: u8 = 0x01;
pub const END_HEADERS: u8 = 0x04;

/// A request for WebSocket, and the response that grants it.
pub const UPGRADE: &[u8] = b"GET / HTTP/1.1\r\nUpgrade: websocket\r\n\r\n";
pub const SWITCH: &[u8] = b"HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\n\r\n";

pub fn frame(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    let length = (payload.len() as u32).to_be_bytes();
    [&length[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat()
}

/// One of HPACK's, without the Huffman code.
pub fn string(bytes: &[u8]) -> Vec<u8> {
    let mut coded = vec![bytes.len().min(127) as u8];
    let mut rest = bytes.len().checked_sub(127);
    while let Some(length) = rest {
        rest = Some(length >> 7).filter(|&higher| higher > 0);
        coded.push(length as u8 & 0x7f | u8::from(rest.is_some()) << 7);
    }
    [&coded, bytes].concat()
}

/// Fields that leave the table alone.
pub fn literals(fields: &[(&str, &str)]) -> Vec<u8> {
    let literal = |(name, value): &(&str, &str)| {
        [vec![0], string(name.as_bytes()), string(value.as_bytes())].concat()
    };
    fields.iter().flat_map(literal).collect()
}

pub fn headers(flags: u8, stream: u32, fields: &[(&str, &str)]) -> Vec<u8> {
    frame(HEADERS, END_HEADERS | flags, stream, &literals(fields))
}

pub fn get(stream: u32, path: &str) -> Vec<u8> {
    headers(END_STREAM, stream, &[(":method", "GET"), (":path", path), (":authority", "a.example")])
}

pub fn answer(stream: u32, fields: &[(&str, &str)], body: &[u8]) -> Vec<u8> {
    let head = headers(0, stream, &[&[(":status", "200")], fields].concat());
    [head, frame(DATA, END_STREAM, stream, body)].concat()
}

pub fn reset(stream: u32) -> Vec<u8> {
    const CANCEL: u32 = 8;
    frame(RST_STREAM, 0, stream, &CANCEL.to_be_bytes())
}

/// `first` has the flags and the opcode.
pub fn websocket(first: u8, mask: Option<[u8; 4]>, payload: &[u8]) -> Vec<u8> {
    let mut frame = match payload.len() {
        short @ ..126 => vec![first, short as u8],
        long => [&[first, 127][..], &(long as u64).to_be_bytes()].concat(),
    };
    frame[1] |= u8::from(mask.is_some()) << 7;
    frame.extend(mask.iter().flatten());
    let keys = mask.unwrap_or_default().into_iter().cycle();
    frame.extend(payload.iter().zip(keys).map(|(byte, key)| byte ^ key));
    frame
}
