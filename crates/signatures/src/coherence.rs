//! What follows from a rule's options together, and whether they contradict each other.

use sanitizer_protocols::{Case, Transport, dcerpc};

use crate::{
    AppCondition, AppProtocol, ByteRead, Direction, Encoding, Inspection, Operation, Protocol,
    ProtocolSet, ProtocolView, Reason, Signature, StateChange, StateTest, Value,
};

/// Sets the protocols that the buffers imply, and refuses a signature that could never match.
pub fn settle(signature: &mut Signature) -> Result<(), Reason> {
    follow_files(signature);
    signature.wants_unseen_files = wants_unseen_files(signature);
    signature.applications = applications(signature)?;
    check_protocols(signature)?;
    if signature.is_two_way {
        settle_messages(signature)?
    } else {
        check_direction(signature)?
    }
    check_transaction_bits(signature)?;
    let mut stored = 0;
    for inspection in &mut signature.inspections {
        ignore_case_of_digits(inspection);
        check_case(inspection)?;
        check_absence(inspection)?;
        check_order(&inspection.operations, &mut stored)?;
    }
    Ok(())
}

/// Turns a rule on the files of a protocol to the flows in which those travel.
fn follow_files(signature: &mut Signature) {
    let is_on_files = signature.inspections.iter().any(|it| it.buffer.name.starts_with("file."))
        || signature.app_conditions.iter().any(|it| matches!(it, AppCondition::FileSize(..)));
    if is_on_files {
        let carrier =
            |it: AppProtocol| it.descriptor().files_travel_in.map_or(it, AppProtocol::named);
        signature.applications = signature.applications.iter().map(carrier).collect();
    }
}

/// Whether a rule on files is also for IMAP or NFS, which are not parsed.
fn wants_unseen_files(signature: &Signature) -> bool {
    const PORTS: [u16; 2] = [143, 2049];
    let buffers = signature.inspections.iter().map(|inspection| inspection.buffer);
    let (files, others): (Vec<_>, Vec<_>) =
        buffers.partition(|buffer| buffer.name.starts_with("file."));
    let ends = [&signature.source.ports, &signature.destination.ports];
    // A wide range, such as `1024:`, stands for clients.
    let names_port = ends.iter().flat_map(|ports| ports.ranges()).any(|&(first, last)| {
        last - first < 256 && PORTS.iter().any(|port| (first..=last).contains(port))
    });
    let is_everywhere = signature.services.is_empty() && ends.iter().all(|ports| ports.is_any());
    let is_on_parsed = signature.protocol == Protocol::Udp
        || !signature.applications.is_empty()
        || others.iter().any(|it| it.is_parsed);
    !files.is_empty() && !is_on_parsed && (names_port || is_everywhere)
}

fn check_protocols(signature: &Signature) -> Result<(), Reason> {
    let mut wanted = signature.app_conditions.iter().filter_map(|condition| match condition {
        AppCondition::Protocol { any_of, negated: false, view: ProtocolView::Sender } => {
            Some(any_of)
        }
        _ => None,
    });
    let first = wanted.next().map_or(&[][..], Vec::as_slice);
    match wanted.any(|other| !other.iter().any(|protocol| first.contains(protocol))) {
        true => Err(Reason::NeverMatches("a flow has only one application protocol".into())),
        false => Ok(()),
    }
}

fn applications(signature: &Signature) -> Result<ProtocolSet, Reason> {
    let buffers = signature.inspections.iter().map(|inspection| inspection.buffer);
    let of_buffers = buffers.filter(|it| it.is_parsed).map(|it| (it.name, it.providers()));
    let of_fields = signature.app_conditions.iter().filter_map(AppCondition::providers);
    let mut operations = signature.inspections.iter().flat_map(|it| &it.operations);
    let of_order = operations.any(reads_as_dce).then(|| ("dce", dcerpc::STUB_DATA.providers()));
    let has_transport = |protocol: AppProtocol| match signature.protocol {
        Protocol::Ip | Protocol::Ipv4 | Protocol::Ipv6 => true,
        Protocol::Tcp => protocol.runs_over(Transport::Tcp),
        Protocol::Udp => protocol.runs_over(Transport::Udp),
        _ => false,
    };
    let mut possible = signature.applications;
    for (part, providers) in of_buffers.chain(of_fields).chain(of_order) {
        possible = providers
            .retain(|it| has_transport(it) && (possible.is_empty() || possible.contains(it)));
        if possible.iter().all(|it| is_unasked_blend(it, signature)) {
            let named = providers.retain(|it| !is_unasked_blend(it, signature));
            let names = Vec::from_iter(named.iter().map(AppProtocol::name)).join(" and ");
            let problem =
                format!("it is supported only for {names}, and the rule is for another protocol");
            return Err(Reason::Invalid { part, problem });
        }
    }
    Ok(possible)
}

fn reads_as_dce(operation: &Operation) -> bool {
    let read = match operation {
        Operation::ByteTest(it) => &it.read,
        Operation::ByteJump(it) => &it.read,
        Operation::ByteExtract(it) => &it.read,
        Operation::ByteMath(it) => &it.read,
        _ => return false,
    };
    read.encoding == Encoding::Dce
}

/// A protocol that stands for several, as DNS over HTTP/2 does, must not excuse a rule that mixes
/// them up. Only a rule that names it may have the keywords of all.
fn is_unasked_blend(protocol: AppProtocol, signature: &Signature) -> bool {
    protocol.descriptor().stands_for.len() > 1 && signature.applications.first() != Some(protocol)
}

fn check_direction(signature: &Signature) -> Result<(), Reason> {
    let mut direction = signature.flow.direction;
    for Inspection { buffer, .. } in &signature.inspections {
        let Some(needed) = buffer.direction else { continue };
        if *direction.get_or_insert(needed) != needed {
            let sender = if needed == Direction::ToServer { "client" } else { "server" };
            return Err(Reason::NeverMatches(format!(
                "{} comes from the {sender}, and the rest of the rule looks the other way",
                buffer.name
            )));
        }
    }
    Ok(())
}

/// Gives each inspection of a rule with `=>` its message.
fn settle_messages(signature: &mut Signature) -> Result<(), Reason> {
    let invalid = |part, problem: &str| Reason::Invalid { part, problem: problem.into() };
    let two_way = signature.applications.retain(|it| it.descriptor().is_two_way);
    if two_way.iter().all(|it| is_unasked_blend(it, signature)) || !signature.needs_parser() {
        return Err(invalid(
            "=>",
            "it needs buffers of a protocol whose transactions go both ways",
        ));
    } else if signature.flow.direction.replace(Direction::ToClient).is_some() {
        return Err(invalid("=>", "the rule sees both directions, so it cannot ask for one"));
    }
    signature.applications = two_way;
    for Inspection { buffer, direction, .. } in &mut signature.inspections {
        *direction = match (*direction, buffer.direction) {
            _ if !buffer.is_parsed => {
                return Err(invalid(buffer.name, "=> sees only a parser's buffers"));
            }
            (None, None) => {
                return Err(invalid(buffer.name, "with =>, add :to_server or :to_client"));
            }
            (Some(given), Some(only)) if given != only => {
                return Err(invalid(buffer.name, "it goes the other way"));
            }
            (given, only) => given.or(only),
        };
    }
    Ok(())
}

fn check_transaction_bits(signature: &Signature) -> Result<(), Reason> {
    let has_one =
        signature.state_tests.iter().any(|it| matches!(it, StateTest::TransactionBit { .. }))
            || signature
                .state_changes
                .iter()
                .any(|it| matches!(it, StateChange::TransactionBit { .. }));
    if has_one && !signature.needs_parser() {
        let problem = "with track tx, the rule needs a buffer such as http.uri".into();
        return Err(Reason::Invalid { part: "xbits", problem });
    }
    Ok(())
}

fn check_absence(inspection: &Inspection) -> Result<(), Reason> {
    let problem = match inspection.operations[..] {
        [Operation::Absent { or_else: true }] => "with or_else, a test of the buffer must follow",
        [Operation::Absent { or_else: false }, _, ..] => {
            "a test of the buffer follows, so it needs or_else"
        }
        _ => return Ok(()),
    };
    Err(Reason::Invalid { part: "absent", problem: problem.into() })
}

fn ignore_case_of_digits(inspection: &mut Inspection) {
    if inspection.buffer.case == Case::Hexadecimal && inspection.transforms.is_empty() {
        for operation in &mut inspection.operations {
            if let Operation::Content(content) = operation {
                content.nocase = true;
            }
        }
    }
}

fn check_case(inspection: &Inspection) -> Result<(), Reason> {
    let is_lower_case = inspection.buffer.case == Case::Lower && inspection.transforms.is_empty();
    let mut exact = inspection.contents().filter(|content| !content.nocase && !content.negated);
    if is_lower_case && exact.any(|content| content.bytes.iter().any(u8::is_ascii_uppercase)) {
        return Err(Reason::NeverMatches(format!(
            "{} is in lower case, and a content is not",
            inspection.buffer.name
        )));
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
            Operation::Absent { .. } | Operation::Entropy(_) | Operation::Asn1(_) => continue,
            Operation::Base64Decode(it) => {
                check_order(&it.operations, stored)?;
                continue;
            }
            Operation::Regex(_) | Operation::Length { .. } | Operation::Lookup(_) => continue,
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
