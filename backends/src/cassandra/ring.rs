//! What follows from the nodes' answers and the keyspace's replication. Nothing here does I/O.

use replay_common::{Error, ErrorKind};
use scylla::statement::Consistency;
use scylla::value::CqlValue;

/// What a node says of itself.
#[derive(Clone)]
pub(super) struct NodeState {
    pub(super) release: String,
    pub(super) schema: Option<CqlValue>,
    /// Only ScyllaDB has shards.
    pub(super) has_shards: bool,
}

pub(super) type Answer = Result<NodeState, Error>;

/// The keyspace's replicas in one datacenter.
pub(super) struct Replication {
    pub(super) factor: usize,
    pub(super) nodes: usize,
    pub(super) is_local: bool,
}

/// Every read decides a write, a skip or a refusal, so none may rest on one replica, which may have missed a row.
pub(super) fn for_reads(level: Consistency) -> Consistency {
    // ScyllaDB has `EACH_QUORUM` for writes only.
    if level == Consistency::EachQuorum { Consistency::Quorum } else { at_least_quorum(level) }
}

pub(super) fn at_least_quorum(level: Consistency) -> Consistency {
    match level {
        Consistency::One | Consistency::Two => Consistency::Quorum,
        Consistency::LocalOne => Consistency::LocalQuorum,
        level => level,
    }
}

/// Whether a batch over several tables with one partition key is stored whole or not at all. That is known only of
/// Cassandra itself; ScyllaDB and the hosted imitations give their release as 3.
pub(super) fn has_atomic_batches(answers: &[Answer]) -> bool {
    let major = |node: &NodeState| node.release.split('.').next().and_then(|number| number.parse::<u32>().ok());
    let mut nodes = answers.iter().flatten().peekable();
    nodes.peek().is_some() && nodes.all(|node| !node.has_shards && major(node) >= Some(4))
}

/// Whether one node's set-up error speaks for the cluster: all turn us away, or those that are up have one schema.
pub(super) fn agree(answers: &[Answer]) -> bool {
    let refuses_us = |answer: &Answer| answer.as_ref().is_err_and(|error| error.kind() == ErrorKind::Setup);
    match answers.iter().any(Result::is_ok) {
        true => !answers.iter().any(refuses_us) && have_one_schema(answers),
        false => answers.iter().all(refuses_us),
    }
}

/// Fails with an outage unless every node answers, with one schema.
pub(super) fn all_in_order(answers: &[Answer]) -> Result<(), Error> {
    match answers.iter().find_map(|answer| answer.as_ref().err()) {
        Some(error) => Err(error.clone().into_outage()),
        None if have_one_schema(answers) => Ok(()),
        None => Err(Error::new(ErrorKind::Outage, "Cassandra's nodes do not agree on the schema")),
    }
}

fn have_one_schema(answers: &[Answer]) -> bool {
    let schemas: Vec<_> = answers.iter().flatten().map(|node| &node.schema).collect();
    schemas.windows(2).all(|pair| pair[0] == pair[1])
}

/// Fails if `level` needs more replicas than there are, up or down.
pub(super) fn check_level(level: Consistency, replication: &[Replication]) -> Result<(), Error> {
    let is_local = matches!(level, Consistency::LocalOne | Consistency::LocalQuorum);
    let counted = || replication.iter().filter(|it| it.is_local || !is_local);
    let factor: usize = counted().map(|it| it.factor).sum();
    let replicas: usize = counted().map(|it| it.factor.min(it.nodes)).sum();
    let needed = match level {
        Consistency::Two => 2,
        Consistency::Three => 3,
        Consistency::Quorum | Consistency::LocalQuorum => factor / 2 + 1,
        Consistency::EachQuorum => counted().filter(|it| it.factor > 0).map(|it| it.factor / 2 + 1).sum(),
        Consistency::All => factor,
        _ => 1,
    };
    if needed <= replicas {
        return Ok(());
    }
    Err(Error::setup(
        format!("Cannot achieve consistency level {level}: it needs {needed} replicas, and there are {replicas}"),
        "Lower `consistency_level`, or make the keyspace's replication fit the nodes of the datacenter.",
    ))
}

#[cfg(test)]
mod tests {
    use Consistency::*;

    use super::*;

    fn node(release: &str, schema: i32, has_shards: bool) -> Answer {
        Ok(NodeState { release: release.to_owned(), schema: Some(CqlValue::Int(schema)), has_shards })
    }

    fn failing(kind: ErrorKind) -> Answer {
        Err(Error::new(kind, "no answer"))
    }

    #[test]
    fn only_cassandra_itself_gets_an_object_in_one_batch() {
        for (answers, expected) in [
            (vec![node("5.0.6", 1, false), node("4.1.3", 1, false), failing(ErrorKind::Outage)], true),
            (vec![node("3.0.8", 1, true)], false),
            (vec![node("3.0.8", 1, false)], false),
            (vec![node("5.0.6", 1, false), node("5.0.6", 1, true)], false),
            (vec![node("", 1, false)], false),
            (vec![failing(ErrorKind::Outage)], false),
        ] {
            assert_eq!(has_atomic_batches(&answers), expected);
        }
    }

    #[test]
    fn reads_ask_a_quorum_that_every_server_offers() {
        assert_eq!([One, LocalOne, EachQuorum, All].map(for_reads), [Quorum, LocalQuorum, Quorum, All]);
    }

    #[test]
    fn one_node_does_not_speak_for_the_ring() {
        let (up, lagging) = (|| node("5.0", 2, false), || node("5.0", 1, false));
        let (down, refusing) = (|| failing(ErrorKind::Outage), || failing(ErrorKind::Setup));
        for (place, (answers, agreed, in_order)) in [
            ([up(), up()], true, true),
            ([up(), down()], true, false),
            ([up(), lagging()], false, false),
            ([up(), refusing()], false, false),
            ([down(), refusing()], false, false),
            ([down(), down()], false, false),
            ([refusing(), refusing()], true, false),
        ]
        .into_iter()
        .enumerate()
        {
            let expected = if in_order { Ok(()) } else { Err(ErrorKind::Outage) };
            assert_eq!(
                (agree(&answers), all_in_order(&answers).map_err(|it| it.kind())),
                (agreed, expected),
                "{place}"
            );
        }
    }

    #[test]
    fn a_level_is_judged_by_the_replicas_that_exist() {
        // The factor and the nodes of the local datacenter, and of another.
        for (level, local, other, passes) in [
            (Quorum, (3, 3), (0, 0), true),
            (Quorum, (3, 1), (0, 0), false),
            (Three, (1, 3), (1, 3), false),
            (Two, (1, 3), (1, 3), true),
            (LocalOne, (0, 3), (3, 3), false),
            (LocalQuorum, (3, 2), (3, 0), true),
            (EachQuorum, (3, 3), (3, 0), false),
            (EachQuorum, (3, 2), (0, 3), true),
            (All, (3, 2), (0, 0), false),
        ] {
            let replication = [(local, true), (other, false)].map(|((factor, nodes), is_local)| Replication {
                factor,
                nodes,
                is_local,
            });
            assert_eq!(check_level(level, &replication).is_ok(), passes, "{level} {local:?} {other:?}");
        }
    }
}
