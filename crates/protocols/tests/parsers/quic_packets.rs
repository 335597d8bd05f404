//! Makes the first packets of QUIC.

use ring::aead::{self, quic};
use ring::hmac;
use sanitizer_protocols::Direction;

pub const ONE: u32 = 1;
pub const TWO: u32 = 0x6b33_43cf;

fn vector(width: usize, bytes: &[u8]) -> Vec<u8> {
    [&bytes.len().to_be_bytes()[size_of::<usize>() - width..], bytes].concat()
}

fn hello(kind: u8, choices: &[u8], extensions: &[u8]) -> Vec<u8> {
    let body = [&[3, 3], &[7; 32][..], &[0], choices, &vector(2, extensions)].concat();
    [vec![kind], vector(3, &body)].concat()
}

pub fn client_hello(name: &str) -> Vec<u8> {
    let names = vector(2, &[vec![0], vector(2, name.as_bytes())].concat());
    let others = b"\0\x10\0\x05\0\x03\x02h3\0\x2b\0\x03\x02\x03\x04";
    hello(1, b"\0\x02\x13\x01\x01\0", &[&[0, 0], &vector(2, &names)[..], others].concat())
}

pub fn server_hello() -> Vec<u8> {
    hello(2, b"\x13\x01\0", b"\0\x2b\0\x02\x03\x04")
}

fn integer(number: usize) -> [u8; 4] {
    (number as u32 | 1 << 31).to_be_bytes()
}

pub fn crypto(offset: usize, piece: &[u8]) -> Vec<u8> {
    [&[6], &integer(offset)[..], &integer(piece.len()), piece].concat()
}

fn sign(key: &[u8], message: &[u8]) -> Vec<u8> {
    hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), message).as_ref().to_vec()
}

fn expand(secret: &[u8], label: &str, length: u8) -> Vec<u8> {
    let label = vector(1, format!("tls13 {label}").as_bytes());
    sign(secret, &[&[0, length], &label[..], &[0, 1]].concat())[..length.into()].to_vec()
}

/// With the keys that follow from `id`.
pub fn initial(version: u32, direction: Direction, id: &[u8], frames: &[u8]) -> Vec<u8> {
    const NUMBER: u8 = 5;
    let (first, family, salt) = match version {
        TWO => (0xd0, "quicv2", 0x0ded_e3de_f700_a6db_8193_81be_6e26_9dcb_u128.to_be_bytes()),
        _ => (0xc0, "quic", 0x3876_2cf7_f559_34b3_4d17_9ae6_a4c8_0cad_u128.to_be_bytes()),
    };
    let rest_of_salt: u32 = if version == TWO { 0xf9bd_2ed9 } else { 0xccbb_7f0a };
    let initial = sign(&[&salt[..], &rest_of_salt.to_be_bytes()].concat(), id);
    let secret = expand(&initial, ["client in", "server in"][direction.index()], 32);
    let [key, mut nonce, hiding] = [("key", 16), ("iv", 12), ("hp", 16)]
        .map(|(name, length)| expand(&secret, &format!("{family} {name}"), length));
    nonce[11] ^= NUMBER;

    let mut sealed = [frames, &[0; 4]].concat();
    let length = integer(1 + sealed.len() + aead::MAX_TAG_LEN);
    let mut header =
        [&[first], &version.to_be_bytes()[..], &vector(1, id), &[0, 0], &length, &[NUMBER]]
            .concat();
    let key = aead::LessSafeKey::new(aead::UnboundKey::new(&aead::AES_128_GCM, &key).unwrap());
    let nonce = aead::Nonce::try_assume_unique_for_key(&nonce).unwrap();
    key.seal_in_place_append_tag(nonce, aead::Aad::from(&header), &mut sealed).unwrap();
    let hiding = quic::HeaderProtectionKey::new(&quic::AES_128, &hiding).unwrap();
    let mask = hiding.new_mask(&sealed[3..19]).unwrap();
    header[0] ^= mask[0] & 0x0f;
    *header.last_mut().unwrap() ^= mask[1];
    [header, sealed].concat()
}

/// Of version Q046.
pub fn googles_hello() -> Vec<u8> {
    let hello = b"CHLO\x02\0\0\0SNI\0\x09\0\0\0UAID\x0f\0\0\0a.exampleChrome";
    [&b"\xc3Q046\x50first id\0\0\0\x01"[..], &[0; 12], b"\xa0\x01", &vector(2, hello)].concat()
}
