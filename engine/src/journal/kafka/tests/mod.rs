//! The journal's threads on librdkafka's mock cluster. Each test waits for what it expects, and none measures time.

mod cluster;
mod commits;
mod logs;
mod membership;
mod partial_cluster;
mod worker;

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use cluster::{Mock, ORIGINS, origins};
use replay_kafka::{Group, Partition};
use worker::{BY_THE_BROKERS, COOPERATIVE, RANGE, Storage, Worker};

use crate::batches::Ending;

/// Passes only when a test fails. Shorter than `socket.timeout.ms`, after which librdkafka mends some things by itself.
const DEADLINE: Duration = Duration::from_secs(50);
const STOP: &str = "on_eof: stop";

#[track_caller]
fn until(what: &str, is_so: impl Fn() -> bool) {
    let deadline = Instant::now() + DEADLINE;
    while !is_so() {
        assert!(Instant::now() < deadline, "waited in vain for {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

fn values(numbers: Range<u32>) -> impl Iterator<Item = String> {
    numbers.map(|number| number.to_string())
}

fn committed(group: &Group, partition: &Partition) -> Option<i64> {
    group.ask(|cluster| cluster.committed(std::slice::from_ref(partition))).unwrap().into_values().next()
}

/// Of the first partitions of [`ORIGINS`].
#[track_caller]
fn until_committed(mock: &Mock, expected: &[i64]) {
    let group = mock.group();
    until("the commits", || (0..).zip(expected).all(|(index, it)| committed(&group, &origins(index)) == Some(*it)));
}
