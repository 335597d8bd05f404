//! Connections that are picked up in the middle.

use crate::rig::*;

const RULES: &str = r#"
    alert http any any -> any any (flow:established,to_server; http.uri; content:"/evil"; sid:1;)
    alert http any any -> any any (flow:established,to_client; http.stat_code; content:"404"; sid:2;)
    alert http any any -> any any (http.method; content:!"GET"; sid:3;)"#;
const REQUEST: &str = "GET /evil HTTP/1.1\r\nHost: a\r\n\r\n";
const RESPONSE: &str = "HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n\r\n";

#[test]
fn http_is_parsed_from_the_next_message_wherever_the_first_packet_is() {
    let (body, joined) = ("~".repeat(50_000), format!("the end of a body{REQUEST}"));
    let quoting = "as in\r\nGET /evil HTTP/1.1\r\n\r\n";
    let [head, rest] = [(CLIENT, &REQUEST[..2]), (CLIENT, &REQUEST[2..])];
    let (request, response) = ((CLIENT, REQUEST), (SERVER, RESPONSE));
    let fine = (SERVER, "HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n");
    let scripts = [
        vec![request],
        vec![(SERVER, ""), head, rest],
        vec![fine, head, rest],
        vec![(SERVER, &body), (SERVER, &body), (CLIENT, ""), head, rest],
        vec![(SERVER, quoting), request],
        vec![(CLIENT, &body), (CLIENT, &body), fine, head, rest],
        vec![(CLIENT, "Accept: */*\r\n\r\n"), fine, request],
        vec![(SERVER, "get the thing"), request],
        vec![(SERVER, "GET /quoted HTTP/1.1\r\n"), request],
        vec![(SERVER, "\x17\x03\x03\x01\x01 by chance"), request],
        vec![(SERVER, "SSH-2.0-quoted\r\n"), request],
        vec![(CLIENT, "USER quoted\r\n"), fine, request],
        vec![(SERVER, "Features of the next release"), request],
        vec![(SERVER, "HTTP/1.1 200 as quoted\r\n\r\n"), request],
        vec![(CLIENT, "SSH-2.0-quoted\r\n"), (CLIENT, &body), (CLIENT, &joined)],
        vec![(CLIENT, "GET the thing\r\nand more"), fine, request],
        vec![(CLIENT, "a body"), request],
        vec![(CLIENT, &joined)],
        vec![(CLIENT, "a body"), (SERVER, "another"), request],
    ];
    for (index, script) in scripts.iter().enumerate() {
        for server in ["192.0.2.1:80", "192.0.2.1:8080", "192.0.2.1:9200"] {
            let (mut rig, mut talk) = (Rig::new(RULES), Talk::between("10.0.0.1:40000", server));
            for (side, text) in script.iter().chain([&response]) {
                rig.send(&talk.data(*side, text.as_bytes()));
            }
            assert_eq!(rig.finish(), [1, 2], "{index} {server}");
        }
    }
}

#[test]
fn a_keep_alive_does_not_move_the_stream() {
    let (mut rig, mut talk) = (Rig::new(RULES), Talk::new());
    rig.send(&talk.at(CLIENT, -1, ACK, b""));
    rig.send(&talk.data(CLIENT, REQUEST.as_bytes()));
    assert_eq!(rig.sids(), [1]);
}

#[test]
fn an_acknowledgement_shows_where_segments_out_of_order_begin() {
    let (mut rig, mut talk) = (Rig::new(RULES), Talk::new());
    rig.send(&talk.data(SERVER, b""));
    let [first, second] = [&REQUEST[..7], &REQUEST[7..]].map(|it| talk.data(CLIENT, it.as_bytes()));
    [second, first].iter().for_each(|frame| _ = rig.send(frame));
    assert_eq!(rig.sids(), [1]);
}

#[test]
fn the_ports_tell_the_client_unless_the_protocol_does() {
    let rule = r#"alert tcp any any -> any any (flow:established; content:"404"; sid:1;)"#;
    for (client, server, first, text, expected) in [
        (40_000, 25, SERVER, "404", "to_client"),
        (2_000, 445, SERVER, "404", "to_client"),
        (40_000, 6_379, SERVER, "404", "to_client"),
        (40_000, 6_379, CLIENT, "404", "to_server"),
        (2_000, 6_379, CLIENT, "404", "to_server"),
        (40_000, 50_000, SERVER, RESPONSE, "to_client"),
        (900, 8_080, SERVER, RESPONSE, "to_client"),
        (900, 8_080, CLIENT, "GET /404 HTTP/1.1\r\n\r\n", "to_server"),
    ] {
        let mut talk = Talk::between(&format!("10.0.0.1:{client}"), &format!("192.0.2.1:{server}"));
        let mut rig = Rig::new(rule);
        rig.send(&talk.data(first, text.as_bytes()));
        assert_eq!(rig.alerts[0]["direction"], expected, "{client} {server} {text}");
    }
}

#[test]
fn a_download_is_bypassed_while_the_next_request_is_awaited() {
    let (mut rig, mut talk) = (Rig::new(RULES), Talk::new());
    let outcomes = [0; 20].map(|_| rig.send(&talk.data(SERVER, &[0x7f; 1_400])));
    assert!(outcomes[19].bypass.is_some());
}

#[test]
fn a_message_that_pauses_for_long_does_not_end_the_parsing() {
    let mut rig = Rig::new(RULES);
    let mut talk = rig.connect(Talk::new());
    rig.send(&talk.data(CLIENT, b"GET / HTTP/1.1\r\nContent-Length: 9000\r\n\r\n"));
    rig.wait(700);
    for (side, text) in [(CLIENT, &"~".repeat(9_000)[..]), (CLIENT, REQUEST), (SERVER, RESPONSE)] {
        rig.send(&talk.data(side, text.as_bytes()));
    }
    assert_eq!(rig.finish(), [1, 2]);
}
