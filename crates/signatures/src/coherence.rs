//! What follows from a rule's options together, and whether they contradict each other.

use crate::{
    AppCondition, AppProtocol, Buffer, ByteRead, Direction, Inspection, Operation, Protocol,
    Reason, Signature, Value,
};

/// Sets the protocol that the buffers imply, and refuses a signature that could never match.
pub fn settle(signature: &mut Signature) -> Result<(), Reason> {
    signature.wants_unseen_files = wants_unseen_files(signature)?;
    signature.application = application(signature)?;
    check_protocols(signature)?;
    check_direction(signature)?;
    let mut stored = 0;
    for inspection in &mut signature.inspections {
        ignore_case_of_digits(inspection);
        check_case(inspection)?;
        check_order(&inspection.operations, &mut stored)?;
    }
    Ok(())
}

/// Whether a rule on files is also for protocols that are not parsed. One that is only for them is
/// refused.
fn wants_unseen_files(signature: &Signature) -> Result<bool, Reason> {
    /// FTP, SMTP, POP3, IMAP, SMB and NFS.
    const PORTS: [u16; 11] = [20, 21, 25, 110, 139, 143, 445, 465, 587, 2049, 2525];
    let buffers = signature.inspections.iter().map(|inspection| inspection.buffer);
    let (files, others): (Vec<_>, Vec<_>) =
        buffers.partition(|buffer| matches!(buffer, Buffer::FileData | Buffer::FileName));
    let Some(file) = files.first() else { return Ok(false) };
    let carries_files =
        |it: &_| matches!(it, AppProtocol::Smtp | AppProtocol::Ftp | AppProtocol::Smb);
    if let Some(protocol) = signature.application.filter(carries_files) {
        return Err(Reason::UnseenFiles { part: file.name(), protocol: protocol.name() });
    }
    let ends = [&signature.source.ports, &signature.destination.ports];
    // A wide range, such as `1024:`, stands for clients.
    let names_port = ends.iter().flat_map(|ports| ports.ranges()).any(|&(first, last)| {
        last - first < 256 && PORTS.iter().any(|port| (first..=last).contains(port))
    });
    let is_everywhere = signature.services.is_empty() && ends.iter().all(|ports| ports.is_any());
    let is_on_http =
        signature.application.is_some() || others.iter().any(|it| it.application().is_some());
    Ok(!is_on_http && (names_port || is_everywhere || signature.services.iter().any(carries_files)))
}

/// Suricata can find another protocol in each direction of a flow.
fn check_protocols(signature: &Signature) -> Result<(), Reason> {
    let mut wanted = signature.app_conditions.iter().filter_map(|condition| match condition {
        AppCondition::Protocol { any_of, negated: false } => Some(any_of),
        _ => None,
    });
    let first = wanted.next().map_or(&[][..], Vec::as_slice);
    match wanted.any(|other| !other.iter().any(|protocol| first.contains(protocol))) {
        true => Err(Reason::NeverMatches("a flow has only one application protocol".into())),
        false => Ok(()),
    }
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
