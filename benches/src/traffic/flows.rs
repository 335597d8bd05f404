//! Traffic for an IDS: long flows of random bytes, and some in which every request raises an alert.

use rand::RngExt;
use sanitizer_tests::conversation::{CLIENT, Conversation, SERVER};
use sanitizer_tests::packet::{Packet, TCP, UDP};
use sanitizer_tests::random::Random;

use super::{Frame, home, outside};

/// The ET Open rules that match [`REQUEST`] and [`DATAGRAM`].
pub const ALERT_SIDS: [u64; 2] = [2008983, 2100498];
const REQUEST: &str = "GET / HTTP/1.1\r\nHost: example.org\r\nUser-Agent: BlackSun\r\nX-Filler: ";
const RESPONSE: &[u8] = b"HTTP/1.1 204 No Content\r\n\r\n";
const DATAGRAM: &str = "uid=0(root) ";
const SERVICES: [u16; 5] = [443, 873, 5201, 8000, 9418];

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Payloads {
    /// 1,000 bytes each
    Fixed,
    /// From 100 to 1,460 bytes
    Mixed,
}

/// Flows that run side by side, of which nine in ten are TCP.
#[derive(Clone, Copy, clap::Args)]
pub struct Flows {
    /// How many run at once
    #[arg(id = "flows", long, default_value_t = Self::USUAL.count, value_parser = clap::value_parser!(u32).range(1..=50_000))]
    pub count: u32,
    /// The least payload of each
    #[arg(long = "flow-bytes", default_value_t = Self::USUAL.bytes)]
    pub bytes: u32,
    #[arg(long, default_value = "fixed")]
    pub payloads: Payloads,
    /// The share of packets that raise an ET Open alert, in flows of their own
    #[arg(long, default_value_t = Self::USUAL.alert_percent, value_parser = clap::value_parser!(u32).range(..=50))]
    pub alert_percent: u32,
}

impl Flows {
    pub const USUAL: Self =
        Self { count: 500, bytes: 1_000_000, payloads: Payloads::Fixed, alert_percent: 1 };

    /// Both directions, as a mirror port shows them. Other seeds give other flows.
    pub fn frames(&self, seed: u64) -> Vec<Frame> {
        let mut flows: Vec<_> = self.each(seed).into_iter().map(Vec::into_iter).collect();
        let mut frames = Vec::new();
        while !flows.is_empty() {
            flows.retain_mut(|flow| flow.next().map(|frame| frames.push(frame)).is_some());
        }
        frames
    }

    /// Makes them other flows, far faster than making them anew, by moving each host at home.
    pub fn renumber(frames: &mut [Frame]) {
        for frame in frames {
            let at = if frame[26] == home(0).octets()[0] { 26 } else { 30 };
            let [_, subnet, high, low] = &mut frame[at..at + 4] else { unreachable!() };
            // What one half of the address gains the other loses, so the checksums stay right.
            let sum = u32::from(*subnet) + u32::from(u16::from_be_bytes([*high, *low])) + 0xffff;
            *subnet = subnet.wrapping_add(1);
            [*high, *low] = (((sum - u32::from(*subnet)) % 0xffff) as u16).to_be_bytes();
        }
    }

    /// Whether a frame belongs to a flow that raises no alert.
    pub fn is_clean(frame: &[u8]) -> bool {
        let port = |at: usize| u16::from_be_bytes([frame[at], frame[at + 1]]);
        [port(34), port(36)].iter().any(|port| SERVICES.contains(port))
    }

    /// Whether it is one of the others' requests.
    pub fn raises_alert(frame: &[u8]) -> bool {
        let starts = [(54, REQUEST), (42, DATAGRAM)];
        starts
            .iter()
            .any(|(at, text)| frame.get(*at..).is_some_and(|it| it.starts_with(text.as_bytes())))
    }

    fn each(&self, seed: u64) -> Vec<Vec<Frame>> {
        let mut random = Random::new(seed);
        let (mut flows, mut packets, mut alerts) = (Vec::new(), 0, 0);
        let (mut clean_flows, mut alerting_flows) = (0, 0);
        // An alerting flow has as many alerts as a clean one has segments, at most.
        let wanted = |packets: usize| packets * self.alert_percent as usize / 100;
        while flows.len() < self.count as usize {
            let segments = self.sizes(&mut random);
            let flow = if alerts + segments.len() / 2 < wanted(packets) {
                alerts += segments.len();
                alerting_flows += 1;
                alerting(alerting_flows, &segments, &mut random)
            } else {
                clean_flows += 1;
                clean(clean_flows, &segments, &mut random)
            };
            packets += flow.len();
            flows.push(flow);
        }
        flows
    }

    fn sizes(&self, random: &mut Random) -> Vec<usize> {
        let (mut sizes, mut left) = (Vec::new(), self.bytes as usize);
        while left > 0 {
            let size = match self.payloads {
                Payloads::Fixed => 1000,
                Payloads::Mixed => random.0.random_range(100..=1460),
            };
            sizes.push(size);
            left = left.saturating_sub(size);
        }
        sizes
    }
}

fn open(number: u32, is_outbound: bool, service: u16, random: &mut Random) -> Conversation {
    let mut ends = [home(random.0.random()), outside(random.0.random())];
    ends.rotate_left((!is_outbound).into());
    let protocol = if is_udp(number) { UDP } else { TCP };
    Conversation::open(Packet {
        ports: (random.0.random_range(32768..61000), service),
        sequence: random.0.random(),
        acknowledgment: random.0.random(),
        ..Packet::new(protocol, ends[0].into(), ends[1].into())
    })
}

fn is_udp(number: u32) -> bool {
    number % 10 == 3
}

/// An upload or a download, by a client at home or outside. Every second segment is acknowledged.
fn clean(number: u32, sizes: &[usize], random: &mut Random) -> Vec<Frame> {
    let mut conversation = open(number, random.one_in(2), random.pick(&SERVICES), random);
    let (sender, mut payload) = (random.pick(&[CLIENT, SERVER]), [0; 1460]);
    conversation.send(CLIENT, &random.bytes(200));
    conversation.send(SERVER, &random.bytes(200));
    for (index, &size) in sizes.iter().enumerate() {
        random.0.fill(&mut payload[..size]);
        conversation.send(sender, &payload[..size]);
        if !is_udp(number) && index % 2 == 1 {
            conversation.send(1 - sender, &[]);
        }
    }
    conversation.close()
}

fn alerting(number: u32, sizes: &[usize], random: &mut Random) -> Vec<Frame> {
    let mut conversation = open(number, true, 80, random);
    for &size in sizes {
        if is_udp(number) {
            conversation.send(CLIENT, format!("{DATAGRAM:x<size$}").as_bytes());
        } else {
            conversation.send(CLIENT, format!("{REQUEST:x<0$}\r\n\r\n", size - 4).as_bytes());
            conversation.send(SERVER, RESPONSE);
        }
    }
    conversation.close()
}
