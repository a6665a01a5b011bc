//! The images that go to the model with a run's first prompt.

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use crate::error::{Code, Result, refuse};
use crate::paths;
use crate::plugins::wit;
use crate::settings::expand_home;

const MAX_ATTACHMENTS: usize = 16;
/// For all of a run's together. They travel in one frame, a third larger.
const MAX_BYTES: u64 = 16 << 20;
/// Those that every provider takes.
const MEDIA_TYPES: [&str; 4] = ["image/png", "image/jpeg", "image/gif", "image/webp"];

/// Refuses what could not be sent.
pub async fn locate(names: &[String], cwd: &Path, home: &Path) -> Result<Vec<PathBuf>> {
    if names.len() > MAX_ATTACHMENTS {
        refuse!(InvalidParams, "attachments may name {MAX_ATTACHMENTS} images at most");
    }
    let files: Vec<_> = names.iter().map(|name| cwd.join(expand_home(name, home))).collect();
    read(&files).await?;
    Ok(files)
}

pub async fn read(files: &[PathBuf]) -> Result<Vec<wit::Attachment>> {
    let (mut attachments, mut room) = (Vec::new(), MAX_BYTES);
    for file in files {
        let attachment = read_one(file, &mut room).await;
        let attachment = attachment.with_context(|| format!("the attachment {}", file.display()));
        attachments.push(attachment.map_err(|cause| Code::InvalidParams.error(cause))?);
    }
    Ok(attachments)
}

async fn read_one(file: &Path, room: &mut u64) -> anyhow::Result<wit::Attachment> {
    let data = tokio::fs::metadata(file).await?;
    ensure!(data.is_file(), "it is not a file; name an image");
    *room = room.checked_sub(data.len()).with_context(|| {
        format!("the images are over their limit of {} MiB; scale them down", MAX_BYTES >> 20)
    })?;
    let bytes = tokio::fs::read(file).await?;
    let media_type = infer::get(&bytes).map(|kind| kind.mime_type());
    let media_type = media_type.filter(|found| MEDIA_TYPES.contains(found)).context(
        "it is not a PNG, JPEG, GIF or WebP image; convert it, or name the file in the prompt",
    )?;
    let base64 = BASE64_STANDARD.encode(bytes);
    Ok(wit::Attachment { path: paths::text(file), media_type: media_type.into(), base64 })
}
