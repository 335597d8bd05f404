//! Bans the sources of alerts, for the signatures that the policies name.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use sanitizer_dataplane::{Error, monotonic_time};
use sanitizer_ids::Alert;
use sanitizer_policy::Ban;
use tokio::sync::watch;

use super::View;

/// Clones share one state.
#[derive(Clone, Default)]
pub struct AlertBans(watch::Sender<Option<Arc<Orders>>>);

struct Orders {
    view: View,
    /// By sid, each with the index of its set.
    bans: HashMap<u32, Vec<(usize, Ban)>>,
}

impl AlertBans {
    /// From now on, does as this generation says.
    pub fn follow(&self, view: View) {
        let (ruleset, mut bans) = (&view.enforced.ruleset, HashMap::<_, Vec<_>>::new());
        for (owner, order) in &ruleset.alert_bans {
            let ban = ruleset.set_index(owner, &order.ban.set).map(|set| (set, order.ban.clone()));
            order.sids.iter().for_each(|&sid| bans.entry(sid).or_default().extend(ban.clone()));
        }
        self.0.send_replace((!bans.is_empty()).then(|| Arc::new(Orders { view, bans })));
    }

    /// A ban is in force when this returns. It waits for no commit and no disk.
    pub fn consider(&self, alert: &Alert) {
        let Some(orders) = self.0.borrow().clone() else { return };
        let bans = orders.bans.get(&alert.signature.sid).into_iter().flatten();
        for (set, ban) in bans.filter(|(_, ban)| alert.established_tcp || ban.even_if_forged) {
            // The status shows a table that is full, and a flood must not fill the log as well.
            if let Err(error) = orders.ban(*set, ban, alert.source.ip()) {
                tracing::debug!("{error}");
            }
        }
    }
}

impl Orders {
    fn ban(&self, set: usize, ban: &Ban, source: IpAddr) -> Result<(), Error> {
        let (View { enforced, members }, now) = (&self.view, monotonic_time());
        let (set, end) =
            (&enforced.ruleset.sets[set], now + Duration::from_secs(ban.seconds.into()));
        let is_longer =
            members.ban_on(set.id(), source, now)?.is_none_or(|(_, running)| running < end);
        if is_longer && !self.view.spares(&set.owner, source)? {
            members.ban(set.id(), source, end)?;
        }
        Ok(())
    }
}
