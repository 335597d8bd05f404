//! What follows from a rule's options together, and whether they contradict each other.

use crate::{
    AppCondition, AppProtocol, Buffer, ByteRead, Direction, Inspection, Operation, Protocol,
    Reason, Signature, Value,
};

/// Sets the protocol that the buffers imply, and refuses a signature that could never match.
pub fn settle(signature: &mut Signature) -> Result<(), Reason> {
    signature.application = application(signature)?;
    check_direction(signature)?;
    let mut stored = 0;
    for inspection in &mut signature.inspections {
        ignore_case_of_digits(inspection);
        check_case(inspection)?;
        check_order(&inspection.operations, &mut stored)?;
    }
    Ok(())
}

fn application(signature: &Signature) -> Result<Option<AppProtocol>, Reason> {
    let buffers = signature.inspections.iter().map(|inspection| inspection.buffer);
    let of_buffers = buffers.filter_map(|buffer| Some((buffer.name(), buffer.application()?)));
    let of_conditions = signature.app_conditions.iter().filter_map(|condition| match condition {
        AppCondition::Protocol { .. } => None,
        AppCondition::TlsVersion { .. } => Some(("tls.version", AppProtocol::Tls)),
        AppCondition::TlsState { .. } => Some(("ssl_state", AppProtocol::Tls)),
        AppCondition::DnsOpcode(_) => Some(("dns.opcode", AppProtocol::Dns)),
    });
    let mut application = signature.application;
    for (part, needed) in of_buffers.chain(of_conditions) {
        let has_transport = match signature.protocol {
            Protocol::Ip | Protocol::Ipv4 | Protocol::Ipv6 | Protocol::Tcp => true,
            Protocol::Udp => needed == AppProtocol::Dns,
            _ => false,
        };
        if *application.get_or_insert(needed) != needed || !has_transport {
            let name = needed.name();
            let problem =
                format!("it is supported only for {name}, and the rule is for another protocol");
            return Err(Reason::Invalid { part, problem });
        }
    }
    Ok(application)
}

fn check_direction(signature: &Signature) -> Result<(), Reason> {
    let mut direction = signature.flow.direction;
    for Inspection { buffer, .. } in &signature.inspections {
        let Some(needed) = buffer.direction() else { continue };
        if *direction.get_or_insert(needed) != needed {
            let sender = if needed == Direction::ToServer { "client" } else { "server" };
            return Err(Reason::NeverMatches(format!(
                "{} comes from the {sender}, and the rest of the rule looks the other way",
                buffer.name()
            )));
        }
    }
    Ok(())
}

/// Rules spell hexadecimal digits in either case, and Suricata converts them to the buffer's.
fn ignore_case_of_digits(inspection: &mut Inspection) {
    use Buffer::{Ja3Hash, Ja3sHash, TlsCertificateFingerprint, TlsCertificateSerial};
    let buffers = [TlsCertificateSerial, TlsCertificateFingerprint, Ja3Hash, Ja3sHash];
    if buffers.contains(&inspection.buffer) && inspection.transforms.is_empty() {
        for operation in &mut inspection.operations {
            if let Operation::Content(content) = operation {
                content.nocase = true;
            }
        }
    }
}

fn check_case(inspection: &Inspection) -> Result<(), Reason> {
    let is_lower_case = inspection.buffer == Buffer::HttpHost && inspection.transforms.is_empty();
    let mut exact = inspection.contents().filter(|content| !content.nocase && !content.negated);
    if is_lower_case && exact.any(|content| content.bytes.iter().any(u8::is_ascii_uppercase)) {
        return Err(Reason::NeverMatches(
            "http.host is in lower case, and a content is not".into(),
        ));
    }
    Ok(())
}

/// Buffers are inspected one after the other, which may not be the order written. `stored` has a
/// bit for each variable that is set by now.
fn check_order(operations: &[Operation], stored: &mut u64) -> Result<(), Reason> {
    let reading = |read: &ByteRead, other| [Some(read.length), Some(read.offset), other, None];
    for operation in operations {
        let (used, result) = match operation {
            Operation::Content(it) => ([it.offset, it.depth, it.distance, it.within], None),
            Operation::IsDataAt { position, .. } => ([Some(*position), None, None, None], None),
            Operation::ByteTest(it) => (reading(&it.read, Some(it.value)), None),
            Operation::ByteJump(it) => (reading(&it.read, None), None),
            Operation::ByteExtract(it) => (reading(&it.read, None), Some(it.variable)),
            Operation::ByteMath(it) => (reading(&it.read, Some(it.operand)), Some(it.variable)),
            Operation::Base64Decode(it) => {
                check_order(&it.operations, stored)?;
                continue;
            }
            Operation::Regex(_) | Operation::Length { .. } => continue,
        };
        let is_unset = |value| matches!(value, Value::Variable(index) if *stored >> index & 1 == 0);
        if used.into_iter().flatten().any(is_unset) {
            let problem = "a name is used before the buffer that defines it is inspected";
            return Err(Reason::NeverMatches(problem.into()));
        }
        *stored |= result.map_or(0, |index| 1 << index);
    }
    Ok(())
}
