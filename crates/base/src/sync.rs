//! Locking that outlives a panic.

use std::sync::{Mutex, MutexGuard, PoisonError};

pub trait Lock<T> {
    /// Locks even if a holder has panicked: that should cost one call, not all later ones.
    fn locked(&self) -> MutexGuard<'_, T>;
}

impl<T> Lock<T> for Mutex<T> {
    fn locked(&self) -> MutexGuard<'_, T> {
        self.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
