//! Writing and reading rules through the API.

use sanitizer_api::convert;
use sanitizer_api::v1::ErrorReason::*;
use sanitizer_api::v1::rule_write::{Create, Delete, Write};
use sanitizer_api::v1::{self, WriteOptions};
use sanitizer_tests::daemon::Daemon;
use sanitizer_tests::random::Random;

use crate::support::{call, create, many_rules, names, policy, refusal, rule};

fn update(rule: v1::Rule, paths: &[&str]) -> v1::UpdateRuleRequest {
    let paths = paths.iter().map(|path| path.to_string()).collect();
    v1::UpdateRuleRequest {
        rule: Some(rule),
        update_mask: Some(prost_types::FieldMask { paths }),
        ..Default::default()
    }
}

#[tokio::test]
async fn what_is_read_back_equals_what_was_written() {
    let (daemon, _client) = Daemon::with_client();
    let api = daemon.client().await;
    for seed in 0..20 {
        let model = Random::new(seed).policy("default", 30);
        let written = convert::policy_to_api(&model);
        let etag = api.apply(written.clone(), Default::default()).await.unwrap().policy_etag;
        assert_eq!(api.download("", 0).await.unwrap(), (written.clone(), etag));
        assert_eq!(convert::policy_from_api(written).unwrap(), model);
    }
}

#[tokio::test]
async fn an_update_changes_the_masked_fields_alone_and_keeps_the_position() {
    let (daemon, _client) = Daemon::with_client();
    let api = daemon.client().await;
    let members = r#""rules": [{"name": "a", "priority": 5, "src": "10.0.0.1", "dst_port": 1, "action": "pass"}, {"name": "b"}]"#;
    api.apply(policy(members), Default::default()).await.unwrap();

    api.policy().update_rule(update(rule("a", 2), &["match.dst_port", "priority"])).await.unwrap();
    let expected = r#""rules": [{"name": "a", "src": "10.0.0.1", "dst_port": 2, "action": "pass"}, {"name": "b"}]"#;
    assert_eq!(api.download("", 0).await.unwrap().0, policy(expected));

    for (request, reason, field) in [
        (update(rule("a", 3), &[]), InvalidField, "update_mask"),
        (update(rule("a", 3), &["action", "match.dport"]), InvalidField, "update_mask.paths[1]"),
        (update(rule("a", 3), &["match.src.any_of"]), InvalidField, "rule.match.src.any_of"),
        (update(rule("c", 3), &["*"]), RuleNotFound, "rule.name"),
        (
            v1::UpdateRuleRequest { etag: "old".into(), ..update(rule("a", 3), &["*"]) },
            EtagMismatch,
            "etag",
        ),
    ] {
        assert_eq!(refusal(api.policy().update_rule(request).await), (reason, field.into()));
    }
}

#[tokio::test]
async fn a_bad_write_names_its_field_and_changes_nothing() {
    let (daemon, _client) = Daemon::with_client();
    let api = daemon.client().await;
    api.policy().create_rule(create(rule("a", 1))).await.unwrap();
    let with = |matches| v1::Rule { r#match: Some(matches), ..rule("b", 1) };
    let addresses = |list: &[&str]| {
        Some(v1::StringList { any_of: list.iter().map(|text| text.to_string()).collect() })
    };
    let clamp =
        v1::Normalization { operators: vec![v1::Operator::ClampMss.into()], ..Default::default() };

    for (bad, reason, field) in [
        (rule("a", 2), RuleExists, "name"),
        (v1::Rule { action: 0, ..rule("b", 1) }, InvalidField, "action"),
        (v1::Rule { action: 99, ..rule("b", 1) }, InvalidField, "action"),
        (
            with(v1::Match { src: addresses(&[]), ..Default::default() }),
            InvalidField,
            "match.src.any_of",
        ),
        (
            with(v1::Match { dst: addresses(&["::1", "x"]), ..Default::default() }),
            InvalidField,
            "match.dst.any_of[1]",
        ),
        (
            v1::Rule { action: 1, normalization: Some(clamp), ..rule("b", 1) },
            InvalidField,
            "normalization.operators[0]",
        ),
    ] {
        assert_eq!(
            refusal(api.policy().create_rule(create(bad.clone())).await),
            (reason, format!("rule.{field}"))
        );
        let writes = [rule("fine", 7), bad].map(|rule| v1::RuleWrite {
            write: Some(Write::Create(Create { rule: Some(rule), place: None })),
        });
        let batch = v1::BatchWriteRulesRequest { writes: writes.into(), ..Default::default() };
        assert_eq!(
            refusal(api.policy().batch_write_rules(batch).await),
            (reason, format!("writes[1].create.rule.{field}"))
        );
    }
    let host_wide = v1::Policy { owner: "other".into(), ..policy(r#""default_action": "drop""#) };
    assert_eq!(
        refusal(api.apply(host_wide, Default::default()).await),
        (InvalidField, "policy.settings.default_action".into())
    );
    assert_eq!(names(&api, "").await, ["a"]);
}

#[tokio::test]
async fn a_batch_is_one_commit() {
    let (daemon, _client) = Daemon::with_client();
    let api = daemon.client().await;
    api.apply(v1::Policy { rules: many_rules(3), ..Default::default() }, Default::default())
        .await
        .unwrap();
    let delete = |name: &str| Write::Delete(Delete { name: name.into(), etag: String::new() });
    let writes = [
        delete("r0"),
        delete("r1"),
        Write::Create(Create { rule: Some(rule("r0", 1)), place: None }),
    ];
    let batch = v1::BatchWriteRulesRequest {
        writes: writes.map(|write| v1::RuleWrite { write: Some(write) }).into(),
        ..Default::default()
    };

    let commit = api
        .policy()
        .batch_write_rules(batch)
        .await
        .unwrap()
        .into_inner()
        .result
        .unwrap()
        .commit
        .unwrap();
    assert_eq!((commit.revision, commit.rules_updated, commit.rules_deleted), (2, 1, 1));
    assert_eq!(names(&api, "").await, ["r2", "r0"]);
}

#[tokio::test]
async fn a_write_with_an_unknown_field_is_refused() {
    #[derive(prost::Message)]
    struct NewerCreate {
        #[prost(bytes, tag = 2)]
        rule: Vec<u8>,
    }
    let (daemon, _client) = Daemon::with_client();
    let api = daemon.client().await;
    // More of `match` (field 5), with a varint in field 99.
    let rule =
        [prost::Message::encode_to_vec(&rule("a", 1)), vec![0x2a, 3, 0x98, 0x06, 1]].concat();
    let outcome = call(&api, "/sanitizer.v1.PolicyService/CreateRule", NewerCreate { rule }).await;
    assert_eq!(refusal(outcome), (UnknownField, "rule.match.99".into()));
    assert!(names(&api, "").await.is_empty());
}

#[tokio::test]
async fn a_large_policy_is_streamed_and_paged_and_a_short_upload_changes_nothing() {
    let (daemon, _client) = Daemon::with_client();
    let api = daemon.client().await;
    let rules: Vec<_> = many_rules(100_000)
        .into_iter()
        .map(|rule| v1::Rule { description: "x".repeat(40), ..rule })
        .collect();
    api.apply(v1::Policy { rules: rules.clone(), ..Default::default() }, Default::default())
        .await
        .unwrap();
    let one_more = v1::CreateRuleRequest { owner: "other".into(), ..create(rule("a", 1)) };
    assert_eq!(refusal(api.policy().create_rule(one_more).await).0, LimitExceeded);

    let start = v1::upload_policy_request::Start {
        policy: Some(Default::default()),
        rule_count: 3,
        ..Default::default()
    };
    let short =
        v1::UploadPolicyRequest { start: Some(start), rules: many_rules(2), ..Default::default() };
    assert_eq!(
        refusal(api.policy().upload_policy(tokio_stream::once(short)).await),
        (InvalidField, "start.rule_count".into())
    );

    let page =
        |page_token| v1::ListRulesRequest { page_size: u32::MAX, page_token, ..Default::default() };
    let (mut listed, mut tokens) = (Vec::new(), vec![String::new()]);
    while listed.is_empty() || !tokens.last().unwrap().is_empty() {
        let response = api
            .policy()
            .list_rules(page(tokens.last().unwrap().clone()))
            .await
            .unwrap()
            .into_inner();
        listed.extend(response.records.into_iter().filter_map(|record| record.rule));
        tokens.push(response.next_page_token);
    }
    assert!(listed == rules && api.download("", 0).await.unwrap().0.rules == rules);
    api.apply(Default::default(), Default::default()).await.unwrap();
    assert_eq!(refusal(api.policy().list_rules(page(tokens[1].clone())).await).0, EtagMismatch);
}

#[tokio::test]
async fn sixteen_writers_that_retry_on_a_conflict_lose_no_update() {
    let (daemon, _client) = Daemon::with_client();
    let api = daemon.client().await;
    api.policy()
        .create_rule(create(v1::Rule { priority: Some(0), ..rule("counter", 1) }))
        .await
        .unwrap();
    let read = async |api: &sanitizer_api::Client| {
        let request = v1::GetRuleRequest { name: "counter".into(), ..Default::default() };
        api.policy().get_rule(request).await.unwrap().into_inner().record.unwrap()
    };

    let mut writers = tokio::task::JoinSet::new();
    for writer in 0..16 {
        let api = api.clone();
        writers.spawn(async move {
            for turn in 0..5 {
                api.policy()
                    .create_rule(create(rule(&format!("w{writer}-{turn}"), 2)))
                    .await
                    .unwrap();
                loop {
                    let v1::RuleRecord { rule, etag } = read(&api).await;
                    let raised = rule
                        .map(|rule| v1::Rule { priority: Some(rule.priority() + 1), ..rule })
                        .unwrap();
                    match api
                        .policy()
                        .update_rule(v1::UpdateRuleRequest {
                            etag,
                            ..update(raised, &["priority"])
                        })
                        .await
                    {
                        Ok(_) => break,
                        conflict => assert_eq!(refusal(conflict).0, EtagMismatch),
                    }
                }
            }
        });
    }
    writers.join_all().await;
    assert_eq!((read(&api).await.rule.unwrap().priority(), names(&api, "").await.len()), (80, 81));
}

#[tokio::test]
async fn options_guard_a_write() {
    let (mut daemon, _client) = Daemon::with_client();
    let with = |rule, options| v1::CreateRuleRequest { options: Some(options), ..create(rule) };
    let once = WriteOptions { request_id: "7".into(), ..Default::default() };
    let mut service = daemon.client().await.policy();

    service
        .create_rule(with(rule("a", 1), WriteOptions { validate_only: true, ..once.clone() }))
        .await
        .unwrap();
    let first = service.create_rule(with(rule("a", 1), once.clone())).await.unwrap().into_inner();
    assert_eq!(first.result.as_ref().unwrap().commit.as_ref().unwrap().revision, 1);
    daemon.sanctl("rule delete a").ok();
    daemon.stop(nix::sys::signal::Signal::SIGKILL);
    daemon.start("--interface eth0");

    let api = daemon.client().await;
    assert_eq!(
        api.policy().create_rule(with(rule("a", 1), once.clone())).await.unwrap().into_inner(),
        first
    );
    assert_eq!(
        refusal(api.policy().create_rule(with(rule("a", 2), once)).await).0,
        RequestIdReused
    );
    let stale =
        WriteOptions { policy_etag: first.result.unwrap().policy_etag, ..Default::default() };
    assert_eq!(
        refusal(api.policy().create_rule(with(rule("b", 1), stale)).await),
        (EtagMismatch, "options.policy_etag".into())
    );
    assert!(names(&api, "").await.is_empty());
}
