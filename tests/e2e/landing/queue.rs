//! Several landings on one branch.

use super::*;

#[test]
fn every_commit_is_a_tree_that_passed_and_bad_work_lands_through_nobody() {
    for width in [1, 4] {
        let rig = repository(&[]);
        rig.config("config.toml", format!("[projects.{:?}]\nparallel_checks = {width}", rig.cwd));
        let (bridges, gate, log) = ([rig.open(), rig.open()], rig.gate(), rig.path("outside/log"));
        let check = format!("{}; ! test -e bad && echo $(ls) >> {log:?}", gate.command());
        let runs =
            ["a", "bad", "c", "d"].map(|name| worked(&rig, &bridges[0], &format!("touch {name}")));
        let landings =
            Vec::from_iter(runs.iter().zip(bridges.iter().cycle()).map(|(run, bridge)| {
                begin_landing(bridge, run, json!({"check": check, "maxFixes": 0}))
            }));
        gate.await_arrivals(width);
        gate.open();
        let ended = json!(Vec::from_iter(landings.iter().map(|run| bridges[0].finish(run))));
        assert_eq!(ended.column("phase"), ["terminal", "check-failed", "terminal", "terminal"]);
        assert_eq!(files_on_main(&rig), "a c d");
        for commit in git(&rig, "rev-list -3 main").lines() {
            let tree = git(&rig, &format!("ls-tree --name-only {commit}")).replace('\n', " ");
            assert!(rig.contents(&log).lines().any(|passed| passed == tree), "{tree}");
        }
    }
}

#[test]
fn others_go_ahead_while_one_resolves_its_conflict() {
    let rig = repository(&[("file", "one\n")]);
    let (bridge, [working, fixing]) = (rig.open(), [rig.gate(), rig.gate()]);
    let [work, fix] = ["echo agent > file", "echo both > file"].map(|it| rig.backend.shell(it));
    let steps = [work.after(&working), Step::text("first"), fix.after(&fixing)];
    let slow = rig.start(&bridge, &steps, json!({"land": true}));
    working.await_arrivals(1);
    commit(&rig, &[("file", "person\n")]);
    working.open();
    fixing.await_arrivals(1);
    assert_landed(&rig, &rig.run(&bridge, &[rig.backend.write("b", "")], json!({"land": true})));
    fixing.open();
    assert_landed(&rig, &bridge.finish(&slow));
    assert_eq!(
        (files_on_main(&rig), rig.contents("work/file")),
        ("b file".into(), "both\n".into())
    );
}

#[test]
fn lines_that_a_union_merged_leave_with_the_work_that_failed() {
    let rig = repository(&[(".gitattributes", "lines merge=union\n"), ("lines", "")]);
    rig.config("config.toml", format!("[projects.{:?}]\nparallel_checks = 3", rig.cwd));
    let (bridge, gate) = (rig.open(), rig.gate());
    // As a formatter would, it edits a file of one run's, and the one that they share.
    let check = format!("{}; sed -i s/B/b/ own-* lines; ! test -e own-x", gate.command());
    let runs = ["x", "a", "B"]
        .map(|name| worked(&rig, &bridge, &format!("echo {name} | tee own-{name} >> lines")));
    let landings = [0, 1, 2].map(|place| {
        let run = begin_landing(&bridge, &runs[place], json!({"check": check, "maxFixes": 0}));
        gate.await_arrivals(place + 1);
        run
    });
    gate.open();
    let ended = json!(landings.map(|run| bridge.finish(&run)));
    assert_eq!(ended.column("phase"), ["check-failed", "terminal", "terminal"], "{ended}");
    assert_eq!([rig.contents("work/lines"), rig.contents("work/own-B")], ["a\nb\n", "b\n"]);
}

#[test]
fn guidance_during_the_check_is_worked_in_and_checked() {
    let rig = repository(&[]);
    let (bridge, gate, log) = (rig.open(), rig.gate(), rig.path("outside/log"));
    let check = format!("{}; echo $(ls) >> {log:?}", gate.command());
    let landing =
        begin_landing(&bridge, &worked(&rig, &bridge, "touch a"), json!({"check": check}));
    gate.await_arrivals(1);
    bridge.control(&landing, "guide", json!({"prompt": script(&[rig.backend.write("b", "")])}));
    gate.open();
    assert_landed(&rig, &bridge.finish(&landing));
    assert_eq!((files_on_main(&rig), rig.contents(log)), ("a b".into(), "a\na b\n".into()));
}

#[test]
fn a_read_only_judge_picks_the_best_of_three() {
    let rig = repository(&[]);
    let bridge = rig.open();
    let workers = ["a", "b", "c"].map(|label| {
        let arguments = json!({"label": label, "worktree": true, "check": "test -e search"});
        rig.start(&bridge, &[rig.backend.write("search", &format!("by {label}"))], arguments)
    });
    bridge.call(
        "wait",
        json!({"runIds": ["a", "b", "c"], "until": "all-done", "timeoutMs": 600_000}),
    );
    let trees = workers.each_ref().map(worktree);
    let steps = [rig.backend.read(trees[1].join("search")), Step::text(r#"{"best": "b"}"#)];
    let arguments = json!({
        "label": "judge", "workspaceAccess": "shared",
        "resources": trees.map(|tree| json!({"key": tree, "mode": "shared"})),
        "outputSchema": {"properties": {"best": {"enum": ["a", "b", "c"]}}, "required": ["best"]},
    });
    let best = rig.run(&bridge, &steps, arguments)["output"]["best"].take();
    assert_has(&cli(&rig, &["transcript", "judge"]).success(), &["by b"]);

    assert_landed(&rig, &land(&bridge, &json!({"runId": best}), json!({})));
    for label in ["a", "c"] {
        let closed = bridge.call("close", json!({"runId": label, "discard": true}));
        let saved = closed["worktree"]["saved"].text();
        assert_eq!(git(&rig, &format!("show {saved}:search")), format!("by {label}"));
    }
    assert_eq!(
        (rig.contents("work/search"), git(&rig, "branch")),
        ("by b".into(), "* main".into())
    );
}
