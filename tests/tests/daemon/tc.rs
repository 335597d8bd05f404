//! What is particular to tc: merged segments, and other tc programs.

use std::net::UdpSocket;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};

use libbpf_rs::{ObjectBuilder, libbpf_sys as sys};
use nix::sys::socket::{setsockopt, sockopt};
use sanitizer_tests::daemon::Daemon;
use sanitizer_tests::data::frames;
use sanitizer_tests::hosts::Host;
use sanitizer_tests::packet::{Packet, UDP};
use sanitizer_tests::program::{PATIENCE, eventually};

use crate::support::{MODES, arrives, foreign_program, problems};

const EVIL: &str = r#"drop udp any any -> any any (content:"evil"; depth:4; sid:1;)
    drop tcp any any -> any any (content:"no test sends this"; sid:2;)"#;

fn inline(server: &Host, mode: &str) -> Daemon {
    let mut daemon = Daemon::on(server);
    daemon.write("test.rules", EVIL);
    daemon
        .start(&format!("--interface eth0 --xdp-mode {mode} --ids inline --signatures test.rules"));
    daemon
}

#[test]
fn merged_datagrams_are_counted_inspected_and_returned_one_by_one() {
    let (client, server) = Host::pair();
    let daemon = inline(&server, "tc");
    let listener = server.enter(|| UdpSocket::bind("192.0.2.2:0").unwrap());
    listener.set_read_timeout(Some(PATIENCE)).unwrap();
    let sender = client.enter(|| UdpSocket::bind("192.0.2.1:0").unwrap());
    setsockopt(&sender, sockopt::UdpGsoSegment, &8).unwrap();
    sender.send_to(b"first...second..evil", listener.local_addr().unwrap()).unwrap();
    for expected in [b"first...", b"second.."] {
        let mut buffer = [0; 100];
        let length = listener.recv(&mut buffer).unwrap();
        assert_eq!(&buffer[..length], expected);
    }
    let dropped = || {
        daemon.sanctl("offload status -o json").json()["interfaces"][0]["fates"]["dropped"].take()
    };
    eventually("the third is dropped", || dropped() == 1);
    assert_eq!(daemon.count("/protocols/udp/packets"), 3);
}

#[test]
fn a_tunnels_packets_return_whole_although_their_sender_left_them_to_be_cut_and_summed() {
    for mode in MODES {
        let (client, server) = Host::pair();
        for (host, own, other) in [(&client, 1, 2), (&server, 2, 1)] {
            host.shell(&format!(
                "ip link add vx0 up type vxlan id 7 remote 192.0.2.{other} dstport 4789
                 ip address add 198.51.100.{own}/24 dev vx0"
            ));
        }
        let daemon = inline(&server, mode);
        client.echo(&server, "198.51.100.2", 5_000_000);
        assert!(arrives(&client, &server, "198.51.100.2:0", b"harmless"));
        // Generic mode counts a merged packet as one.
        assert!(daemon.count("/total/offloaded") > if mode == "generic" { 75 } else { 3000 });
        assert_eq!(server.shell("nstat -asz TcpInCsumErrors").split_whitespace().nth(2), Some("0"));
    }
}

/// Puts a program that ends the chain in front of all others, as a tcx link or else as a filter.
fn put_in_front(daemon: &Daemon, side: &str) -> Option<OwnedFd> {
    let path = foreign_program(daemon, "tc", 0);
    let object = ObjectBuilder::default().open_file(&path).unwrap().load().unwrap();
    let program = object.progs().next().unwrap().as_fd().as_raw_fd();
    let link = daemon.host.enter(|| {
        let device = nix::net::if_::if_nametoindex("eth0").unwrap() as i32;
        let hook = if side == "ingress" { sys::BPF_TCX_INGRESS } else { sys::BPF_TCX_EGRESS };
        let size = size_of::<sys::bpf_link_create_opts>() as _;
        let options =
            sys::bpf_link_create_opts { sz: size, flags: sys::BPF_F_BEFORE, ..Default::default() };
        #[allow(unsafe_code, reason = "libbpf-rs has no tcx links")]
        // SAFETY: the options outlive the call, and the descriptor that it returns is new.
        unsafe {
            let link = sys::bpf_link_create(program, device, hook, &options);
            (link >= 0).then(|| OwnedFd::from_raw_fd(link))
        }
    });
    if link.is_none() {
        daemon.host.shell(&format!(
            "tc qdisc replace dev eth0 clsact
             tc filter add dev eth0 {side} prio 1 bpf direct-action object-file {} section tc",
            path.display()
        ));
    }
    link
}

#[test]
fn our_programs_run_ahead_of_others_that_end_the_chain() {
    let (client, server) = Host::pair();
    let mut daemon = Daemon::on(&server);
    let _earlier = ["ingress", "egress"].map(|side| put_in_front(&daemon, side));
    daemon.start("--interface eth0 --xdp-mode tc");
    daemon.apply(
        r#""default_action": "drop", "rules": [{"state": "established", "action": "pass"}]"#,
    );
    // The host's socket is not connected, so only the tracker can know a reply.
    let gets_replies = || {
        let [near, far] =
            [&server, &client].map(|host| host.enter(|| UdpSocket::bind("0.0.0.0:0").unwrap()));
        far.set_read_timeout(Some(PATIENCE)).unwrap();
        near.set_read_timeout(Some(PATIENCE / 60)).unwrap();
        near.send_to(b"?", ("192.0.2.1", far.local_addr().unwrap().port())).unwrap();
        far.send_to(b"!", far.recv_from(&mut [0]).unwrap().1).unwrap();
        near.recv(&mut [0]).is_ok()
    };
    let is_closed = || !arrives(&client, &server, "192.0.2.2:0", b"");
    assert!(is_closed() && gets_replies());

    let _later = ["ingress", "egress"].map(|side| put_in_front(&daemon, side));
    eventually("ours are in front again", || is_closed() && gets_replies());
    assert_eq!(problems(&daemon), [""; 0]);
}

#[test]
fn a_capture_has_the_tag_that_the_kernel_took_out_of_the_frame() {
    let (client, server) = Host::pair();
    let mut daemon = Daemon::on(&server);
    daemon.start("--interface eth0 --xdp-mode tc");
    daemon.apply(r#""rules": [{"vlan": 7, "action": "drop"}]"#);
    let frame = Packet { vlans: vec![7, 8], ..Packet::v4(UDP) }.frame();
    let _flood = client.wire("eth0").flood(frame.clone());
    daemon.sanctl("capture --verdict drop --count 1 -w taken.pcapng").ok();
    assert_eq!(frames(&daemon.path("taken.pcapng")), [frame]);
}
