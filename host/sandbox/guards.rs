//! Protects what no mount can: a file that does not exist, and a link.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::Held;
use super::place::Place;
use super::plan::Plan;
use crate::{paths, private};

/// A protected path, and which of its two ends an agent could otherwise change.
pub struct Guard {
    /// Where it leads, for a placeholder to stand if nothing else does.
    target: Option<PathBuf>,
    /// Its own name, if that is a link, or must stay absent.
    name: Option<PathBuf>,
}

/// A file that stands where an agent must not create one. It is known by its date, which any real
/// write changes, and the last sandbox to let go of its lock removes it.
struct Placeholder {
    path: PathBuf,
    file: File,
}

/// A link or an absence, which is put back if something has taken its place.
struct KeptName {
    path: PathBuf,
    link: Option<PathBuf>,
}

impl Guard {
    /// Protects the place in the plan, and notes what that leaves open.
    pub fn new(place: &Place, plan: &mut Plan) -> Self {
        let folder = place.named.parent().map(|folder| paths::real_or_same(folder.into()));
        let is_open = folder.is_some_and(|folder| plan.is_writable(&folder));
        let stays_absent = place.must_stay_absent();
        let guard = Self {
            target: (plan.is_writable(&place.path) && !stays_absent).then(|| place.path.clone()),
            name: (is_open && (stays_absent || place.named.is_symlink()))
                .then(|| place.named.clone()),
        };
        plan.protect(&place.path);
        guard
    }

    pub fn post(&self) -> io::Result<Held> {
        let placeholder = self.target.as_deref().map(|path| {
            Placeholder::at(path).map_err(|error| {
                io::Error::other(format!("cannot protect {}: {error}", path.display()))
            })
        });
        let name = self.name.clone().map(|path| KeptName { link: path.read_link().ok(), path });
        Ok(vec![Box::new((placeholder.transpose()?, name))])
    }
}

impl Placeholder {
    /// `None` where there is a real file.
    fn at(path: &Path) -> io::Result<Option<Self>> {
        if path.symlink_metadata().is_err() {
            let mut file = private::append(path)?;
            if path.extension().is_some_and(|extension| extension == "json") {
                file.write_all(b"{}")?;
            }
            file.set_modified(SystemTime::UNIX_EPOCH)?;
        }
        if !is_placeholder(path) {
            return Ok(None);
        }
        let file = File::open(path)?;
        file.try_lock_shared()?;
        Ok(Some(Self { path: path.into(), file }))
    }
}

impl Drop for Placeholder {
    fn drop(&mut self) {
        if self.file.try_lock().is_ok() && is_placeholder(&self.path) {
            let _ = fs::remove_file(&self.path);
        }
    }
}

fn is_placeholder(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|found| {
        found.is_file()
            && found.len() <= "{}".len() as u64
            && found.modified().is_ok_and(|date| date == SystemTime::UNIX_EPOCH)
    })
}

impl Drop for KeptName {
    fn drop(&mut self) {
        let exists = self.path.symlink_metadata().is_ok();
        if self.path.read_link().ok() != self.link || exists != self.link.is_some() {
            tracing::warn!("{} was changed in a sandbox, and is put back", self.path.display());
            // It is set aside, in case the person made it.
            let aside = format!("replaced-{}", crate::clock::now_ms());
            let _ = fs::rename(&self.path, self.path.with_added_extension(aside));
            let _ = self.link.as_ref().map(|target| private::link(target, &self.path));
        }
    }
}
