//! Creates librdkafka clients, and keeps each supplied with the token that it logs in with.

use std::ops::Deref;

use rdkafka::ClientContext;
use rdkafka::admin::AdminClient;
use rdkafka::config::FromClientConfigAndContext;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::producer::{BaseProducer, FutureProducer, Producer, ProducerContext, ThreadedProducer};
use rdkafka::types::RDKafka;
use replay_common::Error;

use crate::oidc::{Login, Subscription, Tokens};
use crate::{Observed, Observer, Properties, client_error};

/// A consumer, a producer or an admin client. It stays logged in whether or not it is polled.
pub struct Client<T> {
    /// Declared first, so that it is dropped while the client still exists.
    _subscription: Option<Subscription>,
    inner: T,
}

impl<T: sealed::Native> Client<T> {
    /// Starts to connect, in the background.
    pub fn new<C: Observed>(properties: &Properties, context: C) -> Result<Self, Error>
    where
        T: FromClientConfigAndContext<C>,
    {
        let login = Login::read(|name| properties.get(name)).map_err(|(name, problem)| {
            Error::setup(format!("`{name}`: {problem}"), "Correct the librdkafka settings in the config.")
        })?;
        let tokens = login.map(Tokens::shared).transpose()?;
        if let Some(tokens) = &tokens {
            context.observer().watch(tokens.clone());
        }
        #[allow(clippy::disallowed_methods)]
        let inner: T = properties.client_config().create_with_context(context).map_err(|it| client_error(&it))?;
        // SAFETY: `inner` owns the handle, is never given away, and is dropped after the subscription.
        #[allow(unsafe_code)]
        let subscription = tokens.map(|tokens| unsafe { tokens.subscribe(inner.handle()) });
        Ok(Self { _subscription: subscription, inner })
    }
}

/// A consumer that never joins `group`, never commits by itself, and never resets an offset.
pub fn standalone_consumer(properties: &Properties, group: &str) -> Result<Client<BaseConsumer<Observer>>, Error> {
    let mut properties = properties.clone();
    properties.remove("group.instance.id");
    properties.remove("topic.auto.offset.reset");
    properties.set("group.id", group);
    properties.set("enable.auto.commit", false);
    properties.set("auto.offset.reset", "error");
    Client::new(&properties, Observer::default())
}

impl<T> Deref for Client<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.inner
    }
}

mod sealed {
    /// The handle lasts as long as its owner.
    pub trait Native {
        fn handle(&self) -> *mut super::RDKafka;
    }
}

impl<C: ConsumerContext> sealed::Native for BaseConsumer<C> {
    fn handle(&self) -> *mut RDKafka {
        self.client().native_ptr()
    }
}

impl<C: ProducerContext> sealed::Native for BaseProducer<C> {
    fn handle(&self) -> *mut RDKafka {
        self.client().native_ptr()
    }
}

impl<C: ProducerContext + 'static> sealed::Native for ThreadedProducer<C> {
    fn handle(&self) -> *mut RDKafka {
        self.client().native_ptr()
    }
}

impl<C: ClientContext + 'static> sealed::Native for FutureProducer<C> {
    fn handle(&self) -> *mut RDKafka {
        self.client().native_ptr()
    }
}

impl<C: ClientContext> sealed::Native for AdminClient<C> {
    fn handle(&self) -> *mut RDKafka {
        self.inner().native_ptr()
    }
}
