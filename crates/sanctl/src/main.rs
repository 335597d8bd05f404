//! The command-line client.

mod alerts;
mod backup;
mod ban;
mod capture;
mod check;
mod connection;
mod events;
mod fleet;
mod flow;
mod history;
mod indicators;
mod mitigation;
mod offload;
mod output;
mod placement;
mod policy;
mod rule;
mod set;
mod signatures;
mod sockets;
mod stats;
mod status;
mod talkers;
mod top;
mod trace;
mod write;

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use sanitizer_text::printable;

use connection::Connection;
use output::Format;

/// Manages a Sanitizer daemon.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    #[command(flatten)]
    context: Context,
    #[command(subcommand)]
    command: Command,
}

/// What every command is told.
#[derive(clap::Args)]
struct Context {
    /// Tables for people, or JSON for programs
    #[arg(short, long, global = true, value_name = "FORMAT", default_value = "table")]
    output: Format,
    /// Whose policy [default: "default"; for history, set list, stats, top and watch, everyone's]
    #[arg(long, global = true, env = "SANCTL_OWNER")]
    owner: Option<String>,
    #[command(flatten)]
    connection: Connection,
}

impl Context {
    /// As the API takes it: empty if none was given.
    fn owner(&self) -> String {
        self.owner.clone().unwrap_or_default()
    }
}

#[derive(clap::Subcommand)]
enum Command {
    /// Show the daemon, its interfaces and the owners
    Status,
    /// Show the daemon's version and limits
    Info,
    /// Print a policy, in the form that `apply` reads
    Get(policy::Get),
    /// Replace a policy with a file's
    Apply(policy::Apply),
    /// Show what `apply` would change; exits with 1 if there is anything
    Diff(policy::File),
    /// Check a policy file or signatures; needs no daemon and no root
    Check(check::Check),
    /// Keep a commit or a load that was made with --confirm-within
    Confirm(history::Confirm),
    /// Put an earlier policy back
    Rollback(history::Rollback),
    /// List the commits, newest first
    History(history::History),
    /// Save all that the daemon has stored, while it goes on writing
    Backup(backup::Backup),
    /// Print each commit as it is made
    Watch,
    /// Read and change single rules
    #[command(subcommand)]
    Rule(rule::Command),
    /// Read and change sets of addresses
    #[command(subcommand)]
    Set(set::Command),
    /// Drop all that comes from some addresses, at once and ahead of every rule
    Ban(ban::Ban),
    /// Lift bans, whoever has imposed them; exits with 1 if a wider one remains
    Unban(ban::Unban),
    /// List the bans, with who or what has imposed each
    Bans,
    /// Show the heaviest sources, destinations, ports or sizes
    Talkers(talkers::Talkers),
    /// See and decide on the rules that the daemon has found against floods
    #[command(subcommand)]
    Mitigation(mitigation::Command),
    /// Choose the interfaces that are filtered
    #[command(subcommand)]
    Interface(status::Interface),
    /// Choose where the intrusion detector sits on each interface
    #[command(subcommand)]
    Placement(placement::Command),
    /// Read and change the intrusion detector's signatures
    #[command(subcommand)]
    Signatures(signatures::Command),
    /// Read and change the lists of names, hashes and addresses that signatures look up
    #[command(subcommand)]
    Indicators(indicators::Command),
    /// Print the intrusion detector's alerts; as JSON, a line of EVE each
    Alerts(alerts::Alerts),
    /// Print alerts, drops, bans, flows and protocol records; as JSON, a line of EVE each
    Events(events::Events),
    /// Hand packets to user space, and see what becomes of them
    #[command(subcommand)]
    Offload(offload::Command),
    /// Publish a policy to many hosts through etcd, and see which have it
    #[command(subcommand)]
    Fleet(Box<fleet::Command>),
    /// List and delete tracked connections
    #[command(subcommand)]
    Flow(flow::Command),
    /// List the sockets that the daemon has filtered for sansock, with their counters
    Sockets,
    /// Show counters and latencies
    Stats(stats::Stats),
    /// Watch rates, the busiest rules, drop reasons, talkers and alerts, live
    Top(top::Top),
    /// Set how many packets are timed
    Sampling(stats::Sampling),
    /// Say what would happen to a packet
    Trace(Box<trace::Trace>),
    /// Show received packets with what became of them, or write them as pcapng
    Capture(Box<capture::Capture>),
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let Arguments { context, command } = sanitizer_cli::parse();
    run(&context, command).await.unwrap_or_else(|error| {
        // A reader such as `head` has had enough.
        if error.downcast_ref::<output::Closed>().is_some() {
            return ExitCode::SUCCESS;
        }
        eprintln!("sanctl: {}", printable(&connection::explain(&error)));
        ExitCode::FAILURE
    })
}

async fn run(context: &Context, command: Command) -> Result<ExitCode> {
    match command {
        Command::Diff(file) => return policy::diff(context, &file).await,
        Command::Set(command) => return command.run(context).await,
        Command::Indicators(command) => return command.run(context).await,
        Command::Capture(capture) => return capture.run(context).await,
        Command::Unban(unban) => return unban.run(context).await,
        Command::Ban(ban) => ban.run(context).await,
        Command::Bans => ban::list(context).await,
        Command::Talkers(talkers) => talkers.run(context).await,
        Command::Mitigation(command) => command.run(context).await,
        Command::Status => status::status(context).await,
        Command::Info => status::info(context).await,
        Command::Get(get) => get.run(context).await,
        Command::Apply(apply) => apply.run(context).await,
        Command::Check(check) => check.run(context),
        Command::Confirm(confirm) => confirm.run(context).await,
        Command::Rollback(rollback) => rollback.run(context).await,
        Command::History(history) => history.run(context).await,
        Command::Backup(backup) => backup.run(context).await,
        Command::Watch => history::watch(context).await,
        Command::Rule(command) => command.run(context).await,
        Command::Interface(command) => command.run(context).await,
        Command::Placement(command) => command.run(context).await,
        Command::Signatures(command) => command.run(context).await,
        Command::Alerts(alerts) => alerts.run(context).await,
        Command::Events(events) => events.run(context).await,
        Command::Offload(command) => command.run(context).await,
        Command::Fleet(command) => command.run(context).await,
        Command::Flow(command) => command.run(context).await,
        Command::Sockets => sockets::list(context).await,
        Command::Stats(stats) => stats.run(context).await,
        Command::Top(top) => top.run(context).await,
        Command::Sampling(sampling) => sampling.run(context).await,
        Command::Trace(trace) => trace.run(context).await,
    }
    .map(|()| ExitCode::SUCCESS)
}
