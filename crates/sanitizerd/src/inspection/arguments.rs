//! The IDS's part of the command line.

use anyhow::{Result, ensure};
use clap::ArgAction;
use sanitizer_abi::Named;
use sanitizer_abi::steering::Placement;
use sanitizer_dataplane::default_max_flows;
use sanitizer_dataplane::host::Interface;
use sanitizer_ids::Settings;

#[derive(clap::Args, Clone)]
#[command(next_help_heading = "IDS")]
#[group(id = "inspection")]
pub struct Arguments {
    /// Where the IDS sits, on one interface or on all; may be repeated [default: host]
    #[arg(long = "ids", value_name = "[IF=]host|inline|mirror|off", value_parser = placement)]
    placements: Vec<(Option<String>, Placement)>,
    /// Inline, drop the packets of interest that cannot be inspected, also while the daemon is away
    #[arg(long)]
    pub fail_closed: bool,
    /// Allow `--ids mirror` on an interface with a global address, which cuts that address off
    #[arg(long)]
    force_mirror: bool,
    /// Have AF_XDP sockets copy frames even where the driver has zero-copy, which slows the packets that pass
    #[arg(long)]
    pub no_zero_copy: bool,
    #[command(flatten)]
    pub tracking: Tracking,
}

/// What the daemon and `replay` have in common.
#[derive(clap::Args, Clone)]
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

fn placement(text: &str) -> Result<(Option<String>, Placement), &'static str> {
    let (interface, name) =
        text.rsplit_once('=').map_or((None, text), |(a, b)| (Some(a.into()), b));
    let known = Placement::ALL.iter().find(|known| known.name().eq_ignore_ascii_case(name));
    Ok((interface, *known.ok_or("expected host, inline, mirror or off")?))
}

impl Arguments {
    /// The last that names the interface, or else the last that names none.
    pub fn placement(&self, interface: &str) -> Placement {
        let last = |name| self.placements.iter().rfind(|(named, _)| named.as_deref() == name);
        last(Some(interface)).or(last(None)).map_or(Placement::Host, |(_, placement)| *placement)
    }

    /// As [`Self::placement`], but `host` where a mirror would cut an address off.
    pub fn safe_placement(&self, interface: &Interface) -> Placement {
        self.check_mirror(interface).map_or(Placement::Host, |()| self.placement(&interface.name))
    }

    /// Checks the placements against the names that `--interface` gives, and those that exist.
    pub fn check(&self, names: &[String], interfaces: &[&Interface]) -> Result<()> {
        for name in self.placements.iter().filter_map(|(name, _)| name.as_deref()) {
            ensure!(
                names.iter().any(|named| named == name),
                "--ids names {}, which no --interface does",
                sanitizer_text::quoted(name)
            );
        }
        interfaces.iter().try_for_each(|interface| self.check_mirror(interface))
    }

    pub fn check_mirror(&self, interface: &Interface) -> Result<()> {
        // The host's own processes need the loopback address as others need a global one.
        let loopback = interface.addresses.iter().copied().find(|address| address.is_loopback());
        let (name, needed) = (&interface.name, interface.global_address().or(loopback));
        if let Some(address) = needed.filter(|_| self.placement(name) == Placement::Mirror) {
            ensure!(
                self.force_mirror,
                "{name} has the address {address}, and as a mirror it would drop all that it \
                 receives; use `--ids {name}=host`, or --force-mirror"
            );
        }
        Ok(())
    }
}

impl Tracking {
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
