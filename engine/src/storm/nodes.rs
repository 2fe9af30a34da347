//! What a spout's nodes say, and which offsets follow from it. Pure.

use std::collections::{BTreeMap, BTreeSet};

use replay_common::text::plural;
use replay_common::{Error, ErrorKind};
use replay_kafka::{Offsets, Partition};
use serde::Deserialize;

use super::Missing;

pub struct Nodes(BTreeMap<Partition, Node>);

struct Node {
    path: String,
    /// The next message to read, as in a Kafka commit.
    offset: i64,
}

#[derive(Deserialize)]
#[serde(expecting = "a map with `topic`, `partition` and `offset`")]
struct Json {
    topic: String,
    partition: i32,
    offset: i64,
}

impl Nodes {
    /// From each node's path and data.
    #[cfg_attr(not(feature = "storm"), allow(dead_code))]
    pub(super) fn parse(found: BTreeMap<String, Vec<u8>>) -> Result<Self, Error> {
        let mut nodes = BTreeMap::<Partition, Node>::new();
        for (path, data) in found {
            let Json { topic, partition, offset } = serde_json::from_slice(&data).map_err(|error| {
                Error::setup(format!("the node {path} is malformed: {error}"), "Correct or delete the node.")
            })?;
            let partition = Partition { topic, index: partition };
            if let Some(other) = nodes.get(&partition).filter(|other| other.offset != offset) {
                return Err(Error::setup(
                    format!(
                        "{partition}: the node {} says offset {}, and {path} says {offset}",
                        other.path, other.offset
                    ),
                    "Delete the node that is out of date.",
                ));
            }
            nodes.insert(partition, Node { path, offset });
        }
        Ok(Self(nodes))
    }

    pub fn topics(&self) -> BTreeSet<String> {
        self.0.keys().map(|partition| partition.topic.clone()).collect()
    }

    /// Fails if a node is for one of `topics`, and yet for none of `partitions`.
    pub fn check_against(&self, topics: &BTreeSet<String>, partitions: &BTreeSet<Partition>) -> Result<(), Error> {
        match self.0.iter().find(|(it, _)| topics.contains(&it.topic) && !partitions.contains(it)) {
            None => Ok(()),
            Some((partition, node)) => Err(Error::setup(
                format!("the node {} is for {partition}, which the brokers do not list", node.path),
                "Check that these are the brokers that Storm read, or choose the topics with --topic.",
            )),
        }
    }

    /// An offset for each of `partitions`, none before its log's start.
    pub(super) fn choose(
        &self,
        partitions: &[Partition],
        starts: &Offsets,
        missing: Missing,
    ) -> Result<Offsets, Error> {
        let absent: Vec<_> = partitions.iter().filter(|it| !self.0.contains_key(it)).collect();
        if let (Some(first), Missing::Fail) = (absent.first(), missing) {
            let others = plural(absent.len() as u64 - 1, "other partition");
            let others = if absent.len() > 1 { format!(", nor for {others}") } else { String::new() };
            return Err(Error::setup(
                format!("Storm left no node for {first}{others}"),
                "It writes none for an idle partition. To read those from their start, set `missing` to `earliest`.",
            ));
        }
        let offset = |it: &Partition| match (self.0.get(it), starts.get(it)) {
            (_, None) => Err(Error::new(ErrorKind::Outage, format!("{it}: the start of the log is not known"))),
            (Some(node), Some(start)) if node.offset < *start => {
                Err(self.outside_the_log(it, &format!("before the start of the log, {start}")))
            }
            (node, Some(start)) => Ok((it.clone(), node.map_or(*start, |node| node.offset))),
        };
        partitions.iter().map(offset).collect()
    }

    pub(super) fn outside_the_log(&self, partition: &Partition, side: &str) -> Error {
        let offset = self.0.get(partition).map(|node| format!(" {} of the node {}", node.offset, node.path));
        Error::setup(
            format!("{partition}: the offset{} is {side}", offset.unwrap_or_default()),
            "Check that these are the brokers that Storm read. If so, give the partition an offset with \
             `replay offsets import`, and run again.",
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// For partitions 0 and 1 of `t`, whose logs start at 10.
    fn chosen(nodes: &[(i32, &str)], missing: Missing) -> Result<Vec<i64>, String> {
        let json =
            |(index, offset): &(i32, &str)| format!(r#"{{"topic": "t", "partition": {index}, "offset": {offset}}}"#);
        let found = nodes.iter().enumerate().map(|(n, node)| (format!("/n{n}"), json(node).into_bytes())).collect();
        let partitions = [0, 1].map(|index| Partition { topic: "t".into(), index });
        let starts = partitions.iter().map(|it| (it.clone(), 10)).collect();
        let offsets = Nodes::parse(found).and_then(|nodes| nodes.choose(&partitions, &starts, missing));
        offsets.map(|it| it.into_values().collect()).map_err(|error| error.to_string())
    }

    #[test]
    fn offsets_are_copied_unchanged() {
        assert_eq!(chosen(&[(0, "10"), (1, "5000000000"), (0, "10")], Missing::Fail), Ok(vec![10, 5_000_000_000]));
        assert_eq!(chosen(&[(1, "12")], Missing::Earliest), Ok(vec![10, 12]));
    }

    #[test]
    fn what_is_in_doubt_is_named() {
        for (nodes, expected) in [
            (&[(0, "11")][..], "no node for topic t, partition 1"),
            (&[(0, "11"), (1, "11"), (0, "12")], "/n0 says offset 11, and /n2 says 12"),
            (&[(0, "11"), (1, "9")], "offset 9 of the node /n1 is before the start of the log, 10"),
            (&[(0, "11"), (1, "-1")], "offset -1 of the node /n1 is before"),
            (&[(0, "11"), (1, "1.5")], "/n1 is malformed"),
            (&[(0, "null")], "/n0 is malformed"),
        ] {
            let error = chosen(nodes, Missing::Fail).unwrap_err();
            assert!(error.contains(expected), "{error}");
        }
    }
}
