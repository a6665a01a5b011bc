//! What lands, and as which commit.

use super::*;

#[test]
fn the_work_becomes_one_commit_whatever_the_agent_did_with_git() {
    let rig = repository(&[("old", "a long enough text\n"), ("tool", ""), ("gone", "")]);
    let command = r"git switch -c other && git mv old new && git commit -m 'Rename it' &&
        chmod +x tool && ln -s new link && rm gone && printf '\0\377' > binary";
    let task = format!("Tidy up\n{}", script(&[rig.backend.shell(command)]));
    let run = rig.run(&rig.open(), &[], json!({"land": true, "prompt": task}));
    assert_landed(&rig, &run);
    let message = git(&rig, "log -1 --format=%an%n%B");
    assert!(message.starts_with("Tests\nTidy up\n"), "{message}");
    assert_has(&message, &["Rename it", &format!("Agent-Run: {}", run["runId"].text())]);
    assert_eq!(git(&rig, "rev-list --count main"), "2");
    assert_eq!(
        git(&rig, "ls-tree --format=%(objectmode):%(path) main"),
        "100644:binary\n120000:link\n100644:new\n100755:tool"
    );
    assert_eq!((git(&rig, "status --short"), run["changes"]["total"].number()), ("".into(), 5));
    assert!(!worktree(&run).exists());
}

#[test]
fn a_run_that_changed_nothing_makes_no_commit() {
    let rig = repository(&[]);
    let run = rig.run(&rig.open(), &[], json!({"land": true}));
    assert_holds(
        &run,
        json!({"status": "completed", "landed": null, "worktree": {"removed": true}}),
    );
    assert_eq!(git(&rig, "rev-list --count main"), "1");
}

#[test]
fn commits_of_another_base_stay_out_and_a_target_need_not_be_checked_out() {
    let rig = repository(&[]);
    git(&rig, "switch -c draft");
    commit(&rig, &[("unready", "")]);
    let arguments = json!({"land": true, "targetBranch": "main"});
    assert_landed(&rig, &rig.run(&rig.open(), &[rig.backend.write("a", "")], arguments));
    assert_eq!((files_on_main(&rig), git(&rig, "status --short")), ("a".into(), "".into()));
}

#[test]
fn a_start_with_no_branch_or_no_identity_is_refused() {
    let rig = repository(&[]);
    let bridge = rig.open();
    let refused = |more| bridge.refused("start", rig.task(&[], more), "invalid_params");
    assert_has(&refused(json!({"land": true, "targetBranch": "--force"})), &["--force"]);
    git(&rig, "switch --detach");
    assert_has(&refused(json!({"land": true})), &["targetBranch"]);
    for config in ["", "[user]\nname = A\n", "[user]\nname = A\nemail = a@example.com\nname =\n"] {
        rig.file("home/.gitconfig", config);
        assert_has(&refused(json!({"land": true, "targetBranch": "main"})), &["user.email"]);
    }
}

#[test]
fn hooks_judge_and_change_the_work_and_none_runs_in_the_checkout() {
    let rig = repository(&[]);
    let hook = |name: &str, body: &str| rig.program(&format!("work/.git/hooks/{name}"), body);
    hook("pre-commit", "grep -qi good a || { echo not-good; exit 1; }; sed -i s/good/GOOD/ a");
    hook("commit-msg", "echo 'Reviewed: yes' >> \"$1\"");
    for name in ["post-commit", "post-merge", "post-checkout", "reference-transaction"] {
        hook(name, &format!("touch {}/{name}", rig.outside.display()));
    }
    let steps = [rig.backend.write("a", "bad"), Step::text("one"), rig.backend.write("a", "good")];
    let run = rig.run(&rig.open(), &steps, json!({"land": true, "check": "test -e a"}));
    assert_landed(&rig, &run);
    assert_eq!((rig.contents("work/a"), rig.listing("outside")), ("GOOD".into(), vec![]));
    assert_has(&git(&rig, "log -1 --format=%B"), &["Reviewed: yes", "Agent-Run"]);
}

#[test]
fn a_commit_is_signed_by_the_checkouts_settings() {
    let rig = repository(&[]);
    let signer = "cat > /dev/null; printf '\\n[GNUPG:] SIG_CREATED \\n' >&2; echo by-the-person";
    let signer = rig.program("bin/sign", signer);
    git(&rig, "config commit.gpgSign true");
    git(&rig, &format!("config gpg.program {}", signer.display()));
    assert_landed(
        &rig,
        &rig.run(&rig.open(), &[rig.backend.write("a", "")], json!({"land": true})),
    );
    assert_has(&git(&rig, "cat-file commit main"), &["gpgsig by-the-person"]);
}

#[test]
fn a_later_run_and_a_resumed_thread_build_on_what_landed() {
    let rig = repository(&[]);
    let (bridge, gate) = (rig.open(), rig.gate());
    let start = |step, more| rig.start(&bridge, &[step], merged(json!({"land": true}), more));
    let first = start(rig.backend.write("a", "one").after(&gate), json!({"label": "first"}));
    let second = start(rig.backend.shell("cp a b"), json!({"after": ["first"]}));
    let broken = start(Step::failure(401), json!({}));
    let never = start(rig.backend.write("c", ""), json!({"after": [broken["runId"]]}));
    assert_eq!(bridge.finish(&never)["phase"], "dependency-failed");
    assert_eq!(bridge.snapshot(&second)["status"], "queued");
    gate.open();
    assert_landed(&rig, &bridge.finish(&second));
    let resumed = start(rig.backend.shell("cp b d"), json!({"threadId": first["runId"]}));
    assert_landed(&rig, &bridge.finish(&resumed));
    assert_eq!((files_on_main(&rig), rig.contents("work/d")), ("a b d".into(), "one".into()));
}

#[test]
fn a_tree_that_has_passed_is_not_checked_again_unless_the_check_or_the_tree_differs() {
    let rig = repository(&[]);
    let (bridge, log) = (rig.open(), rig.file("outside/log", ""));
    let check = format!("echo $(ls) >> {}", log.display());
    let arguments = json!({"worktree": true, "check": check});
    let [a, b] =
        ["a", "b"].map(|it| rig.run(&bridge, &[rig.backend.write(it, "")], arguments.clone()));
    assert_eq!(
        land(&bridge, &a, json!({"check": "false", "maxFixes": 0}))["phase"],
        "check-failed"
    );
    assert_holds(&land(&bridge, &a, json!({"check": check})), json!({"check": {"passed": true}}));
    assert_landed(&rig, &land(&bridge, &b, json!({})));
    assert_eq!(rig.contents(log), "a\nb\na b\n");
}

#[test]
fn an_agent_on_an_older_branch_undoes_no_commit_unless_it_says_so() {
    let older = "git switch -c fix HEAD~; touch a; git add a; git commit -m A";
    for (command, fix, files) in [
        (older, "true", "unpushed"),
        (older, "git merge main", "a unpushed"),
        (older, "git reset --soft main", "a"),
        ("touch a; git add a; git commit --amend -m A", "false", "a unpushed"),
    ] {
        let rig = repository(&[]);
        commit(&rig, &[("unpushed", "the person's")]);
        let steps = [rig.backend.shell(command), Step::text("first"), rig.backend.shell(fix)];
        let run = rig.run(&rig.open(), &steps, json!({"land": true, "maxFixes": 1}));
        assert_eq!(files_on_main(&rig), files, "{run}");
    }
}

#[test]
fn the_agent_can_reword_a_message_that_a_hook_refuses() {
    let rig = repository(&[]);
    rig.program("work/.git/hooks/commit-msg", "grep -q '^fix: ' \"$1\"");
    let reword = rig.backend.shell("git commit --allow-empty -m 'fix: add a'");
    let steps = [rig.backend.write("a", ""), Step::text("first"), reword];
    assert_landed(&rig, &rig.run(&rig.open(), &steps, json!({"land": true})));
    assert_eq!(
        (git(&rig, "log --format=%s"), files_on_main(&rig)),
        ("fix: add a\nBegin".into(), "a".into())
    );
}

#[test]
fn an_identity_may_come_from_the_environment() {
    let rig = repository(&[]);
    rig.file("home/.gitconfig", "");
    let bridge = rig.open_with(&[
        ("GIT_AUTHOR_NAME", "A"),
        ("GIT_AUTHOR_EMAIL", "a@example.com"),
        ("GIT_COMMITTER_NAME", "C"),
        ("GIT_COMMITTER_EMAIL", "c@example.com"),
    ]);
    assert_landed(&rig, &rig.run(&bridge, &[rig.backend.write("a", "")], json!({"land": true})));
    assert_eq!(git(&rig, "log -1 --format=%ae,%ce"), "a@example.com,c@example.com");
}

#[test]
fn a_clone_inside_the_worktree_is_named_as_not_landed() {
    let rig = repository(&[]);
    let command = format!("touch a; git clone {:?} reference", rig.cwd);
    let run = rig.run(&rig.open(), &[rig.backend.shell(&command)], json!({"land": true}));
    assert_landed(&rig, &run);
    assert_has(&run["warnings"].to_string(), &["did not land (reference)"]);
}

#[test]
fn commits_that_the_agent_took_from_the_target_are_not_its_work() {
    // The person takes the commit back in the first case, and the agent in the second.
    for (command, person_reverts, files) in
        [("git merge main; touch a", true, "a base"), ("git merge main; rm bug", false, "base")]
    {
        let rig = repository(&[("base", "")]);
        let bridge = rig.open();
        let first = worked(&rig, &bridge, "true");
        commit(&rig, &[("bug", "")]);
        let prompt = script(&[rig.backend.shell(command)]);
        let again = json!({"threadId": first["runId"], "prompt": prompt});
        let run = bridge.finish(&bridge.call("start", again));
        if person_reverts {
            git(&rig, "revert --no-edit HEAD");
        }
        let diff = cli(&rig, &["diff", run["runId"].text()]).success();
        assert_eq!(diff.contains("bug"), !person_reverts, "{diff}");
        assert_landed(&rig, &land(&bridge, &run, json!({})));
        assert_eq!(files_on_main(&rig), files);
    }
}
