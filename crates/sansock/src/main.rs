//! Starts a program with a firewall on its own sockets.

mod arguments;
mod attach;
mod backlog;
mod classic;
mod flags;
mod knock;
mod launch;
mod policy_file;
mod rules;
mod sockets;
mod table;

use std::convert::Infallible;
use std::os::fd::AsFd;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::CommandFactory;
use sanitizer_dataplane::socket_filter::{attach_object, is_locked};
use sanitizer_text::printable;

use arguments::{Arguments, Command, Start};
use launch::Account;
use sockets::Socket;

fn main() -> ExitCode {
    let Arguments { start: arguments, command } = sanitizer_cli::parse();
    let outcome = match command {
        Some(Command::Knock(client)) => client.run(),
        None => start(&arguments).map(|never| match never {}),
    };
    outcome.map_or_else(
        |error| {
            report(&format!("{error:#}"));
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn report(message: &str) {
    eprintln!("sansock: {}", printable(message));
}

fn start(arguments: &Start) -> Result<Infallible> {
    let mut sockets = Socket::handed()?;
    if sockets.is_empty() && arguments.listen.is_empty() {
        let message = "there is no socket: give --listen, or start sansock by socket activation";
        Arguments::command().error(clap::error::ErrorKind::MissingRequiredArgument, message).exit();
    }
    let account = arguments.user.as_deref().map(Account::find).transpose()?;
    let rules = arguments.flags.rules()?;
    sockets.extend(Socket::open_all(&arguments.listen)?);
    let announced = sockets.len();
    sockets.extend(arguments.knocking.open_sockets(&sockets)?);

    let (locked, unfiltered): (Vec<_>, Vec<_>) =
        sockets.iter().partition(|socket| is_locked(socket.as_fd()));
    if let Some(socket) = locked.first() {
        ensure!(
            arguments.keep_locked,
            "{socket} came with a locked filter, which nobody can replace; restart its socket \
             unit, or give --keep-locked to go on with that filter"
        );
    }
    if let Some(path) = &arguments.program {
        let descriptors: Vec<_> = unfiltered.iter().map(|socket| socket.as_fd()).collect();
        attach_object(path, &descriptors).with_context(|| path.display().to_string())?;
        unfiltered.iter().try_for_each(|socket| backlog::screen(socket, |_| false))?;
    } else {
        let plans = unfiltered.iter().map(|socket| arguments.knocking.plan(socket, &rules));
        let plans = plans.collect::<Result<Vec<_>>>()?;
        attach::filters(&unfiltered, &plans, &arguments.attach)?;
        for (socket, plan) in unfiltered.iter().zip(&plans) {
            backlog::screen(socket, |peer| {
                plan.knocks == 0 && table::surely_passes(&plan.table, peer)
            })?;
        }
    }
    sockets.iter().try_for_each(Socket::listen)?;
    launch::exec(&arguments.command_line, account, sockets, announced)
}
