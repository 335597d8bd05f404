//! The flags that say where the IDS sits, and how packets reach it.

use anyhow::{Result, ensure};
use sanitizer_abi::Named;
use sanitizer_abi::steering::Placement;

#[derive(clap::Args, Clone, Default)]
#[command(next_help_heading = "IDS")]
#[group(id = "packet_io")]
pub struct Arguments {
    /// Where the IDS sits, on one interface or on all; may be repeated [default: host]
    #[arg(long = "ids", value_name = "[IF=]host|inline|mirror|off", value_parser = placement)]
    placements: Vec<(Option<String>, Placement)>,
    /// Inline, drop the packets of interest that cannot be inspected, also while the daemon is away
    #[arg(long)]
    pub fail_closed: bool,
    /// Allow `--ids mirror` on an interface with a global address, which cuts that address off
    #[arg(long)]
    pub(super) force_mirror: bool,
    /// Have AF_XDP sockets copy frames even where the driver has zero-copy, which slows the packets that pass
    #[arg(long)]
    pub no_zero_copy: bool,
}

fn placement(text: &str) -> Result<(Option<String>, Placement), &'static str> {
    let (interface, name) =
        text.rsplit_once('=').map_or((None, text), |(a, b)| (Some(a.into()), b));
    let known = Placement::ALL.iter().find(|known| known.name().eq_ignore_ascii_case(name));
    Ok((interface, *known.ok_or("expected host, inline, mirror or off")?))
}

impl Arguments {
    /// By the last `--ids` that names the interface, or else the last that names none.
    pub(super) fn placement(&self, interface: &str) -> Option<Placement> {
        let last = |name| self.placements.iter().rfind(|(named, _)| named.as_deref() == name);
        last(Some(interface)).or(last(None)).map(|(_, placement)| *placement)
    }

    /// Checks the placements against the names that `--interface` gives.
    pub fn check(&self, names: &[String]) -> Result<()> {
        for name in self.placements.iter().filter_map(|(name, _)| name.as_deref()) {
            ensure!(
                names.iter().any(|named| named == name),
                "--ids names {}, which no --interface does",
                sanitizer_text::quoted(name)
            );
        }
        Ok(())
    }
}
