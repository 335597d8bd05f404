//! Who logs in, by the token of a session's setup: NTLM (MS-NLMP) or Kerberos, bare or in SPNEGO.

use std::ops::Range;

use memchr::memmem;

use super::Odd;
use super::header::name;
use crate::krb5::Ticket;
use crate::support::ber::Element;
use crate::support::fields::Fields;

#[derive(Default)]
pub struct Login {
    pub ntlm: Option<Ntlm>,
    pub ticket: Option<Ticket>,
    /// By direction, in SMB 1: the names of the operating system and of its SMB software.
    pub systems: [Option<[Vec<u8>; 2]>; 2],
    pub oddity: Option<Odd>,
}

pub struct Ntlm {
    pub domain: Vec<u8>,
    pub user: Vec<u8>,
    pub host: Vec<u8>,
    pub version: Option<[u8; 8]>,
    is_in_order: bool,
}

impl Login {
    pub fn of_token(token: &[u8]) -> Self {
        const AUTHENTICATE: &[u8] = b"NTLMSSP\0\x03\0\0\0";
        let token = within_spnego(token).unwrap_or(token);
        let mut login = Self { ticket: ticket(token), ..Self::default() };
        if let Some(start) = memmem::find(token, AUTHENTICATE) {
            login.ntlm = Ntlm::parse(Fields::little_endian(&token[start..]));
            login.oddity = match &login.ntlm {
                Some(ntlm) => (!ntlm.is_in_order).then_some(Odd::UnusualNtlmsspOrder),
                None => Some(Odd::MalformedNtlmsspRequest),
            };
        }
        login
    }

    pub fn memory(&self) -> usize {
        let of_ntlm = self.ntlm.iter().flat_map(|it| [&it.domain, &it.user, &it.host]);
        let names = of_ntlm.chain(self.systems.iter().flatten().flatten());
        size_of::<Self>()
            + names.map(Vec::capacity).sum::<usize>()
            + self.ticket.as_ref().map_or(0, Ticket::memory)
    }
}

/// The first token names its mechanism, and the later ones do not.
fn within_spnego(token: &[u8]) -> Option<&[u8]> {
    let mut token = Element::first_of(token)?;
    if token.application_tag().is_some() {
        token = token.children().nth(1)?;
    }
    Some(token.inner()?.member(2)?.contents)
}

/// The request follows the mechanism's OID and two bytes that say what it is.
fn ticket(token: &[u8]) -> Option<Ticket> {
    let [6, length, rest @ ..] = Element::first_of(token)?.contents else { return None };
    Ticket::shown_in(rest.get(usize::from(*length) + 2..)?)
}

impl Ntlm {
    fn parse(message: Fields<'_>) -> Option<Self> {
        const IS_UNICODE: u32 = 1;
        const HAS_VERSION: u32 = 1 << 25;
        const VERSION_AT: usize = 64;
        /// Where the length and the offset of each string or blob are.
        const PLACES: [usize; 6] = [12, 20, 28, 36, 44, 52];
        let place = |at: usize| {
            let start = message.long(at + 4)?;
            Some(start..start.checked_add(message.short(at)?)?)
        };
        let [domain, user, host] = [place(28)?, place(36)?, place(44)?];
        let is_in_order = (user.start == 0 || user.start >= domain.end)
            && (host.start == 0 || host.start >= user.end);
        // The oldest form ends before the flags.
        let flags = message.u32(60).filter(|_| domain.start.max(user.start) >= VERSION_AT);
        let has = |flag| flags.is_some_and(|flags| flags & flag != 0);
        let has_room = PLACES.into_iter().filter_map(place).all(|it| it.start >= VERSION_AT + 8);
        let text = |range: Range<usize>| Some(name(message.bytes.get(range)?, has(IS_UNICODE)));
        Some(Self {
            domain: text(domain)?,
            user: text(user)?,
            host: text(host)?,
            version: message.array(VERSION_AT).filter(|_| has(HAS_VERSION) && has_room),
            is_in_order,
        })
    }
}
