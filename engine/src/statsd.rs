//! The statsd metrics of `swh storage replay`, with its names, types and sorted tags, so that dashboards keep working.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::io;
use std::net::{SocketAddr, ToSocketAddrs, UdpSocket};
use std::time::Duration;

use parking_lot::Mutex;
use replay_model::ObjectType;

const STATUSES: [&str; 3] = ["idle", "waiting", "processing"];

/// It fits one Ethernet frame.
const LARGEST_DATAGRAM: usize = 1400;

/// The default sends nothing.
#[derive(Default)]
pub struct Statsd {
    server: Option<(UdpSocket, SocketAddr)>,
    constant_tags: BTreeMap<String, String>,
    group: String,
    batches_in_flight: Mutex<usize>,
    queued: Mutex<String>,
}

/// Keeps the status at `processing`.
pub struct Processing<'a>(&'a Statsd);

impl Statsd {
    /// Reads `STATSD_HOST`, `STATSD_PORT` and `STATSD_TAGS`.
    pub fn from_environment(group: &str) -> Self {
        let variable = |name: &str| std::env::var(name).ok().filter(|value| !value.is_empty());
        let host = variable("STATSD_HOST").unwrap_or_else(|| "localhost".into());
        let address = format!("{host}:{}", variable("STATSD_PORT").as_deref().unwrap_or("8125"));
        let server =
            open(&address).inspect_err(|error| tracing::warn!("no metrics go to statsd at {address}: {error}"));
        let constant_tags = parse_tags(&variable("STATSD_TAGS").unwrap_or_default(), variable);
        Self { server: server.ok(), constant_tags, group: group.to_owned(), ..Self::default() }
    }

    pub fn started(&self) {
        self.stopped();
        self.status("waiting", 1);
    }

    pub fn stopped(&self) {
        STATUSES.into_iter().for_each(|status| self.status(status, 0));
    }

    pub fn processing(&self) -> Processing<'_> {
        let mut in_flight = self.batches_in_flight.lock();
        *in_flight += 1;
        if *in_flight == 1 {
            self.status("waiting", 0);
            self.status("processing", 1);
        }
        Processing(self)
    }

    /// `duration` is `None` if the write failed.
    pub fn wrote(&self, object_type: ObjectType, messages: usize, objects: usize, duration: Option<Duration>) {
        const DURATION: &str = "swh_graph_replayer_duration_seconds";
        let tag = ("object_type", object_type.name());
        self.handled(messages);
        match duration {
            _ if objects == 0 => {}
            Some(duration) => {
                self.send(DURATION, duration.as_secs_f64() * 1000.0, "ms", &[tag]);
                self.send("swh_graph_replayer_operations_total", objects, "c", &[tag]);
            }
            None => self.send(&format!("{DURATION}_error_count"), 1, "c", &[tag, ("error_type", "Setup")]),
        }
    }

    pub fn handled(&self, messages: usize) {
        self.count_for_group("handle_message_total", messages);
    }

    /// Sends it with others, in one datagram: when that is full, or at [`Self::flush`].
    pub fn queue(&self, name: &str, value: impl Display, kind: &str, tags: &[(&str, &str)]) {
        let (line, mut queued) = (self.line(name, value, kind, tags), self.queued.lock());
        if queued.len() + line.len() > LARGEST_DATAGRAM {
            self.send_text(std::mem::take(&mut *queued).trim_end());
        }
        queued.extend([&line, "\n"]);
    }

    pub fn flush(&self) {
        self.send_text(std::mem::take(&mut *self.queued.lock()).trim_end());
    }

    pub(crate) fn stopped_at_the_end(&self) {
        self.count_for_group("stop_total", 1);
    }

    pub(crate) fn partitions_restarted(&self, partitions: usize) {
        self.count_for_group("partition_restart_total", partitions);
    }

    fn status(&self, status: &str, value: u8) {
        self.send("swh_journal_client.status", value, "g", &[("group", &self.group), ("status", status)]);
    }

    fn count_for_group(&self, name: &str, count: usize) {
        self.send(&format!("swh_journal_client.{name}"), count, "c", &[("group", &self.group)]);
    }

    fn send(&self, name: &str, value: impl Display, kind: &str, tags: &[(&str, &str)]) {
        self.send_text(&self.line(name, value, kind, tags));
    }

    fn line(&self, name: &str, value: impl Display, kind: &str, tags: &[(&str, &str)]) -> String {
        let constant = self.constant_tags.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        let sorted: BTreeMap<&str, &str> = constant.chain(tags.iter().copied()).collect();
        let tags: Vec<String> = sorted.into_iter().map(|(name, value)| format!("{name}:{value}")).collect();
        format!("{name}:{value}|{kind}{}{}", if tags.is_empty() { "" } else { "|#" }, tags.join(","))
    }

    fn send_text(&self, text: &str) {
        if let Some((socket, address)) = self.server.as_ref().filter(|_| !text.is_empty()) {
            // A lost metric is not worth blocking or logging.
            socket.send_to(text.as_bytes(), address).ok();
        }
    }
}

impl Drop for Processing<'_> {
    fn drop(&mut self) {
        let mut in_flight = self.0.batches_in_flight.lock();
        *in_flight -= 1;
        if *in_flight == 0 {
            self.0.status("processing", 0);
            self.0.status("waiting", 1);
        }
    }
}

fn open(address: &str) -> io::Result<(UdpSocket, SocketAddr)> {
    // Exporters often listen on IPv4 alone, and UDP would not tell.
    let server = address.to_socket_addrs()?.min_by_key(SocketAddr::is_ipv6).ok_or(io::ErrorKind::NotFound)?;
    let socket = UdpSocket::bind(if server.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" })?;
    socket.set_nonblocking(true)?;
    Ok((socket, server))
}

/// `name:value,...`, where a value that is exactly `$NAME` or `${NAME}` is that variable's, if it is set.
fn parse_tags(text: &str, variable: impl Fn(&str) -> Option<String>) -> BTreeMap<String, String> {
    let tag = |(name, value): (&str, &str)| {
        let reference = value.strip_prefix("${").and_then(|rest| rest.strip_suffix('}')).or(value.strip_prefix('$'));
        (name.trim().to_owned(), reference.and_then(&variable).unwrap_or_else(|| value.to_owned()))
    };
    text.split(',').filter_map(|tag| tag.split_once(':')).map(tag).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tags_may_name_variables() {
        let tags = parse_tags("a:$HOST,b:${HOST},c:$UNSET,d:x:y,broken", |name| (name == "HOST").then(|| "n1".into()));
        assert_eq!(tags.into_values().collect::<Vec<_>>(), ["n1", "n1", "$UNSET", "x:y"]);
    }
}
