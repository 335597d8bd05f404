//! What can go wrong between the daemon and the kernel.

use std::io;
use std::path::PathBuf;

use sanitizer_text::quoted;

/// Each message says what to do, where there is something to be done.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "this process lacks {}; run it as root, or grant it CAP_BPF, CAP_NET_ADMIN and CAP_PERFMON",
        .0.join(" and ")
    )]
    MissingCapabilities(Vec<&'static str>),
    #[error(
        "the kernel refused the XDP program: {0:#}; it needs Linux 6.1 or later, and a container \
         must allow the bpf system call. The default seccomp profiles of CRI-O and Podman from \
         before June 2024 allow it only with CAP_SYS_ADMIN: update the runtime, or make the \
         container's profile unconfined. SANITIZER_LOG=debug shows the verifier's log"
    )]
    Load(libbpf_rs::Error),
    #[error("there is no interface {}; this network namespace has: {}", quoted(name), known.join(", "))]
    NoSuchInterface { name: String, known: Vec<String> },
    #[error(
        "the frames of {0} have no Ethernet header, which XDP needs; use --xdp-mode auto or tc"
    )]
    NotEthernet(String),
    #[error(
        "{interface} already has an XDP program (id {program}), which is left in place; use --xdp-mode auto or tc, or stop what \
         attached it (`bpftool prog show id {program}` names it), or run `ip link set dev {interface} {hook} off`; if an earlier sanitizerd left it, run `sanitizerd detach`"
    )]
    HookBusy { interface: String, program: u32, hook: &'static str },
    #[error(
        "{interface} refuses native XDP: {cause}; check its driver, MTU and queue count, or use \
         --xdp-mode auto"
    )]
    NoNativeMode { interface: String, cause: String },
    #[error(
        "{0} may hide VLAN tags from XDP, and they are needed; only tc mode is sure to see them"
    )]
    TagsHidden(String),
    #[error(
        "another tc program stays ahead of ours on {0}, and may hide packets from it; attach that \
         one last, or give its filter a priority above 1"
    )]
    Overtaken(String),
    #[error(
        "a sanitizerd with other pins, or none, also filters {0}, ahead of this one; stop it, and \
         run `sanitizerd detach` with its --pin-dir"
    )]
    OtherDaemon(String),
    #[error("at most {} interfaces can be named", sanitizer_abi::counters::MAX_INTERFACES)]
    TooManyInterfaces,
    #[error(
        "{} is not on a BPF file system; mount one with `mount -t bpf bpf /sys/fs/bpf`, or run with --ephemeral",
        .0.display()
    )]
    NotBpfFileSystem(PathBuf),
    #[error("a running sanitizerd has the pin directory {}; stop it first, or choose another --pin-dir", .0.display())]
    PinsInUse(PathBuf),
    #[error("a frame of {0} bytes is longer than the kernel can run outside an interface")]
    FrameTooLong(usize),
    #[error("cannot {doing}: {cause}")]
    System { doing: String, cause: String },
}

impl Error {
    /// The capabilities that loading and attaching need and this process lacks, if any.
    pub fn missing_capabilities() -> Option<Self> {
        const SYS_ADMIN: u64 = 1 << 21;
        let needs = [
            ("CAP_BPF", 1 << 39 | SYS_ADMIN),
            ("CAP_NET_ADMIN", 1 << 12),
            ("CAP_PERFMON", 1 << 38 | SYS_ADMIN),
        ];

        let missing = lacking(&needs);
        (!missing.is_empty()).then_some(Self::MissingCapabilities(missing))
    }
}

/// The names of the needs for which this process has none of the capability bits.
pub(crate) fn lacking(needs: &[(&'static str, u64)]) -> Vec<&'static str> {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let effective = status.lines().find_map(|line| line.strip_prefix("CapEff:"));
    let effective = effective.and_then(|bits| u64::from_str_radix(bits.trim(), 16).ok());
    let is_lacking = |any: u64| effective.is_some_and(|effective| effective & any == 0);
    needs.iter().filter(|(_, any)| is_lacking(*any)).map(|(name, _)| *name).collect()
}

/// Says what was being done when a system call failed.
pub(crate) trait Doing<T> {
    fn doing(self, what: &str) -> Result<T, Error>;
}

impl<T, E: std::fmt::Display> Doing<T> for Result<T, E> {
    fn doing(self, what: &str) -> Result<T, Error> {
        self.map_err(|cause| Error::System { doing: what.to_owned(), cause: format!("{cause:#}") })
    }
}

/// The result of a raw libbpf call, which returns a negative `errno`.
pub(crate) fn checked(result: i32) -> io::Result<i32> {
    if result < 0 { Err(io::Error::from_raw_os_error(-result)) } else { Ok(result) }
}

/// Sends libbpf's own remarks to the debug log. It would print them, even of failures that are expected.
pub(crate) fn log_libbpf() {
    libbpf_rs::set_print(Some((libbpf_rs::PrintLevel::Warn, |_, message| {
        message.lines().for_each(|line| tracing::debug!("{line}"))
    })));
}
