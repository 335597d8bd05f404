//! Keywords about a flow, and about what other signatures have noted.

use super::Keyword::Valued;
use super::Table;
use super::content::pattern;
use super::general::no_alert;
use crate::draft::Draft;
use crate::values::{
    Parsed, after_name, arguments, choice, comparison, expected, find, number, set_once,
};
use crate::{
    BitChange, Direction, FlowIntOperand, HostBit, HostKey, Relation, StateChange, StateTest,
    StreamSide, StreamSize,
};

pub const KEYWORDS: Table = &[
    ("flow", Valued(flow)),
    ("stream_size", Valued(stream_size)),
    ("flowbits", Valued(flow_bits)),
    ("xbits", Valued(cross_bits)),
    ("hostbits", Valued(host_bits)),
    ("flowint", Valued(flow_int)),
    ("flowvar", Valued(flow_text)),
];

pub const RELATIONS: &[(&str, Relation)] = &[
    ("<", Relation::Less),
    ("<=", Relation::LessOrEqual),
    ("=", Relation::Equal),
    ("==", Relation::Equal),
    ("!=", Relation::NotEqual),
    (">=", Relation::GreaterOrEqual),
    (">", Relation::Greater),
];

/// How long a bit lasts if the rule does not say, as in Suricata.
const XBITS_SECONDS: u32 = 30;
const HOSTBITS_SECONDS: u32 = 300;

#[derive(Clone, Copy)]
enum FlowWord {
    Direction(Direction),
    Established(bool),
    Stateless,
    Stream(bool),
    Defragmented(bool),
}

const FLOW_WORDS: &[(&str, FlowWord)] = &[
    ("established", FlowWord::Established(true)),
    ("not_established", FlowWord::Established(false)),
    ("stateless", FlowWord::Stateless),
    ("to_server", FlowWord::Direction(Direction::ToServer)),
    ("from_client", FlowWord::Direction(Direction::ToServer)),
    ("to_client", FlowWord::Direction(Direction::ToClient)),
    ("from_server", FlowWord::Direction(Direction::ToClient)),
    ("only_stream", FlowWord::Stream(true)),
    ("no_stream", FlowWord::Stream(false)),
    ("only_frag", FlowWord::Defragmented(true)),
    ("no_frag", FlowWord::Defragmented(false)),
];

#[derive(Clone, Copy)]
enum BitCommand {
    Test { set: bool },
    Change(BitChange),
}

const BIT_COMMANDS: &[(&str, BitCommand)] = &[
    ("isset", BitCommand::Test { set: true }),
    ("isnotset", BitCommand::Test { set: false }),
    ("set", BitCommand::Change(BitChange::Set)),
    ("unset", BitCommand::Change(BitChange::Unset)),
    ("toggle", BitCommand::Change(BitChange::Toggle)),
];

fn flow(draft: &mut Draft, value: &str) -> Parsed {
    fn agrees<T: Copy + PartialEq>(setting: &mut Option<T>, value: T) -> bool {
        *setting.get_or_insert(value) == value
    }
    let flow = &mut draft.signature.flow;
    for word in arguments(value) {
        let agrees = match choice(word, FLOW_WORDS)? {
            FlowWord::Direction(direction) => agrees(&mut flow.direction, direction),
            FlowWord::Established(wanted) => agrees(&mut flow.established, wanted),
            FlowWord::Stream(wanted) => agrees(&mut flow.stream, wanted),
            FlowWord::Defragmented(wanted) => agrees(&mut flow.defragmented, wanted),
            FlowWord::Stateless => {
                flow.stateless = true;
                true
            }
        };
        if !agrees || (flow.stateless && flow.established.is_some()) {
            return Err(format!("{word} contradicts what the rule says before it"));
        }
    }
    Ok(())
}

fn stream_size(draft: &mut Draft, value: &str) -> Parsed {
    const SIDES: &[(&str, StreamSide)] = &[
        ("client", StreamSide::Client),
        ("to_server", StreamSide::Client),
        ("server", StreamSide::Server),
        ("to_client", StreamSide::Server),
        ("both", StreamSide::Both),
        ("either", StreamSide::Either),
    ];
    let (side, size) = match arguments(value).collect::<Vec<_>>()[..] {
        [side, operator, size] => (side, [operator, size].concat()),
        // Snort 3 has the size first.
        [size, side] => (side, size.into()),
        [size] => ("either", size.into()),
        _ => return Err(expected("SIDE,OPERATOR,SIZE", value)),
    };
    let (side, size) = (choice(side, SIDES)?, comparison(&size, u32::MAX.into())?);
    draft.signature.stream_sizes.push(StreamSize { side, size });
    Ok(())
}

fn name(text: &str) -> Parsed<String> {
    let text = text.trim();
    let is_reserved = |it: char| it.is_whitespace() || it.is_control() || "|&".contains(it);
    if text.is_empty() || text.contains(is_reserved) {
        return Err(expected("a name without spaces, \"|\" or \"&\"", text));
    }
    Ok(text.into())
}

fn flow_bits(draft: &mut Draft, value: &str) -> Parsed {
    let (command, names) = match arguments(value).collect::<Vec<_>>()[..] {
        ["noalert"] => return no_alert(draft),
        // Snort's groups matter only to commands that are refused.
        [command, names] => (command, names),
        [command, names, _] if !["any", "all"].contains(&names) => (command, names),
        _ => return Err(expected("COMMAND,NAME or noalert", value)),
    };
    let command = choice(command, BIT_COMMANDS)?;
    if names.contains('&') && names.contains('|') {
        return Err("names are joined by \"&\" or by \"|\", not by both".into());
    }
    for each in names.split('&') {
        match command {
            BitCommand::Test { set } => {
                let any_of = each.split('|').map(name).collect::<Parsed<_>>()?;
                draft.signature.state_tests.push(StateTest::FlowBits { any_of, set });
            }
            BitCommand::Change(change) => {
                let name = name(each)?.into();
                draft.signature.state_changes.push(StateChange::FlowBit { name, change });
            }
        }
    }
    Ok(())
}

fn cross_bits(draft: &mut Draft, value: &str) -> Parsed {
    const USAGE: &str = "COMMAND,NAME,track KEY and perhaps expire SECONDS";
    const KEYS: &[(&str, HostKey)] = &[
        ("ip_src", HostKey::Source),
        ("ip_dst", HostKey::Destination),
        ("ip_pair", HostKey::Pair),
    ];
    let arguments: Vec<_> = arguments(value).collect();
    let (command, bit, settings) = match &arguments[..] {
        ["noalert"] => return no_alert(draft),
        [command, bit, settings @ ..] => (command, bit, settings),
        _ => return Err(expected(USAGE, value)),
    };
    if matches!(settings, [setting] if after_name(setting, "track") == Some("tx")) {
        return transaction_bit(draft, command, name(bit)?);
    }
    let (mut key, mut seconds) = (None, None);
    for setting in settings {
        match (after_name(setting, "track"), after_name(setting, "expire")) {
            (Some(word), _) => set_once(&mut key, choice(word, KEYS)?)?,
            (_, Some(count)) => set_once(&mut seconds, number(count, 1..=u32::MAX)?)?,
            _ => return Err(expected(USAGE, value)),
        }
    }
    let bit = HostBit { name: name(bit)?, key: key.unwrap_or(HostKey::Source) };
    host_bit(draft, command, bit, seconds.unwrap_or(XBITS_SECONDS))
}

fn transaction_bit(draft: &mut Draft, command: &str, name: String) -> Parsed {
    match choice(command, &[("set", true), ("isset", false)])? {
        true => draft.signature.state_changes.push(StateChange::TransactionBit { name }),
        false => draft.signature.state_tests.push(StateTest::TransactionBit { name }),
    }
    Ok(())
}

fn flow_text(draft: &mut Draft, value: &str) -> Parsed {
    let (variable, text) = value.split_once(',').ok_or_else(|| expected("NAME,\"TEXT\"", value))?;
    let (name, bytes) = (name(variable)?, pattern(text.trim())?.bytes);
    draft.signature.state_tests.push(StateTest::FlowText { name, bytes });
    Ok(())
}

fn host_bits(draft: &mut Draft, value: &str) -> Parsed {
    let (command, bit, end) = match arguments(value).collect::<Vec<_>>()[..] {
        ["noalert"] => return no_alert(draft),
        [command, bit] => (command, bit, "src"),
        [command, bit, end] => (command, bit, end),
        _ => return Err(expected("COMMAND,NAME and perhaps src or dst", value)),
    };
    let key = choice(end, &[("src", HostKey::Source), ("dst", HostKey::Destination)])?;
    host_bit(draft, command, HostBit { name: name(bit)?, key }, HOSTBITS_SECONDS)
}

fn host_bit(draft: &mut Draft, command: &str, bit: HostBit, seconds: u32) -> Parsed {
    let signature = &mut draft.signature;
    match choice(command, BIT_COMMANDS)? {
        BitCommand::Test { set } => signature.state_tests.push(StateTest::HostBit { bit, set }),
        BitCommand::Change(change) => {
            signature.state_changes.push(StateChange::HostBit { bit, change, seconds });
        }
    }
    Ok(())
}

fn flow_int(draft: &mut Draft, value: &str) -> Parsed {
    let (tests, changes) = (&mut draft.signature.state_tests, &mut draft.signature.state_changes);
    let usage = || expected("NAME,OPERATOR,VALUE or NAME,isset or NAME,notset", value);
    let (counter, rest) = value.split_once(',').ok_or_else(usage)?;
    let (counter, rest) = (name(counter)?, rest.trim_start());
    let first = arguments(rest).next().unwrap_or_default();
    if let Some(set) = find(first, &[("isset", true), ("notset", false), ("isnotset", false)]) {
        tests.push(StateTest::FlowIntIsSet { name: counter, set });
        return Ok(());
    }
    // The comma after the operator may be left out.
    let (operator, operand) =
        rest.split_at(rest.find(|it| !"+-=!<>".contains(it)).ok_or_else(usage)?);
    let operand = match operand.trim_start_matches([',', ' ', '\t']) {
        other if other.starts_with(char::is_alphabetic) => FlowIntOperand::Counter(name(other)?),
        digits => FlowIntOperand::Number(number(digits, 0..=u32::MAX)?),
    };
    let name = counter.as_str().into();
    match operator {
        "" => return Err(usage()),
        "=" => changes.push(StateChange::FlowIntSet { name, operand }),
        "+" => changes.push(StateChange::FlowIntAdd { name, operand }),
        "-" => changes.push(StateChange::FlowIntSubtract { name, operand }),
        _ => tests.push(StateTest::FlowInt {
            name: counter,
            relation: choice(operator, RELATIONS)?,
            operand,
        }),
    }
    Ok(())
}
