//! Random `payload` and `dns` matches, and payloads that meet or just miss them.

use sanitizer_policy::{Dns, Match, Payload, PayloadValue};

use super::Random;
use crate::floods::dns_message;
use crate::packet::Packet;

impl Random {
    pub(super) fn payload_match(&mut self) -> Payload {
        let length = self.pick(&[1, 1, 2, 4, 7, 8, 9, 17, 128]);
        let mask = self
            .one_in(3)
            .then(|| (0..length).map(|_| self.pick(&[0, 0x0f, 0x81, 0xff])).collect());
        let value = match self.one_in(4) {
            true => PayloadValue::Text("GET /aZ".chars().cycle().take(length).collect()),
            false => PayloadValue::Hex(self.bytes(length)),
        };
        Payload { offset: self.pick(&[0, 0, 0, 1, 5, 60, 1400, 4000]), value, mask }
    }

    pub(super) fn dns_match(&mut self) -> Dns {
        let names =
            |random: &mut Self, counts| (0..random.pick(counts)).map(|_| random.name()).collect();
        Dns {
            response: self.pick(&[None, Some(false), Some(true)]),
            types: (0..self.pick(&[0, 0, 1, 3])).map(|_| self.question_type()).collect(),
            names: names(self, &[0, 1, 1, 2, 40]),
            except: names(self, &[0, 0, 0, 1, 12]),
        }
    }

    fn question_type(&mut self) -> u32 {
        self.pick(&[0, 1, 2, 16, 255, 256, 0xffff])
    }

    fn name(&mut self) -> String {
        let long = "x".repeat(63);
        let labels = ["a", "A", "org", "Example", "example1", "_example-1", &long];
        let labels =
            Vec::from_iter((0..self.pick(&[0, 1, 1, 2, 2, 3])).map(|_| self.pick(&labels)));
        labels.join(".") + if labels.is_empty() || self.one_in(5) { "." } else { "" }
    }

    /// Makes it a DNS message about a name, or nearly one.
    pub(super) fn make_dns(&mut self, packet: &mut Packet, wanted: &Dns) {
        let mut names = [&wanted.names[..], &wanted.except].concat();
        names.extend((names.is_empty() || self.one_in(4)).then(|| self.name()));
        let below = self
            .pick(&["", "", "", "www.", "x", "@[.", &"a.".repeat(120), &"y".repeat(64)])
            .to_owned();
        let name = below + &self.pick(&names);
        let name = if self.one_in(3) { name.to_ascii_uppercase() } else { name };
        let kind = if wanted.types.is_empty() || self.one_in(5) {
            self.question_type()
        } else {
            self.pick(&wanted.types)
        };
        let is_response = wanted.response.unwrap_or(self.one_in(2)) != self.one_in(10);
        packet.payload = dns_message(&name, kind as u16, is_response.then(|| self.below(30)));
        match self.below(8) {
            0 => packet.payload.truncate(packet.payload.len().saturating_sub(self.below(8))),
            1 => packet.payload.truncate(self.below(14)),
            2 | 3 => {
                packet.payload[self.pick(&[2, 2, 5, 5, 7, 11, 12])] =
                    self.pick(&[0, 0, 1, 2, 0x18, 0x28, 0xc0])
            }
            _ => {}
        }
    }

    pub(super) fn aim_contents(&mut self, packet: &mut Packet, matches: &Match) {
        if matches.implies_dns_port() {
            *(if self.one_in(2) { &mut packet.ports.0 } else { &mut packet.ports.1 }) = 53;
        }
        matches.dns.iter().for_each(|dns| self.make_dns(packet, dns));
        let Some(wanted) = matches.payloads.as_ref().map(|all| self.pick(all)) else { return };
        let place = wanted.offset as usize..wanted.offset as usize + wanted.bytes().len();
        packet.payload.resize(packet.payload.len().max(place.end), 0);
        packet.payload[place.clone()].copy_from_slice(wanted.bytes());
        match self.below(6) {
            0 => packet.payload[place.start + self.below(place.len())] ^= 1 << self.below(8),
            1 => packet.payload.truncate(place.end - 1),
            _ => {}
        }
    }
}
