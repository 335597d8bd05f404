//! `ban`, `unban` and `bans`.

use std::net::IpAddr;
use std::process::ExitCode;

use anyhow::Result;
use sanitizer_api::v1;
use sanitizer_text::{printable, quoted};

use crate::output::{table, time};
use crate::{Context, write};

#[derive(clap::Args)]
pub struct Ban {
    /// An address, a prefix or a range
    #[arg(required = true, value_name = "ADDRESS")]
    sources: Vec<String>,
    /// Let it end after this time, such as 10m [default: it lasts until `unban`]
    #[arg(long = "for", value_name = "TIME", value_parser = write::duration)]
    ttl: Option<prost_types::Duration>,
    /// A note for `bans` and the event
    #[arg(short = 'm', long, value_name = "TEXT")]
    comment: Option<String>,
    /// Leave a ban as it is if it already lasts longer
    #[arg(long)]
    no_shorten: bool,
    /// Ban even yourself, this host, a gateway or a member of never_ban
    #[arg(long)]
    force: bool,
    /// Check, but change nothing
    #[arg(long)]
    dry_run: bool,
}

#[derive(clap::Args)]
pub struct Unban {
    /// An address, a prefix or a range
    #[arg(required = true, value_name = "ADDRESS")]
    sources: Vec<String>,
    /// Lift only the bans that were made with this note
    #[arg(short = 'm', long, value_name = "TEXT")]
    comment: Option<String>,
    /// Check, but change nothing
    #[arg(long)]
    dry_run: bool,
}

impl Ban {
    pub async fn run(self, context: &Context) -> Result<()> {
        let request = v1::CreateBansRequest {
            sources: self.sources,
            ttl: self.ttl,
            comment: self.comment.unwrap_or_default(),
            force: self.force,
            no_shorten: self.no_shorten,
            user_address: ssh_client().map(|it| it.to_string()).unwrap_or_default(),
            validate_only: self.dry_run,
        };
        let response = context.connection.open().await?.bans().create_bans(request).await?;
        context.output.show(response.get_ref(), |response| {
            if response.banned_count == 0 {
                return "unchanged".into();
            }
            let end = response.expire_time.map_or("`sanctl unban`".into(), |end| time(Some(end)));
            format!("{}{} banned until {end}", dry_run(self.dry_run), response.banned_count)
        })
    }
}

impl Unban {
    pub async fn run(self, context: &Context) -> Result<ExitCode> {
        let request = v1::DeleteBansRequest {
            sources: self.sources,
            comment: self.comment,
            validate_only: self.dry_run,
        };
        let response =
            context.connection.open().await?.bans().delete_bans(request).await?.into_inner();
        context
            .output
            .show(&response, |it| format!("{}{} lifted", dry_run(self.dry_run), it.lifted_count))?;
        for wider in &response.remaining {
            eprintln!(
                "sanctl: the ban on {} still holds; it is lifted only as a whole",
                printable(wider)
            );
        }
        Ok(if response.remaining.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}

fn dry_run(is: bool) -> &'static str {
    if is { "dry run: " } else { "" }
}

/// Where the user's SSH session comes from. `sudo` clears the variable, but its parents have it.
fn ssh_client() -> Option<IpAddr> {
    let value = |process: u32, file: &str, separator: char, key: &str| {
        let bytes = std::fs::read(format!("/proc/{process}/{file}")).ok()?;
        let text = String::from_utf8_lossy(&bytes);
        Some(text.split(separator).find_map(|item| item.strip_prefix(key))?.trim().to_owned())
    };
    let parent = |&process: &u32| value(process, "status", '\n', "PPid:")?.parse().ok();
    let mut ancestry = std::iter::successors(Some(std::process::id()), parent);
    let connection =
        ancestry.find_map(|process| value(process, "environ", '\0', "SSH_CONNECTION="))?;
    connection.split([' ', '%']).next()?.parse().ok()
}

pub async fn list(context: &Context) -> Result<()> {
    let (mut service, mut all) =
        (context.connection.open().await?.bans(), v1::ListBansResponse::default());
    loop {
        let request = v1::ListBansRequest { page_size: u32::MAX, page_token: all.next_page_token };
        let mut page = service.list_bans(request).await?.into_inner();
        all.bans.append(&mut page.bans);
        all = v1::ListBansResponse { bans: all.bans, ..page };
        if all.next_page_token.is_empty() {
            break;
        }
    }
    if all.bans.is_empty() {
        eprintln!("nobody is banned");
    }
    context.output.show(&all, |all| {
        table(["SOURCE", "SINCE", "UNTIL", "BY", "SET", "COMMENT"], all.bans.iter().map(row))
    })
}

fn row(ban: &v1::BanRecord) -> [String; 6] {
    let by = match ban {
        v1::BanRecord { sid: sid @ 1.., .. } => format!("sid {sid}"),
        v1::BanRecord { rule, .. } if !rule.is_empty() => format!("rule {}", quoted(rule)),
        _ => ban.author.clone(),
    };
    let set = match ban.owner.as_str() {
        "" | sanitizer_policy::DEFAULT_OWNER => ban.set.clone(),
        owner => format!("{} of {owner}", ban.set),
    };
    let until = ban.expire_time.map_or("no end".into(), |end| time(Some(end)));
    [ban.source.clone(), time(ban.start_time), until, by, set, ban.comment.clone()]
}
