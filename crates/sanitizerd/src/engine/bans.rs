//! The bans that operators impose and lift. They make no commit and no new generation.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use ipnet::IpNet;
use sanitizer_api::{ErrorReason, Failure};
use sanitizer_dataplane::{Members, monotonic_time};
use sanitizer_events::{BanChange, BanOrigin};
use sanitizer_policy::DEFAULT_OWNER;
use sanitizer_policy::sets::{Entry, List, NEVER_BAN};

use super::commit::{MAX_COMMENT_BYTES, check_length, current_host};
use super::entries::{distinct_prefixes, named};
use super::{Engine, SetWriter};
use crate::failure::kernel_failure;
use crate::model::{Ban, SetName};
use crate::sets::vital_addresses;
use crate::store::Edit;

const MAX_REMAINING: usize = 100;

pub struct BanOrder {
    pub sources: Vec<Entry>,
    pub ttl: Option<Duration>,
    pub comment: String,
    /// Nobody is spared.
    pub force: bool,
    /// Running bans that last longer stay as they are.
    pub no_shorten: bool,
    /// Where the caller's user is.
    pub user_address: Option<IpAddr>,
}

pub struct Lifting {
    pub lifted_count: usize,
    /// Wider bans that still cover some of the sources.
    pub remaining: Vec<Ban>,
}

impl Engine {
    /// Puts the stored bans into the kernel.
    pub(super) fn load_bans(&self) -> Result<(), Failure> {
        let stored = self.store.bans()?;
        stored
            .iter()
            .try_for_each(|ban| self.layers.put(Members::BANNED, ban.prefix, ban.expires))?;
        self.handle.bans.manual().extend(stored.into_iter().map(|ban| (ban.prefix, ban)));
        Ok(())
    }

    /// Returns the new bans: one for each prefix that the sources come to.
    pub fn ban(&mut self, writer: &SetWriter, order: BanOrder) -> Result<Vec<Ban>, Failure> {
        check_length("comment", &order.comment, MAX_COMMENT_BYTES)?;
        if !order.force {
            self.check_none_spared(writer, &order)?;
        }
        let BanOrder { sources, ttl, comment, no_shorten, .. } = order;
        let (prefixes, now) = (distinct_prefixes(&sources), SystemTime::now());
        self.make_room(writer, DEFAULT_OWNER, |engine| {
            let running = engine.handle.bans.manual();
            prefixes.iter().filter(|prefix| !running.contains_key(prefix)).count()
        })?;
        let origin =
            Arc::new(BanOrigin { author: writer.author.clone(), comment, ..BanOrigin::default() });
        let expires = ttl.map(|ttl| now + ttl);
        let ban = |prefix| Ban { prefix, start: Some(now), expires, origin: origin.clone() };
        let mut bans = Vec::from_iter(prefixes.into_iter().map(ban));
        if no_shorten {
            let running = self.handle.bans.manual();
            let lasts_longer = |old: &Ban| expires.is_some_and(|end| !old.has_expired(end));
            bans.retain(|new| !running.get(&new.prefix).is_some_and(lasts_longer));
        }
        if !writer.validate_only {
            self.impose(&bans, now)?;
            let ttl_seconds = ttl.map(|ttl| ttl.as_secs_f64());
            tracing::info!(author = writer.author, ttl_seconds, "ban {}", named(&sources));
        }
        Ok(bans)
    }

    /// The kernel comes first, so that a ban does not wait for the disk.
    fn impose(&self, bans: &[Ban], now: SystemTime) -> Result<(), Failure> {
        let (layers, running) = (&self.layers, &self.handle.bans);
        let put = |ban: &Ban| layers.put(Members::BANNED, ban.prefix, ban.expires);
        let store = |()| Ok(self.store.save(&[Edit::PutBans(bans)])?);
        if let Err(failure) = bans.iter().try_for_each(put).and_then(store) {
            for Ban { prefix, .. } in bans {
                match running.manual().get(prefix) {
                    Some(before) => put(before)?,
                    None => {
                        layers.members.remove(Members::BANNED, *prefix).map_err(kernel_failure)?
                    }
                }
            }
            return Err(failure);
        }
        for ban in bans {
            let before = running.manual().insert(ban.prefix, ban.clone());
            before
                .filter(|it| it.has_expired(now))
                .inspect(|it| running.announce(it, BanChange::Expiry));
            running.announce(ban, BanChange::Start);
        }
        Ok(())
    }

    fn check_none_spared(&self, writer: &SetWriter, order: &BanOrder) -> Result<(), Failure> {
        let vital =
            vital_addresses(&current_host()?, writer.address.into_iter().chain(order.user_address));
        let (view, name) =
            (self.handle.sets(), SetName { owner: DEFAULT_OWNER.into(), name: NEVER_BAN.into() });
        let added =
            List::from_iter(self.layers.added.items_of(&name).into_iter().map(|it| it.entry));
        let listed = view.set(&name).ok();
        for (index, &source) in order.sources.iter().enumerate() {
            let own = vital.iter().find(|(address, _)| source.overlaps((*address).into()));
            let member = || listed.and_then(|set| set.find(source).or(added.find(source)));
            let spared = own.map(|(address, what)| format!("{what} {address}"));
            if let Some(spared) =
                spared.or_else(|| member().map(|entry| format!("{entry} of @{NEVER_BAN}")))
            {
                let cause = format!(
                    "{source} covers {spared}, so nothing was banned; force it if that is meant"
                );
                return Err(Failure::of_field(
                    ErrorReason::AddressSpared,
                    format!("sources[{index}]"),
                    cause,
                ));
            }
        }
        Ok(())
    }

    /// With a `comment`, it is only about the bans by hand that have it.
    pub fn unban(
        &mut self,
        writer: &SetWriter,
        sources: &[Entry],
        comment: Option<&str>,
    ) -> Result<Lifting, Failure> {
        let (view, all) = (self.handle.sets(), List::from_iter(sources.iter().copied()));
        let (now, is_met) = (SystemTime::now(), |prefix: IpNet| all.find(prefix.into()).is_some());
        let is_within = |ban: &Ban| List::from_iter([ban.prefix.into()]).without(&all).is_empty();
        let (lifted, mut remaining): (Vec<_>, Vec<_>) = {
            let running = self.handle.bans.manual();
            running
                .values()
                .filter(|it| !it.has_expired(now) && is_met(it.prefix))
                .filter(|it| comment.is_none_or(|wanted| it.origin.comment == wanted))
                .cloned()
                .partition(is_within)
        };
        remaining.truncate(MAX_REMAINING);
        let mut automatic = view.members.bans(monotonic_time()).map_err(kernel_failure)?;
        automatic.retain(|&(_, prefix, _)| comment.is_none() && is_met(prefix));
        let lifting = Lifting { lifted_count: lifted.len() + automatic.len(), remaining };
        if !writer.validate_only {
            self.end_bans(&lifted, BanChange::Lift(Some(&writer.author)))?;
            self.handle.bans.lift(
                &view,
                automatic.into_iter().map(|it| (it.0, it.1)),
                &writer.author,
            )?;
            tracing::info!(
                author = writer.author,
                lifted = lifting.lifted_count,
                "unban {}",
                named(sources)
            );
        }
        Ok(lifting)
    }

    pub(super) fn expire_bans(&self, now: SystemTime) -> Result<(), Failure> {
        let expired = Vec::from_iter(
            self.handle.bans.manual().values().filter(|it| it.has_expired(now)).cloned(),
        );
        self.end_bans(&expired, BanChange::Expiry)
    }

    fn end_bans(&self, bans: &[Ban], change: BanChange) -> Result<(), Failure> {
        if !bans.is_empty() {
            self.store.save(&[Edit::ForgetBans(bans)])?;
        }
        for ban in bans {
            self.layers.members.remove(Members::BANNED, ban.prefix).map_err(kernel_failure)?;
            self.handle.bans.manual().remove(&ban.prefix);
            self.handle.bans.announce(ban, change);
        }
        Ok(())
    }
}
