//! What changes cost, through a real daemon on a test host with its store on disk.

use std::io::Write;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use sanitizer_api::{Client, convert, v1};
use sanitizer_policy::{Policy, json};
use sanitizer_tests::daemon::Daemon;
use sanitizer_tests::{classbench, data};

use crate::print_table;

const CHANGES: u32 = 41;
const WRITERS: u32 = 16;
const WRITES_EACH: u32 = 25;

pub fn run() -> Result<()> {
    let sets: Vec<_> = data::public("classbench")
        .into_iter()
        .map(|path| (classbench::read(&path), path))
        .collect();
    let large = sets.iter().filter(|(policy, _)| policy.rules.len() > 5000);
    let mut policies = vec![("empty".to_owned(), classbench::policy_of([]))];
    for (policy, path) in large {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        if policies.len() == 1 {
            policies.push((
                format!("{name}, the first 100"),
                Policy { rules: policy.rules[..100].to_vec(), ..policy.clone() },
            ));
        }
        policies.push((name.into(), policy.clone()));
    }

    let runtime = tokio::runtime::Runtime::new()?;
    let rows = policies.iter().map(|(name, policy)| runtime.block_on(measure(name, policy)));
    print_table(
        "Changes, from the request until they are enforced and stored:",
        &[
            "Policy",
            "Rules",
            "sanctl apply ms",
            "One rule: median / worst ms",
            "Bare fsync ms",
            "Idle MB",
        ],
        rows.collect::<Result<_>>()?,
    );
    runtime.block_on(concurrent_writers())
}

async fn measure(name: &str, policy: &Policy) -> Result<Vec<String>> {
    let (daemon, _client) = Daemon::with_client();
    daemon.write("policy.json", json::write_policy(policy));
    let start = Instant::now();
    daemon.sanctl("apply -f policy.json").ok();
    let apply = start.elapsed();

    let (api, mut file) =
        (daemon.client().await, std::fs::File::create(daemon.path("state/probe"))?);
    let (mut changes, mut syncs) = (Vec::new(), Vec::new());
    for index in 0..CHANGES {
        let (request, start) = (new_rule(index)?, Instant::now());
        api.policy().create_rule(request).await?;
        changes.push(start.elapsed());

        let start = Instant::now();
        file.write_all(&[0; 4096]).and_then(|()| file.sync_all())?;
        syncs.push(start.elapsed());
    }
    changes.sort();
    syncs.sort();

    tokio::time::sleep(Duration::from_secs(3)).await;
    let milliseconds = |time: Duration| format!("{:.1}", time.as_secs_f64() * 1e3);
    Ok(vec![
        name.to_owned(),
        policy.rules.len().to_string(),
        milliseconds(apply),
        format!(
            "{} / {}",
            milliseconds(changes[changes.len() / 2]),
            milliseconds(changes[changes.len() - 1])
        ),
        milliseconds(syncs[syncs.len() / 2]),
        format!("{:.1}", memory_bytes(&daemon, "VmRSS")? / 1e6),
    ])
}

async fn concurrent_writers() -> Result<()> {
    let (daemon, _client) = Daemon::with_client();
    let write = async |api: Client, writer: u32| {
        for index in 0..WRITES_EACH {
            api.policy().create_rule(new_rule(writer * WRITES_EACH + index)?).await?;
        }
        anyhow::Ok(())
    };
    let (mut writers, start) = (tokio::task::JoinSet::new(), Instant::now());
    for writer in 0..WRITERS {
        writers.spawn(write(daemon.client().await, writer));
    }
    writers.join_all().await.into_iter().collect::<Result<()>>()?;

    let (time, written) = (start.elapsed(), WRITERS * WRITES_EACH);
    let kept = daemon.client().await.download("", 0).await?.0.rules.len();
    println!(
        "{WRITERS} writers at once made {written} changes in {time:.1?}, and {kept} were kept."
    );
    ensure!(kept == written as usize, "updates were lost");
    Ok(())
}

fn new_rule(index: u32) -> Result<v1::CreateRuleRequest> {
    let text = format!(
        r#"{{"name": "new-{index}", "priority": 1, "src": "198.18.0.1", "dst_port": {index}, "action": "drop"}}"#
    );
    Ok(v1::CreateRuleRequest {
        rule: Some(convert::rule_to_api(&json::read_rule(&text)?)),
        ..Default::default()
    })
}

/// A line of the daemon's status in /proc.
pub fn memory_bytes(daemon: &Daemon, field: &str) -> Result<f64> {
    let status = std::fs::read_to_string(format!("/proc/{}/status", daemon.pid()))?;
    let kibibytes =
        status.lines().find_map(|line| line.strip_prefix(field)?.split_whitespace().nth(1));
    Ok(kibibytes.with_context(|| format!("no {field}"))?.parse::<f64>()? * 1024.0)
}
