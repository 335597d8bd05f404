//! What headings, keys and keywords say about the addresses beside them.

use crate::scan::Token;
use crate::stance::Stance;

const ADDRESS_WORDS: [&str; 17] = [
    "ip",
    "ips",
    "ipv",
    "ipaddress",
    "ipaddr",
    "addr",
    "address",
    "addresses",
    "cidr",
    "net",
    "network",
    "netblock",
    "subnet",
    "prefix",
    "range",
    "host",
    "ioc",
];
/// Values that only look like addresses, or that are about one.
const NEVER_WORDS: [&str; 16] = [
    "version",
    "versions",
    "ver",
    "build",
    "firmware",
    "release",
    "revision",
    "oid",
    "agent",
    "comment",
    "description",
    "note",
    "notes",
    "remark",
    "reference",
    "mac",
];
const MASK_WORDS: [&str; 3] = ["mask", "netmask", "wildcard"];
/// Addresses that a record has beside its own.
const BESIDE_WORDS: [&str; 18] = [
    "gateway",
    "gw",
    "hop",
    "nexthop",
    "router",
    "broadcast",
    "reporter",
    "reports",
    "sensor",
    "resolver",
    "hostname",
    "hostnames",
    "rdns",
    "ptr",
    "whois",
    "asn",
    "geo",
    "tags",
];
/// Two names that differ in nothing else name a range, as "RangeStart" and "RangeEnd" do.
const OPPOSITES: [(&str, &str); 8] = [
    ("start", "end"),
    ("start", "stop"),
    ("begin", "end"),
    ("first", "last"),
    ("from", "to"),
    ("low", "high"),
    ("lower", "upper"),
    ("min", "max"),
];
const START_WORDS: [&str; 4] = ["start", "first", "from", "begin"];
const END_WORDS: [&str; 4] = ["end", "last", "to", "stop"];

const ALLOW_VERBS: [&str; 5] = ["allow", "permit", "accept", "pass", "require"];
const DENY_VERBS: [&str; 6] = ["deny", "drop", "reject", "block", "blackhole", "discard"];
/// How the words begin with which lists and states are named.
const ALLOW_STEMS: [&str; 9] =
    ["allow", "permit", "accept", "whitelist", "trusted", "except", "exclu", "exempt", "ignore"];
const DENY_STEMS: [&str; 8] =
    ["deny", "denied", "drop", "reject", "blocked", "blocklist", "blacklist", "banned"];
const ENDINGS: [&str; 12] =
    ["", "s", "ed", "ped", "ted", "de", "ded", "d", "ion", "sion", "list", "listed"];
/// What an entry is that has left a list.
const WITHDRAWN_WORDS: [&str; 11] = [
    "deleted",
    "removed",
    "expired",
    "revoked",
    "withdrawn",
    "delisted",
    "unbanned",
    "unblocked",
    "disabled",
    "deactivated",
    "inactive",
];
/// Flags that are set for as long as their record is in the list.
const LIVE_WORDS: [&str; 3] = ["enabled", "enable", "active"];
/// How the keys end whose values say whether their record is in the list.
const STATUS_WORDS: [&str; 9] =
    ["status", "state", "action", "op", "operation", "change", "event", "flag", "lifecycle"];
/// With a word for a time, as in `deleted_at`: empty for as long as the record is in the list.
/// When a ban expires or is lifted may well be written down in advance.
const DATED_WORDS: [&str; 7] =
    ["deleted", "removed", "revoked", "withdrawn", "delisted", "disabled", "deactivated"];
const TIME_WORDS: [&str; 4] = ["at", "on", "date", "time"];
/// What can expire or be disabled while its address stays listed, as in `cert_status`.
const BELONGINGS: [&str; 16] = [
    "cert",
    "certificate",
    "ssl",
    "tls",
    "domain",
    "dns",
    "whois",
    "registration",
    "url",
    "account",
    "user",
    "password",
    "token",
    "session",
    "license",
    "subscription",
];
/// What takes an entry out of a list.
const REMOVAL_WORDS: [&str; 8] =
    ["del", "delete", "deletions", "remove", "removals", "unban", "unblock", "withdraw"];
/// Words of a server's complaint, which may well name the client's address.
const PROSE_WORDS: [&str; 8] =
    ["your", "you", "error", "forbidden", "unauthorized", "sorry", "please", "exceeded"];

/// What a column or a key holds, from the likeliest to be the list to the least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    Address,
    Unknown,
    Beside,
    Never,
}

/// A field that widens the address in another, from the surest to the least sure.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Extent {
    End,
    /// A prefix length or a netmask.
    Length,
    /// A "length" or a "size", which may as well be a packet's.
    VagueLength,
    Count,
}

/// The words of `ip_prefix`, `ipv4Prefix` or `DstIP`, without digits.
fn words(name: &str) -> Vec<&str> {
    let mut all = Vec::new();
    for mut rest in name.split(|it: char| !it.is_alphabetic()).filter(|it| !it.is_empty()) {
        let is_hump = |pair: &[u8]| pair[0].is_ascii_lowercase() && pair[1].is_ascii_uppercase();
        while let Some(at) = rest.as_bytes().windows(2).position(is_hump) {
            all.push(&rest[..=at]);
            rest = &rest[at + 1..];
        }
        all.push(rest);
    }
    all
}

fn is_in(word: &str, list: &[&str]) -> bool {
    list.iter().any(|it| word.eq_ignore_ascii_case(it))
}

fn has_any(words: &[&str], wanted: &[&str]) -> bool {
    words.iter().any(|word| is_in(word, wanted))
}

fn has_stem(word: &str, stem: &str) -> bool {
    word.as_bytes().get(..stem.len()).is_some_and(|it| it.eq_ignore_ascii_case(stem.as_bytes()))
}

pub fn role(name: &str) -> Role {
    let words = words(name);
    if has_any(&words, &MASK_WORDS) && !has_any(&words, &["ip", "address"]) {
        return Role::Never;
    }
    let roles: [(&[&str], _); 3] = [
        (&BESIDE_WORDS, Role::Beside),
        (&ADDRESS_WORDS, Role::Address),
        (&NEVER_WORDS, Role::Never),
    ];
    roles.iter().find(|(own, _)| has_any(&words, own)).map_or(Role::Unknown, |&(_, role)| role)
}

/// Whether a line or a cell could head a column of addresses.
pub fn heads_addresses(text: &str) -> bool {
    let (words, lower) = (words(text), text.to_lowercase());
    let is_named = match text.contains(' ') {
        true => has_any(&words, &ADDRESS_WORDS) && words.len() <= 4,
        false => ADDRESS_WORDS.iter().chain(&["url"]).any(|word| lower.contains(word)),
    };
    (is_named || is_edge(text)) && !is_prose(text)
}

/// Whether a name such as `start_ip` or `last` is that of one end of a range.
pub fn is_edge(name: &str) -> bool {
    let words = words(name);
    let edges = ["start", "first", "begin", "end", "last", "stop"];
    has_any(&words, &edges) && words.iter().all(|it| is_in(it, &edges) || is_in(it, &ADDRESS_WORDS))
}

/// How the field `other` widens the address in the field `own`, if it does.
pub fn extent(own: &str, other: &str, holds_addresses: bool) -> Option<Extent> {
    if ends(&own.to_lowercase(), &other.to_lowercase(), holds_addresses) {
        return Some(Extent::End);
    }
    let (own, other) = (words(own), words(other));
    let is_only =
        |lists: &[&[&str]]| other.iter().all(|word| lists.iter().any(|list| is_in(word, list)));
    let sure = ["prefix", "prefixlen", "prefixlength", "cidr", "mask", "masklen", "netmask"];
    let (sure, vague) = ([&sure[..], &["subnet", "netblock"]].concat(), ["len", "length", "bits"]);
    let counts = ["count", "size", "hosts", "addresses", "ips"];
    let is_start = has_any(&own, &["start", "first", "begin", "base"]);
    if has_any(&other, &sure) && is_only(&[&sure, &vague, &["size"], &ADDRESS_WORDS]) {
        Some(Extent::Length)
    } else if has_any(&other, &vague) && is_only(&[&vague, &ADDRESS_WORDS]) {
        Some(Extent::VagueLength)
    } else if has_any(&other, &counts)
        && is_only(&[&counts, &["num", "number", "of"], &ADDRESS_WORDS])
    {
        // Beside a plain "ip", or as a network's "count", these are hits and bytes.
        let is_network = has_any(&own, &["network", "net", "subnet"]) && !is_only(&[&["count"]]);
        (is_start || is_network).then_some(Extent::Count).filter(|_| !holds_addresses)
    } else {
        None
    }
}

/// Whether the field `end` holds the end of a range that `start` begins. Both names are in lower
/// case.
fn ends(start: &str, end: &str, holds_addresses: bool) -> bool {
    // "first_seen_ip" and "last_seen_ip" are no range.
    if start.contains("seen") || end.contains("seen") {
        return false;
    }
    let mirrors = |&(word, opposite): &(&str, &str)| {
        start.contains(word) && start.replace(word, opposite) == end
    };
    let is_end = |word: &str| {
        END_WORDS.iter().any(|it| word.starts_with(it) || word.strip_prefix("ip") == Some(it))
    };
    // "low" and "min" are too common inside other words to take just any end.
    let takes_any = holds_addresses && START_WORDS.iter().any(|word| start.contains(word));
    OPPOSITES.iter().any(mirrors) || (takes_any && end.split([' ', '_', '-']).any(is_end))
}

/// The verdict of a keyword, such as `deny` or `ACCEPT`.
pub fn verb(word: &str) -> Option<Stance> {
    // In pf, "return" is a way to block.
    let allows = (is_in(word, &ALLOW_VERBS) || word == "RETURN").then_some(Stance::Allows);
    allows.or(is_in(word, &DENY_VERBS).then_some(Stance::Denies))
}

/// The verdict in the name of a list, such as `allowed_ips`.
pub fn stance_of_name(name: &str) -> Option<Stance> {
    let words = words(name);
    let has = |stems: &[&str]| words.iter().any(|it| stems.iter().any(|stem| has_stem(it, stem)));
    let allows = has(&ALLOW_STEMS).then_some(Stance::Allows);
    allows.or(has(&DENY_STEMS).then_some(Stance::Denies)).or_else(|| verb(name))
}

/// The verdict of a value that is one word, such as `allow` in a column of actions.
pub fn stance_of_value(value: &str) -> Option<Stance> {
    if value.len() < 2 || !value.bytes().all(|byte| byte.is_ascii_alphabetic()) {
        return None;
    }
    // "Dropbox" is no verdict.
    let has = |stems: &[&str]| {
        stems.iter().any(|it| has_stem(value, it) && is_in(&value[it.len()..], &ENDINGS))
    };
    match verb(value) {
        Some(Stance::Allows) => Some(Stance::Approves),
        None if value == "OK" || has(&ALLOW_STEMS) => Some(Stance::Approves),
        None if value.eq_ignore_ascii_case("ban") || has(&DENY_STEMS) => Some(Stance::Denies),
        stance => stance,
    }
}

/// Whether a name such as `deleted_ips` or `to_remove` is that of entries which are not in the list.
pub fn withdrawal_by_name(name: &str) -> Option<Stance> {
    let words = words(name);
    let is_negated = has_any(&words, &["not", "non", "never", "include"]);
    let stance = words.iter().copied().find_map(withdrawal_by_word);
    stance.filter(|_| !is_negated && !names_belonging(&words))
}

fn names_belonging(words: &[&str]) -> bool {
    let is_plural =
        |word: &str| word.strip_suffix(['s', 'S']).is_some_and(|it| is_in(it, &BELONGINGS));
    words.iter().any(|word| is_in(word, &BELONGINGS) || is_plural(word))
}

fn withdrawal_by_word(word: &str) -> Option<Stance> {
    let withdraws = is_in(word, &WITHDRAWN_WORDS).then_some(Stance::Withdraws);
    withdraws.or_else(|| is_in(word, &REMOVAL_WORDS).then_some(Stance::Removes))
}

/// Whether a field such as `revoked: true` or `status: deleted` takes its record out of the list.
/// The key is empty in a column that has no heading.
pub fn withdrawal(key: &str, value: &str) -> Option<Stance> {
    if let Some(stance) = withdrawal_by_word(value.trim_end_matches('.')) {
        // Without a heading, "DEL" is more likely Delhi.
        let words = words(key);
        let is_status = words.last().map_or(value.len() > 3, |it| is_in(it, &STATUS_WORDS));
        return (is_status && !names_belonging(&words)).then_some(stance);
    }
    let flags: &[&str] = if is_in(value, &["true", "yes", "y", "t", "x", "on", "1"]) {
        &WITHDRAWN_WORDS
    } else if is_false(value) {
        &LIVE_WORDS
    } else {
        let is_dated = value.starts_with(['1', '2'])
            && key.len() > "deleted".len()
            && matches!(words(key)[..], [what, when] if is_in(what, &DATED_WORDS) && is_in(when, &TIME_WORDS));
        return is_dated.then_some(Stance::Withdraws);
    };
    matches!(words(key)[..], [word] | ["is" | "Is" | "IS", word] if is_in(word, flags))
        .then_some(Stance::Withdraws)
}

pub fn is_false(value: &str) -> bool {
    is_in(value, &["false", "no", "n", "f", "off", "0"])
}

/// The words of which a withdrawal needs at least one.
pub fn withdrawal_words() -> impl Iterator<Item = &'static str> {
    WITHDRAWN_WORDS.into_iter().chain(REMOVAL_WORDS).chain(LIVE_WORDS)
}

/// Whether a column with this heading can take its rows out of the list.
pub fn heads_withdrawals(name: &str) -> bool {
    ["deleted", "yes", "no"].iter().any(|value| withdrawal(name, value).is_some())
}

/// What a record's keys and values say about it. A withdrawal goes before a verdict.
pub fn stance_of_fields<'a>(
    mut fields: impl Iterator<Item = (&'a str, &'a str)> + Clone,
) -> Option<Stance> {
    let withdrawn = fields.clone().find_map(|(key, value)| withdrawal(key, value));
    withdrawn.or_else(|| fields.find_map(|(_, value)| stance_of_value(value)))
}

/// Whether a word makes a line a command, even if no other line is like it.
pub fn is_command(token: &Token) -> bool {
    verb(token.text).is_some() || token.is_one_of(&["add", "route", "-s", "--source"])
}

pub fn is_prose(text: &str) -> bool {
    let mut words = text.split(|it: char| it.is_whitespace() || ",:!".contains(it));
    words.any(|word| is_in(word, &PROSE_WORDS))
}
