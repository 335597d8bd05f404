//! Statistics, latencies and traces.

use sanitizer_api::v1;
use sanitizer_tests::daemon::Daemon;
use sanitizer_tests::program::PATIENCE;
use serde_json::{Value, json};

use crate::support::{BLOCK_PORT_9, datagram, many_rules};

#[test]
fn latency_is_sampled_at_the_rate_that_is_set() {
    let (daemon, client) = Daemon::with_client();
    let wire = client.wire("eth0");
    daemon.apply(BLOCK_PORT_9);
    let send_at = |one_in: u32, total: u64| {
        daemon.sanctl(&format!("sampling {one_in}")).ok();
        (0..1000).for_each(|_| wire.send(&datagram(9)));
        daemon.expect_count("/rules/0/packets", total);
        daemon.stats()
    };
    assert_eq!(send_at(0, 1000)["rules"][0]["latency"], json!(null));

    let stats = send_at(1, 2000);
    let latency = &stats["rules"][0]["latency"];
    let [samples, mean, p95, p99, max] = ["samples", "mean_ns", "p95_ns", "p99_ns", "max_ns"]
        .map(|key| latency[key].as_u64().unwrap());
    assert!(samples == 1000 && 0 < mean && mean <= max && p95 <= p99 && p99 <= max, "{latency}");
    assert_eq!(&stats["protocols"]["udp"]["latency"], latency);
    assert!(stats["total"]["latency"]["samples"].as_u64() >= Some(1000));

    let samples = send_at(10, 3000)["rules"][0]["latency"]["samples"].as_u64().unwrap();
    assert!((1085..=1115).contains(&samples), "{samples}");

    daemon.apply("");
    daemon.apply(BLOCK_PORT_9);
    assert_eq!(
        daemon.stats()["rules"][0],
        json!({"owner": "default", "name": "blocked", "packets": 0, "bytes": 0, "latency": null,
            "action": "drop", "audited": false, "recent_packets": null, "recent_bytes": null,
            "limited_packets": null, "limited_bytes": null})
    );
}

#[tokio::test]
async fn a_watch_of_recent_counts_prefers_the_rule_that_is_busy_now() {
    let (daemon, client) = Daemon::with_client();
    let (wire, old, new) = (
        client.wire("eth0"),
        r#"{"name": "old", "dst_port": 8}"#,
        r#"{"name": "new", "dst_port": 9}"#,
    );
    daemon.apply(&format!(r#""rules": [{old}, {new}]"#));
    (0..50).for_each(|_| wire.send(&datagram(8)));
    daemon.expect_count("/rules/0/packets", 50);

    let request = v1::WatchStatsRequest {
        rules: Some(v1::RuleSelection { limit: Some(1), ..Default::default() }),
        interval: Some(prost_types::Duration { seconds: 0, nanos: 10_000_000 }),
        recent: true,
    };
    let mut stream = daemon.client().await.stats().watch_stats(request).await.unwrap().into_inner();
    let mut busiest =
        async || stream.message().await.unwrap().unwrap().stats.unwrap().rules.remove(0);
    let first = busiest().await;
    assert_eq!((first.name.as_str(), first.recent_packets), ("old", Some(0)));

    // The old rule's counts must not look recent when a commit gives it another rank.
    daemon.apply(&format!(r#""rules": [{new}, {old}]"#));
    (0..3).for_each(|_| wire.send(&datagram(9)));
    let (mut packets, start) = (0, std::time::Instant::now());
    while packets < 3 {
        let rule = busiest().await;
        assert_eq!(rule.recent_packets > Some(0), rule.name == "new", "{rule:?}");
        assert!(start.elapsed() < PATIENCE);
        packets += rule.recent_packets.unwrap();
    }
    assert_eq!(packets, 3);
}

#[test]
fn a_watch_prints_a_line_for_each_sample_and_the_busiest_rules() {
    let (daemon, client) = Daemon::with_client();
    daemon.apply(r#""rules": [{"name": "quiet", "dst_port": 8}, {"name": "busy", "dst_port": 9}]"#);
    client.wire("eth0").send(&datagram(9));
    daemon.expect_count("/rules/1/packets", 1);

    let output = daemon.sanctl("stats --watch --interval 20ms --count 3 --rules 1 -o json").ok();
    let samples: Vec<Value> =
        output.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(samples.len(), 3);
    assert_ne!(samples[0]["time"], samples[2]["time"]);
    assert_eq!(
        (&samples[2]["rules"][0]["name"], &samples[2]["rules_omitted"]),
        (&json!("busy"), &json!(1))
    );
    daemon.sanctl("stats --watch --interval 1ms").fails_with("from 10 milliseconds");
}

#[tokio::test]
async fn a_slow_reader_is_told_how_many_samples_it_missed() {
    let (daemon, _client) = Daemon::with_client();
    let api = daemon.client().await;
    api.apply(v1::Policy { rules: many_rules(20_000), ..Default::default() }, Default::default())
        .await
        .unwrap();
    let request = v1::WatchStatsRequest {
        recent: false,
        rules: Some(v1::RuleSelection { limit: Some(u32::MAX), ..Default::default() }),
        interval: Some(prost_types::Duration { seconds: 0, nanos: 10_000_000 }),
    };
    let mut stream = api.stats().watch_stats(request).await.unwrap().into_inner();
    let (mut omitted, start) = (0, std::time::Instant::now());
    for round in 0.. {
        // This blocks the client's only thread, so nothing is read while others are served.
        daemon.sanctl(&format!("rule delete r{round}")).ok();
        omitted += stream.message().await.unwrap().unwrap().samples_omitted;
        if omitted > 0 {
            break;
        }
        assert!(start.elapsed() < PATIENCE, "no sample was ever reported as left out");
    }
}

#[test]
fn a_trace_tells_rule_rewrites_and_verdict_and_counts_nothing() {
    let (daemon, _client) = Daemon::with_client();
    daemon.apply(
        r#""scrub": {"normalize": ["sanitize_flags"]}, "default_action": "drop", "rules": [
           {"name": "web", "interface": "eth0", "vlan": 7, "dst_port": 80, "normalize": ["clamp_mss", "strip_syn_data"], "mss_clamp": 1200},
           {"name": "ping", "icmp_type": 128, "ttl": 9, "dscp": 3, "action": "pass"}, {"name": "sctp", "protocol": "sctp", "dst_port": 5}]"#,
    );
    let trace = |flags: &str| {
        daemon.sanctl(&format!("trace --src 2001:db8::1 --dst 2001:db8::2 {flags}")).ok()
    };
    let rewritten = "rule      \"web\" of the owner \"default\"\noperator  clamp_mss\noperator  strip_syn_data\n\
                     rewrite   payload_bytes: 10 -> 0\nrewrite   mss: 1460 -> 1200\nverdict   pass\n";
    assert_eq!(trace("--vlan 7 --mss 1460 --payload-bytes 10"), rewritten);
    assert_eq!(
        trace("--vlan 7 --interface lo"),
        "rule      none\nverdict   drop (default_action)\n"
    );
    assert_eq!(
        trace("--tcp-flags syn,fin"),
        "rule      none\noperator  sanitize_flags\nverdict   drop (invalid_tcp_flags)\n"
    );
    assert!(trace("--protocol icmpv6 --icmp-type 128 --ttl 9 --dscp 3").contains("\"ping\""));
    assert!(trace("--protocol sctp --dst-port 5").contains("\"sctp\""));
    assert!(daemon.sanctl("trace --frame 0102").ok().contains("truncated_ethernet"));
    daemon.sanctl("trace --src ::1 --dst 10.0.0.1").fails_with("one address is IPv4");

    let stats = daemon.stats();
    assert_eq!(
        (&stats["protocols"]["tcp"]["packets"], &stats["rules"][0]["packets"]),
        (&json!(0), &json!(0))
    );
}
