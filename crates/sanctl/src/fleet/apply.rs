//! `fleet apply`.

use anyhow::{Result, ensure};
use sanitizer_fleet::{Content, Proposal, Publication};
use serde_json::{Value, json};

use super::Etcd;
use super::status::{Survey, Wait};
use crate::output::sections;
use crate::{Context, policy, write};

const MAX_COMMENT_BYTES: usize = 1024;
const MAX_CONFIRM_SECONDS: i64 = 24 * 60 * 60;

#[derive(clap::Args)]
pub struct Apply {
    #[command(flatten)]
    file: policy::File,
    /// Check, compile and compare, but publish nothing
    #[arg(long, conflicts_with = "wait")]
    dry_run: bool,
    /// Have each host roll back unless it can connect to etcd again within this time, such as 30s;
    /// 0s for never [default: the last revision's]
    #[arg(long, value_name = "TIME", value_parser = whole_seconds)]
    confirm_within: Option<u32>,
    /// Fail unless the fleet is still at this revision; 0 for none
    #[arg(long, value_name = "N")]
    if_revision: Option<u64>,
    /// Make a revision even if nothing has changed, the manifest in etcd cannot be read, or a list
    /// looks cut off, loses over half of its entries or covers far more than before
    #[arg(long)]
    force: bool,
    /// A note for the status and the hosts' histories
    #[arg(short = 'm', long, value_name = "TEXT", value_parser = comment)]
    comment: Option<String>,
    #[command(flatten)]
    wait: Wait,
    #[command(flatten)]
    etcd: Etcd,
}

fn whole_seconds(text: &str) -> Result<u32> {
    let time = write::duration(text)?;
    ensure!(
        (0..=MAX_CONFIRM_SECONDS).contains(&time.seconds) && time.nanos == 0,
        "it must be whole seconds, from zero to a day's"
    );
    Ok(time.seconds as u32)
}

fn comment(text: &str) -> Result<String> {
    ensure!(text.len() <= MAX_COMMENT_BYTES, "the limit is {MAX_COMMENT_BYTES} bytes");
    Ok(text.to_owned())
}

impl Apply {
    pub async fn run(self, context: &Context) -> Result<()> {
        let proposal = self.proposal(context)?;
        let fleet = self.etcd.connect().await?;
        // A host that the revision cuts off loses its report, and must not pass for converged.
        let before =
            if self.wait.is_wanted() { fleet.reports().await? } else { Default::default() };
        let publication = fleet.publish(&proposal).await?;
        if let Some(error) = &publication.not_collected {
            write::warn(&format!("old chunks are left for the next revision to delete: {error}"));
        }
        let summary = self.summary(&publication);
        if !self.wait.is_wanted() {
            return context.output.show_value(|| self.json(&publication, None), || summary);
        }

        eprintln!("{summary}");
        let start = Survey::expecting(before);
        let (survey, outcome) =
            self.wait.run(&self.etcd, Some(fleet), start, Some(&publication.id)).await;
        let shown = context.output.show_value(
            || self.json(&publication, survey.as_ref()),
            || sections(survey.iter().map(Survey::text)),
        );
        // The exit status is the answer, even if nobody reads the rest.
        outcome.and(shown)
    }

    /// What no host could apply is refused here.
    fn proposal(&self, context: &Context) -> Result<Proposal> {
        let policy = self.file.read(context)?;
        policy::check_files_are_whole(&policy, self.force)?;
        policy::try_out(&policy)?;
        let user = ["SUDO_USER", "USER"].into_iter().find_map(|name| std::env::var(name).ok());
        Ok(Proposal {
            content: Content::of(&policy)?,
            author: user.unwrap_or_default(),
            comment: self.comment.clone().unwrap_or_default(),
            confirm_within_seconds: self.confirm_within,
            if_revision: self.if_revision,
            force: self.force,
            dry_run: self.dry_run,
        })
    }

    fn summary(&self, publication: &Publication) -> String {
        let Publication { manifest, chunks_written, bytes_written, .. } = publication;
        let (revision, size) =
            (manifest.revision, format!("{bytes_written} bytes in {chunks_written} new chunks"));
        match (publication.is_changed, self.dry_run) {
            (false, _) => format!("unchanged at revision {revision}"),
            (true, true) => format!("dry run: revision {revision} would take {size}"),
            (true, false) => format!("revision {revision} is published: {size}"),
        }
    }

    fn json(&self, publication: &Publication, survey: Option<&Survey>) -> Value {
        json!({
            "revision": publication.manifest.revision,
            "changed": publication.is_changed,
            "dry_run": self.dry_run,
            "chunks_written": publication.chunks_written,
            "bytes_written": publication.bytes_written,
            "status": survey.map(Survey::json),
        })
    }
}
