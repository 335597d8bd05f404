//! What the catalog promises the IDS. The rest is tested through the daemon.

use std::sync::{Weak, mpsc};

use clap::{Args, FromArgMatches};

use super::*;
use crate::model::{Effect, Selector};

const RULES: &str = "alert tcp any any -> $HOME_NET any (content:\"a\"; sid:1;)\n\
                     alert tcp any any -> any any (content:\"b\"; sid:2;)\n";

struct Fixture {
    catalog: Catalog,
    store: Store,
    file: tempfile::NamedTempFile,
    activated: mpsc::Receiver<Option<Arc<Detector>>>,
    refuses: watch::Sender<bool>,
}

impl Fixture {
    fn new() -> Self {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, RULES).unwrap();
        let words = ["", "--signatures", file.path().to_str().unwrap()];
        let matches = Arguments::augment_args(clap::Command::new("")).get_matches_from(words);
        let ((activations, activated), (refuses, must_refuse)) =
            (mpsc::channel(), watch::channel(false));
        let prepare: Prepare = Box::new(move |detector| {
            if *must_refuse.borrow() {
                return Err(Failure::new(ErrorReason::KernelFailed, "no room"));
            }
            let activations = activations.clone();
            Ok(Box::new(move || activations.send(detector).unwrap()))
        });
        let (arguments, store) =
            (Arguments::from_arg_matches(&matches).unwrap(), Store::open(None).unwrap());
        let indicators = Indicators::open(store.clone(), None, Default::default()).unwrap().into();
        let catalog =
            Catalog::open(&arguments, store.clone(), indicators, Vec::new(), prepare, false)
                .unwrap();
        Self { catalog, store, file, activated, refuses }
    }

    async fn disable(&self, sid: u32, validate_only: bool) -> Result<bool, Failure> {
        let edit = (Selector::Id((1, sid)), Some(Effect::Disable));
        let mut write = Write::of("test", Change::Override(vec![edit]));
        write.options.validate_only = validate_only;
        Ok(self.catalog.write(write, || Ok(())).await?.changed)
    }

    fn detector(&self) -> Arc<Detector> {
        self.activated.try_recv().unwrap().unwrap()
    }
}

#[tokio::test]
async fn an_ids_that_refuses_and_a_dry_run_change_nothing() {
    let fixture = Fixture::new();
    assert_eq!(fixture.detector().signatures().len(), 2);
    assert!(fixture.disable(1, true).await.unwrap());
    fixture.refuses.send_replace(true);
    for validate_only in [false, true] {
        let failure = fixture.disable(1, validate_only).await.unwrap_err();
        assert_eq!(failure.reason, ErrorReason::KernelFailed);
    }
    assert!(fixture.activated.try_recv().is_err());
    assert!(fixture.store.signature_overrides().unwrap().0.is_empty());
    assert_eq!(fixture.catalog.listing().counts.loaded, 2);
}

#[tokio::test]
async fn the_ids_gets_none_for_no_signatures_and_the_catalog_keeps_nothing_old() {
    let fixture = Fixture::new();
    let (detector, listing) =
        (Arc::downgrade(&fixture.detector()), Arc::downgrade(&fixture.catalog.listing()));
    fixture.disable(1, false).await.unwrap();
    assert_eq!(fixture.detector().signatures()[0].sid, 2);
    assert_eq!((Weak::strong_count(&detector), Weak::strong_count(&listing)), (0, 0));
    fixture.disable(2, false).await.unwrap();
    assert!(fixture.activated.try_recv().unwrap().is_none());
}

#[tokio::test]
async fn home_net_follows_the_host_without_reading_the_files() {
    let fixture = Fixture::new();
    let public = "203.0.113.7".parse().unwrap();
    let is_home = || fixture.detector().signatures()[0].destination.addresses.contains(public);
    assert!(!is_home());
    std::fs::write(&fixture.file, "").unwrap();

    fixture.catalog.set_home(vec!["10.1.1.1/32".parse().unwrap()]).await.unwrap();
    assert!(fixture.activated.try_recv().is_err(), "it was in HOME_NET already");
    fixture.catalog.set_home(vec![public.into()]).await.unwrap();
    assert!(is_home());
    fixture.catalog.set_home(Vec::new()).await.unwrap();
    assert!(!is_home());
}
