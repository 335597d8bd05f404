//! The kernel's table of the bans that limits and alerts impose, and of their causes.

use std::collections::HashMap;
use std::mem::offset_of;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use ipnet::IpNet;
use libbpf_rs::{MapCore, MapFlags, MapHandle};
use sanitizer_abi::ReprC;
use sanitizer_abi::limits::MAX_BANS;
use sanitizer_abi::sets::{BanCause, Member};
use sanitizer_abi::steering::Switches;
use sanitizer_compiler::prefix_of;
use sanitizer_policy::sets::SetId;

use super::members::{put, take};
use crate::error::{Doing, Error};
use crate::mapped::Memory;

/// Its times are on the kernel program's clock.
#[derive(Clone, Copy, Debug)]
pub struct AutomaticBan {
    pub set: SetId,
    pub prefix: IpNet,
    /// Zero once it has been lifted.
    pub end: Duration,
    /// All zeros for a ban of a version that kept no causes.
    pub cause: BanCause,
}

pub(crate) struct BanTable {
    pub(super) ends: Arc<MapHandle>,
    causes: Arc<MapHandle>,
    switches: Memory,
}

impl BanTable {
    pub fn new(
        ends: Arc<MapHandle>,
        causes: Arc<MapHandle>,
        switches: &MapHandle,
    ) -> Result<Self, Error> {
        Ok(Self { ends, causes, switches: Memory::of(switches)? })
    }

    pub(super) fn serial(&self) -> &AtomicU32 {
        self.switches.half_word(offset_of!(Switches, ban_serial))
    }

    /// With no cause, it keeps the one that it has.
    pub(super) fn put(
        &self,
        member: &Member,
        end: Duration,
        cause: Option<BanCause>,
    ) -> Result<(), Error> {
        let key = member.to_bytes();
        cause.inspect(|cause| _ = self.causes.update(&key, &cause.to_bytes(), MapFlags::ANY));
        put(&self.ends, member, end)
            .inspect_err(|_| _ = self.causes.delete(&key))
            .doing("ban an address")?;
        self.serial().fetch_add(1, Relaxed);
        Ok(())
    }

    /// It stays in the table until the next sweep, which tells of it.
    pub(super) fn lift(&self, member: &Member) {
        _ = self.ends.update(&member.to_bytes(), &0u64.to_ne_bytes(), MapFlags::EXIST);
        self.serial().fetch_add(1, Relaxed);
    }

    /// Those that have ended too.
    pub(super) fn ends(&self) -> Result<impl Iterator<Item = (Member, Duration)>, Error> {
        Ok(all_of(&self.ends)?.into_iter().map(|(member, end)| (member, Duration::from_nanos(end))))
    }

    /// Returns every ban, takes out those that have ended, and marks the others as reported.
    pub(super) fn sweep(&self, now: Duration) -> Result<Vec<AutomaticBan>, Error> {
        let (ends, mut all) = (self.ends()?, Vec::new());
        let causes = HashMap::<_, BanCause>::from_iter(all_of(&self.causes)?);
        for (member, end) in ends {
            let (key, cause) =
                (member.to_bytes(), causes.get(&member).copied().unwrap_or_default());
            if end <= now {
                self.remove_ended(&member, now)?;
            } else if cause.is_reported == 0 {
                _ = self.causes.update(
                    &key,
                    &BanCause { is_reported: 1, ..cause }.to_bytes(),
                    MapFlags::ANY,
                );
            }
            all.extend(prefix_of(&member).map(|(set, prefix)| AutomaticBan {
                set,
                prefix,
                end,
                cause,
            }));
        }
        Ok(all)
    }

    /// The kernel may have banned the source again meanwhile.
    fn remove_ended(&self, member: &Member, now: Duration) -> Result<(), Error> {
        let cause = self.causes.lookup_and_delete(&member.to_bytes()).ok().flatten();
        if let Some(end) = take(&self.ends, member)?.filter(|&end| end > now) {
            cause.inspect(|cause| {
                _ = self.causes.update(&member.to_bytes(), cause, MapFlags::NO_EXIST)
            });
            _ = self.put(member, end, None);
        }
        Ok(())
    }
}

fn all_of<T: ReprC>(map: &MapHandle) -> Result<Vec<(Member, T)>, Error> {
    // One batch for all: libbpf-rs takes a short one for the last, which in a hash map it need not be.
    const BATCH: u32 = (MAX_BANS + MAX_BANS / 8) as u32;
    if map.keys().next().is_none() {
        return Ok(Vec::new());
    }
    let all = map.lookup_batch(BATCH, MapFlags::ANY, MapFlags::ANY).doing("list the bans")?;
    Ok(all.map(|(key, value)| (Member::read(&key), T::read(&value))).collect())
}
