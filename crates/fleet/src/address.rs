//! Where a fleet is: the members of its etcd, and its keys there.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr};
use std::str::FromStr;

use sanitizer_text::quoted;

const FORM: &str = "etcd://HOST:PORT[,HOST:PORT].../PREFIX";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address {
    /// At least one.
    members: Vec<Member>,
    /// Without a slash at either end.
    prefix: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Member {
    /// An IPv6 address is in brackets.
    host: String,
    port: u16,
}

impl Address {
    /// Whether every member is on this host.
    pub fn is_loopback(&self) -> bool {
        self.members.iter().all(|member| {
            let host = member.host.trim_matches(['[', ']']);
            host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
        })
    }

    pub(crate) fn members(&self) -> &[Member] {
        &self.members
    }

    pub(crate) fn manifest_key(&self) -> String {
        format!("/{}/manifest", self.prefix)
    }

    pub(crate) fn chunk_key(&self, hash: &str) -> String {
        format!("/{}/chunks/{hash}", self.prefix)
    }

    pub(crate) fn host_key(&self, name: &str) -> String {
        format!("/{}/hosts/{name}", self.prefix)
    }
}

fn is_word(text: &str) -> bool {
    !text.is_empty()
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
}

impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parts = text.strip_prefix("etcd://").and_then(|rest| rest.split_once('/'));
        let (members, prefix) = parts.ok_or_else(|| format!("it must be {FORM}"))?;
        if members.contains('@') {
            return Err("a user and password belong in the file of --etcd-user-file".into());
        }
        let prefix = prefix.strip_suffix('/').unwrap_or(prefix);
        if !prefix.split('/').all(is_word) {
            return Err("the prefix must be names of letters, digits, dots, hyphens and \
                        underscores, with slashes between them, such as sanitizer/edge"
                .into());
        }
        let members = members.split(',').map(|member| {
            Member::parse(member).ok_or_else(|| format!("{} is not HOST:PORT", quoted(member)))
        });
        Ok(Self { members: members.collect::<Result<_, _>>()?, prefix: prefix.to_owned() })
    }
}

impl Member {
    fn parse(text: &str) -> Option<Self> {
        let (host, port) = text.rsplit_once(':')?;
        let is_sound = match host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
            Some(inner) => inner.parse::<Ipv6Addr>().is_ok(),
            None => is_word(host),
        };
        let port = port.parse().ok().filter(|&port| is_sound && port != 0)?;
        Some(Self { host: host.to_owned(), port })
    }
}

impl fmt::Display for Member {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let members: Vec<_> = self.members.iter().map(Member::to_string).collect();
        write!(f, "etcd://{}/{}", members.join(","), self.prefix)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_gives_members_and_keys() {
        let address: Address = "etcd://a.example:2379,[::1]:1/sanitizer/edge/".parse().unwrap();
        assert_eq!(address.to_string(), "etcd://a.example:2379,[::1]:1/sanitizer/edge");
        assert_eq!(address.manifest_key(), "/sanitizer/edge/manifest");
        assert_eq!(address.chunk_key("00"), "/sanitizer/edge/chunks/00");
        assert_eq!(address.host_key("web"), "/sanitizer/edge/hosts/web");
        assert!(!address.is_loopback());
        assert!("etcd://localhost:1,[::1]:2/a".parse::<Address>().unwrap().is_loopback());
    }

    #[test]
    fn a_bad_address_is_told_what_is_wrong() {
        for (text, words) in [
            ("https://a:1/b", "must be etcd://"),
            ("etcd://a:1", "must be etcd://"),
            ("etcd://a:1/", "the prefix"),
            ("etcd://a:1/b//c", "the prefix"),
            ("etcd://a:1/b?tls", "the prefix"),
            ("etcd://root:secret@a:1/b", "--etcd-user-file"),
            ("etcd:///b", "not HOST:PORT"),
            ("etcd://a/b", "not HOST:PORT"),
            ("etcd://a:1,/b", "not HOST:PORT"),
            ("etcd://::1:2379/b", "not HOST:PORT"),
            ("etcd://a:0/b", "not HOST:PORT"),
        ] {
            let error = text.parse::<Address>().unwrap_err();
            assert!(error.contains(words), "{text}: {error}");
        }
    }
}
