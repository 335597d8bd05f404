//! The daemon's service to `sansock`.

use std::io::{Read, Write};
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::process::Command;

use nix::sys::signal::Signal;
use sanitizer_api::v1;
use sanitizer_dataplane::socket_filter::{Plan, Table, Transport, is_locked, request};
use sanitizer_tests::program::{eventually, run};
use serde_json::{Value, json};

use crate::support::{BOTH, GROUP, NOBODY, Site};

fn listed(site: &Site) -> Vec<Value> {
    site.daemon.sanctl("sockets -o json").json()["filters"].as_array().unwrap().clone()
}

#[test]
fn counters_are_listed_while_the_socket_is_open() {
    let site = Site::with_daemon("");
    let server = site.serve(NOBODY, &format!("{BOTH} --attach daemon --allow 192.0.2.1"));
    (0..3).for_each(|_| site.expect("192.0.2.1", true));
    (0..2).for_each(|_| site.expect("192.0.2.9", false));

    let [tcp, udp] = &listed(&site)[..] else { panic!("expected two filters") };
    let fields = ["protocol", "address", "uid", "pid", "passed_packets", "dropped_bytes"];
    assert_eq!(
        json!(fields.map(|field| &udp[field])),
        json!(["udp", "[::]:7000", NOBODY, server.0.id(), 3, 2 * (8 + 5)])
    );
    assert!(
        tcp["passed_packets"].as_u64() >= Some(9) && tcp["dropped_packets"].as_u64() >= Some(2)
    );
    assert!(site.daemon.sanctl("sockets").ok().contains("udp:[::]:7000"));
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let mut service = site.daemon.client().await.socket_filters();
        let mut page_token = String::new();
        for protocol in ["tcp", "udp"] {
            let request = v1::ListSocketFiltersRequest { page_size: 1, page_token };
            let page = service.list_socket_filters(request).await.unwrap().into_inner();
            assert_eq!(page.filters[0].protocol, protocol);
            page_token = page.next_page_token;
        }
        assert_eq!(page_token, "");
    });

    drop(server);
    eventually("the filters are gone", || listed(&site).is_empty());
}

#[test]
fn each_user_has_a_quota_which_closed_sockets_give_back() {
    let site = Site::with_daemon("--sansock-quota 2");
    let another = "--listen tcp:[::]:7001 --attach daemon -- true";
    let server = site.serve(NOBODY, &format!("{BOTH} --attach daemon"));
    site.run(NOBODY, another).fails_with("has 2 filtered sockets and asks for 1 more");
    site.run(GROUP + 1, another).ok();
    drop(server);
    site.run(NOBODY, another).ok();
}

#[test]
fn all_users_share_a_bound_on_memory() {
    let site = Site::with_daemon("--sansock-memory 1");
    let sockets = |ports: std::ops::Range<u16>| {
        ports.map(|port| format!("--listen udp:[::]:{port} ")).collect::<String>()
            + "--attach daemon"
    };
    let another = format!("{} -- true", sockets(7100..7105));
    let server = site.serve(NOBODY, &sockets(7000..7005));
    site.run(GROUP + 1, &another).fails_with("have --sansock-memory raised");
    drop(server);
    site.run(GROUP + 1, &another).ok();
}

#[test]
fn many_users_together_have_a_bound_on_their_requests() {
    let site = Site::with_daemon("");
    let mut crowd = Command::new("python3");
    crowd.args(["-c", include_str!("crowd.py"), &GROUP.to_string()]);
    let report = run(crowd.current_dir(site.daemon.path(""))).ok();
    let (admitted, answer) = report.split_once(' ').unwrap();
    // On a slow machine some have timed out by then, and made room.
    assert!(admitted.parse::<usize>().unwrap() >= 256, "{report}");
    assert_eq!(answer, "256 requests are waiting; try again\n");
    let another = "--listen tcp:[::]:7001 --attach daemon -- true";
    eventually("there is room again", || site.run(NOBODY, another).status == Some(0));
}

#[test]
fn sockets_that_the_daemon_has_no_room_for_do_not_stay_open_in_it() {
    let mut site = Site::create();
    site.daemon.launcher = "prlimit --nofile=200";
    site.start_daemon("");
    let socket = site.daemon.host.bind_udp("127.0.0.1:7000");
    let (mut stream, mut answer) =
        (UnixStream::connect(site.daemon.path("service")).unwrap(), String::new());
    request::send_sockets(&stream, &[socket.as_fd(); request::MAX_SOCKETS]).unwrap();
    stream.read_to_string(&mut answer).unwrap();
    assert!(answer.contains("out of descriptors"), "{answer}");
    site.run(NOBODY, "--listen tcp:[::]:7001 --attach daemon -- true").ok();
}

#[test]
fn it_is_off_by_default_and_then_only_for_its_group() {
    let mut site = Site::create();
    let start = "--listen udp:[::]:7000 --knock 9000 -- echo started";
    site.daemon.start("--interface lo");
    let refused = site.run(NOBODY, start);
    refused.fails_with("ask the administrator to run it with --sansock-group");
    refused.fails_with("cannot remember knocks");
    assert_eq!(refused.stdout, "");

    site.daemon.stop(Signal::SIGTERM);
    site.start_daemon("");
    site.run(GROUP - 1, start).fails_with("ask to be added to the daemon's --sansock-group");
    assert_eq!(site.run(NOBODY, start).ok(), "started\n");
    assert_eq!(site.daemon.path("socket").metadata().unwrap().mode() & 0o777, 0o600);
    let mut misdirected = site.daemon.sanctl_command(&["status"]);
    misdirected.env("SANCTL_SERVER", "unix:service");
    assert_eq!(sanitizer_tests::program::run(&mut misdirected).status, Some(1));
}

#[test]
fn filters_outlive_the_daemon() {
    let mut site = Site::with_daemon("");
    let _server = site.serve(NOBODY, &format!("{BOTH} --knock 9000 --open-for 10m"));
    site.daemon.stop(Signal::SIGKILL);
    site.expect("198.51.100.1", false);
    site.knock("198.51.100.2 9000");
    site.expect("198.51.100.1", true);
}

#[test]
fn bad_requests_are_refused_and_attach_nothing() {
    let site = Site::with_daemon("");
    let connect = || UnixStream::connect(site.daemon.path("service")).unwrap();
    let ask = |sockets: &[BorrowedFd], body: &[u8]| {
        let (mut stream, mut answer) = (connect(), Vec::new());
        request::send_sockets(&stream, sockets).unwrap();
        _ = stream.write_all(body);
        _ = stream.shutdown(Shutdown::Write);
        _ = stream.read_to_end(&mut answer);
        String::from_utf8(answer).unwrap()
    };
    let udp = site.daemon.host.bind_udp("127.0.0.1:7000");
    let body = |change: fn(&mut Table)| {
        let mut plan = Plan {
            transport: Transport::Udp,
            address: udp.local_addr().unwrap(),
            table: Table { ranges: vec![Default::default()], checks: vec![Default::default()] },
            knocks: 0,
            knock: 0,
            knock_within: Default::default(),
            open_for: Default::default(),
        };
        change(&mut plan.table);
        let mut bytes = Vec::new();
        request::write_plan(&mut bytes, &plan).unwrap();
        bytes
    };
    let (good, unix) = (body(|_| ()), UnixStream::pair().unwrap().0);
    for (sockets, body, words) in [
        (vec![], good.clone(), "holds no socket"),
        (vec![udp.as_fd(), unix.as_fd()], good.repeat(2), "only TCP and UDP"),
        (vec![udp.as_fd()], good[..good.len() - 1].to_vec(), "bad request"),
        (vec![udp.as_fd()], vec![0xff; 100], "too large"),
        (vec![udp.as_fd()], body(|table| table.checks.clear()), "empty"),
        (vec![udp.as_fd()], body(|table| table.ranges[0].first_check = 1), "outside its table"),
    ] {
        let answer = ask(&sockets, &body);
        assert!(answer.contains(words) && !is_locked(udp.as_fd()), "{words}: {answer}");
    }
    assert_eq!(ask(&[udp.as_fd()], &good), request::GRANTED);
    assert!(ask(&[udp.as_fd()], &good).contains("locked filter already"));

    // A user who says nothing gets few connections, and delays nobody else.
    let (silent, mut answers) = ([(); 17].map(|()| connect()), Vec::new());
    eventually("one is turned away", || {
        for mut stream in &silent {
            stream.set_nonblocking(true).unwrap();
            _ = stream.read_to_end(&mut answers);
        }
        String::from_utf8_lossy(&answers).contains("16 requests waiting")
    });
    site.run(NOBODY, "--listen tcp:[::]:7001 --attach daemon -- true").ok();
}
