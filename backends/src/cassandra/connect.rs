//! Opens the session: TLS, login, and the local datacenter.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use openssl::ssl::SslVerifyMode;
use replay_common::tls::{self, TlsBuilder};
use replay_common::{Error, ErrorKind};
use scylla::client::execution_profile::ExecutionProfile;
use scylla::client::session::{OpenSsl010Config, Session};
use scylla::client::session_builder::SessionBuilder;
use scylla::policies::timestamp_generator::MonotonicTimestampGenerator;
use scylla::statement::SerialConsistency;
use secrecy::ExposeSecret;

use super::cluster::Cluster;
use super::config::{Config, Tls};
use super::errors;
use super::routing::Router;

/// OpenSSL's `X509_V_ERR_IP_ADDRESS_MISMATCH`.
const ADDRESS_NOT_IN_CERTIFICATE: i32 = 64;
/// A frozen node keeps its connections open. Once one fails its heartbeat, its requests move to the other nodes.
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(2);
/// A heartbeat queues behind the requests, so this must allow for a slow link.
const HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) struct Connector {
    config: Config,
    tls: Option<OpenSsl010Config>,
}

impl Connector {
    pub(super) fn new(config: &Config) -> Result<Self, Error> {
        Ok(Self { config: config.clone(), tls: config.extras.tls.as_ref().map(tls_context).transpose()? })
    }

    pub(super) async fn connect(&self) -> Result<Cluster, Error> {
        let connected = async {
            let session = self.session().await?;
            let router = Router::new(self.config.keyspace.clone(), self.local_datacenter(&session).await?);
            let profile = ExecutionProfile::builder()
                .consistency(self.config.consistency)
                // The level of swh.storage's loaders, which race with us for `next_visit_id`.
                .serial_consistency(Some(SerialConsistency::Serial))
                .load_balancing_policy(router.usual.clone());
            session.get_default_execution_profile_handle().clone().map_to_another_profile(profile.build());
            Cluster::new(session, router, &self.config).await
        };
        connected.await.map_err(|error| error.context(format!("cannot open Cassandra's {}", self.config)))
    }

    async fn session(&self) -> Result<Session, Error> {
        let mut builder = SessionBuilder::new()
            .known_nodes(&self.config.contact_points)
            .tls_context(self.tls.clone())
            .keyspaces_to_fetch([&self.config.keyspace])
            .fetch_full_schema_metadata(false)
            .keepalive_interval(HEARTBEAT_INTERVAL)
            .keepalive_timeout(HEARTBEAT_TIMEOUT)
            // With our own clock, a write that arrives late cannot undo the one that we sent after it.
            .timestamp_generator(Arc::new(MonotonicTimestampGenerator::new()));
        if let Some(login) = &self.config.login {
            builder = builder.user(&login.username, login.password.expose_secret());
        }
        builder.build().await.map_err(errors::in_connecting)
    }

    async fn local_datacenter(&self, session: &Session) -> Result<Option<String>, Error> {
        let resolved = join_all(self.config.contact_points.iter().map(tokio::net::lookup_host)).await;
        let contacts = resolved.into_iter().flatten().flatten();
        let state = session.get_cluster_state();
        let nodes = state.get_nodes_info();
        let all = nodes.iter().filter_map(|node| node.datacenter.as_deref()).collect();
        let contacted = contacts
            .filter_map(|contact| nodes.iter().find(|node| node.address.ip() == contact.ip()))
            .find_map(|node| node.datacenter.as_deref());
        choose_datacenter(self.config.extras.local_datacenter.as_deref(), contacted, &all)
    }
}

/// The configured one, else that of the first contact point, as `swh storage replay` has it.
fn choose_datacenter(
    configured: Option<&str>,
    contacted: Option<&str>,
    all: &BTreeSet<&str>,
) -> Result<Option<String>, Error> {
    let names = Vec::from_iter(all.iter().copied()).join(", ");
    match configured.or(contacted) {
        // The driver goes on with made-up nodes when it cannot read the real ones.
        _ if all.is_empty() => Err(Error::new(ErrorKind::Outage, "the cluster did not list its nodes")),
        Some(name) if !all.contains(name) => Err(Error::setup(
            format!("the cluster has no datacenter `{name}`"),
            format!("Set `replayer.cassandra.local_datacenter` to one of: {names}"),
        )),
        None if all.len() > 1 => {
            tracing::warn!("writing through all of {names}; choose one with `replayer.cassandra.local_datacenter`");
            Ok(None)
        }
        name => Ok(name.map(str::to_owned)),
    }
}

fn tls_context(config: &Tls) -> Result<OpenSsl010Config, Error> {
    let bundle = config.ca_file.clone().or_else(tls::system_bundle).ok_or_else(|| {
        Error::setup("this system has no bundle of TLS authorities", "Set `replayer.cassandra.tls.ca_file`.")
    })?;
    let mut builder = TlsBuilder::new()?;
    if bundle.is_dir() {
        builder.trust_certificates(tls::certificates(&bundle)?)?
    } else {
        builder.trust(&bundle)?
    }
    if let Some((chain, key)) = config.certificate.as_ref().map(tls::ClientCertificate::load).transpose()? {
        builder.identify(chain, &key)?;
    }
    let mut builder = builder.into_openssl();
    if !config.check_address {
        builder.set_verify_callback(SslVerifyMode::PEER, |passed, check| {
            passed || check.error().as_raw() == ADDRESS_NOT_IN_CERTIFICATE
        });
    }
    Ok(OpenSsl010Config::new(builder))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_datacenter_is_the_configured_or_the_contacted_one() {
        for (configured, contacted, all, expected) in [
            (Some("west"), Some("east"), &["east", "west"][..], Ok(Some("west"))),
            (None, Some("east"), &["east", "west"], Ok(Some("east"))),
            (None, None, &["east", "west"], Ok(None)),
            (Some("north"), Some("east"), &["east"], Err(ErrorKind::Setup)),
            (Some("north"), None, &[], Err(ErrorKind::Outage)),
        ] {
            let chosen = choose_datacenter(configured, contacted, &all.iter().copied().collect());
            assert_eq!(chosen.as_ref().map(Option::as_deref).map_err(Error::kind), expected);
        }
    }
}
