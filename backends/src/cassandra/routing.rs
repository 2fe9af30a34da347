//! Sends a request over several partitions to a node that holds them all.

use std::sync::Arc;

use scylla::cluster::metadata::Strategy;
use scylla::cluster::{ClusterState, Node, NodeRef};
use scylla::policies::load_balancing::{DefaultPolicy, FallbackPlan, LoadBalancingPolicy, RoutingInfo};
use scylla::routing::Shard;

use super::ring::Replication;
use super::row::Row;

/// `None` leaves the choice to the driver.
pub(super) type Replica = Option<Arc<Node>>;

pub(super) struct Router {
    keyspace: String,
    datacenter: Option<String>,
    /// Token-aware, and within the datacenter.
    pub(super) usual: Arc<dyn LoadBalancingPolicy>,
}

impl Router {
    pub(super) fn new(keyspace: String, datacenter: Option<String>) -> Self {
        let usual = match datacenter.clone() {
            Some(name) => DefaultPolicy::builder().prefer_datacenter(name).build(),
            None => DefaultPolicy::builder().build(),
        };
        Self { keyspace, datacenter, usual }
    }

    /// The first local replica that is up, so that rows of one range of tokens get the same.
    pub(super) fn replica_of(&self, state: &ClusterState, row: &Row) -> Replica {
        let replicas = state.get_token_endpoints(&self.keyspace, row.table.name, row.token());
        replicas.into_iter().map(|(node, _)| node).find(|node| self.is_local(node) && node.is_connected())
    }

    /// The keyspace's replicas in each datacenter, if they are known. Nodes that are down count.
    pub(super) fn replication(&self, state: &ClusterState) -> Option<Vec<Replication>> {
        let nodes = state.get_nodes_info();
        match &state.get_keyspace(&self.keyspace)?.strategy {
            Strategy::SimpleStrategy { replication_factor } => {
                Some(vec![Replication { factor: *replication_factor, nodes: nodes.len(), is_local: true }])
            }
            Strategy::NetworkTopologyStrategy { datacenter_repfactors } => {
                let of_datacenter = |(name, factor): (&String, &usize)| Replication {
                    factor: *factor,
                    nodes: nodes.iter().filter(|node| node.datacenter.as_ref() == Some(name)).count(),
                    is_local: self.datacenter.as_ref().is_none_or(|local| local == name),
                };
                Some(datacenter_repfactors.iter().map(of_datacenter).collect())
            }
            _ => None,
        }
    }

    pub(super) fn starting_at(&self, replica: Replica) -> Option<Arc<dyn LoadBalancingPolicy>> {
        Some(Arc::new(StartingAt { node: replica?, then: self.usual.clone() }))
    }

    pub(super) fn is_local(&self, node: &Node) -> bool {
        self.datacenter.is_none() || node.datacenter == self.datacenter
    }
}

#[derive(Debug)]
struct StartingAt {
    node: Arc<Node>,
    then: Arc<dyn LoadBalancingPolicy>,
}

impl LoadBalancingPolicy for StartingAt {
    fn pick<'a>(&'a self, _: &'a RoutingInfo, _: &'a ClusterState) -> Option<(NodeRef<'a>, Option<Shard>)> {
        Some((&self.node, None))
    }

    fn fallback<'a>(&'a self, request: &'a RoutingInfo, cluster: &'a ClusterState) -> FallbackPlan<'a> {
        self.then.fallback(request, cluster)
    }

    fn name(&self) -> String {
        "StartingAt".to_owned()
    }
}
