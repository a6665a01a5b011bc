//! The kernel sandbox: a rewrite of a backend's command line to run under bubblewrap.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::sync::OnceCell;

use super::Launch;

const CHECK_LIMIT: Duration = Duration::from_secs(10);
/// Its own process table keeps the agent from reaching through `/proc` into unconfined processes.
const ISOLATION: [&str; 4] = ["--unshare-pid", "--cap-drop", "ALL", "--die-with-parent"];
const TEMPORARY: &str = "/tmp";

/// The view of the file system that an agent gets: all of it read-only, but for what is added.
/// The innermost path decides, and of two equal paths the later.
#[derive(Clone, Debug)]
pub struct Sandbox {
    bubblewrap: PathBuf,
    /// In this order a folder comes before all that is inside it.
    mounts: BTreeMap<PathBuf, Mount>,
}

#[derive(Clone, Debug, PartialEq)]
enum Mount {
    ReadOnly,
    Writable,
    Empty,
    Devices,
    Processes,
    Link(PathBuf),
}

impl Sandbox {
    /// Fails, with the remedy, where the kernel would enforce nothing.
    pub async fn new() -> Result<Self> {
        static WORKING: OnceCell<PathBuf> = OnceCell::const_new();
        Ok(Self::with(WORKING.get_or_try_init(check).await?.clone()))
    }

    fn with(bubblewrap: PathBuf) -> Self {
        let mounts = [
            ("/", Mount::ReadOnly),
            ("/dev", Mount::Devices),
            ("/proc", Mount::Processes),
            (TEMPORARY, Mount::Empty),
        ];
        Self { bubblewrap, mounts: mounts.map(|(path, mount)| (path.into(), mount)).into() }
    }

    /// Shows a path that the private `/tmp` would hide, read-only, with what lies around it.
    pub fn reveal(&mut self, path: &Path) {
        let top = path.ancestors().find(|folder| folder.parent() == Some(Path::new(TEMPORARY)));
        if let Some(top) = top.filter(|top| top.exists()) {
            self.mounts.entry(top.into()).or_insert(Mount::ReadOnly);
        }
    }

    pub fn writable(&mut self, path: &Path) {
        self.add(path, Mount::Writable);
    }

    pub fn read_only(&mut self, path: &Path) {
        self.add(path, Mount::ReadOnly);
    }

    pub fn hide(&mut self, folder: &Path) {
        self.add(folder, Mount::Empty);
    }

    /// What the folder holds is read-only, and what is added to it vanishes with the sandbox.
    pub fn scratch(&mut self, folder: &Path) {
        self.hide(folder);
        for entry in folder.read_dir().into_iter().flatten().flatten() {
            let mount = entry.path().read_link().map_or(Mount::ReadOnly, Mount::Link);
            self.mounts.insert(entry.path(), mount);
        }
    }

    /// Whether a write there would reach the real file system.
    pub fn is_writable(&self, path: &Path) -> bool {
        path.ancestors().find_map(|folder| self.mounts.get(folder)) == Some(&Mount::Writable)
    }

    pub fn confine(&self, launch: &mut Launch) {
        let mut arguments = self.arguments();
        arguments.extend(["--chdir".into(), launch.cwd.clone().into(), "--".into()]);
        arguments.push(std::mem::replace(&mut launch.program, self.bubblewrap.clone()).into());
        launch.arguments.splice(0..0, arguments);
        launch.variables.push(("TMPDIR".into(), Some(TEMPORARY.into())));
    }

    fn add(&mut self, path: &Path, mount: Mount) {
        if path.exists() {
            self.reveal(path);
            self.mounts.insert(path.into(), mount);
        }
    }

    fn arguments(&self) -> Vec<OsString> {
        // A mount point cannot be renamed. Without these, moving a read-only path's parent aside
        // would free its name.
        let mut mounts = self.mounts.clone();
        for (path, _) in self.mounts.iter().filter(|(_, mount)| **mount != Mount::Writable) {
            for parent in path.ancestors().skip(1).filter(|parent| self.is_writable(parent)) {
                mounts.entry(parent.into()).or_insert(Mount::Writable);
            }
        }
        let mut arguments: Vec<OsString> = ISOLATION.map(Into::into).into();
        for (path, mount) in mounts {
            let (flag, source) = match mount {
                // An entry of a scratch folder, such as a lock, may be gone by now.
                Mount::ReadOnly => ("--ro-bind-try", Some(path.clone())),
                Mount::Writable => ("--bind", Some(path.clone())),
                Mount::Link(target) => ("--symlink", Some(target)),
                Mount::Empty => ("--tmpfs", None),
                Mount::Devices => ("--dev", None),
                Mount::Processes => ("--proc", None),
            };
            arguments.push(flag.into());
            arguments.extend(source.into_iter().chain([path]).map(Into::into));
        }
        arguments
    }
}

async fn check() -> Result<PathBuf> {
    ensure!(cfg!(target_os = "linux"), "the kernel sandbox needs Linux; start without `sandbox`");
    let bubblewrap = which::which("bwrap").ok().context(
        "bubblewrap (bwrap) is not on PATH; install it from the system's packages, \
         as with `apt install bubblewrap`",
    )?;
    let bubblewrap = dunce::canonicalize(bubblewrap)?;
    let mut sandbox = Sandbox::with(bubblewrap.clone());
    sandbox.reveal(&bubblewrap);
    let mut trial = tokio::process::Command::new(&bubblewrap);
    trial.args(sandbox.arguments()).arg("--").arg(&bubblewrap).arg("--version");
    let output = trial.current_dir("/").stdin(Stdio::null()).kill_on_drop(true).output();
    let output = tokio::time::timeout(CHECK_LIMIT, output).await.context("bubblewrap hangs")??;
    ensure!(
        output.status.success(),
        "bubblewrap cannot make a sandbox here ({}); allow unprivileged user namespaces \
         (sysctl user.max_user_namespaces, and AppArmor's rule for bwrap on Ubuntu)",
        String::from_utf8_lossy(&output.stderr).trim()
    );
    Ok(bubblewrap)
}
