//! Who may call, and what.

use std::os::unix::fs::MetadataExt;

use nix::sys::signal::Signal;
use sanitizer_api::v1::{self, ErrorReason};
use sanitizer_api::{Client, Credentials, schema};
use sanitizer_tests::daemon::Daemon;
use sanitizer_tests::hosts::Host;
use sanitizer_tests::program::run;
use tonic::Code;

use crate::credentials::{ADDRESS, Authority, beside, connect, secured_daemon};
use crate::stall::stall_engine;
use crate::support::{BLOCK_PORT_9, call, create, refusal, rule};

/// Every RPC that the daemon serves, and whether it writes. That is told here by its verb, and not
/// by the annotation that the daemon goes by.
fn every_rpc() -> Vec<(String, bool)> {
    let reads = |name: &str| {
        ["Get", "List", "Watch", "Download", "Trace", "Test"]
            .iter()
            .any(|verb| name.starts_with(verb))
            // Payloads are not for every reader.
            && !["WatchPackets", "DownloadIndicatorList"].contains(&name)
    };
    let own =
        schema::methods().into_iter().map(|method| (schema::path(&method), !reads(method.name())));
    let standard = [
        "/grpc.health.v1.Health/Check",
        "/grpc.health.v1.Health/Watch",
        "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo",
        "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo",
    ];
    own.chain(standard.map(|path| (path.to_owned(), false))).collect()
}

#[test]
fn no_rpc_answers_without_credentials_and_none_writes_for_the_read_only_role() {
    let (daemon, authority) = secured_daemon();
    beside(&daemon, async {
        assert!(every_rpc().len() > 25);
        for credentials in
            [authority.anonymous(), authority.with_token("guess"), authority.certified("stranger")]
        {
            let client = connect(&credentials).await.unwrap();
            for (path, _) in every_rpc() {
                assert_eq!(
                    refusal(call(&client, &path, ()).await).0,
                    ErrorReason::NoCredentials,
                    "{path}"
                );
            }
        }
        for (credentials, may_write) in [
            (authority.certified("viewer"), false),
            (authority.with_token("viewer-token"), false),
            (authority.certified("admin"), true),
            (authority.with_token("admin-token"), true),
        ] {
            let client = connect(&credentials).await.unwrap();
            for (path, writes) in every_rpc() {
                let code =
                    call(&client, &path, ()).await.err().map_or(Code::Ok, |status| status.code());
                assert_eq!(code == Code::PermissionDenied, writes && !may_write, "{path}");
                assert!(
                    ![Code::Unauthenticated, Code::Unimplemented, Code::Internal].contains(&code),
                    "{path}: {code}"
                );
            }
        }

        let mut forged = authority.anonymous();
        forged.identity = Some(Authority::new().issue("admin"));
        if let Ok(client) = connect(&forged).await {
            client.daemon().get_info(v1::GetInfoRequest {}).await.unwrap_err();
        }
    });
}

#[test]
fn a_client_limited_to_an_owner_sees_and_changes_no_other() {
    let (daemon, authority) = secured_daemon();
    daemon.apply(BLOCK_PORT_9);
    beside(&daemon, async {
        let client = connect(&authority.certified("controller")).await.unwrap();
        client
            .policy()
            .create_rule(v1::CreateRuleRequest {
                owner: "controller".into(),
                ..create(rule("own", 1))
            })
            .await
            .unwrap();

        // An empty request is about the default owner, the whole host, or all that the caller sees.
        let open = [
            "GetInfo",
            "GetStatus",
            "ListOwners",
            "ListCommits",
            "ListSets",
            "WatchPolicy",
            "GetStats",
            "WatchStats",
        ];
        for method in schema::methods()
            .iter()
            .filter(|method| !["ApplyPolicy", "UploadPolicy", "LoadSet"].contains(&method.name()))
        {
            let denied = call(&client, &schema::path(method), ())
                .await
                .is_err_and(|status| status.code() == Code::PermissionDenied);
            assert_eq!(denied, !open.contains(&method.name()), "{}", method.name());
        }
        let apply = v1::ApplyPolicyRequest { policy: Some(Default::default()), options: None };
        assert_eq!(refusal(client.policy().apply_policy(apply).await).0, ErrorReason::NotAllowed);
        assert_eq!(
            refusal(client.apply(Default::default(), Default::default()).await).0,
            ErrorReason::NotAllowed
        );

        let mut watch = client
            .policy()
            .watch_policy(v1::WatchPolicyRequest::default())
            .await
            .unwrap()
            .into_inner();
        let seen = [
            format!(
                "{:?}",
                client
                    .stats()
                    .get_stats(v1::GetStatsRequest::default())
                    .await
                    .unwrap()
                    .into_inner()
                    .stats
                    .unwrap()
                    .rules
            ),
            format!(
                "{:?}",
                client.policy().list_commits(v1::ListCommitsRequest::default()).await.unwrap()
            ),
            format!("{:?}", client.policy().list_owners(v1::ListOwnersRequest {}).await.unwrap()),
            format!("{:?}", [watch.message().await, watch.message().await, watch.message().await]),
        ];
        assert!(
            seen.iter().all(|text| text.contains("controller") && !text.contains("default")),
            "{seen:?}"
        );
    });
    assert!(daemon.log().contains(r#"create rule "own" author="controller""#));
}

#[test]
fn a_warning_names_another_owners_rule_only_to_those_who_see_it() {
    let (daemon, authority) = secured_daemon();
    beside(&daemon, async {
        let first = v1::CreateRuleRequest { owner: "a".into(), ..create(rule("secret", 9)) };
        daemon.client().await.policy().create_rule(first).await.unwrap();
        for (name, cause) in [
            ("admin", r#"the earlier rule "secret" of the owner "a""#),
            ("controller", "an earlier rule of another owner"),
        ] {
            let request = v1::CreateRuleRequest {
                owner: "controller".into(),
                options: Some(v1::WriteOptions { validate_only: true, ..Default::default() }),
                ..create(rule("own", 9))
            };
            let client = connect(&authority.certified(name)).await.unwrap();
            let result = client.policy().create_rule(request).await.unwrap().into_inner().result;
            let expected = format!("it can never match: {cause} takes its packets");
            assert_eq!(result.unwrap().warnings[0].message, expected);
        }
    });
}

#[test]
fn certificates_and_clients_reload_without_a_restart() {
    let (daemon, old) = secured_daemon();
    beside(&daemon, async {
        let client = connect(&old.with_token("viewer-token")).await.unwrap();
        let request = v1::WatchStatsRequest {
            recent: false,
            interval: Some(prost_types::Duration { seconds: 0, nanos: 10_000_000 }),
            rules: None,
        };
        let mut stream = client.stats().watch_stats(request).await.unwrap().into_inner();

        daemon.write("server.pem", "half written");
        daemon.write("access.json", "{");
        connect(&old.anonymous()).await.unwrap();
        let status = daemon.sanctl("status").stdout;
        assert!(status.contains("the TLS files") && status.contains("the access file"), "{status}");
        let new = Authority::new();
        new.install(&daemon, "server");
        assert!(connect(&old.anonymous()).await.is_err());
        connect(&new.anonymous()).await.unwrap();

        daemon.write("access.json", r#"{"clients": []}"#);
        assert_eq!(
            refusal(client.daemon().get_info(v1::GetInfoRequest {}).await).0,
            ErrorReason::NoCredentials
        );
        assert!(!daemon.sanctl("status").ok().contains("cannot reload"));
        let ended = async {
            while stream.message().await?.is_some() {}
            Ok(())
        };
        assert_eq!(
            refusal(tokio::time::timeout(sanitizer_tests::program::PATIENCE, ended).await.unwrap())
                .0,
            ErrorReason::NoCredentials
        );
    });
}

#[test]
fn sanctl_takes_its_server_and_credentials_from_the_environment() {
    let (daemon, authority) = secured_daemon();
    authority.install(&daemon, "admin");
    let sanctl = |variables: &[(&str, &str)]| {
        let mut command = daemon.sanctl_command(&["sampling", "1"]);
        command
            .env("SANCTL_SERVER", format!("https://{ADDRESS}"))
            .env("SANCTL_CA", "ca.pem")
            .envs(variables.iter().copied());
        daemon.host.enter(|| run(&mut command))
    };
    sanctl(&[("SANCTL_CERT", "admin.pem"), ("SANCTL_KEY", "admin.key")]).ok();
    sanctl(&[("SANCTL_TOKEN", "admin-token")]).ok();
    sanctl(&[("SANCTL_TOKEN", "viewer-token")]).fails_with("is read-only");
    sanctl(&[]).fails_with("needs a client certificate or a token");
}

#[test]
fn the_socket_is_closed_to_others_and_plain_tcp_takes_a_flag_and_loopback() {
    let mut daemon = Daemon::on(&Host::create());
    daemon.attempt("--interface lo --listen 127.0.0.1:7000").fails_with("needs --tls-cert");
    daemon
        .attempt("--interface lo --listen 0.0.0.0:7000 --insecure-plaintext")
        .fails_with("only for loopback");

    for (flags, mode, group) in [("", 0o600, 0), ("--socket-group 123", 0o660, 123)] {
        daemon.start(&format!("--interface lo --listen unix:socket --listen 127.0.0.1:7000 --insecure-plaintext {flags}"));
        let socket = daemon.path("socket").metadata().unwrap();
        assert_eq!((socket.mode() & 0o777, socket.gid()), (mode, group));
        assert_eq!(daemon.path("state/store.sqlite").metadata().unwrap().mode() & 0o077, 0);
        beside(&daemon, async {
            let client =
                Client::connect("http://127.0.0.1:7000", &Credentials::default()).await.unwrap();
            let request = tonic_health::pb::HealthCheckRequest {
                service: "sanitizer.v1.PolicyService".into(),
            };
            let health = tonic_health::pb::health_client::HealthClient::new(client.transport())
                .check(request)
                .await
                .unwrap();
            assert_eq!(
                health.into_inner().status(),
                tonic_health::pb::health_check_response::ServingStatus::Serving
            );
        });
        daemon.stop(Signal::SIGTERM);
    }
}

#[test]
fn a_write_that_waits_past_its_credentials_is_refused() {
    let (daemon, authority) = secured_daemon();
    let stall = stall_engine(&daemon);
    beside(&daemon, async {
        let client = connect(&authority.with_token("admin-token")).await.unwrap();
        let mut service = client.policy();
        let revoke = async {
            // A later call on the same connection has been admitted, so the write has been too.
            client.daemon().get_info(v1::GetInfoRequest {}).await.unwrap();
            daemon.write("access.json", r#"{"clients": []}"#);
            stall.end();
        };
        let (written, ()) =
            tokio::join!(biased; service.create_rule(create(rule("late", 1))), revoke);
        assert_eq!(refusal(written).0, ErrorReason::NoCredentials);
    });
}

#[test]
fn an_upload_that_outlasts_its_credentials_is_refused() {
    let (daemon, authority) = secured_daemon();
    beside(&daemon, async {
        let client = connect(&authority.with_token("admin-token")).await.unwrap();
        let (sender, receiver) = tokio::sync::mpsc::channel(1);
        let mut service = client.policy();
        let upload = service.upload_policy(tokio_stream::wrappers::ReceiverStream::new(receiver));
        let feed = async {
            let policy = Some(v1::Policy { rules: vec![rule("late", 1)], ..Default::default() });
            let start = Some(v1::upload_policy_request::Start {
                policy,
                rule_count: 1,
                ..Default::default()
            });
            sender.send(v1::UploadPolicyRequest { start, ..Default::default() }).await.unwrap();
            // A later call on the same connection has been admitted, so the upload has been too.
            client.daemon().get_status(v1::GetStatusRequest {}).await.unwrap();
            daemon.write("access.json", r#"{"clients": []}"#);
            drop(sender);
        };
        assert_eq!(refusal(tokio::join!(upload, feed).0).0, ErrorReason::NoCredentials);
    });
}
