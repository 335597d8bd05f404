//! Look-ups that load, but cannot find what their author means.

use sanitizer_indicators::{Definition, Kind, List, NamedSet};
use sanitizer_text::quoted;

use crate::warnings::first_few;
use crate::{
    Buffer, Indicators, Inspection, Loaded, Lookup, LookupTest, Operation, Reason, Refused,
    Signature, Transform, about,
};

impl Signature {
    fn lookups(&self) -> impl Iterator<Item = (&Inspection, &Lookup)> {
        self.inspections.iter().flat_map(|inspection| {
            inspection.operations.iter().filter_map(move |operation| match operation {
                Operation::Lookup(lookup) => Some((inspection, &**lookup)),
                _ => None,
            })
        })
    }

    fn indicators(&self) -> impl Iterator<Item = (&Indicators, LookupTest)> {
        let of_buffers = self.lookups().map(|(_, it)| (&it.among, it.test));
        of_buffers.chain(self.reputations.iter().map(|it| (&it.among, it.test)))
    }

    /// The firewall's sets that it names.
    pub fn sets(&self) -> impl Iterator<Item = &NamedSet> {
        self.indicators().filter_map(|(among, _)| match among {
            Indicators::Set(set) => Some(set),
            Indicators::List(_) => None,
        })
    }

    /// The lists whose scores it compares.
    pub fn scored_lists(&self) -> impl Iterator<Item = &List> {
        self.indicators().filter_map(|found| match found {
            (Indicators::List(list), LookupTest::Score(_)) => Some(&**list),
            _ => None,
        })
    }
}

impl Refused {
    /// Whether the rule is refused for an indicator list, or for the way that it names one.
    pub fn is_for_list(&self) -> bool {
        const PARTS: [&str; 6] =
            ["dataset", "datarep", "iprep", "filemd5", "filesha1", "filesha256"];
        matches!(&self.reason, Reason::Invalid { part, .. } if PARTS.contains(part))
    }
}

impl Loaded {
    pub(crate) fn list_warnings(&self) -> impl Iterator<Item = String> {
        let having = |fault: fn(&Inspection, &Lookup, &List) -> bool| {
            let has_fault = move |(inspection, lookup): (_, &Lookup)| matches!(&lookup.among, Indicators::List(list) if fault(inspection, lookup, list));
            self.signatures.iter().filter(move |it| it.lookups().any(has_fault)).map(Signature::id)
        };
        let unscored = self.signatures.iter().filter(|it| it.scored_lists().any(lacks_scores));
        let lines = [
            about(
                "these look a buffer up in a list of another type; a digest needs a transform such \
                 as to_md5, and an address the buffer ip.src or ip.dst",
                having(has_other_type),
            ),
            about(
                "these look for names that begin with a dot, and their list has none; see \
                 `dotprefix` and `match subdomain` in the manual",
                having(lacks_dots),
            ),
            about(
                "these compare scores, and their list has none; its lines must all be ENTRY,SCORE",
                unscored.map(Signature::id),
            ),
        ];
        let empty = self.lists.iter().filter(|list| {
            let Definition { file, is_restored, .. } = &list.definition;
            !file.is_empty() && !is_restored && list.filed().is_empty()
        });
        let empty = first_few(empty.map(|list| quoted(&list.definition.name)));
        let empty = empty.map(|names| format!("the files of these lists have no entries: {names}"));
        lines.into_iter().flatten().chain(empty)
    }
}

fn has_other_type(inspection: &Inspection, _: &Lookup, list: &List) -> bool {
    let kind = list.definition.kind;
    let digest = match (inspection.transforms.last(), inspection.buffer) {
        (Some(Transform::Md5), _) | (None, Buffer::FILE_MD5) => Kind::Md5,
        (Some(Transform::Sha1), _) | (None, Buffer::FILE_SHA1) => Kind::Sha1,
        (Some(Transform::Sha256), _) | (None, Buffer::FILE_SHA256) => Kind::Sha256,
        (None, buffer) if buffer.is_address() => return !kind.is_address(),
        (None, _) => return kind != Kind::String,
        // Any bytes can be cut out of a buffer.
        (Some(_), _) => return false,
    };
    kind != digest && (kind != Kind::String || list.filed().holds_names())
}

fn lacks_dots(inspection: &Inspection, lookup: &Lookup, list: &List) -> bool {
    let has_dot = inspection.transforms.contains(&Transform::DotPrefix);
    let needs_dots = if lookup.tries_parents { !list.is_plain_text() } else { has_dot };
    needs_dots
        && list.definition.kind == Kind::String
        && !list.filed().is_empty()
        && !list.filed().entries().any(|(key, _)| key.starts_with(b"."))
}

fn lacks_scores(list: &List) -> bool {
    !list.filed().is_empty() && !list.filed().has_scores()
}
