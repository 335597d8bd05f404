//! The parts of the command line that several commands share.

use sanitizer_dataplane::Mode;

pub const DEFAULT_PIN_DIR: &str = "/sys/fs/bpf/sanitizer";

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum XdpMode {
    Auto,
    Native,
    Generic,
    Tc,
}

impl XdpMode {
    pub fn required(self) -> Option<Mode> {
        match self {
            Self::Auto => None,
            Self::Native => Some(Mode::Native),
            Self::Generic => Some(Mode::Generic),
            Self::Tc => Some(Mode::Tc),
        }
    }
}
