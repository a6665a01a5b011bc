use super::*;
use crate::git::sandbox::{Linked, code_paths};

#[test]
fn code_paths_cover_submodules() {
    let fixture = Fixture::new();
    fixture.add_submodule();
    let in_each = ["commondir", "config", "config.worktree", "hooks"];
    let folders = [".git", ".git/modules/module"].map(|name| fixture.repository.join(name));
    let expected = folders.map(|folder| in_each.map(|name| folder.join(name))).concat();
    assert_eq!(code_paths(&fixture.repository), expected);
    assert!(code_paths(&fixture.root).is_empty());
}

#[tokio::test]
async fn only_a_worktree_that_the_repository_knows_gets_to_write_there() {
    let fixture = Fixture::new();
    let worktree = fixture.worktree("w").await;
    let expected = ["worktrees/w", "objects", "refs/heads/agent", "logs/refs/heads/agent"];
    let expected = expected.map(|name| fixture.repository.join(".git").join(name));
    assert_eq!(Linked::containing(&worktree.path.join("sub")).unwrap().for_commits(), expected);
    assert!(Linked::containing(&fixture.repository).is_none());

    write(&fixture.root, "copy/.git", fs::read(worktree.path.join(".git")).unwrap());
    assert!(Linked::containing(&fixture.root.join("copy")).is_none());
    write(&expected[0], "HEAD", "ref: refs/heads/../../hooks/name\n");
    assert_eq!(Linked::containing(&worktree.path).unwrap().for_commits(), expected[..2]);
}

#[tokio::test]
async fn a_recorded_worktree_gets_its_recorded_branch_whichever_it_is_on() {
    let fixture = Fixture::new();
    let worktree = fixture.worktree("w").await;
    let before = Linked::recorded(&worktree).unwrap().for_commits();
    git(&worktree.path, "switch --create develop");
    assert_eq!(Linked::recorded(&worktree).unwrap().for_commits(), before);
}
