//! The `$NAME`s that stand for addresses and ports.

use std::collections::BTreeMap;

use ipnet::IpNet;
use sanitizer_text::quoted;

use crate::lists::Lists;
use crate::values::unquoted;
use crate::{AddressSet, PortSet, Reason};

const PRIVATE_NETWORKS: &str = "192.168.0.0/16,10.0.0.0/8,172.16.0.0/12";

/// Suricata's, and those that only Snort has.
const ADDRESSES: &[(&str, &str)] = &[
    ("HOME_NET", PRIVATE_NETWORKS),
    ("EXTERNAL_NET", "!$HOME_NET"),
    ("AIM_SERVERS", "$EXTERNAL_NET"),
    ("DC_SERVERS", "$HOME_NET"),
    ("DNP3_CLIENT", "$HOME_NET"),
    ("DNP3_SERVER", "$HOME_NET"),
    ("DNS_SERVERS", "$HOME_NET"),
    ("ENIP_CLIENT", "$HOME_NET"),
    ("ENIP_SERVER", "$HOME_NET"),
    ("FTP_SERVERS", "$HOME_NET"),
    ("HTTP_SERVERS", "$HOME_NET"),
    ("MODBUS_CLIENT", "$HOME_NET"),
    ("MODBUS_SERVER", "$HOME_NET"),
    ("SIP_SERVERS", "$HOME_NET"),
    ("SMTP_SERVERS", "$HOME_NET"),
    ("SQL_SERVERS", "$HOME_NET"),
    ("SSH_SERVERS", "$HOME_NET"),
    ("TELNET_SERVERS", "$HOME_NET"),
];

const PORTS: &[(&str, &str)] = &[
    ("DNP3_PORTS", "20000"),
    ("FILE_DATA_PORTS", "[$HTTP_PORTS,110,143]"),
    ("FTP_PORTS", "21"),
    ("GENEVE_PORTS", "6081"),
    ("GTP_PORTS", "[2123,2152,3386]"),
    ("HTTP_PORTS", "80"),
    ("MAIL_PORTS", "[110,143]"),
    ("MODBUS_PORTS", "502"),
    ("ORACLE_PORTS", "1521"),
    ("SHELLCODE_PORTS", "!80"),
    ("SIP_PORTS", "[5060,5061,5600]"),
    ("SSH_PORTS", "22"),
    ("TEREDO_PORTS", "3544"),
    ("VXLAN_PORTS", "4789"),
];

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum VariableError {
    #[error("{} is not NAME=VALUE, with a name of letters, digits and \"_\"", quoted(.0))]
    NotAnAssignment(String),
    #[error("variable {name}: {reason}")]
    Invalid { name: String, reason: Reason },
    #[error("{file}: {cause}")]
    Settings { file: String, cause: String },
}

/// The defaults, and what the user has put in their place. Each is known to be a valid list.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Variables {
    given: BTreeMap<String, String>,
}

impl Variables {
    /// Reads `NAME=VALUE` assignments, which may refer to each other in any order. Of two with
    /// one name the later counts.
    pub fn new(
        assignments: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<Self, VariableError> {
        let given = assignments.into_iter().map(|text| assignment(text.as_ref()));
        let mut variables = Self { given: given.collect::<Result<_, _>>()? };
        // Snort's own configuration has both as `any`: the default would leave nothing outside.
        if variables.home_net().is_any() {
            variables.given.entry("EXTERNAL_NET".into()).or_insert("any".into());
        }
        variables.check()?;
        Ok(variables)
    }

    /// Adds the host's addresses to `HOME_NET`, unless the user has set it.
    pub fn with_host_addresses(
        mut self,
        addresses: impl IntoIterator<Item = impl Into<IpNet>>,
    ) -> Self {
        let added: String =
            addresses.into_iter().map(|address| format!(",{}", address.into())).collect();
        self.given.entry("HOME_NET".into()).or_insert(format!("{PRIVATE_NETWORKS}{added}"));
        self
    }

    /// Whether the user has set `HOME_NET`, which then does not follow the host's addresses.
    pub fn sets_home_net(&self) -> bool {
        self.given.contains_key("HOME_NET")
    }

    pub fn home_net(&self) -> AddressSet {
        let home = Lists::<AddressSet>::new(self).get("$HOME_NET");
        home.map(|list| AddressSet::clone(&list.set)).unwrap_or_default()
    }

    /// Warnings of names that differ from a default's only in letter case or underscores.
    pub fn warnings(&self) -> impl Iterator<Item = String> {
        let letters = |name: &str| name.replace('_', "").to_uppercase();
        self.given.keys().filter_map(move |name| {
            let mut known = ADDRESSES.iter().chain(PORTS).map(|(known, _)| known);
            let meant = known.find(|known| *known != name && letters(known) == letters(name))?;
            Some(format!("{name} is a new variable, and does not set {meant}"))
        })
    }

    pub(crate) fn value(&self, name: &str) -> Option<&str> {
        let given = self.given.get(name).map(String::as_str);
        given.or_else(|| default(name, ADDRESSES)).or_else(|| default(name, PORTS))
    }

    fn check(&self) -> Result<(), VariableError> {
        let mut addresses = Lists::<AddressSet>::new(self);
        let mut ports = Lists::<PortSet>::new(self);
        for name in self.given.keys() {
            let reference = format!("${name}");
            let as_addresses = addresses.get(&reference).map(drop);
            let as_ports = ports.get(&reference).map(drop);
            let checked = match (default(name, ADDRESSES), default(name, PORTS)) {
                (Some(_), _) => as_addresses,
                (_, Some(_)) => as_ports,
                _ if name.contains("PORT") => as_addresses.or(as_ports),
                _ => as_ports.or(as_addresses),
            };
            checked.map_err(|reason| VariableError::Invalid { name: name.clone(), reason })?;
        }
        Ok(())
    }
}

fn default(name: &str, table: &[(&str, &'static str)]) -> Option<&'static str> {
    table.iter().find(|(known, _)| *known == name).map(|&(_, value)| value)
}

fn assignment(text: &str) -> Result<(String, String), VariableError> {
    let parts = text.split_once('=');
    let parts = parts.map(|(name, value)| (name.trim().trim_start_matches('$'), value.trim()));
    match parts {
        Some((name, value)) if is_name(name) => Ok((name.into(), unquoted(value).into())),
        _ => Err(VariableError::NotAnAssignment(text.into())),
    }
}

pub(crate) fn is_name(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}
