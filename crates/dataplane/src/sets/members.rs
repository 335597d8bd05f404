//! The entries of sets that come and go without a new generation: those added, and bans.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::mem::offset_of;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use ipnet::IpNet;
use libbpf_rs::{ErrorKind, MapCore, MapFlags, MapHandle};
use nix::time::{ClockId, clock_gettime};
use parking_lot::{Mutex, MutexGuard};
use sanitizer_abi::ReprC;
use sanitizer_abi::limits::{ADDED_ROOM, KEPT_ADDED, MAX_ADDED};
use sanitizer_abi::sets::{
    BanCause, Member, PART_MASK, SET_OF_BROADCASTS, SET_OF_OWN_SUBNETS, SLOT_BANNED, SLOT_OWN,
    SLOT_SPARED, SetHeader,
};
use sanitizer_abi::tables::{Header, STAGE_BANS};
use sanitizer_compiler::{member, prefix_of, source_sizes};
use sanitizer_policy::Ruleset;
use sanitizer_policy::sets::SetId;
use sanitizer_policy::source::subnet_of;

use super::bans::{AutomaticBan, BanTable};
use crate::error::{Doing, Error};
use crate::host::{broadcasts, gateways::gateways};
use crate::mapped::Memory;

const FOREVER: Duration = Duration::from_nanos(u64::MAX);

/// The time on the clock by which entries leave. A test runner has its own.
pub fn monotonic_time() -> Duration {
    clock_gettime(ClockId::CLOCK_MONOTONIC).expect("every Linux has this clock").into()
}

/// The id of one of the sets that describe the host.
pub(super) const fn host_set(slot: u32) -> SetId {
    SetId(slot as u64 * (PART_MASK + 1))
}

/// The addresses around the host that a policy has a use for.
#[derive(Default)]
pub struct Surroundings {
    pub gateways: Vec<IpAddr>,
    pub broadcasts: Vec<IpAddr>,
}

impl Surroundings {
    pub fn for_policy(ruleset: &Ruleset) -> Result<Self, Error> {
        Ok(Self {
            gateways: ruleset.bans().then(gateways).transpose()?.unwrap_or_default(),
            broadcasts: ruleset.rejects().then(broadcasts).transpose()?.unwrap_or_default(),
        })
    }
}

/// Any thread may use it.
pub struct Members {
    added: Arc<MapHandle>,
    bans: BanTable,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// How many added entries there are of each set, part and size.
    added_sizes: BTreeMap<(u64, u64), usize>,
    /// The sizes that bans may have, for each set and part. The kernel bans without telling.
    banned_sizes: HashMap<u64, u64>,
    /// The start of each table, by slot.
    headers: BTreeMap<u32, (SetId, Memory)>,
    /// The header of the generation in force, and during a swap that of the next.
    generations: Vec<Memory>,
    /// What the sets that describe the host hold.
    host: BTreeSet<(u32, IpNet)>,
}

impl State {
    /// Tells a set's tables which sizes to ask about.
    fn publish(&self, set: u64) {
        let id = SetId(set & !PART_MASK);
        let parts = [0, 1, 2].map(|part| id.0 | part);
        let added = parts.map(|part| {
            self.added_sizes
                .range((part, 0)..=(part, u64::MAX))
                .map(|((_, size), _)| size)
                .sum::<u64>()
        });
        let banned = parts.map(|part| self.banned_sizes.get(&part).copied().unwrap_or(0));
        for (_, header) in self.headers.values().filter(|(own, _)| *own == id) {
            header.write(offset_of!(SetHeader, added_sizes), &added);
            header.write(offset_of!(SetHeader, banned_sizes), &banned);
        }
        for header in self.generations.iter().filter(|_| id == Members::BANNED) {
            let stages = header.half_word(offset_of!(Header, stages));
            let stage = if added == [0; 3] { 0 } else { STAGE_BANS };
            stages.store(stages.load(Relaxed) & !STAGE_BANS | stage, Relaxed);
        }
    }

    fn expect_ban(&mut self, like: &Member) {
        let sizes = self.banned_sizes.entry(like.set).or_default();
        if *sizes & like.size == 0 {
            *sizes |= like.size;
            self.publish(like.set);
        }
    }
}

impl Members {
    /// The set whose added entries are dropped ahead of every rule.
    pub const BANNED: SetId = host_set(SLOT_BANNED);

    /// The bans may be those of an earlier program.
    pub(super) fn new(added: Arc<MapHandle>, bans: BanTable) -> Result<Self, Error> {
        let members = Self { added, bans, state: Mutex::default() };
        members.bans.ends()?.for_each(|(ban, _)| members.state().expect_ban(&ban));
        Ok(members)
    }

    /// Tells the generation that `swap` puts in force whether [`Self::BANNED`] has entries.
    pub(crate) fn follow(
        &self,
        header: Memory,
        swap: impl FnOnce() -> Result<(), Error>,
    ) -> Result<(), Error> {
        {
            let mut state = self.state();
            state.generations.push(header);
            state.publish(Self::BANNED.0);
        }
        swap()?;
        let generations = &mut self.state().generations;
        generations.drain(..generations.len() - 1);
        Ok(())
    }

    /// Adds a prefix of length 1 or more until a time, or for good; or changes its time.
    pub fn add(&self, set: SetId, prefix: IpNet, until: Option<Duration>) -> Result<(), Error> {
        let (member, mut state) = (member(set, prefix), self.state());
        let is_new = leaves_at(&self.added, &member)?.is_none();
        put(&self.added, &member, until.unwrap_or(FOREVER)).doing("add an entry to a set")?;
        let count = state.added_sizes.entry((member.set, member.size)).or_default();
        *count += usize::from(is_new);
        if *count == 1 {
            state.publish(member.set);
        }
        Ok(())
    }

    pub fn remove(&self, set: SetId, prefix: IpNet) -> Result<(), Error> {
        let (member, mut state) = (member(set, prefix), self.state());
        let size = (member.set, member.size);
        if take(&self.added, &member)?.is_some()
            && let Some(count) = state.added_sizes.get_mut(&size)
        {
            *count -= 1;
            if *count == 0 {
                state.added_sizes.remove(&size);
                state.publish(member.set);
            }
        }
        Ok(())
    }

    /// Says which addresses are the host's. Bans spare them, and the gateways.
    pub fn set_host(&self, own: &[IpNet], around: &Surroundings) -> Result<(), Error> {
        let subnets = own.iter().filter_map(|&net| Some((SET_OF_OWN_SUBNETS, subnet_of(net)?)));
        // No member is all of a family, but its halves are.
        let own = own.iter().flat_map(|net| net.subnets(net.prefix_len().max(1))).flatten();
        let own = own.flat_map(|net| [(SLOT_OWN, net), (SLOT_SPARED, net)]);
        let gateways = around.gateways.iter().map(|&gateway| (SLOT_SPARED, gateway.into()));
        let broadcasts = around.broadcasts.iter().map(|&it| (SET_OF_BROADCASTS, it.into()));
        let all = own.chain(gateways).chain(subnets).chain(broadcasts);
        let new: BTreeSet<_> = all.take(ADDED_ROOM - MAX_ADDED - KEPT_ADDED).collect();
        let old = self.state().host.clone();
        old.difference(&new).try_for_each(|&(slot, net)| self.remove(host_set(slot), net))?;
        new.difference(&old).try_for_each(|&(slot, net)| self.add(host_set(slot), net, None))?;
        self.state().host = new;
        Ok(())
    }

    /// Whether it is the host's own address, or a gateway's.
    pub fn is_spared(&self, address: IpAddr) -> Result<bool, Error> {
        Ok(self.added_entry(host_set(SLOT_SPARED), address, Duration::ZERO)?.is_some())
    }

    /// Whether the host has an address in the same IPv6 subnet.
    pub fn is_neighbour(&self, address: IpAddr) -> bool {
        subnet_of(address.into())
            .is_some_and(|it| self.state().host.contains(&(SET_OF_OWN_SUBNETS, it)))
    }

    /// The longest added prefix that holds an address at a time, and its end if it has one.
    pub fn added_entry(
        &self,
        set: SetId,
        address: IpAddr,
        now: Duration,
    ) -> Result<Option<(IpNet, Option<Duration>)>, Error> {
        let state = self.state();
        let is_in_use =
            |member: &Member| state.added_sizes.contains_key(&(member.set, member.size));
        let found = search(&self.added, set, address, now, is_in_use)?;
        Ok(found.map(|(prefix, end)| (prefix, (end < FOREVER).then_some(end))))
    }

    /// Likewise for bans, with its end. This does not ask whether the address is spared.
    pub fn ban_on(
        &self,
        set: SetId,
        address: IpAddr,
        now: Duration,
    ) -> Result<Option<(IpNet, Duration)>, Error> {
        let state = self.state();
        let sizes = |member: &Member| state.banned_sizes.get(&member.set).copied().unwrap_or(0);
        search(&self.bans.ends, set, address, now, |member| sizes(member) & member.size != 0)
    }

    /// Bans a prefix until a time. With no cause, a running ban keeps its own.
    pub fn ban(
        &self,
        set: SetId,
        prefix: IpNet,
        until: Duration,
        cause: Option<BanCause>,
    ) -> Result<(), Error> {
        let member = member(set, prefix);
        self.state().expect_ban(&member);
        self.bans.put(&member, until, cause)
    }

    /// The bans that are running at a time, each with its end.
    pub fn bans(&self, now: Duration) -> Result<Vec<(SetId, IpNet, Duration)>, Error> {
        let running = self.bans.ends()?.filter(|(_, end)| *end > now);
        let described = running
            .filter_map(|(ban, end)| prefix_of(&ban).map(|(set, prefix)| (set, prefix, end)));
        Ok(described.collect())
    }

    pub fn lift_ban(&self, set: SetId, prefix: IpNet) {
        self.bans.lift(&member(set, prefix));
    }

    /// Changes whenever a ban is made or lifted.
    pub fn ban_serial(&self) -> u32 {
        self.bans.serial().load(Relaxed)
    }

    /// Frees the room of the bans that have ended. Returns those, and all that are running.
    pub fn sweep_bans(&self, now: Duration) -> Result<Vec<AutomaticBan>, Error> {
        self.bans.sweep(now)
    }

    pub(super) fn expect_bans(&self, ruleset: &Ruleset) {
        for owned in &ruleset.rules {
            if let Some((limit, ban)) = owned.rule.limit.as_ref().zip(owned.rule.ban()) {
                let sizes = source_sizes(SetId::of(&owned.owner, &ban.set), limit);
                sizes.iter().for_each(|like| self.state().expect_ban(like));
            }
        }
    }

    pub(super) fn add_header(&self, slot: u32, set: SetId, header: Memory) {
        let mut state = self.state();
        state.headers.insert(slot, (set, header));
        state.publish(set.0);
    }

    pub(super) fn remove_header(&self, slot: u32) {
        self.state().headers.remove(&slot);
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }
}

fn search(
    map: &MapHandle,
    set: SetId,
    address: IpAddr,
    now: Duration,
    is_in_use: impl Fn(&Member) -> bool,
) -> Result<Option<(IpNet, Duration)>, Error> {
    for length in (1..=IpNet::from(address).prefix_len()).rev() {
        let prefix = IpNet::new_assert(address, length).trunc();
        let member = member(set, prefix);
        if is_in_use(&member)
            && let Some(end) = leaves_at(map, &member)?.filter(|&end| end > now)
        {
            return Ok(Some((prefix, end)));
        }
    }
    Ok(None)
}

fn time_in(value: Vec<u8>) -> Duration {
    Duration::from_nanos(u64::read(&value))
}

fn leaves_at(map: &MapHandle, member: &Member) -> Result<Option<Duration>, Error> {
    Ok(map.lookup(&member.to_bytes(), MapFlags::ANY).doing("look into a set")?.map(time_in))
}

pub(super) fn put(map: &MapHandle, member: &Member, until: Duration) -> libbpf_rs::Result<()> {
    let until = u64::try_from(until.as_nanos()).unwrap_or(u64::MAX);
    map.update(&member.to_bytes(), &until.to_ne_bytes(), MapFlags::ANY)
}

pub(super) fn take(map: &MapHandle, member: &Member) -> Result<Option<Duration>, Error> {
    match map.lookup_and_delete(&member.to_bytes()) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        taken => Ok(taken.doing("take an entry out of a set")?.map(time_in)),
    }
}
