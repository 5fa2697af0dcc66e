//! Decides from the seed which task goes on next, so that a run of the real loops can be replayed.
//!
//! All tasks share one thread and tokio's paused clock. Before a task touches the database or the world, it waits for a
//! [`moment`]. One is granted only when every task is waiting, so SQLite's own thread cannot change the order.

use std::{cell::RefCell, sync::mpsc, time::Duration};

use rand::{RngExt, SeedableRng, rngs::SmallRng};
use tokio::{sync::oneshot, task};

struct Scheduler {
    rng: SmallRng,
    waiting: Vec<((task::Id, &'static str), oneshot::Sender<u64>)>,
    /// The task that plays the users and the faults. It always goes first, so what it does at one time is atomic.
    director: task::Id,
    has_open_transaction: bool,
    /// The share of transactions that have to wait for the disk.
    slow_disk: f64,
}

thread_local! {
    static SCHEDULER: RefCell<Option<Scheduler>> = const { RefCell::new(None) };
}

fn with<T>(change: impl FnOnce(&mut Scheduler) -> T) -> Option<T> {
    SCHEDULER.with_borrow_mut(|scheduler| scheduler.as_mut().map(change))
}

pub fn is_running() -> bool {
    with(|_| ()).is_some()
}

pub(super) fn set_slow_disk(share: f64) {
    with(|scheduler| scheduler.slow_disk = share);
}

/// Tells whether the `director` ended without a panic.
pub(super) fn run(seed: u64, director: impl Future<Output = ()> + Send + 'static) -> bool {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    let runtime = builder.enable_time().start_paused(true).on_thread_park(grant_a_moment).build().unwrap();
    let (rng, director) = (SmallRng::seed_from_u64(seed), runtime.spawn(director));
    SCHEDULER.set(Some(Scheduler {
        rng,
        waiting: Vec::new(),
        director: director.id(),
        has_open_transaction: false,
        slow_disk: 0.0,
    }));
    let ended_well = runtime.block_on(director).is_ok();
    drop(runtime);
    SCHEDULER.set(None);
    ended_well
}

fn grant_a_moment() {
    let granted = with(|Scheduler { rng, waiting, director, has_open_transaction, .. }| {
        waiting.retain(|(_, waiter)| !waiter.is_closed());
        if *has_open_transaction || waiting.is_empty() {
            return None;
        }
        // tokio wakes the receivers of a channel in random order.
        waiting.sort_by_key(|(who, _)| *who);
        let first = waiting.iter().position(|((task, _), _)| task == director);
        let index = first.unwrap_or_else(|| rng.random_range(0..waiting.len()));
        Some((waiting.remove(index).1, rng.random()))
    });
    if let Some((waiter, seed)) = granted.flatten() {
        waiter.send(seed).ok();
    }
}

/// Takes no virtual time, and gives the dice for what happens then. `purpose` tells the waits of one task apart.
pub(super) async fn moment(purpose: &'static str) -> SmallRng {
    let (grant, granted) = oneshot::channel();
    with(|scheduler| scheduler.waiting.push(((task::id(), purpose), grant)));
    SmallRng::seed_from_u64(granted.await.unwrap())
}

pub(super) async fn wait(milliseconds: u64, purpose: &'static str) {
    tokio::time::sleep(Duration::from_millis(milliseconds)).await;
    moment(purpose).await;
}

/// While it lives, no other task goes on and the clock stands still.
pub struct Turn {
    _holds_clock: mpsc::Sender<()>,
}

/// For a transaction. Outside a simulation there is none to wait for.
pub async fn turn() -> Option<Turn> {
    let slow_disk =
        with(|scheduler| if scheduler.director == task::id() { 0.0 } else { scheduler.slow_disk })?;
    let mut dice = moment("database").await;
    if dice.random_bool(slow_disk) {
        wait(dice.random_range(1..2000), "database").await;
    }
    with(|scheduler| scheduler.has_open_transaction = true);
    // tokio does not advance a paused clock while a blocking task runs.
    let (holds_clock, released) = mpsc::channel();
    task::spawn_blocking(move || released.recv());
    Some(Turn { _holds_clock: holds_clock })
}

impl Drop for Turn {
    fn drop(&mut self) {
        with(|scheduler| scheduler.has_open_transaction = false);
    }
}
