//! Where an agent keeps its files, found by what changed while it ran.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use ignore::WalkBuilder;

const MAX_DEPTH: usize = 6;
const MAX_ENTRIES: usize = 200_000;
const MAX_FOLDERS: usize = 6;

/// The hidden folders of `home`, or files at its top, in which something was written since then.
pub fn written_since(home: &Path, since: SystemTime, known: &[PathBuf]) -> Vec<PathBuf> {
    let known = known.to_vec();
    let mut walk = WalkBuilder::new(home);
    walk.standard_filters(false).max_depth(Some(MAX_DEPTH)).filter_entry(move |entry| {
        let is_hidden = entry.depth() > 1 || entry.file_name().to_string_lossy().starts_with('.');
        is_hidden && !known.iter().any(|known| entry.path().starts_with(known))
    });
    let place = |entry: ignore::DirEntry| {
        let metadata = entry.metadata().ok().filter(|metadata| metadata.is_file())?;
        let place = if entry.depth() > 1 { entry.path().parent()? } else { entry.path() };
        (metadata.modified().ok()? >= since).then(|| place.to_owned())
    };
    let places: BTreeSet<_> = walk.build().take(MAX_ENTRIES).flatten().filter_map(place).collect();
    let mut places = Vec::from_iter(places);
    places.dedup_by(|inner, outer| inner.starts_with(outer));
    places.truncate(MAX_FOLDERS);
    places
}
