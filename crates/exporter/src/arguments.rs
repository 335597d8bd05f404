//! The command line.

use std::path::PathBuf;
use std::time::Duration;

use sanitizer_api::DEFAULT_SERVER;

/// Serves the statistics of Sanitizer daemons to Prometheus.
#[derive(clap::Parser)]
#[command(version)]
pub struct Arguments {
    /// A daemon at unix:PATH or https://HOST:PORT, and its name in labels; may be repeated
    #[arg(long = "server", value_name = "[NAME=]ADDRESS", default_value = DEFAULT_SERVER)]
    pub servers: Vec<String>,
    /// Where to serve /metrics, in plain HTTP and to anyone
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:9753")]
    pub listen: String,
    /// How long a scrape waits for a daemon, unless Prometheus has less time
    #[arg(long, value_name = "TIME", value_parser = timeout, default_value = "5s")]
    pub timeout: Duration,
    /// Only this many of each daemon's rules get series: those with the most packets
    #[arg(long, value_name = "COUNT", default_value_t = 500)]
    pub max_rules: u32,
    /// Only this many of the heaviest sources, ports and so on get series; 0 for none
    #[arg(long, value_name = "COUNT", default_value_t = 5, value_parser = clap::value_parser!(u32).range(..=100))]
    pub max_talkers: u32,
    /// The authority that signed the daemons' certificates, in PEM
    #[arg(long, value_name = "FILE")]
    pub ca: Option<PathBuf>,
    /// A client certificate, in PEM
    #[arg(long, value_name = "FILE", requires = "key")]
    pub cert: Option<PathBuf>,
    /// Its private key, in PEM
    #[arg(long, value_name = "FILE", requires = "cert")]
    pub key: Option<PathBuf>,
    /// A file that holds a token
    #[arg(long, value_name = "FILE")]
    pub token_file: Option<PathBuf>,
    #[command(flatten)]
    config: sanitizer_cli::Config,
    #[command(flatten)]
    pub logging: sanitizer_cli::Logging,
}

fn timeout(text: &str) -> Result<Duration, &'static str> {
    let allowed = Duration::from_millis(10)..=Duration::from_secs(600);
    let timeout = humantime::parse_duration(text).ok().filter(|time| allowed.contains(time));
    timeout.ok_or("expected a time from 10ms to 10m, such as 5s")
}
