//! `signatures`.

mod read;
mod write;

use anyhow::Result;
use sanitizer_api::v1::{self, OverrideEffect};

use crate::Context;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show the sources, and how many of their signatures are in force
    #[command(visible_alias = "sources")]
    Status,
    /// List signatures by sid
    List(read::List),
    /// Show a signature, with its text
    Get {
        #[arg(value_name = "[GID:]SID", value_parser = id)]
        id: v1::SignatureId,
    },
    /// List the lines that could not be loaded
    Refused,
    /// Read the daemon's --signatures again
    Reload(write::Replacing),
    /// Send files to the daemon, which stores them under a name, in place of any before
    Upload(write::Upload),
    /// Delete what was uploaded under a name
    Delete {
        name: String,
        #[command(flatten)]
        options: write::Options,
    },
    /// Turn signatures off
    Disable(write::Selection),
    /// Turn signatures on as written, even ones that are commented out
    Enable(write::Selection),
    /// Give signatures the action drop
    Drop(write::Selection),
    /// Undo disable, enable or drop
    Reset(write::Selection),
    /// List what disable, enable and drop have set
    Overrides,
}

impl Command {
    pub async fn run(self, context: &Context) -> Result<()> {
        match self {
            Self::Status => read::status(context).await,
            Self::List(list) => list.run(context).await,
            Self::Get { id } => read::get(context, id).await,
            Self::Refused => read::refused(context).await,
            Self::Overrides => read::overrides(context).await,
            Self::Reload(options) => write::reload(context, &options).await,
            Self::Upload(upload) => upload.run(context).await,
            Self::Delete { name, options } => write::delete(context, name, &options).await,
            Self::Disable(chosen) => chosen.set(context, Some(OverrideEffect::Disable)).await,
            Self::Enable(chosen) => chosen.set(context, Some(OverrideEffect::Enable)).await,
            Self::Drop(chosen) => chosen.set(context, Some(OverrideEffect::Drop)).await,
            Self::Reset(chosen) => chosen.set(context, None).await,
        }
    }
}

fn id(text: &str) -> Result<v1::SignatureId, &'static str> {
    let (gid, sid) = text.split_once(':').unwrap_or(("1", text));
    match (gid.parse(), sid.parse()) {
        (Ok(gid), Ok(sid)) => Ok(v1::SignatureId { gid: Some(gid), sid }),
        _ => Err("expected a sid such as 2019401, or a gid and a sid such as 3:2019401"),
    }
}

/// In the form that commands take.
pub fn show_id(gid: u32, sid: u32) -> String {
    if gid == 1 { sid.to_string() } else { format!("{gid}:{sid}") }
}

fn show_counts(counts: Option<v1::SignatureCounts>) -> String {
    let v1::SignatureCounts { loaded, disabled, refused } = counts.unwrap_or_default();
    format!("{loaded} signatures in force, {disabled} disabled, {refused} refused")
}
