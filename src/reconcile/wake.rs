//! Tells the reconciler that something may have changed. It carries no data: every pass looks for itself.

use tokio::sync::{mpsc, watch};

use crate::model::GroupName;

#[derive(Debug)]
pub enum Wake {
    Group(GroupName),
    /// The groups with a VM that waits for something.
    Waiting,
    All,
}

#[derive(Clone)]
pub struct Waker {
    wakes: mpsc::UnboundedSender<Wake>,
    room: watch::Sender<()>,
    images: watch::Sender<()>,
}

impl Waker {
    pub fn channel() -> (Self, mpsc::UnboundedReceiver<Wake>) {
        let (sender, receiver) = mpsc::unbounded_channel();
        (Self { wakes: sender, room: watch::Sender::new(()), images: watch::Sender::new(()) }, receiver)
    }

    pub fn wake(&self, wake: Wake) {
        // Fails only during shutdown, and the next start looks at everything.
        self.wakes.send(wake).ok();
    }

    /// Wakes the groups that wait for room in a zone, an address or the policy's totals.
    pub(crate) fn note_room(&self) {
        self.room.send_replace(());
    }

    pub(crate) fn watch_room(&self) -> watch::Receiver<()> {
        self.room.subscribe()
    }

    /// A download has been asked for, or an image may have been copied or have become unused.
    pub(crate) fn note_images(&self) {
        self.images.send_replace(());
    }

    pub(crate) fn watch_images(&self) -> watch::Receiver<()> {
        self.images.subscribe()
    }
}
