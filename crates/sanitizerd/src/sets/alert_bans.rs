//! Bans the sources of alerts, for the signatures that the policies name.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use sanitizer_abi::sets::BanCause;
use sanitizer_dataplane::Error;
use sanitizer_ids::Event;
use sanitizer_policy::{AlertBan, Ruleset};
use tokio::sync::watch;

use super::{Contents, View};

/// The `alert_bans` of the generation in force. Clones share one state.
#[derive(Clone, Default)]
pub struct AlertBans(watch::Sender<Option<Arc<(Orders, View)>>>);

impl AlertBans {
    /// From now on, does as this generation says.
    pub fn follow(&self, view: View) {
        let orders = Orders::of(&view.enforced.ruleset);
        self.0.send_replace((!orders.0.is_empty()).then(|| Arc::new((orders, view))));
    }

    /// A ban is in force when this returns. It waits for no commit and no disk.
    pub fn consider(&self, event: &Event) {
        let current = self.0.borrow().clone();
        if let Some((orders, view)) = current.as_deref() {
            orders.carry_out(&view.contents(), event);
        }
    }
}

/// A ruleset's bans by sid, each with the index of its set.
pub struct Orders(HashMap<u32, Vec<(usize, Arc<AlertBan>)>>);

impl Orders {
    pub fn of(ruleset: &Ruleset) -> Self {
        let mut bans = HashMap::<_, Vec<_>>::new();
        for (owner, order) in &ruleset.alert_bans {
            let set = ruleset.set_index(owner, &order.ban.set);
            let ban = set.map(|set| (set, Arc::new(order.clone())));
            order.sids.iter().for_each(|&sid| bans.entry(sid).or_default().extend(ban.clone()));
        }
        Self(bans)
    }

    /// `sets` are those of the same ruleset.
    pub fn carry_out(&self, sets: &Contents, event: &Event) {
        let Some(alert) = event.alert() else { return };
        let bans = self.0.get(&alert.signature.sid).into_iter().flatten();
        for (set, order) in bans.filter(|(_, it)| alert.established_tcp || it.ban.even_if_forged) {
            // The status shows a table that is full, and a flood must not fill the log as well.
            if let Err(error) = impose(sets, *set, order, alert.signature.sid, event.source.ip()) {
                tracing::debug!("{error}");
            }
        }
    }
}

fn impose(
    sets: &Contents,
    set: usize,
    order: &AlertBan,
    sid: u32,
    source: IpAddr,
) -> Result<(), Error> {
    let set = &sets.ruleset.sets[set];
    let end = sets.now + Duration::from_secs(order.ban.seconds.into());
    let prefix = order.source_prefix(source, sets.members.is_neighbour(source));
    let running = sets.members.ban_on(set.id(), prefix.addr(), sets.now)?;
    let is_covered =
        running.is_some_and(|(banned, until)| banned.contains(&prefix) && until >= end);
    if !is_covered && !sets.spares(&set.owner, source)? {
        let is_new = running.is_none_or(|(banned, _)| banned != prefix);
        let cause = BanCause { start: sets.now.as_nanos() as u64, sid, ..BanCause::default() };
        sets.members.ban(set.id(), prefix, end, is_new.then_some(cause))?;
    }
    Ok(())
}
