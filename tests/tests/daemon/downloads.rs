//! `set load` with a URL, against servers on a test host's loopback.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::{Arc, mpsc};

use flate2::write::GzEncoder;
use sanitizer_tests::daemon::Daemon;
use sanitizer_tests::hosts::Host;
use sanitizer_tests::program::{Finished, PATIENCE, run};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{ServerConfig, ServerConnection, StreamOwned};

use crate::credentials::Authority;
use crate::support::{feed, listed};

/// Gives its one answer to the first request.
struct Server {
    address: String,
    request: mpsc::Receiver<String>,
}

impl Server {
    fn start(daemon: &Daemon, answer: impl Into<Vec<u8>>) -> Self {
        Self::with(daemon, None, answer.into())
    }

    fn with(daemon: &Daemon, authority: Option<&Authority>, answer: Vec<u8>) -> Self {
        let listener = daemon.host.enter(|| TcpListener::bind("127.0.0.1:0").unwrap());
        let address = listener.local_addr().unwrap().to_string();
        let ((sender, request), tls) = (mpsc::channel(), authority.map(tls));
        std::thread::spawn(move || {
            let (stream, _) = listener.accept().unwrap();
            _ = sender.send(match tls {
                Some(tls) => exchange(StreamOwned::new(tls, stream), &answer),
                None => exchange(stream, &answer),
            });
        });
        Self { address, request }
    }

    fn url(&self) -> String {
        format!("http://{}/drop.txt", self.address)
    }

    fn request(&self) -> String {
        self.request.recv_timeout(PATIENCE).unwrap()
    }
}

fn tls(authority: &Authority) -> ServerConnection {
    let (certificate, key) = authority.issue("lists");
    let chain = vec![CertificateDer::from_pem_slice(&certificate).unwrap()];
    let key = PrivateKeyDer::from_pem_slice(&key).unwrap();
    #[allow(deprecated, reason = "it lacks post-quantum key exchange")]
    let provider = Arc::new(tokio_rustls::rustls::crypto::ring::default_provider());
    let config =
        ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let config = config.unwrap().with_no_client_auth().with_single_cert(chain, key);
    ServerConnection::new(Arc::new(config.unwrap())).unwrap()
}

/// Returns the request. A client that refuses the answer may be gone before its end.
fn exchange(mut stream: impl Read + Write, answer: &[u8]) -> String {
    let lines = BufReader::new(&mut stream).lines().map_while(Result::ok);
    let request = Vec::from_iter(lines.take_while(|line| !line.is_empty())).join("\n");
    _ = stream.write_all(answer).and_then(|()| stream.flush());
    request
}

fn answer(status: &str, body: &str) -> String {
    format!("HTTP/1.1 {status}\r\nContent-Length: {}\r\n\r\n{body}", body.len())
}

fn redirect(url: &str) -> String {
    answer(&format!("302 Found\r\nLocation: {url}"), "")
}

fn start() -> Daemon {
    let mut daemon = Daemon::on(&Host::create());
    daemon.start("--interface lo");
    daemon.apply(r#""sets": {"feed": {}}"#);
    daemon
}

fn load(daemon: &Daemon, arguments: &str, variables: &[(&str, &str)]) -> Finished {
    let mut command = daemon.sanctl_command(&["set", "load", "feed"]);
    command.args(arguments.split(' ')).env_clear().env("SANCTL_SERVER", daemon.server());
    daemon.host.enter(|| run(command.envs(variables.iter().copied())))
}

#[test]
fn urls_and_files_are_joined_through_redirects_and_gzip() {
    let daemon = start();
    let mut packed = GzEncoder::new(Vec::new(), Default::default());
    packed.write_all(feed(100).as_bytes()).unwrap();
    let head = b"HTTP/1.0 200 OK\r\n\r\n".to_vec();
    let last = Server::start(&daemon, [head, packed.finish().unwrap()].concat());
    let first = Server::start(&daemon, redirect(&last.url()));
    let other = Server::start(&daemon, answer("200 OK", "10.0.0.1\n"));
    daemon.write("own", "10.0.0.2\n");
    load(&daemon, &format!("{} own {}", first.url(), other.url()), &[]).ok();
    assert_eq!(listed(&daemon, "feed"), 102);
}

#[test]
fn a_failed_or_short_download_changes_nothing_even_by_force() {
    let (daemon, list) = (start(), feed(100));
    load(&daemon, &Server::start(&daemon, answer("200 OK", &list)).url(), &[]).ok();
    let (whole, most) = (answer("200 OK", &list), feed(99));
    let chunked = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n";
    let short = format!("cut short after {} of {} bytes", most.len(), list.len());
    for (answer, words) in [
        (whole.replace(&list, &most), &*short),
        (format!("{chunked}{:x}\r\n{most}\r\n", most.len()), "cut short"),
        (format!("{chunked}{:x}\r\n{most}", list.len()), "cut short"),
        (answer("404 Not Found", &most), "answers 404 Not Found"),
        (answer("503 Service Unavailable", ""), "answers 503"),
        (answer("206 Partial Content", &most), "answers 206"),
        ("HTTP/1.1 200 OK\r\nContent-Length: 536870913\r\n\r\n".into(), "the limit of 512 MiB"),
        (String::new(), "cannot fetch it"),
    ] {
        let url = Server::start(&daemon, answer).url();
        let failed = load(&daemon, &format!("{url} --force --allow-empty --skip-bad-lines"), &[]);
        failed.fails_with(&format!("nothing was loaded: {url}: "));
        failed.fails_with(words);
    }
    let unframed = Server::start(&daemon, format!("HTTP/1.0 200 OK\r\n\r\n{most}45.9.148.0/2"));
    load(&daemon, &unframed.url(), &[]).fails_with("looks cut off");
    assert_eq!(listed(&daemon, "feed"), 100);
}

#[test]
fn a_download_of_verified_length_may_end_in_an_odd_line_but_not_in_a_cut_prefix() {
    let daemon = start();
    let load_from = |answer: String| load(&daemon, &Server::start(&daemon, answer).url(), &[]);
    let list = "45.9.1.0/24\n45.9.148.0";
    let chunked = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n";
    load_from(format!("HTTP/1.0 200 OK\r\n\r\n{list}")).fails_with("looks cut off");
    load_from(answer("200 OK", list)).ok();
    load_from(format!("{chunked}{:x}\r\n{list}\r\n0\r\n\r\n", list.len())).ok();
    load_from(answer("200 OK", &format!("{list}/2"))).fails_with("looks cut off");
    assert_eq!(listed(&daemon, "feed"), 2);
}

#[test]
fn a_urls_secrets_go_to_its_server_and_nowhere_else() {
    let daemon = start();
    let with_secrets =
        |server: &Server| server.url().replace("//", "//ann:secret@") + "?key=secret";
    let last = Server::start(&daemon, answer("200 OK", "10.0.0.1\n10.0.0.300\n"));
    let first = Server::start(&daemon, redirect(&last.url()));
    let loaded = load(&daemon, &format!("{} --skip-bad-lines", with_secrets(&first)), &[]);
    assert!(loaded.stderr.contains(&format!("{}: skipped line 2", first.url())), "{loaded:?}");
    assert!(first.request().contains("authorization: Basic YW5uOnNlY3JldA=="));
    let onward = last.request();
    assert!(!onward.contains("authorization") && !onward.contains("secret"), "{onward}");

    let refusing = with_secrets(&Server::start(&daemon, answer("401 Unauthorized", "")));
    for url in [
        refusing.clone(),
        with_secrets(&Server::start(&daemon, "")),
        refusing.replace("http", "ftp"),
        refusing.replace("/drop", "x/drop"),
    ] {
        let failed = load(&daemon, &url, &[]);
        failed.fails_with("nothing was loaded");
        assert!(!failed.stderr.contains("secret"), "{failed:?}");
    }
    assert!(!load(&daemon, "--help", &[("SANCTL_SOURCES", &refusing)]).ok().contains("secret"));
}

#[test]
fn https_trusts_the_systems_authorities_and_is_not_left() {
    let (daemon, authority) = (start(), Authority::new());
    let [trusting, distrusting] = ["ca.pem", "other.pem"].map(|file| [("SSL_CERT_FILE", file)]);
    daemon.write("ca.pem", authority.anonymous().ca.unwrap());
    daemon.write("other.pem", Authority::new().anonymous().ca.unwrap());
    let url = |answer: String| {
        Server::with(&daemon, Some(&authority), answer.into()).url().replace("http", "https")
    };
    let list = answer("200 OK", &feed(7));
    load(&daemon, &url(list.clone()), &distrusting).fails_with("certificate");
    let plain = Server::start(&daemon, list.clone());
    load(&daemon, &url(redirect(&plain.url())), &trusting).fails_with("scheme is not allowed");
    assert_eq!(listed(&daemon, "feed"), 0);
    load(&daemon, &url(list), &trusting).ok();
    assert_eq!(listed(&daemon, "feed"), 7);
}

#[test]
fn the_environments_proxy_is_used_unless_it_excepts_the_host() {
    let daemon = start();
    let [proxy, origin] =
        [1, 2].map(|count| Server::start(&daemon, answer("200 OK", &feed(count))));
    let address = format!("http://{}", proxy.address);
    load(&daemon, &origin.url(), &[("http_proxy", &address)]).ok();
    assert!(proxy.request().starts_with(&format!("GET {} ", origin.url())));
    assert_eq!(listed(&daemon, "feed"), 1);
    load(&daemon, &origin.url(), &[("http_proxy", &address), ("no_proxy", "127.0.0.1")]).ok();
    assert_eq!(listed(&daemon, "feed"), 2);
}
