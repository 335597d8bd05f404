//! The commands that show signatures.

use anyhow::Result;
use prost::{Message, Name};
use sanitizer_api::v1::{self, signature_selector::Selector};
use sanitizer_text::printable;

use super::{show_counts, show_id};
use crate::Context;
use crate::output::{sections, table, time, to_json};

/// The daemon caps a page at its own limit.
const PAGE_SIZE: u32 = u32::MAX;

pub async fn status(context: &Context) -> Result<()> {
    let mut service = context.connection.open().await?.signatures();
    let response = service.get_signature_summary(v1::GetSignatureSummaryRequest {}).await?;
    context.output.show(&response.into_inner().summary.unwrap_or_default(), |summary| {
        let head = [
            format!("{}; {} overrides", show_counts(summary.counts), summary.override_count),
            format!("loaded at {}, etag {}", time(summary.load_time), summary.etag),
            format!("HOME_NET is {}", summary.home_net.join(", ")),
        ];
        let sources = summary.sources.iter().map(|source| {
            let v1::SignatureCounts { loaded, disabled, refused } =
                source.counts.unwrap_or_default();
            let [files, loaded, disabled, refused] =
                [source.file_count, loaded, disabled, refused].map(|count| count.to_string());
            let from = if source.uploaded { &source.author } else { "--signatures" }.to_owned();
            [source.name.clone(), from, files, loaded, disabled, refused, time(source.update_time)]
        });
        sections([
            head.map(|line| printable(&line)).join("\n"),
            table(
                ["SOURCE", "FROM", "FILES", "IN FORCE", "DISABLED", "REFUSED", "UPDATED"],
                sources,
            ),
            table(["WARNING"], summary.warnings.iter().map(|warning| [warning.clone()])),
            table(["PROBLEM"], summary.problems.iter().map(|problem| [problem.clone()])),
        ])
    })
}

#[derive(clap::Args)]
pub struct List {
    /// Only those whose message holds this text, in either case
    text: Option<String>,
    /// Only those of this classtype
    #[arg(long)]
    class: Option<String>,
    /// Only those of this source, as `signatures status` names it
    #[arg(long)]
    source: Option<String>,
    /// Only those that are in force
    #[arg(long)]
    enabled: bool,
    /// Only those that are commented out or disabled
    #[arg(long, conflicts_with = "enabled")]
    disabled: bool,
}

impl List {
    pub async fn run(self, context: &Context) -> Result<()> {
        let mut service = context.connection.open().await?.signatures();
        let request = v1::ListSignaturesRequest {
            page_size: PAGE_SIZE,
            page_token: String::new(),
            enabled: (self.enabled || self.disabled).then_some(self.enabled),
            source: self.source.unwrap_or_default(),
            classtype: self.class.unwrap_or_default(),
            message_contains: self.text.unwrap_or_default(),
        };
        let next = async |page_token| {
            let request = v1::ListSignaturesRequest { page_token, ..request.clone() };
            let page = service.list_signatures(request).await?.into_inner();
            Ok((page.signatures, page.next_page_token))
        };
        show_pages(context, next, HEADER, row).await
    }
}

const HEADER: [&str; 6] = ["SID", "REV", "ACTION", "OVERRIDE", "CLASS", "MESSAGE"];

fn row(signature: &v1::Signature) -> [String; 6] {
    let action =
        if signature.enabled { last_word(signature.action().as_str_name()) } else { "off".into() };
    let applied = signature.applied_override.as_ref().map(|applied| match override_row(applied) {
        [_, class, effect] if class.is_empty() => effect,
        [.., effect] => format!("{effect} class"),
    });
    [
        show_id(signature.gid, signature.sid),
        signature.rev.to_string(),
        action,
        applied.unwrap_or_default(),
        signature.classtype.clone(),
        signature.message.clone(),
    ]
}

pub async fn get(context: &Context, id: v1::SignatureId) -> Result<()> {
    let mut service = context.connection.open().await?.signatures();
    let response = service.get_signature(v1::GetSignatureRequest { id: Some(id) }).await?;
    context.output.show(&response.into_inner().signature.unwrap_or_default(), |signature| {
        let place = format!("{}:{}:", signature.file, signature.line);
        let lines: Vec<_> =
            [&*place].into_iter().chain(signature.text.lines()).map(printable).collect();
        sections([table(HEADER, [row(signature)]), lines.join("\n")])
    })
}

pub async fn refused(context: &Context) -> Result<()> {
    let mut service = context.connection.open().await?.signatures();
    let next = async |page_token| {
        let request = v1::ListSignatureRefusalsRequest { page_size: PAGE_SIZE, page_token };
        let page = service.list_signature_refusals(request).await?.into_inner();
        Ok((page.refusals, page.next_page_token))
    };
    let row = |v1::SignatureRefusal { file, line, sid, reason }: &_| {
        let sid = sid.map(|sid| sid.to_string()).unwrap_or_default();
        [format!("{file}:{line}"), sid, reason.clone()]
    };
    show_pages(context, next, ["PLACE", "SID", "REASON"], row).await
}

pub async fn overrides(context: &Context) -> Result<()> {
    let mut service = context.connection.open().await?.signatures();
    let next = async |page_token| {
        let request = v1::ListSignatureOverridesRequest { page_size: PAGE_SIZE, page_token };
        let page = service.list_signature_overrides(request).await?.into_inner();
        Ok((page.overrides, page.next_page_token))
    };
    show_pages(context, next, ["SID", "CLASS", "EFFECT"], override_row).await
}

fn override_row(message: &v1::SignatureOverride) -> [String; 3] {
    let (sid, class) = match message.selector.clone().and_then(|outer| outer.selector) {
        Some(Selector::Id(id)) => (show_id(id.gid.unwrap_or(1), id.sid), String::new()),
        Some(Selector::Classtype(name)) => (String::new(), name),
        None => Default::default(),
    };
    [sid, class, last_word(message.effect().as_str_name())]
}

/// `SIGNATURE_ACTION_DROP` is "drop".
fn last_word(name: &str) -> String {
    name.rsplit('_').next().unwrap_or_default().to_lowercase()
}

/// Shows all pages as one list. `next` turns a token into a page and the token after it.
async fn show_pages<M: Message + Name, const N: usize>(
    context: &Context,
    mut next: impl AsyncFnMut(String) -> Result<(Vec<M>, String)>,
    header: [&str; N],
    row: impl Fn(&M) -> [String; N],
) -> Result<()> {
    let (mut items, mut token) = next(String::new()).await?;
    while !token.is_empty() {
        let page;
        (page, token) = next(token).await?;
        items.extend(page);
    }
    context
        .output
        .show_value(|| items.iter().map(to_json).collect(), || table(header, items.iter().map(row)))
}
