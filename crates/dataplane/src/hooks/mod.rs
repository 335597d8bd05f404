//! Keeps the programs on the devices that the named interfaces need, as those come and go.

pub(crate) mod alterations;
mod choice;
mod classic;
mod inlets;
pub mod layout;
pub(crate) mod link;
mod needs;
mod pinned;
mod site;
pub(crate) mod tc;

use std::collections::{BTreeMap, BTreeSet};

use sanitizer_abi::Named;
use sanitizer_abi::inlets::{INLET_DEFERS_SENT, Inlet};
use sanitizer_policy::Direction;

use crate::error::{Doing, Error};
use crate::host::{self, Interface, Snapshot, bound_sockets};
use crate::interface_counters::Slots;
use crate::mode::Mode;
use crate::pins::Pins;
use crate::program::Program;
use alterations::Alteration;
use inlets::Inlets;
use layout::{Layout, Post, Uses, Way};
use link::Link;
pub(crate) use needs::Needs;
use site::{Kit, Order, Site};

/// What is asked of a named interface.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Wish {
    /// With none, the best that each device allows.
    pub mode: Option<Mode>,
    pub is_mirror: bool,
    /// The IDS can drop what it sends.
    pub is_inline: bool,
    /// User space takes some of its packets, and returns them.
    pub holds_packets: bool,
    /// The host may not have set it up yet.
    pub is_at_boot: bool,
}

/// How a named interface is filtered.
#[derive(Debug, Default)]
pub struct Attachment {
    /// The latest of its members' modes, or its own. `None` if some of its packets meet no hook.
    pub mode: Option<Mode>,
    /// Why that is not native mode, if it was not asked for.
    pub note: Option<String>,
    /// The devices' names.
    pub hooks: Vec<(String, Mode)>,
    /// By the name of the check.
    pub problems: BTreeMap<&'static str, String>,
}

/// A device with a hook, as user space has to know it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hooked {
    pub device: Interface,
    pub mode: Mode,
    /// Whether AF_XDP sockets can take its packets.
    pub can_redirect: bool,
    /// Whether it sends fragments to user space, and takes their datagrams back.
    pub reassembles: bool,
    /// The index of the device whose hook handles what leaves by it: itself, or its bond.
    pub sends_by: u32,
    /// The interface that its packets belong to.
    pub named: Interface,
    /// The indexes that its packets go by, each with its interface. A named VLAN device adds one.
    pub routes: Vec<(u32, Interface)>,
}

pub struct Hooks {
    kit: Kit,
    pins: Option<Pins>,
    inlets: Inlets,
    slots: Slots,
    host: Snapshot,
    wishes: BTreeMap<String, Wish>,
    needs: Needs,
    layout: Layout,
    /// By the device's index.
    sites: BTreeMap<u32, Site>,
    /// What concerns every interface, by the name of the check.
    problems: BTreeMap<&'static str, Error>,
    has_news: bool,
}

impl Hooks {
    pub(crate) fn new(program: &Program) -> Result<Self, Error> {
        let xdp = program.xdp.try_clone().doing("keep the program open")?;
        Ok(Self {
            kit: Kit { xdp, steering: program.steering.clone() },
            pins: None,
            inlets: Inlets::new(program.inlets.clone(), program.steering.clone()),
            slots: Slots::new(program.counters.clone(), program.slot_owners.clone()),
            host: Snapshot::default(),
            wishes: BTreeMap::new(),
            needs: Needs::default(),
            layout: Layout::default(),
            sites: BTreeMap::new(),
            problems: BTreeMap::new(),
            has_news: false,
        })
    }

    pub(crate) fn pin_in(&mut self, pins: Pins) {
        self.pins = Some(pins);
    }

    pub fn pins(&self) -> Option<&Pins> {
        self.pins.as_ref()
    }

    pub(crate) fn slots(&self) -> &Slots {
        &self.slots
    }

    /// The host as the hooks were last arranged for it.
    pub fn host(&self) -> &Snapshot {
        &self.host
    }

    /// Has the hooks serve these interfaces and no others. Returns whether a device has got its first.
    pub(crate) fn serve(&mut self, host: Snapshot, wishes: BTreeMap<String, Wish>) -> bool {
        let before: BTreeSet<_> = self.sites.keys().copied().collect();
        (self.host, self.wishes) = (host, wishes);
        self.arrange();
        self.sites.keys().any(|index| !before.contains(index))
    }

    /// Fails if a device cannot have a hook that no earlier policy has needed.
    pub(crate) fn serve_policy(&mut self, needs: Needs) -> Result<(), Error> {
        if needs == self.needs {
            return Ok(());
        }
        let before = std::mem::replace(&mut self.needs, needs);
        if self.wishes.is_empty() {
            return Ok(());
        }
        self.arrange();
        let new = [
            (self.needs.tracks && !before.tracks, "tracking"),
            (self.needs.filters_sent && !before.filters_sent, "tracking"),
            (self.needs.reassembles && !before.reassembles, "reassembly"),
        ];
        let checks = Vec::from_iter(new.into_iter().filter(|it| it.0).map(|(_, check)| check));
        let Some(failure) = self.take_problem(|_| true, &checks) else { return Ok(()) };
        self.needs = before;
        self.arrange();
        Err(failure)
    }

    /// Whether the hooks have been arranged since this was last asked, as for a commit.
    pub fn take_news(&mut self) -> bool {
        std::mem::take(&mut self.has_news)
    }

    fn arrange(&mut self) {
        self.has_news = true;
        self.problems.clear();
        let listening = match self.needs.has_syn_cookies && self.has_stacked_devices() {
            true => bound_sockets::devices_with_listeners().doing("list the listening sockets"),
            false => Ok(BTreeSet::new()),
        };
        let listening = self.reported("bound_sockets", listening);
        let [in_rules, in_sent_rules] =
            [Direction::In, Direction::Out].map(|way| self.needs.told_apart(&self.host, way));
        let uses = Uses { in_rules, in_sent_rules, listening };
        self.layout = Layout::of(&self.host, self.wishes.keys(), &uses);

        // These go first, since another device may have been given the name.
        let host = self.host.clone();
        self.clear_sites(|index, site| host.at(index).is_none_or(|now| now.name != site.name));
        let approached = self.table().and_then(|table| self.inlets.approach(&table));
        self.reported("inlets", approached);

        // From the top down: a hook above catches what those below do not yet.
        let mut posts: Vec<_> = self.layout.posts.values().collect();
        posts.sort_by_cached_key(|post| host.with_uppers(&post.device).len());
        for post in posts {
            let order = Order { post, wish: self.wish_of(post), needs: &self.needs };
            let pins = || self.pins.as_ref().map(|pins| pins.device(&post.device.name));
            let site = self.sites.entry(post.device.index);
            site.or_insert_with(|| Site::new(&self.kit, &order, pins())).arrange(&self.kit, &order);
        }

        let written = self.table().and_then(|table| self.inlets.write(table));
        self.reported("inlets", written);
        let posts: BTreeSet<_> = self.layout.posts.keys().copied().collect();
        self.clear_sites(|index, _| !posts.contains(&index));
    }

    fn reported<T: Default>(&mut self, check: &'static str, outcome: Result<T, Error>) -> T {
        outcome.map_err(|error| self.problems.insert(check, error)).unwrap_or_default()
    }

    /// Whether a device lies over or under a named one.
    pub(crate) fn has_stacked_devices(&self) -> bool {
        let mut named = self.wishes.keys().filter_map(|name| self.host.interface(name).ok());
        named.any(|it| self.host.with_uppers(it).len() + self.host.with_members(it).len() > 2)
    }

    /// A device also takes the packets of the named VLAN devices above it.
    fn wish_of(&self, post: &Post) -> Wish {
        let wish = |index| self.host.at(index).map(|it| self.wishes[&it.name]).unwrap_or_default();
        let mut inlets = self.layout.inlets_of(post.device.index);
        Wish { holds_packets: inlets.any(|it| wish(it.named).holds_packets), ..wish(post.named) }
    }

    /// The layout's inlets, as far as the hooks that are there allow them.
    fn table(&mut self) -> Result<BTreeMap<Way, Inlet>, Error> {
        let mode = |device| self.sites.get(&device).and_then(Site::mode);
        let mut uppers = self.layout.posts.values().filter(|post| post.is_above_others);
        let lacks_an_upper = uppers.any(|post| mode(post.device.index).is_none());
        let filters_sent =
            |it: &&Interface| self.sites.get(&it.index).is_some_and(Site::filters_sent);
        let mut table = self.layout.inlets.clone();
        for (way, inlet) in &mut table {
            inlet.slot = self.host.at(inlet.named).map_or(Ok(0), |it| self.slots.take(&it.name))?;
            if lacks_an_upper {
                inlet.left_to = 0;
            }
            if let Some(post) = self.layout.posts.get(&way.device) {
                let order = Order { post, wish: self.wish_of(post), needs: &self.needs };
                inlet.flags |= self.sites.get(&way.device).map_or(0, |site| site.flags(&order));
                if post.defers_sent && self.host.with_members(&post.device).iter().all(filters_sent)
                {
                    inlet.flags |= INLET_DEFERS_SENT;
                }
            }
        }
        Ok(table)
    }

    fn clear_sites(&mut self, is_chosen: impl Fn(u32, &Site) -> bool) {
        self.sites.retain(|&index, site| {
            let goes = is_chosen(index, site);
            if goes {
                site.clear().unwrap_or_else(|error| tracing::warn!("{error}"));
            }
            !goes
        });
    }

    /// Takes the hooks off all devices that no earlier daemon had hooked, after a start that fails.
    pub fn take_back(&mut self) {
        // The hooks that stay must leave nothing to those that go.
        let withdrawn = self.inlets.approach(&BTreeMap::new());
        withdrawn.unwrap_or_else(|error| tracing::warn!("{error}"));
        self.clear_sites(|_, site| !site.is_inherited);
    }

    /// Lets go of what earlier daemons have left and no interface needs. Returns the devices.
    pub fn clear_leftovers(&mut self) -> Result<Vec<String>, Error> {
        self.slots.keep(|name| self.wishes.contains_key(name));
        let Some(pins) = &self.pins else { return Ok(Vec::new()) };
        let mut names = pins.interfaces()?;
        names.retain(|name| self.sites.values().all(|site| site.name != *name));
        names.iter().try_for_each(|name| pins.detach(name))?;
        if !names.is_empty() {
            // What looked like another's program may have been ours, on a device that was renamed.
            self.sites.values_mut().for_each(|site| site.yielded_to = None);
        }
        let alterations = &self.kit.steering.alterations;
        for device in alterations.devices().into_iter().filter(|it| !self.sites.contains_key(it)) {
            alterations.undo(device, Alteration::ALL);
        }
        Ok(names)
    }

    /// Finds what would keep an interface from a mode, short of trying.
    pub fn check(
        &self,
        host: &Snapshot,
        named: &Interface,
        mode: Option<Mode>,
    ) -> Result<(), Error> {
        if mode.is_none_or(|mode| mode == Mode::Tc) {
            return Ok(());
        }
        let is_own = |device: &Interface| {
            let pinned = self.pins.as_ref().and_then(|it| Link::open(&it.device(&device.name).xdp));
            pinned.is_some_and(|link| link.is_on(device.index))
                || self
                    .sites
                    .get(&device.index)
                    .and_then(Site::mode)
                    .is_some_and(|it| it != Mode::Tc)
        };
        let layout = Layout::of(host, [&named.name].into_iter(), &Uses::default());
        let mut lowest = layout.posts.values().filter(|post| !post.is_above_others);
        lowest.try_for_each(|Post { device, .. }| {
            choice::check_xdp(device, device.xdp_program.filter(|_| !is_own(device)))
        })
    }

    /// Why an interface is not filtered as was asked, if it is not. The next arranging finds it again.
    pub fn take_refusal(&mut self, name: &str) -> Option<Error> {
        let posts = self.layout.posts_of(&self.host, self.host.interface(name).ok()?);
        let devices: Vec<_> = posts.iter().map(|post| post.device.index).collect();
        let refusal = self.take_problem(|it| devices.contains(&it), &["hook", "mode", "tracking"]);
        refusal.or_else(|| self.problems.remove("inlets"))
    }

    /// A device that has just vanished has none.
    fn take_problem(&mut self, is_chosen: impl Fn(u32) -> bool, checks: &[&str]) -> Option<Error> {
        let sites = self.sites.iter_mut().filter(|(index, _)| is_chosen(**index));
        sites
            .filter(|(index, _)| host::name_of(**index).is_some())
            .find_map(|(_, site)| checks.iter().find_map(|check| site.problems.remove(*check)))
    }

    /// `None` if the interface is not served, or does not exist.
    pub fn attachment(&self, name: &str) -> Option<Attachment> {
        let named = self.host.interface(name).ok().filter(|_| self.wishes.contains_key(name))?;
        let posts = self.layout.posts_of(&self.host, named);
        let sites =
            posts.iter().filter_map(|&post| Some((post, self.sites.get(&post.device.index)?)));
        let sites: Vec<_> = sites.collect();

        let has_lowest = sites.iter().any(|(post, _)| !post.is_above_others);
        let lowest = sites.iter().filter(|(post, _)| !has_lowest || !post.is_above_others);
        let (_, latest) =
            lowest.max_by_key(|(_, it)| (it.mode().is_none(), it.mode(), it.note.is_some()))?;
        let of_member = |note| match latest.name == name {
            true => note,
            false => format!("{}: {note}", latest.name),
        };

        let bound = sites.iter().find(|(post, _)| post.has_bound_listener).map(|(_, site)| {
            format!(
                "what is sent to {} is filtered at tc, where its listener can be found",
                site.name
            )
        });

        let own = sites.iter().flat_map(|(_, site)| &site.problems).chain(&self.problems);
        let flaws = self.layout.flaws.iter().filter(|flaw| flaw.interface == name);
        let problems = (own.map(|(&check, error)| (check, error.to_string())))
            .chain(flaws.map(|flaw| (flaw.check, format!("{}; {}", flaw.message, flaw.fix))));
        Some(Attachment {
            mode: latest.mode(),
            note: latest.note.clone().map(of_member).or(bound),
            hooks: sites.iter().filter_map(|(_, it)| Some((it.name.clone(), it.mode()?))).collect(),
            problems: problems.collect(),
        })
    }

    /// Whether a rule on this interface could match nothing, although others are filtered.
    pub fn leaves_out(&self, name: &str) -> bool {
        let is_hooked = |it: &&Interface| self.layout.posts.contains_key(&it.index);
        let is_left_out = |it| !self.host.with_members(it).iter().any(is_hooked);
        !self.layout.posts.is_empty() && self.host.interface(name).is_ok_and(is_left_out)
    }

    /// Whether all of a device's packets meet some hook.
    pub fn covers(&self, device: &Interface) -> bool {
        self.layout.inlets.contains_key(&Way::whole(device.index))
    }

    pub fn hooked(&self) -> Vec<Hooked> {
        let hooked = |post: &Post| {
            let site = self.sites.get(&post.device.index)?;
            let inlets = self.layout.inlets_of(post.device.index);
            let routes: BTreeMap<_, _> = inlets.map(|it| (it.interface, it.named)).collect();
            let route = |(index, named)| Some((index, self.host.at(named)?.clone()));
            let mut masters = std::iter::successors(Some(&post.device), |it| self.host.master(it));
            let sender =
                masters.find(|it| self.layout.posts.get(&it.index).is_some_and(|it| it.sends));
            Some(Hooked {
                reassembles: self.needs.reassembles && site.takes_datagrams(),
                sends_by: sender.unwrap_or(&post.device).index,
                device: post.device.clone(),
                mode: site.mode()?,
                can_redirect: site.can_redirect(),
                named: self.host.at(post.named)?.clone(),
                routes: routes.into_iter().filter_map(route).collect(),
            })
        };
        self.layout.posts.values().filter_map(hooked).collect()
    }
}
