//! Messages of SMB, DCE/RPC and Kerberos.

pub const CREATE: u16 = 5;
pub const CLOSE: u16 = 6;
pub const READ: u16 = 8;
pub const WRITE: u16 = 9;
pub const SVCCTL: &str = "367abb81-9844-35f1-ad32-98f038001003";

/// `length` zeros, with these fields at their offsets, and then the rest.
pub fn laid_out(length: usize, fields: &[(usize, &[u8])], rest: &[u8]) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fields.iter().for_each(|(at, field)| bytes[*at..][..field.len()].copy_from_slice(field));
    [&bytes, rest].concat()
}

pub fn short(number: usize) -> [u8; 2] {
    (number as u16).to_le_bytes()
}

fn long(number: usize) -> [u8; 4] {
    (number as u32).to_le_bytes()
}

pub fn utf16(text: &str) -> Vec<u8> {
    text.encode_utf16().flat_map(u16::to_le_bytes).collect()
}

pub fn framed(message: &[u8]) -> Vec<u8> {
    [&(message.len() as u32).to_be_bytes(), message].concat()
}

pub fn request(command: u16, id: usize, body: &[u8]) -> Vec<u8> {
    let fields: [(_, &[u8]); 5] = [
        (0, b"\xfeSMB\x40"),
        (12, &command.to_le_bytes()),
        (24, &long(id)),
        (36, &[1]),
        (40, &[7]),
    ];
    framed(&laid_out(64, &fields, body))
}

pub fn response(command: u16, id: usize, body: &[u8]) -> Vec<u8> {
    let mut frame = request(command, id, body);
    frame[4 + 16] = 1;
    frame
}

pub fn connect(path: &str) -> [Vec<u8>; 2] {
    let (kind, path) = (1 + u8::from(path.ends_with("IPC$")), utf16(path));
    [
        request(3, 1, &laid_out(8, &[(0, &[9]), (4, &[72]), (6, &short(path.len()))], &path)),
        response(3, 1, &laid_out(16, &[(0, &[16]), (2, &[kind])], &[])),
    ]
}

pub fn create(name: &str, handle: usize) -> [Vec<u8>; 2] {
    let name = utf16(name);
    let fields: [(_, &[u8]); 4] = [(0, &[57]), (36, &[1]), (44, &[120]), (46, &short(name.len()))];
    [
        request(CREATE, 2, &laid_out(56, &fields, &name)),
        response(CREATE, 2, &laid_out(88, &[(0, &[89]), (64, &long(handle))], &[])),
    ]
}

pub fn write(handle: usize, offset: usize, data: &[u8]) -> [Vec<u8>; 2] {
    let fields: [(_, &[u8]); 4] =
        [(0, &[49, 0, 112]), (4, &long(data.len())), (8, &long(offset)), (16, &long(handle))];
    [request(WRITE, 3, &laid_out(48, &fields, data)), response(WRITE, 3, &[0; 16])]
}

pub fn read(handle: usize, offset: usize, data: &[u8]) -> [Vec<u8>; 2] {
    let (id, length) = (100 + offset, long(data.len()));
    let fields: [(_, &[u8]); 4] =
        [(0, &[49]), (4, &length), (8, &long(offset)), (16, &long(handle))];
    [
        request(READ, id, &laid_out(49, &fields, &[])),
        response(READ, id, &laid_out(16, &[(0, &[17, 0, 80]), (4, &length)], data)),
    ]
}

pub fn close(handle: usize) -> [Vec<u8>; 2] {
    [request(CLOSE, 4, &laid_out(24, &[(8, &long(handle))], &[])), response(CLOSE, 4, &[0; 60])]
}

pub fn pdu(kind: u8, flags: u8, call: usize, body: &[u8]) -> Vec<u8> {
    let length = short(16 + body.len());
    laid_out(16, &[(0, &[5, 0, kind, flags, 0x10]), (8, &length), (12, &long(call))], body)
}

/// Offers [`SVCCTL`] in version 2 as context 0, which is refused, and as context 1.
pub fn bind() -> [Vec<u8>; 2] {
    let uuid = b"\x81\xbb\x7a\x36\x44\x98\xf1\x35\xad\x32\x98\xf0\x38\x00\x10\x03";
    let context = |id| laid_out(44, &[(0, &[id, 0, 1]), (4, uuid), (20, &[2])], &[]);
    [
        pdu(11, 3, 1, &laid_out(12, &[(8, &[2])], &[context(0), context(1)].concat())),
        pdu(12, 3, 1, &laid_out(68, &[(8, b"\x04\x00135\0"), (16, &[2]), (20, &[2])], &[])),
    ]
}

/// A fragment of a request for operation 12.
pub fn call(flags: u8, call: usize, context: u8, stub: &[u8]) -> Vec<u8> {
    pdu(0, flags, call, &laid_out(8, &[(4, &[context]), (6, &[12])], stub))
}

pub fn answer(call: usize, stub: &[u8]) -> Vec<u8> {
    pdu(2, 3, call, &laid_out(8, &[], stub))
}

/// With a length in a form that DER would not allow.
pub fn ber(tag: u8, contents: &[u8]) -> Vec<u8> {
    [&[tag, 0x82], &(contents.len() as u16).to_be_bytes(), contents].concat()
}

fn sequence(members: &[(u8, Vec<u8>)]) -> Vec<u8> {
    ber(0x30, &Vec::from_iter(members.iter().flat_map(|(tag, value)| ber(0xa0 + tag, value))))
}

fn integer(value: u8) -> Vec<u8> {
    vec![2, 1, value]
}

fn principal(name: &str) -> Vec<u8> {
    let parts = Vec::from_iter(name.split('/').flat_map(|part| ber(0x1b, part.as_bytes())));
    sequence(&[(0, integer(1)), (1, ber(0x30, &parts))])
}

/// A client asks for a ticket for `cifs/files`, and gets one in RC4. The messages have no length before them.
pub fn ticket_exchange(client: &str) -> [Vec<u8>; 2] {
    let (realm, service) = (ber(0x1b, b"EXAMPLE.ORG"), principal("cifs/files"));
    let sealed = |cipher| sequence(&[(0, integer(cipher)), (2, ber(4, b"secret"))]);
    let body = sequence(&[(1, principal(client)), (2, realm.clone()), (3, service.clone())]);
    let ticket = sequence(&[(0, integer(5)), (1, realm.clone()), (2, service), (3, sealed(23))]);
    let reply = [
        (0, integer(5)),
        (1, integer(13)),
        (3, realm),
        (4, principal(client)),
        (5, ber(0x61, &ticket)),
        (6, sealed(18)),
    ];
    [
        ber(0x6c, &sequence(&[(1, integer(5)), (2, integer(12)), (4, body)])),
        ber(0x6d, &sequence(&reply)),
    ]
}
