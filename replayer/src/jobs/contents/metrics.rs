//! What a worker tells of its files. To statsd it uses the names and tags of `swh objstorage replay`, so that dashboards keep working.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use metrics::{counter, describe_counter, describe_gauge};
use parking_lot::Mutex;
use replay_common::Tally;
use replay_common::text::{count, size};
use replay_contents::{Observer, Operation};
use replay_engine::Statsd;
use replay_storage::objstorage::ObjStorages;

const REPLAYER: &str = "swh_content_replayer";

/// As `swh objstorage replay` names it in records and metrics.
pub(super) fn operation_name(operation: Operation) -> &'static str {
    match operation {
        Operation::Lookup => "obj_in_objstorage",
        Operation::Read => "get_object",
        Operation::Write => "put_object",
    }
}

/// As swh.objstorage names it in metrics.
fn endpoint_name(operation: Operation) -> &'static str {
    match operation {
        Operation::Lookup => "__contains__",
        Operation::Read => "get",
        Operation::Write => "add",
    }
}

fn millis(time: Duration) -> f64 {
    time.as_micros() as f64 / 1000.0
}

pub(super) struct Metrics {
    pub statsd: Arc<Statsd>,
    pub tally: Arc<Tally>,
    /// The decisions, and the bytes that were copied.
    totals: Mutex<(BTreeMap<&'static str, u64>, u64)>,
}

impl Metrics {
    pub(super) fn new(statsd: Arc<Statsd>, tally: Arc<Tally>) -> Self {
        describe_counter!("replay_file_decisions_total", "What became of each message's file.");
        describe_counter!("replay_file_bytes_total", "The size of the files copied, uncompressed.");
        describe_gauge!("replay_files_waiting", "Files that will be tried again.");
        describe_gauge!("replay_file_requests_allowed", "How many requests an object storage is sent at once.");
        Self { statsd, tally, totals: Mutex::default() }
    }

    pub(super) fn decided(&self, decision: &'static str, status: Option<&str>) {
        *self.totals.lock().0.entry(decision).or_default() += 1;
        counter!("replay_file_decisions_total", "decision" => decision).increment(1);
        // It comes from the journal, and could otherwise pass for further tags or lines.
        let status = status.map(|it| {
            if it.len() <= 32 && it.bytes().all(|it| it.is_ascii_lowercase() || it == b'_') { it } else { "other" }
        });
        let tags = Vec::from_iter([("decision", decision)].into_iter().chain(status.map(|status| ("status", status))));
        self.statsd.queue(&format!("{REPLAYER}_operations_total"), 1, "c", &tags);
    }

    pub(super) fn copied(&self, length: u64, reading: Duration, writing: Duration) {
        self.totals.lock().1 += length;
        counter!("replay_file_bytes_total").increment(length);
        self.statsd.queue(&format!("{REPLAYER}_bytes"), length, "c", &[]);
        for (request, took) in [("get", reading), ("put", writing)] {
            self.statsd.queue(&format!("{REPLAYER}_duration_seconds"), millis(took), "ms", &[("request", request)]);
        }
    }

    /// The reference counts up to three attempts.
    pub(super) fn succeeded(&self, operation: Operation, attempt: u32) {
        let attempt = attempt.clamp(1, 3).to_string();
        let tags = [("operation", operation_name(operation)), ("attempt", &attempt)];
        self.statsd.queue(&format!("{REPLAYER}_retries_total"), 1, "c", &tags);
    }

    pub(super) fn request_failed(&self, operation: Operation, error_type: &str) {
        let request = match operation {
            Operation::Lookup => return,
            Operation::Read => "get",
            Operation::Write => "put",
        };
        let tags = [("request", request), ("error_type", error_type)];
        self.statsd.queue(&format!("{REPLAYER}_duration_seconds_error_count"), 1, "c", &tags);
    }

    /// A line to follow the tally's.
    pub(super) fn summary(&self) -> String {
        let (decisions, bytes) = &*self.totals.lock();
        let decisions =
            Vec::from_iter(decisions.iter().map(|(decision, number)| format!("{} {decision}", count(*number))));
        if decisions.is_empty() {
            String::new()
        } else {
            format!("\n{} copied. Decisions: {}.", size(*bytes), decisions.join(", "))
        }
    }
}

/// Those of one section's object storages.
pub(super) struct RequestMetrics {
    statsd: Arc<Statsd>,
    multiplexer: Option<String>,
    /// Each with its name, and whether its last request failed.
    members: Vec<(String, AtomicBool)>,
}

impl RequestMetrics {
    pub(super) fn new(statsd: Arc<Statsd>, section: &ObjStorages) -> Self {
        let members = section.members.iter().map(|member| (member.name.clone(), AtomicBool::new(false))).collect();
        Self { statsd, multiplexer: section.multiplexer.clone(), members }
    }
}

impl Observer for RequestMetrics {
    fn requested(&self, member: usize, operation: Operation, took: Duration, found: Option<bool>) {
        let Some((name, has_failed)) = self.members.get(member) else { return };
        let endpoint = ("endpoint", endpoint_name(operation));
        if found == Some(false) && operation == Operation::Read {
            let tags = [endpoint, ("name", name), ("error_type", "ObjNotFoundError")];
            self.statsd.queue("swh_objstorage_request_duration_seconds_error_count", 1, "c", &tags);
        } else if found.is_some() {
            self.statsd.queue(
                "swh_objstorage_request_duration_seconds",
                millis(took),
                "ms",
                &[endpoint, ("name", name)],
            );
        }
        let Some(multiplexer) = self.multiplexer.as_ref().filter(|_| operation == Operation::Read) else { return };
        let number = member.to_string();
        let tags = [("name", &**multiplexer), ("backend", name), ("backend_number", &number), endpoint];
        let send = |event: &str, tags| {
            self.statsd.queue(&format!("swh_objstorage_multiplexer_backend{event}_total"), 1, "c", tags)
        };
        match (has_failed.swap(found.is_none(), Ordering::Relaxed), found) {
            (false, None) => send("_disabled", &tags),
            (true, Some(_)) => send("_enabled", &tags[..3]),
            _ => {}
        }
        if found == Some(true) {
            send("", &tags);
        }
    }
}
