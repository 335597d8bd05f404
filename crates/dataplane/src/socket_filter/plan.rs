//! What a socket's filter is to do.

use std::net::SocketAddr;
use std::time::Duration;

use sanitizer_abi::socket_filter::{MAX_KNOCKERS, SocketSettings, SourceCheck, SourceRange};
use sanitizer_abi::{ReprC, named_enum};

named_enum! {
    enum Transport {
        Tcp = "tcp",
        Udp = "udp",
    }
}

/// A socket's rules. Neither list is empty, and the ranges rise from address 0.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Table {
    pub ranges: Vec<SourceRange>,
    pub checks: Vec<SourceCheck>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Plan {
    pub transport: Transport,
    /// Where the socket is or will be bound. It is only shown to people.
    pub address: SocketAddr,
    pub table: Table,
    /// The knocks that a source must make; 0 if none.
    pub knocks: u32,
    /// Which knock this socket hears, from 1; 0 if it is one of the program's.
    pub knock: u32,
    pub knock_within: Duration,
    pub open_for: Duration,
}

impl Plan {
    /// About the kernel memory that its filter takes, and rather more than less.
    pub fn kernel_bytes(&self) -> usize {
        const PROGRAM_AND_COUNTERS: usize = 128 << 10;
        /// In each of the two maps, with the kernel's own part.
        const A_KNOCKER: usize = 96;
        let knockers = if self.knocks > 0 { 2 * MAX_KNOCKERS * A_KNOCKER } else { 0 };
        let Table { ranges, checks } = &self.table;
        PROGRAM_AND_COUNTERS + knockers + size_of_val(&ranges[..]) + size_of_val(&checks[..])
    }

    pub(super) fn settings(&self) -> SocketSettings {
        // The kernel adds these to its clock.
        let nanoseconds = |time: Duration| time.as_nanos().min(i64::MAX as u128) as u64;
        SocketSettings {
            knock_within: nanoseconds(self.knock_within),
            open_for: nanoseconds(self.open_for),
            knocks: self.knocks,
            knock: self.knock,
            is_tcp: (self.transport == Transport::Tcp).into(),
            range_count: self.table.ranges.len() as u32,
        }
    }
}

pub(super) fn bytes_of<T: ReprC>(values: &[T]) -> Vec<u8> {
    let mut bytes = vec![0; values.len() * T::SIZE];
    values.iter().zip(bytes.chunks_mut(T::SIZE)).for_each(|(value, place)| value.write(place));
    bytes
}
