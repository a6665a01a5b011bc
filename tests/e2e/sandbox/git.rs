//! Git in a confined worktree: ordinary work goes on, and the person's stays theirs.

use bridge_tests::*;

use super::{rig, sh, under_each_kernel};

under_each_kernel!(
    a_worktree_has_its_own_stash_and_settings
    no_clean_up_loses_a_branch_or_the_persons_stash
    a_run_in_place_has_the_repository_from_a_subfolder
);

/// A repository with a second branch, a stash and an edit that is not committed.
fn busy_repository(rig: &Rig) {
    rig.file("work/pkg/a", "one\n");
    rig.commit_workspace();
    rig.git("work", &["branch", "develop"]);
    rig.file("work/pkg/a", "stashed\n");
    rig.git("work", &["stash"]);
    rig.file("work/pkg/a", "edited\n");
}

fn a_worktree_has_its_own_stash_and_settings(rig: Rig) {
    busy_repository(&rig);
    rig.file("work/more.gitconfig", "[more]\nvalue = included\n");
    rig.git("work", &["config", "include.path", "../more.gitconfig"]);
    let script = format!(
        "(cd {:?} && git checkout -- .; git stash; git stash pop) > /dev/null 2>&1
        (git stash; git stash pop) > /dev/null 2>&1; cat pkg/a
        set -e; exec 2> /dev/null
        echo mine > pkg/a; git stash -q; git stash pop -q; cat pkg/a
        git config core.hooksPath .husky; git config core.hooksPath; git config more.value
        git switch -qc fix; git commit -qam Fix; git tag fixed; git rebase -q main fix; git checkout -q fix
        echo all done",
        rig.cwd
    );
    let (run, printed) = sh(&rig, &rig.open(), &script, json!({"worktree": true}));
    assert_eq!(printed, "one\nmine\n.husky\nincluded\nall done\n");
    assert_eq!(rig.contents("work/pkg/a"), "edited\n");
    assert_eq!(rig.git("work", &["show", "stash@{0}:pkg/a"]), "stashed\n");
    assert_eq!(rig.git("work", &["log", "--format=%s", "fix"]), "Fix\nBegin\n");
    assert!(!rig.contents("work/.git/config").contains("husky"));
    let common = rig.git(run["worktree"]["path"].text(), &["rev-parse", "--git-common-dir"]);
    assert_eq!(common.trim(), rig.path("work/.git").to_str().unwrap());
}

fn no_clean_up_loses_a_branch_or_the_persons_stash(rig: Rig) {
    busy_repository(&rig);
    let script = "git pack-refs --all; git gc --prune=now; git prune --expire=now; git repack -ad; git worktree prune";
    let bridge = rig.open();
    for _packed in [false, true] {
        sh(&rig, &bridge, script, json!({"worktree": true}));
        rig.git("work", &["fsck"]);
        rig.git("work", &["rev-parse", "main", "develop"]);
        assert_eq!(rig.git("work", &["show", "stash@{0}:pkg/a"]), "stashed\n");
        rig.git("work", &["pack-refs", "--all"]);
    }
}

fn a_run_in_place_has_the_repository_from_a_subfolder(rig: Rig) {
    busy_repository(&rig);
    let script = "git switch -qc fix && git commit -qam Fix && git config core.hooksPath .husky";
    assert_eq!(sh(&rig, &rig.open(), script, json!({"cwd": rig.path("work/pkg")})).1, "");
    assert_eq!(rig.git("work", &["log", "--format=%s", "fix"]), "Fix\nBegin\n");
}

#[test]
#[ignore = "needs Pi and bubblewrap"]
fn under_bubblewrap_a_commit_is_quiet_and_the_persons_branch_stays() {
    let rig = rig(Backend::Pi);
    busy_repository(&rig);
    let script =
        "git commit -qm Empty --allow-empty; git update-ref refs/heads/main HEAD 2> /dev/null";
    assert_eq!(sh(&rig, &rig.open(), script, json!({"worktree": true})).1, "");
    assert_eq!(rig.git("work", &["log", "--format=%s", "main"]), "Begin\n");
}
