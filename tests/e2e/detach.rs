//! Runs that outlive their client, and the person at a terminal. On the fake Pi unless said.

use std::process::Stdio;

use bridge_tests::locations::{bridge_binary, helper};
use bridge_tests::*;

use crate::cli::{assert_has, cli};

fn repository() -> Rig {
    let rig = Rig::new(Backend::FakePi);
    rig.commit_workspace();
    rig
}

fn detached(rig: &Rig, label: &str, flags: &[&str], steps: &[Step]) {
    let id = cli(rig, &[&["run", "--detach", "--label", label, &script(steps)], flags].concat());
    assert!(id.success().starts_with("run_"));
}

fn shown(rig: &Rig, label: &str) -> Value {
    cli(rig, &["show", label, "--json"]).json()
}

fn await_no_process(rig: &Rig) {
    eventually("no process stays", || rig.processes().is_empty());
}

/// Gives what `notify` has been told so far.
fn notices(rig: &Rig) -> impl Fn() -> Vec<Value> {
    let told = rig.file("outside/told", "");
    rig.config("config.toml", format!("notify = ['sh', '-c', 'cat >> {}']", told.display()));
    move || rig.contents(&told).lines().filter_map(|it| serde_json::from_str(it).ok()).collect()
}

#[test]
fn it_outlives_its_starters_tree_and_keeps_its_lease() {
    let rig = repository();
    let (starter, gate) = (rig.open_with(&[("AGENT_MCP_DETACH", "1")]), rig.gate());
    let steps = [rig.backend.write("a", "x").after(&gate)];
    let run = rig.start(&starter, &steps, json!({"check": "test -e a"}));
    assert_eq!(run["detached"], true);
    assert!(processes::children(starter.pid()).is_empty());
    starter.kill();

    let bridge = rig.open();
    bridge.until_blocked(&rig.start(&bridge, &[], json!({})));
    let found = &bridge.call("recover", json!({}))["runs"][1];
    assert_holds(found, json!({"runId": run["runId"], "next": "agent-wait with until=done"}));
    gate.open();
    assert_holds(&bridge.finish(&run), json!({"status": "completed", "check": {"passed": true}}));
    bridge.stop();
    await_no_process(&rig);
}

#[test]
fn it_holds_no_pipe_of_its_starter_and_survives_a_new_binary() {
    let rig = repository();
    let (gate, copy) = (rig.gate(), rig.path("bridge"));
    assert!(rig.command("cp").arg(bridge_binary()).arg(&copy).status().unwrap().success());
    let task = script(&[rig.backend.shell("touch a").after(&gate)]);
    let mut shell = rig.command("sh");
    shell.args(["-c", r#""$0" run --detach --land --check true --label job "$1" 7>&1"#]);
    // This returns only once every copy of the pipes is closed.
    let output = shell.arg(&copy).arg(task).current_dir(&rig.cwd).stdin(Stdio::null()).output();
    assert!(output.unwrap().status.success());
    gate.await_arrivals(1);
    std::fs::remove_file(&copy).unwrap();
    rig.program("bridge", "exit 9");
    gate.open();
    assert_has(&cli(&rig, &["wait", "job"]).success(), &["completed", "landed"]);
    assert_eq!(rig.git("work", &["ls-files"]), "a\n");
}

#[test]
fn all_detached_runs_share_the_concurrency_limit() {
    let mut rig = repository();
    rig.set_env("AGENT_MCP_MAX_CONCURRENCY", "1");
    let gate = rig.gate();
    detached(&rig, "first", &["--worktree"], &[Step::text("one").after(&gate)]);
    detached(&rig, "second", &["--worktree"], &[Step::failure(401)]);
    gate.await_arrivals(1);
    assert_eq!(shown(&rig, "second")["status"], "queued");
    gate.open();
    cli(&rig, &["wait", "first", "second"]).exited(1);
    cli(&rig, &["close", "first"]).success();
    cli(&rig, &["wait", "first"]).success();
}

#[test]
fn a_killed_one_is_interrupted_and_told_of_once() {
    let rig = repository();
    let (told, gate) = (notices(&rig), rig.gate());
    detached(&rig, "job", &[], &[rig.backend.write("a", "x"), Step::text("late").after(&gate)]);
    gate.await_arrivals(1);
    let own = rig.processes_running(|line| line.contains("__run"));
    processes::signal(own[0], processes::Signal::KILL);
    for _ in 0..2 {
        cli(&rig, &["wait", "job"]).exited(1);
    }
    assert_holds(&shown(&rig, "job"), json!({"phase": "interrupted", "changes": {"total": 1}}));
    await_no_process(&rig);
    assert_eq!(json!(told()).column("phase"), ["interrupted"]);
}

#[test]
fn a_person_denies_approves_and_steers_and_is_told_when_to() {
    let rig = repository();
    let (told, gate) = (notices(&rig), rig.gate());
    let steps = ["touch no", "touch yes"].map(|command| rig.backend.shell(command));
    let last = rig.backend.read("yes").after(&gate);
    detached(&rig, "job", &["--approvals", "person"], &[&steps[..], &[last]].concat());
    assert_has(&cli(&rig, &["wait", "job"]).exited(3).stdout, &["touch no", "approve"]);
    let request_id = shown(&rig, "job")["pendingRequests"][0]["requestId"].take();
    let by_model = json!({"runId": "job", "action": "approve", "requestId": request_id});
    rig.open().refused("control", by_model, "unsupported_capability");
    let unknown = cli(&rig, &["approve", "job", "--request", "req_0"]).exited(1);
    assert_has(&unknown.stderr, &[request_id.text()]);
    cli(&rig, &["answer", "job", "yes"]).exited(1);
    cli(&rig, &["deny", "job", "-not that one"]).success();
    cli(&rig, &["wait", "job"]).exited(3);
    assert_has(&cli(&rig, &["approve", "job"]).success(), &["touch yes"]);
    gate.await_arrivals(1);
    cli(&rig, &["approve", "job"]).exited(1);
    cli(&rig, &["steer", "job", "--after-turn", &script(&[Step::text("steered")])]).success();
    gate.open();

    assert_completed(&cli(&rig, &["wait", "job", "--json"]).json()[0], "steered");
    assert_eq!(rig.listing("work"), [".git", "yes"]);
    assert_has(
        &cli(&rig, &["transcript", "job"]).success(),
        &["not that one", "## message\nsteered"],
    );
    await_no_process(&rig);
    let mut statuses = json!(told()).column("status");
    statuses.sort_by_key(Value::to_string);
    assert_eq!(statuses, ["completed", "needs_input", "needs_input"]);
}

#[test]
fn a_notifier_that_fails_is_only_a_warning() {
    for command in ["['false']", "['no-such-notifier']"] {
        let rig = repository();
        rig.config("config.toml", format!("notify = {command}"));
        detached(&rig, "job", &[], &[]);
        await_no_process(&rig);
        let run = shown(&rig, "job");
        assert_completed(&run, "done");
        assert_has(run["warnings"][0].text(), &["notify"]);
    }
}

#[test]
fn an_agent_neither_approves_its_own_request_nor_detaches() {
    let mut rig = repository();
    rig.set_env("AGENT_MCP_MAX_DEPTH", "2");
    let (bridge, gate, binary) = (rig.open(), rig.gate(), bridge_binary());
    let tries = format!(
        "({}; for mark in \"$AGENT_MCP_LINEAGE\" '' x; do AGENT_MCP_LINEAGE=$mark {binary:?} approve job; done; \
         {binary:?} run --detach -C /tmp hello; touch {1}/tried) > {1}/said 2>&1 &",
        gate.command(),
        rig.outside.display()
    );
    let steps = [rig.backend.shell("touch a").running(tries)];
    let run = rig.start(&bridge, &steps, json!({"label": "job", "approvals": "ask"}));
    bridge.until_status(&run, "needs_input");
    gate.open();
    eventually("the agent has tried", || rig.path("outside/tried").exists());
    let said = rig.contents("outside/said");
    assert_eq!(said.matches("recursion_limit").count(), 4, "{said}");
    assert_eq!(bridge.snapshot(&run)["status"], "needs_input");
}

#[test]
fn the_daily_cap_stops_a_live_run_and_refuses_the_next() {
    let rig = repository();
    rig.config("config.toml", "[limits]\ndaily_cost_usd = 0.00025");
    assert_completed(&rig.run(&rig.open(), &[], json!({})), "done");
    let (bridge, gate) = (rig.open(), rig.gate());
    let steps = [rig.backend.shell("true"), rig.backend.shell("true").after(&gate)];
    let never = rig.gate();
    let run =
        rig.start(&bridge, &[&steps[..], &[Step::text("no").after(&never)]].concat(), json!({}));
    let queued = rig.start(&bridge, &[], json!({}));
    gate.open();
    for run in [run, queued] {
        assert_holds(&bridge.finish(&run), json!({"status": "failed", "phase": "budget-exceeded"}));
    }
    assert_has(
        &bridge.refused("start", rig.task(&[], json!({})), "resource_busy"),
        &["daily_cost_usd"],
    );

    let rows = cli(&rig, &["usage", "--by", "backend", "--json"]).json();
    assert_holds(&rows, json!([{"name": "pi", "runs": 3, "totalTokens": 330, "unpricedRuns": 0}]));
    assert_has(&cli(&rig, &["usage"]).success(), &["total", "$0.0003 of the cap"]);
}

#[test]
fn usage_names_the_backends_whose_cost_is_unknown() {
    let rig = Rig::new(Backend::Echo);
    cli(&rig, &["run", "hello"]).success();
    assert_has(&cli(&rig, &["usage", "--by", "project"]).success(), &["work", "1 run on echo"]);
}

#[test]
fn it_leaves_a_login_that_would_end_it() {
    let mut rig = repository();
    let calls = rig.path("outside/calls");
    rig.program("bin/busctl", &format!("echo \"$*\" >> {calls:?}; echo 'b true'"));
    rig.set_env("PATH", format!("{}:/usr/bin:/bin", rig.path("bin").display()));
    detached(&rig, "job", &[], &[]);
    let run = &cli(&rig, &["wait", "job", "--json"]).json()[0];
    assert_has(
        &rig.contents(calls),
        &["--user call", &format!("agent-{}.scope", run["runId"].text())],
    );
    assert_has(run["warnings"][0].text(), &["enable-linger"]);
}

#[test]
fn attach_holds_the_leases_until_all_that_it_started_has_ended() {
    let mut rig = repository();
    let (gate, fake) = (rig.gate(), helper("fake-pi"));
    let body = format!(
        "[ \"$1\" = --session ] || exec {fake:?} \"$@\"\n\
         echo \"$2\" > opened; setsid sleep 600 > /dev/null 2>&1 &\n{}; exit 7",
        gate.command()
    );
    rig.set_env("PI_BINARY", rig.program("bin/pi", &body));
    let bridge = rig.open();
    let (first, turn) = rig.hold(&bridge, json!({"label": "job"}));
    assert_has(&cli(&rig, &["attach", "job"]).exited(1).stderr, &["run_active"]);
    turn.open();
    let first = bridge.finish(&first);

    std::thread::scope(|scope| {
        let attached = scope.spawn(|| cli(&rig, &["attach", "job"]).exited(7));
        gate.await_arrivals(1);
        let rival = bridge.until_blocked(&rig.start(&bridge, &[], json!({})));
        gate.open();
        assert_completed(&bridge.finish(&rival), "done");
        assert!(rig.processes_running(|line| line.starts_with("sleep")).is_empty());
        attached.join().unwrap();
    });
    assert_eq!(rig.contents("work/opened").trim(), first["threadId"].text());
}

#[test]
#[ignore = "needs Pi"]
fn a_real_client_starts_three_landings_and_quits() {
    let rig = Rig::new(Backend::Pi);
    rig.commit_workspace();
    let registration = cli(&rig, &["setup", "pi"]).success();
    assert!(rig.command("sh").args(["-c", &registration]).status().unwrap().success());
    let (gate, names) = (rig.gate(), ["a", "b", "c"]);
    let starts = names.map(|name| {
        let arguments = json!({"label": name, "land": true, "detach": true, "check": "true"});
        let task = rig.task(&[rig.backend.write(name, name).after(&gate)], arguments);
        Step::tool("mcp__vibe_bridge__agent_start", task)
    });
    let mut client = rig.command("pi");
    let output = client.args(["--print", &script(&starts)]).stdin(Stdio::null()).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    assert_eq!(rig.git("work", &["ls-files"]), "");
    gate.open();
    cli(&rig, &["wait", "a", "b", "c"]).success();
    assert_eq!(rig.git("work", &["ls-tree", "--name-only", "main"]), "a\nb\nc\n");
    await_no_process(&rig);
}
