//! The IDS's flags that the daemon and `replay` share.

use clap::ArgAction;
use sanitizer_dataplane::default_max_flows;
use sanitizer_ids::{EventTypes, Records, Settings};

#[derive(clap::Args, Clone)]
#[command(next_help_heading = "IDS")]
pub struct Tracking {
    /// Pick up TCP connections whose handshake was not seen
    #[arg(long, value_name = "BOOL", action = ArgAction::Set, num_args = 0..=1, require_equals = true, default_value_t = true, default_missing_value = "true", ignore_case = true)]
    pub midstream: bool,
    /// The flows that the table is for [default: by the memory, 16384 to 1048576]
    #[arg(long, value_name = "COUNT", default_value_t = default_max_flows() as u32, hide_default_value = true, value_parser = clap::value_parser!(u32).range(8..=1 << 23))]
    pub max_flows: u32,
    /// The memory for the IDS's streams, parsers and fragments, such as 512MiB or 2G [default: 256MiB]
    #[arg(long, value_name = "SIZE", default_value_t = Settings::DEFAULT_MEMORY, hide_default_value = true, value_parser = memory)]
    ids_memory: usize,
    /// The events to give, such as alert,drop,ban,flow,http,dns,tls,ssh,fileinfo,anomaly,stats, or all
    #[arg(long, value_name = "TYPE,...", default_value = "alert,drop,ban")]
    eve_types: EventTypes,
    /// Put the payload and the packet into each alert
    #[arg(long)]
    eve_payload: bool,
}

/// As in Suricata, a kilobyte has 1,024 bytes.
fn memory(text: &str) -> Result<usize, &'static str> {
    const LEAST: usize = 64 << 10;
    let bytes = parse_size::Config::new().with_binary().parse_size(text.trim()).ok();
    match bytes.and_then(|bytes| usize::try_from(bytes).ok()) {
        Some(bytes @ LEAST..) => Ok(bytes),
        Some(_) => Err("the least is 64KiB; a number without a unit counts bytes"),
        None => Err("expected a size, such as 512MiB or 2G"),
    }
}

impl Tracking {
    pub fn records(&self) -> Records {
        Records { types: self.eve_types, payloads: self.eve_payload }
    }

    pub fn settings(&self, fail_closed: bool) -> Settings {
        let (midstream, max_flows) = (self.midstream, self.max_flows as usize);
        Settings { midstream, max_flows, fail_closed, ..Settings::with_memory(self.ids_memory) }
    }
}

#[test]
fn sizes_are_read_as_people_write_them() {
    for text in ["536870912", "512M", "512m", "512mb", "512 MB", "512MiB", "0.5G", "524288k"] {
        assert_eq!(memory(text), Ok(512 << 20), "{text}");
    }
    for text in ["", "0", "512", "-1M", "M", "12 parsecs", "1,5G", "99999999999999T"] {
        assert!(memory(text).is_err(), "{text}");
    }
}
