//! What depends on the packets before: limits, and the entries that come and go in sets.

use std::collections::{HashMap, HashSet};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use ipnet::IpNet;
use sanitizer_abi::limiter::TIME_SHIFT;
use sanitizer_policy::sets::{Entry, List, SetId};
use sanitizer_policy::source::subnet_of;
use sanitizer_policy::{Host, Limit, OwnedRule, Ruleset, Unit};

use super::{Arrival, Demand, Interpreter, Outcome};

/// Interprets frames one after another, under one ruleset. Its tables are never full.
#[derive(Default)]
pub struct Floods {
    /// When each added entry leaves its set.
    pub added: HashMap<(SetId, IpNet), Duration>,
    /// When each ban ends.
    pub bans: HashMap<(SetId, IpNet), Duration>,
    /// The host's addresses and its gateways'.
    pub spared: Vec<IpNet>,
    /// When the packets so far are paid for, by account and source.
    paid_at: HashMap<(Account, Option<IpNet>), u128>,
    /// The sources that have exceeded a limit, and were banned.
    banned: HashSet<(Account, IpNet)>,
    interpreter: Interpreter,
}

/// A rule's rank, and whether the packets lack a proof that its ban needs. Those are counted apart,
/// or forgeries would use up the true source's rate.
type Account = (usize, bool);

/// What a limit counts as one source.
pub fn source_of(limit: &Limit, host: &Host, src: IpAddr) -> IpNet {
    let mut subnets = host.addresses.iter().filter_map(|&own| subnet_of(own));
    limit.source_prefix(src, subnets.any(|subnet| subnet.contains(&src)))
}

impl Floods {
    /// Like [`Interpreter::run`], but with limits and bans.
    pub fn run(
        &mut self,
        ruleset: &Ruleset,
        host: &Host,
        arrival: Arrival,
        frame: &[u8],
    ) -> Outcome {
        let (current, time) = (self.sets_at(ruleset, arrival.time), arrival.time);
        let mut interpreter = std::mem::take(&mut self.interpreter);
        let mut is_within_limit = |Demand { rank, src, is_proven, has_seat }| {
            let owned = &ruleset.rules[rank];
            let Some(limit) = &owned.rule.limit else { return true };
            let is_doubted = limit.needs_proof() && !is_proven;
            let (account, source) = ((rank, is_doubted), source_of(limit, host, src));
            // A source whose ban has ended or been lifted starts afresh.
            if !self.is_banned(owned, source, time) && self.banned.remove(&(account, source)) {
                self.paid_at.remove(&(account, Some(source)));
            }
            let is_within = match limit.unit {
                Unit::Connections => has_seat,
                Unit::Packets | Unit::Bytes => {
                    self.charge(account, limit, source, frame.len(), time)
                }
            };
            if !is_within && !is_doubted && !owned.is_audited() {
                self.ban(&current, owned, source, src, time);
                if self.is_banned(owned, source, time) {
                    self.banned.insert((account, source));
                }
            }
            is_within
        };
        let outcome = interpreter.run_limited(&current, host, arrival, frame, &mut is_within_limit);
        self.interpreter = interpreter;
        outcome
    }

    /// The ruleset, with all that its sets hold at a time in their lists.
    fn sets_at(&self, ruleset: &Ruleset, time: Duration) -> Ruleset {
        let running = |members: &HashMap<(SetId, IpNet), Duration>, id| -> List {
            let own = members.iter().filter(|((set, _), end)| *set == id && **end > time);
            own.map(|((_, prefix), _)| Entry::from(*prefix)).collect()
        };
        let mut current = ruleset.clone();
        for set in &mut current.sets {
            set.lists.push(Arc::new(running(&self.added, set.id())));
        }
        for index in 0..current.sets.len() {
            let set = &current.sets[index];
            let bans = running(&self.bans, set.id()).without(&self.spared(&current, &set.owner));
            current.sets[index].lists.push(Arc::new(bans));
        }
        current
    }

    fn spared(&self, ruleset: &Ruleset, owner: &str) -> List {
        let sets = ruleset.never_ban(owner).into_iter().flatten();
        let listed = sets.flat_map(|index| &ruleset.sets[index].lists).flat_map(|list| list.iter());
        listed.chain(self.spared.iter().map(|&prefix| prefix.into())).collect()
    }

    /// Whether the packet is within the limit. If nothing is owed, it is, whatever its size.
    fn charge(
        &mut self,
        account: Account,
        limit: &Limit,
        source: IpNet,
        bytes: usize,
        time: Duration,
    ) -> bool {
        let source = limit.is_per_source().then_some(source);
        let (paid_at, now) =
            (self.paid_at.entry((account, source)).or_default(), time.as_nanos() << TIME_SHIFT);
        let cost = u128::from(limit.cost(if limit.unit == Unit::Bytes { bytes as u64 } else { 1 }));
        let debt = paid_at.saturating_sub(now);
        let is_within = debt == 0 || debt + cost <= limit.cost(limit.effective_burst()).into();
        if is_within {
            *paid_at = now + debt + cost;
        }
        is_within
    }

    fn is_banned(&self, owned: &OwnedRule, source: IpNet, time: Duration) -> bool {
        let set = owned.rule.ban().map(|ban| SetId::of(&owned.owner, &ban.set));
        set.and_then(|set| self.bans.get(&(set, source))).is_some_and(|end| *end > time)
    }

    fn ban(
        &mut self,
        current: &Ruleset,
        owned: &OwnedRule,
        source: IpNet,
        src: IpAddr,
        time: Duration,
    ) {
        let is_spared = self.spared(current, &owned.owner).find(src.into()).is_some();
        if let Some(ban) = owned.rule.ban().filter(|_| !is_spared) {
            let member = (SetId::of(&owned.owner, &ban.set), source);
            let end = self.bans.entry(member).or_default();
            if *end <= time {
                *end = time + Duration::from_secs(ban.seconds.into());
            }
        }
    }
}
