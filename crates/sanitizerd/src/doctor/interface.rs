//! The checks of one interface and its driver.

use sanitizer_dataplane::Mode;
use sanitizer_dataplane::survey::{Device, Framing, Kind, NativeSupport, Origin, Survey};

use super::finding::{Finding, Level, word};
use super::layers;

/// What is left of a 4 KiB page. Some drivers keep more of it for themselves.
const SINGLE_BUFFER_MTU: u32 = 3498;
/// Widespread drivers with native XDP, for kernels whose drivers do not tell.
const NATIVE_DRIVERS: &[&str] = &[
    "bnxt_en",
    "ena",
    "hv_netvsc",
    "i40e",
    "ice",
    "igb",
    "igc",
    "ixgbe",
    "ixgbevf",
    "mlx4_en",
    "mlx5_core",
    "nfp",
    "qede",
    "sfc",
    "tun",
    "veth",
    "virtio_net",
];
/// These keep half of their queues for what XDP sends.
const HALVING_DRIVERS: &[&str] = &["ena", "gve"];
/// broadcast, balance-tlb and balance-alb.
const GENERIC_BOND_MODES: [u8; 3] = [3, 5, 6];

/// `named` are all the interfaces to be filtered.
pub fn judge(
    survey: &Survey,
    name: &str,
    named: &[String],
    arguments: &super::Arguments,
) -> Vec<Finding> {
    const CHECK: &str = "interface";
    let mode = arguments.xdp_mode.required();
    let Some(device) = survey.devices.iter().find(|device| device.name == name) else {
        let finding = Finding::failure(CHECK, "this network namespace has no such interface");
        return vec![finding.fix("`ip link` lists those that it has")];
    };
    match device.framing {
        Framing::Ethernet | Framing::Loopback => {}
        Framing::Ppp => return vec![layers::ppp()],
        Framing::Other => {
            let finding = Finding::failure(CHECK, "its frames have no Ethernet header");
            return vec![finding.fix("name the Ethernet interface that carries its traffic")];
        }
    }
    let mut findings = Vec::new();
    if !device.is_up {
        let finding = Finding::note(CHECK, "it is down, and will be filtered once it is up");
        findings.push(finding.fix(format!("`ip link set dev {} up`", word(name))));
    }
    findings.push(occupant(device, arguments.ephemeral));
    let may_be_native = mode != Some(Mode::Generic) && runs_natively(device) != Some(false);
    if mode != Some(Mode::Generic) {
        // What keeps it from native mode is fatal only if that mode is required.
        let level = if mode.is_some() { Level::Failure } else { Level::Warning };
        findings.push(driver_mode(device, level));
        findings.extend(may_be_native.then(|| mtu(device, level)));
        findings.extend(spare_queues(device, level));
    }
    if device.kind == Kind::Port && findings.iter().all(|finding| finding.check != "queues") {
        findings.push(queues(device, survey.cpus));
    }
    if device.offloads.merges_segments {
        let finding = Finding::warning("lro", "the NIC merges segments, and may refuse native XDP");
        findings.push(finding.fix(format!("`ethtool -K {} lro off`", word(name))));
    }
    findings.push(layers::vlan_offload(survey, device));
    findings.extend(layers::bond(survey, device, named, may_be_native));
    findings.extend(layers::pppoe(survey, device));
    findings
}

fn occupant(device: &Device, is_ephemeral: bool) -> Finding {
    const CHECK: &str = "xdp_program";
    let Some(occupant) = device.occupant else {
        return Finding::ok(CHECK, "the XDP hook is free");
    };
    let (id, mode) = (occupant.id, occupant.mode);
    match occupant.origin {
        Origin::Pinned => Finding::ok(CHECK, format!("Sanitizer filters it in {mode} mode")),
        Origin::OtherDaemon => {
            let message =
                format!("a sanitizerd with other pins, or none, filters it in {mode} mode");
            // Without pins there is no telling that daemon from the one that is asked about.
            let level = if is_ephemeral { Level::Warning } else { Level::Failure };
            Finding::at(level, CHECK, message).fix(
                "to start another, stop that one, and run `sanitizerd detach` with its --pin-dir",
            )
        }
        Origin::Unknown => {
            Finding::warning(CHECK, format!("it has an XDP program (id {id}) of unknown origin"))
                .fix("run this as root, to see whether that is Sanitizer's")
        }
        Origin::Foreign => {
            let hook = if mode == Mode::Native { "xdpdrv" } else { "xdpgeneric" };
            Finding::failure(CHECK, format!("another XDP program (id {id}) has the hook")).fix(format!(
                "stop what attached it (`bpftool prog show id {id}` names it), or `ip link set dev {} {hook} off`",
                word(&device.name)
            ))
        }
    }
}

/// `None` if there is no telling.
fn runs_natively(device: &Device) -> Option<bool> {
    match (device.native, device.kind) {
        _ if is_native_now(device) => Some(true),
        (Some(support), _) => Some(support != NativeSupport::None),
        (None, Kind::Bond { mode }) if GENERIC_BOND_MODES.contains(&mode) => Some(false),
        (None, Kind::Vlan { .. } | Kind::Stacked) => Some(false),
        (None, _) if device.framing == Framing::Loopback => Some(false),
        (None, _) => NATIVE_DRIVERS.contains(&&*device.driver).then_some(true),
    }
}

fn is_native_now(device: &Device) -> bool {
    device.occupant.is_some_and(|occupant| occupant.mode == Mode::Native)
}

fn driver_mode(device: &Device, level: Level) -> Finding {
    const CHECK: &str = "driver_mode";
    let driver = match device.driver.as_str() {
        "" => "its driver".to_owned(),
        name => format!("the driver {name}"),
    };
    match runs_natively(device) {
        Some(true) => Finding::ok(CHECK, format!("{driver} runs XDP natively")),
        None => Finding::note(CHECK, format!("this kernel does not say whether {driver} has XDP"))
            .fix("start the daemon, and see the mode in `sanctl status`"),
        Some(false) => {
            let message =
                format!("{driver} offers no native XDP; generic mode costs several times as much");
            Finding::at(level, CHECK, message).fix(match device.kind {
                Kind::Port => "use a NIC with native XDP, or accept it with --xdp-mode generic",
                _ => "name the ports under it, or accept it with --xdp-mode generic",
            })
        }
    }
}

fn mtu(device: &Device, level: Level) -> Finding {
    const CHECK: &str = "mtu";
    let mtu = device.mtu;
    let (level, verb) = match device.native {
        _ if mtu <= SINGLE_BUFFER_MTU => {
            return Finding::ok(CHECK, format!("{mtu} fits in a buffer"));
        }
        Some(NativeSupport::SingleBuffer) if !is_native_now(device) => (level, "cannot"),
        None if !is_native_now(device) => (Level::Warning, "may not"),
        _ => return Finding::ok(CHECK, format!("the driver spreads {mtu} over several buffers")),
    };
    let message =
        format!("{mtu} takes several buffers, which this driver {verb} hand to native XDP");
    Finding::at(level, CHECK, message).fix(format!(
        "`ip link set dev {} mtu {SINGLE_BUFFER_MTU}`, or lower; or accept --xdp-mode generic",
        word(&device.name)
    ))
}

/// The receive queues in use, how many there can be, and ethtool's word for them.
fn receive_queues(device: &Device) -> (u32, u32, &'static str) {
    match (device.channels.combined, device.channels.receive_only) {
        (combined, _) if combined.in_use > 0 => (combined.in_use, combined.most, "combined"),
        (_, own) => (own.in_use.max(1), own.most, "rx"),
    }
}

fn halves_queues(device: &Device) -> bool {
    HALVING_DRIVERS.contains(&&*device.driver)
}

fn spare_queues(device: &Device, level: Level) -> Option<Finding> {
    let (in_use, most, kind) = receive_queues(device);
    (halves_queues(device) && 2 * in_use > most).then(|| {
        let message =
            format!("{in_use} of {most} are in use, and native XDP needs half to be spare");
        let (name, half) = (word(&device.name), most / 2);
        Finding::at(level, "queues", message).fix(match kind {
            _ if half == 0 => "use a machine with more queues, or accept --xdp-mode generic".into(),
            "rx" => format!("`ethtool -L {name} rx {half} tx {half}`"),
            _ => format!("`ethtool -L {name} {kind} {half}`"),
        })
    })
}

fn queues(device: &Device, cpus: u32) -> Finding {
    let (in_use, most, kind) = receive_queues(device);
    let useful = cpus.min(if halves_queues(device) { most / 2 } else { most });
    // A veth takes more only together with its peer, which may be out of reach.
    if in_use == 1 && useful > 1 && device.driver != "veth" {
        Finding::warning("queues", format!("it has one, so one of {cpus} CPUs filters it all"))
            .fix(format!("`ethtool -L {} {kind} {useful}`", word(&device.name)))
    } else {
        Finding::ok("queues", format!("it receives on {in_use}"))
    }
}
