//! The real engine, handler and `Retrying` on a paused clock, against a scripted journal, storage and reporter.
//!
//! A seed fixes everything: `REPLAY_SEED=17 cargo test --workspace --lib simulation` replays one alone, and
//! `REPLAY_SEEDS=100000` tries more of them.

mod journal;
mod servers;
mod world;

use std::num::{NonZeroU64, NonZeroUsize};
use std::sync::Arc;
use std::time::Duration;

use journal::ScriptedJournal;
use replay_common::{Tally, Vocabulary};
use replay_storage::{Deadlines, Retrying, Tenacity};
use servers::{ScriptedReporter, ScriptedStorage};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout_at};
use tokio_util::sync::CancellationToken;
use world::{Lie, Shared};

use crate::batches::{Ending, Engine, RateLimit};
use crate::failures::Recorder;
use crate::handler::{Decoder, KnownMismatches, ReplayHandler};

const DEADLINES: Deadlines = Deadlines { call: Duration::from_secs(2), poison_after: Duration::from_secs(120) };
/// Once faults have ended, the run must too.
const TIME_TO_FINISH: Duration = Duration::from_secs(120);

/// Returns the first invariant that broke.
fn simulate(seed: u64, lie: Option<Lie>) -> Result<(), String> {
    // The jitter of back-offs comes from this.
    fastrand::seed(seed);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    runtime.block_on(async {
        let world = Shared::new(seed, lie);
        let deadline = world.lock().faults_end + TIME_TO_FINISH;
        let restarts = async {
            while !world.lock().is_over() {
                one_process(&world).await;
                sleep(Duration::from_millis(100)).await;
            }
        };
        let in_time = timeout_at(deadline, restarts).await.is_ok();
        world.lock().verdict(in_time)
    })
}

/// A worker with settings of its own, until it ends, is stopped or crashes.
async fn one_process(world: &Shared) {
    let (stop, tally) = (CancellationToken::new(), Tally::new(Vocabulary::REPLAY));
    let (mut rng, is_rough) = world.lock().dice();
    let mut rate_limit = RateLimit { total: (rng.u8(..8) == 0).then_some(50.0), ..RateLimit::default() };
    rate_limit.per_type[0] = (rng.u8(..8) == 0).then_some(10.0);
    let engine = Engine {
        batch_size: NonZeroUsize::new(rng.usize(0..8)),
        concurrency: rng.usize(1..=4),
        memory_limit: rng.usize(1000..12_000),
        stop_after: NonZeroU64::new(rng.u64(1..20)).filter(|_| is_rough && rng.u8(..6) == 0),
        rate_limit: watch::channel(rate_limit).1,
        staged_types: &[],
        stop: stop.clone(),
        tally: tally.clone(),
    };
    // An operator who meets the limit raises it in the end.
    let tenacity = match rng.u8(..6) {
        0 if is_rough => None,
        1 if is_rough => Some(Tenacity { errors: 1, window_size: 10 }),
        _ => Some(Tenacity { errors: 1000, window_size: 1001 }),
    };
    let decoder = Decoder { check_ids: true, privileged: true, known_mismatches: KnownMismatches::default() };
    let storage = Retrying::new(Arc::new(ScriptedStorage(world.clone())), DEADLINES, tally.outages.clone());
    let recorder =
        Recorder { reporter: Some(Arc::new(ScriptedReporter(world.clone()))), outages: tally.outages.clone() };
    let writer = ReplayHandler::new(decoder, Arc::new(storage), recorder, tenacity, tally, Arc::default());
    let mut journal = ScriptedJournal::new(world.clone(), &engine);

    let (interrupted_after, by_signal) = (world::span(&mut rng, 20_000), rng.bool());
    let interruption = async {
        sleep(interrupted_after).await;
        if !is_rough || Instant::now() >= world.lock().faults_end {
            std::future::pending::<()>().await;
        }
        if by_signal {
            stop.cancel();
            sleep(Duration::from_secs(25)).await;
            world.lock().violate("a stop took more than 25 s".into());
        }
    };
    let may_stop_short = engine.stop_after.is_some();
    tokio::select! {
        biased;
        ending = engine.run(&mut journal, Arc::new(writer)) => {
            let mut world = world.lock();
            if matches!(ending, Ok(Ending::Finished)) && !may_stop_short && !world.is_over() {
                world.violate("the run finished before the journal's end".into());
            }
        }
        () = interruption => {}
    }
}

#[test]
fn the_promise_holds_under_faults() {
    let number = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().unwrap());
    let seeds = number("REPLAY_SEED").map_or(0..number("REPLAY_SEEDS").unwrap_or(2000), |seed| seed..seed + 1);
    for seed in seeds {
        assert_eq!(simulate(seed, None), Ok(()), "replay it alone with REPLAY_SEED={seed}");
    }
}

#[test]
fn a_server_that_lies_is_caught_in_the_same_way_each_time() {
    for (lie, invariant) in [
        (Lie::StorageDropsWrites, "neither stored nor recorded"),
        (Lie::ReporterDropsRecords, "neither stored nor recorded"),
        (Lie::OutagesAreRefusals, "a good object was recorded"),
        (Lie::StatusesOvertakeVisits, "is written before the visit"),
    ] {
        let (seed, broken) = (0..200).find_map(|seed| Some((seed, simulate(seed, Some(lie)).err()?))).unwrap();
        assert!(broken.contains(invariant), "{broken}");
        assert_eq!(simulate(seed, Some(lie)), Err(broken));
    }
}
