//! An adapter's file operations, on paths that its grants have passed.

use std::fs::{self, File};
use std::io::{self, Read, Seek};
use std::path::{Path, PathBuf};

use crate::plugins::wit::{self, FailureCode, Product};
use crate::{clock, paths, private};

const MAX_READ_BYTES: u64 = 32 << 20;
const MAX_ENTRIES: usize = 200_000;

type Result = std::result::Result<Product, wit::Failure>;

pub async fn read(wit::FileRange { path, offset, max_bytes }: wit::FileRange) -> Result {
    blocking(path, move |path| {
        // Opening a pipe would wait for ever.
        if !path.metadata()?.is_file() {
            return Err(io::Error::other("it is not a file"));
        }
        let (mut file, mut bytes) = (File::open(path)?, Vec::new());
        file.seek(io::SeekFrom::Start(offset))?;
        file.take(max_bytes.min(MAX_READ_BYTES)).read_to_end(&mut bytes)?;
        Ok(Product::Text(String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').into()))
    })
    .await
}

/// Leaves out a link that leads beyond `readable`. Whoever planted it could otherwise make the
/// adapter fault, as it cannot tell a link from a file.
pub async fn list(path: String, readable: Vec<PathBuf>) -> Result {
    let describe = move |entry: fs::DirEntry| {
        if entry.file_type().ok()?.is_symlink() {
            let target = paths::real(&entry.path()).ok()?;
            readable.iter().find(|granted| target.starts_with(granted))?;
        }
        let metadata = fs::metadata(entry.path()).ok()?;
        Some(wit::Entry {
            name: entry.file_name().into_string().ok()?,
            is_directory: metadata.is_dir(),
            size: metadata.len(),
            modified_at_ms: metadata.modified().map_or(0, clock::epoch_ms),
        })
    };
    blocking(path, move |path| {
        Ok(Product::Entries(
            path.read_dir()?.flatten().filter_map(describe).take(MAX_ENTRIES).collect(),
        ))
    })
    .await
}

pub async fn write(wit::FileContent { path, text }: wit::FileContent) -> Result {
    blocking(path, move |path| {
        // Adapters write their helper files at every start, while other runs are reading them.
        let is_same =
            path.metadata().is_ok_and(|data| data.is_file() && data.len() == text.len() as u64)
                && fs::read(path)? == text.as_bytes();
        if !is_same {
            private::replace(path, text.as_bytes())?;
        }
        Ok(Product::Done)
    })
    .await
}

async fn blocking(
    path: String,
    work: impl FnOnce(&Path) -> io::Result<Product> + Send + 'static,
) -> Result {
    let work = move || {
        work(path.as_ref()).map_err(|error| {
            let is_missing =
                matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory);
            let code = if is_missing { FailureCode::NotFound } else { FailureCode::Unavailable };
            code.failure(format_args!("{path}: {error}"))
        })
    };
    tokio::task::spawn_blocking(work)
        .await
        .map_err(|panic| FailureCode::Unavailable.failure(panic))?
}
