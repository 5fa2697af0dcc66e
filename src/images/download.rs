//! Downloads one image, in pieces, and checks it.

use std::{fs::DirBuilder, os::unix::fs::DirBuilderExt, path::Path, time::Duration};

use anyhow::{Context, anyhow, bail, ensure};
use futures_util::{StreamExt, TryStreamExt, stream::BoxStream};
use sha2::{Sha256, Sha512, digest::DynDigest};
use tokio::{
    fs::File,
    io::{AsyncReadExt, AsyncWriteExt},
};
use tokio_util::{bytes, io::ReaderStream};
use url::Url;

use super::{PARTIAL, path_of};
use crate::{
    model::{
        Bytes, Checksum, DiskFormat, Download, Expected, Failure, FailureCode, ImageBuild, NamedImage,
        shown_url,
    },
    system::web_client::{self, Redirects},
};

const LARGEST_IMAGE: Bytes = Bytes(256 << 30);
const LARGEST_LIST: usize = 4 << 20;
const CONNECT_LIMIT: Duration = Duration::from_secs(10);
const SILENCE_LIMIT: Duration = Duration::from_secs(60);
const HEAD: usize = 512;

const HINT: &str = "nodeherd downloads images itself, into its data directory. Check the image's `url` and its checksum, \
    the free space there, and HTTPS_PROXY if this host needs a proxy. docs/images.md shows how to use a mirror.";

struct Body {
    size: Option<Bytes>,
    pieces: BoxStream<'static, anyhow::Result<bytes::Bytes>>,
}

/// reqwest's own message would quote the URL, which may hold a secret.
fn without_url(error: reqwest::Error) -> anyhow::Error {
    anyhow!("{}", anyhow::Error::new(error.without_url()).root_cause())
}

async fn open(url: &Url) -> anyhow::Result<Body> {
    if url.scheme() == "file" {
        let file =
            File::open(url.to_file_path().map_err(|()| anyhow!("it is not a file of this host"))?).await?;
        let size = Some(Bytes(file.metadata().await?.len()));
        return Ok(Body { size, pieces: ReaderStream::with_capacity(file, 1 << 20).err_into().boxed() });
    }
    let client = || {
        web_client::builder(url, Redirects::Follow).connect_timeout(CONNECT_LIMIT).read_timeout(SILENCE_LIMIT)
    };
    // A host without CA certificates can still use plain HTTP.
    let client = client().build().or_else(|_| client().tls_certs_only([]).build())?;
    let response = client.get(url.clone()).send().await.map_err(without_url)?;
    ensure!(response.status() == 200, "the server answered {}", response.status());
    Ok(Body {
        size: response.content_length().map(Bytes),
        pieces: response.bytes_stream().map_err(without_url).boxed(),
    })
}

async fn expected_checksum(image: &NamedImage) -> anyhow::Result<Option<Checksum>> {
    let url = match &image.source.expected {
        Expected::Nothing => return Ok(None),
        Expected::Checksum(checksum) => return Ok(Some(checksum.clone())),
        Expected::Listed(url) => url,
    };
    let read = async {
        let mut list = Vec::new();
        let mut pieces = open(url).await?.pieces;
        while let Some(piece) = pieces.try_next().await? {
            list.extend(piece);
            ensure!(list.len() <= LARGEST_LIST, "it is too large for a list of checksums");
        }
        let encoded = image.source.url.path().rsplit('/').next().unwrap_or_default();
        let file = percent_encoding::percent_decode_str(encoded).decode_utf8_lossy();
        Checksum::find(&String::from_utf8_lossy(&list), &file)
            .with_context(|| format!("it has no SHA-256 or SHA-512 of {file}"))
    };
    read.await.map(Some).with_context(|| shown_url(url))
}

fn failure(image: &NamedImage, error: &anyhow::Error) -> Failure {
    let message = format!("cannot download image {}: {error:#}", image.name);
    Failure { hint: HINT.into(), ..FailureCode::ImageNotFound.because(message) }
}

/// Whether a download would start.
pub async fn check_source(image: &NamedImage) -> Result<(), Failure> {
    let check = async {
        expected_checksum(image).await?;
        open(&image.source.url).await.with_context(|| shown_url(&image.source.url))
    };
    check.await.map(drop).map_err(|error| failure(image, &error))
}

/// Gives the image's current build. If the cache has that, nothing but its checksum is downloaded.
pub async fn download(
    image: &NamedImage,
    cache: &Path,
    progress: impl FnMut(Download),
) -> Result<ImageBuild, Failure> {
    let whole = async {
        let checksum = match expected_checksum(image).await? {
            Some(known) if path_of(cache, &known).exists() => known,
            expected => {
                let url = &image.source.url;
                save(url, expected, cache, progress).await.with_context(|| shown_url(url))?
            }
        };
        let mut file = File::open(path_of(cache, &checksum)).await?;
        let mut head = [0; HEAD];
        file.read_exact(&mut head).await?;
        let build = ImageBuild {
            name: image.name.clone(),
            format: format_of(&head)?,
            size: Bytes(file.metadata().await?.len()),
            checksum,
        };
        super::touch(cache, &build);
        anyhow::Ok(build)
    };
    whole.await.map_err(|error| failure(image, &error))
}

fn format_of(head: &[u8]) -> anyhow::Result<DiskFormat> {
    DiskFormat::of(head).map_err(|fault| anyhow!("the file {fault}"))
}

async fn save(
    url: &Url,
    expected: Option<Checksum>,
    cache: &Path,
    mut progress: impl FnMut(Download),
) -> anyhow::Result<Checksum> {
    let Body { size, mut pieces } = open(url).await?;
    let unwritable = || format!("cannot write in {}", cache.display());
    DirBuilder::new().recursive(true).mode(0o700).create(cache).with_context(unwritable)?;
    // It removes itself when dropped. The lock tells it from what a killed process has left.
    let partial = tempfile::Builder::new().prefix(PARTIAL).tempfile_in(cache).with_context(unwritable)?;
    partial.as_file().lock()?;
    let mut file = File::from_std(partial.reopen()?);
    let mut hash: Box<dyn DynDigest + Send> = match expected.as_ref().map(Checksum::algorithm) {
        Some("sha512") => Box::<Sha512>::default(),
        _ => Box::<Sha256>::default(),
    };
    let mut done = Bytes(0);
    let mut head = Vec::new();
    while let Some(piece) =
        pieces.try_next().await.with_context(|| format!("it broke off after {} MiB", done.mib()))?
    {
        done = done + Bytes(piece.len() as u64);
        ensure!(size.unwrap_or(done).max(done) <= LARGEST_IMAGE, "the file is larger than {LARGEST_IMAGE}");
        if head.len() < HEAD {
            head.extend(piece.iter().take(HEAD - head.len()));
            if head.len() == HEAD {
                format_of(&head)?;
            }
        }
        hash.update(&piece);
        file.write_all(&piece).await.with_context(unwritable)?;
        progress(Download { done, total: size });
    }
    format_of(&head)?;
    file.flush().await.and(file.sync_all().await).with_context(unwritable)?;
    let found = Checksum::of(&hash.finalize());
    if let Some(expected) = expected.filter(|expected| *expected != found) {
        bail!("its {} is {}, and should be {}", found.algorithm(), found.hex(), expected.hex());
    }
    partial.persist(path_of(cache, &found)).with_context(unwritable)?;
    Ok(found)
}
