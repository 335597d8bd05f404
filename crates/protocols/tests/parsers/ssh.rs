use sanitizer_protocols::Direction::{ToClient, ToServer};
use sanitizer_protocols::Status;
use sanitizer_protocols::ssh;
use serde_json::json;

use crate::SSH;
use crate::session::{Script, Session};

pub fn ordinary() -> Script {
    let packets = b"\0\0\0\x06\x04\x14\0\0\0\0\0\0\0\x06\x04\x15\0\0\0\0secret";
    vec![
        (ToClient, b"Welcome\r\nSSH-1.99-OpenSSH_9.2p1 Debian-2\r\n".into()),
        (ToServer, [&b"SSH-2.0-Go\n"[..], packets].concat()),
        (ToClient, packets.into()),
    ]
}

#[test]
fn banners_are_read_and_new_keys_end_parsing() {
    let session = Session::cut_everywhere(SSH, &ordinary());
    session.expect(0, ToClient, &[(ssh::PROTOCOL, "1.99"), (ssh::SOFTWARE, "OpenSSH_9.2p1")]);
    let client = json!({"proto_version": "2.0", "software_version": "Go"});
    assert_eq!(session.described[&0]["ssh"]["client"], client);
    assert_eq!(session.described[&0]["ssh"]["server"]["proto_version"], "1.99");
    assert_eq!(session.parser.status(), Status::Encrypted);
}

#[test]
fn a_client_alone_cannot_end_inspection() {
    let session = Session::in_pieces(SSH, &ordinary()[..2].to_vec(), 100);
    assert_eq!(session.parser.status(), Status::Done);
}

#[test]
fn hassh_is_of_the_algorithms_for_what_each_peer_sends() {
    let lists = ["kex1,kex2", "key", "enc-c", "enc-s", "mac-c", "mac-s", "zip-c", "zip-s", "", ""];
    let lists = lists.map(|list| [&(list.len() as u32).to_be_bytes(), list.as_bytes()].concat());
    let offer = [vec![4, 20], vec![0; 16], lists.concat(), vec![0; 9]].concat();
    let side = [&b"SSH-2.0-x\r\n"[..], &(offer.len() as u32).to_be_bytes(), &offer].concat();
    let session = Session::cut_everywhere(SSH, &vec![(ToServer, side.clone()), (ToClient, side)]);
    let client = json!({"hash": "4382cae69fd333a1467781dac5da2947", "string": "kex1,kex2;enc-c;mac-c;zip-c"});
    assert_eq!(session.described[&0]["ssh"]["client"]["hassh"], client);
    session.expect(0, ToClient, &[(ssh::SERVER_HASSH_STRING, "kex1,kex2;enc-s;mac-s;zip-s")]);
}
