//! The soak: a daemon between test hosts meets one fault after another, under traffic and writes.
//!
//! Each round injects one fault. Then traffic and writes stop, and every [`Check`] must hold.

mod checks;
mod faults;
mod resources;
mod rig;
mod sabotage;
mod traffic;
mod writes;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use clap::{Parser, ValueEnum};
use rand::seq::SliceRandom;
use sanitizer_tests::random::Random;

use checks::{Books, Check};
use faults::Fault;
use resources::Resources;
use rig::Rig;
use traffic::Traffic;
use writes::Ledger;

/// Restarts would hide a leak, so they are kept to this first part of the time.
const PART_WITH_RESTARTS: f64 = 0.4;

#[derive(Parser)]
#[command(name = "tests/soak", about = "Holds a daemon to its promises through faults")]
struct Arguments {
    /// For how long. Every fault occurs at least once, which may take longer
    #[arg(default_value = "20m", value_parser = humantime::parse_duration)]
    duration: Duration,
    /// Chooses the faults, writes and packets; their timing still varies
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// Break what this check guards, to see it fail
    #[arg(long, value_name = "CHECK")]
    sabotage: Option<Check>,
}

struct Soak {
    rig: Rig,
    traffic: Traffic,
    ledger: Ledger,
    books: Books,
    random: Random,
    sabotage: Option<Check>,
    survived: BTreeMap<Fault, u32>,
    /// One for each round.
    samples: Vec<Resources>,
}

fn main() {
    let Arguments { duration, seed, sabotage } = Arguments::parse();
    let mut rig = Rig::new();
    let traffic = Traffic::new(&rig, seed);
    rig.start();
    let mut soak = Soak {
        books: Books::new(&rig),
        ledger: Ledger::new(&rig.api(), seed),
        rig,
        traffic,

        random: Random::new(seed),
        sabotage,
        survived: BTreeMap::new(),
        samples: Vec::new(),
    };

    let (start, all) = (Instant::now(), Fault::value_variants());
    soak.run(all, start + duration.mul_f64(PART_WITH_RESTARTS), 1);
    // Each queue has a socket, so all are in use before descriptors are compared.
    soak.rig.use_all_queues();
    let (last_life, gentle) = (soak.samples.len(), all.iter().filter(|fault| !fault.restarts()));
    soak.run(&Vec::from_iter(gentle.copied()), start + duration, 2);
    let trends = resources::assert_flat(&soak.samples, last_life);

    let time = humantime::format_duration(Duration::from_secs(start.elapsed().as_secs()));
    println!("Survived {} faults in {time}, with seed {seed}:", soak.samples.len());
    for (fault, count) in &soak.survived {
        println!("{count:>8}  {}", name(fault));
    }
    println!("{}\n{}\n{}\n{trends}", soak.traffic, soak.ledger, soak.books);
}

fn name(value: &impl ValueEnum) -> String {
    value.to_possible_value().unwrap().get_name().to_owned()
}

impl Soak {
    /// Deals the faults out like cards: so many whole decks, and then more until the end.
    fn run(&mut self, faults: &[Fault], end: Instant, least_decks: u32) {
        for deck in 0.. {
            let mut faults = faults.to_vec();
            faults.shuffle(&mut self.random.0);
            for fault in faults {
                if deck >= least_decks && Instant::now() >= end {
                    return;
                }
                self.round(fault);
            }
        }
    }

    fn round(&mut self, fault: Fault) {
        let Self { rig, traffic, ledger, books, random, .. } = self;
        let round = self.samples.len();
        eprint!("{round:>5}  {:<16}", name(&fault));
        let (is_over, api, progress) = (AtomicBool::new(false), rig.api(), ledger.progress());
        std::thread::scope(|scope| {
            let _even_on_a_panic = Raise(&is_over);
            scope.spawn(|| traffic.send_until(&is_over));
            scope.spawn(|| ledger.write_until(&api, &is_over));
            faults::pause(random, 50..500);
            fault.inject(rig, random, &progress);
            self.sabotage.into_iter().for_each(|check| sabotage::commit(check, rig, round));
        });
        drop(api);

        ledger.assert_nothing_is_lost(&rig.api(), fault.restarts());
        traffic.probe(&ledger.blocked_sources());
        books.close_round(rig, traffic, fault);
        let sample = Resources::of(&rig.daemon);
        eprintln!("{sample}");
        self.samples.push(sample);
        *self.survived.entry(fault).or_default() += 1;
    }
}

/// Sets a flag when it is dropped.
struct Raise<'a>(&'a AtomicBool);

impl Drop for Raise<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}
