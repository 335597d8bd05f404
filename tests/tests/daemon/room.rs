//! Other owners and restricted clients cannot use up what the operator needs.

use std::net::TcpStream;

use sanitizer_api::Client;
use sanitizer_api::v1::{self, ErrorReason};
use sanitizer_tests::daemon::Daemon;
use sanitizer_tests::hosts::Host;
use tokio_stream::wrappers::ReceiverStream;

use crate::credentials::{ADDRESS, beside, connect, secured_daemon, secured_flags};
use crate::support::{BLOCK_PORT_9, create, many_rules, names, policy, refusal, rule};

fn started() -> Daemon {
    let mut daemon = Daemon::on(&Host::create());
    daemon.start("--interface lo");
    daemon
}

async fn add_rule(api: &Client, owner: &str, name: &str) -> Result<(), tonic::Status> {
    let request = v1::CreateRuleRequest { owner: owner.into(), ..create(rule(name, 1)) };
    api.policy().create_rule(request).await.map(drop)
}

#[tokio::test]
async fn default_writes_beside_a_thousand_other_owners() {
    let daemon = started();
    let api = daemon.client().await;
    let apply = async |owner: String| {
        let policy = v1::Policy { owner, ..policy(r#""metadata": {"a": "b"}"#) };
        api.apply(policy, Default::default()).await
    };
    for index in 0..1000 {
        apply(format!("o{index}")).await.unwrap();
    }
    assert_eq!(refusal(apply("late".into()).await).0, ErrorReason::LimitExceeded);
    add_rule(&api, "default", "mine").await.unwrap();
    add_rule(&api, "o0", "theirs").await.unwrap();
    assert_eq!(names(&api, "").await, ["mine"]);
}

#[tokio::test]
async fn default_writes_when_others_have_all_the_rules_sets_and_added_entries() {
    let mut daemon = started();
    let api = daemon.client().await;
    let sets: Vec<_> = (0..1024).map(|index| format!(r#""s{index}": {{}}"#)).collect();
    let sets = policy(&format!(r#""sets": {{{}}}"#, sets.join(",")));
    let full = v1::Policy { owner: "other".into(), rules: many_rules(100_000), ..sets };
    api.apply(full, Default::default()).await.unwrap();
    let add = async |owner: &str, addresses: std::ops::Range<u32>| {
        let text = |index| std::net::Ipv4Addr::from(0x0a00_0000 + 2 * index).to_string();
        let request = v1::AddSetEntriesRequest {
            owner: owner.into(),
            name: "s0".into(),
            entries: addresses.map(text).collect(),
            ..Default::default()
        };
        api.sets().add_set_entries(request).await
    };
    add("other", 0..125_000).await.unwrap();
    add("other", 125_000..250_000).await.unwrap();

    assert_eq!(refusal(add_rule(&api, "third", "a").await).0, ErrorReason::LimitExceeded);
    assert_eq!(refusal(add("other", 250_000..250_001).await).0, ErrorReason::LimitExceeded);
    daemon.write("list", "203.0.113.0/24\n");
    daemon.sanctl("set load --owner third s0 list").fails_with("1025 sets");

    daemon.apply(&format!(r#""sets": {{"s0": {{}}}}, {BLOCK_PORT_9}"#));
    add("default", 0..4000).await.unwrap();
    daemon.stop(nix::sys::signal::Signal::SIGTERM);
    daemon.start("--interface lo");
    assert_eq!(daemon.sanctl("status -o json").json()["rule_count"], 100_001);
    daemon.sanctl("set test s0 10.0.0.2").ok();
}

#[test]
fn a_client_that_is_limited_to_a_set_leaves_the_operator_room_to_add() {
    let (daemon, authority) = secured_daemon();
    daemon.apply(r#""sets": {"blocked": {}, "friends": {}}"#);
    beside(&daemon, async {
        let banner = connect(&authority.certified("banner")).await.unwrap();
        let add = async |addresses: std::ops::Range<u32>| {
            let text = |index| std::net::Ipv4Addr::from(0x0a00_0000 + 2 * index).to_string();
            let (name, entries) = ("blocked".into(), addresses.map(text).collect());
            let request = v1::AddSetEntriesRequest { name, entries, ..Default::default() };
            banner.sets().add_set_entries(request).await
        };
        add(0..123_000).await.unwrap();
        add(123_000..246_000).await.unwrap();
        assert_eq!(refusal(add(246_000..246_001).await).0, ErrorReason::LimitExceeded);
    });
    daemon.sanctl("set add friends 198.51.100.7").ok();
}

#[test]
fn limited_clients_leave_uploads_to_admins() {
    let (daemon, authority) = secured_daemon();
    beside(&daemon, async {
        let limited = connect(&authority.certified("controller")).await.unwrap();
        let mut silent = Vec::new();
        for _ in 0..20 {
            let ((policy, policies), (set, sets)) =
                (tokio::sync::mpsc::channel(1), tokio::sync::mpsc::channel(1));
            let client = limited.clone();
            let uploads = tokio::spawn(async move {
                let (mut first, mut second) = (client.policy(), client.sets());
                tokio::select! {
                    _ = first.upload_policy(ReceiverStream::new(policies)) => {}
                    _ = second.load_set(ReceiverStream::new(sets)) => {}
                }
            });
            silent.push((uploads, policy, set));
        }
        // These come after the uploads, on the same connection.
        for _ in 0..2 {
            limited.daemon().get_info(v1::GetInfoRequest {}).await.unwrap();
        }
        daemon.write("list", "203.0.113.0/24\n");
        daemon.sanctl("set load feed list").ok();
        daemon.client().await.apply(policy(BLOCK_PORT_9), Default::default()).await.unwrap();
        limited.daemon().get_info(v1::GetInfoRequest {}).await.unwrap();
        assert!(silent.iter().all(|(uploads, ..)| !uploads.is_finished()));
    });
}

#[test]
fn read_only_clients_and_strangers_leave_tcp_connections_to_admins() {
    let (mut daemon, authority) = secured_daemon();
    daemon.stop(nix::sys::signal::Signal::SIGTERM);
    daemon.launcher = "prlimit --nofile=140";
    daemon.start(&secured_flags());
    beside(&daemon, async {
        let (mut admitted, mut refused) = (Vec::new(), Vec::new());
        for _ in 0..40 {
            let viewer = connect(&authority.with_token("viewer-token")).await.unwrap();
            match viewer.daemon().get_info(v1::GetInfoRequest {}).await {
                Ok(_) => admitted.push(viewer),
                outcome => refused.push((refusal(outcome).0, viewer)),
            }
        }
        assert!(!refused.is_empty() && refused.iter().all(|it| it.0 == ErrorReason::LimitExceeded));
        let _strangers: Vec<_> = (0..10).map(|_| TcpStream::connect(ADDRESS).unwrap()).collect();

        let admin = connect(&authority.with_token("admin-token")).await.unwrap();
        add_rule(&admin, "default", "mine").await.unwrap();
        for viewer in admitted {
            assert_eq!(names(&viewer, "").await, ["mine"]);
        }
    });
}
