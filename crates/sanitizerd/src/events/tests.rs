use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixDatagram, UnixListener};
use std::path::PathBuf;

use nix::sys::stat::Mode;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::arguments::Facility;
use super::*;

const PATIENCE: Duration = Duration::from_secs(30);
/// A hundred such lines are more than any lane holds.
const LARGE: usize = 1 << 20;

impl Events {
    fn with_file(path: &Path) -> Self {
        Self::start(&Destinations { file: Some(path), ..Default::default() }, true).unwrap()
    }

    fn with_journal(folder: &TempDir) -> Self {
        let state_directory = Some(folder.path());
        Self::start(&Destinations { state_directory, ..Default::default() }, true).unwrap()
    }

    fn raise(&self, line: impl Serialize) {
        self.enqueue("alert", Some(1), &Header { type_name: "alert", ..Header::default() }, &line);
    }

    fn record(&self, line: impl Serialize) {
        self.publish_record("flow", Header::default(), &line);
    }

    /// Publishes large records, slowly enough for the queue.
    fn flood(&self, count: usize) {
        let line = serde_json::value::to_raw_value(&"x".repeat(LARGE)).unwrap();
        for _ in 0..count {
            self.record(&line);
            self.await_distribution(PATIENCE);
        }
    }

    fn settle(&self) {
        self.await_distribution(PATIENCE);
        self.0.routes.all().for_each(|output| output.wait(Instant::now(), PATIENCE));
    }

    fn read(&self, query: Query) -> Read {
        self.await_distribution(PATIENCE);
        let (mut reader, mut read) = (self.reader(query), Read::default());
        loop {
            let (found, missed) =
                reader.take(|it| (it.position, it.eve_json.parse::<Value>().unwrap()));
            read.sequences.extend(found.iter().map(|(position, _)| position.alert_sequence()));
            read.lines.extend(found.into_iter().map(|(_, line)| line));
            read.lost = [read.lost[0] + missed.counts.alerts, read.lost[1] + missed.counts.records];
            (read.has_gap, read.end) = (read.has_gap || missed.has_gap, reader.position());
            if reader.is_done() {
                return read;
            }
        }
    }

    fn lost(&self, output: &str) -> [u64; 2] {
        let (_, lost) = self.counts().lost.into_iter().find(|it| it.0.starts_with(output)).unwrap();
        [lost.alerts, lost.records]
    }

    fn has_problem(&self, words: &str) -> bool {
        self.problems().any(|problem| problem.contains(words))
    }
}

#[derive(Default)]
struct Read {
    lines: Vec<Value>,
    sequences: Vec<u64>,
    lost: [u64; 2],
    has_gap: bool,
    end: Position,
}

fn last(last: usize) -> Query {
    Query { last, ..Query::default() }
}

fn after(position: Position) -> Query {
    Query { after: Some(position), ..Query::default() }
}

fn segments(folder: &TempDir, lane: &str) -> Vec<PathBuf> {
    let paths = folder.path().join("events").read_dir().unwrap().map(|it| it.unwrap().path());
    paths.filter(|path| path.file_name().unwrap().to_str().unwrap().starts_with(lane)).collect()
}

#[tokio::test]
async fn a_reader_starts_with_the_last_events_and_goes_on_only_if_it_follows() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let events = Events::with_file(file.path());
    events.raise(1);
    events.record(2);
    events.raise(3);
    events.record(4);
    events.settle();
    assert_eq!(fs::read_to_string(&file).unwrap(), "1\n2\n3\n4\n");
    assert_eq!(events.counts().by_type, [("alert", 2), ("flow", 2)].into());
    assert_eq!(events.read(Query { filter: Filter::alerts(), ..last(2) }).lines, [1, 3]);

    let (mut once, mut follower) =
        (events.reader(last(3)), events.reader(Query { follow: true, ..last(0) }));
    let lines = |reader: &mut Reader| reader.take(|found| found.eve_json).0;
    assert!(lines(&mut follower).is_empty());
    events.raise(5);
    assert!(follower.has_more().await);
    assert_eq!(lines(&mut follower), ["5"]);
    assert_eq!(lines(&mut once), ["2", "3", "4"]);
    assert!(!once.has_more().await);
}

#[test]
fn an_event_must_fit_each_list_of_a_filter() {
    let events = Events::start(&Destinations::default(), true).unwrap();
    for (line, (type_name, sid, interface, source)) in [
        ("alert", 7, "eth0", "10.0.0.1:1"),
        ("alert", 8, "eth1", "[2001:db8::1]:1"),
        ("dns", 0, "eth0", "10.0.1.1:1"),
    ]
    .into_iter()
    .enumerate()
    {
        let ends = Some([source, "192.0.2.2:53"].map(|end| end.parse().unwrap()));
        let header = Header { type_name, sid, interface, ends, ..Header::default() };
        events.enqueue(type_name, (sid > 0).then_some(1), &header, &line);
    }
    events.publish_record("stats", Header::default(), &3);
    let fitting = |filter| events.read(Query { filter, ..last(9) }).lines;
    let at =
        |prefix: &str| Filter { addresses: vec![prefix.parse().unwrap()], ..Filter::default() };
    assert_eq!(fitting(Filter { types: vec!["dns", "stats"], ..Filter::default() }), [2, 3]);
    assert_eq!(fitting(Filter { sids: vec![0, 8], ..Filter::default() }), [1]);
    assert_eq!(fitting(Filter { interfaces: vec!["eth0".into()], ..at("10.0.1.0/24") }), [2]);
    assert_eq!(fitting(at("192.0.2.2/32")), [0, 1, 2]);
    assert_eq!(fitting(at("::/0")), [1]);
}

#[test]
fn payloads_reach_only_a_reader_that_may_see_them() {
    let events = Events::start(&Destinations::default(), true).unwrap();
    let line = json!({"alert": {}, "payload": "c2VjcmV0", "packet_info": {"linktype": 1}});
    events.raise(&line);
    assert_eq!(events.read(last(1)).lines, [json!({"alert": {}})]);
    assert_eq!(events.read(Query { may_see_payloads: true, ..last(1) }).lines, [line]);
}

#[test]
fn the_eve_outputs_can_go_without_alerts() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let destinations = Destinations { file: Some(file.path()), ..Default::default() };
    let events = Events::start(&destinations, false).unwrap();
    events.raise(1);
    events.record(2);
    events.finish(PATIENCE);
    assert_eq!((fs::read_to_string(&file).unwrap(), events.lost("file")), ("2\n".into(), [0, 0]));
    assert_eq!((events.read(last(9)).lines, events.counts().total), (vec![json!(1), json!(2)], 1));
}

#[test]
fn records_push_no_alert_out_of_the_history_or_the_journal_and_are_counted() {
    let folder = TempDir::new().unwrap();
    let first = Events::with_journal(&folder);
    let start = first.read(last(0)).end;
    first.raise("early");
    first.flood(60);
    first.raise("late");
    first.finish(PATIENCE);
    let stored: u64 =
        segments(&folder, "records").iter().map(|it| it.metadata().unwrap().len()).sum();
    assert!((32 << 20..38 << 20).contains(&stored), "{stored}");

    for events in [first, Events::with_journal(&folder)] {
        let all = events.read(after(start));
        assert_eq!((&all.lines[0], &all.lines[32]), (&json!("early"), &json!("late")));
        assert_eq!((all.lines.len(), all.lost, all.has_gap), (33, [0, 29], false));
        let alerts = events.read(Query { filter: Filter::alerts(), ..after(start) });
        assert_eq!((alerts.lines.len(), alerts.lost), (2, [0, 0]));
    }
}

#[test]
fn a_file_that_hangs_holds_up_no_stream_and_loses_records_but_not_alerts() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("pipe");
    nix::unistd::mkfifo(&path, Mode::S_IRWXU).unwrap();
    let pipe = File::options().read(true).write(true).open(&path).unwrap();
    let events = Events::with_file(&path);
    events.flood(40);
    events.raise(1);
    assert_eq!(events.read(last(1)).lines, [1]);
    assert_eq!((events.lost("file"), events.lost("queue")), ([0, 8], [0, 0]));
    assert!(events.has_problem("the EVE file has lost events lately: 0 alerts, 8 records"));

    // The alert overtakes the records that wait.
    let lines = BufReader::new(pipe).lines().take(33).map(|line| line.unwrap() == "1");
    assert_eq!(Vec::from_iter(lines).iter().position(|is_alert| *is_alert), Some(2));
}

#[test]
fn events_that_the_file_refuses_are_counted_and_still_reach_the_streams() {
    let events = Events::with_file(Path::new("/dev/full"));
    events.raise(1);
    events.record(2);
    events.raise(3);
    events.settle();
    assert_eq!((events.counts().lost_write_failed, events.lost("file")), (2, [2, 1]));
    assert!(events.has_problem("No space left"));
    assert_eq!(events.read(last(10)).lines, [1, 2, 3]);
}

#[test]
fn a_cursor_resumes_after_a_stop_with_no_gap_and_after_a_crash_with_one() {
    let folder = TempDir::new().unwrap();
    let first = Events::with_journal(&folder);
    first.raise(1);
    let cursor = first.read(last(1)).end;
    first.record(2);
    first.finish(PATIENCE);

    let second = Events::with_journal(&folder);
    second.raise(3);
    let read = second.read(after(cursor));
    assert_eq!((read.lines, read.lost, read.has_gap), (vec![json!(2), json!(3)], [0, 0], false));
    second.settle();
    second.raise(4);
    second.settle();

    // The last frame is torn.
    let newest = segments(&folder, "alerts").into_iter().max().unwrap();
    let metadata = newest.metadata().unwrap();
    assert_eq!(metadata.permissions().mode() & 0o777, 0o600);
    File::options().write(true).open(newest).unwrap().set_len(metadata.len() - 1).unwrap();
    let third = Events::with_journal(&folder);
    third.raise(5);
    let read = third.read(after(cursor));
    assert_eq!((read.lines, read.has_gap), (vec![json!(2), json!(3), json!(5)], true));
    assert!(!third.read(after(read.end)).has_gap);
    let seen = second.read(last(1));
    let read = third.read(after(seen.end));
    assert!(read.lines == [5] && read.sequences[0] > seen.sequences[0]);
}

#[test]
fn damage_to_the_journal_of_a_run_that_has_stopped_is_counted_exactly() {
    let folder = TempDir::new().unwrap();
    let first = Events::with_journal(&folder);
    let start = first.read(last(0)).end;
    for line in 1..=3 {
        first.raise(line);
        first.settle();
    }
    first.finish(PATIENCE);
    let path = segments(&folder, "alerts").remove(0);
    let mut bytes = fs::read(&path).unwrap();
    let middle = bytes.len() / 2;
    bytes[middle] ^= 1;
    fs::write(path, bytes).unwrap();
    let read = Events::with_journal(&folder).read(after(start));
    assert_eq!((read.lines, read.lost, read.has_gap), (vec![json!(1)], [2, 0], false));
}

#[test]
fn a_cursor_of_another_store_gets_all_events_and_a_gap() {
    let [here, there] = [(); 2].map(|()| TempDir::new().unwrap());
    let (events, other) = (Events::with_journal(&here), Events::with_journal(&there));
    events.raise(1);
    let read = events.read(after(other.read(last(0)).end));
    assert_eq!((read.lines, read.has_gap), (vec![json!(1)], true));
}

#[test]
fn a_journal_that_is_deleted_is_a_problem_until_it_can_begin_anew() {
    let folder = TempDir::new().unwrap();
    let events = Events::with_journal(&folder);
    let start = events.read(last(0)).end;
    events.raise(1);
    events.settle();
    fs::remove_dir_all(&folder).unwrap();
    events.raise(2);
    events.settle();
    assert!(
        events.has_problem("cannot be written to the journal") && events.lost("journal") == [1, 0]
    );
    fs::create_dir(&folder).unwrap();
    events.raise(3);
    events.finish(PATIENCE);
    assert!(!events.has_problem("cannot be written"));
    let read = Events::with_journal(&folder).read(after(start));
    assert_eq!((read.lines, read.lost), (vec![json!(3)], [2, 0]));
}

fn with_sockets(arguments: Arguments) -> Events {
    Events::start(&Destinations { sockets: Some(&arguments), ..Default::default() }, true).unwrap()
}

#[test]
fn a_stream_socket_gets_what_came_before_it_and_between_its_connections() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("socket");
    let events = with_sockets(Arguments { eve_socket: vec![path.clone()], ..Arguments::default() });
    events.settle();
    assert!(events.has_problem("cannot be written to the socket"));
    for round in 0..2 {
        events.raise(round);
        events.await_distribution(PATIENCE);
        let (stream, _) = UnixListener::bind(&path).unwrap().accept().unwrap();
        events.record("record");
        let lines = Vec::from_iter(BufReader::new(stream).lines().take(2).map(Result::unwrap));
        assert_eq!(lines, [&round.to_string(), "\"record\""]);
        fs::remove_file(&path).unwrap();
    }
    events.settle();
    assert_eq!((events.lost("socket"), events.problems().count()), ([0, 0], 0));
}

#[test]
fn datagrams_hold_one_line_each_and_one_that_is_too_long_is_counted() {
    let folder = TempDir::new().unwrap();
    let paths = ["plain", "syslog"].map(|name| folder.path().join(name));
    let [plain, syslog] = paths.each_ref().map(|path| UnixDatagram::bind(path).unwrap());
    let [eve_socket, eve_syslog] = paths;
    let events = with_sockets(Arguments {
        eve_socket: vec![eve_socket],
        eve_syslog: Some(eve_syslog),
        eve_syslog_facility: Facility::Local5,
    });
    events.raise(0);
    events.record("x".repeat(16 * LARGE));
    (1..1000).for_each(|line| events.raise(line));
    let head = format!("<174>sanitizerd[{}]: ", std::process::id());
    // While the first is read, the second is full.
    for (socket, before, behind) in [(plain, "", "\n"), (syslog, &head, "")] {
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        for line in 0..1000 {
            let mut bytes = [0; 100];
            let length = socket.recv(&mut bytes).unwrap();
            assert_eq!(
                str::from_utf8(&bytes[..length]).unwrap(),
                format!("{before}{line}{behind}")
            );
        }
    }
    events.settle();
    assert_eq!([events.lost("socket"), events.lost("syslog")], [[0, 1]; 2]);
}
