//! The Prometheus exporter: a client of the daemons that keeps no counts of its own.

mod arguments;
mod http;
mod metrics;
mod target;

use std::process::ExitCode;

use anyhow::{Context, Result};
use sanitizer_cli::{Stop, log_queue};
use tokio::net::TcpListener;

use arguments::Arguments;
use target::Target;

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let arguments: Arguments = sanitizer_cli::parse();
    arguments.logging.start();
    match run(&arguments).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            arguments.logging.last_words("sanitizer-exporter", &format!("{error:#}"));
            ExitCode::FAILURE
        }
    }
}

async fn run(arguments: &Arguments) -> Result<()> {
    log_queue::start()?;
    let targets = Target::all(arguments)?;
    let mut stop = Stop::listen()?;
    let listener = TcpListener::bind(&arguments.listen)
        .await
        .with_context(|| format!("cannot listen on {:?}", arguments.listen))?;
    tracing::info!("listening on http://{}/metrics", listener.local_addr()?);
    tokio::select! {
        outcome = http::serve(listener, targets, arguments.timeout) => outcome,
        () = stop.requested() => Ok(()),
    }
}
