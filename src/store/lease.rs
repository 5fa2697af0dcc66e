//! How long a leader may go on acting without hearing from the database.

use std::{
    pin::{Pin, pin},
    sync::{Arc, Mutex, OnceLock, PoisonError},
    task::Poll,
    time::{Duration, Instant, SystemTime},
};

use futures_util::future::{BoxFuture, poll_fn};
use tokio_util::sync::CancellationToken;

use super::{Result, Store, StoreError};

/// The next leader waits this long, so two never act at once.
pub(super) const LEASE: Duration = Duration::from_secs(3);
/// A connection can die alone, while the one that holds the lock goes on.
const STATEMENT_LIMIT: Duration = Duration::from_secs(60);

/// By both clocks, because the steady one stands still while the machine sleeps.
#[derive(Clone, Copy)]
pub(super) struct Moment(Instant, SystemTime);

impl Moment {
    pub fn now() -> Self {
        Self(Instant::now(), SystemTime::now())
    }

    fn age(self) -> Duration {
        self.0.elapsed().max(self.1.elapsed().unwrap_or_default())
    }
}

/// Once it has ended, it stays so.
#[derive(Clone)]
pub(super) struct Lease {
    confirmed: Arc<Mutex<Moment>>,
    ended: CancellationToken,
    cause: Arc<OnceLock<String>>,
}

impl Lease {
    pub fn since(asked: Moment) -> Self {
        Self { confirmed: Arc::new(asked.into()), ended: CancellationToken::new(), cause: Arc::default() }
    }

    pub fn time_left(&self) -> Duration {
        LEASE.saturating_sub(self.confirmed.lock().unwrap_or_else(PoisonError::into_inner).age())
    }

    pub fn holds(&self) -> bool {
        if self.time_left().is_zero() {
            self.end(format!("the database has not confirmed its lock for {} s", LEASE.as_secs()));
        }
        self.cause.get().is_none()
    }

    /// The database has confirmed the lock, in answer to a question that was sent at `asked`.
    pub fn renew(&self, asked: Moment) {
        if self.holds() {
            *self.confirmed.lock().unwrap_or_else(PoisonError::into_inner) = asked;
        }
    }

    pub fn end(&self, cause: impl Into<String>) {
        self.cause.get_or_init(|| cause.into());
        self.ended.cancel();
    }

    pub async fn ended(&self) -> StoreError {
        self.ended.cancelled().await;
        let cause = self.cause.get().map_or("", String::as_str);
        StoreError::Unavailable(format!("this nodeherd no longer leads, because {cause}"))
    }

    /// The lease is checked each time that `work` could go on, so also first thing after a freeze.
    async fn fence<T>(&self, mut work: Pin<&mut (impl Future<Output = T> + ?Sized)>) -> T {
        poll_fn(|context| if self.holds() { work.as_mut().poll(context) } else { Poll::Pending }).await
    }

    /// As [`Self::fence`], but it fails once the lease has ended.
    pub async fn within<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let work = pin!(work);
        tokio::select! {
            biased;
            result = self.fence(work) => result,
            error = self.ended() => Err(error),
        }
    }
}

/// A writer that has lost its connection cannot know what it has committed, so it stops leading.
pub(super) async fn guarded<T>(
    lease: Option<&Lease>,
    is_writer: bool,
    work: BoxFuture<'_, Result<T>>,
) -> Result<T> {
    let Some(lease) = lease else { return work.await };
    let limited = async {
        let late = |_| Err(StoreError::connection_lost("a statement got no answer"));
        tokio::time::timeout(STATEMENT_LIMIT, work).await.unwrap_or_else(late)
    };
    let result = Box::pin(lease.within(limited)).await;
    if is_writer && let Err(StoreError::ConnectionLost(cause)) = &result {
        lease.end(format!("the connection is lost: {cause}"));
    }
    result
}

impl Store {
    /// Runs `work` only while this process leads. After that it never ends, and waits to be dropped.
    pub(crate) async fn while_leading<T>(&self, work: Pin<&mut impl Future<Output = T>>) -> T {
        match &self.lease {
            Some(lease) => lease.fence(work).await,
            None => work.await,
        }
    }

    pub(crate) fn is_leading(&self) -> bool {
        self.lease.as_ref().is_none_or(Lease::holds)
    }

    /// With SQLite, that is never.
    pub(crate) async fn leadership_lost(&self) -> StoreError {
        match &self.lease {
            Some(lease) => lease.ended().await,
            None => std::future::pending().await,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn work_that_wakes_after_a_freeze_takes_no_further_step() {
        let Moment(steady, wall) = Moment::now();
        for frozen_since in [Moment(steady - LEASE, wall), Moment(steady, wall - LEASE)] {
            let lease = Lease::since(Moment::now());
            let steps = Cell::new(0);
            let mut work = pin!(poll_fn(|_| {
                steps.set(steps.get() + 1);
                Poll::<()>::Pending
            }));
            lease.fence(work.as_mut()).now_or_never();
            *lease.confirmed.lock().unwrap() = frozen_since;
            // An answer that was on its way during the freeze does not bring the lease back.
            lease.renew(Moment::now());
            lease.fence(work.as_mut()).now_or_never();
            assert_eq!((steps.get(), lease.ended().now_or_never().is_some()), (1, true));
        }
    }
}
