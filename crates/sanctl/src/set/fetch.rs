//! Downloads a list. A download that ends early is an error, and never a shorter list.

use std::io::{self, Read};
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use reqwest::blocking::{Client, Response};
use reqwest::header::TRANSFER_ENCODING;
use reqwest::{StatusCode, Url, Version};
use sanitizer_api::dial::root_cause;
use sanitizer_lists::Length;
use sanitizer_text as text;

/// The limit of `sanitizer_lists`. A server that announces more is refused at once.
const MAX_BYTES: u64 = 512 << 20;
const MAX_SILENCE: Duration = Duration::from_secs(30);
const MAX_TIME: Duration = Duration::from_secs(900);

/// `None` for the path of a file. An error does not quote the text, which may hold a password.
pub fn as_url(source: &str) -> Result<Option<Url>> {
    if source.split_once("://").is_none_or(|(scheme, _)| scheme.contains('/')) {
        return Ok(None);
    }
    let url = Url::parse(source).context("a URL cannot be read")?;
    let scheme = url.scheme();
    ensure!(matches!(scheme, "http" | "https"), "a URL must be http or https, not {scheme}");
    Ok(Some(url))
}

/// The URL without its user, its password and its query, where publishers put their keys.
pub fn without_secrets(url: &Url) -> String {
    format!("{}{}", url.origin().ascii_serialization(), url.path())
}

/// This blocks, so it must not be called in a task.
pub fn get(url: Url) -> Result<Download> {
    #[allow(deprecated, reason = "it lacks post-quantum key exchange, as the daemon's does")]
    let provider = tokio_rustls::rustls::crypto::ring::default_provider();
    // This fails only if an earlier download has done the same.
    _ = provider.install_default();
    let client = Client::builder()
        .user_agent(concat!("sanctl/", env!("CARGO_PKG_VERSION")))
        .timeout(MAX_SILENCE)
        // No redirect may leave TLS, or tell the next server of a key in the query.
        .https_only(url.scheme() == "https")
        .referer(false)
        .build();
    let deadline = Instant::now() + MAX_TIME;
    let response = client.and_then(|client| client.get(url).send());
    let response = response.map_err(|error| anyhow!("cannot fetch it: {}", explain(error)))?;
    let status = response.status();
    if !status.is_success() || status == StatusCode::PARTIAL_CONTENT {
        bail!("the server answers {status}");
    }
    let length = response.content_length();
    if length.is_some_and(|length| length > MAX_BYTES) {
        bail!(text::Error::TooLarge { limit: MAX_BYTES });
    }
    Ok(Download { response, length, received: 0, deadline })
}

/// The body of an answer.
pub struct Download {
    response: Response,
    length: Option<u64>,
    received: usize,
    deadline: Instant,
}

impl Download {
    /// A body that only ends with its connection may end early without an error.
    pub fn length(&self) -> Length {
        let coding = self.response.headers().get(TRANSFER_ENCODING);
        let is_chunked =
            coding.is_some_and(|it| it.as_bytes().to_ascii_lowercase().ends_with(b"chunked"));
        match self.length.is_some() || is_chunked || self.response.version() >= Version::HTTP_2 {
            true => Length::Verified,
            false => Length::Unknown,
        }
    }
}

impl Read for Download {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let outcome = match Instant::now() < self.deadline {
            true => self.response.read(buffer).map_err(|error| match error.downcast() {
                Ok(error) => explain(error),
                Err(other) => other.to_string(),
            }),
            false => Err(format!("it has taken longer than the limit of {MAX_TIME:?}")),
        };
        let count = outcome.map_err(|cause| {
            let whole = self.length.map(|length| format!(" of {length}")).unwrap_or_default();
            let received = self.received;
            io::Error::other(format!(
                "the download was cut short after {received}{whole} bytes: {cause}"
            ))
        })?;
        self.received += count;
        Ok(count)
    }
}

fn explain(error: reqwest::Error) -> String {
    if error.is_timeout() {
        return format!("the server has been silent for {MAX_SILENCE:?}");
    }
    root_cause(&error.without_url()).to_string()
}
