//! Who is client and who is server.

use std::net::SocketAddr;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Direction {
    ToServer,
    ToClient,
}

impl Direction {
    pub const BOTH: [Self; 2] = [Self::ToServer, Self::ToClient];

    pub fn opposite(self) -> Self {
        match self {
            Self::ToServer => Self::ToClient,
            Self::ToClient => Self::ToServer,
        }
    }

    /// 0 or 1, for arrays with an element for each direction.
    pub fn index(self) -> usize {
        self as usize
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transport {
    Tcp,
    Udp,
}

/// Who talks to whom in a flow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Endpoints {
    pub transport: Transport,
    pub client: SocketAddr,
    pub server: SocketAddr,
}

/// Who is who in a flow.
pub struct Parties {
    pub ends: [SocketAddr; 2],
    pub client: usize,
    /// No handshake or protocol has shown which end is the client.
    pub is_guess: bool,
    /// Present if the flow can have an application protocol.
    pub transport: Option<Transport>,
    /// For each end, whether some packet from it could be dropped.
    pub sends_inline: [bool; 2],
}

impl Parties {
    pub fn is_inline(&self) -> bool {
        self.sends_inline.contains(&true)
    }

    pub fn direction(&self, sender: usize) -> Direction {
        if sender == self.client { Direction::ToServer } else { Direction::ToClient }
    }

    /// The client, where nothing but the ports tells: servers have the well-known and the registered
    /// ones, and systems give clients those from 32,768 on.
    pub(crate) fn likely_client(&self, first_sender: usize) -> usize {
        let kind = |end: usize| [1_024, 32_768].map(|first| self.ends[end].port() >= first);
        if kind(first_sender) < kind(1 - first_sender) { 1 - first_sender } else { first_sender }
    }

    /// Puts the client's element first.
    pub fn in_order<T: Copy>(&self, by_end: [T; 2]) -> [T; 2] {
        [by_end[self.client], by_end[1 - self.client]]
    }

    pub fn endpoints(&self) -> Endpoints {
        let [client, server] = self.in_order(self.ends);
        Endpoints { transport: self.transport.unwrap_or(Transport::Udp), client, server }
    }
}
