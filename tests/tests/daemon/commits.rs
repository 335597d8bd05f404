//! History, rollback and the confirm timer.

use nix::sys::signal::Signal;
use sanitizer_api::v1;
use sanitizer_tests::daemon::Daemon;
use sanitizer_tests::hosts::Host;
use sanitizer_tests::program::eventually;
use serde_json::json;

use crate::support::{BLOCK_PORT_9, create, datagram, many_rules, names, refusal, rule};

fn verdict(daemon: &Daemon) -> serde_json::Value {
    daemon
        .sanctl("trace --src 192.0.2.1 --dst 192.0.2.2 --protocol udp --dst-port 9 -o json")
        .json()["verdict"]
        .take()
}

#[test]
fn an_unconfirmed_commit_rolls_back_by_itself() {
    let (daemon, client) = Daemon::with_client();
    daemon.write_policy("block.json", BLOCK_PORT_9);
    daemon.sanctl("apply -f block.json --confirm-within 200ms").ok();
    eventually("it is rolled back", || {
        daemon.sanctl("history -o json").json()[0]["author"] == "confirm timer"
    });
    daemon.sanctl("confirm 1").fails_with("no such commit");
    client.wire("eth0").send(&datagram(9));
    daemon.expect_count("/protocols/udp/passed", 1);
}

#[test]
fn a_waiting_commit_holds_its_owner_alone_until_it_is_confirmed() {
    let (mut daemon, _client) = Daemon::with_client();
    daemon.write_policy("block.json", BLOCK_PORT_9);
    daemon.sanctl("apply -f block.json --confirm-within 1h").ok();
    daemon.stop(Signal::SIGKILL);
    daemon.start("--interface eth0");
    daemon.sanctl("confirm --dry-run").ok();
    daemon.sanctl(r#"rule add {"name":"a"}"#).fails_with("confirm it or roll it back first");
    daemon.sanctl(r#"rule add {"name":"a","ttl":1} --owner other"#).ok();

    daemon.sanctl("confirm").ok();
    daemon.sanctl("confirm 1").ok();
    daemon.stop(Signal::SIGKILL);
    daemon.start("--interface eth0");
    assert_eq!(
        daemon.sanctl("history --owner default -o json").json()[0]["confirm_deadline"],
        json!(null)
    );
    assert_eq!(verdict(&daemon), "drop");
}

#[test]
fn the_timer_runs_on_across_a_restart() {
    for downtime in [0, 2200] {
        let (mut daemon, _client) = Daemon::with_client();
        daemon.write_policy("block.json", BLOCK_PORT_9);
        daemon.sanctl("apply -f block.json --confirm-within 2s").ok();
        daemon.stop(Signal::SIGKILL);
        std::thread::sleep(std::time::Duration::from_millis(downtime));
        daemon.start("--interface eth0");
        eventually("it is rolled back", || {
            daemon.sanctl("history -o json").json()[0]["author"] == "confirm timer"
        });
        eventually("the packet passes", || verdict(&daemon) == "pass");
    }
}

#[tokio::test]
async fn the_history_is_bounded_and_any_entry_can_be_put_back() {
    let (mut daemon, _client) = Daemon::with_client();
    let api = daemon.client().await;
    for index in 1..=110 {
        api.policy().create_rule(create(rule(&format!("r{index}"), index))).await.unwrap();
    }
    daemon.sanctl("rollback 10").fails_with("has no revision 10");
    daemon.sanctl("rollback 12 -m because").ok();
    daemon.stop(Signal::SIGKILL);
    daemon.start("--interface eth0");

    let api = daemon.client().await;
    assert_eq!(names(&api, "").await.len(), 12);
    let history = daemon.sanctl("history -o json").json();
    assert_eq!(history.as_array().unwrap().len(), 100);
    let newest = ["revision", "author", "operation", "comment", "rules_deleted"]
        .map(|key| history[0][key].clone());
    assert_eq!(json!(newest), json!([111, "uid 0", "roll back to revision 12", "because", 98]));
    assert_eq!(api.download("", 50).await.unwrap().0.rules.len(), 50);

    let first = api
        .policy()
        .list_commits(v1::ListCommitsRequest { page_size: 60, ..Default::default() })
        .await
        .unwrap()
        .into_inner();
    let request =
        v1::ListCommitsRequest { page_token: first.next_page_token, ..Default::default() };
    let second = api.policy().list_commits(request).await.unwrap().into_inner();
    assert_eq!(
        (second.commits.len(), second.commits[0].revision, second.next_page_token.as_str()),
        (40, 51, "")
    );
}

#[tokio::test]
async fn a_write_whose_client_has_gone_is_whole_or_absent() {
    let (mut daemon, _client) = Daemon::with_client();
    for patience in 0..20 {
        let (api, policy) = (
            daemon.client().await,
            v1::Policy { rules: many_rules(3000 + patience), ..Default::default() },
        );
        _ = tokio::time::timeout(
            std::time::Duration::from_millis(5 * u64::from(patience)),
            api.apply(policy, Default::default()),
        )
        .await;
    }
    // Writers take turns, so this one comes after any that is still running.
    daemon.sanctl("sampling 1024").ok();
    let status = async |daemon: &Daemon| {
        let answer = daemon.client().await.daemon().get_status(v1::GetStatusRequest {}).await;
        answer.map(|it| (it.get_ref().revision, it.get_ref().rule_count)).unwrap()
    };
    let in_force = status(&daemon).await;
    daemon.stop(Signal::SIGKILL);
    daemon.start("--interface eth0");
    let stored = status(&daemon).await;
    // An upload that was still being read may have had its turn since.
    assert!(stored == in_force || stored.0 > in_force.0, "{stored:?} after {in_force:?}");
    assert!(matches!(stored, (0, 0) | (1.., 3000..3020)), "{stored:?}");
    assert_eq!(stored.1 as usize, names(&daemon.client().await, "").await.len());
}

#[test]
fn idle_connections_do_not_starve_the_timer_of_descriptors() {
    let mut daemon = Daemon::on(&Host::create());
    daemon.launcher = "prlimit --nofile=140";
    daemon
        .start("--interface lo --listen unix:socket --listen 127.0.0.1:7000 --insecure-plaintext");
    daemon.write_policy("block.json", BLOCK_PORT_9);
    daemon.sanctl("apply -f block.json --confirm-within 1s").ok();
    let connect = |_| std::net::TcpStream::connect("127.0.0.1:7000").unwrap();
    let _idle: Vec<_> = daemon.host.enter(|| (0..150).map(connect).collect());
    eventually("it is rolled back", || daemon.log().contains("roll back to an empty policy"));
}

#[tokio::test]
async fn room_is_kept_for_what_a_waiting_commit_falls_back_on() {
    let (daemon, _client) = Daemon::with_client();
    let api = daemon.client().await;
    daemon.apply(BLOCK_PORT_9);
    daemon.sanctl("rule delete blocked --confirm-within 1h").ok();
    let full =
        v1::Policy { owner: "other".into(), rules: many_rules(100_000), ..Default::default() };
    assert_eq!(
        refusal(api.apply(full, Default::default()).await).0,
        v1::ErrorReason::LimitExceeded
    );
}
