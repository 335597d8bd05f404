//! The URLs that a rule's `reference` options stand for.

use rustc_hash::FxHashMap;

use crate::options;
use crate::values::{Parsed, expected, first_word, unquoted};

/// The schemes of Suricata's own `reference.config`, with the beginnings of their URLs.
const BUILT_IN: &[(&str, &str)] = &[
    ("arachnids", "https://www.whitehats.com/info/IDS"),
    ("bid", "https://www.securityfocus.com/bid/"),
    ("bugtraq", "https://www.securityfocus.com/bid/"),
    ("cve", "https://cve.mitre.org/cgi-bin/cvename.cgi?name="),
    ("et", "https://doc.emergingthreats.net/"),
    ("etpro", "https://doc.emergingthreatspro.com/"),
    ("exploitdb", "https://www.exploit-db.com/exploits/"),
    ("mcafee", "https://vil.nai.com/vil/content/v_"),
    ("md5", "https://www.threatexpert.com/report.aspx?md5="),
    ("msft", "https://technet.microsoft.com/security/bulletin/"),
    ("nessus", "https://www.tenable.com/plugins/nessus/"),
    ("openpacket", "https://www.openpacket.org/capture/grab/"),
    ("osvdb", "http://osvdb.org/show/osvdb/"),
    ("secunia", "https://www.secunia.com/advisories/"),
    ("securitytracker", "http://securitytracker.com/id?"),
    ("telus", "https://"),
    ("threatexpert", "http://www.threatexpert.com/report.aspx?md5="),
    ("url", "https://"),
    ("xforce", "http://xforce.iss.net/xforce/xfdb/"),
];

/// The schemes that `reference.config` adds or replaces, by their names in lower case.
#[derive(Clone, Default)]
pub struct Schemes(FxHashMap<String, String>);

impl Schemes {
    /// Reads a line of `reference.config`.
    pub fn define(&mut self, line: &str) -> Parsed {
        let malformed = || expected("config reference: NAME URL", line);
        let (directive, fields) = line.split_once(':').ok_or_else(malformed)?;
        let (name, rest) = first_word(fields.trim());
        let (url, _) = first_word(rest);
        let directive = directive.trim_end().to_ascii_lowercase();
        if first_word(&directive) != ("config", "reference") || url.is_empty() {
            return Err(malformed());
        }
        self.0.insert(name.to_ascii_lowercase(), url.into());
        Ok(())
    }

    /// The references of a rule that has been loaded.
    pub fn urls<'a>(&'a self, rule: &'a str) -> impl Iterator<Item = String> {
        let options = rule.split_once('(').and_then(|(_, body)| options::split(body).ok());
        let references =
            options.into_iter().flatten().filter(|it| matches!(it.keyword, Some(("reference", _))));
        references.filter_map(|option| self.url(option.value))
    }

    fn url(&self, reference: &str) -> Option<String> {
        let (scheme, id) = unquoted(reference).split_once(',')?;
        let (scheme, id) = (scheme.trim(), unquoted(id.trim()).trim().replace("\\;", ";"));
        let is_word = |text: &str| text.bytes().all(|byte| byte.is_ascii_alphabetic());
        if id.split_once("://").is_some_and(|(protocol, _)| is_word(protocol)) {
            return Some(id);
        }
        let name = scheme.to_ascii_lowercase();
        let built_in = || BUILT_IN.iter().find(|(known, _)| *known == name).map(|&(_, url)| url);
        Some(match self.0.get(&name).map(String::as_str).or_else(built_in) {
            Some(start) => format!("{start}{id}"),
            None => format!("{scheme},{id}"),
        })
    }
}
