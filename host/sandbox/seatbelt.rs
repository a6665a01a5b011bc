//! Renders a strict plan as a profile of Seatbelt, the sandbox of macOS.
//!
//! Seatbelt mounts nothing. So an `Empty` folder hides its files and sockets, and takes only the
//! lock folders that agents make beside their settings.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::Path;

use anyhow::{Context, Result};
use tokio::sync::OnceCell;

use super::plan::{Access, Plan};
use super::probe;

const PROGRAM: &str = "/usr/bin/sandbox-exec";
/// Of two rules that match, the later decides. These keep work from being handed to the system.
const FIRST_RULES: &str = "\
(version 1)
(allow default)
(deny appleevent-send lsopen job-creation user-preference-write)
(deny signal)
(allow signal (target same-sandbox))
";
/// Devices, and the files in which the system's bash keeps here-documents whatever `TMPDIR` says.
const LAST_RULES: &str = r#"(allow file-write* (regex #"^/dev/(null|zero|tty|ptmx|dtracehelper|std(out|err)|ttys[0-9]+|fd/[0-9]+)$"))
(allow file-write* file-read-data (regex #"^/private/(var/)?tmp/sh-thd[^/]*$"))
"#;

/// Succeeds once a trial has shown that it holds here. An error has the remedy.
pub async fn find() -> Result<()> {
    static HOLDS: OnceCell<()> = OnceCell::const_new();
    let trial = HOLDS.get_or_try_init(|| probe::holds(words)).await;
    trial.copied().context("Seatbelt cannot be relied on here; start without `sandbox`")
}

/// The words that run the command after them under the plan, with a temporary folder of its own.
pub fn words(plan: &Plan, temporary: &Path) -> Vec<OsString> {
    let mut plan = plan.clone();
    plan.set(temporary, Access::Writable);
    let (profile, paths) = profile(&plan);
    let named = |name: &str, path: &Path| OsString::from_iter([name.as_ref(), path.as_os_str()]);
    let variables = [named("TMPDIR=", temporary), named("TMPPREFIX=", &temporary.join("zsh"))];
    let mut words = vec!["/usr/bin/env".into()];
    words.extend(variables.into_iter().chain([PROGRAM, "-p", &profile].map(Into::into)));
    for (number, path) in paths.into_iter().enumerate() {
        words.extend(["-D".into(), named(&format!("P{number}="), path)]);
    }
    words.push("--".into());
    words
}

/// No path is written into the profile: each is the parameter with its number.
fn profile(plan: &Plan) -> (String, Vec<&Path>) {
    let (mut profile, mut paths, mut pinned) =
        (FIRST_RULES.to_owned(), Vec::new(), BTreeSet::new());
    for (path, access) in plan.rules() {
        let inside = format!("(subpath (param \"P{}\"))", paths.len());
        paths.push(path);
        let files = format!("(require-all {inside} (vnode-type REGULAR-FILE))");
        let (writing, seeing) = match access {
            Access::Writable => ("allow", "allow"),
            Access::ReadOnly | Access::Link(_) | Access::Replaced { .. } => ("deny", "allow"),
            Access::Empty => ("deny", "deny"),
        };
        profile +=
            &format!("({writing} file-write* {inside})\n({seeing} file-read-data {files})\n");
        profile += &format!("({seeing} network-outbound (remote unix-socket {inside}))\n");
        if *access == Access::Empty {
            let locks = r#"(vnode-type DIRECTORY) (regex #"\.lock$")"#;
            profile += &format!("(allow file-write* (require-all {inside} {locks}))\n");
        }
        // Rules go by name, so moving a folder would free what is read-only inside it.
        let around = path.ancestors().filter(|folder| plan.is_writable(folder));
        pinned.extend(around.filter(|folder| *folder == path || *access != Access::Writable));
    }
    for folder in pinned {
        let folder_itself =
            format!("(literal (param \"P{}\")) (vnode-type DIRECTORY)", paths.len());
        profile += &format!("(deny file-write-unlink (require-all {folder_itself}))\n");
        paths.push(folder);
    }
    (profile + LAST_RULES, paths)
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    #[test]
    fn inner_rules_come_later_and_no_path_is_in_the_profile() {
        let mut plan = Plan::new(true);
        let work = Path::new("/w\") (allow default");
        plan.set(work, Access::Writable);
        plan.protect(&work.join(".git/hooks"));
        let (profile, paths) = profile(&plan);
        assert!(!profile.contains("/w"));
        let rules = |operation: &str| -> Vec<(bool, &Path)> {
            let lines = profile.lines().filter(|line| line.contains(operation));
            let rule = |line: &str| {
                let number: usize = line.split("\"P").nth(1)?.split('"').next()?.parse().ok()?;
                Some((line.starts_with("(allow"), paths[number]))
            };
            lines.filter_map(rule).collect()
        };
        let (git, hooks) = (work.join(".git"), work.join(".git/hooks"));
        let (root, temporary) = (Path::new("/"), Path::new(crate::sandbox::plan::TEMPORARY));
        assert_eq!(
            rules("file-write* (subpath"),
            [(false, root), (false, temporary), (true, work), (false, &*hooks)]
        );
        assert_eq!(rules("file-write-unlink"), [(false, work), (false, &*git)]);
        assert_eq!(rules("network-outbound")[1], (false, temporary));
    }

    #[test]
    fn the_temporary_folder_is_named_and_granted() {
        let words = words(&Plan::new(true), "/var/own tmp".as_ref());
        assert_eq!(words[1], "TMPDIR=/var/own tmp");
        assert!(words.contains(&"P2=/var/own tmp".into()));
        assert_eq!(words.last().unwrap(), "--");
    }

    #[tokio::test]
    #[cfg(target_os = "macos")]
    async fn it_holds_on_this_machine() {
        find().await.unwrap();
    }
}
