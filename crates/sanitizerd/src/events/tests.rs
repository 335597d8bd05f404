use std::fs::{self, File};
use std::io::{BufRead, BufReader};

use nix::sys::stat::Mode;

use super::*;

const PATIENCE: Duration = Duration::from_secs(30);

fn raise(events: &Events, severity: u8, eve_json: &str) {
    events.enqueue(severity, || Record::of_line(eve_json));
}

fn texts(batch: Batch) -> Vec<String> {
    batch.records.iter().map(|record| record.eve_json.clone()).collect()
}

#[tokio::test]
async fn a_reader_starts_with_the_last_alerts_and_goes_on_only_if_it_follows() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let events = Events::start(Some(file.path())).unwrap();
    for (severity, text) in [(1, "a"), (3, "b"), (3, "c")] {
        raise(&events, severity, text);
    }
    events.flush(PATIENCE);
    assert_eq!(fs::read_to_string(&file).unwrap(), "a\nb\nc\n");
    assert_eq!(events.counts().by_severity, [(1, 1), (3, 2)].into());

    let (mut once, mut follower) = (events.reader(2, false), events.reader(0, true));
    assert!(follower.take().records.is_empty());
    raise(&events, 1, "d");
    assert!(follower.has_more().await);
    assert_eq!(texts(follower.take()), ["d"]);
    assert_eq!(texts(once.take()), ["b", "c"]);
    assert!(!once.has_more().await);
}

#[test]
fn a_file_that_hangs_holds_up_no_publisher_and_every_alert_is_written_or_counted() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("pipe");
    nix::unistd::mkfifo(&path, Mode::S_IRWXU).unwrap();
    let pipe = File::options().read(true).write(true).open(&path).unwrap();
    let events = Events::start(Some(&path)).unwrap();
    let mut follower = events.reader(0, true);

    let line = "x".repeat(QUEUE_BYTES / 16);
    (0..100).for_each(|_| raise(&events, 2, &line));
    let counts = events.counts();
    assert_eq!((counts.total, counts.lost_queue_full), (100, 84));

    assert!(BufReader::new(pipe).lines().take(16).all(|read| read.unwrap() == line));
    events.flush(PATIENCE);
    let batches = (0..20).map(|_| follower.take());
    let told: u64 = batches.map(|batch| batch.records.len() as u64 + batch.lost).sum();
    assert_eq!(told, 100);
}

#[test]
fn alerts_that_the_file_refuses_are_counted_and_still_reach_the_streams() {
    let events = Events::start(Some(Path::new("/dev/full"))).unwrap();
    raise(&events, 1, "a");
    raise(&events, 1, "b");
    events.flush(PATIENCE);
    assert_eq!(events.counts().lost_write_failed, 2);
    assert!(events.problem().unwrap().contains("No space left"));
    assert_eq!(texts(events.reader(10, false).take()), ["a", "b"]);
}
