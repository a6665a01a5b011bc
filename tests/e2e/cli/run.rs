//! `run`, with its output in pipes.

use bridge_tests::processes::{self, Signal};

use super::*;

#[test]
fn the_answer_is_exact_on_stdout_and_the_rest_is_on_stderr() {
    let rig = Rig::new(Backend::FakePi);
    rig.commit_workspace();
    let answer = "写好了\u{1b}[31m\r\n\tno line end";
    let task = script(&[rig.backend.write("a.txt", "one\n"), Step::text(answer)]);
    let run = cli(&rig, &["run", "--label", "first", &task]).exited(0);
    assert_eq!(run.stdout, answer);
    let summary =
        ["(first) completed on pi", "1 tool call, 220 tokens, $0.0002", "added     a.txt +1 -0"];
    assert_has(&run.stderr, &summary);
    assert_has(&run.stderr, &["tool.started  write"]);
    assert!(!run.stderr.contains('\u{1b}'));
    assert_eq!(cli(&rig, &["show", "first", "--result"]).success(), answer);
    assert_has(&cli(&rig, &["show", "first", "--diff"]).success(), &["+++ b/a.txt\n", "+one\n"]);
}

#[test]
fn flags_reach_the_run_and_a_thread_goes_on() {
    let rig = Rig::new(Backend::Echo);
    rig.commit_workspace();
    let flags =
        ["run", "--json", "--worktree", "--resource", "gpu", "--shared-resource", "db", "-"];
    let first = cli_with_input(&rig, &flags, "\u{feff}one\r\ntwo").json();
    assert_completed(&first, "one\ntwo");
    let more = [json!({"key": "gpu", "mode": "exclusive"}), json!({"key": "db", "mode": "shared"})];
    assert_eq!(first["resources"].items()[1..], more);
    let second =
        cli(&rig, &["run", "--json", "--thread", first["threadId"].text(), "three"]).json();
    assert_eq!(second["resources"], first["resources"]);
    assert_eq!(second["resources"][0]["key"], first["worktree"]["path"]);

    let reader = cli(&rig, &["run", "--quiet", "--mode", "plan", "write a.txt"]).exited(0);
    assert_has(&reader.stdout, &["refused"]);
    assert_eq!(reader.stderr, "");
}

#[test]
fn a_task_may_begin_with_a_dash_and_a_mistyped_flag_is_none() {
    let rig = Rig::new(Backend::Echo);
    for task in ["- one\n- two", "--verbose is broken", "-w fails"] {
        let run = cli(&rig, &["run", "--label", "- a list", task, "--json"]).json();
        assert_holds(&run, json!({"result": task, "label": "- a list"}));
    }
    assert_has(&cli(&rig, &["run", "--wortree"]).exited(2).stderr, &["--worktree"]);
}

#[test]
fn piped_input_goes_with_the_task_and_a_silent_pipe_holds_nothing_up() {
    let rig = Rig::new(Backend::Echo);
    for arguments in [&["run", "Summarise"][..], &["run", "--stdin", "Summarise"]] {
        assert_eq!(cli_with_input(&rig, arguments, "a\r\nlog").success(), "Summarise\n\na\nlog");
    }
    let detached = ["run", "--detach", "--approvals", "ask", "--label", "apart", "Summarise"];
    cli_with_input(&rig, &detached, "log").success();
    cli(&rig, &["wait", "apart"]).success();
    assert_eq!(cli(&rig, &["show", "apart", "--result"]).success(), "Summarise\n\nlog");

    let mut child = spawn(&rig, &["run", "Summarise"]);
    let _open = child.stdin.take();
    let run = finish(child).exited(0);
    assert_eq!(run.stdout, "Summarise");
    assert_has(&run.stderr, &["no input came", "--stdin"]);
}

#[test]
fn the_exit_code_tells_how_it_ended() {
    let rig = Rig::new(Backend::FakePi).with(Backend::Echo);
    let failing = script(&[Step::failure(400)]);
    for (arguments, code, cause) in [
        (&["run", "--quiet", &failing][..], 1, Step::FAILURE),
        (&["run", "--backend", "echo", "--timeout", "1", "sleep 600000"], 124, "timed_out"),
        (&["run", "--backend", "nope", "hello"], 1, "there is no backend \"nope\""),
        (&["run", "--approvals", "ask", "-"], 1, "give the task as an argument"),
        (&["run", "--model", "bare", "hello"], 2, "PROVIDER/MODEL"),
        (&["run", "--max-cost-usd", "nan", "hello"], 2, "write a number"),
    ] {
        assert_has(&cli(&rig, arguments).exited(code).stderr, &[cause]);
    }
}

#[test]
fn a_reader_that_has_left_does_not_turn_a_failure_into_success() {
    let rig = Rig::new(Backend::FakePi);
    let gate = rig.gate();
    let mut child = spawn(&rig, &["run", "--json", &script(&[Step::failure(400).after(&gate)])]);
    drop((child.stdout.take(), child.stderr.take()));
    gate.open();
    finish(child).exited(1);
}

#[test]
fn a_signal_cancels_the_run_and_leaves_nothing() {
    for signal in [Signal::INT, Signal::TERM, Signal::HUP] {
        let rig = Rig::new(Backend::FakePi);
        let gate = rig.gate();
        let child = spawn(&rig, &["run", &script(&[rig.backend.shell(&gate.command())])]);
        gate.await_arrivals(1);
        processes::signal(child.id(), signal);
        assert_has(&finish(child).exited(130).stderr, &["cancelled on pi"]);
        assert!(rig.leased_keys().is_empty());
        eventually("all its processes are gone", || rig.processes().is_empty());
        assert_eq!(cli(&rig, &["ps", "--json"]).json().column("status"), ["cancelled"]);
    }
}

#[test]
fn each_request_takes_a_line_of_input_and_its_end_denies() {
    let rig = Rig::new(Backend::FakePi);
    let steps = ["a", "b", "c", "d"].map(|name| rig.backend.shell(&format!("touch {name}")));
    let arguments = ["run", "--approvals", "ask", &script(&steps)];
    let run = cli_with_input(&rig, &arguments, "y\nuse make\r\nYes\n").exited(0);
    assert_eq!(rig.listing("work"), ["a", "c"]);
    assert_has(&run.stderr, &["  | touch a\nAllow it?", "use make", "nobody is there to ask"]);
}
