//! A network namespace for a unit test, and what the tests of tc filters do in it.

use std::cell::RefCell;
use std::collections::HashMap;
use std::net::UdpSocket;
use std::os::fd::{AsFd, FromRawFd, OwnedFd};
use std::process::Command;
use std::time::Duration;

use libbpf_rs::libbpf_sys as sys;

use crate::error::checked;

/// The index of `lo`.
pub const LOOPBACK: u32 = 1;

// What a tc program returns.
pub const NEXT: i32 = -1;
pub const DROP: i32 = 2;

/// Runs a test on a thread with a network namespace of its own, in which `lo` is up.
pub fn isolated(test: impl FnOnce() + Send + 'static) {
    let thread = std::thread::spawn(|| {
        // SAFETY: the call takes no pointer.
        assert_eq!(unsafe { nix::libc::unshare(nix::libc::CLONE_NEWNET) }, 0, "this needs root");
        run("ip link set lo up");
        test();
    });
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
}

/// What a shell script prints, or else its complaint.
pub fn try_run(script: &str) -> Result<String, String> {
    let output = Command::new("sh").args(["-ec", script]).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}

#[track_caller]
pub fn run(script: &str) -> String {
    try_run(script).expect(script)
}

/// A tc program that only returns a verdict, and its id.
pub fn program(verdict: i32) -> (OwnedFd, u32) {
    let instruction = |code, imm| sys::bpf_insn { code, imm, ..Default::default() };
    let (set_r0, exit) = (0xb7, 0x95);
    let code = [instruction(set_r0, verdict), instruction(exit, 0)];
    let (kind, name, license) = (sys::BPF_PROG_TYPE_SCHED_CLS, c"test".as_ptr(), c"MIT".as_ptr());
    // SAFETY: the strings and the code outlive the call, and the descriptor that it returns is new.
    let program = unsafe {
        let loaded =
            sys::bpf_prog_load(kind, name, license, code.as_ptr(), 2, std::ptr::null_mut());
        OwnedFd::from_raw_fd(checked(loaded).unwrap())
    };
    let id = libbpf_rs::Program::id_from_fd(program.as_fd()).unwrap();
    (program, id)
}

/// Whether a datagram to a port gets through `lo`.
pub fn arrives(port: u16) -> bool {
    thread_local! {
        /// Kept open: a child that another test has just forked would hold on to a closed one's port.
        static SOCKETS: RefCell<HashMap<u16, UdpSocket>> = RefCell::default();
    }
    SOCKETS.with_borrow_mut(|sockets| {
        let address = ("127.0.0.1", port);
        let socket = sockets.entry(port).or_insert_with(|| UdpSocket::bind(address).unwrap());
        socket.set_read_timeout(Some(Duration::from_millis(200))).unwrap();
        _ = socket.send_to(&[0; 100], address);
        socket.recv(&mut [0; 100]).is_ok()
    })
}

/// Takes from this thread the capability that the daemon does without.
pub fn drop_sys_admin() {
    const VERSION_3: u32 = 0x2008_0522;
    // The version and the thread; and twice the effective, permitted and inheritable bits.
    let (mut header, mut sets) = ([VERSION_3, 0], [0_u32; 6]);
    // SAFETY: both arrays outlive the calls, and are as long as this version has them.
    unsafe {
        assert_eq!(nix::libc::syscall(nix::libc::SYS_capget, &raw mut header, &raw mut sets), 0);
        sets[0] &= !(1 << 21);
        assert_eq!(nix::libc::syscall(nix::libc::SYS_capset, &raw mut header, &raw mut sets), 0);
    }
}
