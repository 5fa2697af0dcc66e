//! Tells the reconciler that something may have changed. It carries no data: every pass looks for itself.

use tokio::sync::mpsc;

use crate::model::GroupName;

#[derive(Debug)]
pub enum Wake {
    Group(GroupName),
    /// The groups with a VM that waits for something.
    Waiting,
    All,
}

#[derive(Clone)]
pub struct Waker(mpsc::UnboundedSender<Wake>);

impl Waker {
    pub fn channel() -> (Self, mpsc::UnboundedReceiver<Wake>) {
        let (sender, receiver) = mpsc::unbounded_channel();
        (Self(sender), receiver)
    }

    pub fn wake(&self, wake: Wake) {
        // Fails only during shutdown, and the next start looks at everything.
        self.0.send(wake).ok();
    }
}
