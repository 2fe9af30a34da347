//! `replayer.http`: Prometheus metrics, and health for an orchestrator.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::http::{StatusCode, header};
use axum::routing::get;
use metrics::{counter, describe_counter, describe_gauge, describe_histogram, gauge};
use metrics_exporter_prometheus::PrometheusBuilder;
use replay_common::{Error, ErrorKind, Tally, Vocabulary};
use tokio::net::TcpListener;

const LATENCY_BUCKETS: &[f64] = &[0.005, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0, 60.0, 300.0];
/// Latencies pile up in the recorder until it is told to sort them into buckets.
const UPKEEP_INTERVAL: Duration = Duration::from_secs(5);

/// Binds the address, and returns the server.
pub(super) async fn listen(address: SocketAddr, tally: Arc<Tally>) -> Result<impl Future<Output = ()>, Error> {
    let listener = TcpListener::bind(address).await.map_err(|error| {
        Error::setup(format!("cannot listen on {address}: {error}"), "Give each worker its own `replayer.http`.")
    })?;
    let recorder = PrometheusBuilder::new().set_buckets(LATENCY_BUCKETS).and_then(PrometheusBuilder::install_recorder);
    let recorder = recorder.map_err(|error| Error::from_source(ErrorKind::Setup, &error))?;
    describe(tally.words);
    tracing::info!("serving /metrics, /healthz and /readyz on http://{}", listener.local_addr().unwrap_or(address));

    let (for_metrics, for_health, renderer) = (tally.clone(), tally.clone(), recorder.clone());
    let metrics = async move || {
        publish(&for_metrics);
        ([(header::CONTENT_TYPE, "text/plain; version=0.0.4")], renderer.render())
    };
    let routes = Router::new()
        .route("/metrics", get(metrics))
        .route("/healthz", get(async move || answer((!for_health.is_alive()).then(|| "the loop is stuck".into()))))
        .route("/readyz", get(async move || answer(why_not_ready(&tally))));
    let upkeep = async move {
        loop {
            tokio::time::sleep(UPKEEP_INTERVAL).await;
            recorder.run_upkeep();
        }
    };
    Ok(async move {
        tokio::select! {
            () = upkeep => {}
            result = axum::serve(listener, routes) => tracing::error!("the HTTP server stopped: {result:?}"),
        }
    })
}

fn answer(problem: Option<String>) -> (StatusCode, String) {
    problem.map_or((StatusCode::OK, "ok\n".into()), |problem| (StatusCode::SERVICE_UNAVAILABLE, problem + "\n"))
}

fn why_not_ready(tally: &Tally) -> Option<String> {
    match tally.outages.ongoing().as_slice() {
        [] => (!tally.has_started()).then(|| "starting".into()),
        servers => Some(format!("waiting for {}", servers.join(" and "))),
    }
}

fn describe(Vocabulary { metrics, items, done, skipped, .. }: Vocabulary) {
    describe_counter!(format!("{metrics}_{items}_total"), format!("The {items} {done}."));
    describe_counter!(format!("{metrics}_{skipped}_total"), "Messages passed over on purpose.");
    describe_counter!(format!("{metrics}_bytes_total"), "The size of the messages handled.");
    describe_counter!(format!("{metrics}_failures_total"), "Messages that failed, by kind.");
    describe_gauge!(format!("{metrics}_lag"), "Messages left in this worker's partitions.");
    describe_histogram!(format!("{metrics}_write_duration_seconds"), "The time to write a batch, waits included.");
    describe_gauge!("replay_outage", "1 while the worker waits for a server that is down.");
    describe_counter!("replay_outage_seconds_total", "The time spent waiting for a server.");
}

/// Copies into the recorder what only the tally counts.
fn publish(tally: &Tally) {
    let Vocabulary { metrics, row, items, skipped, .. } = tally.words;
    for (name, counts) in tally.rows() {
        let label = [(row, name)];
        counter!(format!("{metrics}_{items}_total"), &label).absolute(counts.done);
        counter!(format!("{metrics}_{skipped}_total"), &label).absolute(counts.skipped);
        counter!(format!("{metrics}_bytes_total"), &label).absolute(counts.bytes);
        gauge!(format!("{metrics}_lag"), &label).set(counts.lag.unwrap_or(0) as f64);
    }

    let durations = tally.outages.durations();
    gauge!("replay_outage").set(u8::from(!tally.outages.ongoing().is_empty()));
    for (server, duration) in durations {
        let server = server.trim_start_matches("the ").to_lowercase();
        counter!("replay_outage_seconds_total", "server" => server).absolute(duration.as_secs());
    }
}
