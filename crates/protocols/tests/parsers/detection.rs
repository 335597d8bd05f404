use sanitizer_protocols::Direction::{self, ToClient, ToServer};
use sanitizer_protocols::Transport::{self, Tcp, Udp};
use sanitizer_protocols::{DETECTION_BYTES, Detection, Status};

use crate::dns::{framed, query};
use crate::session::{Session, endpoints};
use crate::{DNS, FTP, HTTP, SMB, SMTP, SSH, TLS};

fn detect(transport: Transport, port: u16, direction: Direction, data: &[u8]) -> Detection {
    sanitizer_protocols::detect(&endpoints(transport, port), direction, data)
}

#[test]
fn protocols_are_found_on_any_port_however_slowly_they_start() {
    let cases: [(_, _, &[u8]); 12] = [
        (HTTP, ToServer, b"GET / HTTP/1.1\r\n"),
        (HTTP, ToServer, b"\r\npropfind\t/"),
        (HTTP, ToClient, b"HTTP/1.0 200 OK"),
        (TLS, ToServer, b"\x16\x03\x01\x02\x00\x01"),
        (TLS, ToServer, b"\x80\x2e\x01\x00\x02"),
        (TLS, ToClient, b"\x15\x03\x03\x00\x02"),
        (SSH, ToClient, b"SSH-2.0-x"),
        (SMTP, ToServer, b"ehlo mail"),
        (FTP, ToServer, b"USER me"),
        (FTP, ToClient, b"220 (vsFTPd)"),
        (SMB, ToServer, b"\0\0\0\x45\xffSMBr\0\0\0\0\x18 the rest of a header."),
        (DNS, ToServer, &framed(&query(&["example.org"]))),
    ];
    for (protocol, direction, data) in cases {
        let mut answers = (0..=data.len()).map(|end| detect(Tcp, 4444, direction, &data[..end]));
        let first = answers.find(|answer| *answer != Detection::NotYet);
        assert_eq!(first, Some(Detection::Found { protocol, reversed: false }), "{data:?}");
    }
}

#[test]
fn bytes_of_the_other_direction_are_reported() {
    let reversed = |protocol| Detection::Found { protocol, reversed: true };
    assert_eq!(detect(Tcp, 80, ToServer, b"HTTP/1.1 200 OK"), reversed(HTTP));
    assert_eq!(detect(Tcp, 443, ToClient, b"\x16\x03\x01\x02\x00\x01"), reversed(TLS));
    assert_eq!(detect(Udp, 53, ToClient, &query(&["example.org"])), reversed(DNS));
}

#[test]
fn lookalikes_are_unknown() {
    let cases: [(_, _, &[u8]); 7] = [
        (Tcp, 80, b"GETTING on"),
        (Tcp, 80, &[&[b' '; DETECTION_BYTES][..], b"GETTING"].concat()),
        (Tcp, 110, b"PORT 1"),
        (Udp, 1900, b"GET / HTTP/1.1\r\n"),
        (Udp, 5355, &query(&["printer.local"])),
        (Udp, 53, b"short"),
        (Udp, 53, b"a text of some length"),
    ];
    for (transport, port, data) in cases {
        assert_eq!(detect(transport, port, ToServer, data), Detection::Unknown, "{data:?}");
    }
}

#[test]
fn mail_switches_to_tls_only_when_the_server_agrees() {
    for (answer, status) in [("220 Go on\r\n", Status::Switched), ("454 No\r\n", Status::Parsing)] {
        let lines = ["220 mx\r\n", "EHLO a\r\n", "250 STARTTLS\r\n", "starttls\r\n", answer];
        let directions = [ToClient, ToServer].into_iter().cycle();
        let script = directions.zip(lines.map(Vec::from)).collect();
        assert_eq!(Session::cut_everywhere(SMTP, &script).parser.status(), status);
    }
}

#[test]
fn the_port_tells_whose_greeting_or_user_it_is() {
    let found = |protocol| Detection::Found { protocol, reversed: false };
    assert_eq!(detect(Tcp, 25, ToClient, b"220 (mx)"), found(SMTP));
    assert_eq!(detect(Tcp, 21, ToClient, b"220-Hello"), found(FTP));
    assert_eq!(detect(Tcp, 4444, ToClient, b"220 Hello"), Detection::Unknown);
    assert_eq!(detect(Tcp, 110, ToServer, b"USER me"), found(crate::POP3));
}
