//! TCP: handshakes, streams, and which connection a segment belongs to.

mod connection;
mod handshake;
mod observer;
mod proof;
mod rival;
mod stream;

pub use connection::{Connection, Followed};
pub use observer::{Observer, TcpState};
pub use rival::Claim;
pub use stream::{Arrival, Disposition, Stream};
