//! A value that threads can wait on.

use std::time::Duration;

use parking_lot::{Condvar, Mutex, MutexGuard};

#[derive(Default)]
pub(super) struct Watched<T> {
    value: Mutex<T>,
    changed: Condvar,
}

impl<T> Watched<T> {
    pub(super) fn lock(&self) -> MutexGuard<'_, T> {
        self.value.lock()
    }

    pub(super) fn update(&self, change: impl FnOnce(&mut T)) {
        change(&mut self.lock());
        self.changed.notify_all();
    }

    /// Returns once `ready` holds, or time is up.
    pub(super) fn wait(&self, timeout: Duration, ready: impl Fn(&T) -> bool) -> MutexGuard<'_, T> {
        let mut value = self.lock();
        self.changed.wait_while_for(&mut value, |value| !ready(value), timeout);
        value
    }
}
