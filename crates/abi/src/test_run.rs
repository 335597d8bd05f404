//! The control block of a private instance, which is run in a test run and never attached.

use crate::audit::Findings;
use crate::steering::Metadata;

shared_struct! {
    /// What is settled when a program is loaded. A live one has all zeros.
    struct Variant as variant {
        is_test_run: u8,
        /// Every frame takes the general path, which finds no byte in place: as where a driver
        /// leaves the first buffer empty.
        empty_first_buffer: u8,
        /// The engine at tc stands behind XDP, and takes only reassembled datagrams.
        is_behind_xdp: u8,
    }
}

shared_struct! {
    /// What a test run is told beside the frame, and what it tells beside the verdict.
    struct TestRun as test_run {
        /// In: the time, in nanoseconds.
        time: u64,
        /// In: the index of the interface that the frame is said to have come by.
        interface: u32,
        /// In: what stands for a random number.
        random: u16,
        /// In: not 0 if the host is said to have a connected socket for the frame.
        has_socket: u8,
        /// In: not 0 if both directions of a connection are received, as in a capture.
        overhears: u8,
        /// In: one more than the state that the frame is said to have, or 0 to have it judged.
        assumed_state: u8,
        /// In: not 0 if the tracker is to take no note of the frame.
        leaves_no_trace: u8,
        /// In: not 0 if the host is said to have no route back to the frame's source.
        is_spoofed: u8,
        /// In: not 0 if user space is said to be unable to reassemble.
        cannot_reassemble: u8,
        /// In, at tc: the tag that the kernel is said to have lifted out of the frame, or zeros.
        vlan_protocol: u16,
        vlan_control: u16,
        /// In: not 0 if the host is said to forward what is addressed as the frame is.
        is_routed: u16,
        /// In: the index of the interface that a sent frame is said to have come in by, or 0.
        forwarded_from: u16,
        /// Out: one more than its state, or 0 if it was not judged.
        state: u16,
        /// Out: not 0 if the frame has become an answer.
        is_answer: u8,
        /// Out: the length of `extra_frame`, or 0.
        extra_bytes: u8,
        /// Out: the rank of the rule that matched.
        rank: u32,
        /// Out: why the frame was dropped, or one past the last reason.
        drop_reason: u32,
        /// Out: a bit for each operator that changed or dropped it.
        operators: u64,
        /// Out: what audited rules and settings would have done.
        findings: Findings,
        /// Out: the metadata that it would be punted with. Without flags, it would not be punted.
        metadata: Metadata,
        /// Out: a frame that would be sent beside the answer.
        extra_frame: [u8; 128],
    }
}
