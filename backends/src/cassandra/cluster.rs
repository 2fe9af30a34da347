//! A session with its prepared statements. Every request goes through here, so their number is bounded.

use std::sync::Arc;
use std::time::Duration;

use futures::TryStreamExt;
use futures::future::join_all;
use futures::stream::FuturesUnordered;
use replay_common::Error;
use replay_common::retry::{at_once, retry};
use scylla::client::session::Session;
use scylla::cluster::Node;
use scylla::deserialize::row::DeserializeRow;
use scylla::errors::ExecutionError;
use scylla::policies::load_balancing::{NodeIdentifier, SingleTargetLoadBalancingPolicy};
use scylla::response::query_result::{QueryResult, QueryRowsResult};
use scylla::response::{PagingState, PagingStateResponse};
use scylla::serialize::row::SerializeRow;
use scylla::statement::batch::{Batch, BatchStatement, BatchType};
use scylla::statement::prepared::PreparedStatement;
use scylla::statement::{Consistency, Statement};
use scylla::value::CqlValue;
use tokio::sync::Semaphore;

use super::config::Config;
use super::errors;
use super::packing::{self, Mutation};
use super::queries::Query;
use super::ring::{self, Answer, NodeState};
use super::routing::{Replica, Router};
use super::row::Row;
use super::statements::{CounterStatements, OnDemand, OpenWeek, Statements, prepare, prepare_for_all};
use super::tables::{Table, qualified};

/// A write that times out is sent again. A huge directory takes thousands, so on a busy node one nearly always would.
const RESENDS: usize = 3;
const NODE_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) struct Cluster {
    session: Session,
    router: Router,
    pub(super) keyspace: String,
    pub(super) inserts: Statements,
    pub(super) selects: Statements,
    pub(super) counter: CounterStatements,
    pub(super) open_week: OpenWeek,
    on_demand: OnDemand,
    pub(super) consistency: Consistency,
    has_atomic_batches: bool,
    /// Bounds the requests in flight, as an overloaded node does not push back: it only gets slow.
    slots: Semaphore,
    max_requests: usize,
}

impl Cluster {
    pub(super) async fn new(session: Session, router: Router, config: &Config) -> Result<Self, Error> {
        let keyspace = config.keyspace.clone();
        let (inserts, selects, counter) = futures::try_join!(
            prepare_for_all(&session, &keyspace, Table::insert),
            prepare_for_all(&session, &keyspace, Table::select),
            CounterStatements::prepare(&session, &keyspace),
        )?;
        let max_requests = config.extras.max_requests();
        let (open_week, slots) = (OpenWeek::default(), Semaphore::new(max_requests));
        let mut cluster = Self {
            session,
            router,
            keyspace,
            inserts,
            selects,
            counter,
            open_week,
            on_demand: OnDemand::default(),
            consistency: config.consistency,
            has_atomic_batches: false,
            slots,
            max_requests,
        };
        cluster.has_atomic_batches = ring::has_atomic_batches(&cluster.ask_each_node().await);
        Ok(cluster)
    }

    /// Whether an object's members may go in one batch with its last row. With several replicas they may not: if the
    /// batch reached only one, a lookup would repair the last row alone, and the members would stay behind.
    pub(super) fn joins_rows(&self) -> bool {
        let replication = self.router.replication(&self.session.get_cluster_state()).unwrap_or_default();
        self.has_atomic_batches && replication.iter().map(|it| it.factor).sum::<usize>() == 1
    }

    /// Asks each node of the local datacenter about itself.
    pub(super) async fn ask_each_node(&self) -> Vec<Answer> {
        let state = self.session.get_cluster_state();
        let nodes = state.get_nodes_info().iter().filter(|node| self.router.is_local(node));
        let ask = async |node: &Arc<Node>| {
            self.ask_node(node).await.map_err(|error| error.context(format!("Cassandra's node {}", node.address)))
        };
        join_all(nodes.map(ask)).await
    }

    async fn ask_node(&self, node: &Arc<Node>) -> Answer {
        let mut select = Statement::new("SELECT release_version, schema_version FROM system.local WHERE key = 'local'");
        let only_that_node = SingleTargetLoadBalancingPolicy::new(NodeIdentifier::Node(node.clone()), None);
        select.set_load_balancing_policy(Some(only_that_node));
        select.set_consistency(Consistency::One);
        select.set_request_timeout(Some(NODE_TIMEOUT));
        let reply = self.session.query_unpaged(select, ()).await.map_err(|error| errors::in_request(&error))?;
        let reply = reply.into_rows_result().map_err(errors::in_reply)?;
        let (release, schema) = rows::<(Option<String>, Option<CqlValue>)>(&reply)?.pop().unwrap_or_default();
        Ok(NodeState { release: release.unwrap_or_default(), schema, has_shards: node.sharder().is_some() })
    }

    /// Fails if the keyspace could not meet our consistency levels even with every node up.
    pub(super) fn check_replication(&self) -> Result<(), Error> {
        let Some(replication) = self.router.replication(&self.session.get_cluster_state()) else { return Ok(()) };
        let mut levels = [self.consistency, ring::for_reads(self.consistency)].into_iter();
        let checked = levels.try_for_each(|level| ring::check_level(level, &replication));
        checked.map_err(|error| error.context(format!("Cassandra's keyspace {}", self.keyspace)))
    }

    pub(super) async fn prepare(&self, cql: String) -> Result<PreparedStatement, Error> {
        prepare(&self.session, cql).await
    }

    pub(super) async fn statement(&self, query: Query, table: &'static Table) -> Result<PreparedStatement, Error> {
        let mut prepared = self.on_demand.0.lock().await;
        if let Some(statement) = prepared.get(&(table.name, query)) {
            return Ok(statement.clone());
        }
        let statement = self.prepare(query.cql(table, &qualified(&self.keyspace, table.name))).await?;
        prepared.insert((table.name, query), statement.clone());
        Ok(statement)
    }

    pub(super) fn replica_of(&self, row: &Row) -> Replica {
        self.router.replica_of(&self.session.get_cluster_state(), row)
    }

    pub(super) async fn execute(
        &self,
        statement: &PreparedStatement,
        values: impl SerializeRow,
    ) -> Result<QueryResult, Error> {
        let _slot = self.slots.acquire().await;
        self.session.execute_unpaged(statement, values).await.map_err(|error| self.failure(statement, &error))
    }

    pub(super) async fn read(
        &self,
        statement: &PreparedStatement,
        values: impl SerializeRow,
        replica: Replica,
    ) -> Result<QueryRowsResult, Error> {
        self.execute(&self.as_read(statement, replica), values).await?.into_rows_result().map_err(errors::in_reply)
    }

    /// Reads up to `rows` rows.
    pub(super) async fn read_page(
        &self,
        statement: &PreparedStatement,
        values: &Row,
        replica: Replica,
        rows: u16,
        from: PagingState,
    ) -> Result<(QueryRowsResult, PagingStateResponse), Error> {
        let mut statement = self.as_read(statement, replica);
        statement.set_page_size(rows.max(1).into());
        let _slot = self.slots.acquire().await;
        let reply = self.session.execute_single_page(&statement, values, from).await;
        let (reply, next) = reply.map_err(|error| self.failure(&statement, &error))?;
        Ok((reply.into_rows_result().map_err(errors::in_reply)?, next))
    }

    fn as_read(&self, statement: &PreparedStatement, replica: Replica) -> PreparedStatement {
        let mut statement = statement.clone();
        statement.set_consistency(ring::for_reads(self.consistency));
        statement.set_load_balancing_policy(self.router.starting_at(replica));
        statement
    }

    /// Returns once all are acknowledged. They are sent in no order, with `timestamp` or else the present time.
    pub(super) async fn write(
        &self,
        inserts: &Statements,
        mutations: &mut (dyn Iterator<Item = Mutation> + Send),
        level: Consistency,
        timestamp: Option<i64>,
    ) -> Result<(), Error> {
        let routed = mutations.map(|rows| (rows.first().and_then(|row| self.replica_of(row)), rows));
        let batches = packing::batches(routed);
        let mut writes = batches.map(|(replica, rows)| {
            let statements = rows.iter().map(|row| inserts.of(row.table)).collect();
            self.write_batch(statements, replica, rows, level, timestamp)
        });
        self.run_all(&mut writes).await?;
        Ok(())
    }

    /// Sends each statement with its row, all in one request.
    pub(super) async fn write_batch(
        &self,
        statements: Vec<&PreparedStatement>,
        replica: Replica,
        rows: Vec<Row>,
        level: Consistency,
        timestamp: Option<i64>,
    ) -> Result<(), Error> {
        let Some(last) = statements.last().copied() else { return Ok(()) };
        let _slot = self.slots.acquire().await;
        let statements = statements.into_iter().cloned().map(BatchStatement::from).collect();
        let mut batch = Batch::new_with_statements(BatchType::Unlogged, statements);
        batch.set_is_idempotent(true);
        batch.set_consistency(level);
        batch.set_timestamp(timestamp);
        batch.set_load_balancing_policy(self.router.starting_at(replica));
        let reply = retry(at_once(RESENDS, errors::is_write_timeout), || self.session.batch(&batch, &rows)).await;
        reply.map(drop).map_err(|error| self.failure(last, &error))
    }

    /// Sends each statement with its row, to a quorum. All take effect in the end, or none.
    pub(super) async fn write_logged(&self, statements: Vec<PreparedStatement>, rows: Vec<Row>) -> Result<(), Error> {
        let Some(first) = statements.first().cloned() else { return Ok(()) };
        let _slot = self.slots.acquire().await;
        let statements = statements.into_iter().map(BatchStatement::from).collect();
        let mut batch = Batch::new_with_statements(BatchType::Logged, statements);
        batch.set_is_idempotent(true);
        batch.set_consistency(ring::at_least_quorum(self.consistency));
        self.session.batch(&batch, &rows).await.map(drop).map_err(|error| self.failure(&first, &error))
    }

    /// Runs the tasks, making each only when there is room for it, until one fails. Results come in no order.
    pub(super) async fn run_all<T, F: Future<Output = Result<T, Error>>>(
        &self,
        tasks: &mut (dyn Iterator<Item = F> + Send),
    ) -> Result<Vec<T>, Error> {
        let mut running = FuturesUnordered::new();
        let mut results = Vec::new();
        loop {
            running.extend(tasks.take(self.max_requests - running.len()));
            match running.try_next().await? {
                Some(result) => results.push(result),
                None => return Ok(results),
            }
        }
    }

    fn failure(&self, statement: &PreparedStatement, error: &ExecutionError) -> Error {
        let table = statement.get_table_name().map(|table| format!(", table {table}")).unwrap_or_default();
        errors::in_request(error).context(format!("Cassandra's keyspace {}{table}", self.keyspace))
    }
}

/// The rows of a reply, each as a `T`.
pub(super) fn rows<'a, T: DeserializeRow<'a, 'a>>(reply: &'a QueryRowsResult) -> Result<Vec<T>, Error> {
    reply.rows().map_err(errors::in_reply)?.collect::<Result<_, _>>().map_err(errors::in_reply)
}
