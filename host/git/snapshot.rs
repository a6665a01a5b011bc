//! The files of one checkout at a moment, as a tree in a [`Shadow`], and what differs from it later.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::fs::{self, File, Metadata};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::Result;

use super::changes::Changes;
use super::checkout::Checkout;
use super::command::{Git, path_from, records, split_entry};
use super::shadow::Shadow;

/// A larger file is compared by its size and time, and shown as binary.
pub const MAX_FILE_BYTES: u64 = 8 << 20;
/// So are the largest files, once those that git does not have yet add up to this.
const MAX_STORED_BYTES: u64 = 256 << 20;
/// So are the files after this many, as storing each takes time.
const MAX_STORED_FILES: usize = 10_000;
/// More files than this go into one pack, which is far quicker to write and to remove.
const MAX_LOOSE_FILES: usize = 100;

/// A path from the top of the checkout, as git writes it.
type GitPath = Vec<u8>;

#[derive(Debug)]
pub struct Snapshot {
    pub checkout: Checkout,
    shadow: Shadow,
    /// The arguments that confine a command to the run's directory.
    scope: Vec<OsString>,
    tree: String,
    /// The files for which the tree holds only a description.
    stand_ins: BTreeMap<GitPath, Stamp>,
    /// The user's index as it was copied.
    index_stamp: Option<Stamp>,
    /// The files and whole directories that git ignored.
    ignored: BTreeSet<PathBuf>,
    taken: SystemTime,
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct Stamp {
    length: u64,
    modified: Option<SystemTime>,
}

/// Where the files may differ from an index.
#[derive(Default)]
struct Survey {
    present: BTreeSet<GitPath>,
    gone: Vec<GitPath>,
    /// The tops of untracked checkouts, which git does not enter.
    nested: Vec<PathBuf>,
}

/// How to bring an index up to date.
#[derive(Default)]
struct Update {
    store: Vec<GitPath>,
    stand_ins: BTreeMap<GitPath, Stamp>,
    remove: Vec<GitPath>,
}

impl Snapshot {
    /// A checkout with no files yet, looking only at `directory` in it, which is relative.
    pub async fn blank(
        checkout: Checkout,
        directory: &Path,
        scratch_parent: &Path,
    ) -> Result<Snapshot> {
        let mut scope = vec![OsString::from("--")];
        if directory != Path::new("") {
            let mut pathspec = OsString::from(":(literal)");
            pathspec.push(directory);
            scope.push(pathspec);
        }
        let shadow = Shadow::new(&checkout, scratch_parent).await?;
        Ok(Snapshot {
            checkout,
            shadow,
            scope,
            tree: String::new(),
            stand_ins: BTreeMap::new(),
            index_stamp: None,
            ignored: BTreeSet::new(),
            taken: SystemTime::now(),
        })
    }

    /// Starts from what the user's index knows.
    pub async fn borrow_index(&mut self) -> Result<()> {
        self.index_stamp = self.current_index_stamp();
        self.shadow.borrow_index(&self.checkout, self.shadow.index()).await
    }

    /// Records the files as they are. Returns the tops of the checkouts inside, submodules included.
    pub async fn record(&mut self) -> Result<Vec<PathBuf>> {
        let (mut survey, submodules, conflicts, ignored) = tokio::try_join!(
            self.survey(),
            self.submodules(),
            self.conflicts(),
            self.list_ignored()
        )?;
        self.ignored = ignored;
        survey.gone.extend(conflicts);
        let nested = survey.nested.drain(..).chain(submodules).collect();
        let update = self.plan(survey).await?;
        self.apply(&self.shadow.git, &update).await?;
        self.stand_ins = update.stand_ins;
        self.seal().await?;
        Ok(nested)
    }

    /// Makes what has been recorded, if anything, the state to compare with.
    pub async fn seal(&mut self) -> Result<()> {
        // A partial clone lacks the files outside its sparse checkout.
        self.tree = self.shadow.git.call("write-tree", &["--missing-ok"]).text().await?;
        Ok(())
    }

    /// Whether git ignores all that is in `directory`, which is relative.
    pub async fn ignores(&self, directory: &Path) -> Result<bool> {
        let call = self.shadow.git.call("check-ignore", &["--quiet", "--"]);
        Ok(call.args([Path::new(".").join(directory)]).answer().await?.is_some())
    }

    /// Adds what differs now, with `prefix` before each path. Returns the tops of the untracked checkouts inside.
    pub async fn compare(&self, prefix: &str, changes: &mut Changes) -> Result<Vec<PathBuf>> {
        let (mut survey, forced) = tokio::try_join!(self.survey(), self.tracked_though_ignored())?;
        survey.present.extend(forced);
        let nested = std::mem::take(&mut survey.nested);
        let update = self.plan(survey).await?;
        if update.store.is_empty() && update.stand_ins.is_empty() && update.remove.is_empty() {
            return Ok(nested);
        }
        let git =
            self.shadow.fork().await?.setting("core.bigFileThreshold", &MAX_FILE_BYTES.to_string());
        self.apply(&git, &update).await?;
        let diff = |format: &[&str]| {
            git.call(
                "diff-index",
                &["--cached", "--find-renames", "--no-ext-diff", "--no-textconv"],
            )
            .args(format)
            .args([&self.tree])
            .args(&self.scope)
        };
        let (old, new) = (format!("--src-prefix=a/{prefix}"), format!("--dst-prefix=b/{prefix}"));
        let (listing, patch) = tokio::try_join!(
            diff(&["-z", "--raw", "--numstat"]).output(),
            diff(&["--patch", &old, &new]).beginning(changes.room_in_diff())
        )?;
        changes.add_listing(&listing, prefix)?;
        changes.add_patch(&patch);
        Ok(nested)
    }

    /// `git add` and `git status` would enter submodules, and run the filters configured there.
    async fn survey(&self) -> Result<Survey> {
        let git = &self.shadow.git;
        let (tracked, untracked) = tokio::try_join!(
            git.call("diff-files", &["-z", "--name-status", "--ignore-submodules=dirty"])
                .args(&self.scope)
                .output(),
            git.call("ls-files", &["-z", "--others", "--exclude-standard"])
                .args(&self.scope)
                .output()
        )?;
        let mut survey = Survey::default();
        for [status, path] in records(&tracked).collect::<Vec<_>>().as_chunks().0 {
            match *status {
                b"D" => survey.gone.push(path.to_vec()),
                _ => drop(survey.present.insert(path.to_vec())),
            }
        }
        for path in records(&untracked) {
            match path.strip_suffix(b"/") {
                Some(directory) => survey.nested.push(self.checkout.top.join(path_from(directory))),
                None if self.was_there_but_ignored(&path_from(path)) => {}
                None => drop(survey.present.insert(path.to_vec())),
            }
        }
        Ok(survey)
    }

    /// An edit to `.gitignore` brings old files into view, secrets among them, which are not the run's work.
    fn was_there_but_ignored(&self, path: &Path) -> bool {
        let modified = || self.checkout.top.join(path).symlink_metadata()?.modified();
        path.ancestors().any(|ancestor| self.ignored.contains(ancestor))
            && modified().is_ok_and(|time| time < self.taken)
    }

    async fn list_ignored(&self) -> Result<BTreeSet<PathBuf>> {
        let call = self.shadow.git.call(
            "ls-files",
            &["-z", "--others", "--ignored", "--exclude-standard", "--directory"],
        );
        Ok(records(&call.args(&self.scope).output().await?).map(path_from).collect())
    }

    async fn submodules(&self) -> Result<Vec<PathBuf>> {
        let index =
            self.shadow.git.call("ls-files", &["-z", "--stage"]).args(&self.scope).output().await?;
        let links =
            records(&index).filter(|record| record.starts_with(b"160000")).filter_map(split_entry);
        Ok(links.map(|(_, path)| self.checkout.top.join(path_from(path))).collect())
    }

    /// No tree can be written while there is a conflict, even outside the scope, where the survey does not look.
    async fn conflicts(&self) -> Result<Vec<GitPath>> {
        if self.scope == ["--"] {
            return Ok(Vec::new());
        }
        let entries = self.shadow.git.call("ls-files", &["-z", "--unmerged"]).output().await?;
        Ok(records(&entries).filter_map(split_entry).map(|(_, path)| path.to_vec()).collect())
    }

    /// Finds what the run added by force, which the survey passes over.
    async fn tracked_though_ignored(&self) -> Result<Vec<GitPath>> {
        if self.current_index_stamp() == self.index_stamp {
            return Ok(Vec::new());
        }
        let index = self.shadow.fresh_path();
        let git = self.shadow.git.clone().variable("GIT_INDEX_FILE", &index);
        self.shadow.borrow_index(&self.checkout, index).await?;
        let call =
            git.call("ls-files", &["-z", "-t", "--cached", "--ignored", "--exclude-standard"]);
        let entries = call.args(&self.scope).output().await?;
        Ok(records(&entries)
            .filter_map(|record| record.strip_prefix(b"H "))
            .map(<[u8]>::to_vec)
            .collect())
    }

    fn current_index_stamp(&self) -> Option<Stamp> {
        self.checkout.git_dir.join("index").metadata().ok().map(|metadata| Stamp::of(&metadata))
    }

    async fn plan(&self, survey: Survey) -> Result<Update> {
        let (top, unread) = (self.checkout.top.clone(), self.stand_ins.clone());
        Ok(tokio::task::spawn_blocking(move || Update::plan(&top, survey, &unread)).await?)
    }

    async fn apply(&self, git: &Git, update: &Update) -> Result<()> {
        let packing = git.clone().setting("core.bigFileThreshold", "0");
        let git = if update.store.len() > MAX_LOOSE_FILES { &packing } else { git };
        let steps = [
            (&["--force-remove", "--stdin"][..], update.remove.join(&0)),
            (&["--add", "--remove", "--replace", "--stdin"], update.store.join(&0)),
            (
                &["--add", "--replace", "--index-info"],
                self.store_stand_ins(&update.stand_ins).await?.join(&0),
            ),
        ];
        for (options, input) in steps.into_iter().filter(|(_, input)| !input.is_empty()) {
            git.call("update-index", &["-z"]).args(options).input(input).output().await?;
        }
        Ok(())
    }

    /// Stores a description of each file in place of its content, and returns the index entries.
    async fn store_stand_ins(&self, stand_ins: &BTreeMap<GitPath, Stamp>) -> Result<Vec<Vec<u8>>> {
        if stand_ins.is_empty() {
            return Ok(Vec::new());
        }
        let request = |stamp: &Stamp| {
            // The NUL makes it binary.
            let description = format!("\0{stamp:?}");
            format!("blob\nmark :1\ndata {}\n{description}\nget-mark :1\n", description.len())
        };
        let requests: String = stand_ins.values().map(request).collect();
        let ids = self
            .shadow
            .git
            .call("fast-import", &["--quiet", "--depth=0"])
            .input(requests.into())
            .text()
            .await?;
        let entry =
            |(id, path): (&str, &GitPath)| [format!("100644 {id}\t").as_bytes(), path].concat();
        Ok(ids.lines().zip(stand_ins.keys()).map(entry).collect())
    }
}

impl Stamp {
    fn of(metadata: &Metadata) -> Stamp {
        Stamp { length: metadata.len(), modified: metadata.modified().ok() }
    }
}

impl Update {
    fn plan(top: &Path, survey: Survey, unread: &BTreeMap<GitPath, Stamp>) -> Update {
        let mut update = Update { remove: survey.gone, ..Update::default() };
        let mut readable = Vec::new();
        for path in survey.present {
            let file = top.join(path_from(&path));
            match fs::symlink_metadata(&file)
                .map(|metadata| (metadata.file_type(), Stamp::of(&metadata)))
            {
                Ok((_, stamp)) if unread.get(&path) == Some(&stamp) => {}
                Ok((kind, stamp)) if kind.is_file() => {
                    if stamp.length <= MAX_FILE_BYTES
                        && readable.len() < MAX_STORED_FILES
                        && File::open(&file).is_ok()
                    {
                        readable.push((path, stamp));
                    } else {
                        update.stand_ins.insert(path, stamp);
                    }
                }
                Ok((kind, _)) if kind.is_symlink() || Checkout::at(&file).is_some() => {
                    update.store.push(path)
                }
                _ => update.remove.push(path),
            }
        }
        readable.sort_by_key(|(_, stamp)| stamp.length);
        let mut stored_bytes = 0;
        for (path, stamp) in readable {
            stored_bytes += stamp.length;
            if stored_bytes <= MAX_STORED_BYTES {
                update.store.push(path);
            } else {
                update.stand_ins.insert(path, stamp);
            }
        }
        // Git appends to its index far faster than it inserts.
        update.store.sort();
        update
    }
}
