//! Remembers the ids of rows that objects share, such as directory entries, and lets one batch at a time fetch each.
//!
//! Neighbouring batches share most of their new rows. If each wrote them, all but one would wait and then conflict.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::SetOnce;
use tokio::time::Instant;

use super::rows::Rows;
use super::wire::Row;

const MOST_BYTES: usize = 16 << 20;
/// Bounds the harm if entries are deleted by hand, as no foreign key would tell that one is gone.
const LIFETIME: Duration = Duration::from_secs(60);
/// Roughly what a reservation takes beside its rows.
const RESERVATION_BYTES: usize = 256;

/// The ids of a reservation's rows once they are committed, or none if it was dropped.
type Outcome = Arc<SetOnce<Option<Vec<i64>>>>;

#[derive(Default)]
pub(super) struct IdCache(Mutex<Option<Generation>>);

/// The cache is emptied all at once, which costs one more lookup for each row still in use.
struct Generation {
    created: Instant,
    keys: Rows,
    tickets: Vec<Ticket>,
    reservations: usize,
}

/// Rows that its holder must find or write. If it is dropped, the next batch that needs them reserves them.
pub(super) struct Reservation<'a> {
    pub(super) rows: Vec<Row<'a>>,
    outcome: Outcome,
}

/// Stands for a row's id.
#[derive(Clone)]
pub(super) struct Ticket {
    outcome: Outcome,
    place: usize,
}

impl IdCache {
    /// A ticket for each row, and a reservation of those that nobody has yet. Fulfil it before awaiting any ticket.
    pub(super) fn reserve<'a>(&self, rows: impl Iterator<Item = Row<'a>>) -> (Reservation<'a>, Vec<Ticket>) {
        let mut slot = self.0.lock();
        let usable = slot.take().filter(|known| known.created.elapsed() < LIFETIME);
        let mut known = usable.unwrap_or_else(Generation::new);
        let mut reservation = Reservation { rows: Vec::new(), outcome: Outcome::default() };
        let tickets = rows.map(|row| known.ticket(row, &mut reservation)).collect();
        known.reservations += usize::from(!reservation.rows.is_empty());
        *slot = Some(known).filter(|known| known.bytes() <= MOST_BYTES);
        (reservation, tickets)
    }
}

impl Generation {
    fn new() -> Self {
        Self { created: Instant::now(), keys: Rows::default(), tickets: Vec::new(), reservations: 0 }
    }

    fn ticket<'a>(&mut self, row: Row<'a>, reservation: &mut Reservation<'a>) -> Ticket {
        let index = self.keys.push_key_of(row);
        if let Some(ticket) = self.tickets.get(index).filter(|ticket| !matches!(ticket.outcome.get(), Some(None))) {
            return ticket.clone();
        }
        let ticket = Ticket { outcome: reservation.outcome.clone(), place: reservation.rows.len() };
        reservation.rows.push(row);
        match self.tickets.get_mut(index) {
            Some(given_up) => *given_up = ticket.clone(),
            None => self.tickets.push(ticket.clone()),
        }
        ticket
    }

    fn bytes(&self) -> usize {
        self.keys.bytes()
            + self.tickets.len() * (size_of::<Ticket>() + size_of::<i64>())
            + self.reservations * RESERVATION_BYTES
    }
}

impl Reservation<'_> {
    /// `ids` are those of committed rows, in the order of `rows`.
    pub(super) fn fulfil(self, ids: Vec<i64>) {
        self.outcome.set(Some(ids)).ok();
    }
}

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        self.outcome.set(None).ok();
    }
}

impl Ticket {
    /// Waits for the row's reservation. `None` if that was dropped.
    pub(super) async fn id(&self) -> Option<i64> {
        self.outcome.wait().await.as_ref()?.get(self.place).copied()
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::super::tables::Table;
    use super::*;

    fn origins(urls: &[&str]) -> Rows {
        let mut rows = Rows::default();
        for url in urls {
            rows.push(Table::Origin, &[url]);
        }
        rows
    }

    #[tokio::test]
    async fn a_row_is_fetched_once_unless_its_claim_is_given_up() {
        let cache = IdCache::default();
        let rows = origins(&["a", "b", "c"]);
        let [a, b, c] = [0, 1, 2].map(|index| rows.get(index));
        let (first, _) = cache.reserve([a, b].into_iter());
        let (second, tickets) = cache.reserve([b, c].into_iter());
        assert_eq!(second.rows, [c]);
        assert_eq!(tickets[0].id().now_or_never(), None);

        first.fulfil(vec![10, 11]);
        drop(second);
        assert_eq!((tickets[0].id().await, tickets[1].id().await), (Some(11), None));
        assert_eq!(cache.reserve([a, c].into_iter()).0.rows, [c]);
    }

    #[tokio::test(start_paused = true)]
    async fn ids_are_forgotten_with_time_and_size() {
        let cache = IdCache::default();
        let fetches = |url: &str| {
            let rows = origins(&[url]);
            let (reservation, _) = cache.reserve(rows.to_vec().into_iter());
            let fetched = !reservation.rows.is_empty();
            reservation.fulfil(vec![1]);
            fetched
        };
        assert!(fetches("a") && !fetches("a"));
        tokio::time::advance(LIFETIME).await;
        assert!(fetches("a") && !fetches("a"));
        assert!(fetches(&"x".repeat(MOST_BYTES)) && fetches("a"));
    }
}
