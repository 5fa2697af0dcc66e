//! Those who watch one kind of object in a simulated cluster.

use futures_util::{StreamExt, stream};
use tokio::sync::mpsc;

use crate::cluster::{Change, Changes};

pub(super) struct Watchers<T>(Vec<mpsc::UnboundedSender<Change<T>>>);

impl<T> Default for Watchers<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T: Clone + Send + 'static> Watchers<T> {
    pub fn add(&mut self, all: Vec<T>) -> Changes<T> {
        let (sender, mut receiver) = mpsc::unbounded_channel();
        self.0.push(sender);
        stream::iter([Change::All(all)])
            .chain(stream::poll_fn(move |cx| receiver.poll_recv(cx)))
            .map(Ok)
            .boxed()
    }

    pub fn tell(&mut self, change: &Change<T>) {
        self.0.retain(|watcher| watcher.send(change.clone()).is_ok());
    }
}
