//! `talkers`.

use anyhow::Result;
use sanitizer_api::convert::Twin;
use sanitizer_api::v1;
use sanitizer_policy::PacketVerdict;
use sanitizer_policy::names::variant;

use crate::output::table;
use crate::{Context, write};

#[derive(clap::Args)]
pub struct Talkers {
    /// What tells packets apart
    #[arg(long, value_name = "FIELD", default_value = "src", ignore_case = true)]
    by: Field,
    /// Only packets with this verdict: pass, drop or offload
    #[arg(long, value_parser = |name: &str| variant::<PacketVerdict>("verdict", name))]
    verdict: Option<PacketVerdict>,
    /// How far to look back, up to a minute
    #[arg(long, value_name = "TIME", value_parser = write::duration, default_value = "60s")]
    window: prost_types::Duration,
    /// How many to show, up to 100
    #[arg(long, value_name = "COUNT", default_value_t = 10, value_parser = clap::value_parser!(u32).range(1..))]
    limit: u32,
}

#[derive(Clone, Copy, clap::ValueEnum)]
#[value(rename_all = "snake_case")]
enum Field {
    Src,
    /// The source's /24 or /48
    #[value(alias = "prefix")]
    SrcPrefix,
    Dst,
    Protocol,
    SrcPort,
    DstPort,
    #[value(alias = "size")]
    IpLength,
}

impl Talkers {
    pub async fn run(self, context: &Context) -> Result<()> {
        let (by, heading) = match self.by {
            Field::Src => (v1::TalkerField::Src, "SOURCE"),
            Field::SrcPrefix => (v1::TalkerField::SrcPrefix, "SOURCE PREFIX"),
            Field::Dst => (v1::TalkerField::Dst, "DESTINATION"),
            Field::Protocol => (v1::TalkerField::Protocol, "PROTOCOL"),
            Field::SrcPort => (v1::TalkerField::SrcPort, "SOURCE PORT"),
            Field::DstPort => (v1::TalkerField::DstPort, "DESTINATION PORT"),
            Field::IpLength => (v1::TalkerField::IpLength, "IP LENGTH"),
        };
        let verdict = self.verdict.map_or(0, Twin::number);
        let request = v1::ListTalkersRequest {
            by: by.into(),
            verdict,
            window: Some(self.window),
            limit: self.limit,
        };
        let response =
            context.connection.open().await?.floods().list_talkers(request).await?.into_inner();
        let total =
            v1::Talker { value: "total".into(), ..response.total.clone().unwrap_or_default() };
        let row = |talker: &v1::Talker| {
            let share =
                format!("{:.1}%", 100.0 * talker.packets as f64 / total.packets.max(1) as f64);
            let v1::Talker {
                packets,
                bytes,
                dropped_packets,
                packets_per_second,
                bits_per_second,
                ..
            } = talker;
            let [packets, bytes, dropped, rate, bits] =
                [packets, bytes, dropped_packets, packets_per_second, bits_per_second]
                    .map(u64::to_string);
            [talker.value.clone(), packets, share, bytes, dropped, rate, bits]
        };
        let header = [heading, "PACKETS", "SHARE", "BYTES", "DROPPED", "PACKETS/S", "BITS/S"];
        context
            .output
            .show(&response, |it| table(header, it.talkers.iter().chain([&total]).map(row)))
    }
}
