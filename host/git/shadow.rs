//! A temporary git directory for a checkout's files.
//!
//! It borrows the checkout's objects and has its own index and configuration. So nothing is added to the user's
//! repository, and nothing that an agent writes into that repository's configuration is ever read.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Context, Result};
use tempfile::TempDir;

use super::checkout::Checkout;
use super::command::{Git, NOWHERE, records};

/// The settings that say how to read the files. None of them names a program.
const BORROWED_SETTINGS: &str = "^(extensions\\.objectformat|core\\.(autocrlf|checkstat|eol|excludesfile|filemode|\
                                 ignorecase|longpaths|precomposeunicode|sparsecheckout|symlinks|trustctime))$";
/// Nothing here has to survive a crash or stay small for long.
const OWN_SETTINGS: &str = "[core]\nrepositoryFormatVersion = 1\nsafecrlf = false\nquotePath = false\n\
                            fsync = none\ncompression = 1\n[index]\nskipHash = true\n";
/// These outrank `.gitattributes`. A file that is not in its declared encoding would stop git.
const OWN_ATTRIBUTES: &str = "* !filter !working-tree-encoding\n";

#[derive(Debug)]
pub struct Shadow {
    pub git: Git,
    directory: Scratch,
    names_given: AtomicU64,
}

/// A directory that is removed when dropped, off the runtime's thread, as that can take long.
#[derive(Debug)]
struct Scratch {
    path: PathBuf,
    remover: Option<TempDir>,
}

impl Shadow {
    pub async fn new(checkout: &Checkout, scratch_parent: &Path) -> Result<Shadow> {
        let settings =
            Git::at(&checkout.top).call("config", &["-z", "--get-regexp", BORROWED_SETTINGS]);
        let settings = settings.answer().await?.unwrap_or_default();
        let directory = Scratch::new(scratch_parent)
            .with_context(|| format!("cannot make a directory in {}", scratch_parent.display()))?;
        let root = &directory.path;
        let mut git = Git::at(&checkout.top)
            .variable("GIT_DIR", root)
            .variable("GIT_WORK_TREE", &checkout.top)
            .variable("GIT_CONFIG_GLOBAL", NOWHERE)
            .variable("GIT_CONFIG_NOSYSTEM", "1");
        let mut config = OWN_SETTINGS.to_owned();
        for setting in records(&settings).map(String::from_utf8_lossy) {
            match setting.split_once('\n').unwrap_or((&setting, "true")) {
                ("extensions.objectformat", "sha256") => {
                    config.push_str("[extensions]\nobjectFormat = sha256\n")
                }
                (key, value) => git = git.setting(key, value),
            }
        }
        for folder in ["objects/info", "refs", "info"] {
            fs::create_dir_all(root.join(folder))?;
        }
        fs::write(root.join("HEAD"), "ref: refs/heads/none\n")?;
        fs::write(root.join("config"), config)?;
        fs::write(root.join("info/attributes"), OWN_ATTRIBUTES)?;
        fs::write(
            root.join("objects/info/alternates"),
            quoted(&checkout.common_dir.join("objects")),
        )?;
        copy_if_present(&checkout.common_dir.join("info/exclude"), &root.join("info/exclude"))?;
        Ok(Shadow { git, directory, names_given: AtomicU64::new(0) })
    }

    pub fn index(&self) -> PathBuf {
        self.directory.path.join("index")
    }

    /// A path for a file that lasts as long as this directory.
    pub fn fresh_path(&self) -> PathBuf {
        self.directory
            .path
            .join(format!("file-{}", self.names_given.fetch_add(1, Ordering::Relaxed)))
    }

    /// Copies the checkout's index, which spares reading the files that it knows to be unchanged.
    pub async fn borrow_index(&self, checkout: &Checkout, destination: PathBuf) -> Result<()> {
        let (git_dir, root) = (checkout.git_dir.clone(), self.directory.path.clone());
        let copy = move || {
            copy_if_present(&git_dir.join("index"), &destination)?;
            // A split index keeps most of its entries in one of these.
            for entry in git_dir.read_dir().into_iter().flatten() {
                let name = entry?.file_name();
                if name.as_encoded_bytes().starts_with(b"sharedindex.")
                    && !root.join(&name).exists()
                {
                    copy_if_present(&git_dir.join(&name), &root.join(&name))?;
                }
            }
            io::Result::Ok(())
        };
        tokio::task::spawn_blocking(copy).await?.context("cannot copy git's index")
    }

    /// Git with an index of its own, which starts as a copy of this directory's.
    pub async fn fork(&self) -> Result<Git> {
        let (source, destination) = (self.index(), self.fresh_path());
        let git = self.git.clone().variable("GIT_INDEX_FILE", &destination);
        tokio::task::spawn_blocking(move || copy_if_present(&source, &destination)).await??;
        Ok(git)
    }
}

impl Scratch {
    fn new(parent: &Path) -> io::Result<Scratch> {
        fs::create_dir_all(parent)?;
        let mut builder = tempfile::Builder::new();
        // It will hold copies of the user's files.
        #[cfg(unix)]
        builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
        let directory = builder.prefix("changes-").tempdir_in(parent)?;
        Ok(Scratch { path: directory.path().to_owned(), remover: Some(directory) })
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            let remover = self.remover.take();
            runtime.spawn_blocking(move || drop(remover));
        }
    }
}

/// A path as git reads it from a line of text.
fn quoted(path: &Path) -> Vec<u8> {
    let mut line = vec![b'"'];
    for &byte in path.as_os_str().as_encoded_bytes() {
        match byte {
            b'"' | b'\\' | ..b' ' => line.extend(format!("\\{byte:03o}").bytes()),
            _ => line.push(byte),
        }
    }
    line.extend(b"\"\n");
    line
}

/// Keeps the time of modification: git rereads the files that are as new as the index, as their times prove nothing.
fn copy_if_present(source: &Path, destination: &Path) -> io::Result<()> {
    if !source.is_file() {
        return Ok(());
    }
    let (mut source, mut destination) = (File::open(source)?, File::create(destination)?);
    io::copy(&mut source, &mut destination)?;
    destination.set_modified(source.metadata()?.modified()?)
}
