//! What each `classtype` stands for.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::Class;
use crate::values::{Parsed, arguments, expected, first_word, number};

/// Of a rule with neither a priority nor a known class.
pub const DEFAULT_PRIORITY: u8 = 3;

/// The standard classes. Dashboards select alerts by these descriptions, so they are spelt as
/// Suricata and Snort report them.
const BUILT_IN: &[(&str, &str, u8)] = &[
    ("attempted-admin", "Attempted Administrator Privilege Gain", 1),
    ("attempted-dos", "Attempted Denial of Service", 2),
    ("attempted-recon", "Attempted Information Leak", 2),
    ("attempted-user", "Attempted User Privilege Gain", 1),
    ("bad-unknown", "Potentially Bad Traffic", 2),
    ("coin-mining", "Crypto Currency Mining Activity Detected", 2),
    ("command-and-control", "Malware Command and Control Activity Detected", 1),
    ("credential-theft", "Successful Credential Theft Detected", 1),
    ("default-login-attempt", "Attempt to login by a default username and password", 2),
    ("denial-of-service", "Detection of a Denial of Service Attack", 2),
    ("domain-c2", "Domain Observed Used for C2 Detected", 1),
    ("exploit-kit", "Exploit Kit Activity Detected", 1),
    ("external-ip-check", "Device Retrieving External IP Address Detected", 2),
    ("icmp-event", "Generic ICMP event", 3),
    ("inappropriate-content", "Inappropriate Content was Detected", 1),
    ("misc-activity", "Misc activity", 3),
    ("misc-attack", "Misc Attack", 2),
    ("network-scan", "Detection of a Network Scan", 3),
    ("non-standard-protocol", "Detection of a non-standard protocol or event", 2),
    ("not-suspicious", "Not Suspicious Traffic", 3),
    ("policy-violation", "Potential Corporate Privacy Violation", 1),
    ("protocol-command-decode", "Generic Protocol Command Decode", 3),
    ("pup-activity", "Possibly Unwanted Program Detected", 2),
    ("rpc-portmap-decode", "Decode of an RPC Query", 2),
    ("shellcode-detect", "Executable code was detected", 1),
    ("social-engineering", "Possible Social Engineering Attempted", 2),
    ("string-detect", "A suspicious string was detected", 3),
    ("successful-admin", "Successful Administrator Privilege Gain", 1),
    ("successful-dos", "Denial of Service", 2),
    ("successful-recon-largescale", "Large Scale Information Leak", 2),
    ("successful-recon-limited", "Information Leak", 2),
    ("successful-user", "Successful User Privilege Gain", 1),
    ("suspicious-filename-detect", "A suspicious filename was detected", 2),
    ("suspicious-login", "An attempted login using a suspicious username was detected", 2),
    ("system-call-detect", "A system call was detected", 2),
    ("targeted-activity", "Targeted Malicious Activity was Detected", 1),
    ("tcp-connection", "A TCP connection was detected", 4),
    ("trojan-activity", "A Network Trojan was detected", 1),
    ("unknown", "Unknown Traffic", 3),
    ("unsuccessful-user", "Unsuccessful User Privilege Gain", 1),
    ("unusual-client-port-connection", "A client was using an unusual port", 2),
    ("web-application-activity", "access to a potentially vulnerable web application", 2),
    ("web-application-attack", "Web Application Attack", 1),
];

pub struct Classes(FxHashMap<String, Arc<Class>>);

impl Classes {
    pub fn built_in() -> Self {
        let mut classes = Self(FxHashMap::default());
        for &(name, description, priority) in BUILT_IN {
            classes.insert(name, description, priority);
        }
        classes
    }

    /// Reads a line of `classification.config`.
    pub fn define(&mut self, line: &str) -> Parsed {
        let malformed = || expected("config classification: NAME,DESCRIPTION,PRIORITY", line);
        let (directive, fields) = line.split_once(':').ok_or_else(malformed)?;
        match (
            first_word(&directive.trim_end().to_ascii_lowercase()),
            &arguments(fields).collect::<Vec<_>>()[..],
        ) {
            (("config", "classification"), &[name, ref description @ .., priority])
                if is_class_name(name) && !description.is_empty() =>
            {
                self.insert(name, &description.join(", "), number(priority, 1..=u8::MAX)?);
                Ok(())
            }
            _ => Err(malformed()),
        }
    }

    /// A class that nothing defines is described by its name.
    pub fn get(&mut self, name: &str) -> Parsed<Arc<Class>> {
        match self.0.get(&name.to_ascii_lowercase()) {
            Some(class) => Ok(class.clone()),
            None if is_class_name(name) => Ok(self.insert(name, name, DEFAULT_PRIORITY)),
            None => Err(expected("a name of letters, digits, \"-\" and \"_\"", name)),
        }
    }

    fn insert(&mut self, name: &str, description: &str, priority: u8) -> Arc<Class> {
        let name = name.to_ascii_lowercase();
        let class = Arc::new(Class { name, description: description.into(), priority });
        self.0.insert(class.name.clone(), class.clone());
        class
    }
}

fn is_class_name(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|it| it.is_ascii_alphanumeric() || b"-_".contains(&it))
}
