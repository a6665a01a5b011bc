//! Budgets, worktrees and changes.

use std::path::Path;

use bridge_tests::*;

pub fn budgets_stop_a_run(rig: Rig) {
    let (bridge, agent) = (rig.open(), rig.backend);
    // The third step crosses both caps, and the fourth is never answered.
    let never = rig.gate();
    let spend = |number| agent.shell(&format!("touch {number}")).saying(format!("step {number}"));
    let steps = [spend(1), spend(2), spend(3), spend(4).after(&never)];

    let mut caps = vec![json!({"maxTokens": 300})];
    let cost_cap = json!({"maxCostUsd": 2.5 * agent.step_cost().unwrap_or(1.0)});
    if agent.step_cost().is_none() {
        bridge.refused("start", rig.task(&steps, cost_cap), "unsupported_capability");
    } else {
        caps.push(cost_cap);
    }
    for cap in caps {
        let run = rig.run(&bridge, &steps, cap);
        assert_holds(&run, json!({"status": "failed", "phase": "budget-exceeded"}));
        assert_eq!(run["usage"]["totalTokens"], 3 * Step::TOKENS);
        assert!(run["result"].text().starts_with("step "), "the partial result is lost: {run}");
    }
    assert_completed(&rig.run(&bridge, &[spend(1)], json!({"maxTokens": 220})), "done");
}

pub fn a_worktree_keeps_a_run_apart(rig: Rig) {
    let (bridge, agent) = (rig.open(), rig.backend);
    rig.file("work/old.txt", "old\n");
    rig.file("work/specs/rules", "rules\n");
    rig.commit_workspace();

    let steps = [
        agent.write("new.txt", "one\ntwo\n"),
        agent.write("specs/more", ""),
        agent.shell("echo changed > old.txt && git commit --all --message=Change"),
    ];
    let specs = json!([{"key": rig.path("work/specs"), "mode": "shared"}]);
    let run = rig.run(&bridge, &steps, json!({"worktree": true, "resources": specs}));
    let files = json!([
        {"path": "new.txt", "status": "added", "additions": 2, "deletions": 0},
        {"path": "old.txt", "status": "modified", "additions": 1, "deletions": 1},
    ]);
    assert_holds(&run, json!({"status": "completed", "changes": {"files": files, "total": 2}}));
    assert_eq!(rig.git("work", &["status", "--porcelain"]), "");
    let diff = bridge.call_on("observe", &run, json!({"diffOffset": 0}));
    assert!(diff["diff"].text().contains("-old\n+changed\n"), "{diff}");

    let steps = [agent.write("later.txt", "later\n")];
    let resumed = json!({"prompt": script(&steps), "threadId": run["threadId"]});
    let resumed = bridge.finish(&bridge.call("start", resumed));
    let files = json!([{"path": "later.txt", "status": "added"}]);
    assert_holds(&resumed, json!({"worktree": run["worktree"], "changes": {"files": files}}));

    bridge.call_on("close", &resumed, json!({}));
    let worktree = Path::new(run["worktree"]["path"].text());
    assert_eq!(rig.listing(worktree), [".git", "later.txt", "new.txt", "old.txt", "specs"]);
}
