//! Decrypts Initial packets, whose keys follow from the client's first one (RFC 9001, section 5).

use ring::aead::quic::{AES_128, HeaderProtectionKey};
use ring::aead::{AES_128_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use ring::hkdf::{HKDF_SHA256, KeyType, Prk, Salt};

use super::packet::Packet;
use super::version::Version;
use crate::Direction::{self, ToServer};

const KEY_BYTES: usize = 16;
const LONGEST_NUMBER: usize = 4;

/// The frames of a packet. `id` is the destination that the client has named first.
pub(super) fn open(packet: &Packet<'_>, id: &[u8], direction: Direction) -> Option<Vec<u8>> {
    let initial = Salt::new(HKDF_SHA256, &packet.version.salt()?).extract(id);
    let side = if direction == ToServer { "client" } else { "server" };
    let secret = Prk::new_less_safe(HKDF_SHA256, &expand::<32>(&initial, side, "in")?);
    let family = if packet.version == Version::TWO { "quicv2" } else { "quic" };

    let key = HeaderProtectionKey::new(&AES_128, &expand::<KEY_BYTES>(&secret, family, "hp")?);
    let sample = packet.payload.get(LONGEST_NUMBER..LONGEST_NUMBER + KEY_BYTES)?;
    let [for_flags, for_number @ ..] = key.ok()?.new_mask(sample).ok()?;
    let mut header = packet.header.to_vec();
    header[0] ^= for_flags & 0x0f;
    let (number, sealed) = packet.payload.split_at(1 + usize::from(header[0] & 3));
    header.extend(number.iter().zip(for_number).map(|(byte, mask)| byte ^ mask));

    // So early in a connection, the number has no higher digits than those sent.
    let mut nonce = expand::<NONCE_LEN>(&secret, family, "iv")?;
    let digits = header[packet.header.len()..].iter().rev();
    nonce.iter_mut().rev().zip(digits).for_each(|(byte, digit)| *byte ^= digit);
    let key = UnboundKey::new(&AES_128_GCM, &expand::<KEY_BYTES>(&secret, family, "key")?).ok()?;
    let (nonce, mut frames) = (Nonce::assume_unique_for_key(nonce), sealed.to_vec());
    let opened = LessSafeKey::new(key).open_in_place(nonce, Aad::from(header), &mut frames);
    let length = opened.ok()?.len();
    frames.truncate(length);
    Some(frames)
}

/// TLS 1.3's `HKDF-Expand-Label`, for a label of two words.
fn expand<const LENGTH: usize>(secret: &Prk, first: &str, second: &str) -> Option<[u8; LENGTH]> {
    struct Length(usize);

    impl KeyType for Length {
        fn len(&self) -> usize {
            self.0
        }
    }

    let label = ["tls13 ", first, " ", second].concat();
    let info = [&[0, LENGTH as u8, label.len() as u8], label.as_bytes(), &[0]];
    let mut output = [0; LENGTH];
    secret.expand(&info, Length(LENGTH)).ok()?.fill(&mut output).ok()?;
    Some(output)
}
