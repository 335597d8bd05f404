//! Judgments of described hosts, with the hardware and the kernels that a test cannot have.

use clap::Parser;
use sanitizer_dataplane::Mode;
use sanitizer_dataplane::host::*;
use sanitizer_dataplane::survey::*;

use super::finding::Level::{self, Failure, Note, Warning};
use super::*;

fn port(name: &str, index: u32) -> Interface {
    Interface { name: name.into(), index, is_up: true, mtu: 1500, ..Default::default() }
}

fn eth0() -> Interface {
    port("eth0", 2)
}

fn nic(driver: &str, native: Option<NativeSupport>) -> Device {
    Device {
        driver: Driver { name: driver.into(), native, ..Default::default() },
        channels: Channels { combined: Queues { in_use: 4, most: 8 }, ..Default::default() },
        ..Default::default()
    }
}

fn ice() -> Device {
    nic("ice", Some(NativeSupport::MultiBuffer))
}

/// Each of its interfaces has such a device.
fn host_of(device: Device, interfaces: impl Into<Vec<Interface>>) -> Survey {
    let interfaces = interfaces.into();
    Survey {
        kernel: "6.12.9-amd64".into(),
        cpus: 4,
        devices: interfaces.iter().map(|interface| (interface.index, device.clone())).collect(),
        snapshot: Snapshot::of(interfaces),
        ..Default::default()
    }
}

fn host(interfaces: impl Into<Vec<Interface>>) -> Survey {
    host_of(ice(), interfaces)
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
    let jumbo = || [Interface { mtu: 9001, ..eth0() }];
    let ena = Device {
        channels: Channels { combined: Queues { in_use: 8, most: 8 }, ..Default::default() },
        ..nic("ena", Some(NativeSupport::SingleBuffer))
    };
    for (flags, level) in [("", Warning), ("--xdp-mode native", Failure)] {
        let fixes = [(level, "mtu", "dev eth0 mtu 3498"), (level, "queues", "-L eth0 combined 4")];
        expect(&host_of(ena.clone(), jumbo()), flags, &fixes);
    }
    expect(&host_of(ena.clone(), jumbo()), "--xdp-mode generic", &[]);
    expect(&host_of(ena, jumbo()), "--xdp-mode tc", &[]);
    expect(&host(jumbo()), "--xdp-mode native", &[]);
    expect(&host_of(nic("r8169", None), jumbo()), "", &[(Warning, "driver_mode", "--xdp-mode tc")]);
}

#[test]
fn a_kernel_whose_drivers_do_not_tell_leads_to_no_false_certainty() {
    let silent = |driver: &str, mtu| Survey {
        kernel: "6.1.0".into(),
        ..host_of(nic(driver, None), [Interface { mtu, ..eth0() }])
    };
    expect(&silent("igc", 1500), "--xdp-mode native", &[]);
    expect(&silent("igc", 9000), "--xdp-mode native", &[(Warning, "mtu", "3498")]);
    expect(&silent("r8169", 1500), "--xdp-mode native", &[(Note, "driver_mode", "sanctl status")]);
}

#[test]
fn one_queue_merged_segments_and_resets_are_told_of() {
    let slow = Device {
        channels: Channels { combined: Queues { in_use: 1, most: 8 }, ..Default::default() },
        merges_segments: true,
        ..nic("bnxt_en", Some(NativeSupport::MultiBuffer))
    };
    let expected =
        [(Note, "reset", "tc"), (Warning, "queues", "combined 4"), (Warning, "lro", "lro off")];
    expect(&host_of(slow, [eth0()]), "", &expected);
}

fn bonded(more: impl IntoIterator<Item = Interface>) -> Vec<Interface> {
    let member = |name, index| Interface { master: Some(9), ..port(name, index) };
    let bond = Interface { kind: Kind::Bond, ..port("bond0", 9) };
    [bond, member("eth0", 2), member("eth1", 3)].into_iter().chain(more).collect()
}

fn vlan(name: &str, index: u32, parent: u32) -> Interface {
    let kind = Kind::Vlan { protocol: 0x8100, id: 7 };
    Interface { kind, parent: Some(parent), ..port(name, index) }
}

#[test]
fn a_bond_is_filtered_by_its_own_name_or_through_all_of_its_members() {
    let mut survey = host(bonded([]));
    for named in ["", "bond0", "eth0 eth1", "bond0 eth0"] {
        let flags: String =
            named.split_whitespace().map(|it| format!(" --interface {it}")).collect();
        expect(&survey, &flags, &[]);
    }
    expect(&survey, "--interface eth0", &[(Failure, "bond", "--interface bond0")]);
    let told = problems(&survey.snapshot, "eth0", &["eth0".into()]);
    assert!(told.len() == 1 && told[0].0 == "bond" && told[0].1.contains("--interface bond0"));

    survey.devices.insert(3, nic("e1000", None));
    let native = "--interface bond0 --xdp-mode native";
    expect(&survey, native, &[(Failure, "driver_mode", "--xdp-mode tc")]);
    assert!(
        findings(&survey, native).iter().any(|it| it.message.starts_with("eth1: the driver e1000"))
    );
}

#[test]
fn azures_virtual_function_does_not_stand_for_its_nic() {
    let survey = host([eth0(), Interface { master: Some(2), ..port("enP1s1", 3) }]);
    expect(&survey, "--interface eth0", &[]);
    expect(&survey, "--interface enP1s1", &[(Failure, "bond", "--interface eth0")]);
}

#[test]
fn a_taken_hook_is_fatal_only_if_xdp_is_required() {
    let taken = Interface { xdp_program: Some((7, Mode::Native)), ..eth0() };
    let survey = host_of(Device { origin: Origin::Foreign, ..ice() }, [taken]);
    expect(&survey, "", &[(Warning, "xdp_program", "xdpdrv off")]);
    expect(&survey, "--xdp-mode generic", &[(Failure, "xdp_program", "xdpdrv off")]);
    expect(&survey, "--xdp-mode tc", &[]);
}

#[test]
fn vlans_and_pppoe_are_found_through_the_layers_over_a_port() {
    let (stripping, native) = (Device { strips_tags: true, ..ice() }, "--xdp-mode native");
    expect(
        &host_of(stripping.clone(), [eth0()]),
        "",
        &[(Note, "vlan_offload", "-K eth0 rxvlan off")],
    );
    let fixed = Device { cannot_keep_tags: true, ..stripping };
    expect(&host_of(fixed.clone(), bonded([])), native, &[(Note, "vlan_offload", "auto"); 2]);
    let trunk = host_of(fixed, bonded([vlan("bond0.7", 10, 9)]));
    expect(&trunk, native, &[(Warning, "vlan_offload", "auto"); 2]);
    expect(&trunk, "", &[]);

    let ppp = Interface { framing: Framing::Ppp, ..port("ppp0", 11) };
    let interfaces = bonded([vlan("bond0.7", 10, 9), ppp, port("lan", 12)]);
    let survey = Survey { pppoe_carriers: vec!["bond0.7".into()], ..host(interfaces) };
    expect(&survey, "--interface bond0", &[(Failure, "pppoe", "--interface ppp0")]);
    expect(&survey, "--interface bond0 --interface ppp0", &[]);
    expect(&survey, "--interface lan", &[]);
}

#[test]
fn names_whose_packets_cannot_be_told_apart_are_a_failure() {
    let survey = host([eth0(), vlan("eth0.7", 3, 2), vlan("eth0.7.7", 4, 3)]);
    expect(&survey, "--interface eth0 --interface eth0.7", &[]);
    expect(&survey, "--interface eth0.7 --interface eth0.7.7", &[]);
    expect(&survey, "--interface eth0 --interface eth0.7.7", &[(Failure, "stacking", "only one")]);
}

#[test]
fn a_device_that_its_traffic_does_not_pass_is_a_failure() {
    let l3s = Interface {
        kind: Kind::Branch { is_passed_over: true },
        parent: Some(2),
        ..port("ipvl0", 3)
    };
    let survey = host([eth0(), l3s, Interface { kind: Kind::OpenVswitch, ..port("br-ex", 4) }]);
    expect(&survey, "--interface ipvl0", &[(Failure, "stacking", "name its parent")]);
    expect(&survey, "--interface br-ex", &[(Failure, "stacking", "name its ports")]);
}

#[test]
fn an_odd_name_stays_one_word_of_a_fix_and_plain_text_on_a_terminal() {
    let survey = host([Interface { is_up: false, ..port("$(x)'\x1b[2J", 2) }]);
    let report = for_people(&findings(&survey, "--interface $(x)'\x1b[2J"));
    assert!(report.contains(r"dev '$(x)'\''\u{1b}[2J' up") && !report.contains('\x1b'), "{report}");
}
