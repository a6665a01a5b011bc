use super::*;

/// Stores files in base64, and notes each time that it runs outside the guard's prefix.
fn encoded() -> (Fixture, Guard) {
    let fixture = Fixture::new();
    let escape = format!("test -n \"$CONFINED\" || touch '{}/escaped'", fixture.root.display());
    let top = &fixture.repository;
    for (step, command) in
        [("clean", "test -e %f && printf %%s '' && base64"), ("smudge", "base64 -d")]
    {
        let setting = [&format!("filter.x.{step}"), &format!("{escape}; {command}")];
        assert!(isolated("git", top).arg("config").args(setting).status().unwrap().success());
    }
    git(top, "config filter.x.required true");
    write(top, ".gitattributes", "*.key filter=x\n");
    write(top, "it's; $(a) %f.key", "one\n");
    commit(top);
    fs::remove_file(fixture.root.join("escaped")).unwrap();
    (fixture, Guard::default().confining(vec!["env".into(), "CONFINED=it's 100%f".into()]))
}

#[tokio::test]
async fn a_worktree_holds_what_the_checkout_would_and_filters_are_confined() {
    let (fixture, guard) = encoded();
    let name = "it's; $(a) %f.key";
    let mut worktree = Worktree::plan(&fixture.repository, None, &fixture.root, "w").await.unwrap();
    let top = worktree.path.clone();
    assert_eq!(worktree.make(&top, &guard).await.unwrap().warnings, [""; 0]);
    assert_eq!(read(&top, name), "one\n");

    let baseline = fixture.baseline(&top, Some(&worktree), &guard).await;
    write(&top, name, "one\n");
    assert_eq!(summary(&baseline).await, [""; 0]);
    write(&top, name, "two\n");
    assert!(baseline.changes().await.unwrap().diff.ends_with("-b25lCg==\n+dHdvCg==\n"));
    let tree = worktree.work_tree(&Guard::default()).await.unwrap();
    assert!(!fixture.root.join("escaped").exists());
    commit(&top);
    assert_eq!(tree, git(&top, "rev-parse HEAD^{tree}"));
}

#[tokio::test]
async fn a_caller_who_gives_up_on_a_hanging_filter_leaves_nothing() {
    let (fixture, _) = encoded();
    let (pipe, parent) = (fixture.root.join("pipe"), fixture.root.join("worktrees"));
    assert!(Command::new("mkfifo").arg(&pipe).status().unwrap().success());
    let hang = format!("exec sleep 600 > '{}'", pipe.display());
    let guard = Guard::default().confining(vec!["sh".into(), "-c".into(), hang]);
    git(&fixture.repository, "branch side");
    let plan = Worktree::plan(&fixture.repository, Some("side"), &parent, "w").await.unwrap();
    let mut worktree = plan.clone();
    let mut pipe = tokio::select! {
        made = worktree.make(&plan.path, &guard) => panic!("{made:?}"),
        pipe = tokio::fs::File::open(pipe) => pipe.unwrap(),
    };
    plan.settled().await;
    assert_eq!(parent.read_dir().unwrap().count(), 0);
    assert_eq!(git(&fixture.repository, "branch --list agent/*"), "");
    // The pipe closes when the filter has been killed.
    tokio::io::copy(&mut pipe, &mut tokio::io::sink()).await.unwrap();
}

#[tokio::test]
#[ignore = "needs Git LFS, which tests/run installs"]
async fn large_files_come_from_the_repositorys_store_and_never_from_its_server() {
    let (fixture, guard) = (Fixture::new(), Guard::default().confining(Vec::new()));
    let top = &fixture.repository;
    let server = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let filter = format!("'{}/.tools/lfs/bin/git-lfs' filter-process", env!("CARGO_MANIFEST_DIR"));
    assert!(
        isolated("git", top)
            .args(["config", "filter.lfs.process", &filter])
            .status()
            .unwrap()
            .success()
    );
    git(top, "config filter.lfs.required true");
    // The hooks that it installs would look for it on the `PATH`.
    git(top, "config core.hooksPath /dev/null");
    git(top, &format!("config lfs.url http://{}", server.local_addr().unwrap()));
    write(top, ".gitattributes", "*.big filter=lfs -text\n");
    write(top, "absent.big", "absent\n");
    commit(top);
    fs::remove_dir_all(top.join(".git/lfs/objects")).unwrap();
    fs::remove_file(top.join("absent.big")).unwrap();
    write(top, "present.big", "present\n");
    git(top, "add present.big");
    git(top, "commit --message present");

    let mut worktree = Worktree::plan(top, None, &fixture.root, "w").await.unwrap();
    let top = worktree.path.clone();
    worktree.make(&top, &guard).await.unwrap();
    assert_eq!(read(&top, "present.big"), "present\n");
    assert!(read(&top, "absent.big").starts_with("version "));
    server.set_nonblocking(true).unwrap();
    assert!(server.accept().is_err());

    let baseline = fixture.baseline(&top, Some(&worktree), &guard).await;
    write(&top, "present.big", "new\n");
    assert_eq!(summary(&baseline).await, ["Modified present.big +2 -2"]);
    let tree = worktree.work_tree(&guard).await.unwrap();
    git(&fixture.repository, &format!("checkout {tree} -- present.big"));
    assert_eq!(read(&fixture.repository, "present.big"), "new\n");
}
