//! What the tracker keeps in a flow.

use crate::key::Key;
use crate::translation::Translation;

shared_constants! {
    /// The highest window scale, which is assumed where the handshake was not seen.
    MAX_SCALE: u8 = 14;
    /// The scale of a SYN without that option.
    NO_SCALE: u8 = 0xff;

    /// In [`Connection::flags`]: the host itself has begun it.
    CONNECTION_BY_HOST: u8 = 1;
    /// In [`Connection::flags`]: its beginning was not seen, or the tracker has lost its place.
    CONNECTION_PICKED_UP: u8 = 2;
    /// In [`Connection::flags`]: the host has sent the SYN of its offer, or the datagram
    /// that waits for an answer.
    CONNECTION_OFFER_SENT: u8 = 4;
    /// In [`Connection::flags`]: a segment came in fragments, so [`Party::end`] may be too far on.
    CONNECTION_FRAGMENTED: u8 = 8;
    /// In [`Connection::flags`], shifted by a side: its FIN was received, and may yet be sent on.
    CONNECTION_FIN_RECEIVED: u8 = 16;
    /// In [`Connection::flags`]: it has a [translation](crate::translation).
    CONNECTION_TRANSLATED: u8 = 64;
    /// In [`Connection::flags`]: [`crate::flows::Flow::claims`] are its own.
    CONNECTION_COUNTED: u8 = 128;
}

named_enum! {
    /// What a packet is to the tracked connections. The two that most rules pass share a bit.
    enum State as state, "STATE" {
        /// The packet begins a connection, or belongs to one that has had no answer.
        New = "new",
        /// The packet fits no connection, and can begin none.
        Invalid = "invalid",
        /// The packet belongs to a connection that has been answered, or is the answer.
        Established = "established",
        /// The packet is an ICMP error about a connection.
        Related = "related",
    }
}

named_enum! {
    /// How far a connection has come.
    enum Phase as phase, "PHASE" {
        /// The flow has only just been given its place.
        None = "none",
        /// One side has spoken.
        Opening = "opening",
        /// The other has answered.
        Answered = "answered",
        /// The first has taken up that answer.
        Open = "open",
        /// One side has sent a FIN.
        Closing = "closing",
        /// Both have, or one a RST.
        Closed = "closed",
        /// An operator has ended it.
        Deleted = "deleted",
        /// This is no connection, but a question that the host has put to a whole link.
        Question = "question",
    }
}

named_enum! {
    /// How far the end of a TCP connection has come, in netfilter's terms. It sets the timeout.
    enum Ending as ending, "ENDING" {
        None = "none",
        FinWait = "fin_wait",
        CloseWait = "close_wait",
        LastAck = "last_ack",
        TimeWait = "time_wait",
        /// By a RST that its receiver will obey.
        Reset = "reset",
    }
}

shared_struct! {
    /// What one side of a TCP connection has said.
    struct Party as party {
        /// The sequence number behind the last that it has sent.
        end: u32,
        acknowledged: u32,
        /// The largest that it has offered, in bytes.
        window: u32,
        scale: u8,
        /// How much lower a scale the other side was told.
        excess: u8,
        /// Not 0 once the numbers are filled in.
        is_known: u8,
        has_finished: u8,
    }
}

shared_struct! {
    /// A SYN that waits for its answer. Until then it changes nothing else, since anyone can send one.
    struct Offer as offer {
        /// The lowest number that acknowledges it, and the highest.
        first: u32,
        end: u32,
        window: u16,
        scale: u8,
        excess: u8,
    }
}

shared_struct! {
    /// One cache line of a flow.
    struct Connection as connection {
        /// In ticks. The flow may live on for the IDS, but never ends sooner.
        expires: u32,
        phase: u8,
        /// The side that began it.
        opener: u8,
        flags: u8,
        /// One more than the side that has made the offer, or 0.
        offered_by: u8,
        offer: Offer,
        /// In ticks.
        started: u32,
        parties: [Party; 2],
        /// When its last packet came, in ticks.
        seen: u32,
        /// An [`Ending`].
        ending: u8,
        /// Not 0 while it is established, and has one of the places that are never evicted.
        is_firm: u8,
        /// The low half of the index of the interface on whose side it was begun.
        origin: u16,
    }
}

shared_struct! {
    /// A connection that was open before tracking began, in place of a frame.
    struct Adoption as adoption {
        /// Stands where a test run expects an Ethernet header.
        padding: [u64; 2],
        /// The key of a packet from the connection's initiator.
        key: Key,
        ipv6: u32,
        /// In ticks.
        lifetime: u32,
        /// What an earlier table knew of it, if it is translated. Otherwise zeros.
        connection: Connection,
        translation: Translation,
    }
}
