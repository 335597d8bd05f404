//! The IDS beside heavy flows: it keeps their order, and they cost other flows nothing.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use nix::sys::signal::Signal;
use nix::sys::socket::{setsockopt, sockopt};
use sanitizer_tests::daemon::Daemon;
use sanitizer_tests::hosts::{Host, stay_on_this_cpu};
use sanitizer_tests::packet::{Packet, UDP};
use sanitizer_tests::program::{PATIENCE, eventually};
use sanitizer_tests::replay::read_eve;

use crate::support::{MODES, datagram_with, problems};

const RULES: &str = r#"
    alert http any any -> any any (flow:established,to_server; http.uri; content:"/evil"; sid:1;)
    alert udp any any -> any 7 (content:"evil payload"; sid:2;)
    drop ip any any -> any any (content:"near miss"; content:"never sent"; distance:0; within:12; sid:3;)"#;

/// The kernel takes it for a match of the last signature, and user space does not.
const NEAR_MISS: &str = "never sent, near miss";

fn start(flags: &str) -> (Daemon, Host) {
    let (client, server) = Host::pair();
    let mut daemon = Daemon::on(&server);
    daemon.write("test.rules", RULES);
    daemon.start(&format!("--interface eth0 --signatures test.rules --eve eve.json {flags}"));
    // Packets that wait for a neighbour's address may be overtaken.
    client.echo(&server, "192.0.2.2", 1);
    (daemon, client)
}

#[test]
fn inline_reorders_no_datagram() {
    const COUNT: u32 = 20_000;
    for mode in MODES {
        let (daemon, client) = start(&format!("--ids inline --xdp-mode {mode}"));
        let server = daemon.host.bind_udp("192.0.2.2:5000");
        setsockopt(&server, sockopt::RcvBufForce, &(64 << 20)).unwrap();
        server.set_read_timeout(Some(PATIENCE)).unwrap();
        let (mut received, mut datagram) = (Vec::new(), [0; 4_000]);
        client.enter(|| {
            stay_on_this_cpu();
            let socket = UdpSocket::bind("192.0.2.1:0").unwrap();
            for number in 0..COUNT {
                let rest = match number % 500 {
                    0 | 130 | 131 => NEAR_MISS.into(),
                    300 => vec![0; 3_000],
                    _ => vec![0; 100],
                };
                let payload = [&number.to_be_bytes()[..], &rest].concat();
                socket.send_to(&payload, "192.0.2.2:5000").unwrap();
                // So few are in flight that none is lost.
                while number % 100 == 99 && received.len() <= number as usize {
                    server.recv(&mut datagram).unwrap();
                    received.push(u32::from_be_bytes(*datagram.first_chunk().unwrap()));
                }
            }
        });
        let late = received.windows(2).filter(|pair| pair[0] > pair[1]).count();
        assert_eq!(late, 0, "{mode}");
        for interest in ["pattern", "order", "none"] {
            assert!(daemon.count(&format!("/ids/interests/{interest}")) > 0, "{mode}: {interest}");
        }
    }
}

#[test]
fn a_flow_that_fills_its_queue_is_cut_short_and_not_overtaken() {
    for mode in MODES {
        let (daemon, client) = start(&format!("--ids inline --xdp-mode {mode}"));
        let server = daemon.host.bind_udp("0.0.0.0:5000");
        setsockopt(&server, sockopt::RcvBufForce, &(256 << 20)).unwrap();
        server.set_read_timeout(Some(Duration::from_secs(1))).unwrap();
        client.enter(|| {
            stay_on_this_cpu();
            let socket = UdpSocket::bind("192.0.2.1:0").unwrap();
            let rest = format!("{NEAR_MISS:1400}");
            for number in 0..60_000u32 {
                let payload = [&number.to_be_bytes(), rest.as_bytes()].concat();
                socket.send_to(&payload, "192.0.2.2:5000").unwrap();
            }
        });
        let mut number = [0; 4];
        let next = || server.recv(&mut number).ok().map(|_| u32::from_be_bytes(number));
        let received: Vec<_> = std::iter::from_fn(next).collect();
        assert!(!received.is_empty() && received.is_sorted(), "{mode}");
    }
}

#[test]
fn inline_reorders_no_segment() {
    for mode in MODES {
        let (daemon, client) = start(&format!("--ids inline --xdp-mode {mode}"));
        let listener = daemon.host.enter(|| TcpListener::bind("192.0.2.2:0").unwrap());
        let address = listener.local_addr().unwrap();
        let mut near = client.enter(|| TcpStream::connect_timeout(&address, PATIENCE).unwrap());
        let (mut far, _) = listener.accept().unwrap();
        near.set_nodelay(true).and(far.set_read_timeout(Some(PATIENCE))).unwrap();
        client.enter(|| {
            stay_on_this_cpu();
            let (pieces, mut received) = ([NEAR_MISS.as_bytes(), &[0x7f; 996]], [0; 9_000]);
            for _ in 0..2_000 {
                [1, 1, 1, 1, 1, 0, 1, 1, 1]
                    .iter()
                    .for_each(|&it| near.write_all(pieces[it]).unwrap());
                far.read_exact(&mut received[..NEAR_MISS.len() + 8 * 996]).unwrap();
            }
        });
        let early = daemon.host.shell("nstat -asz TcpExtTCPOFOQueue");
        assert_eq!(early.split_whitespace().nth(2), Some("0"), "{mode}");
        assert!(daemon.count("/ids/interests/pattern") > 0, "{mode}");
    }
}

#[test]
fn none_of_200_alerts_is_lost_beside_a_download() {
    const DOWNLOAD: u64 = 300_000_000;
    for flags in ["--ids host", "--ids inline", "--ids inline --xdp-mode tc"] {
        let (daemon, client) = start(flags);
        let listener = daemon.host.listen("192.0.2.2:80");
        let request = |path: &str| {
            let address = listener.local_addr().unwrap();
            let mut near = client.enter(|| TcpStream::connect_timeout(&address, PATIENCE).unwrap());
            let request = format!("GET {path} HTTP/1.1\r\nHost: a\r\n\r\n");
            near.write_all(request.as_bytes()).unwrap();
            let (mut far, _) = listener.accept().unwrap();
            near.set_read_timeout(Some(PATIENCE))
                .and(far.set_read_timeout(Some(PATIENCE)))
                .unwrap();
            far.read_exact(&mut vec![0; request.len()]).unwrap();
            (near, far)
        };
        let ((mut near, mut far), asked) = (request("/file"), AtomicU64::new(0));
        std::thread::scope(|scope| {
            scope.spawn(|| {
                write!(far, "HTTP/1.1 200 OK\r\nContent-Length: {DOWNLOAD}\r\n\r\n").unwrap();
                let part = vec![b'~'; DOWNLOAD as usize / 200];
                for sent in 0..200 {
                    // The download lasts as long as the requests do.
                    eventually("the requests keep up", || asked.load(Relaxed) + 20 > sent);
                    far.write_all(&part).unwrap();
                }
                far.shutdown(std::net::Shutdown::Write).unwrap();
            });
            scope.spawn(|| {
                assert!(std::io::copy(&mut near, &mut std::io::sink()).unwrap() > DOWNLOAD)
            });
            for _ in 0..200 {
                request("/evil");
                asked.fetch_add(1, Relaxed);
            }
        });
        eventually("all have alerted", || read_eve(&daemon.path("eve.json")).len() == 200);
    }
}

#[test]
fn a_flow_that_cannot_be_bypassed_leaves_room_for_the_others() {
    let payload = [&[8, 0, 0, 0, 0, 0, 1, 0][..], &[0; 1_400]].concat();
    let tunnel = Packet { ports: (5555, 4789), payload, ..Packet::v4(UDP) }.frame();
    let matching = datagram_with(9, format!("{NEAR_MISS:1400}").as_bytes());
    for (flags, heavy) in [
        ("--ids host", &matching),
        ("--ids host --xdp-mode tc", &tunnel),
        ("--ids mirror --force-mirror", &tunnel),
    ] {
        let (client, server) = Host::pair();
        let mut daemon = Daemon::on(&server);
        daemon.write("test.rules", RULES);
        daemon.start(&format!("--interface eth0 --signatures test.rules --eve eve.json {flags}"));
        let wire = client.wire("eth0");
        let flood = |frames| (0..frames).for_each(|_| wire.send(heavy));

        daemon.freeze();
        flood(34_000);
        for port in 50_000..50_200 {
            let payload = b"an evil payload".into();
            wire.send(&Packet { ports: (port, 7), payload, ..Packet::v4(UDP) }.frame());
            flood(10);
        }
        daemon.signal(Signal::SIGCONT);
        eventually("all have alerted", || read_eve(&daemon.path("eve.json")).len() == 200);
        let is_shown = || problems(&daemon).iter().any(|it| it.contains("IDS has lost packets"));
        assert!(is_shown(), "{flags}");
        eventually("it is logged", || daemon.log().contains("IDS has lost packets"));
        if flags.contains("mirror") {
            eventually("the problem has passed", || !is_shown());
        }
    }
}

#[test]
fn a_lack_of_memory_is_a_problem_and_fails_closed_if_asked() {
    for (flag, is_open) in [("", true), ("--fail-closed", false)] {
        let (daemon, client) = start(&format!("--ids inline --ids-memory 256KiB {flag}"));
        let listener = daemon.host.listen("192.0.2.2:80");
        let head = format!("PUT / HTTP/1.1\r\nContent-Length: 1301\r\n\r\n{}", "~".repeat(1_300));
        let upload = |_| {
            let address = listener.local_addr().unwrap();
            let mut near = client.enter(|| TcpStream::connect_timeout(&address, PATIENCE).unwrap());
            let (mut far, _) = listener.accept().unwrap();
            near.write_all(head.as_bytes()).and(far.set_read_timeout(Some(PATIENCE))).unwrap();
            far.read_exact(&mut vec![0; head.len()]).unwrap();
            (near, far)
        };
        let mut uploads: Vec<_> = (0..100).map(upload).collect();
        assert!(problems(&daemon).iter().any(|it| it.contains("--ids-memory")));

        let (near, far) = &mut uploads[0];
        near.write_all(b"~GET /evil HTTP/1.1\r\n\r\n").unwrap();
        if is_open {
            far.read_exact(&mut [0]).unwrap();
            eventually("it alerts", || read_eve(&daemon.path("eve.json")).len() == 1);
        } else {
            eventually("it is dropped", || daemon.count("/drops/signature") > 0);
            far.set_nonblocking(true).unwrap();
            assert!(far.read(&mut [0]).is_err());
        }
    }
}
