//! The keywords that look something up in an indicator list.

use sanitizer_indicators::Kind;

use super::Keyword::{Inspect, Valued};
use super::Table;
use crate::draft::Draft;
use crate::indicators::Mention;
use crate::indicators::survey::folder_of;
use crate::options::RuleOption;
use crate::values::Parsed;
use crate::{Buffer, FlowConditions, Indicators, Lookup, Operation, Reputation, Signature};

pub const KEYWORDS: Table = &[
    ("dataset", Inspect(|draft, value| of_buffer(draft, Mention::dataset(value)?))),
    ("datarep", Inspect(|draft, value| of_buffer(draft, Mention::datarep(value)?))),
    ("iprep", Valued(reputation)),
    ("filemd5", Inspect(|draft, value| of_file(draft, Buffer::FILE_MD5, Kind::Md5, value))),
    ("filesha1", Inspect(|draft, value| of_file(draft, Buffer::FILE_SHA1, Kind::Sha1, value))),
    (
        "filesha256",
        Inspect(|draft, value| of_file(draft, Buffer::FILE_SHA256, Kind::Sha256, value)),
    ),
];

fn of_buffer(draft: &mut Draft, mention: Mention) -> Parsed {
    if !draft.inspections.has_sticky_buffer() {
        return Err("it must follow a sticky buffer, such as dns.query".into());
    }
    let among = draft.lists.dataset(&mention, &folder_of(&draft.source.name))?;
    draft.inspections.push(lookup(among, mention));
    Ok(())
}

fn of_file(draft: &mut Draft, buffer: Buffer, kind: Kind, value: &str) -> Parsed {
    let mention = Mention::checksums(kind, value)?;
    let among = draft.lists.checksums(&mention, &folder_of(&draft.source.name))?;
    draft.inspections.push_aside(buffer, lookup(among, mention));
    Ok(())
}

fn lookup(
    among: Indicators,
    Mention { test, tries_parents, context_key, .. }: Mention,
) -> Operation {
    let context_key = context_key.map(Into::into);
    Operation::Lookup(Box::new(Lookup { among, test, tries_parents, context_key }))
}

fn reputation(draft: &mut Draft, value: &str) -> Parsed {
    let (ends, mention) = Mention::iprep(value)?;
    let among = draft.lists.category(&mention)?;
    draft.signature.reputations.push(Reputation { ends, among, test: mention.test });
    Ok(())
}

/// Whether a rule tests its header and reputations, and surely nothing else. A keyword that is not
/// named here only has the kernel punt more.
pub fn tests_only_reputation(signature: &Signature, options: &[RuleOption]) -> bool {
    const HARMLESS: &str = "iprep msg gid sid rev classtype priority metadata target reference rem \
                            noalert alert threshold detection_filter requires ip_proto";
    let is_harmless = |option: &RuleOption| {
        option.keyword.is_some_and(|(name, _)| HARMLESS.split(' ').any(|known| known == name))
    };
    !signature.reputations.is_empty()
        && !signature.negates_addresses
        && signature.applications.is_empty()
        && signature.flow == FlowConditions::default()
        && options.iter().all(is_harmless)
}
