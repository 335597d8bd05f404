//! Follows packets up through random stacks of devices, as the kernel programs would.

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::*;

fn random_host(random: &mut StdRng) -> Snapshot {
    let mut devices: Vec<Interface> = Vec::new();
    for index in 1..=random.random_range(2..9) {
        let ethernet_address = [2, 0, 0, 0, 0, index as u8];
        let mut new =
            Interface { name: format!("d{index}"), index, ethernet_address, ..Default::default() };
        let is_free = |it: &Interface| it.master.is_none() && it.kind != Kind::Macvlan;
        let free: Vec<_> = devices.iter().filter(|it| is_free(it)).cloned().collect();
        match (random.random_range(0..6), free.choose(random)) {
            (0 | 1, Some(parent)) => {
                new.kind = Kind::Vlan { protocol: 0x8100, id: index as u16 };
                (new.parent, new.ethernet_address) = (Some(parent.index), parent.ethernet_address);
            }
            (2, Some(parent)) => (new.kind, new.parent) = (Kind::Macvlan, Some(parent.index)),
            (3 | 4, _) => {
                new.kind =
                    *[Kind::Bond, Kind::Bridge { filters_vlans: false }].choose(random).unwrap();
                for member in devices.iter_mut().filter(|it| is_free(it)) {
                    member.master = random.random_bool(0.7).then_some(index);
                }
            }
            _ => {}
        }
        devices.push(new);
    }
    Snapshot::of(devices)
}

/// Each way from a NIC to the device that takes a packet.
fn paths(host: &Snapshot) -> Vec<Vec<&Interface>> {
    let nics = host.interfaces().filter(|it| it.kind == Kind::Nic);
    let (mut all, mut done): (Vec<_>, _) = (nics.map(|nic| vec![nic]).collect(), 0);
    while let Some(path) = all.get(done).cloned() {
        let last = path[path.len() - 1];
        let is_next =
            |it: &&Interface| it.parent == Some(last.index) || last.master == Some(it.index);
        all.extend(host.interfaces().filter(is_next).map(|next| [&path[..], &[next]].concat()));
        done += 1;
    }
    all
}

/// The inlets under which a packet meets the policy.
fn handled(layout: &Layout, path: &[&Interface]) -> Vec<Inlet> {
    // One that ends at a member is bridged to another host.
    let last = path[path.len() - 1];
    let destination = Some(if last.master.is_some() { [2; 6] } else { last.ethernet_address });
    let (mut marks, mut handled) = (0, Vec::new());
    for (step, device) in
        path.iter().enumerate().filter(|(_, it)| layout.posts.contains_key(&it.index))
    {
        let (device, tag) = (device.index, path[step + 1..].iter().find_map(|it| tag_of(it)));
        let ways = [
            Way { device, tag, destination },
            Way { device, tag, destination: None },
            Way::whole(device),
        ];
        let diverts = layout.inlets[&ways[2]].flags & INLET_DIVERTS != 0;
        let inlet = *ways[if diverts { 0 } else { 2 }..]
            .iter()
            .find_map(|way| layout.inlets.get(way))
            .unwrap();
        let post = &layout.posts[&device];
        // A hook at XDP can read no mark.
        if post.is_above_others && marks & inlet.trusted_marks != 0 {
            continue;
        }
        marks = inlet.marks;
        handled.extend((inlet.left_to == 0).then_some(inlet));
    }
    handled
}

#[test]
fn a_packet_meets_the_policy_once_if_it_passes_a_named_interface() {
    let (mut flawed, mut diverted) = (0, 0);
    for seed in 0..3000 {
        let random = &mut StdRng::seed_from_u64(seed);
        let host = random_host(random);
        let mut some =
            |share| Vec::from_iter(host.interfaces().filter(|_| random.random_bool(share)));
        let names: Vec<_> = some(0.4).iter().map(|it| it.name.clone()).collect();
        let listening = some(0.2).iter().map(|it| it.index).collect();
        let uses = Uses { listening, ..Uses::default() };
        let layout = Layout::of(&host, names.iter(), &uses);
        let is_flawed = layout.flaws.iter().any(|flaw| flaw.check == "stacking");
        flawed += u32::from(is_flawed);

        for path in paths(&host) {
            let (handled, told) = (
                handled(&layout, &path),
                format!(
                    "seed {seed}: {names:?} {:?}",
                    Vec::from_iter(path.iter().map(|it| (it.index, it.kind)))
                ),
            );
            let is_named = |it: &&Interface| names.contains(&it.name);
            let masters = std::iter::successors(path.last().copied(), |it| host.master(it));
            let least = usize::from(path.iter().copied().chain(masters).any(|it| is_named(&it)));
            // A member's hook may be unable to tell what leaves it for a device of its own.
            let most = usize::from(path.iter().any(|it| layout.posts.contains_key(&it.index)));
            assert!(
                handled.len() >= least && (is_flawed || handled.len() <= most),
                "{told} {handled:?}"
            );

            // Rules on the topmost VLAN device or macvlan that is named must see it.
            let own = path.iter().rfind(|it| it.parent.is_some() && names.contains(&it.name));
            if let Some(own) = own {
                assert!(handled.iter().any(|it| it.interface == own.index), "{told} {handled:?}");
                diverted += u32::from(layout.posts[&own.index].is_above_others);
            }
        }
    }
    assert!(flawed > 100 && diverted > 500, "{flawed} {diverted}");
}

/// The inlets under which a packet that the host sends down a path meets the policy.
fn handled_when_sent(layout: &Layout, path: &[&Interface]) -> Vec<Inlet> {
    let source = Some(path[path.len() - 1].ethernet_address);
    let (mut is_marked, mut handled) = (false, Vec::new());
    for (step, device) in path.iter().enumerate().rev() {
        let Some(post) = layout.posts.get(&device.index).filter(|post| post.sends) else {
            continue;
        };
        let (device, tag) = (device.index, path[step + 1..].iter().find_map(|it| tag_of(it)));
        let own = layout.inlets[&Way::whole(device)];
        let ways = [source, None].map(|destination| Way { device, tag, destination });
        let way = ways
            .iter()
            .filter(|it| **it != Way::whole(device))
            .find_map(|it| layout.inlets.get(it));
        let was_handled = way.is_some_and(|way| way.flags & INLET_IS_SPARED != 0)
            || (is_marked && (own.flags & INLET_IS_MEMBER != 0 || way.is_some()));
        handled.extend((!was_handled && !post.defers_sent).then_some(own));
        is_marked = (was_handled || !post.defers_sent) && own.flags & INLET_HAS_LOWERS != 0;
    }
    handled
}

#[test]
fn a_sent_packet_meets_the_policy_once_if_it_passes_a_named_interface() {
    let mut deferred = 0;
    for seed in 0..3000 {
        let random = &mut StdRng::seed_from_u64(seed);
        let host = random_host(random);
        let mut some = |share| {
            let chosen = host.interfaces().filter(|_| random.random_bool(share));
            BTreeSet::from_iter(chosen.map(|it| it.name.clone()))
        };
        let (names, uses) = (some(0.4), Uses { in_sent_rules: some(0.2), ..Uses::default() });
        let layout = Layout::of(&host, names.iter(), &uses);
        let is_flawed = layout.flaws.iter().any(|flaw| flaw.check == "stacking");
        deferred += layout.posts.values().filter(|post| post.defers_sent).count();

        for path in paths(&host) {
            let handled = handled_when_sent(&layout, &path).len();
            let least = usize::from(path.iter().any(|it| names.contains(&it.name)));
            let kinds = Vec::from_iter(path.iter().map(|it| (it.index, it.kind)));
            assert!(
                handled >= least && (is_flawed || handled <= 1),
                "seed {seed}: {names:?} {kinds:?}"
            );
        }
    }
    assert!(deferred > 300, "{deferred}");
}

#[test]
fn a_standby_members_packets_are_left_to_its_bond() {
    let device = |name: &str, index| Interface { name: name.into(), index, ..Default::default() };
    let host = Snapshot::of([
        Interface { kind: Kind::Bond, ..device("bond0", 1) },
        Interface { master: Some(1), is_standby: true, ..device("eth0", 2) },
    ]);
    let layout = Layout::of(&host, ["bond0".to_owned()].iter(), &Uses::default());
    let [member, bond] = ["eth0", "bond0"].map(|name| host.interface(name).unwrap());
    assert!(handled(&layout, &[member]).is_empty());
    // After a failover that the daemon has yet to see.
    assert!(matches!(handled(&layout, &[member, bond])[..], [Inlet { interface: 1, .. }]));
}

#[test]
fn a_vlan_device_on_a_bridges_port_is_none_of_the_bridges_unless_the_port_is_named() {
    let device = |name: &str, index| Interface { name: name.into(), index, ..Default::default() };
    let host = Snapshot::of([
        Interface { kind: Kind::Bridge { filters_vlans: false }, ..device("br0", 1) },
        Interface { kind: Kind::Bond, master: Some(1), ..device("bond0", 2) },
        Interface { master: Some(2), ..device("eth0", 3) },
        Interface {
            kind: Kind::Vlan { protocol: 0x8100, id: 5 },
            parent: Some(2),
            ..device("bond0.5", 4)
        },
    ]);
    let path = ["eth0", "bond0", "bond0.5"].map(|name| host.interface(name).unwrap());
    for (names, expected) in [("br0", &[][..]), ("br0 bond0", &[2]), ("br0 bond0.5", &[4])] {
        let names: Vec<_> = names.split(' ').map(str::to_owned).collect();
        let layout = Layout::of(&host, names.iter(), &Uses::default());
        assert_eq!(Vec::from_iter(handled(&layout, &path).iter().map(|it| it.named)), expected);
        assert_eq!(handled(&layout, &path[..2]).len(), 1);
    }
}
