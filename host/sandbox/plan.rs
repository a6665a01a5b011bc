//! A sandbox as plain data: how each path appears. It knows no kernel.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

pub const TEMPORARY: &str = if cfg!(target_os = "macos") { "/private/tmp" } else { "/tmp" };

/// Everything is read-only, but for what is added. The innermost path decides, and of two equal
/// paths the later.
#[derive(Clone, Debug)]
pub struct Plan {
    /// It has its own processes, devices and `/tmp`, and holds against intent as well as accident.
    pub is_strict: bool,
    /// In this order a folder comes before all that is inside it.
    paths: BTreeMap<PathBuf, Access>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Access {
    ReadOnly,
    Writable,
    /// An empty folder, whose contents vanish with the sandbox.
    Empty,
    Link(PathBuf),
    /// Another file appears in its place.
    Replaced {
        by: PathBuf,
        is_writable: bool,
    },
}

impl Plan {
    pub fn new(is_strict: bool) -> Self {
        let mut paths = BTreeMap::from([("/".into(), Access::ReadOnly)]);
        paths.extend(is_strict.then(|| (TEMPORARY.into(), Access::Empty)));
        Self { is_strict, paths }
    }

    pub fn set(&mut self, path: &Path, access: Access) {
        self.reveal(path);
        self.paths.insert(path.into(), access);
    }

    /// Makes a path read-only, without showing one that is hidden.
    pub fn protect(&mut self, path: &Path) {
        if self.is_writable(path) {
            self.set(path, Access::ReadOnly);
        }
    }

    /// Shows a path that the private `/tmp` would hide, read-only, with what lies around it.
    pub fn reveal(&mut self, path: &Path) {
        let top = path.ancestors().find(|folder| folder.parent() == Some(Path::new(TEMPORARY)));
        if let Some(top) = top.filter(|_| self.access(Path::new(TEMPORARY)) == Some(&Access::Empty))
        {
            self.paths.entry(top.into()).or_insert(Access::ReadOnly);
        }
    }

    /// What the folder holds is read-only, and what is added to it vanishes with the sandbox.
    pub fn scratch(&mut self, folder: &Path) {
        self.set(folder, Access::Empty);
        for entry in folder.read_dir().into_iter().flatten().flatten() {
            let access = entry.path().read_link().map_or(Access::ReadOnly, Access::Link);
            self.paths.insert(entry.path(), access);
        }
    }

    /// Whether a write there would reach that path of the real file system.
    pub fn is_writable(&self, path: &Path) -> bool {
        self.access(path) == Some(&Access::Writable)
    }

    /// Whether it would under a kernel that only grants, and cannot take a part back.
    pub fn is_granted(&self, path: &Path) -> bool {
        path.ancestors().any(|folder| self.paths.get(folder) == Some(&Access::Writable))
    }

    /// Each path that differs from the folder around it, outermost first.
    pub fn rules(&self) -> impl Iterator<Item = (&Path, &Access)> {
        let rules = self.paths.iter().map(|(path, access)| (path.as_path(), access));
        rules.filter(|(path, access)| {
            !matches!(access, Access::ReadOnly | Access::Writable)
                || path.parent().and_then(|parent| self.access(parent)) != Some(access)
        })
    }

    pub fn writable(&self) -> Vec<PathBuf> {
        let rules = self.rules().filter(|(_, access)| **access == Access::Writable);
        rules.map(|(path, _)| path.into()).collect()
    }

    /// What is to stay read-only inside something writable.
    pub fn exceptions(&self) -> Vec<PathBuf> {
        let rules = self.rules().filter(|(_, access)| **access == Access::ReadOnly);
        rules.filter(|(path, _)| self.is_granted(path)).map(|(path, _)| path.into()).collect()
    }

    fn access(&self, path: &Path) -> Option<&Access> {
        path.ancestors().find_map(|folder| self.paths.get(folder))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_innermost_path_decides_and_only_differences_are_rules() {
        let mut plan = Plan::new(false);
        for path in ["/work", "/work/src", "/work/specs/out"] {
            plan.set(path.as_ref(), Access::Writable);
        }
        plan.protect("/work/specs".as_ref());
        plan.protect("/etc".as_ref());
        assert_eq!(plan.writable(), ["/work", "/work/specs/out"].map(PathBuf::from));
        assert_eq!(plan.exceptions(), [PathBuf::from("/work/specs")]);
        let inside = Path::new("/work/specs/a");
        assert_eq!((plan.is_writable(inside), plan.is_granted(inside)), (false, true));
        assert!(!plan.is_granted("/workshop".as_ref()));
    }
}
