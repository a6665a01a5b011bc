//! Starts this program again so that it outlives its starter's process group, tree and terminal.
//!
//! A go-between starts it and exits, as clients also end the descendants that they can find.

use std::ffi::OsString;
use std::io;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

/// The first argument that makes the program the go-between.
pub const ARGUMENT: &str = "__leave";
const SYSTEMD_LIMIT: Duration = Duration::from_secs(5);

/// The child is the go-between. Its standard input and output are the independent process's too.
pub fn start(role: &str) -> io::Result<tokio::process::Child> {
    let mut command = super::own_executable()?;
    command.args([ARGUMENT, role]);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
    #[cfg(windows)]
    super::detach(&mut command);
    tokio::process::Command::from(command).spawn()
}

/// The go-between's process.
pub fn run(words: impl Iterator<Item = OsString>) -> io::Result<()> {
    let mut command = super::own_executable()?;
    #[cfg(unix)]
    {
        rustix::process::setsid()?;
        // A pipe that the starter was given, and did not mark, would keep its reader waiting.
        close_fds::set_fds_cloexec(3, &[]);
    }
    #[cfg(windows)]
    super::detach(&mut command);
    command.args(words).spawn().map(drop)
}

/// Where logging out or closing the starter's window would end this process, moves it to a systemd
/// scope of that name. Gives a warning if logging out will end it all the same.
pub async fn outlast_the_login(name: &str) -> Option<String> {
    const LOGIN: &str = "org.freedesktop.login1 /org/freedesktop/login1";
    const SYSTEMD: &str = "org.freedesktop.systemd1 /org/freedesktop/systemd1";
    let asked = format!("get-property {LOGIN} org.freedesktop.login1.Manager KillUserProcesses");
    let logout_kills = busctl(&asked).await.is_some_and(|answer| answer.trim() == "b true");
    let groups = std::fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    // Otherwise the login's own scope is the safer place: it lasts as long as it has a process.
    if !logout_kills && !groups.contains("/user@") {
        return None;
    }
    let call = format!(
        "--user call {SYSTEMD} org.freedesktop.systemd1.Manager StartTransientUnit \
         ssa(sv)a(sa(sv)) {name}.scope fail 1 PIDs au 1 {} 0",
        std::process::id()
    );
    let has_moved = busctl(&call).await.is_some();
    let user = crate::settings::variable("USER");
    let lingers = user.is_some_and(|user| Path::new("/var/lib/systemd/linger").join(user).exists());
    (logout_kills && !(has_moved && lingers)).then(|| {
        "logging out ends all of your processes here, this run too; `loginctl enable-linger` \
         lets later ones go on"
            .into()
    })
}

/// What it printed, if it succeeded.
async fn busctl(words: &str) -> Option<String> {
    let mut command = tokio::process::Command::new("busctl");
    command.args(words.split(' ')).stdin(Stdio::null()).kill_on_drop(true);
    let output = tokio::time::timeout(SYSTEMD_LIMIT, command.output()).await.ok()?.ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).into())
}
