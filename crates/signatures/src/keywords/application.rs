//! Keywords about the application protocol that are not buffers.

use super::Keyword::Valued;
use super::Table;
use crate::draft::Draft;
use crate::header::APPLICATIONS;
use crate::values::{
    Parsed, arguments, choice, comparison, expected, find, negation, number, unquoted,
};
use crate::{AppCondition, TlsState};

pub const KEYWORDS: Table = &[
    ("app-layer-protocol", Valued(protocol)),
    ("service", Valued(service)),
    ("tls.version", Valued(tls_version)),
    ("ssl_version", Valued(ssl_version)),
    ("ssl_state", Valued(ssl_state)),
    ("dns.opcode", Valued(dns_opcode)),
];

const VERSIONS: &[(&str, u16)] = &[
    ("sslv2", 0x0002),
    ("sslv3", 0x0300),
    ("tls1.0", 0x0301),
    ("tls1.1", 0x0302),
    ("tls1.2", 0x0303),
    ("tls1.3", 0x0304),
];

const STATES: &[(&str, TlsState)] = &[
    ("client_hello", TlsState::ClientHello),
    ("server_hello", TlsState::ServerHello),
    ("client_keyx", TlsState::ClientKeyExchange),
    ("server_keyx", TlsState::ServerKeyExchange),
];

fn require(draft: &mut Draft, condition: AppCondition) -> Parsed {
    draft.signature.app_conditions.push(condition);
    Ok(())
}

fn protocol(draft: &mut Draft, value: &str) -> Parsed {
    // A flow has one protocol at a time, so these all ask for the same.
    let modes =
        ["direction", "final", "either", "to_server", "to_client", "exact"].map(|it| (it, ()));
    let (negated, value) = negation(value);
    let mut arguments = arguments(unquoted(value));
    let any_of = arguments.next().unwrap_or_default().split('|').map(|name| match name.trim() {
        "failed" => Ok(None),
        name => choice(name, APPLICATIONS).map(Some),
    });
    let any_of = any_of.collect::<Parsed<_>>()?;
    arguments.try_for_each(|mode| choice(mode, &modes))?;
    require(draft, AppCondition::Protocol { any_of, negated })
}

/// A service that is never recognised leaves the decision to the ports, as it does in Snort.
fn service(draft: &mut Draft, value: &str) -> Parsed {
    for name in arguments(value).map(unquoted) {
        if name.is_empty() {
            return Err(expected("names of services", value));
        }
        draft.signature.services.extend(find(name, APPLICATIONS));
    }
    Ok(())
}

fn tls_version(draft: &mut Draft, value: &str) -> Parsed {
    let version = match unquoted(value) {
        "1.0" => 0x0301,
        "1.1" => 0x0302,
        "1.2" => 0x0303,
        "1.3" => 0x0304,
        raw if raw.starts_with("0x") => number(raw, 0..=u16::MAX)?,
        _ => return Err(expected("1.0, 1.1, 1.2, 1.3 or a hexadecimal number", value)),
    };
    require(draft, AppCondition::TlsVersion { versions: vec![version], negated: false })
}

fn ssl_version(draft: &mut Draft, value: &str) -> Parsed {
    let (versions, negated) = any_of(value, VERSIONS)?;
    require(draft, AppCondition::TlsVersion { versions, negated })
}

fn ssl_state(draft: &mut Draft, value: &str) -> Parsed {
    let (states, negated) = any_of(value, STATES)?;
    require(draft, AppCondition::TlsState { states, negated })
}

/// Words that are all plain, or all negated.
fn any_of<T: Copy>(value: &str, table: &[(&str, T)]) -> Parsed<(Vec<T>, bool)> {
    let negated = negation(unquoted(value)).0;
    let words = unquoted(value).split([',', '|']).map(|word| match negation(word.trim()) {
        (this, word) if this == negated => choice(word, table),
        _ => Err("either all or none of its words may have a \"!\"".into()),
    });
    Ok((words.collect::<Parsed<_>>()?, negated))
}

fn dns_opcode(draft: &mut Draft, value: &str) -> Parsed {
    require(draft, AppCondition::DnsOpcode(comparison(value, u8::MAX.into())?))
}
