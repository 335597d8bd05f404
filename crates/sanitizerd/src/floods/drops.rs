//! Makes events of the drops that the kernel has logged.

use std::time::Duration;

use sanitizer_abi::samples::Sample as Record;
use sanitizer_dataplane::capture::RuleId;
use sanitizer_events::{DropEvent, DroppedPacket};
use sanitizer_floods::Sample;
use sanitizer_policy::{Direction, DropReason, Named, NumberField};

use crate::bans::Moment;
use crate::model::{RuleNames, unix_time};

/// `None` if the record is a sample.
pub fn drop_event<'a>(record: &Record, rules: &'a RuleNames, now: Moment) -> Option<DropEvent<'a>> {
    let reason =
        DropReason::ALL.get(usize::from(record.drop_reason)).filter(|_| record.threshold == 0)?;
    let rule = RuleId::from_kernel(record.rule).and_then(|id| rules.find(id));
    Some(DropEvent {
        time: unix_time(now.time_of_day(Duration::from_nanos(record.time))),
        interface: "",
        packet: Sample::read(record).as_ref().map(describe),
        direction: Direction::ALL.get(usize::from(record.direction))?.name(),
        reason: reason.name(),
        rule: rule.map(|owned| (&*owned.owner, &*owned.rule.name)),
        packets: record.packets,
        bytes: record.bytes,
        left_out: record.left_out,
    })
}

fn describe(sample: &Sample) -> DroppedPacket {
    DroppedPacket {
        ends: [sample.src, sample.dst],
        protocol: sample.protocol(),
        ports: sample.ports(),
        icmp_type_and_code: sample
            .get(NumberField::IcmpType)
            .zip(sample.get(NumberField::IcmpCode)),
        tcp_flags: sample.get(NumberField::TcpFlags),
        ip_length: sample.get(NumberField::IpLength).unwrap_or(0),
        ttl: sample.get(NumberField::Ttl).unwrap_or(0),
    }
}
