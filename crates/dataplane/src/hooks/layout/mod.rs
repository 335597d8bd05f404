//! Works out which devices need a hook for the named interfaces, and which hook handles a packet.
//!
//! A named interface has a hook of its own, and so has each of its members. The lowest hook that
//! a packet meets handles it and marks it, and those above let it by. So a hook on a bond or a
//! bridge only catches what comes by a member that has none yet. On the way out it is the highest
//! hook that handles a packet, unless rules have to know which member it leaves by.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use sanitizer_abi::inlets::{
    INLET_DIVERTS, INLET_HAS_LOWERS, INLET_HAS_UPPERS, INLET_IS_BRIDGED, INLET_IS_MEMBER,
    INLET_IS_POINT_TO_POINT, INLET_IS_SPARED, INLET_LACKS_ETHERNET, Inlet, MARK_HANDLED,
    MARK_HANDLED_FOR_VLAN,
};
use sanitizer_abi::key::VLAN_TAGGED;

use crate::host::{Framing, Interface, Kind, Snapshot, reach};

/// A device, or some of its frames.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Way {
    pub device: u32,
    /// The outer tag's protocol and id.
    pub tag: Option<(u16, u16)>,
    pub destination: Option<[u8; 6]>,
}

impl Way {
    pub fn whole(device: u32) -> Self {
        Self { device, ..Default::default() }
    }
}

/// A device that needs a hook.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Post {
    pub device: Interface,
    /// The index of the nearest named interface: itself, or one that it is a member of.
    pub named: u32,
    /// Hooks below may have handled its packets, which only a hook at tc can tell.
    pub is_above_others: bool,
    /// A hook above has to be told what this one has handled.
    pub is_below_others: bool,
    /// No hook above handles all that the host sends or forwards by it.
    pub sends: bool,
    /// It leaves what it sends to its members.
    pub defers_sent: bool,
    /// The hook tells the frames of a device above from the rest, also by their having no tag.
    pub reads_tags: bool,
    /// A VLAN device lies above it, and a bridge does.
    pub carries_vlans: bool,
    pub is_bridged: bool,
    /// The hooks below leave it what is sent to it, for the sake of a listener.
    pub has_bound_listener: bool,
}

impl Post {
    /// Its frames are socket buffers already, which XDP would have the sender cut up, and copy.
    pub fn is_virtual_member(&self) -> bool {
        self.named != self.device.index && matches!(self.device.kind, Kind::Veth | Kind::Tap)
    }
}

/// What no layout can do, for one named interface.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Flaw {
    pub interface: String,
    pub check: &'static str,
    pub message: String,
    pub fix: String,
}

#[derive(Clone, Debug, Default)]
pub struct Layout {
    /// By index.
    pub posts: BTreeMap<u32, Post>,
    /// The inlets have no slots of counters yet.
    pub inlets: BTreeMap<Way, Inlet>,
    pub flaws: Vec<Flaw>,
}

/// What a layout depends on, beside the host and the names.
#[derive(Default)]
pub struct Uses {
    /// The interfaces that rules for received packets name, and those for sent ones.
    pub in_rules: BTreeSet<String>,
    pub in_sent_rules: BTreeSet<String>,
    /// The devices to which a listener is bound that may need SYN cookies.
    pub listening: BTreeSet<u32>,
}

impl Layout {
    /// Names that the host lacks are left out.
    pub fn of<'a>(host: &Snapshot, names: impl Iterator<Item = &'a String>, uses: &Uses) -> Self {
        let named: Vec<_> = names.filter_map(|name| host.interface(name).ok()).collect();
        let mut planner = Planner { host, uses, layout: Self::default(), spared: BTreeSet::new() };
        // One that is a member of another has fewer members, and comes later.
        let mut groups: Vec<_> = named.iter().map(|named| host.with_members(named)).collect();
        groups.sort_by_key(|group| std::cmp::Reverse(group.len()));
        for group in groups {
            group.iter().for_each(|device| planner.add_post(device, group[0].index));
        }
        host.interfaces().for_each(|device| planner.spare(device));
        for device in planner.devices().into_iter().filter(|device| device.parent.is_some()) {
            planner.divert_to(device);
        }
        uses.listening
            .iter()
            .filter_map(|&index| host.at(index))
            .for_each(|it| planner.leave_to(it));
        planner.defer_sent();
        planner.relate_posts();
        planner.cover_uppers();
        planner.check_kinds();
        planner.check_rules();
        planner.layout
    }

    /// The hooks that handle a named interface's packets, its own first.
    pub fn posts_of(&self, host: &Snapshot, named: &Interface) -> Vec<&Post> {
        let members = host.with_members(named).into_iter().map(|device| device.index);
        let others = self.inlets.iter().filter(|(_, inlet)| inlet.named == named.index);
        let mut seen = BTreeSet::new();
        let devices = members.chain(others.map(|(way, _)| way.device));
        devices.filter(|&it| seen.insert(it)).filter_map(|it| self.posts.get(&it)).collect()
    }

    /// The inlets of one device.
    pub fn inlets_of(&self, device: u32) -> impl Iterator<Item = &Inlet> {
        self.inlets.range(Way::whole(device)..Way::whole(device + 1)).map(|(_, inlet)| inlet)
    }
}

struct Planner<'a> {
    host: &'a Snapshot,
    uses: &'a Uses,
    layout: Layout,
    /// The VLAN devices whose frames the hooks below let by.
    spared: BTreeSet<u32>,
}

impl<'a> Planner<'a> {
    fn devices(&self) -> Vec<&'a Interface> {
        self.layout.posts.keys().filter_map(|&index| self.host.at(index)).collect()
    }

    fn hooked(&self, devices: &[&'a Interface]) -> Vec<&'a Interface> {
        devices.iter().copied().filter(|it| self.layout.posts.contains_key(&it.index)).collect()
    }

    fn hooked_below(&self, device: &'a Interface) -> Vec<&'a Interface> {
        let lowers = reach(device, |it| {
            let parent = self.host.parent(it).filter(|_| !self.spared.contains(&it.index));
            self.host.members(it).into_iter().chain(parent)
        });
        self.hooked(&lowers[1..])
    }

    fn inlet(&mut self, device: &Interface) -> &mut Inlet {
        self.layout.inlets.entry(Way::whole(device.index)).or_default()
    }

    fn flaw(&mut self, at: &Interface, check: &'static str, message: String, fix: String) {
        let named = self.host.at(self.layout.posts[&at.index].named).unwrap_or(at);
        self.layout.flaws.push(Flaw { interface: named.name.clone(), check, message, fix });
    }

    fn add_post(&mut self, device: &'a Interface, named: u32) {
        let host = self.host;
        let is_bridge = |it: &Interface| matches!(it.kind, Kind::Bridge { .. });
        let has_members =
            device.kind == Kind::Bond || is_bridge(device) || !host.members(device).is_empty();
        let uppers = &host.with_uppers(device)[1..];
        let post = Post {
            device: device.clone(),
            named,
            is_above_others: has_members,
            is_below_others: false,
            sends: device.index == named || host.master(device).is_some_and(is_bridge),
            defers_sent: false,
            reads_tags: false,
            has_bound_listener: false,
            carries_vlans: uppers.iter().any(|upper| tag_of(upper).is_some()),
            is_bridged: uppers.iter().copied().any(is_bridge),
        };
        self.layout.posts.insert(device.index, post);

        // The bond drops what such a member receives; after a failover, the bond's own hook has it.
        let is_left = device.is_standby && device.index != named;
        let flags = match device.framing {
            Framing::Ethernet | Framing::Loopback => 0,
            Framing::PointToPoint | Framing::Ppp => INLET_LACKS_ETHERNET | INLET_IS_POINT_TO_POINT,
            Framing::Other => INLET_LACKS_ETHERNET,
        };
        *self.inlet(device) = Inlet {
            interface: device.index,
            named,
            vlan: vlan_of(device),
            marks: if is_left { 0 } else { MARK_HANDLED },
            trusted_marks: if has_members { MARK_HANDLED } else { 0 },
            flags,
            left_to: device.master.filter(|_| is_left).unwrap_or(0),
            ..Default::default()
        };
    }

    /// The hooks at which a device's frames can be told by tag and address; or `None` if some
    /// hook below it cannot tell them.
    fn hooks_that_tell(&self, device: &'a Interface) -> Option<Vec<&'a Interface>> {
        let lowers = match self.host.parent(device) {
            Some(parent) => self.host.with_members(parent),
            None => self
                .host
                .members(device)
                .into_iter()
                .flat_map(|it| self.host.with_members(it))
                .collect(),
        };
        let is_told = match device.kind {
            Kind::Vlan { id, .. } => {
                id != 0 && lowers.iter().all(|it| it.kind != Kind::Bridge { filters_vlans: true })
            }
            Kind::Macvlan => lowers.iter().all(|it| it.ethernet_address != device.ethernet_address),
            kind => !matches!(kind, Kind::Branch { .. }),
        };
        // Below a further VLAN device or macvlan, the tag and the address are that device's.
        let hides_hooks =
            |it: &&'a Interface| it.parent.is_some() && !self.hooked_below(it).is_empty();
        (is_told && !lowers.iter().any(hides_hooks)).then(|| self.hooked(&lowers))
    }

    /// Likewise, if all frames for the device's address reach it. A bridge could send them out by a
    /// port instead, unless that address is its own in every VLAN.
    fn hooks_that_may_leave(&self, device: &'a Interface) -> Option<Vec<&'a Interface>> {
        let may_forward = |it: &&Interface| match it.kind {
            Kind::Bridge { filters_vlans } => {
                filters_vlans || it.ethernet_address != device.ethernet_address
            }
            _ => false,
        };
        self.hooks_that_tell(device)
            .filter(|_| !self.host.with_lowers(device).iter().any(may_forward))
    }

    /// Gives some frames of each of these hooks an inlet of their own.
    fn add_inlets(&mut self, hooks: &[&Interface], way: Way, change: impl Fn(Inlet) -> Inlet) {
        for hook in hooks {
            let whole = self.inlet(hook);
            if whole.left_to == 0 {
                let inlet = change(*whole);
                whole.flags |= INLET_DIVERTS;
                self.layout.inlets.insert(Way { device: hook.index, ..way }, inlet);
            }
            self.layout.posts.entry(hook.index).and_modify(|it| it.reads_tags = true);
        }
    }

    fn leave_frames(&mut self, hooks: &[&Interface], device: &Interface) {
        let way =
            Way { tag: tag_of(device), destination: Some(device.ethernet_address), device: 0 };
        self.add_inlets(hooks, way, left_to(device));
    }

    /// A VLAN device on a member takes its frames ahead of the member's bond or bridge. So they are
    /// none of that interface's, and its hooks let them by.
    fn spare(&mut self, device: &'a Interface) {
        let (Some(tag), Some(parent)) = (tag_of(device), self.host.parent(device)) else { return };
        let Some(post) = self.layout.posts.get(&parent.index) else { return };
        let (below, hooks) = (self.host.with_lowers(parent), self.host.with_members(parent));
        let is_plain_member = |it: &&Interface| {
            it.index != post.named
                && self.layout.posts.get(&it.index).is_some_and(|it| it.named == post.named)
        };
        if below.len() == hooks.len()
            && hooks.iter().all(is_plain_member)
            && !self.layout.posts.contains_key(&device.index)
            && self.hooks_that_tell(device).is_some()
        {
            self.spared.insert(device.index);
            let spared =
                |it: Inlet| Inlet { flags: it.flags | INLET_IS_SPARED, ..left_to(device)(it) };
            self.add_inlets(&hooks, Way { tag: Some(tag), ..Default::default() }, spared);
        }
    }

    /// Has the packets of a VLAN device or a macvlan go by its name, although hooks lie below it.
    fn divert_to(&mut self, device: &'a Interface) {
        let Some(&lower) = self.hooked_below(device).first() else { return };
        let hooks = match device.kind {
            Kind::Macvlan => self.hooks_that_may_leave(device),
            _ => self.hooks_that_tell(device),
        };
        let Some(hooks) = hooks else {
            let (upper, lower) = (&device.name, &lower.name);
            let message = format!(
                "{lower} cannot tell the packets for {upper}, so they meet the policy twice"
            );
            return self.flaw(device, "stacking", message, "name only one of the two".into());
        };
        if device.kind == Kind::Macvlan {
            // Its siblings' frames and its copy of a broadcast are for its own hook in any case.
            return self.leave_frames(&hooks, device);
        }
        let own = self.inlet(device);
        own.trusted_marks = MARK_HANDLED_FOR_VLAN;
        let (interface, named, marks) =
            (own.interface, own.named, MARK_HANDLED | MARK_HANDLED_FOR_VLAN);
        let way = Way { tag: tag_of(device), ..Default::default() };
        self.add_inlets(&hooks, way, |lower| Inlet { interface, named, marks, ..lower });
    }

    /// A listener that is bound to a device is found only from a hook on that device.
    fn leave_to(&mut self, device: &'a Interface) {
        let Some(&lower) = self.hooked_below(device).first() else { return };
        let is_told_apart = |it: &&Interface| {
            self.uses.in_rules.contains(&it.name)
                || self.layout.posts.get(&it.index).is_some_and(|post| post.named == it.index)
        };
        let is_hooked = self.layout.posts.contains_key(&device.index);
        let parent =
            self.host.parent(device).filter(|it| self.layout.posts.contains_key(&it.index));
        // Above its master, a packet no longer says which member it came by.
        let top = if is_hooked { Some(device) } else { parent };
        let top = top.filter(|top| !self.host.with_members(top)[1..].iter().any(is_told_apart));
        let (Some(top), Some(hooks)) = (top, self.hooks_that_may_leave(device)) else {
            let name = &device.name;
            let message =
                format!("a listener is bound to {name}, where SYN cookies cannot find it");
            let fix =
                format!("bind it to an address; or filter {name}, and name none of its members");
            return self.flaw(lower, "bound_sockets", message, fix);
        };
        if !is_hooked {
            let named = self.inlet(top).named;
            self.add_post(device, named);
            let own = self.inlet(device);
            (own.interface, own.trusted_marks) = (top.index, MARK_HANDLED);
        }
        self.layout.posts.entry(device.index).and_modify(|it| it.has_bound_listener = true);
        self.leave_frames(&hooks, device);
    }

    /// Above a member, a packet does not yet say which it will leave by.
    fn defer_sent(&mut self) {
        for device in self.devices() {
            let members = self.hooked(&self.host.with_members(device)[1..]);
            let is_told_apart = |it: &&Interface| {
                self.uses.in_sent_rules.contains(&it.name)
                    || self.layout.posts[&it.index].named == it.index
            };
            if members.iter().any(is_told_apart) {
                self.layout.posts.entry(device.index).and_modify(|it| it.defers_sent = true);
                for member in members {
                    self.layout.posts.entry(member.index).and_modify(|it| it.sends = true);
                }
            }
        }
    }

    /// What a device's inlets say of its place among the others.
    fn place_of(&self, device: &'a Interface) -> u16 {
        let posts = &self.layout.posts;
        let post = &posts[&device.index];
        let flags = [
            (post.is_below_others, INLET_HAS_UPPERS),
            (self.hooked_below(device).iter().any(|it| posts[&it.index].sends), INLET_HAS_LOWERS),
            (device.master.is_some_and(|master| posts.contains_key(&master)), INLET_IS_MEMBER),
            (post.is_bridged || matches!(device.kind, Kind::Bridge { .. }), INLET_IS_BRIDGED),
        ];
        sanitizer_abi::bits(flags)
    }

    fn relate_posts(&mut self) {
        for device in self.devices() {
            for lower in self.hooked_below(device) {
                self.layout.posts.entry(lower.index).and_modify(|it| it.is_below_others = true);
                self.layout.posts.entry(device.index).and_modify(|it| it.is_above_others = true);
            }
        }
        let places: BTreeMap<_, _> =
            self.devices().into_iter().map(|it| (it.index, self.place_of(it))).collect();
        for (way, inlet) in &mut self.layout.inlets {
            inlet.flags |= places[&way.device];
            if inlet.flags & INLET_HAS_UPPERS == 0 {
                // A mark would outlast a tunnel's header, and vouch for the packet inside.
                inlet.marks = 0;
            }
        }
    }

    fn check_kinds(&mut self) {
        for device in self.devices() {
            let (name, is_named) =
                (&device.name, self.layout.posts[&device.index].named == device.index);
            let (message, fix) = match device.kind {
                Kind::OpenVswitch if is_named => {
                    ("Open vSwitch does not show it what it switches", "name its ports")
                }
                Kind::Branch { is_passed_over: true } if self.hooked_below(device).is_empty() => (
                    "in l3s mode the kernel takes its packets past every hook on it",
                    "name its parent",
                ),
                _ => continue,
            };
            self.flaw(device, "stacking", message.into(), format!("{fix} instead of {name}"));
        }
    }

    /// A forwarded packet names the last device that it came by. One without a hook stands for the
    /// hooks below it, if all its packets have met one.
    fn cover_uppers(&mut self) {
        let uppers = self.devices().into_iter().flat_map(|it| self.host.with_uppers(it));
        let uppers: BTreeMap<_, _> = uppers.map(|it| (it.index, it)).collect();
        for upper in uppers.into_values() {
            if let Some(Inlet { interface, named, vlan, .. }) = self.cover_of(upper, 0) {
                let covered = Inlet { interface, named, vlan, ..Default::default() };
                self.layout.inlets.entry(Way::whole(upper.index)).or_insert(covered);
            }
        }
    }

    fn cover_of(&self, device: &Interface, depth: u32) -> Option<Inlet> {
        /// The kernel stacks devices no deeper.
        const MAX_DEPTH: u32 = 8;
        if self.layout.posts.contains_key(&device.index) {
            return self.layout.inlets.get(&Way::whole(device.index)).copied();
        }
        if self.spared.contains(&device.index) {
            return None;
        }
        let lowers = self.host.members(device).into_iter().chain(self.host.parent(device));
        let covers =
            lowers.map(|it| self.cover_of(it, Some(depth + 1).filter(|&it| it <= MAX_DEPTH)?));
        let cover = covers.collect::<Option<Vec<_>>>()?.pop()?;
        Some(if cover.vlan == 0 { Inlet { vlan: vlan_of(device), ..cover } } else { cover })
    }

    fn check_rules(&mut self) {
        let named = self.uses.in_rules.union(&self.uses.in_sent_rules);
        let devices = named.filter_map(|name| self.host.interface(name).ok());
        for device in devices.filter(|device| device.parent.is_some()) {
            let own = self.layout.inlets.get(&Way::whole(device.index));
            if own.is_none_or(|own| own.interface != device.index)
                && let Some(&lower) = self.hooked_below(device).first()
            {
                let (name, other) = (&device.name, &lower.name);
                let message = format!("rules name {name}, whose packets are filtered as {other}'s");
                self.flaw(
                    lower,
                    "rules",
                    message,
                    format!("filter {name} too, or match its `vlan`"),
                );
            }
        }
    }
}

fn tag_of(device: &Interface) -> Option<(u16, u16)> {
    match device.kind {
        Kind::Vlan { protocol, id } => Some((protocol, id)),
        _ => None,
    }
}

/// As in the key.
fn vlan_of(device: &Interface) -> u16 {
    tag_of(device).map_or(0, |(_, id)| VLAN_TAGGED | id)
}

fn left_to(device: &Interface) -> impl Fn(Inlet) -> Inlet {
    |inlet| Inlet { left_to: device.index, marks: 0, ..inlet }
}
