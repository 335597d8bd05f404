//! A client's or a server's hello.

use std::cell::OnceCell;
use std::ops::Range;

use super::fingerprint::{self, Ja3};
use super::keywords::Odd;
use crate::Anomalies;
use crate::Direction::{self, ToClient, ToServer};
use crate::support::reader::Reader;

pub(super) const SERVER_NAME: u16 = 0;
pub(super) const ALPN: u16 = 16;
const SESSION_TICKET: u16 = 35;
const SUPPORTED_VERSIONS: u16 = 43;

const TLS_1_3: u16 = 0x0304;
/// In these drafts of TLS 1.3, a server's hello has no session and no compression.
const EARLY_DRAFTS: Range<u16> = 0x7f01..0x7f16;

/// The ranges are of the message.
pub(crate) struct Hello {
    message: Vec<u8>,
    pub direction: Direction,
    session: Range<usize>,
    ciphers: Range<usize>,
    extensions: Range<usize>,
    ja3: OnceCell<Ja3>,
    ja4: OnceCell<String>,
}

impl Hello {
    pub fn parse(direction: Direction, message: &[u8], anomalies: &mut Anomalies) -> Option<Self> {
        let mut reader = Reader(message);
        let just_read = |length: usize, reader: Reader| {
            let end = message.len() - reader.0.len();
            end - length..end
        };
        let (version, _random) = (reader.u16()?, reader.bytes(32)?);
        let is_short =
            direction == ToClient && (version == TLS_1_3 || EARLY_DRAFTS.contains(&version));
        let session = just_read(if is_short { 0 } else { reader.vector(1)?.0.len() }, reader);
        let ciphers = if direction == ToServer { reader.vector(2)?.0 } else { reader.bytes(2)? };
        let ciphers = just_read(ciphers.len(), reader);
        let _compression = if direction == ToServer {
            reader.vector(1)?.0
        } else {
            reader.bytes(usize::from(!is_short))?
        };
        // Extensions are optional, and those before a broken one still count.
        let claimed = reader.length(2).unwrap_or(0);
        let extensions = just_read(reader.bytes(claimed.min(reader.0.len()))?.len(), reader);
        let (message, ja3, ja4) = (message.to_vec(), OnceCell::new(), OnceCell::new());
        let hello = Self { message, direction, session, ciphers, extensions, ja3, ja4 };
        hello.check_extensions(claimed, anomalies);
        Some(hello)
    }

    fn check_extensions(&self, claimed: usize, anomalies: &mut Anomalies) {
        /// The longest name in DNS.
        const LONGEST_NAME: usize = 255;
        let sound: usize = self.extensions().map(|(_, data)| 4 + data.0.len()).sum();
        anomalies.add_if(sound < claimed, Odd::HandshakeInvalidLength);
        let names =
            self.extensions().filter(|(kind, data)| *kind == SERVER_NAME && !data.0.is_empty());
        for (position, (_, data)) in names.enumerate().filter(|_| self.direction == ToServer) {
            let mut entry = Reader(data.0.get(2..).unwrap_or_default());
            let (kind, name) = (entry.u8(), entry.vector(2));
            let is_sound = name.is_some_and(|name| (1..=LONGEST_NAME).contains(&name.0.len()));
            match kind {
                Some(1..) => anomalies.add_once(Odd::InvalidSniType),
                _ if !is_sound => anomalies.add_once(Odd::InvalidSniLength),
                _ => anomalies.add_if(position == 1, Odd::MultipleSniExtensions),
            }
        }
    }

    /// That of its own field, which TLS 1.3 leaves at 1.2.
    pub fn legacy_version(&self) -> u16 {
        u16::from_be_bytes([self.message[0], self.message[1]])
    }

    /// Those that a client offers, as it prefers them, or the one that a server chose.
    pub fn versions(&self) -> impl Iterator<Item = u16> {
        let versions = match self.direction {
            ToServer => self.list(SUPPORTED_VERSIONS, 1),
            ToClient => self.extension(SUPPORTED_VERSIONS),
        };
        versions.u16s().filter(|&version| !fingerprint::is_grease(version))
    }

    pub fn version(&self) -> u16 {
        self.versions().next().unwrap_or(match self.legacy_version() {
            // Only the first drafts have put it there.
            TLS_1_3 if self.direction == ToClient => EARLY_DRAFTS.start,
            version => version,
        })
    }

    pub fn random(&self) -> &[u8] {
        &self.message[2..34]
    }

    pub fn session(&self) -> &[u8] {
        &self.message[self.session.clone()]
    }

    pub fn takes_tickets(&self) -> bool {
        self.extensions().any(|(kind, _)| kind == SESSION_TICKET)
    }

    pub fn ciphers(&self) -> impl Iterator<Item = u16> {
        Reader(&self.message[self.ciphers.clone()]).u16s()
    }

    /// The type and the data of each.
    pub fn extensions(&self) -> impl Iterator<Item = (u16, Reader<'_>)> {
        let mut reader = Reader(&self.message[self.extensions.clone()]);
        std::iter::from_fn(move || Some((reader.u16()?, reader.vector(2)?)))
    }

    /// The data of an extension; none if it is absent.
    fn extension(&self, wanted: u16) -> Reader<'_> {
        self.extensions().find(|&(kind, _)| kind == wanted).map_or(Reader(&[]), |(_, data)| data)
    }

    /// The items of an extension that is one vector.
    pub fn list(&self, wanted: u16, length_width: usize) -> Reader<'_> {
        self.extension(wanted).vector(length_width).unwrap_or(Reader(&[]))
    }

    pub fn server_name(&self) -> Option<&[u8]> {
        let mut names = self.list(SERVER_NAME, 2);
        let host_name = names.u8().filter(|&kind| kind == 0).and_then(|_| names.vector(2))?;
        // Servers in C end a name at a zero byte, and so does Suricata.
        host_name.0.split(|&byte| byte == 0).next().filter(|name| !name.is_empty())
    }

    /// The application protocols of ALPN. A real hello has two or three.
    pub fn protocols(&self) -> impl Iterator<Item = &[u8]> {
        const LIMIT: usize = 64;
        let mut list = self.list(ALPN, 2);
        std::iter::from_fn(move || Some(list.vector(1)?.0)).take(LIMIT)
    }

    /// Or JA3S, of a server's.
    pub fn ja3(&self) -> &Ja3 {
        self.ja3.get_or_init(|| Ja3::of(self))
    }

    pub fn ja4(&self) -> &str {
        self.ja4.get_or_init(|| fingerprint::ja4(self))
    }

    pub fn memory(&self) -> usize {
        self.message.capacity() + self.ja3.get().map_or(0, |it| it.string.capacity())
    }
}
