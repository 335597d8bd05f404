//! `FloodService`.

use std::time::{Duration, SystemTime};

use sanitizer_api::convert::{Twin, optional_twin, rule_to_api};
use sanitizer_api::v1::flood_service_server::FloodService;
use sanitizer_api::v1::*;
use sanitizer_api::{ErrorReason, Failure};
use sanitizer_floods::{
    MAX_TALKERS, Measure, MeasureState, Ranking, TalkerField as Field, Volume, WINDOW,
};
use sanitizer_text::quoted;
use tonic::Request;

use super::{Reply, Services, reply};
use crate::access::Caller;
use crate::blocking::blocking;

const DEFAULT_TALKERS: usize = 10;

#[tonic::async_trait]
impl FloodService for Services {
    async fn list_talkers(
        &self,
        request: Request<ListTalkersRequest>,
    ) -> Reply<ListTalkersResponse> {
        let (caller, ListTalkersRequest { by, verdict, window, limit }) = Caller::of(request);
        caller.require_unlimited()?;
        let (field, verdict) = (field_from_api(by)?, optional_twin("verdict", verdict)?);
        let window = window.map_or(Some(WINDOW), |it| it.try_into().ok());
        let window = window.filter(|it| !it.is_zero() && *it <= WINDOW);
        let window = window.ok_or_else(|| {
            Failure::invalid("window", "it must be above zero, and at most a minute")
        })?;
        let limit = match limit as usize {
            0 => DEFAULT_TALKERS,
            limit @ ..=MAX_TALKERS => limit,
            _ => {
                return Err(
                    Failure::invalid("limit", format!("it may be {MAX_TALKERS} at most")).into()
                );
            }
        };
        let floods = self.daemon.floods.clone();
        let Ranking { talkers, total } =
            blocking(move || Ok(floods.talkers().rank(field, verdict, window, limit))).await?;
        reply(ListTalkersResponse {
            talkers: talkers
                .into_iter()
                .map(|(value, volume)| talker(value.to_string(), volume))
                .collect(),
            total: Some(talker(String::new(), total)),
        })
    }

    async fn list_mitigations(
        &self,
        request: Request<ListMitigationsRequest>,
    ) -> Reply<ListMitigationsResponse> {
        Caller::of(request).0.require_unlimited()?;
        let floods = self.daemon.floods.clone();
        let list = move || {
            let listed = floods.mitigator().as_ref().map(|mitigator| ListMitigationsResponse {
                mode: mitigator.settings.mode.number(),
                learning: mitigator.is_learning(),
                mitigations: mitigator.measures().iter().map(record).collect(),
            });
            Ok(listed.unwrap_or_default())
        };
        reply(blocking(list).await?)
    }

    async fn accept_mitigations(
        &self,
        request: Request<AcceptMitigationsRequest>,
    ) -> Reply<AcceptMitigationsResponse> {
        let (caller, AcceptMitigationsRequest { names, validate_only }) = Caller::of(request);
        let names = self.settle(caller, names, MeasureState::Enforced, validate_only).await?;
        reply(AcceptMitigationsResponse { names })
    }

    async fn dismiss_mitigations(
        &self,
        request: Request<DismissMitigationsRequest>,
    ) -> Reply<DismissMitigationsResponse> {
        let (caller, DismissMitigationsRequest { names, validate_only }) = Caller::of(request);
        let names = self.settle(caller, names, MeasureState::Dismissed, validate_only).await?;
        reply(DismissMitigationsResponse { names })
    }
}

impl Services {
    /// Returns the names of the rules that it is about. They have their new state when it does.
    async fn settle(
        &self,
        caller: Caller,
        mut names: Vec<String>,
        state: MeasureState,
        validate_only: bool,
    ) -> Result<Vec<String>, Failure> {
        caller.require_unlimited()?;
        let floods = self.daemon.floods.clone();
        self.write_as(caller, move |engine, caller| {
            let mut mitigator = floods.mitigator();
            let measures = mitigator.as_ref().map_or(&[][..], |it| it.measures());
            if let Some(index) =
                names.iter().position(|name| measures.iter().all(|it| it.rule.name != *name))
            {
                let cause = format!("there is no rule {} against a flood", quoted(&names[index]));
                return Err(Failure::of_field(
                    ErrorReason::RuleNotFound,
                    format!("names[{index}]"),
                    cause,
                ));
            }
            if names.is_empty() {
                let open = measures
                    .iter()
                    .filter(|it| it.state != state && it.state != MeasureState::Dismissed);
                names.extend(open.map(|it| it.rule.name.clone()));
            }
            if !validate_only {
                for name in &names {
                    mitigator.iter_mut().for_each(|it| it.settle(name, state));
                    tracing::info!(
                        author = caller.name(),
                        "the rule {name} against a flood is {state}"
                    );
                }
                drop(mitigator);
                engine.mitigate(&floods)?;
            }
            Ok(names)
        })
        .await
    }
}

fn field_from_api(number: i32) -> Result<Field, Failure> {
    Ok(
        match number
            .try_into()
            .map_err(|_| Failure::invalid("by", format!("{number} is no field")))?
        {
            TalkerField::Unspecified | TalkerField::Src => Field::Src,
            TalkerField::SrcPrefix => Field::SrcPrefix,
            TalkerField::Dst => Field::Dst,
            TalkerField::Protocol => Field::Protocol,
            TalkerField::SrcPort => Field::SrcPort,
            TalkerField::DstPort => Field::DstPort,
            TalkerField::IpLength => Field::IpLength,
        },
    )
}

fn talker(value: String, volume: Volume) -> Talker {
    Talker {
        value,
        packets: volume.packets.round() as u64,
        bytes: volume.bytes.round() as u64,
        dropped_packets: volume.dropped_packets.round() as u64,
        packets_per_second: volume.packets_per_second.round() as u64,
        bits_per_second: (8.0 * volume.bytes_per_second).round() as u64,
    }
}

fn record(measure: &Measure) -> MitigationRecord {
    let state = match measure.state {
        MeasureState::Suggested => MitigationState::Suggested,
        MeasureState::Enforced => MitigationState::Enforced,
        MeasureState::Dismissed => MitigationState::Dismissed,
    };
    MitigationRecord {
        rule: Some(rule_to_api(&measure.rule)),
        state: state.into(),
        start_time: Some((SystemTime::now() - Duration::from_secs_f64(measure.age)).into()),
        packets_per_second: measure.packets_per_second.round() as u64,
        usual_share: measure.usual_share,
    }
}
