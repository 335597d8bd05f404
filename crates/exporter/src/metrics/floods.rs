//! Who sends the most, who is banned, and what is done about floods.

use sanitizer_api::v1::{
    ListBansResponse, ListMitigationsResponse, MitigationMode, MitigationState, Talker,
};

use super::{Metric, Series, gauge};

/// Each with the name of its field.
pub type Talkers = Vec<(&'static str, Talker)>;

pub(super) const TALKERS: &[Metric<Talkers>] = &[
    gauge(
        "talker_packets_per_second",
        &["by", "value"],
        "The rate of the heaviest values of a field, estimated from samples.",
        |all, out| of_talkers(all, out, |talker| talker.packets_per_second),
    ),
    gauge("talker_bytes_per_second", &["by", "value"], "The same in bytes.", |all, out| {
        of_talkers(all, out, |talker| talker.bits_per_second / 8)
    }),
];

pub(super) const BANS: &[Metric<ListBansResponse>] =
    &[gauge("bans", &["kind"], "Running bans: `manual` or `automatic`.", |bans, out| {
        out.add(&["manual"], bans.manual_count);
        out.add(&["automatic"], bans.automatic_count);
    })];

pub(super) const MITIGATIONS: &[Metric<ListMitigationsResponse>] = &[gauge(
    "mitigation_rules",
    &["state"],
    "Rules against floods that are going on. Absent without `mitigation`.",
    |listed, out| {
        let states = [
            ("suggested", MitigationState::Suggested),
            ("enforced", MitigationState::Enforced),
            ("dismissed", MitigationState::Dismissed),
        ];
        for (name, state) in
            states.into_iter().filter(|_| listed.mode() != MitigationMode::Unspecified)
        {
            out.add(
                &[name],
                listed.mitigations.iter().filter(|it| it.state() == state).count() as u64,
            );
        }
    },
)];

fn of_talkers(all: &Talkers, out: &mut Series, read: fn(&Talker) -> u64) {
    all.iter().for_each(|(by, talker)| out.add(&[by, &talker.value], read(talker)));
}
