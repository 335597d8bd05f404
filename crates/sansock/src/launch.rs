//! Replaces this process with the user's program.

use std::convert::Infallible;
use std::ffi::{CString, OsString};
use std::process::Command;

use anyhow::{Context, Result};
use nix::unistd::{self, Uid, User};
use sanitizer_dataplane::socket_filter::descriptors;

use crate::sockets::Socket;

pub struct Account(User);

impl Account {
    /// Finds a user by name or by number.
    pub fn find(user: &str) -> Result<Self> {
        let found = match (User::from_name(user)?, user.parse()) {
            (None, Ok(number)) => User::from_uid(Uid::from_raw(number))?,
            (named, _) => named,
        };
        found.map(Self).with_context(|| format!("there is no user {user:?}"))
    }

    fn assume(&self) -> Result<()> {
        let User { name, uid, gid, .. } = &self.0;
        unistd::initgroups(&CString::new(name.as_str())?, *gid)?;
        unistd::setresgid(*gid, *gid, *gid)?;
        Ok(unistd::setresuid(*uid, *uid, *uid)?)
    }
}

/// Announces the first `announced` sockets to the program. The others, which hear knocks, only stay
/// open in it.
pub fn exec(
    command_line: &[OsString],
    account: Option<Account>,
    sockets: Vec<Socket>,
    announced: usize,
) -> Result<Infallible> {
    let names: Vec<_> = sockets[..announced].iter().map(|socket| socket.name.as_str()).collect();
    let mut command = Command::new(&command_line[0]);
    command
        .args(&command_line[1..])
        .env("LISTEN_PID", std::process::id().to_string())
        .env_remove("LISTEN_PIDFDID")
        .env("LISTEN_FDS", announced.to_string())
        .env("LISTEN_FDNAMES", names.join(":"));
    if let Some(account) = account {
        let User { name, dir, .. } = &account.0;
        account.assume().with_context(|| format!("cannot become {name}, which takes root"))?;
        command.env("USER", name).env("LOGNAME", name).env("HOME", dir);
    }
    let sockets = sockets.into_iter().map(|socket| socket.descriptor).collect();
    descriptors::exec_with(sockets, command, |error| {
        crate::report(&format!("cannot start {}: {error}", command_line[0].display()));
    })
}
