//! The current token of a login, its renewal, and the clients that it goes to.

use std::ffi::{CString, c_char};
use std::sync::{Arc, Weak};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use parking_lot::Mutex;
use rdkafka::bindings::rd_kafka_oauthbearer_set_token;
use rdkafka::types::{RDKafka, RDKafkaRespErr};
use replay_common::{Error, ErrorKind, Outages};

use super::Login;
use super::endpoint::{Endpoint, Token};

/// The wall clock is read this often. Tokens expire by it, also while the machine sleeps.
const TICK: Duration = Duration::from_millis(100);
const SHORTEST_RENEWAL: Duration = Duration::from_secs(1);
/// How old a token must be before the brokers' refusal of it brings a new one.
const RENEWAL_IF_REFUSED: Duration = Duration::from_secs(5);
const CHECK_SERVER: &str = "Check `sasl.oauthbearer.token.endpoint.url`, and that the token server is up.";

/// Clients with the same login share tokens: a link makes many clients, and token servers have rate limits.
static SHARED: Mutex<Vec<Weak<Tokens>>> = Mutex::new(Vec::new());

pub(crate) struct Tokens {
    login: Login,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// With the time at which it came.
    token: Option<(Token, SystemTime)>,
    was_renewed: bool,
    was_refused: bool,
    /// Why the latest request failed.
    failure: Option<Error>,
    clients: Vec<Handle>,
}

impl State {
    fn valid_token(&self) -> Option<&Token> {
        self.token.as_ref().map(|(token, _)| token).filter(|token| SystemTime::now() < token.expires)
    }

    /// Renews at half its lifetime: that leaves time for a token server's outage, and precedes re-authentication.
    fn is_due(&self) -> bool {
        let Some((token, came)) = &self.token else { return true };
        let half = (token.expires.duration_since(*came).unwrap_or_default() / 2).max(SHORTEST_RENEWAL);
        let wait = if self.was_refused { half.min(RENEWAL_IF_REFUSED) } else { half };
        came.elapsed().map_or(true, |age| age >= wait)
    }

    /// Only the first token's refusal shows a wrong set-up, and only early in its life. Towards a token's end the
    /// sessions get so short that brokers refuse to renew them, and a refusal may be heard long after it came.
    fn has_fresh_first_token(&self) -> bool {
        !self.was_renewed && !self.is_due()
    }
}

impl Tokens {
    /// Those of this login, which are renewed for as long as anyone keeps them.
    pub(crate) fn shared(login: Login) -> Result<Arc<Self>, Error> {
        let mut shared = SHARED.lock();
        shared.retain(|tokens| tokens.strong_count() > 0);
        if let Some(tokens) = shared.iter().filter_map(Weak::upgrade).find(|tokens| tokens.login == login) {
            return Ok(tokens);
        }
        let endpoint = Endpoint::new(login.clone())?;
        let tokens = Arc::new(Self { login, state: Mutex::default() });
        let weak = Arc::downgrade(&tokens);
        std::thread::Builder::new()
            .name("kafka-tokens".into())
            .spawn(move || renew(&weak, &endpoint))
            .map_err(|error| Error::from_source(ErrorKind::Outage, &error))?;
        shared.push(Arc::downgrade(&tokens));
        Ok(tokens)
    }

    /// Gives the client the current token, and each later one.
    ///
    /// # Safety
    ///
    /// The client must outlive the subscription.
    #[allow(unsafe_code)]
    pub(crate) unsafe fn subscribe(self: Arc<Self>, client: *mut RDKafka) -> Subscription {
        let client = Handle(client);
        let mut state = self.state.lock();
        if let Some(token) = state.valid_token() {
            client.set_token(token, &self.login.extensions);
        }
        state.clients.push(client);
        drop(state);
        Subscription { tokens: self, client }
    }

    /// Why there is no valid token, if there is none.
    pub(crate) fn problem(&self) -> Option<Error> {
        let state = self.state.lock();
        let server = self.login.endpoint.origin().ascii_serialization();
        let silent = || Error::new(ErrorKind::Outage, format!("the token server at {server} has not answered yet"));
        let error = state.valid_token().is_none().then(|| state.failure.clone().unwrap_or_else(silent))?;
        let error = error.context("no token for Kafka");
        Some(if error.remedy().is_some() { error } else { error.with_remedy(CHECK_SERVER) })
    }

    /// Notes that a broker refused a token, and tells whether the set-up is at fault.
    pub(crate) fn refused(&self) -> bool {
        let mut state = self.state.lock();
        let is_setup = state.has_fresh_first_token();
        state.was_refused = !is_setup;
        is_setup
    }

    fn hand_out(&self, token: Token) {
        let mut state = self.state.lock();
        state.clients.iter().for_each(|client| client.set_token(&token, &self.login.extensions));
        state.was_renewed = state.token.replace((token, SystemTime::now())).is_some();
        (state.failure, state.was_refused) = (None, false);
    }
}

fn renew(tokens: &Weak<Tokens>, endpoint: &Endpoint) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    // Only for its pauses and its log lines: the outage that counts is Kafka's, once the token has expired.
    let mut backoff = Outages::default().backoff("Kafka's token server");
    let mut pause = Duration::ZERO;
    loop {
        std::thread::sleep(std::mem::replace(&mut pause, TICK));
        let Some(tokens) = tokens.upgrade() else { return };
        if !tokens.state.lock().is_due() {
            continue;
        }
        let has_served = tokens.state.lock().token.is_some();
        let fetched = match &runtime {
            Ok(runtime) => runtime.block_on(endpoint.fetch(has_served)),
            Err(error) => Err(Error::from_source(ErrorKind::Setup, error)),
        };
        match fetched {
            Ok(token) => {
                tracing::debug!("got a new token for Kafka");
                backoff.succeeded();
                tokens.hand_out(token);
            }
            Err(error) => {
                // The run is about to end, and a server may lock out a client that keeps trying.
                let is_final = error.kind() == ErrorKind::Setup && !has_served;
                pause = if is_final { Duration::from_secs(30) } else { backoff.failed(&error) };
                tokens.state.lock().failure = Some(error);
            }
        }
    }
}

/// Ends the supply of tokens to its client when dropped.
pub(crate) struct Subscription {
    tokens: Arc<Tokens>,
    client: Handle,
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.tokens.state.lock().clients.retain(|client| *client != self.client);
    }
}

/// A subscribed client. It is used only under the state's lock, which its subscription takes to end.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Handle(*mut RDKafka);

// SAFETY: librdkafka's clients may be called from any thread.
#[allow(unsafe_code)]
unsafe impl Send for Handle {}
// SAFETY: as above.
#[allow(unsafe_code)]
unsafe impl Sync for Handle {}

impl Handle {
    fn set_token(self, token: &Token, extensions: &[CString]) {
        let expires = token.expires.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as i64;
        let mut extensions: Vec<*const c_char> = extensions.iter().map(|word| word.as_ptr()).collect();
        // Never shown, as it may quote the token.
        let mut complaint: [c_char; 1] = [0];
        // SAFETY: the client is alive while it is subscribed. The texts end in NUL, and librdkafka copies them.
        #[allow(unsafe_code)]
        let code = unsafe {
            rd_kafka_oauthbearer_set_token(
                self.0,
                token.value.as_ptr(),
                expires,
                c"replay".as_ptr(), // a name for librdkafka's own log
                extensions.as_mut_ptr(),
                extensions.len(),
                complaint.as_mut_ptr(),
                complaint.len(),
            )
        };
        if code != RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR {
            tracing::warn!("librdkafka does not take the new token: {code:?}");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// With a token that lasts an hour.
    fn aged(seconds: u64) -> State {
        let came = SystemTime::now() - Duration::from_secs(seconds);
        let token = Token { value: CString::default(), expires: came + Duration::from_secs(3600) };
        State { token: Some((token, came)), ..State::default() }
    }

    #[test]
    fn a_token_is_renewed_half_way_or_soon_after_a_refusal() {
        let refused = State { was_refused: true, ..aged(10) };
        assert_eq!([State::default(), aged(10), aged(1801), refused].map(|it| it.is_due()), [true, false, true, true]);
    }

    #[test]
    fn only_a_fresh_first_token_can_show_a_wrong_set_up() {
        assert!(aged(10).has_fresh_first_token());
        for state in [State::default(), aged(3599), aged(3601), State { was_renewed: true, ..aged(10) }] {
            assert!(!state.has_fresh_first_token());
        }
    }
}
