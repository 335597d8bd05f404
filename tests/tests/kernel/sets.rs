//! Long lists, whose search trees have several levels. `properties` has short ones in every field.

use std::net::IpAddr;
use std::sync::Arc;

use rand::RngExt;
use sanitizer_lists as lists;
use sanitizer_policy::sets::{Entries, Entry, List};
use sanitizer_tests::data;
use sanitizer_tests::kernel::{Kernel, policy};
use sanitizer_tests::random::{Random, address_from, bits_of};

use crate::cases::datagram_from;

fn block(kernel: &mut Kernel, list: List) {
    let mut blocking =
        policy(r#""sets": {"s": {"files": "x"}}, "rules": [{"src": "@s", "action": "drop"}]"#);
    Arc::make_mut(blocking.sets.get_mut("s").unwrap()).filed = Some(list.into());
    kernel.enforce(&[blocking]);
}

/// Both ends of an entry, and the addresses beside them.
fn edges(entry: Entry) -> [IpAddr; 4] {
    let (first, last) = (bits_of(entry.first()), bits_of(entry.last()));
    [first.wrapping_sub(1), first, last, last.wrapping_add(1)]
        .map(|bits| address_from(bits, entry.first().is_ipv6()))
}

/// Short entries, within so many bits of some base.
fn entries(random: &mut Random, count: usize, ipv6: bool, spread: u32) -> Vec<Entry> {
    let (base, highest) = (random.0.random::<u128>(), u128::MAX >> if ipv6 { 0 } else { 96 });
    let draw = |_| {
        let first = (base ^ random.0.random::<u128>() >> (128 - spread)) & highest;
        let last = first.saturating_add(random.pick(&[0, 0, 1, 5])).min(highest);
        Entry::between(address_from(first, ipv6), address_from(last, ipv6)).unwrap()
    };
    (0..count).map(draw).collect()
}

#[test]
fn lists_of_any_length_and_spread_equal_the_interpreter() {
    let mut kernel = Kernel::with("");
    for (seed, count) in (0..).zip([1, 7, 8, 9, 16, 127, 128, 129, 2047, 2048, 2049, 5000]) {
        let (mut random, mut all) = (Random::new(seed), Vec::new());
        for (ipv6, spreads) in [(false, [14, 20, 32]), (true, [20, 66, 128])] {
            for _ in 0..=seed % 3 {
                let spread = random.pick(&spreads);
                all.extend(entries(&mut random, count, ipv6, spread));
            }
        }
        let ends = ["0.0.0.0", "255.255.255.255", "::", "ffff:ffff:ffff:ffff:ffff:ffff:ffff:ffff"];
        let ends = ends.map(|end| end.parse::<Entry>().unwrap());
        all.extend(ends.into_iter().filter(|_| random.one_in(2)));
        block(&mut kernel, all.iter().copied().collect());

        let probes = (0..150).map(|_| random.pick(&all)).chain(ends).flat_map(edges);
        let dropped =
            probes.filter(|&src| kernel.run(&datagram_from(src)).verdict.is_err()).count();
        assert!((300..616).contains(&dropped), "seed {seed}: {dropped}");
    }
}

#[test]
fn crowded_networks_and_the_space_between_them() {
    let (mut random, mut all) = (Random::new(0), Vec::new());
    for (ipv6, spread) in [(false, 12), (true, 80)] {
        (0..200).for_each(|_| all.extend(entries(&mut random, 200, ipv6, spread)));
    }
    // Districts with no key of their own lie inside these, and outside.
    all.extend(["32.0.0.0/3", "4000::/3"].map(|wide| wide.parse::<Entry>().unwrap()));
    assert_kernel_agrees(&all);
}

/// The interpreter would take too long, and the list's own binary search stands in for it.
fn assert_kernel_agrees(all: &[Entry]) {
    let (mut kernel, mut random) = (Kernel::with(""), Random::new(0));
    let list: List = all.iter().copied().collect();
    block(&mut kernel, list.iter().collect());
    let anywhere = (0..1000).map(|index| address_from(random.0.random(), index % 2 == 0));
    let anywhere: Vec<_> = anywhere.collect();
    for src in (0..5000).flat_map(|_| edges(random.pick(all))).chain(anywhere) {
        let verdict = kernel.runner.run(1, &datagram_from(src)).unwrap().verdict;
        assert_eq!(verdict.is_err(), list.find(src.into()).is_some(), "{src}");
    }
}

#[test]
fn two_million_entries_in_the_deepest_trees() {
    let mut random = Random::new(0);
    let kinds = [(1_400_000, false, 32), (600_000, true, 60)];
    assert_kernel_agrees(
        &kinds.map(|(count, ipv6, spread)| entries(&mut random, count, ipv6, spread)).concat(),
    );
}

#[test]
fn published_blocklists() {
    for path in data::public("blocklists") {
        let mut entries = Entries::default();
        lists::read(std::fs::File::open(&path).unwrap(), false, &mut entries).unwrap();
        let text = std::fs::read_to_string(path).unwrap();
        assert_eq!(entries.len(), text.lines().filter(|line| !line.starts_with('#')).count());
        assert_kernel_agrees(&entries.finish().iter().collect::<Vec<_>>());
    }
}
