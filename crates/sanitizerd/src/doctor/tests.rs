//! Judgments of described hosts, with the hardware and the kernels that a test cannot have.

use clap::Parser;
use sanitizer_dataplane::Mode;
use sanitizer_dataplane::survey::*;

use super::finding::Level::{self, Failure, Note, Warning};
use super::*;

fn port(name: &str, index: u32) -> Device {
    let combined = Queues { in_use: 4, most: 8 };
    Device {
        name: name.into(),
        index,
        is_up: true,
        driver: "ice".into(),
        mtu: 1500,
        native: Some(NativeSupport::MultiBuffer),
        channels: Channels { combined, ..Default::default() },
        ..Default::default()
    }
}

fn eth0() -> Device {
    port("eth0", 2)
}

fn host(devices: impl Into<Vec<Device>>) -> Survey {
    Survey { kernel: "6.12.9-amd64".into(), cpus: 4, devices: devices.into(), ..Default::default() }
}

fn findings(survey: &Survey, flags: &str) -> Vec<Finding> {
    #[derive(Parser)]
    struct Line {
        #[command(flatten)]
        arguments: Arguments,
    }
    judge(survey, &Line::parse_from(format!("doctor {flags}").split_whitespace()).arguments)
}

/// Asserts the level and the check of all that is not well, and some words of each fix.
#[track_caller]
fn expect(survey: &Survey, flags: &str, expected: &[(Level, &str, &str)]) {
    let mut found = findings(survey, flags);
    found.retain(|finding| finding.level != Level::Ok);
    let fits = |(found, &(level, check, fix)): (&Finding, &(Level, &str, &str))| {
        (found.level, found.check) == (level, check) && found.fix.as_ref().unwrap().contains(fix)
    };
    assert!(found.len() == expected.len() && found.iter().zip(expected).all(fits), "{found:#?}");
}

#[test]
fn kernels_are_judged_by_their_version_and_by_what_they_load() {
    let on = |kernel: &str, refusal: Option<&str>| Survey {
        kernel: kernel.into(),
        refusal: refusal.map(Into::into),
        ..host([eth0()])
    };
    expect(&on("6.1.0-50-cloud-amd64", None), "", &[]);
    expect(&on("10.0", None), "", &[]);
    expect(&on("5.14.0-503.el9", None), "", &[(Warning, "kernel", "6.1")]);
    expect(&on("5.15.0", Some("invalid")), "", &[(Failure, "kernel", "6.1")]);
    expect(&on("6.8.0", Some("not permitted")), "", &[(Failure, "kernel", "bpf system call")]);
    expect(&Survey { has_jit: Some(false), ..host([eth0()]) }, "", &[(Warning, "jit", "sysctl")]);
}

#[test]
fn a_missing_bpf_file_system_is_fatal_only_where_the_daemon_finds_it_so() {
    let survey = Survey { pin_directory: PinDirectory::NotOnBpfFileSystem, ..host([eth0()]) };
    expect(&survey, "", &[(Warning, "bpffs", "mount -t bpf")]);
    expect(&survey, "--pin-dir /pins", &[(Failure, "bpffs", "mount -t bpf")]);
    expect(&survey, "--ephemeral", &[]);
}

#[test]
fn what_rules_out_native_mode_is_fatal_only_if_that_is_required() {
    let ena = Device {
        driver: "ena".into(),
        mtu: 9001,
        native: Some(NativeSupport::SingleBuffer),
        channels: Channels { combined: Queues { in_use: 8, most: 8 }, ..Default::default() },
        ..eth0()
    };
    for (flags, level) in [("", Warning), ("--xdp-mode native", Failure)] {
        let fixes = [(level, "mtu", "dev eth0 mtu 3498"), (level, "queues", "-L eth0 combined 4")];
        expect(&host([ena.clone()]), flags, &fixes);
    }
    expect(&host([ena]), "--xdp-mode generic", &[]);
    expect(&host([Device { mtu: 9000, ..eth0() }]), "--xdp-mode native", &[]);
    let old = Device { native: Some(NativeSupport::None), mtu: 9000, ..eth0() };
    expect(&host([old]), "", &[(Warning, "driver_mode", "--xdp-mode generic")]);
}

#[test]
fn a_kernel_whose_drivers_do_not_tell_leads_to_no_false_certainty() {
    let silent =
        |driver: &str, mtu| host([Device { native: None, driver: driver.into(), mtu, ..eth0() }]);
    expect(&silent("ixgbe", 1500), "--xdp-mode native", &[]);
    expect(&silent("ixgbe", 9000), "--xdp-mode native", &[(Warning, "mtu", "3498")]);
    expect(&silent("r8169", 1500), "--xdp-mode native", &[(Note, "driver_mode", "sanctl status")]);
}

#[test]
fn one_queue_and_merged_segments_are_warned_of() {
    let slow = Device {
        channels: Channels { combined: Queues { in_use: 1, most: 8 }, ..Default::default() },
        offloads: Offloads { merges_segments: true, ..Default::default() },
        ..eth0()
    };
    expect(&host([slow]), "", &[(Warning, "queues", "combined 4"), (Warning, "lro", "lro off")]);
}

fn bonded(mode: u8) -> Survey {
    let member = |name, index| Device { master: Some(9), ..port(name, index) };
    let bond = Device { kind: Kind::Bond { mode }, driver: "bonding".into(), ..port("bond0", 9) };
    host([bond, member("eth0", 2), member("eth1", 3)])
}

#[test]
fn a_bond_is_filtered_through_all_of_its_members() {
    let (mut survey, members) = (bonded(4), "--interface eth0 --interface eth1");
    expect(&survey, "", &[]);
    expect(&survey, members, &[]);
    expect(&survey, "--interface eth0", &[(Failure, "bond", "add --interface eth1")]);
    expect(&survey, "--interface bond0", &[(Warning, "bond", members)]);
    expect(&survey, "--interface bond0 --xdp-mode generic", &[]);
    let both = [(Warning, "bond", members), (Failure, "bond", members)];
    expect(&survey, "--interface bond0 --interface eth0", &both);

    survey.devices[0].occupant =
        Some(Occupant { id: 7, mode: Mode::Native, origin: Origin::Foreign });
    expect(&survey, members, &[(Failure, "bond", "--interface bond0"); 2]);

    let mut balancing = bonded(6);
    balancing.devices[0].native = None;
    expect(&balancing, "--interface bond0", &[(Warning, "driver_mode", "ports under it")]);
}

#[test]
fn vlans_and_pppoe_are_found_through_the_layers_over_a_port() {
    let mut survey = bonded(1);
    survey.devices[1].offloads.strips_vlan_tags = true;
    expect(&survey, "", &[(Note, "vlan_offload", "-K eth0 rxvlan off")]);

    survey.devices.push(Device { kind: Kind::Vlan { parent: Some(9) }, ..port("bond0.7", 10) });
    expect(&survey, "", &[(Warning, "vlan_offload", "-K eth0 rxvlan off")]);

    survey.devices[1].offloads.strips_vlan_tags = false;
    survey.devices[3].has_pppoe_sessions = true;
    survey.devices.extend([Device { framing: Framing::Ppp, ..port("ppp0", 11) }, port("lan", 12)]);
    expect(&survey, "", &[(Failure, "pppoe", "nftables"); 2]);
    expect(&survey, "--interface ppp0", &[(Failure, "pppoe", "nftables")]);
    expect(&survey, "--interface lan", &[]);
}

#[test]
fn an_odd_name_stays_one_word_of_a_fix_and_plain_text_on_a_terminal() {
    let survey = host([Device { is_up: false, ..port("$(x)'\x1b[2J", 2) }]);
    let report = for_people(&findings(&survey, "--interface $(x)'\x1b[2J"));
    assert!(report.contains(r"dev '$(x)'\''\u{1b}[2J' up") && !report.contains('\x1b'), "{report}");
}
