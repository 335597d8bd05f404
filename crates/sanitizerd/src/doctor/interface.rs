//! The checks of one interface and its driver.

use sanitizer_dataplane::Mode;
use sanitizer_dataplane::host::{Framing, Interface, Kind, NativeSupport, SINGLE_BUFFER_MTU};
use sanitizer_dataplane::layout::{Layout, Post};
use sanitizer_dataplane::survey::{Device, Origin, Survey};

use super::finding::{Finding, Level, word};
use super::{Arguments, layers};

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
/// Drivers that keep half of their queues for what XDP sends.
const HALVING_DRIVERS: &[&str] = &["ena", "gve"];
/// Drivers that reset the device when a program is attached or detached.
const RESETTING_DRIVERS: &[&str] = &["i40e", "igb", "ixgbe"];
/// Drivers that also reset the device when a program is replaced.
const ALWAYS_RESETTING_DRIVERS: &[&str] = &["bnxt_en", "gve"];

/// `named` are all the interfaces to be filtered, and `layout` their hooks.
pub fn judge(
    survey: &Survey,
    name: &str,
    (named, layout): (&[String], &Layout),
    arguments: &Arguments,
) -> Vec<Finding> {
    const CHECK: &str = "interface";
    let host = &survey.snapshot;
    let Ok(interface) = host.interface(name) else {
        let finding = Finding::failure(CHECK, "this network namespace has no such interface");
        return vec![finding.fix("`ip link` lists those that it has")];
    };
    if !interface.is_ethernet() && arguments.xdp_mode.required().is_some_and(|it| it != Mode::Tc) {
        return vec![lacks_ethernet()];
    }
    let mut findings = Vec::new();
    if !interface.is_up {
        let finding = Finding::note(CHECK, "it is down, and will be filtered once it is up");
        findings.push(finding.fix(format!("`ip link set dev {} up`", word(name))));
    }
    for post in layout.posts.values().filter(|post| post.named == interface.index) {
        let of_member = |finding: Finding| match post.device.index == interface.index {
            true => finding,
            false => {
                Finding { message: format!("{}: {}", post.device.name, finding.message), ..finding }
            }
        };
        findings.extend(judge_device(survey, post, arguments).into_iter().map(of_member));
    }
    findings.extend(layers::judge(host, interface, named, &survey.pppoe_carriers));
    let flaws = layout.flaws.iter().filter(|flaw| flaw.interface == name);
    findings.extend(flaws.map(|flaw| Finding::failure(flaw.check, &flaw.message).fix(&flaw.fix)));
    findings
}

fn judge_device(survey: &Survey, post: &Post, arguments: &Arguments) -> Vec<Finding> {
    let (interface, mode) = (&post.device, arguments.xdp_mode.required());
    let device = &survey.devices[&interface.index];
    let at_tc = |why: &str| vec![Finding::ok("driver_mode", format!("it is filtered at tc{why}"))];
    match mode {
        _ if post.is_above_others => return at_tc(", where no hook below it has the packet first"),
        Some(Mode::Tc) => return at_tc(""),
        None if !interface.is_ethernet() => return at_tc(", since it has no Ethernet header"),
        None if post.is_virtual_member() => return at_tc(", which suits a virtual member"),
        Some(_) if !interface.is_ethernet() => return vec![lacks_ethernet()],
        _ => {}
    }

    let mut findings = vec![occupant(interface, device, arguments)];
    if mode != Some(Mode::Generic) {
        // What keeps it from native mode is fatal only if that mode is required.
        let level = if mode.is_some() { Level::Failure } else { Level::Warning };
        let is_native = runs_natively(survey, interface, device);
        findings.push(driver_mode(interface, device, is_native, level));
        if is_native != Some(false) {
            findings.push(mtu(interface, device, level));
            findings.extend(resets(device));
        }
        findings.extend(spare_queues(interface, device, level));
    }
    if is_port(interface) && findings.iter().all(|finding| finding.check != "queues") {
        findings.push(queues(interface, device, survey.cpus));
    }
    if device.merges_segments {
        let finding = Finding::warning("lro", "the NIC merges segments, and may refuse native XDP");
        findings.push(finding.fix(format!("`ethtool -K {} lro off`", word(&interface.name))));
    }
    findings.push(vlan_offload(post, device, mode));
    findings
}

fn lacks_ethernet() -> Finding {
    Finding::failure("interface", "XDP needs the Ethernet header that it lacks")
        .fix("use --xdp-mode auto or tc")
}

/// Whether frames come to it from outside this host's stack.
pub fn is_port(interface: &Interface) -> bool {
    matches!(interface.kind, Kind::Nic | Kind::Veth | Kind::Tap)
}

fn occupant(interface: &Interface, device: &Device, arguments: &Arguments) -> Finding {
    const CHECK: &str = "xdp_program";
    let Some((id, mode)) = interface.xdp_program else {
        return Finding::ok(CHECK, "the XDP hook is free");
    };
    match device.origin {
        Origin::Pinned => Finding::ok(CHECK, format!("Sanitizer filters it in {mode} mode")),
        Origin::OtherDaemon => {
            let message =
                format!("a sanitizerd with other pins, or none, filters it in {mode} mode");
            // Without pins there is no telling that daemon from the one that is asked about.
            let level = if arguments.ephemeral { Level::Warning } else { Level::Failure };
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
            let (level, result) = match arguments.xdp_mode.required() {
                Some(_) => (Level::Failure, ""),
                None => (Level::Warning, ", so it is filtered at tc"),
            };
            Finding::at(level, CHECK, format!("another XDP program (id {id}) has the hook{result}")).fix(format!(
                "stop what attached it (`bpftool prog show id {id}` names it), or `ip link set dev {} {hook} off`",
                word(&interface.name)
            ))
        }
    }
}

/// `None` if there is no telling.
fn runs_natively(survey: &Survey, interface: &Interface, device: &Device) -> Option<bool> {
    if is_native_now(interface) || device.driver.native.is_some() {
        return Some(true);
    }
    if survey.is_at_least((6, 3)) || !is_port(interface) || interface.framing == Framing::Loopback {
        return Some(false);
    }
    NATIVE_DRIVERS.contains(&&*device.driver.name).then_some(true)
}

fn is_native_now(interface: &Interface) -> bool {
    interface.xdp_program.is_some_and(|(_, mode)| mode == Mode::Native)
}

fn driver_mode(
    interface: &Interface,
    device: &Device,
    is_native: Option<bool>,
    level: Level,
) -> Finding {
    const CHECK: &str = "driver_mode";
    let driver = match device.driver.name.as_str() {
        "" => "its driver".to_owned(),
        name => format!("the driver {name}"),
    };
    match is_native {
        Some(true) => Finding::ok(CHECK, format!("{driver} runs XDP natively")),
        None => Finding::note(CHECK, format!("this kernel does not say whether {driver} has XDP"))
            .fix("start the daemon, and see the mode in `sanctl status`"),
        Some(false) => {
            let message = format!("{driver} offers no native XDP; at tc a flood costs more");
            Finding::at(level, CHECK, message).fix(match is_port(interface) {
                true => "use a NIC with native XDP, or accept it with --xdp-mode tc",
                false => "name the port under it too, or accept it with --xdp-mode tc",
            })
        }
    }
}

fn mtu(interface: &Interface, device: &Device, level: Level) -> Finding {
    const CHECK: &str = "mtu";
    let mtu = interface.mtu;
    let (level, verb) = match device.driver.native {
        _ if mtu <= SINGLE_BUFFER_MTU => {
            return Finding::ok(CHECK, format!("{mtu} fits in a buffer"));
        }
        _ if is_native_now(interface) || device.driver.takes_jumbo_frames() => {
            return Finding::ok(CHECK, format!("the driver spreads {mtu} over several buffers"));
        }
        Some(NativeSupport::SingleBuffer) => (level, "cannot"),
        _ => (Level::Warning, "may not"),
    };
    let message =
        format!("{mtu} takes several buffers, which this driver {verb} hand to native XDP");
    Finding::at(level, CHECK, message).fix(format!(
        "`ip link set dev {} mtu {SINGLE_BUFFER_MTU}`, or lower; or accept --xdp-mode tc",
        word(&interface.name)
    ))
}

fn resets(device: &Device) -> Option<Finding> {
    let when = match &*device.driver.name {
        name if ALWAYS_RESETTING_DRIVERS.contains(&name) => "at each start of the daemon",
        name if RESETTING_DRIVERS.contains(&name) => "when it is attached and detached",
        _ => return None,
    };
    let finding =
        Finding::note("reset", format!("in native mode the driver resets the link {when}"));
    Some(finding.fix("if the link must stay up, use --xdp-mode tc"))
}

fn vlan_offload(post: &Post, device: &Device, mode: Option<Mode>) -> Finding {
    const CHECK: &str = "vlan_offload";
    const STRIPPED: &str = "tags are stripped before XDP";
    match (device.strips_tags, device.cannot_keep_tags, mode) {
        (false, ..) => Finding::ok(CHECK, "tags stay in the frames"),
        (_, false, _) => Finding::note(
            CHECK,
            format!("{STRIPPED}, until the daemon needs them and turns that off"),
        )
        .fix(format!("`ethtool -K {} rxvlan off`", word(&post.device.name))),
        (_, true, None) => Finding::ok(CHECK, format!("{STRIPPED}; tc serves if they are needed")),
        (_, true, Some(_)) => {
            let level = if post.carries_vlans { Level::Warning } else { Level::Note };
            Finding::at(level, CHECK, format!("{STRIPPED}, and the NIC cannot turn that off"))
                .fix("for `vlan` rules, and for VLANs under cookies or inline, use --xdp-mode auto")
        }
    }
}

/// The receive queues in use, how many there can be, and ethtool's word for them.
fn receive_queues(device: &Device) -> (u32, u32, &'static str) {
    match (device.channels.combined, device.channels.receive_only) {
        (combined, _) if combined.in_use > 0 => (combined.in_use, combined.most, "combined"),
        (_, own) => (own.in_use.max(1), own.most, "rx"),
    }
}

fn halves_queues(device: &Device) -> bool {
    HALVING_DRIVERS.contains(&&*device.driver.name)
}

fn spare_queues(interface: &Interface, device: &Device, level: Level) -> Option<Finding> {
    let (in_use, most, kind) = receive_queues(device);
    (halves_queues(device) && 2 * in_use > most).then(|| {
        let message =
            format!("{in_use} of {most} are in use, and native XDP needs half to be spare");
        let (name, half) = (word(&interface.name), most / 2);
        Finding::at(level, "queues", message).fix(match kind {
            _ if half == 0 => "use a machine with more queues, or accept --xdp-mode tc".into(),
            "rx" => format!("`ethtool -L {name} rx {half} tx {half}`"),
            _ => format!("`ethtool -L {name} {kind} {half}`"),
        })
    })
}

fn queues(interface: &Interface, device: &Device, cpus: u32) -> Finding {
    let (in_use, most, kind) = receive_queues(device);
    let useful = cpus.min(if halves_queues(device) { most / 2 } else { most });
    // A veth takes more only together with its peer, which may be out of reach.
    if in_use == 1 && useful > 1 && interface.kind != Kind::Veth {
        Finding::warning("queues", format!("it has one, so one of {cpus} CPUs filters it all"))
            .fix(format!("`ethtool -L {} {kind} {useful}`", word(&interface.name)))
    } else {
        Finding::ok("queues", format!("it receives on {in_use}"))
    }
}
