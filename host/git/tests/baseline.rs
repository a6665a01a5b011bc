use std::collections::BTreeMap;
use std::time::Duration;

use super::*;
use crate::git::Baseline;
use crate::git::snapshot::MAX_FILE_BYTES;

async fn take(fixture: &Fixture, directory: &str) -> Baseline {
    Baseline::take(&fixture.repository.join(directory), &fixture.root.join("scratch"))
        .await
        .unwrap()
        .unwrap()
}

async fn summary(baseline: &Baseline) -> Vec<String> {
    let files = baseline.changes().await.unwrap().files;
    files
        .iter()
        .map(|file| {
            format!("{:?} {} +{} -{}", file.status, file.path, file.additions, file.deletions)
        })
        .collect()
}

fn contents(path: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    match path.read_dir() {
        Ok(entries) => entries.flat_map(|entry| contents(&entry.unwrap().path())).collect(),
        Err(_) => [(path.to_owned(), fs::read(path).unwrap())].into(),
    }
}

#[tokio::test]
async fn there_is_no_baseline_where_git_sees_nothing() {
    let fixture = Fixture::new();
    write(&fixture.repository, "out.log/deep/er/file", "x");
    for directory in
        ["..", ".git", "out.log", "out.log/deep/er"].map(|name| fixture.repository.join(name))
    {
        assert!(
            Baseline::take(&directory, &fixture.root).await.unwrap().is_none(),
            "{directory:?}"
        );
    }
}

#[tokio::test]
async fn commits_and_untracked_files_count_but_earlier_dirt_does_not() {
    let fixture = Fixture::new();
    let top = &fixture.repository;
    write(top, "a", "one\ndirt\n");
    write(top, "old", "dirt\n");
    let baseline = take(&fixture, "").await;
    assert_eq!(baseline.changes().await.unwrap(), Default::default());

    write(top, "a", "one\ndirt\nwork\n");
    write(top, "forced.log", "kept\n");
    git(top, "add --force forced.log");
    git(top, "mv b moved");
    commit(top);
    write(top, "new", "x\ny\n");
    write(top, "ignored.log", "x\n");
    fs::remove_file(top.join("sub/c")).unwrap();
    let expected = [
        "Modified a +1 -0",
        "Added forced.log +1 -0",
        "Renamed moved +0 -0",
        "Added new +2 -0",
        "Deleted sub/c +0 -1",
    ];
    assert_eq!(summary(&baseline).await, expected);
    let changes = baseline.changes().await.unwrap();
    assert!(
        changes.diff.contains("--- a/a\n+++ b/a\n@@ -1,2 +1,3 @@\n one\n dirt\n+work\n"),
        "{}",
        changes.diff
    );
    let renamed =
        r#"{"path":"moved","status":"renamed","additions":0,"deletions":0,"previousPath":"b"}"#;
    assert_eq!(serde_json::to_string(&changes.files[2]).unwrap(), renamed);
}

#[tokio::test]
async fn old_files_that_stop_being_ignored_do_not_count() {
    let fixture = Fixture::new();
    let top = &fixture.repository;
    write(top, "keys.log", "secret\n");
    write(top, "cache.log/deep/old", "x\n");
    let baseline = take(&fixture, "").await;
    write(top, ".gitignore", "");
    write(top, "cache.log/deep/new", "x\n");
    assert_eq!(
        summary(&baseline).await,
        ["Modified .gitignore +0 -1", "Added cache.log/deep/new +1 -0"]
    );
}

#[tokio::test]
async fn the_repository_is_untouched_and_no_scratch_file_stays() {
    let fixture = Fixture::new();
    git(&fixture.repository, "update-index --split-index");
    write(&fixture.repository, "a", "dirt\n");
    let before = contents(&fixture.repository.join(".git"));
    let baseline = take(&fixture, "").await;
    write(&fixture.repository, "b", "owt\n");
    assert_eq!(summary(&baseline).await, ["Modified b +1 -1"]);
    drop(baseline);
    assert!(contents(&fixture.repository.join(".git")) == before);
    let emptied = async {
        while fixture.root.join("scratch").read_dir().unwrap().count() > 0 {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(120), emptied).await.unwrap();
}

#[tokio::test]
async fn a_repository_needs_no_commit_and_may_use_sha256() {
    for options in ["", "--object-format=sha256"] {
        let fixture = Fixture::without_commit(options);
        let empty = take(&fixture, "").await;
        write(&fixture.repository, "a", "one\n");
        git(&fixture.repository, "add a");
        let staged = take(&fixture, "").await;
        write(&fixture.repository, "a", "one\ntwo\n");
        assert_eq!(summary(&empty).await, ["Added a +2 -0"]);
        assert_eq!(summary(&staged).await, ["Modified a +1 -0"]);
    }
}

#[tokio::test]
async fn only_the_directory_counts_even_beside_a_conflict() {
    let fixture = Fixture::new();
    let top = &fixture.repository;
    for branch in ["left", "right"] {
        git(top, &format!("switch --create {branch} main"));
        write(top, "a", branch);
        write(top, "[s]ub/both", format!("{branch}\n"));
        commit(top);
    }
    assert!(!isolated("git", top).args(["merge", "left"]).output().unwrap().status.success());
    let (whole, part) = (take(&fixture, "").await, take(&fixture, "[s]ub").await);
    write(top, "sub/c", "other\n");
    write(top, "[s]ub/both", "left\n");
    assert_eq!(summary(&part).await, ["Modified [s]ub/both +0 -4"]);
    assert_eq!(summary(&whole).await, ["Modified [s]ub/both +0 -4", "Modified sub/c +1 -1"]);
    fs::remove_dir_all(top.join("[s]ub")).unwrap();
    assert_eq!(summary(&part).await, ["Deleted [s]ub/both +0 -5"]);
}

#[tokio::test]
async fn the_directory_may_be_deep_in_untracked_ones() {
    let fixture = Fixture::new();
    write(&fixture.repository, "x/y/z/old.log", "x\n");
    let baseline = take(&fixture, "x/y/z").await;
    write(&fixture.repository, "x/y/z/new", "x\n");
    assert_eq!(summary(&baseline).await, ["Added x/y/z/new +1 -0"]);
}

#[tokio::test]
async fn an_ignored_directory_counts_if_it_has_tracked_files() {
    let fixture = Fixture::new();
    write(&fixture.repository, "out.log/y/z/kept", "x\n");
    git(&fixture.repository, "add --force out.log");
    let baseline = take(&fixture, "out.log/y/z").await;
    write(&fixture.repository, "out.log/y/z/kept", "y\n");
    assert_eq!(summary(&baseline).await, ["Modified out.log/y/z/kept +1 -1"]);
}

#[tokio::test]
async fn files_outside_a_sparse_checkout_are_not_deleted() {
    let fixture = Fixture::new();
    git(&fixture.repository, "sparse-checkout set --sparse-index other");
    let baseline = take(&fixture, "").await;
    write(&fixture.repository, "a", "work\n");
    commit(&fixture.repository);
    assert_eq!(summary(&baseline).await, ["Modified a +1 -1"]);
}

#[tokio::test]
async fn binary_and_huge_files_are_listed_without_their_content() {
    let fixture = Fixture::new();
    let resize = |name: &str, extra: u64| {
        fs::File::create(fixture.repository.join(name))
            .unwrap()
            .set_len(MAX_FILE_BYTES + extra)
            .unwrap();
    };
    resize("grows", 1);
    resize("stays", 2);
    let baseline = take(&fixture, "").await;
    assert_eq!(summary(&baseline).await, [""; 0]);
    resize("grows", 3);
    resize("huge", 4);
    write(&fixture.repository, "binary", b"\0\xff");
    assert_eq!(
        summary(&baseline).await,
        ["Added binary +0 -0", "Modified grows +0 -0", "Added huge +0 -0"]
    );
    assert_eq!(baseline.changes().await.unwrap().diff.matches("Binary files").count(), 3);
}

#[tokio::test]
async fn the_list_and_the_diff_are_bounded() {
    let fixture = Fixture::new();
    let baseline = take(&fixture, "").await;
    for number in 0..120 {
        write(
            &fixture.repository,
            format!("file{number}"),
            format!("{}\n", "é".repeat(999)).repeat(40),
        );
    }
    let changes = baseline.changes().await.unwrap();
    assert_eq!((changes.files.len(), changes.total, changes.files[49].additions), (50, 120, 40));
    assert!(changes.diff.len() <= 8 << 20);
    assert!(changes.diff.ends_with("é\n[The diff is cut here, at its limit of 8 MiB.]\n"));
}

#[tokio::test]
async fn nested_repositories_count_but_nested_worktrees_do_not() {
    let fixture = Fixture::new();
    let top = &fixture.repository;
    fixture.add_submodule();
    git(top, "worktree add linked");
    git(top, "init doomed");
    git(top, "init nested");
    write(top, "nested/old", "dirt\n");
    let baseline = take(&fixture, "").await;
    assert_eq!(summary(&baseline).await, [""; 0]);

    git(top, "init fresh");
    fs::remove_dir_all(top.join("doomed")).unwrap();
    for name in ["linked/a", "module/a", "nested/new", "fresh/new"] {
        write(top, name, "work\n");
    }
    let expected = [
        "Deleted doomed/ +0 -0",
        "Added nested/new +1 -0",
        "Modified module/a +1 -1",
        "Added fresh/new +1 -0",
    ];
    assert_eq!(summary(&baseline).await, expected);
    assert!(baseline.changes().await.unwrap().diff.contains("--- a/module/a\n+++ b/module/a\n"));
}

#[tokio::test]
async fn a_linked_worktree_has_its_own_changes() {
    let fixture = Fixture::new();
    let worktree = fixture.worktree("w").await;
    let baseline = Baseline::take(&worktree.path, &fixture.root).await.unwrap().unwrap();
    write(&fixture.repository, "a", "other\n");
    write(&worktree.path, "b", "work\n");
    commit(&worktree.path);
    assert_eq!(summary(&baseline).await, ["Modified b +1 -1"]);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn unusual_names_and_kinds_of_file_are_reported() {
    let mut fixture = Fixture::new();
    let top = fixture.root.join("a \"new\":\nname");
    fs::rename(&fixture.repository, &top).unwrap();
    fixture.repository = top.clone();
    let baseline = take(&fixture, "").await;
    for name in [&b"--flag"[..], b":(top)*", b"caf\xe9", "tab\tline\n\"é\"".as_bytes()] {
        write(&top, crate::git::command::path_from(name), "x\n");
    }
    fs::remove_file(top.join("a")).unwrap();
    write(&top, "a/inner", "x\n");
    fs::remove_file(top.join("b")).unwrap();
    assert!(Command::new("mkfifo").arg(top.join("b")).status().unwrap().success());
    fs::remove_dir_all(top.join("sub")).unwrap();
    std::os::unix::fs::symlink("a", top.join("sub")).unwrap();
    let expected = [
        "Added --flag +1 -0",
        "Added :(top)* +1 -0",
        "Deleted a +0 -1",
        "Added a/inner +1 -0",
        "Deleted b +0 -1",
        "Added caf\u{fffd} +1 -0",
        "Added sub +1 -0",
        "Deleted sub/c +0 -1",
        "Added tab\tline\n\"é\" +1 -0",
    ];
    assert_eq!(summary(&baseline).await, expected);
}

#[cfg(unix)]
#[tokio::test]
async fn no_program_of_the_repository_runs() {
    let fixture = Fixture::new();
    let top = &fixture.repository;
    fixture.add_submodule();
    fixture.configure_programs(&top.join(".git/modules/module"));
    let mark = fixture.configure_programs(&top.join(".git"));
    write(top, ".gitattributes", "* filter=x diff=x\n");
    let baseline = take(&fixture, "").await;
    write(top, "a", "eno\n");
    write(top, "module/a", "eno\n");
    assert_eq!(summary(&baseline).await, ["Modified a +1 -1", "Modified module/a +1 -1"]);
    assert_eq!(fs::read_to_string(&mark).ok(), None);
    isolated("git", top).arg("status").output().unwrap();
    assert!(mark.exists(), "plain git should have run them");
}
