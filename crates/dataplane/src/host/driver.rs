//! What a device's driver can do for XDP.

use libbpf_rs::libbpf_sys as sys;

use super::{Interface, ethtool};

/// What is left of a 4 KiB page. Some drivers keep more of it for themselves.
pub const SINGLE_BUFFER_MTU: u32 = 3498;

// The kernel's feature bits.
const RUNS_NATIVELY: u64 = 1;
const REDIRECTS: u64 = 1 << 1;
const TAKES_MANY_BUFFERS: u64 = 1 << 5;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Driver {
    /// Empty if it does not say.
    pub name: String,
    /// Drivers tell from Linux 6.3 on. One that has no native XDP is as silent as those before.
    pub native: Option<NativeSupport>,
    /// The driver runs XDP, but cannot send a frame to an AF_XDP socket.
    pub lacks_redirect: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NativeSupport {
    /// Only for frames that fit in a page.
    SingleBuffer,
    MultiBuffer,
}

impl Driver {
    pub fn of(interface: &Interface) -> Self {
        let name = ethtool::driver(&interface.name).unwrap_or_default();
        let mut answer = sys::bpf_xdp_query_opts {
            sz: size_of::<sys::bpf_xdp_query_opts>() as _,
            ..Default::default()
        };
        // SAFETY: the answer outlives the call, and is as long as it says. A failure leaves zeros.
        unsafe { sys::bpf_xdp_query(interface.index as i32, 0, &mut answer) };
        let has = |feature| answer.feature_flags & feature != 0;
        let native = has(RUNS_NATIVELY).then_some(match has(TAKES_MANY_BUFFERS) {
            true => NativeSupport::MultiBuffer,
            false => NativeSupport::SingleBuffer,
        });
        let lacks_redirect = if native.is_some() { !has(REDIRECTS) } else { name == "ixgbevf" };
        Self { name, native, lacks_redirect }
    }

    /// Whether it is known to hand XDP a jumbo frame.
    pub fn takes_jumbo_frames(&self) -> bool {
        self.native == Some(NativeSupport::MultiBuffer) || self.name == "veth"
    }

    /// Before Linux 6.3, virtio_net takes a jumbo MTU under XDP. It then drops the frames that need
    /// it, and will not let go of the program.
    pub fn is_stuck_above_single_buffer(&self) -> bool {
        self.name == "virtio_net" && self.native.is_none()
    }

    /// Whether it may refuse a jumbo MTU while it runs XDP, as ixgbe, igb, igc and ena do.
    pub fn may_refuse_jumbo_mtu(&self) -> bool {
        !self.takes_jumbo_frames() && !["", "tun", "virtio_net"].contains(&&*self.name)
    }
}
