use super::*;
use crate::git::{code_paths, linked_git_paths};

#[test]
fn code_paths_cover_submodules() {
    let fixture = Fixture::new();
    fixture.add_submodule();
    let expected = ["config", "hooks", "modules/module/config", "modules/module/hooks"];
    assert_eq!(
        code_paths(&fixture.repository),
        expected.map(|name| fixture.repository.join(".git").join(name))
    );
    assert!(code_paths(&fixture.root).is_empty());
}

#[tokio::test]
async fn only_a_worktree_that_the_repository_knows_gets_to_write_there() {
    let fixture = Fixture::new();
    let worktree = fixture.worktree("w").await;
    let expected = ["worktrees/w", "objects", "refs/heads/agent", "logs/refs/heads/agent"];
    let expected = expected.map(|name| fixture.repository.join(".git").join(name));
    assert_eq!(linked_git_paths(&worktree.path.join("sub")).unwrap().writable, expected);
    assert_eq!(linked_git_paths(&fixture.repository), None);

    write(&fixture.root, "copy/.git", fs::read(worktree.path.join(".git")).unwrap());
    assert_eq!(linked_git_paths(&fixture.root.join("copy")), None);
    write(&expected[0], "HEAD", "ref: refs/heads/../../hooks/name\n");
    assert_eq!(linked_git_paths(&worktree.path).unwrap().writable, expected[..2]);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_confined_shell_can_commit_and_do_no_more() {
    let fixture = Fixture::new();
    let worktree = fixture.worktree("w").await;
    let confined = |script: &str| {
        let paths = linked_git_paths(&worktree.path).unwrap();
        let mut command = isolated("bwrap", &worktree.path);
        command.args(["--ro-bind", "/", "/", "--dev", "/dev"]);
        for path in paths.writable.iter().chain([&worktree.path]) {
            command.arg("--bind").args([path, path]);
        }
        for path in &paths.protected {
            command.arg("--ro-bind").args([path, path]);
        }
        command.args(["sh", "-c", script]).output().unwrap()
    };
    let commit = || {
        let output = confined("echo more >> a && git add a && git commit --quiet --message work");
        assert!(output.status.success(), "{output:?}");
    };
    commit();
    for script in [
        "git config core.fsmonitor x",
        "git update-ref refs/heads/main HEAD",
        "touch \"$(git rev-parse --git-common-dir)/hooks/pre-commit\"",
        "echo >> \"$(git rev-parse --git-dir)/commondir\"",
        "echo >> .git",
    ] {
        assert!(!confined(script).status.success(), "{script}");
    }
    git(&fixture.repository, "pack-refs --all");
    commit();
    assert_eq!(git(&fixture.repository, "rev-list --count main..agent/w"), "2");
}
