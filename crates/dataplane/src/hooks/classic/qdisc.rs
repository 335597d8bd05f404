//! Gives a device the `clsact` qdisc that classic filters need, and takes it away again.
//!
//! An `ingress` qdisc has the same place, and would put an egress filter on ingress with no error.
//! The kernel cannot turn one kind into the other, so the qdisc is made anew and its filters copied.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

use nix::errno::Errno;
use nix::libc::{IFF_NO_PI, IFF_TAP, TUNSETIFF};

use super::filter_copy::Filters;
use super::messages::{Filter, Qdisc, Side};
use crate::host::netlink::send;
use crate::host::request_about;

const CLSACT: Qdisc = Qdisc { is_clsact: true, ingress_block: None, egress_block: None };

/// What it took for a device to have a `clsact` qdisc.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Made {
    /// The device already had the qdisc.
    Nothing,
    Anew,
    FromIngress,
}

/// An `ingress` qdisc keeps its filters, except ours. If it cannot, nothing is changed.
pub fn ensure_clsact(device: u32) -> io::Result<Made> {
    match Qdisc::of(device)? {
        Some(qdisc) if qdisc.is_clsact => Ok(Made::Nothing),
        Some(qdisc) => match convert(device, qdisc) {
            Ok(()) => Ok(Made::FromIngress),
            Err(error) => Err(io::Error::new(error.kind(), with_remedy(device, &error))),
        },
        None => match send(&[CLSACT.add(device)]) {
            Ok(()) => Ok(Made::Anew),
            Err(_) if Qdisc::of(device)?.is_some_and(|it| it.is_clsact) => Ok(Made::Nothing),
            Err(error) => Err(error),
        },
    }
}

/// Puts back what was there before [`ensure_clsact`], unless a filter would be lost by that.
/// Our own filters count too, so they are detached first.
pub fn undo(device: u32, made: Made) -> io::Result<()> {
    if made == Made::Nothing {
        return Ok(());
    }
    let Some(qdisc) = Qdisc::of(device)?.filter(|it| it.is_clsact) else { return Ok(()) };
    if qdisc.egress_block.is_some() || !Filter::list(device, Side::Egress)?.is_empty() {
        return Ok(());
    }
    let ingress = Filter::list(device, Side::Ingress)?;
    match made {
        Made::Anew if qdisc == CLSACT && ingress.is_empty() => send(&[qdisc.delete(device)]),
        Made::FromIngress if !ingress.iter().any(Filter::is_ours) => convert(device, qdisc),
        _ => Ok(()),
    }
}

fn with_remedy(device: u32, error: &io::Error) -> String {
    let name = nix::net::if_::if_indextoname(device).unwrap_or_default();
    let name = name.to_string_lossy();
    format!(
        "the ingress qdisc of {name} cannot be turned into clsact ({error}); run `tc qdisc del dev \
         {name} ingress` and `tc qdisc add dev {name} clsact`, and add its filters again with `tc \
         filter add dev {name} ingress ...`"
    )
}

/// Replaces an `ingress` qdisc with `clsact`, or the other way round.
fn convert(device: u32, old: Qdisc) -> io::Result<()> {
    let new = Qdisc { is_clsact: !old.is_clsact, ..old };
    // The filters of a shared block need no copying. The block lasts while any qdisc has it.
    let is_shared = old.ingress_block.is_some();
    let read = |device| if is_shared { Ok(Filters::default()) } else { Filters::of(device) };
    let filters = read(device)?;
    // Packets meet no filter in the middle of this, which is one system call.
    let install = |device, replaced: Option<Qdisc>, qdisc: Qdisc| {
        let mut copying = filters.copy_to(device)?;
        let first = replaced.map(|it| it.delete(device)).into_iter().chain([qdisc.add(device)]);
        copying.requests.splice(..0, first);
        send(&copying.requests)?;
        if read(device)? != filters {
            return Err(io::Error::other("the copies of its filters differ from them"));
        }
        Ok(())
    };

    // A rehearsal shows that the filters can be copied, and keeps their actions or their block.
    let scratch = (is_shared || !filters.is_empty()).then(Scratch::create).transpose()?;
    if let Some(scratch) = &scratch {
        install(scratch.index, None, new)?;
        if read(device)? != filters {
            return Err(io::Error::other("its filters are being changed"));
        }
    }
    install(device, Some(old), new).or_else(|error| {
        let left = Qdisc::of(device)?;
        if left != Some(old) || read(device)? != filters {
            install(device, left, old).map_err(|second| {
                io::Error::other(format!("{error}, and its filters were not put back: {second}"))
            })?;
        }
        Err(error)
    })
}

/// A TAP device that stays down. It vanishes when this is dropped, or the process ends.
struct Scratch {
    _device: File,
    index: u32,
}

impl Scratch {
    fn create() -> io::Result<Self> {
        let create = || {
            let device = File::options().read(true).write(true).open("/dev/net/tun")?;
            let mut request = request_about("sanitizer%d");
            request.ifr_ifru.ifru_flags = (IFF_TAP | IFF_NO_PI) as _;
            // SAFETY: the request outlives the call, and holds no pointer.
            Errno::result(unsafe {
                nix::libc::ioctl(device.as_raw_fd(), TUNSETIFF, &raw mut request)
            })?;
            // SAFETY: the kernel has written the name that it chose, with a zero at its end.
            let name = unsafe { std::ffi::CStr::from_ptr(request.ifr_name.as_ptr()) };
            io::Result::Ok(Self { _device: device, index: nix::net::if_::if_nametoindex(name)? })
        };
        create().map_err(|error| {
            io::Error::other(format!("cannot make a TAP device with /dev/net/tun: {error}"))
        })
    }
}

#[cfg(test)]
mod tests {
    use std::os::fd::AsFd;

    use netlink_bindings::tc::PushBpfAttrs;

    use super::*;
    use crate::hooks::classic::{self, TCA_BPF_FLAG_ACT_DIRECT};
    use crate::test_namespace::{
        DROP, LOOPBACK, NEXT, arrives, drop_sys_admin, isolated, program, run, try_run,
    };

    const OURS: u32 = 0x5341;
    /// The ports that the filters of each test stop, and let pass.
    const STOPPED: u16 = 7;
    const PASSED: u16 = 9;
    /// Takes packets away, to a device that is down.
    const STEAL: &str = "action mirred egress redirect dev sink";

    fn kind() -> Option<&'static str> {
        let shown = run("tc qdisc show dev lo");
        ["qdisc ingress", "qdisc clsact"].into_iter().find(|kind| shown.contains(kind))
    }

    /// What `tc` shows, without the counts of references, which fall some time after a filter goes.
    fn shown() -> String {
        let shown = run("tc filter show dev lo parent ffff:fff2");
        let words: Vec<_> = shown.split_whitespace().collect();
        let is_count = |at: usize| matches!(words[at - 1], "ref" | "bind" | "(success");
        let kept = (1..words.len()).filter(|&at| !is_count(at) && !words[at].starts_with("ffff:"));
        kept.map(|at| words[at]).filter(|&word| word != "parent").collect::<Vec<_>>().join(" ")
    }

    /// Makes an `ingress` qdisc, and gives each line to `tc filter`. False if the kernel lacks a
    /// classifier or an action; Debian's, which `tests/in-guest` boots, has all of them.
    fn set_up(qdisc: &str, filters: &str) -> bool {
        run(&format!("ip tuntap add sink mode tap; tc qdisc add dev lo {qdisc}"));
        filters.lines().all(|line| {
            let line = line.trim();
            let is_whole = line.starts_with("add ") || line.starts_with("del ");
            let start = if is_whole { "" } else { "add dev lo parent ffff:" };
            let Err(error) = try_run(&format!("tc filter {start} {line}")) else { return true };
            let lacks = ["classifier not found", "Failed to load TC action module"];
            assert!(lacks.iter().any(|it| error.contains(it)), "{line}: {error}");
            eprintln!("skipped, as this kernel cannot do: {line}");
            false
        })
    }

    /// Converts the qdisc and back, with no more capabilities than the daemon has.
    fn survives(qdisc: &'static str, filters: String, view: fn() -> String) {
        isolated(move || {
            if !set_up(qdisc, &filters) {
                return;
            }
            drop_sys_admin();
            let state = || (view(), arrives(STOPPED), arrives(PASSED), run("ip -br link"));
            let before = state();
            assert_eq!((before.1, before.2), (false, true));

            assert_eq!(ensure_clsact(LOOPBACK).unwrap(), Made::FromIngress);
            assert_eq!((kind(), &state()), (Some("qdisc clsact"), &before));
            undo(LOOPBACK, Made::FromIngress).unwrap();
            assert_eq!((kind(), &state()), (Some("qdisc ingress"), &before));
        });
    }

    fn is_refused(reason: &str) {
        let before = (shown(), run("ip -br link"));
        let error = ensure_clsact(LOOPBACK).unwrap_err().to_string();
        assert!(
            error.contains(reason) && error.contains("tc filter add dev lo ingress"),
            "{error}"
        );
        assert_eq!((kind(), (shown(), run("ip -br link"))), (Some("qdisc ingress"), before));
    }

    /// Adds a `bpf` filter that drops everything and is not ours.
    fn add_foreign_program() {
        let (drop, _) = program(DROP);
        let mut options = Vec::new();
        PushBpfAttrs::new(&mut options)
            .push_fd(drop.as_raw_fd() as u32)
            .push_flags(TCA_BPF_FLAG_ACT_DIRECT);
        let (kind, options) = ("bpf".to_owned(), Some(options));
        let filter = Filter { chain: 0, priority: 5, protocol: 3, kind, handle: 1, options };
        send(&[filter.add(LOOPBACK, Side::Ingress)]).unwrap();
    }

    #[test]
    fn a_new_qdisc_goes_once_it_holds_no_filter() {
        isolated(|| {
            assert_eq!(ensure_clsact(LOOPBACK).unwrap(), Made::Anew);
            assert_eq!(ensure_clsact(LOOPBACK).unwrap(), Made::Nothing);
            undo(LOOPBACK, Made::Nothing).unwrap();
            for side in ["ingress", "egress"] {
                run(&format!("tc filter add dev lo {side} u32 match u32 0 0 classid :1"));
                undo(LOOPBACK, Made::Anew).unwrap();
                assert_eq!(kind(), Some("qdisc clsact"));
                run(&format!("tc filter del dev lo {side}"));
            }
            undo(LOOPBACK, Made::Anew).unwrap();
            assert_eq!(kind(), None);
            assert!(ensure_clsact(999).is_err());
        });
    }

    #[test]
    fn our_filters_are_left_behind_and_keep_clsact_in_place() {
        isolated(|| {
            let (next, _) = program(NEXT);
            run("tc qdisc add dev lo ingress");
            classic::attach(LOOPBACK, Side::Ingress, OURS, next.as_fd()).unwrap();
            drop_sys_admin();
            assert_eq!(ensure_clsact(LOOPBACK).unwrap(), Made::FromIngress);
            assert_eq!(shown(), "");
            for side in [Side::Ingress, Side::Egress] {
                classic::attach(LOOPBACK, side, OURS, next.as_fd()).unwrap();
                undo(LOOPBACK, Made::FromIngress).unwrap();
                assert!(classic::find(LOOPBACK, side, OURS).unwrap().is_some());
                classic::detach(LOOPBACK, side, OURS);
            }
            undo(LOOPBACK, Made::FromIngress).unwrap();
            assert_eq!(kind(), Some("qdisc ingress"));
        });
    }

    #[test]
    fn u32_filters_keep_their_tables_and_handles() {
        let filters = format!(
            "prio 30 u32 match u32 0 0 classid :1
             prio 20 protocol ip u32 match ip dport 1 0xffff {STEAL}
             prio 25 u32 match u32 0 0 classid :1
             prio 10 protocol ip handle 5: u32 divisor 16
             prio 10 protocol ip u32 divisor 4
             prio 10 protocol ip u32 ht 5:7: match ip dport {STOPPED} 0xffff {STEAL}
             prio 10 protocol ip u32 match ip protocol 17 0xff hashkey mask 0xf at 20 link 5:
             prio 10 protocol ip u32 match ip dport 2 0xffff indev lo skip_hw {STEAL}
             prio 5 protocol ipv6 u32
             del dev lo parent ffff: prio 30
             del dev lo parent ffff: prio 25"
        );
        survives("ingress", filters, shown);
    }

    #[test]
    fn many_filters_survive() {
        isolated(|| {
            assert!(set_up("ingress", ""));
            run(&format!(
                "seq 1000 2499 | sed 's/.*/filter add dev lo ingress prio 1 u32 match ip dport & \
                 0xffff {STEAL}/' | tc -batch -"
            ));
            let before = shown();
            assert_eq!(ensure_clsact(LOOPBACK).unwrap(), Made::FromIngress);
            assert!(shown() == before && !arrives(2499) && arrives(2500));
        });
    }

    #[test]
    fn classic_bpf_filters_keep_their_order() {
        // The later one runs first, and lets one port pass.
        let filters = format!(
            "prio 1 bpf da bytecode '1,6 0 0 2'
             prio 1 bpf da bytecode '4,40 0 0 36,21 0 1 {PASSED},6 0 0 0,6 0 0 4294967295'"
        );
        survives("ingress", filters, shown);
    }

    #[test]
    fn policers_survive_in_both_forms() {
        let filters = format!(
            "prio 1 u32 match ip dport {STOPPED} 0xffff police rate 1kbit burst 64 drop flowid :1
             prio 2 u32 match mark 0 0xff action police rate 40gbit burst 1m conform-exceed drop/pipe
             prio 3 matchall action police rate 1mbit burst 9k peakrate 2mbit mtu 2k drop"
        );
        survives("ingress", filters, shown);
    }

    #[test]
    fn fw_basic_and_matchall_filters_survive() {
        let filters = format!(
            "prio 1 basic match 'cmp(u16 at 22 layer network eq {STOPPED})' action skbedit mark 3 pipe action continue
             prio 1 basic match 'u32(u8 6 0xff at 9)' police rate 1mbit burst 9k drop
             prio 2 handle 3/0xff fw action drop cookie c0ffee
             prio 2 handle 4/0xff fw police rate 1mbit burst 9k drop
             prio 3 matchall skip_hw action pass"
        );
        survives("ingress", filters, shown);
    }

    #[test]
    fn flower_filters_and_all_kinds_of_action_survive() {
        let filters = format!(
            "prio 1 protocol ip flower ip_proto udp dst_port {STOPPED} action drop
             prio 1 protocol ip flower ip_proto tcp src_ip 192.0.2.0/24 dst_port 10-20 tcp_flags 2/2 {STEAL}
             prio 1 protocol ip flower ip_flags frag action csum ip action nat ingress 192.0.2.1 192.0.2.2
             prio 2 protocol 802.1q flower vlan_id 5 vlan_ethtype ipv6 dst_ip 2001:db8::/32 action vlan pop
             prio 2 protocol 802.1q flower vlan_id 6 action drop
             prio 7 protocol 802.1ad flower vlan_id 7 vlan_ethtype 802.1q cvlan_id 8 action drop
             prio 3 protocol ip flower ip_proto tcp ct_state -trk action ct zone 2 action connmark
             prio 4 protocol arp flower action pedit ex munge eth dst set 02:0:0:0:0:1 action skbmod swap mac
             prio 4 protocol arp flower arp_op reply action pedit munge offset 0 u8 set 1 action simple sdata a
             prio 5 flower enc_key_id 5 enc_dst_port 4789 action tunnel_key unset action mpls push label 9
             prio 6 flower src_mac 02:0:0:0:0:2 action bpf bytecode '1,6 0 0 0' action drop random determ ok 2"
        );
        survives("ingress", filters, shown);
    }

    #[test]
    fn a_jump_leads_to_the_new_qdiscs_chain() {
        let filters = format!(
            "prio 1 u32 match u32 0 0 action mirred egress mirror dev sink goto chain 1
             prio 2 chain 1 u32 match ip dport {STOPPED} 0xffff {STEAL}"
        );
        // The jump is made anew, with another index.
        survives("ingress", filters, || {
            run("tc filter show dev lo ingress | grep -c 'goto chain 1'")
        });
    }

    #[test]
    fn a_shared_block_survives() {
        let filters = format!("add block 4 prio 1 u32 match ip dport {STOPPED} 0xffff {STEAL}");
        survives("ingress_block 4 ingress", filters, shown);
    }

    #[test]
    fn actions_keep_their_counters() {
        isolated(|| {
            assert!(set_up("ingress", &format!("u32 match ip dport {STOPPED} 0xffff {STEAL}")));
            assert!(!arrives(STOPPED));
            ensure_clsact(LOOPBACK).unwrap();
            assert!(!arrives(STOPPED));
            let shown = run("tc -s filter show dev lo ingress");
            assert!(shown.contains(" bytes 2 pkt"), "{shown}");
        });
    }

    #[test]
    fn a_foreign_program_is_copied_only_with_cap_sys_admin() {
        isolated(|| {
            run("tc qdisc add dev lo ingress");
            add_foreign_program();
            let before = shown();
            ensure_clsact(LOOPBACK).unwrap();
            assert_eq!((shown(), arrives(STOPPED)), (before, false));
            undo(LOOPBACK, Made::FromIngress).unwrap();

            drop_sys_admin();
            is_refused("CAP_SYS_ADMIN");
            assert!(!arrives(STOPPED));
        });
    }

    #[test]
    fn filters_that_fail_the_rehearsal_are_left_alone() {
        isolated(|| {
            // The kernel lists the tables of both classifiers under each.
            let filters = format!(
                "prio 1 u32 match ip dport {STOPPED} 0xffff {STEAL}
                 prio 1 chain 1 u32 match u32 0 0 {STEAL}"
            );
            assert!(set_up("ingress", &filters));
            is_refused("cannot be turned");
            assert!(!arrives(STOPPED) && arrives(PASSED));
        });
    }

    #[test]
    fn unknown_kinds_and_templates_are_left_alone() {
        isolated(|| {
            if set_up("ingress", "prio 1 handle 1 flow hash keys src divisor 4") {
                is_refused("a filter of the kind flow");
                run("tc filter del dev lo ingress; tc chain add dev lo ingress chain 2 flower");
                is_refused("template");
            }
        });
    }
}
