//! A path that a sandbox names. The kernel can grant or protect only what exists.

use std::path::PathBuf;

use crate::plugins::Backend;
use crate::{paths, private};

#[derive(Clone, Debug)]
pub struct Place {
    /// With its links resolved.
    pub path: PathBuf,
    pub named: PathBuf,
    kind: Kind,
}

#[derive(Clone, Copy, Debug)]
enum Kind {
    Folder,
    File,
    Existing,
    Absent,
}

impl Place {
    pub fn folder(path: PathBuf) -> Self {
        Self::new(path, Kind::Folder)
    }

    pub fn file(path: PathBuf) -> Self {
        Self::new(path, Kind::File)
    }

    /// One that is never made.
    pub fn existing(path: PathBuf) -> Self {
        Self::new(path, Kind::Existing)
    }

    /// One that git gives a meaning, which the name decides.
    pub fn of_git(path: PathBuf) -> Self {
        let kind = match path.file_name().and_then(|name| name.to_str()) {
            Some("hooks" | "info") => Kind::Folder,
            // Even an empty one would mislead git.
            Some("commondir") if !path.exists() => Kind::Absent,
            _ => Kind::Existing,
        };
        Self::new(path, kind)
    }

    pub fn must_stay_absent(&self) -> bool {
        matches!(self.kind, Kind::Absent)
    }

    /// The paths of a manifest or of `config.toml`, where a folder to be made ends with a slash.
    pub fn all<'a>(
        backend: &Backend,
        lists: impl IntoIterator<Item = &'a Vec<String>>,
    ) -> Vec<Self> {
        let place = |template: &String| {
            let kind = if template.ends_with('/') { Kind::Folder } else { Kind::Existing };
            Some(Self::new(backend.expand(template)?, kind))
        };
        lists.into_iter().flatten().filter_map(place).collect()
    }

    fn new(named: PathBuf, kind: Kind) -> Self {
        Self { path: paths::real_or_same(named.clone()), named, kind }
    }

    /// What cannot be made cannot be written either, so a failure is left for the command to meet.
    pub fn make(&self) {
        let _ = match self.kind {
            _ if self.path.exists() => Ok(()),
            Kind::Folder => private::create_directory(&self.path),
            Kind::File => private::append(&self.path).map(drop),
            Kind::Existing | Kind::Absent => Ok(()),
        };
    }
}
