//! A buffer that several protocols provide, and the keyword of the smallest of them.

use sanitizer_signatures::{Source, Variables, load};
use serde_json::json;

use crate::rig::*;

const RULES: &str = r#"
    alert ip any any -> any any (file.name; content:"secret"; sid:1;)
    alert http any any -> any any (file.name; content:"secret"; sid:2;)
    alert udp any any -> any any (fileext:"cfg"; sid:3;)
    alert tftp any any -> any any (tftp.opcode:2; sid:4;)"#;

#[test]
fn a_rule_on_a_file_name_meets_it_in_tftp() {
    for (port, request, sids) in [
        (69, "\0\x01secret.cfg\0octet\0", &[1, 3][..]),
        (69, "\0\x02public.txt\0octet\0", &[4]),
        (69, "\0\x03secret.cfg\0octet\0", &[]),
        (70, "\0\x02secret.cfg\0octet\0", &[]),
    ] {
        let mut rig = Rig::new(RULES);
        let talk = Talk::between("10.0.0.1:40000", &format!("192.0.2.1:{port}"));
        rig.send(&talk.udp(CLIENT, request.as_bytes()));
        assert_eq!(rig.finish(), sids, "{request:?}");
    }
}

#[test]
fn and_is_not_warned_of() {
    let source =
        Source { name: "test.rules".into(), text: RULES.replace("alert ip", "alert udp").into() };
    assert_eq!(load(&[source], &Variables::default()).warnings(), [""; 0]);
}

#[test]
fn and_in_http() {
    let body = "--x\r\nContent-Disposition: form-data; name=\"a\"; filename=\"secret.cfg\"\r\n\r\n1\r\n--x--\r\n";
    let head = "POST / HTTP/1.1\r\nContent-Type: multipart/form-data; boundary=x";
    let mut rig = Rig::new(RULES);
    let mut talk = rig.connect(Talk::new());
    let request = format!("{head}\r\nContent-Length: {}\r\n\r\n{body}", body.len());
    rig.send(&talk.data(CLIENT, request.as_bytes()));
    assert_eq!(rig.finish(), [1, 2]);
}

#[test]
fn an_alert_has_the_request() {
    let (mut rig, talk) = (Rig::new(RULES), Talk::between("10.0.0.1:40000", "192.0.2.1:69"));
    rig.send(&talk.udp(CLIENT, b"\0\x02boot\0OCTET\0blksize\x001024\0"));
    assert_eq!(rig.alerts[0]["app_proto"], "tftp");
    assert_eq!(rig.alerts[0]["tftp"], json!({"packet": "write", "file": "boot", "mode": "octet"}));
}
