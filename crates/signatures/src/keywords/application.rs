//! The keywords that ask which protocol a flow speaks, how far it has come, and what is odd in it.

use sanitizer_protocols::{Anomaly, Recognition, RecognitionAnomaly};
use sanitizer_text::quoted;

use super::Keyword::Valued;
use super::Table;
use crate::draft::Draft;
use crate::header::APPLICATIONS;
use crate::values::{Parsed, arguments, choice, expected, find, negation, set_once, unquoted};
use crate::{AppCondition, Direction, Numbers, ProtocolView, Signature};

pub const KEYWORDS: Table = &[
    ("app-layer-protocol", Valued(protocol)),
    ("app-layer-event", Valued(event)),
    ("app-layer-state", Valued(state)),
    ("service", Valued(service)),
];

const VIEWS: &[(&str, ProtocolView)] = &[
    ("direction", ProtocolView::Sender),
    ("to_server", ProtocolView::Of(Direction::ToServer)),
    ("to_client", ProtocolView::Of(Direction::ToClient)),
    ("either", ProtocolView::Either),
    ("final", ProtocolView::Final),
    ("original", ProtocolView::Original),
];

fn protocol(draft: &mut Draft, value: &str) -> Parsed {
    let (negated, value) = negation(value);
    let mut arguments = arguments(unquoted(value));
    let names = arguments.next().unwrap_or_default().split('|');
    let (mut any_of, mut view, mut is_exact) = (Vec::new(), None, false);
    for mode in arguments {
        match mode {
            "exact" => is_exact = true,
            _ => set_once(&mut view, choice(mode, VIEWS)?)?,
        }
    }
    for name in names.map(str::trim) {
        match name {
            "failed" => any_of.push(Recognition::Failed),
            "unknown" if negated => return Err("unknown cannot be negated".into()),
            "unknown" => any_of.push(Recognition::Pending),
            _ => {
                let named = choice(name, &APPLICATIONS)?;
                let meant = named.meant_by(name).retain(|it| it == named || !is_exact);
                any_of.extend(meant.iter().map(Recognition::Found));
            }
        }
    }
    let view = view.unwrap_or_default();
    draft.signature.app_conditions.push(AppCondition::Protocol { any_of, negated, view });
    Ok(())
}

fn event(draft: &mut Draft, value: &str) -> Parsed {
    let is = |name: &str, known: &str| known.eq_ignore_ascii_case(name);
    let unknown = || format!("there is no event {}", quoted(value));
    let Some((protocol, name)) = unquoted(value).split_once('.') else {
        let anomaly = RecognitionAnomaly::all().find(|it| is(unquoted(value), it.name()));
        draft
            .signature
            .app_conditions
            .push(AppCondition::Recognition(anomaly.ok_or_else(unknown)?));
        return Ok(());
    };
    let parsed = find(protocol, &APPLICATIONS).filter(|it| !it.descriptor().anomalies.is_empty());
    let protocol = parsed.ok_or_else(|| format!("{} is not parsed", quoted(protocol)))?;
    let descriptor = protocol.descriptor();
    let place = descriptor.anomalies.iter().position(|known| is(name, known));
    if place.is_none() && !descriptor.foreign_anomalies.iter().any(|known| is(name, known)) {
        return Err(unknown());
    }
    let anomaly = place.map(|place| Anomaly(place as u8));
    draft.signature.app_conditions.push(AppCondition::Anomaly(protocol, anomaly));
    Ok(())
}

fn state(draft: &mut Draft, value: &str) -> Parsed {
    let name = value.trim_start_matches(['<', '>', ' ']);
    require_state(&mut draft.signature, name, |state| match value.as_bytes().first() {
        Some(b'<') => Numbers { min: state, max: u64::MAX, negated: true },
        Some(b'>') => Numbers { min: state + 1, max: u64::MAX, negated: false },
        _ => Numbers { min: state, max: state, negated: false },
    })
}

/// Has a signature ask for the states that `among` makes of a named one, in that one's direction.
pub fn require_state(
    signature: &mut Signature,
    name: &str,
    among: impl Fn(u64) -> Numbers,
) -> Parsed {
    let protocol = signature.applications.first().filter(|it| !it.descriptor().buffers.is_empty());
    let protocol = protocol.ok_or("the rule's header must name a protocol that is parsed")?;
    let mut states = Vec::new();
    for (direction, side) in Direction::BOTH
        .into_iter()
        .zip([["request_started", "request_complete"], ["response_started", "response_complete"]])
    {
        let own = protocol.descriptor().states[direction.index()];
        let general =
            side.into_iter().zip([0, own.len() as u64 - 1]).filter(|it| !own.contains(&it.0));
        states.extend(
            own.iter()
                .copied()
                .zip(0..)
                .chain(general)
                .map(|(name, state)| (name, (direction, state))),
        );
    }
    let (direction, state) = choice(name, &states)?;
    if *signature.flow.direction.get_or_insert(direction) != direction {
        return Err(format!("{name} contradicts what the rule says before it"));
    }
    signature.app_conditions.push(AppCondition::Progress(protocol, among(state)));
    Ok(())
}

/// A service that is never recognised leaves the decision to the ports, as it does in Snort.
fn service(draft: &mut Draft, value: &str) -> Parsed {
    for name in arguments(value).map(unquoted) {
        if name.is_empty() {
            return Err(expected("names of services", value));
        }
        let meant = find(name, &APPLICATIONS).map(|it| it.meant_by(name));
        draft.signature.services.extend(meant.unwrap_or_default().iter());
    }
    Ok(())
}
