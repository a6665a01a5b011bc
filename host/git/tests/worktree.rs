use super::*;

async fn kept(worktree: &Worktree) -> String {
    let reason = worktree.remove_if_nothing_is_lost().await.unwrap().expect("it should be kept");
    assert!(worktree.path.exists() && reason.contains(worktree.path.to_str().unwrap()), "{reason}");
    reason.split_once(": ").unwrap().1.to_owned()
}

async fn remove(worktree: &Worktree) {
    assert_eq!(worktree.remove_if_nothing_is_lost().await.unwrap(), None);
    assert!(!worktree.path.exists());
}

fn branches(fixture: &Fixture) -> String {
    git(&fixture.repository, "branch --format=%(refname:short)")
}

#[tokio::test]
async fn it_is_made_from_a_subdirectory_or_another_worktree() {
    let fixture = Fixture::new();
    let cwd = fixture.repository.join("untracked");
    fs::create_dir(&cwd).unwrap();
    let first = Worktree::create(&cwd, None, &fixture.root, "first").await.unwrap();
    let expected = Worktree {
        path: fixture.root.join("first"),
        branch: "agent/first".into(),
        repository: fixture.repository.clone(),
        base_commit: git(&fixture.repository, "rev-parse HEAD"),
    };
    assert_eq!(first, expected);
    assert!(first.map(&cwd) == first.path.join("untracked") && first.map(&cwd).is_dir());
    assert_eq!(first.map(&fixture.repository).as_os_str(), first.path.as_os_str());
    assert_eq!(first.map(&fixture.root), fixture.root);

    write(&first.path, "new", "work");
    commit(&first.path);
    let second = Worktree::create(&first.path, None, &fixture.root, "second").await.unwrap();
    let third = Worktree::create(&first.path, Some("HEAD~"), &fixture.root, "third").await.unwrap();
    assert!(second.path.join("new").exists());
    assert_eq!(third.base_commit, first.base_commit);
    assert_eq!(kept(&first).await, "unmerged commits (1)");
    remove(&second).await;
}

#[tokio::test]
async fn many_are_made_and_removed_at_once() {
    let fixture = Fixture::new();
    let names: Vec<String> = (0..12).map(|number| format!("w{number}")).collect();
    let worktrees =
        futures::future::join_all(names.iter().map(|name| fixture.worktree(name))).await;
    assert!(worktrees.iter().all(|worktree| worktree.path.join("sub/c").exists()));
    futures::future::join_all(worktrees.iter().map(remove)).await;
    assert_eq!(branches(&fixture), "main");
    assert_eq!(git(&fixture.repository, "worktree list").lines().count(), 1);
}

#[tokio::test]
async fn a_refusal_names_its_cause_and_leaves_nothing() {
    let (fixture, empty) = (Fixture::new(), Fixture::without_commit(""));
    let top = &fixture.repository;
    git(top, "branch agent/taken");
    for (cwd, base_ref, name, expected) in [
        (&fixture.root, None, "w", "is not in a git repository"),
        (&empty.repository, None, "w", "has no commit yet"),
        (top, Some("nope"), "w", "baseRef \"nope\" names no commit"),
        (top, Some("--all"), "w", "names no commit"),
        (top, Some("^main"), "w", "names no commit"),
        (top, Some("main:a"), "w", "names no commit"),
        (top, None, "../w", "cannot name a worktree"),
        (top, None, "taken", "already exists"),
    ] {
        let error = format!(
            "{:#}",
            Worktree::create(cwd, base_ref, &fixture.root, name).await.unwrap_err()
        );
        assert!(error.contains(expected), "{error}");
    }
    let blob = git(top, "rev-parse main:a");
    fs::remove_file(top.join(".git/objects").join(&blob[..2]).join(&blob[2..])).unwrap();
    assert!(Worktree::create(top, None, &fixture.root, "w").await.is_err());
    assert_eq!(branches(&fixture), "agent/taken\nmain");
    assert_eq!(fixture.root.read_dir().unwrap().count(), 1);
}

#[tokio::test]
async fn every_kind_of_work_keeps_it() {
    let fixture = Fixture::new();
    let commit = "commit --all --message work";
    let cases: [(&str, &[&str], &str); 9] = [
        ("a", &[], "uncommitted changes (a)"),
        ("new", &[], "untracked files (new)"),
        ("new", &["add new"], "uncommitted changes (new)"),
        ("out.log", &[], "ignored files (out.log)"),
        ("a", &["update-index --assume-unchanged a"], "files that git was told not to watch (a)"),
        ("a", &[commit], "unmerged commits (1)"),
        (
            "a",
            &["switch --detach", commit],
            "commits on a detached HEAD (1; see `git reflog` there)",
        ),
        (
            "a",
            &["switch --detach", commit, "switch -"],
            "commits on a detached HEAD (1; see `git reflog` there)",
        ),
        ("a", &["restore a", "worktree lock ."], "it is locked"),
    ];
    for (number, (file, commands, expected)) in cases.into_iter().enumerate() {
        let worktree = fixture.worktree(&format!("w{number}")).await;
        write(&worktree.path, file, format!("work {number}"));
        for command in commands {
            git(&worktree.path, command);
        }
        assert_eq!(kept(&worktree).await, expected);
    }
}

#[tokio::test]
async fn a_submodule_keeps_it_only_if_it_is_filled() {
    let fixture = Fixture::new();
    fixture.add_submodule();
    remove(&fixture.worktree("empty").await).await;
    let filled = fixture.worktree("filled").await;
    write(&filled.path, "module/new", "work");
    assert_eq!(kept(&filled).await, "submodules (module)");
}

#[tokio::test]
async fn the_last_holder_of_its_base_is_kept() {
    let fixture = Fixture::new();
    git(&fixture.repository, "switch --detach");
    write(&fixture.repository, "a", "work");
    commit(&fixture.repository);
    remove(&fixture.worktree("first").await).await;
    let second = fixture.worktree("second").await;
    git(&fixture.repository, "switch main");
    assert_eq!(kept(&second).await, "no other branch holds the commit that it started from");
}

#[tokio::test]
async fn it_comes_back_with_its_merged_commits() {
    let fixture = Fixture::new();
    let worktree = fixture.worktree("w").await;
    remove(&worktree).await;
    remove(&worktree).await;
    worktree.restore().await.unwrap();
    write(&worktree.path, "new", "work");
    worktree.restore().await.unwrap();
    commit(&worktree.path);
    git(&fixture.repository, "merge agent/w");
    remove(&worktree).await;
    assert_eq!(branches(&fixture), "main");
    worktree.restore().await.unwrap();
    assert_eq!(fs::read_to_string(worktree.path.join("new")).unwrap(), "work");
    assert_eq!(git(&worktree.path, "status --short --branch"), "## agent/w");
}

#[tokio::test]
async fn it_comes_back_on_its_branch_after_being_deleted_by_hand() {
    let fixture = Fixture::new();
    let worktree = fixture.worktree("w").await;
    write(&worktree.path, "new", "work");
    commit(&worktree.path);
    fs::remove_dir_all(&worktree.path).unwrap();
    assert!(
        worktree
            .remove_if_nothing_is_lost()
            .await
            .unwrap()
            .unwrap()
            .starts_with("kept branch agent/w")
    );
    worktree.restore().await.unwrap();
    assert!(worktree.path.join("new").exists());
}

#[tokio::test]
async fn a_branch_that_is_checked_out_elsewhere_stays() {
    let fixture = Fixture::new();
    let worktree = fixture.worktree("w").await;
    git(&worktree.path, "switch --detach");
    git(&fixture.repository, "switch agent/w");
    remove(&worktree).await;
    assert_eq!(branches(&fixture), "agent/w\nmain");
}

#[cfg(unix)]
#[tokio::test]
async fn no_program_of_the_repository_runs() {
    let fixture = Fixture::new();
    let mark = fixture.configure_programs(&fixture.repository.join(".git"));
    let worktree = fixture.worktree("w").await;
    write(&worktree.path, "a", "eno\n");
    assert_eq!(kept(&worktree).await, "uncommitted changes (a)");
    write(&worktree.path, "a", "one\n");
    remove(&worktree).await;
    worktree.restore().await.unwrap();
    assert_eq!(fs::read_to_string(mark).ok(), None);
}
