//! How the program is started, and when it is not.

use std::io::ErrorKind;
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use sanitizer_dataplane::socket_filter::{Instruction, attach_classic};
use sanitizer_tests::hosts::Host;
use sanitizer_tests::program::PATIENCE;
use sanitizer_tests::sansock::filter;

use crate::support::{ROOT, SILENCE, Site};

#[test]
fn the_program_gets_named_sockets_and_no_other_descriptor() {
    let site = Site::create();
    let start = "--listen web=tcp:127.0.0.1:80 --listen udp6:[::]:53 --user 65534 --";
    let variables = site.run(ROOT, &format!("{start} printenv LISTEN_FDS LISTEN_FDNAMES USER"));
    assert_eq!(variables.ok(), "2\nweb:udp-53\nnobody\n");
    let listing = site.run(ROOT, &format!("{start} ls -l /proc/self/fd")).ok();
    assert!(listing.contains(" 3 -> socket:") && listing.contains(" 4 -> socket:"), "{listing}");
    assert!(!listing.contains(" 5 -> socket:") && !listing.contains("bpf"), "{listing}");
    assert!(!site.run(ROOT, &format!("{start} id")).ok().contains("root"));
    site.run(ROOT, &format!("{start} ./missing")).fails_with("cannot start ./missing");
}

#[test]
fn handed_sockets_come_first_and_keep_their_names() {
    let site = Site::create();
    let start = "--listen first=tcp:[::]:7000 --listen second=udp:[::]:7000 --attach classic --";
    let relay = "./sansock --keep-locked --listen third=udp:[::]:7001 --";
    let variables = site.run(ROOT, &format!("{start} {relay} printenv LISTEN_FDS LISTEN_FDNAMES"));
    assert_eq!(variables.ok(), "3\nfirst:second:third\n");
}

#[test]
fn what_makes_no_sense_on_a_socket_is_refused_by_name() {
    let site = Site::create();
    let refuses = |flags: &str, words| {
        let refused = site.run(ROOT, &format!("--listen udp:[::]:7000 {flags} -- echo started"));
        refused.fails_with(words);
        assert_eq!(refused.stdout, "");
    };
    let many: Vec<_> = (1..300).map(|port| format!(r#"{{"src_port": {port}}}"#)).collect();
    for (members, words) in [
        (r#""rules": [{"name": "far", "ttl": 1}]"#, r#"rule 1 ("far"): "ttl" cannot"#),
        (r#""rules": [{"dst": "192.0.2.2", "enabled": false}]"#, r#""dst" cannot"#),
        (r#""rules": [{"normalize": ["clear_reserved"]}]"#, r#""normalize" cannot"#),
        (r#""rules": [{"action": "offload_af_xdp"}]"#, r#""offload_af_xdp" cannot"#),
        (r#""rules": [{"not_src": "@self"}]"#, r#""@self" cannot"#),
        (r#""rules": [{"protocol": "icmp"}]"#, r#""protocol" never"#),
        (r#""rules": [{"interface": "eth7"}]"#, r#"no interface "eth7""#),
        (r#""scrub": {"normalize": ["clear_reserved"]}"#, r#""scrub" cannot"#),
        (r#""rules": [{"limit": {"packets_per_second": 1}}]"#, r#""limit" cannot"#),
        (r#""rules": [{"state": "new"}]"#, r#""state" cannot"#),
        (r#""rules": [{"audit": true, "action": "drop"}]"#, r#""audit" cannot"#),
        (r#""audit": true"#, r#""audit" cannot"#),
        (r#""sets": {"s": {}}, "rules": [{"src": "@s"}]"#, r#""sets" cannot"#),
        (r#""non_ip": "drop""#, r#""non_ip" cannot"#),
        (r#""rules": [}"#, "line 1"),
        (format!(r#""rules": [{}]"#, many.join(",")).as_str(), "more than 255 pairs"),
    ] {
        site.daemon.write("policy.json", format!(r#"{{"version": "1", {members}}}"#));
        refuses("--policy policy.json", words);
    }
    refuses("--knock 9000,7000", "udp:7000 is used twice");
    refuses("--user no-such-user", "there is no user");
    refuses("--listen tcp:192.0.2.77:80", "cannot listen on tcp:192.0.2.77:80");
    for usage in [
        "--",
        "--listen sctp:[::]:1 --",
        "--listen tcp:[::]:0 --",
        "--listen a:b=tcp:[::]:1 --",
        "--listen tcp:[::]:1 --allow @self --",
        "--listen tcp:[::]:1 --open-for 1s --",
        "--listen tcp:[::]:1 --allow ::1 --program own.o --",
    ] {
        assert_eq!(site.run(ROOT, &format!("{usage} true")).status, Some(2), "{usage}");
    }
}

#[test]
fn a_handed_socket_keeps_no_connection_that_the_rules_refuse() {
    Host::create().enter(|| {
        for (bound, flags, is_kept) in [
            ("127.0.0.1:0", "--allow=127.0.0.1", true),
            ("[::]:0", "--allow=127.0.0.1", true),
            ("[::]:0", "--allow=::/0", false),
            ("127.0.0.1:0", "--deny-interface=lo", false),
        ] {
            let listener = TcpListener::bind(bound).unwrap();
            let address = ([127, 0, 0, 1], listener.local_addr().unwrap().port()).into();
            let _early = TcpStream::connect_timeout(&address, PATIENCE).unwrap();
            filter(&listener, &[flags]).ok();
            listener.set_nonblocking(true).unwrap();
            assert_eq!(listener.accept().is_ok(), is_kept, "{bound} {flags}");
            let time = if is_kept { PATIENCE } else { SILENCE };
            let late = TcpStream::connect_timeout(&address, time).err().map(|it| it.kind());
            assert_eq!(late, (!is_kept).then_some(ErrorKind::TimedOut), "{bound} {flags}");
        }
    });
}

#[test]
fn a_handed_socket_loses_early_datagrams_and_its_filter_is_locked() {
    Host::create().enter(|| {
        for method in ["--attach=ebpf", "--attach=classic"] {
            let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
            // Connected, it has the state of an established TCP socket, and is judged all the same.
            socket.connect(socket.local_addr().unwrap()).unwrap();
            socket.send(b"early").unwrap();
            filter(&socket, &[method, "--deny=127.0.0.1"]).ok();

            let pass_all = Instruction { code: 6, jt: 0, jf: 0, k: u32::MAX };
            let replaced = attach_classic(socket.as_fd(), &[pass_all]);
            assert_eq!(replaced.unwrap_err().kind(), ErrorKind::PermissionDenied);
            filter(&socket, &[]).fails_with("came with a locked filter");
            filter(&socket, &["--keep-locked"]).ok();

            socket.send(b"late").unwrap();
            socket.set_read_timeout(Some(SILENCE)).unwrap();
            assert_eq!(socket.recv(&mut [0]).unwrap_err().kind(), ErrorKind::WouldBlock);
        }
    });
}

#[test]
fn a_handed_socket_that_cannot_be_guarded_is_refused() {
    Host::create().enter(|| {
        filter(&UnixStream::pair().unwrap().0, &[]).fails_with("not a TCP or UDP socket");
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let connection = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        filter(&connection, &[]).fails_with("set Accept=no");
    });
}
