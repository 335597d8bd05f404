//! Our direct-action `bpf` filters, which stand in for tcx links before Linux 6.6.

mod filter_copy;
mod messages;
pub mod qdisc;

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

use netlink_bindings::tc::{BpfAttrs, PushBpfAttrs};
use nix::libc::{EOPNOTSUPP, ETH_P_ALL};

use crate::host::netlink::send;
pub use messages::Side;
use messages::{Filter, Qdisc};

const TCA_BPF_FLAG_ACT_DIRECT: u32 = 1;
const ALL_PROTOCOLS: u16 = ETH_P_ALL as u16;

/// Where a filter of ours is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Found {
    /// The program's id.
    pub program: u32,
    /// Whether no filter but ours runs before it.
    pub is_first: bool,
}

/// Puts a program as near the front as the kernel allows, in place of any other with this handle.
/// The device needs a `clsact` qdisc. While a filter is moved, a packet may meet it twice.
pub fn attach(device: u32, side: Side, handle: u32, program: BorrowedFd) -> io::Result<()> {
    if !exists(device, side)? {
        return Err(io::Error::new(io::ErrorKind::NotFound, "the device has no clsact qdisc"));
    }
    let filters = first_chain(device, side)?;
    let mut usable = (1..=u16::MAX).filter(|&priority| {
        let mut there = filters.iter().filter(|it| it.priority == priority);
        there.all(|it| it.kind == "bpf" && it.protocol == ALL_PROTOCOLS)
    });
    let mut next_place = || {
        let priority = usable.next().ok_or_else(|| io::Error::other("no priority is free"))?;
        io::Result::Ok(filter(priority, handle, program))
    };
    let front = next_place()?;

    // A new filter goes ahead of those of its priority, and a replacement stays where it is.
    let peers: Vec<_> = filters.iter().filter(|it| it.priority == front.priority).collect();
    let place = peers.iter().position(|it| has_handle(it, handle));
    if place.is_some_and(|place| !peers[..place].iter().all(|it| it.is_ours_or_idle())) {
        // A priority cannot hold a handle twice, so a copy further back covers the gap.
        send(&[next_place()?.replace(device, side)])?;
        send(&[front.delete(device, side)])?;
    }
    send(&[front.replace(device, side)]).map_err(|error| match error.raw_os_error() {
        Some(EOPNOTSUPP) => io::Error::new(
            error.kind(),
            "its filters are in a shared block; make its qdisc anew, without ingress_block or \
             egress_block",
        ),
        _ => error,
    })?;
    remove(device, side, handle, |it| (it.chain, it.priority) != (0, front.priority))
}

/// Removes every `bpf` filter with this handle. Under an `ingress` qdisc, either side finds it.
pub fn detach(device: u32, side: Side, handle: u32) {
    if let Err(error) = remove(device, side, handle, |_| true) {
        tracing::debug!("cannot remove the tc filter {handle:#x} from device {device}: {error}");
    }
}

/// The foremost filter with this handle.
pub fn find(device: u32, side: Side, handle: u32) -> io::Result<Option<Found>> {
    let filters = first_chain(device, side)?;
    let Some(place) = filters.iter().position(|it| has_handle(it, handle)) else { return Ok(None) };
    let program = filters[place].options.as_deref().and_then(|it| BpfAttrs::new(it).get_id().ok());
    let is_first = filters[..place].iter().all(Filter::is_ours_or_idle);
    let found = program.map(|program| Found { program, is_first });
    Ok(if exists(device, side)? { found } else { None })
}

/// Whether a qdisc is there that takes filters for this side.
pub fn has_qdisc_for(device: u32, side: Side) -> io::Result<bool> {
    Ok(Qdisc::of(device)?.is_some_and(|qdisc| qdisc.is_clsact || side == Side::Ingress))
}

/// False for the egress side without `clsact`: an `ingress` qdisc would answer for it.
fn exists(device: u32, side: Side) -> io::Result<bool> {
    Ok(side == Side::Ingress || Qdisc::of(device)?.is_some_and(|qdisc| qdisc.is_clsact))
}

fn first_chain(device: u32, side: Side) -> io::Result<Vec<Filter>> {
    Ok(Filter::list(device, side)?.into_iter().filter(|it| it.chain == 0).collect())
}

fn has_handle(filter: &Filter, handle: u32) -> bool {
    filter.kind == "bpf" && filter.handle == handle && filter.options.is_some()
}

fn filter(priority: u16, handle: u32, program: BorrowedFd) -> Filter {
    let mut options = Vec::new();
    PushBpfAttrs::new(&mut options)
        .push_fd(program.as_raw_fd() as u32)
        .push_name(c"sanitizer")
        .push_flags(TCA_BPF_FLAG_ACT_DIRECT);
    let (kind, options) = ("bpf".to_owned(), Some(options));
    Filter { chain: 0, priority, protocol: ALL_PROTOCOLS, kind, handle, options }
}

fn remove(device: u32, side: Side, handle: u32, which: impl Fn(&Filter) -> bool) -> io::Result<()> {
    let filters = Filter::list(device, side)?;
    let unwanted = filters.iter().filter(|it| has_handle(it, handle) && which(it));
    send(&unwanted.map(|it| it.delete(device, side)).collect::<Vec<_>>())
}

#[cfg(test)]
mod tests {
    use std::os::fd::AsFd;

    use super::*;
    use crate::test_namespace::{DROP, LOOPBACK, NEXT, arrives, isolated, program, run};

    const OURS: u32 = 0x5341;
    /// A classic BPF filter that lets every packet pass, and so ends the chain.
    const PASS: &str = "bpf da bytecode '1,6 0 0 0'";

    /// The priority and the handle of each `bpf` filter.
    fn places(side: Side) -> Vec<(u16, u32)> {
        let filters = Filter::list(LOOPBACK, side).unwrap().into_iter();
        filters.filter(|it| has_handle(it, it.handle)).map(|it| (it.priority, it.handle)).collect()
    }

    fn found(side: Side) -> Option<(u32, bool)> {
        find(LOOPBACK, side, OURS).unwrap().map(|found| (found.program, found.is_first))
    }

    #[test]
    fn a_filter_runs_on_its_side_until_it_is_replaced_or_detached() {
        isolated(|| {
            let ((drop, drop_id), (next, next_id)) = (program(DROP), program(NEXT));
            assert!(attach(LOOPBACK, Side::Ingress, OURS, drop.as_fd()).is_err());
            run("tc qdisc add dev lo clsact");
            for (side, other) in [(Side::Ingress, Side::Egress), (Side::Egress, Side::Ingress)] {
                attach(LOOPBACK, side, OURS, drop.as_fd()).unwrap();
                assert_eq!((found(side), found(other)), (Some((drop_id, true)), None));
                assert!(!arrives(9));

                attach(LOOPBACK, side, OURS + 1, next.as_fd()).unwrap();
                attach(LOOPBACK, side, OURS, next.as_fd()).unwrap();
                assert_eq!(places(side), [(1, OURS + 1), (1, OURS)]);
                assert_eq!(found(side), Some((next_id, true)));
                assert!(arrives(9));

                detach(LOOPBACK, side, OURS);
                assert_eq!(places(side), [(1, OURS + 1)]);
            }
        });
    }

    #[test]
    fn a_filter_goes_back_in_front_and_leaves_no_copy() {
        isolated(|| {
            let (drop, id) = program(DROP);
            run("tc qdisc add dev lo clsact");
            send(&[filter(19, OURS, drop.as_fd()).add(LOOPBACK, Side::Ingress)]).unwrap();
            for (theirs, expected) in
                [(7, &[(1, OURS), (1, 7)][..]), (8, &[(1, OURS), (1, 8), (1, 7)])]
            {
                run(&format!("tc filter add dev lo ingress prio 1 handle {theirs} {PASS}"));
                assert_eq!((found(Side::Ingress), arrives(9)), (Some((id, false)), true));
                attach(LOOPBACK, Side::Ingress, OURS, drop.as_fd()).unwrap();
                assert_eq!((found(Side::Ingress), arrives(9)), (Some((id, true)), false));
                assert_eq!(places(Side::Ingress), expected);
            }
            detach(LOOPBACK, Side::Ingress, OURS);
            assert_eq!(places(Side::Ingress), [(1, 8), (1, 7)]);
        });
    }

    #[test]
    fn priorities_of_another_kind_or_protocol_are_passed_over() {
        isolated(|| {
            let (next, id) = program(NEXT);
            run(&format!(
                "tc qdisc add dev lo clsact
                 tc filter add dev lo egress prio 1 u32 match u32 0 0 classid :1
                 tc filter add dev lo egress prio 2 protocol ip handle 7 {PASS}
                 tc filter add dev lo egress prio 3 chain 5 u32 match u32 0 0 classid :1"
            ));
            let before = Filter::list(LOOPBACK, Side::Egress).unwrap().len();
            for _ in 0..2 {
                attach(LOOPBACK, Side::Egress, OURS, next.as_fd()).unwrap();
                assert_eq!(places(Side::Egress), [(2, 7), (3, OURS)]);
            }
            assert_eq!(found(Side::Egress), Some((id, false)));
            detach(LOOPBACK, Side::Egress, OURS);
            detach(LOOPBACK, Side::Egress, 0);
            assert_eq!(Filter::list(LOOPBACK, Side::Egress).unwrap().len(), before);
        });
    }

    #[test]
    fn an_ingress_qdisc_has_no_egress_side_but_gives_up_what_was_left_there() {
        isolated(|| {
            let (next, _) = program(NEXT);
            run("tc qdisc add dev lo ingress");
            assert!(attach(LOOPBACK, Side::Egress, OURS, next.as_fd()).is_err());
            assert_eq!(places(Side::Ingress), []);

            send(&[filter(19, OURS, next.as_fd()).add(LOOPBACK, Side::Egress)]).unwrap();
            assert_eq!((places(Side::Ingress), found(Side::Egress)), (vec![(19, OURS)], None));
            detach(LOOPBACK, Side::Egress, OURS);
            assert_eq!(places(Side::Ingress), []);
        });
    }

    #[test]
    fn a_shared_block_is_refused_with_the_remedy() {
        isolated(|| {
            let (next, _) = program(NEXT);
            run("tc qdisc add dev lo ingress_block 4 clsact");
            let error = attach(LOOPBACK, Side::Ingress, OURS, next.as_fd()).unwrap_err();
            assert!(error.to_string().contains("without ingress_block"), "{error}");
            attach(LOOPBACK, Side::Egress, OURS, next.as_fd()).unwrap();
        });
    }
}
