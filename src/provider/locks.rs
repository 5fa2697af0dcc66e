//! Locks on what several launches share, such as an image in a store. They span the process, because zones can share a host.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, PoisonError, Weak},
};

use tokio::sync::{OwnedRwLockReadGuard, RwLock};

use super::Result;

/// While it is held, the image is not removed.
pub type ImageInUse = OwnedRwLockReadGuard<()>;

pub fn lock_of(place: &str, thing: &str) -> Arc<RwLock<()>> {
    type ByPlaceAndThing = BTreeMap<(String, String), Weak<RwLock<()>>>;
    static LOCKS: Mutex<ByPlaceAndThing> = Mutex::new(BTreeMap::new());
    let mut locks = LOCKS.lock().unwrap_or_else(PoisonError::into_inner);
    locks.retain(|_, lock| lock.strong_count() > 0);
    let entry = locks.entry((place.into(), thing.into())).or_default();
    let lock = entry.upgrade().unwrap_or_default();
    *entry = Arc::downgrade(&lock);
    lock
}

/// Sees to it that the store has the image. Of many launches at once, one makes the copy.
pub async fn use_image(
    store: &str,
    file: &str,
    is_there: impl Future<Output = Result<bool>>,
    copy: impl Future<Output = Result<()>>,
) -> Result<ImageInUse> {
    let lock = lock_of(store, file);
    let copying = lock_of(store, &format!("{file}/copy"));
    let in_use = lock.read_owned().await;
    let _guard = copying.write().await;
    if !is_there.await? {
        copy.await?;
    }
    Ok(in_use)
}
