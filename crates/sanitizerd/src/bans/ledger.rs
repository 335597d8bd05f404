//! Follows the bans that limits and alerts put into the kernel's table, which tells nobody.

use std::collections::HashMap;
use std::time::{Duration, SystemTime};

use ipnet::IpNet;
use sanitizer_abi::limits::MAX_BANS;
use sanitizer_abi::sets::BanCause;
use sanitizer_dataplane::capture::RuleId;
use sanitizer_dataplane::{AutomaticBan, Error};
use sanitizer_events::{BanChange, BanEvent, BanOrigin};
use sanitizer_policy::sets::SetId;

use crate::model::{Ban, RuleNames};
use crate::sets::View;

/// One moment, on the kernel program's clock and by the time of day.
#[derive(Clone, Copy)]
pub struct Moment {
    pub kernel: Duration,
    pub of_day: SystemTime,
}

impl Moment {
    pub fn now() -> Self {
        Self { kernel: sanitizer_dataplane::monotonic_time(), of_day: SystemTime::now() }
    }

    pub fn time_of_day(self, kernel: Duration) -> SystemTime {
        self.of_day + kernel - self.kernel
    }
}

#[derive(Default)]
pub struct Ledger {
    /// Each with its start on the kernel's clock, which tells it from a later ban on its source.
    running: HashMap<(SetId, IpNet), (u64, Ban)>,
    /// As of the last sweep: the kernel's count of changes, and the first end.
    serial: Option<u32>,
    next_end: Duration,
    was_full: bool,
    rules: RuleNames,
}

impl Ledger {
    /// Tells of what has begun and ended since the last call, and frees the room of the latter.
    /// `lifter` is who has lifted bans since then.
    pub fn update(
        &mut self,
        view: &View,
        now: Moment,
        lifter: Option<&str>,
        mut tell: impl FnMut(&BanEvent),
    ) -> Result<(), Error> {
        self.rules.follow(&view.enforced);
        let serial = Some(view.members.ban_serial());
        if serial == self.serial && now.kernel < self.next_end {
            return Ok(());
        }
        let mut all = view.members.sweep_bans(now.kernel)?;
        all.sort_unstable_by_key(|it| (it.cause.start, it.prefix));
        (self.serial, self.next_end, self.was_full) =
            (serial, Duration::MAX, all.len() >= MAX_BANS);
        let sets =
            HashMap::<_, _>::from_iter(view.enforced.ruleset.sets.iter().map(|it| (it.id(), it)));

        let mut tell = |ban: &Ban, change| tell(&ban.event(change, now.of_day));
        for AutomaticBan { set, prefix, end, cause } in all {
            let mut known = self.running.remove(&(set, prefix));
            if let Some((_, earlier)) = known.take_if(|(start, _)| *start != cause.start) {
                tell(&earlier, BanChange::Expiry);
            }
            let is_new = known.is_none() && cause.is_reported == 0;
            let mut ban = known.map_or_else(
                || {
                    let (owner, set) = sets
                        .get(&set)
                        .map(|it| (it.owner.to_string(), it.name.clone()))
                        .unwrap_or_default();
                    self.describe(
                        prefix,
                        cause,
                        BanOrigin { owner, set, ..BanOrigin::default() },
                        now,
                    )
                },
                |(_, ban)| ban,
            );
            ban.expires = if end.is_zero() { ban.expires } else { Some(now.time_of_day(end)) };
            if is_new {
                tell(&ban, BanChange::Start);
            }
            if end > now.kernel {
                self.next_end = self.next_end.min(end);
                self.running.insert((set, prefix), (cause.start, ban));
            } else {
                tell(&ban, if end.is_zero() { BanChange::Lift(lifter) } else { BanChange::Expiry });
            }
        }
        Ok(())
    }

    fn describe(&self, prefix: IpNet, cause: BanCause, place: BanOrigin, now: Moment) -> Ban {
        let rule = RuleId::from_kernel(cause.rule).and_then(|id| self.rules.find(id));
        let rule = rule.map(|it| it.rule.name.clone()).unwrap_or_default();
        let start = (cause.start != 0).then(|| now.time_of_day(Duration::from_nanos(cause.start)));
        Ban {
            prefix,
            start,
            expires: None,
            origin: BanOrigin { rule, sid: cause.sid, ..place }.into(),
        }
    }

    pub fn running(&self) -> impl Iterator<Item = &Ban> {
        self.running.values().map(|(_, ban)| ban)
    }

    /// Whether the kernel had no room for another ban.
    pub fn was_full(&self) -> bool {
        self.was_full
    }
}
