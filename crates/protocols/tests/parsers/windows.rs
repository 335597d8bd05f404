//! SMB, DCE/RPC and Kerberos.

use sanitizer_protocols::Direction::{self, ToClient, ToServer};
use sanitizer_protocols::{AppProtocol, Buffer, Needs, dcerpc, krb5, smb};
use serde_json::json;
use sha2::{Digest, Sha256};

use crate::SMB;
use crate::session::{Script, Session};
use crate::windows_messages::*;

pub const DCERPC: AppProtocol = AppProtocol::named("dcerpc");
pub const KRB5: AppProtocol = AppProtocol::named("krb5");
const SHARE: &str = r"\\files\docs";

fn in_turns(pairs: impl IntoIterator<Item = [Vec<u8>; 2]>) -> Script {
    pairs.into_iter().flat_map(|pair| Direction::BOTH.into_iter().zip(pair)).collect()
}

fn anomalies(session: &Session) -> Vec<&str> {
    session.anomalies.values().flatten().copied().collect()
}

pub fn files() -> Script {
    in_turns([
        connect(SHARE),
        create("größe.exe", 1),
        write(1, 26, b"!"),
        write(1, 0, b"MZ and more than a head"),
        write(1, 23, b"..."),
        read(1, 0, b"MZ"),
        close(1),
    ])
}

pub fn pipes() -> Script {
    let ([offer, results], request) = (bind(), call(3, 2, 1, b"cmd.exe"));
    in_turns([
        connect(r"\\files\IPC$"),
        create("svcctl", 1),
        write(1, 0, &offer),
        read(1, 0, &results),
        write(1, 0, &request[..9]),
        write(1, 0, &request[9..]),
        read(1, 0, &answer(2, b"done")),
    ])
}

/// A chain that connects, opens and writes, as old clients send it.
pub fn version_1() -> Script {
    let block = |words: Vec<u8>, bytes: &[u8]| {
        [&[words.len() as u8 / 2], &words[..], &short(bytes.len()), bytes].concat()
    };
    let message = |command, flags, blocks: &[Vec<u8>]| {
        let fields: [(_, &[u8]); 3] = [(0, b"\xffSMB"), (4, &[command]), (9, &[flags, 0, 0x40])];
        framed(&laid_out(32, &fields, &blocks.concat()))
    };
    let tree = |next: &[u8]| block(laid_out(8, &[(0, next)], &[]), b"\\\\files\\docs\0A:\0");
    let open = block(laid_out(48, &[(0, &[0xff])], &[]), b"\\a.exe\0");
    let opened = block(laid_out(68, &[(0, &[0xff]), (5, &[9])], &[]), b"");
    // The data lies behind the command that closes the file.
    let words = laid_out(24, &[(0, &[4, 0, 59]), (4, &[9]), (20, &[5, 0, 68])], &[]);
    let writing = [block(words, b""), block(vec![9, 0, 0, 0, 0, 0], b""), b"hello".into()];
    in_turns([
        [
            message(0x75, 0, &[tree(&[0xa2, 0, 32 + tree(&[]).len() as u8]), open]),
            message(0x75, 0x80, &[block(vec![0xa2, 0, 44, 0, 0, 0], b"A:\0"), opened]),
        ],
        [message(0x2f, 0, &writing), message(4, 0x80, &[block(Vec::new(), b"")])],
    ])
}

pub fn calls() -> Script {
    let fragments = [call(1, 2, 1, b"cmd"), call(3, 3, 0, b"other"), call(2, 2, 1, b".exe")];
    in_turns([bind(), [fragments.concat(), [answer(3, b"no"), answer(2, b"done")].concat()]])
}

pub fn tickets() -> Script {
    in_turns([ticket_exchange("jürgen").map(|message| framed(&message))])
}

#[test]
fn a_file_is_put_together_from_writes_in_any_order() {
    const DATA: &str = "MZ and more than a head...!";
    let session = Session::cut_everywhere(SMB, &files());
    session.expect(0, ToServer, &[(smb::SHARE, SHARE)]);
    session.expect(2, ToServer, &[(Buffer::FILE_NAME, "größe.exe"), (Buffer::FILE_DATA, DATA)]);
    assert_eq!(session.bytes(2, ToServer, Buffer::FILE_SHA256), [Sha256::digest(DATA).to_vec()]);
    session.expect(3, ToClient, &[(Buffer::FILE_DATA, "MZ")]);
    let record = &session.described[&2]["smb"];
    assert_eq!([&record["command"], &record["share"]], ["SMB2_COMMAND_WRITE", SHARE]);
    assert_eq!(anomalies(&session), [""; 0]);
}

#[test]
fn a_chain_of_smb_1_is_followed() {
    let session = Session::cut_everywhere(SMB, &version_1());
    session.expect(0, ToServer, &[(smb::SHARE, r"\files\docs")]);
    session.expect(2, ToServer, &[(Buffer::FILE_NAME, r"\a.exe"), (Buffer::FILE_DATA, "hello")]);
    assert_eq!(session.bytes(2, ToServer, Buffer::FILE_MD5).len(), 1);
    assert_eq!(session.described[&3]["smb"]["status"], "STATUS_SUCCESS");
}

#[test]
fn a_compound_writes_to_the_file_that_it_has_just_opened() {
    let compound = |name, handle| {
        let ([mut opening, opened], [mut writing, _]) = (create(name, handle), write(0, 0, b"MZ"));
        opening[4 + 20] = opening.len() as u8 - 4;
        writing[4 + 64 + 16..][..16].fill(0xff);
        [framed(&[&opening[4..], &writing[4..]].concat()), opened]
    };
    let pairs = [compound("a.exe", 1), compound("b.exe", 2), write(1, 2, b" and more")];
    let session = Session::cut_everywhere(SMB, &in_turns(pairs));
    session.expect(
        1,
        ToServer,
        &[(Buffer::FILE_NAME, "a.exe"), (Buffer::FILE_DATA, "MZ and more")],
    );
    session.expect(3, ToServer, &[(Buffer::FILE_NAME, "b.exe"), (Buffer::FILE_DATA, "MZ")]);
    assert_eq!(anomalies(&session), [""; 0]);
}

#[test]
fn a_file_outlasts_an_end_that_overtakes_its_data() {
    let ([first, data], [second, rest]) = (read(1, 0, b"MZ"), read(1, 2, b" and more"));
    let [third, mut end] = read(1, 11, b"");
    end[4 + 8..][..4].copy_from_slice(&0xc000_0011_u32.to_le_bytes());
    let pair = [[first, second, third].concat(), [data, end, rest].concat()];
    let session = Session::cut_everywhere(SMB, &in_turns([pair]));
    session.expect(0, ToClient, &[(Buffer::FILE_DATA, "MZ and more")]);
}

#[test]
fn many_open_files_are_all_hashed_and_no_anomaly() {
    let writes = (0..300).map(|handle| write(handle, 0, &[0; 100_000]));
    let mut session = Session::tcp(SMB);
    in_turns(writes.chain((0..300).map(close)))
        .iter()
        .for_each(|(to, bytes)| session.feed(*to, bytes));
    assert!((0..300).all(|id| session.bytes(id, ToServer, Buffer::FILE_MD5).len() == 1));
    assert!(session.peak_memory < 18 << 20, "{}", session.peak_memory);
    assert_eq!((anomalies(&session), session.counters.app_limit_hits), (vec![], 0));
}

#[test]
fn decoys_hide_no_call_in_a_pipe() {
    let mut unfinished = call(3, 9, 1, b"");
    unfinished[8..10].copy_from_slice(&short(65_000));
    let mut other_operation = call(1, 2, 1, b"first");
    other_operation[22] = 1;
    let strangers = Vec::from_iter((100..200).map(|handle| write(handle, 0, b"x")));
    for decoys in [vec![write(1, 0, &unfinished)], vec![write(1, 0, &other_operation)], strangers] {
        let ([offer, results], tree) = (bind(), connect(r"\\files\IPC$"));
        let opening = [tree, create("svcctl", 1), write(1, 0, &offer), read(1, 0, &results)];
        let pairs =
            opening.into_iter().chain(decoys).chain([write(1, 0, &call(3, 2, 1, b"cmd.exe"))]);
        let session = Session::in_pieces(SMB, &in_turns(pairs), 50);
        let (&id, record) = session.described.last_key_value().unwrap();
        session.expect(id, ToServer, &[(dcerpc::STUB_DATA, "cmd.exe")]);
        let call = &record["smb"]["dcerpc"];
        assert_eq!(json!([call["opnum"], call["interfaces"][0]["uuid"]]), json!([12, SVCCTL]));
    }
}

#[test]
fn a_long_chain_of_smb_1_is_cut() {
    let links = (1..1_000).flat_map(|next| [&[2, 0x2d, 0][..], &short(32 + 5 * next)].concat());
    let chain = framed(&laid_out(32, &[(0, b"\xffSMB\x2d")], &Vec::from_iter(links)));
    let session = Session::in_pieces(SMB, &vec![(ToServer, chain)], usize::MAX);
    assert_eq!((session.described.len(), anomalies(&session)), (33, vec!["malformed_data"]));
}

#[test]
fn ntlm_names_the_user() {
    let places: [(_, &[u8]); 5] = [
        (0, b"NTLMSSP\0\x03"),
        (28, &[8, 0, 8, 0, 64]),
        (36, &[6, 0, 6, 0, 72]),
        (44, &[4, 0, 4, 0, 78]),
        (60, &[1]),
    ];
    let ntlm = laid_out(64, &places, &utf16("CORPevePC"));
    let token = ber(0xa1, &ber(0x30, &ber(0xa2, &ber(4, &ntlm))));
    let setup = request(1, 1, &laid_out(24, &[(12, &[88]), (14, &short(token.len()))], &token));
    let session = Session::cut_everywhere(SMB, &vec![(ToServer, setup)]);
    session.expect(0, ToServer, &[(smb::NTLM_USER, "eve"), (smb::NTLM_DOMAIN, "CORP")]);
    assert_eq!(session.described[&0]["smb"]["ntlmssp"]["host"], "PC");
}

#[test]
fn a_call_in_a_pipe_may_span_writes() {
    let session = Session::cut_everywhere(SMB, &pipes());
    session.expect(0, ToServer, &[(smb::NAMED_PIPE, r"\\files\IPC$")]);
    session.expect(3, ToServer, &[(dcerpc::STUB_DATA, "cmd.exe")]);
    session.expect(3, ToClient, &[(dcerpc::STUB_DATA, "done")]);
    let interfaces = &session.described[&3]["smb"]["dcerpc"]["interfaces"];
    assert_eq!(*interfaces, json!([{"uuid": SVCCTL, "version": "2.0"}]));
}

#[test]
fn fragments_join_their_own_call() {
    let session = Session::cut_everywhere(DCERPC, &calls());
    session.expect(1, ToServer, &[(dcerpc::STUB_DATA, "cmd.exe")]);
    session.expect(1, ToClient, &[(dcerpc::STUB_DATA, "\0\0\0\0\0\0\0\0done")]);
    let record = |id: u64| &session.described[&id]["dcerpc"];
    assert_eq!(record(1)["req"], json!({"opnum": 12, "frag_cnt": 2, "stub_data_size": 7}));
    assert_eq!([1, 2].map(|id| record(id)["interfaces"][0]["ack_result"].clone()), [0, 2]);
}

#[test]
fn kerberos_is_read_in_any_ber_and_with_any_name() {
    let session = Session::cut_everywhere(KRB5, &tickets());
    session.expect(1, ToClient, &[(krb5::CLIENT_NAME, "jürgen")]);
    assert_eq!(session.texts(1, ToClient, krb5::SERVICE_NAME), ["cifs", "files"]);
    let record = &session.described[&1]["krb5"];
    assert_eq!([&record["msg_type"], &record["ticket_encryption"]], ["KRB_TGS_REP", "rc4-hmac"]);
    assert_eq!([&record["weak_encryption"], &record["ticket_weak_encryption"]], [false, true]);
}

#[test]
fn each_parser_finds_the_next_message_after_a_gap() {
    for (protocol, script) in [(SMB, files()), (DCERPC, calls()), (KRB5, tickets())] {
        let (whole, first) = (Session::in_pieces(protocol, &script, usize::MAX), &script[0].1);
        for size in [1, 7, 1_000] {
            let mut session = Session::tcp(protocol);
            session.feed(ToServer, &first[..10]);
            session.gap(ToServer, 5);
            session.feed(ToServer, &first[15..]);
            for (direction, bytes) in &script {
                bytes.chunks(size).for_each(|piece| session.feed(*direction, piece));
            }
            session.close();
            assert_eq!(session.described, whole.described, "{protocol:?} {size}");
        }
    }
}

#[test]
fn only_the_inspected_part_of_a_file_is_needed_unless_it_is_hashed() {
    let [long, _] = write(1, 0, &vec![b'x'; 1_500_000]);
    for whole_files in [false, true] {
        let mut session = Session::tcp(SMB);
        session.parser.provide(Needs { whole_files, file_data: SMB.family(), ..Needs::default() });
        session.feed(ToServer, &long[..1_000_000]);
        assert_eq!(session.parser.skippable(ToServer), 0);
        session.feed(ToServer, &long[1_000_000..1_100_000]);
        let rest = long.len() as u64 - 1_100_000;
        assert_eq!(session.parser.skippable(ToServer), if whole_files { 0 } else { rest - 1 });
        session.gap(ToServer, rest);
        let file = session.parser.transaction(0).unwrap().file(ToServer, 0).unwrap().file;
        assert_eq!((file.size, file.has_gaps), (1_500_000, whole_files));
    }
}

#[test]
fn smb_reports_what_is_odd() {
    let [mut too_long, _] = write(1, 0, b"short");
    too_long[4 + 64 + 4] = 200;
    let scattered = (1..=65).flat_map(|piece| write(1, 2 * piece, b"x")[0].clone());
    for (bytes, expected) in [
        ([write(1, 0, b"one")[0].clone(), write(1, 1, b"two")[0].clone()].concat(), "file_overlap"),
        (too_long, "write_request_too_large"),
        (scattered.collect(), "write_queue_cnt_exceeded"),
        (response(CLOSE, 1, &[]), "response_to_server"),
        (request(CREATE, 1, &[0; 9]), "malformed_data"),
        (framed(b"not SMB"), "malformed_data"),
    ] {
        assert_eq!(anomalies(&Session::in_pieces(SMB, &vec![(ToServer, bytes)], 50)), [expected]);
    }
}

#[test]
fn floods_stay_within_the_limits() {
    type Flood = fn(usize) -> [Vec<u8>; 2];
    let floods: [(_, usize, Flood, usize); 6] = [
        (SMB, 1_100, |id| [request(13, id, &[0; 4]), Vec::new()], 1 << 20),
        (SMB, 3_000, |id| [read(1, id, b"")[0].clone(), Vec::new()], 1 << 20),
        (SMB, 3_000, |id| create(&"n".repeat(1_000), id), 2 << 20),
        (SMB, 1_100, |id| write(id, 0, &[0; 20_000]), 18 << 20),
        (SMB, 200, |id| write(id, 0, &call(1, 1, 0, &[0; 1_000])[..900]), 100_000),
        (DCERPC, 400, |id| [call(1, id, 0, &[0; 60_000]), Vec::new()], 17 << 20),
    ];
    for (protocol, count, flood, most) in floods {
        let session = Session::in_pieces(protocol, &in_turns((0..count).map(flood)), usize::MAX);
        assert!((most / 20..most).contains(&session.peak_memory), "{}", session.peak_memory);
        assert!(session.counters().app_limit_hits > 0);
    }
}
