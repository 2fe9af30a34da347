use replay_model::Origin;
use tokio::time::Instant;

use super::bisection::rounds;
use super::*;
use crate::Reason;

/// Fails as its script says, given the URLs of a call and the time since the start.
struct Scripted<F> {
    script: F,
    start: Instant,
    stored: Mutex<Vec<String>>,
}

#[async_trait]
impl<F: Fn(&[&str], Duration) -> Option<ErrorKind> + Send + Sync> Storage for Scripted<F> {
    async fn add(&self, batch: &[Entry]) -> Result<Vec<Refusal>, Error> {
        let urls: Vec<&str> = batch.iter().map(url).collect();
        match (self.script)(&urls, self.start.elapsed()) {
            Some(ErrorKind::Suspect) => std::future::pending().await,
            Some(kind) => Err(Error::new(kind, "scripted")),
            None => {
                self.stored.lock().extend(urls.into_iter().map(str::to_owned));
                Ok(Vec::new())
            }
        }
    }

    async fn missing(&self, batch: &[Entry]) -> Result<Vec<usize>, Error> {
        let urls: Vec<&str> = batch.iter().map(url).collect();
        if (self.script)(&urls, self.start.elapsed()) == Some(ErrorKind::Refused) {
            return Err(Error::new(ErrorKind::Refused, "scripted"));
        }
        Ok((0..urls.len()).filter(|index| !self.stored.lock().iter().any(|it| it == urls[*index])).collect())
    }

    async fn add_references(&self, _: &[Reference]) -> Result<(), Error> {
        Ok(())
    }

    async fn check(&self, _: Access) -> Result<(), Error> {
        Ok(())
    }
}

fn url(entry: &Entry) -> &str {
    &entry.as_origin().unwrap().url
}

const DEADLINES: Deadlines = Deadlines { call: Duration::from_secs(2), poison_after: Duration::from_secs(600) };
const HOUR: Duration = Duration::from_secs(3600);

fn origins(count: usize) -> Vec<Entry> {
    (0..count).map(|n| Arc::new(Origin::from_url(n.to_string().into()).unwrap().into())).collect()
}

fn scripted<F>(script: F) -> (Retrying, Arc<Scripted<F>>)
where
    F: Fn(&[&str], Duration) -> Option<ErrorKind> + Send + Sync + 'static,
{
    let inner = Arc::new(Scripted { script, start: Instant::now(), stored: Mutex::default() });
    (Retrying::new(inner.clone(), DEADLINES, Outages::default()), inner)
}

fn verdicts(refusals: &[Refusal]) -> Vec<(usize, Reason)> {
    refusals.iter().map(|refusal| (refusal.index, refusal.reason)).collect()
}

#[tokio::test(start_paused = true)]
async fn a_storage_that_fails_for_every_object_gets_none_blamed() {
    for kind in [ErrorKind::Outage, ErrorKind::Suspect] {
        let (storage, inner) = scripted(move |_, elapsed| (elapsed < HOUR).then_some(kind));
        assert_eq!(storage.add(&origins(5)).await, Ok(Vec::new()));
        assert_eq!(inner.stored.lock().len(), 5);
    }
}

#[tokio::test(start_paused = true)]
async fn refused_objects_are_singled_out_without_a_pause() {
    let (storage, inner) =
        scripted(|urls, _| (urls.contains(&"3") || urls.contains(&"90")).then_some(ErrorKind::Refused));
    let refusals = storage.add(&origins(100)).await.unwrap();
    assert_eq!(verdicts(&refusals), [(3, Reason::Unacceptable), (90, Reason::Unacceptable)]);
    assert_eq!((inner.stored.lock().len(), inner.start.elapsed()), (98, Duration::ZERO));
    assert_eq!(storage.missing(&origins(100)).await, Ok(vec![3, 90]));
}

#[tokio::test(start_paused = true)]
async fn an_object_that_always_times_out_is_refused_after_poison_after() {
    let (storage, inner) = scripted(|urls, _| urls.contains(&"7").then_some(ErrorKind::Suspect));
    assert_eq!(verdicts(&storage.add(&origins(20)).await.unwrap()), [(7, Reason::Poison)]);
    assert!((600..660).contains(&inner.start.elapsed().as_secs()));
}

#[tokio::test(start_paused = true)]
async fn a_suspect_is_not_blamed_while_nothing_else_of_its_type_succeeds() {
    let (storage, _) = scripted(|urls, _| urls.contains(&"0").then_some(ErrorKind::Suspect));
    assert!(tokio::time::timeout(HOUR, storage.add(&origins(1))).await.is_err());
    let refusals = tokio::time::timeout(HOUR, storage.without_evidence().add(&origins(1))).await.unwrap();
    assert_eq!(verdicts(&refusals.unwrap()), [(0, Reason::Poison)]);
}

#[tokio::test(start_paused = true)]
async fn a_storage_that_reads_and_cannot_write_gets_none_blamed() {
    let is_old = |url: &&str| url.parse::<u8>().unwrap() < 6;
    let (storage, _) =
        scripted(move |urls, elapsed| (elapsed < HOUR && !urls.iter().all(is_old)).then_some(ErrorKind::Suspect));
    let all = origins(8);
    storage.add(&all[..6]).await.unwrap();
    let old_traffic = async {
        loop {
            sleep(Duration::from_secs(1)).await;
            storage.add(&all[..1]).await.unwrap();
        }
    };
    tokio::select! {
        refusals = storage.add(&all) => assert_eq!(refusals, Ok(Vec::new())),
        () = old_traffic => {}
    }
}

#[tokio::test(start_paused = true)]
async fn a_wrong_set_up_is_never_blamed_on_objects() {
    let (storage, inner) = scripted(|urls, _| Some(if urls.len() > 2 { ErrorKind::Refused } else { ErrorKind::Setup }));
    assert_eq!(storage.add(&origins(8)).await.unwrap_err().kind(), ErrorKind::Setup);
    assert!(inner.stored.lock().is_empty());
}

#[tokio::test(start_paused = true)]
async fn writes_that_start_to_hang_while_a_batch_is_halved_get_none_blamed() {
    for stored_before_the_hang in [8, 12, 14] {
        let stored = Mutex::new(Vec::<String>::new());
        let (storage, inner) = scripted(move |urls, elapsed| {
            let mut stored = stored.lock();
            if urls.iter().all(|url| stored.iter().any(|it| it == url)) {
                return None;
            }
            // Those with "15" fail by chance, until the hang makes all fail.
            if elapsed < HOUR && (urls.contains(&"15") || stored.len() >= stored_before_the_hang) {
                return Some(ErrorKind::Suspect);
            }
            stored.extend(urls.iter().map(|url| url.to_string()));
            None
        });
        assert_eq!(storage.add(&origins(17)).await, Ok(Vec::new()), "{stored_before_the_hang}");
        assert_eq!(inner.missing(&origins(17)).await, Ok(Vec::new()));
    }
}

#[tokio::test(start_paused = true)]
async fn several_poison_objects_share_one_spare() {
    let (storage, inner) =
        scripted(|urls, _| urls.iter().any(|url| ["2", "11", "19"].contains(url)).then_some(ErrorKind::Suspect));
    let refusals = storage.add(&origins(20)).await.unwrap();
    assert_eq!(verdicts(&refusals), [2, 11, 19].map(|index| (index, Reason::Poison)));
    assert_eq!(inner.missing(&origins(20)).await, Ok(vec![2, 11, 19]));
}

/// How a storage of several servers shows that the one which holds "7" is away for an hour.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Sign {
    BlamelessError,
    FailingCheck,
    SilentLookup,
}

struct PartlyDown(Sign, Instant);

impl PartlyDown {
    fn is_down_for(&self, batch: &[Entry]) -> bool {
        self.1.elapsed() < HOUR && batch.iter().any(|entry| url(entry) == "7")
    }
}

#[async_trait]
impl Storage for PartlyDown {
    async fn add(&self, batch: &[Entry]) -> Result<Vec<Refusal>, Error> {
        match self.0 {
            _ if !self.is_down_for(batch) => Ok(Vec::new()),
            Sign::BlamelessError => Err(Error::new(ErrorKind::Suspect, "a replica timed out").blameless()),
            _ => std::future::pending().await,
        }
    }

    async fn missing(&self, batch: &[Entry]) -> Result<Vec<usize>, Error> {
        if self.0 == Sign::SilentLookup && self.is_down_for(batch) {
            std::future::pending::<()>().await;
        }
        Ok((0..batch.len()).collect())
    }

    async fn add_references(&self, _: &[Reference]) -> Result<(), Error> {
        Ok(())
    }

    async fn check(&self, _: Access) -> Result<(), Error> {
        Ok(())
    }

    async fn check_servers_of(&self, object: &Entry) -> Result<(), Error> {
        let is_down = self.0 == Sign::FailingCheck && self.is_down_for(std::slice::from_ref(object));
        if is_down { Err(Error::new(ErrorKind::Outage, "a node is away")) } else { Ok(()) }
    }
}

#[tokio::test(start_paused = true)]
async fn successes_on_other_servers_are_no_evidence_and_do_not_end_the_outage() {
    for sign in [Sign::BlamelessError, Sign::FailingCheck, Sign::SilentLookup] {
        let (outages, start, all) = (Outages::default(), Instant::now(), origins(20));
        let layered = crate::LayerFactory::wrap(&crate::layers::filter::Config, Arc::new(PartlyDown(sign, start)));
        let storage = Retrying::new(layered.unwrap(), DEADLINES, outages.clone());
        let other_traffic = async {
            loop {
                sleep(Duration::from_secs(1)).await;
                storage.add(&all[..1]).await.unwrap();
                assert!(start.elapsed().as_secs() < 15 || !outages.ongoing().is_empty(), "{sign:?}");
            }
        };
        tokio::select! {
            refusals = storage.add(&all) => assert_eq!(refusals, Ok(Vec::new()), "{sign:?}"),
            () = other_traffic => {}
        }
        assert!(outages.ongoing().is_empty());
    }
}

/// Answers every call after this long.
struct Slow(Duration);

#[async_trait]
impl Storage for Slow {
    async fn add(&self, _: &[Entry]) -> Result<Vec<Refusal>, Error> {
        self.check(Access::Write).await.and(Ok(Vec::new()))
    }

    async fn missing(&self, _: &[Entry]) -> Result<Vec<usize>, Error> {
        self.check(Access::Read).await.and(Ok(Vec::new()))
    }

    async fn add_references(&self, _: &[Reference]) -> Result<(), Error> {
        self.check(Access::Write).await
    }

    async fn check(&self, _: Access) -> Result<(), Error> {
        sleep(self.0).await;
        Ok(())
    }
}

#[tokio::test(start_paused = true)]
async fn slow_calls_of_any_kind_are_one_outage_and_are_not_cancelled() {
    for (seconds, expected) in [(9, 0..0), (11, 10..56), (40, 10..172)] {
        let (outages, start, batch) = (Outages::default(), Instant::now(), origins(1));
        let slow = Arc::new(Slow(Duration::from_secs(seconds)));
        let storage = Retrying::new(slow, Deadlines::default(), outages.clone());
        let calls = async {
            storage.check(Access::Write).await.unwrap();
            storage.add(&batch).await.unwrap();
            storage.missing(&batch).await.unwrap();
            storage.add_references(&[]).await.unwrap();
            start.elapsed().as_secs()
        };
        let seconds_in_outage = async {
            let mut seen = Vec::new();
            for second in 0..200 {
                tokio::time::sleep_until(start + Duration::from_millis(second * 1000 + 500)).await;
                seen.extend(outages.ongoing().first().map(|_| second));
            }
            seen
        };
        assert_eq!(tokio::join!(calls, seconds_in_outage), (4 * seconds, Vec::from_iter(expected)));
    }
}

#[test]
fn repeats_of_a_key_go_in_later_rounds() {
    let batch = picked(&origins(3), &[0, 1, 0, 2, 0, 1]);
    assert_eq!(rounds(&batch), [vec![0, 1, 3], vec![2, 5], vec![4]]);
}
