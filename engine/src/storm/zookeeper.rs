//! Finds a spout's nodes. ZooKeeper is only read.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use replay_common::{Error, ErrorKind};
use zookeeper_client::{Client, Error as ZkError};

/// Also how long connecting may take.
const SESSION_TIMEOUT: Duration = Duration::from_secs(6);
const REQUESTS_AT_ONCE: usize = 64;

/// The data of each node that ends in `partition_<n>`, one or two levels under `top`, by path. Blocks.
pub(super) fn read(servers: &str, top: &str) -> Result<BTreeMap<String, Vec<u8>>, Error> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.map_err(|error| Error::from_source(ErrorKind::Setup, &error))?;
    let nodes = runtime.block_on(async {
        let connector = Client::connector().with_session_timeout(SESSION_TIMEOUT);
        walk(&connector.connect(servers).await.map_err(classify)?, top).await
    });
    // A look-up of a name may still be under way.
    runtime.shutdown_background();
    nodes
}

async fn walk(client: &Client, top: &str) -> Result<BTreeMap<String, Vec<u8>>, Error> {
    // The server that we reached may be behind its leader.
    client.sync(top).await.map_err(classify)?;
    let leaves_under = async |path: String| {
        // A node with children is a topic, whatever its name ends in.
        children(client, &path).await.map(|below| if below.is_empty() { vec![path] } else { below })
    };
    let first_level = stream::iter(children(client, top).await?);
    let leaves: Vec<String> = first_level.map(leaves_under).buffered(REQUESTS_AT_ONCE).try_concat().await?;
    let with_data = async |path: String| match client.get_data(&path).await {
        Ok((data, _)) => Ok((path, data)),
        Err(error) => Err(classify(error).context(path)),
    };
    let wanted = stream::iter(leaves.into_iter().filter(|path| is_of_a_partition(path)));
    wanted.map(with_data).buffered(REQUESTS_AT_ONCE).try_collect().await
}

async fn children(client: &Client, path: &str) -> Result<Vec<String>, Error> {
    let names = client.list_children(path).await.map_err(classify)?;
    Ok(names.iter().map(|name| format!("{path}/{name}")).collect())
}

fn is_of_a_partition(path: &str) -> bool {
    path.rsplit_once("partition_").is_some_and(|(_, number)| number.parse::<u32>().is_ok())
}

fn classify(error: ZkError) -> Error {
    match error {
        ZkError::NoNode => {
            Error::setup("there is no such node", "Set `root` and `id` to the `zkRoot` and `id` of the spout.")
        }
        ZkError::NoAuth | ZkError::AuthFailed => {
            Error::setup(error.to_string(), "Let `world:anyone` read the spout's nodes: replay does not log in.")
        }
        ZkError::BadArguments(_) => Error::setup(error.to_string(), "Check `zookeeper`, `root` and `id`."),
        _ => Error::new(ErrorKind::Outage, error.to_string()).with_remedy("Check `zookeeper`, and that it is up."),
    }
}
