//! Which events a reader wants.

use ipnet::IpNet;

use super::entry::Entry;
use super::position::Lane;

pub const ALERT: &str = "alert";

/// An event must fit one item of each list that is not empty.
#[derive(Default)]
pub struct Filter {
    pub types: Vec<&'static str>,
    /// For the source or the destination.
    pub addresses: Vec<IpNet>,
    /// Only alerts have one.
    pub sids: Vec<u32>,
    pub interfaces: Vec<String>,
}

impl Filter {
    pub fn alerts() -> Self {
        Self { types: vec![ALERT], ..Self::default() }
    }

    /// Whether an event of this lane can fit.
    pub(super) fn covers(&self, lane: Lane) -> bool {
        match lane {
            Lane::Alerts => allows(&self.types, |name| *name == ALERT),
            Lane::Records => self.sids.is_empty() && allows(&self.types, |name| *name != ALERT),
        }
    }

    /// For an entry of a lane that it covers.
    pub(super) fn fits(&self, entry: &Entry) -> bool {
        let header = entry.header();
        let is_end = |net: &IpNet| header.ends.iter().flatten().any(|end| net.contains(&end.ip()));
        allows(&self.types, |name| *name == header.type_name)
            && allows(&self.addresses, is_end)
            && allows(&self.sids, |sid| *sid == header.sid)
            && allows(&self.interfaces, |name| name == header.interface)
    }
}

fn allows<T>(list: &[T], fits: impl FnMut(&T) -> bool) -> bool {
    list.is_empty() || list.iter().any(fits)
}
