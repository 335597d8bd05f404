//! The policy watch.

use std::collections::BTreeMap;

use sanitizer_api::v1::watch_policy_response::{Checkpoint, Event};
use sanitizer_api::v1::{self, ErrorReason};
use sanitizer_tests::daemon::Daemon;
use sanitizer_tests::random::Random;
use tonic::Streaming;

use crate::support::{create, many_rules, refusal, rule};

/// The policies as a watch tells them.
struct Mirror {
    stream: Streaming<v1::WatchPolicyResponse>,
    policies: BTreeMap<String, v1::Policy>,
    /// Whose parts are coming.
    owner: String,
}

impl Mirror {
    async fn of(daemon: &Daemon, owner: &str) -> Self {
        let stream = daemon
            .client()
            .await
            .policy()
            .watch_policy(v1::WatchPolicyRequest { owner: owner.into() })
            .await
            .unwrap();
        Self { stream: stream.into_inner(), policies: BTreeMap::new(), owner: String::new() }
    }

    async fn next_checkpoint(&mut self) -> Checkpoint {
        loop {
            match self.stream.message().await.unwrap().unwrap().event.unwrap() {
                Event::Checkpoint(checkpoint) => return checkpoint,
                Event::Part(v1::PolicyPart { head: Some(head), .. }) => {
                    self.owner.clone_from(&head.owner);
                    self.policies.insert(head.owner.clone(), head);
                }
                Event::Part(part) => {
                    self.policies.get_mut(&self.owner).unwrap().rules.extend(part.rules)
                }
                Event::Changes(changes) => {
                    let rules = &mut self.policies.get_mut(&changes.owner).unwrap().rules;
                    rules.retain(|rule| !changes.deleted.contains(&rule.name));
                    for new in changes.put {
                        match rules.iter_mut().find(|rule| rule.name == new.name) {
                            Some(old) => *old = new,
                            None => rules.push(new),
                        }
                    }
                }
            }
        }
    }
}

#[tokio::test]
async fn a_mirror_equals_the_daemon_at_every_checkpoint() {
    let (daemon, _client) = Daemon::with_client();
    let (api, mut random) = (daemon.client().await, Random::new(0));
    api.policy().create_rule(create(rule("first", 1))).await.unwrap();
    let mut mirror = Mirror::of(&daemon, "").await;
    assert_eq!(mirror.next_checkpoint().await.revision, 1);

    for step in 0..100 {
        let owner = random.pick(&["default", "other"]);
        let (mut policy, _) = api.download(owner, 0).await.unwrap();
        let (rules, new) = (&mut policy.rules, rule(&format!("s{step}"), step));
        let place = random.below(rules.len().max(1));
        match random.below(if rules.is_empty() { 2 } else { 4 }) {
            0 => rules.push(new),
            1 => rules.insert(place, new),
            2 => drop(rules.remove(place)),
            _ => rules[place].description = new.name,
        }
        let commit = api.apply(policy.clone(), Default::default()).await.unwrap().commit.unwrap();
        assert_eq!(mirror.next_checkpoint().await.commits, [commit]);
        assert_eq!(mirror.policies[owner], policy);
    }
}

#[tokio::test]
async fn a_reader_that_stalls_holds_up_no_writer_and_then_catches_up() {
    let (mut daemon, _client) = Daemon::with_client();
    let api = daemon.client().await;
    let mut mirror = Mirror::of(&daemon, "default").await;
    mirror.next_checkpoint().await;

    // Each is 400 kB of changes, so the connection's buffers are full after a few.
    let mut last = v1::Policy::default();
    for round in 0..150 {
        let rules = many_rules(100)
            .into_iter()
            .map(|rule| v1::Rule { description: format!("{round:4000}"), ..rule });
        last = v1::Policy { owner: "default".into(), rules: rules.collect(), ..Default::default() };
        api.apply(last.clone(), Default::default()).await.unwrap();
    }
    let (mut checkpoints, mut commits) = (0, 0);
    while commits < 150 {
        let checkpoint = mirror.next_checkpoint().await;
        (checkpoints, commits) = (
            checkpoints + 1,
            commits + checkpoint.commits.len() as u64 + checkpoint.commits_omitted,
        );
    }
    assert!(
        commits == 150 && checkpoints < 100 && mirror.policies["default"] == last,
        "{commits} in {checkpoints}"
    );

    daemon.signal(nix::sys::signal::Signal::SIGTERM);
    assert_eq!(refusal(mirror.stream.message().await).0, ErrorReason::Stopping);
    assert!(daemon.stop(nix::sys::signal::Signal::SIGTERM));
}
