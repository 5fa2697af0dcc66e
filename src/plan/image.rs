//! Holds a launch back until nodeherd has fetched its image.

use super::{
    pass::Pass,
    placement::{Obstacle, obstacle},
};
use crate::model::{FailedDownload, ImageBuild, NamedImage, Vm, Wait, WaitReason};

impl Pass<'_> {
    /// The build that the image is pinned to. Without one, a download is asked for.
    pub(super) fn await_image(&mut self, vm: &Vm, image: &NamedImage) -> Result<ImageBuild, Obstacle> {
        let record = self.fleet.images.get(&image.key()).cloned().unwrap_or_default();
        if let Some(pin) = record.pin_for(image) {
            return Ok(pin.build.clone());
        }
        let name = &image.name;
        if let (None, Some(FailedDownload { cause, at, rounds, .. })) =
            (record.download, record.failure_for(image))
        {
            let has_waited = |wait: &Wait| wait.reason == WaitReason::LaunchQueued && wait.since <= *at;
            if vm.wait.as_ref().is_some_and(has_waited) {
                return Err(Obstacle::fatal(cause.clone()));
            }
            if !self.due_or_requeue(*at + self.timeouts.backoff_after(rounds.saturating_sub(1))) {
                return obstacle(
                    WaitReason::LaunchQueued,
                    format!("waiting to try again: {}", cause.message),
                );
            }
        }
        if record.download.is_none() {
            self.plan.wanted_images.insert(image.key());
        }
        // The download's progress wakes only the groups that wait for news.
        self.plan.is_waiting = true;
        let progress = record.download.filter(|download| *download != Default::default());
        let progress = progress.map(|download| format!(": {download}")).unwrap_or_default();
        obstacle(WaitReason::LaunchQueued, format!("downloading image {name}{progress}"))
    }
}
