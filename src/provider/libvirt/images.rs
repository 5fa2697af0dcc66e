//! The pool's images that nodeherd has made: copies of fetched ones, and baked ones.

use std::collections::BTreeSet;

use askama::Template;

use super::{Libvirt, domain::Volumes, parse};
use crate::{
    model::{FailureCode, ImageBuild, StoredImage, VmName},
    provider::{ImageFile, Result, locks, missing},
};

/// A volume cannot be renamed, so an empty one with this ending stands beside a copy until that is whole.
const PARTIAL: &str = ".partial";

#[derive(Template)]
#[template(
    source = "<volume><name>{{ self.0 }}</name><target><format type='qcow2'/></target></volume>",
    ext = "xml"
)]
struct FlatVolume<'a>(&'a str);

impl Libvirt {
    /// Gives the name of the copy.
    pub(super) async fn use_copy(&self, image: &ImageFile) -> Result<(String, locks::ImageInUse)> {
        let file = image.build.file_name(&self.owner.id);
        let is_whole = async {
            let volumes = self.virsh.volumes(&self.settings.pool).await?;
            Ok(volumes.contains(&file) && !volumes.contains(&format!("{file}{PARTIAL}")))
        };
        let copy = async {
            let copied = self.upload(image, &file).await;
            if copied.is_err() {
                self.delete_copy(&file).await.ok();
            }
            copied
        };
        let in_use = locks::use_image(&self.pool().await?.uuid, &file, is_whole, copy).await?;
        Ok((file, in_use))
    }

    async fn upload(&self, ImageFile { build, path }: &ImageFile, file: &str) -> Result<()> {
        let pool = self.settings.pool.as_str();
        let marker = format!("{file}{PARTIAL}");
        self.delete_copy(file).await?;
        let create = ["vol-create-as", "--pool", pool, "--allocation", "0", "--capacity"];
        self.virsh.run(&[&create[..], &["0", "--name", &marker, "--format", "raw"]].concat()).await?;
        let size = build.size.0.to_string();
        let format = build.format.to_string();
        self.virsh.run(&[&create[..], &[&size, "--name", file, "--format", &format]].concat()).await?;
        self.virsh
            .run(&["vol-upload", "--pool", pool, "--vol", file, "--file", &path.to_string_lossy()])
            .await?;
        self.virsh.run(&["vol-delete", "--pool", pool, "--vol", &marker]).await.map(drop)
    }

    async fn delete_copy(&self, file: &str) -> Result<()> {
        let pool = self.settings.pool.as_str();
        let volumes = self.virsh.volumes(pool).await?;
        for volume in [file.into(), format!("{file}{PARTIAL}")].iter().filter(|name| volumes.contains(name)) {
            self.virsh.run(&["vol-delete", "--pool", pool, "--vol", volume]).await?;
        }
        Ok(())
    }

    pub(super) async fn copies(&self) -> Result<Vec<StoredImage>> {
        let volumes = self.virsh.volumes(&self.settings.pool).await?;
        let files: BTreeSet<_> = volumes.iter().map(|volume| volume.trim_end_matches(PARTIAL)).collect();
        let ours = files.into_iter().filter(|file| ImageBuild::is_file_of(&self.owner.id, file));
        Ok(ours.map(|file| StoredImage { file: file.into(), host: None }).collect())
    }

    pub(super) async fn remove_copy(&self, file: &str) -> Result<bool> {
        let lock = locks::lock_of(&self.pool().await?.uuid, file);
        let Ok(_alone) = lock.try_write() else { return Ok(false) };
        if !ImageBuild::is_file_of(&self.owner.id, file) || self.has_layer_on(file).await? {
            return Ok(false);
        }
        self.delete_copy(file).await.map(|()| true)
    }

    /// Such as an orphan's disk, or one that somebody has made by hand.
    async fn has_layer_on(&self, file: &str) -> Result<bool> {
        let pool = self.settings.pool.as_str();
        let ending = format!("/{file}");
        self.virsh.try_refresh(pool).await;
        for volume in self.virsh.volume_paths(pool).await? {
            if !volume.ends_with("-seed.img") && !volume.ends_with("-console.log") {
                let xml = self.virsh.run(&["vol-dumpxml", "--vol", &volume]).await?;
                if parse::image(&xml)?.backing.is_some_and(|path| path.ends_with(&ending)) {
                    return Ok(true);
                }
            }
        }
        // Domains' disks in other pools.
        Ok(self.virsh.run(&["domstats", "--block", "--backing", "--nowait"]).await?.contains(&ending))
    }

    /// The new volume does not depend on the image that the machine was made from.
    pub(super) async fn flatten(&self, name: &VmName, image: &str) -> Result<()> {
        let domain = self.find(name).await?.ok_or_else(|| missing(name))?;
        let xml =
            FlatVolume(image).render().map_err(|error| FailureCode::Internal.because(error.to_string()))?;
        let pool = domain.pool.as_str();
        let disk = Volumes::of(name).disk;
        let copy =
            ["vol-create-from", "--pool", pool, "--inputpool", pool, "--vol", &disk, "--file", "/dev/stdin"];
        self.virsh.feed(&copy, xml.as_bytes()).await.map(drop)
    }
}
