//! Writes through the API, and a ledger of what the daemon has answered.
//!
//! Each kind of write sets a *register* to its next number, by blocking a source that is made from
//! it. So a register can be read back, and tried with a packet.

use std::fmt;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use sanitizer_api::v1::{self, ErrorReason};
use sanitizer_api::{Client, Failure, convert};
use sanitizer_tests::kernel::policy;
use sanitizer_tests::program::PATIENCE;
use sanitizer_tests::random::Random;
use tonic::{Code, Status};

use crate::checks::Check;
use crate::rig::Api;

const WRITE_INTERVAL: Duration = Duration::from_millis(10);
/// The name of each owner's set, and of the source of signatures.
const NAME: &str = "register";

#[derive(Clone, Copy, Debug)]
enum Register {
    Policy,
    Rule,
    List,
    AddedEntry,
    Signatures,
}

const REGISTERS: [Register; 5] =
    [Register::Policy, Register::Rule, Register::List, Register::AddedEntry, Register::Signatures];

impl Register {
    fn owner(self) -> String {
        format!("{self:?}")
    }

    fn source(self, number: u32) -> Ipv4Addr {
        Ipv4Addr::from_bits(10 << 24 | (self as u32) << 21 | number)
    }

    fn number(self, source: &str) -> Option<u32> {
        let number = source.parse::<Ipv4Addr>().ok()?.to_bits().checked_sub(self.source(0).into());
        number.filter(|number| *number < 1 << 21)
    }

    /// A policy that drops one source, and the members of its set.
    fn policy(self, number: u32, other_rules: u32) -> v1::Policy {
        let others = (0..other_rules)
            .map(|index| format!(r#", {{"src": "{}", "action": "drop"}}"#, filler(number, index)));
        convert::policy_to_api(&policy(&format!(
            r#""owner": "{}", "sets": {{"{NAME}": {{}}}}, "rules": [
            {{"name": "{NAME}", "src": ["{}", "@{NAME}"], "action": "drop"}} {}]"#,
            self.owner(),
            self.source(number),
            others.collect::<String>(),
        )))
    }

    async fn write(self, client: &Client, number: u32) -> Result<(), Status> {
        let (owner, name, source) = (self.owner(), NAME.to_owned(), self.source(number));
        match self {
            Self::Policy => {
                client.apply(self.policy(number, number % 300), Default::default()).await?;
            }
            Self::Rule => {
                let rule = self.policy(number, 0).rules.pop();
                let update_mask = Some(prost_types::FieldMask { paths: vec!["*".into()] });
                let request =
                    v1::UpdateRuleRequest { owner, rule, update_mask, ..Default::default() };
                client.policy().update_rule(request).await?;
            }
            Self::List => {
                let others = (0..number % 50 * 100).map(|index| filler(number, index));
                let entries: Vec<_> = others.chain([source]).map(|it| it.to_string()).collect();
                let entry_count = entries.len() as u32;
                let start = v1::load_set_request::Start {
                    owner,
                    name,
                    entry_count,
                    force: true,
                    ..Default::default()
                };
                client.load_set(start, entries.into_iter()).await?;
            }
            Self::AddedEntry => {
                let (entries, ttl) = (vec![source.to_string()], (4 * PATIENCE).try_into().ok());
                let request =
                    v1::AddSetEntriesRequest { owner, name, entries, ttl, ..Default::default() };
                client.sets().add_set_entries(request).await?;
            }
            Self::Signatures => {
                let rule = format!(
                    "drop udp {source} any -> any any (msg:\"{source}\"; content:\"ByWrite\"; sid:9;)"
                );
                let files = [("register.rules", rule.as_bytes())];
                client.upload_signatures(NAME, &files, Default::default()).await?;
            }
        }
        Ok(())
    }

    /// 0 if it was never written.
    async fn read(self, client: &Client) -> Result<u32, Status> {
        let mut sources = Vec::new();
        match self {
            Self::Policy | Self::Rule => {
                let rules = client.download(&self.owner(), 0).await?.0.rules;
                sources.extend(
                    rules.into_iter().filter_map(|it| it.r#match?.src).flat_map(|it| it.any_of),
                );
            }
            Self::List | Self::AddedEntry => {
                let request = v1::DownloadSetRequest { owner: self.owner(), name: NAME.into() };
                let mut parts = client.sets().download_set(request).await?.into_inner();
                while let Some(part) = parts.message().await? {
                    sources.extend(part.entries.into_iter().map(|it| it.entry));
                }
            }
            Self::Signatures => {
                let request = v1::ListSignaturesRequest::default();
                let all = client.signatures().list_signatures(request).await?.into_inner();
                sources.extend(all.signatures.into_iter().map(|it| it.message));
            }
        }
        Ok(sources.iter().filter_map(|source| self.number(source)).max().unwrap_or(0))
    }
}

/// An address that no packet of interest comes from.
fn filler(number: u32, index: u32) -> Ipv4Addr {
    Ipv4Addr::from_bits(100 << 24 | (number % 256) << 16 | (2 * index))
}

/// What the writer has been told so far.
#[derive(Default)]
pub struct Progress {
    pub acknowledged: AtomicU64,
    pub refused_for_space: AtomicU64,
}

pub struct Ledger {
    /// Of each register.
    acknowledged: [u32; REGISTERS.len()],
    /// The write whose answer never came. It may have been made, or not.
    in_doubt: Option<(usize, u32)>,
    unanswered: u64,
    last_number: u32,
    progress: Arc<Progress>,
    random: Random,
}

impl Ledger {
    pub fn new(api: &Api, seed: u64) -> Self {
        for register in [Register::Rule, Register::List, Register::AddedEntry] {
            let declared = api.client.apply(register.policy(0, 0), Default::default());
            api.runtime.block_on(declared).unwrap();
        }
        Self {
            acknowledged: Default::default(),
            in_doubt: None,
            unanswered: 0,
            last_number: 0,
            progress: Arc::default(),
            random: Random::new(seed),
        }
    }

    pub fn progress(&self) -> Arc<Progress> {
        self.progress.clone()
    }

    /// Stops at the first write without an answer, so that no later one covers up a loss.
    pub fn write_until(&mut self, api: &Api, is_over: &AtomicBool) {
        while !is_over.load(Relaxed) && self.in_doubt.is_none() {
            self.last_number += 1;
            let (index, number) = (self.random.below(REGISTERS.len()), self.last_number);
            let register = REGISTERS[index];
            match in_time(api, register.write(&api.client, number)) {
                Ok(()) => {
                    self.acknowledged[index] = number;
                    self.progress.acknowledged.fetch_add(1, Relaxed);
                }
                Err(status) => match Failure::from_status(&status).map(|it| it.reason) {
                    Some(ErrorReason::StoreFull) => {
                        self.progress.refused_for_space.fetch_add(1, Relaxed);
                    }
                    Some(ErrorReason::Stopping) => return,
                    None if status.code() != Code::DeadlineExceeded => {
                        self.in_doubt = Some((index, number));
                        self.unanswered += 1;
                    }
                    _ => Check::Service.fail(format!("a write of {register:?}: {status}")),
                },
            }
            std::thread::sleep(WRITE_INTERVAL);
        }
    }

    /// A refused write must have left no trace, either.
    pub fn assert_nothing_is_lost(&mut self, api: &Api, may_be_in_doubt: bool) {
        let in_doubt = self.in_doubt.take();
        for (index, register) in REGISTERS.into_iter().enumerate() {
            let found = in_time(api, register.read(&api.client));
            let found =
                found.unwrap_or_else(|it| Check::Service.fail(format!("{register:?}: {it}")));
            let expected = std::mem::replace(&mut self.acknowledged[index], found);
            if found != expected && in_doubt != Some((index, found)) {
                Check::Writes.fail(format!("{register:?} holds write {found}, not {expected}"));
            }
        }
        if in_doubt.is_some() && !may_be_in_doubt {
            Check::Service.fail("a running daemon left a write unanswered");
        }
    }

    pub fn blocked_sources(&self) -> Vec<Ipv4Addr> {
        let written = REGISTERS.into_iter().zip(self.acknowledged).filter(|(_, it)| *it > 0);
        written.map(|(register, number)| register.source(number)).collect()
    }
}

fn in_time<T>(api: &Api, call: impl Future<Output = Result<T, Status>>) -> Result<T, Status> {
    let answer = api.runtime.block_on(async { tokio::time::timeout(PATIENCE, call).await });
    answer.unwrap_or_else(|_| Err(Status::deadline_exceeded("no answer")))
}

impl fmt::Display for Ledger {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "Writes: {} acknowledged and none lost, {} refused by a full disk, {} cut off",
            self.progress.acknowledged.load(Relaxed),
            self.progress.refused_for_space.load(Relaxed),
            self.unanswered
        )
    }
}
