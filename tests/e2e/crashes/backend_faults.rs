//! A backend that dies, freezes or talks nonsense.

use bridge_tests::processes::{Signal, signal};
use bridge_tests::*;

#[test]
fn an_exit_at_start_up_gives_the_end_of_stderr() {
    let mut rig = Rig::new(Backend::FakePi);
    rig.before_fake_pi("echo 'no such provider' >&2; exit 7");
    let bridge = rig.open();
    for _ in 0..2 {
        let error = rig.failure(&bridge, json!({}));
        assert!(error.contains("no such provider") && error.contains('7'), "{error}");
    }
}

#[test]
fn a_program_that_cannot_be_started_is_named() {
    let mut rig = Rig::new(Backend::FakePi);
    rig.set_env("PI_BINARY", rig.file("bin/not-executable", "text"));
    let error = rig.failure(&rig.open(), json!({}));
    assert!(error.contains("not-executable"), "{error}");
}

#[test]
fn a_death_fails_the_run_at_once_though_a_grandchild_holds_the_pipes() {
    let rig = Rig::new(Backend::FakePi);
    let bridge = rig.open();
    let (neighbour, gate) = rig.hold(&bridge, json!({"cwd": rig.outside}));
    let last_words = Step::default().running(format!("setsid {LINGER} & echo 'out of luck' >&2"));
    for (death, cause) in [
        (last_words.clone().acting(Act::Exit(42)), "42"),
        (last_words.clone().acting(Act::Exit(0)), "0"),
        (last_words.running("kill -KILL $PPID"), "KILL"),
    ] {
        let run = rig.run(&bridge, &[rig.backend.shell("true").saying("so far"), death], json!({}));
        assert_holds(&run, json!({"status": "failed", "phase": "transport-lost"}));
        assert_holds(&run, json!({"result": "so far", "usage": {"totalTokens": 110}}));
        let error = run["error"].text();
        assert!(error.contains("out of luck") && error.contains(cause), "{error}");
        assert_eq!(rig.strays(), [0; 0]);
    }
    gate.open();
    assert_completed(&bridge.finish(&neighbour), "held");
}

#[test]
fn a_frozen_backend_is_killed_by_a_cancel_a_close_or_the_timeout() {
    let rig = Rig::new(Backend::FakePi);
    let bridge = rig.open();
    let [(cancelled, _first), (closed, _second)] =
        ["a", "b"].map(|name| rig.hold(&bridge, json!({"cwd": rig.dir(name)})));
    rig.fake_pi_processes().into_iter().for_each(|pid| signal(pid, Signal::STOP));
    let freeze = [Step::default().running(format!("{LEAVE_STRAY}; kill -STOP $PPID; {LINGER}"))];
    let timed_out = rig.start(&bridge, &freeze, json!({"timeout": 2}));

    let refresh = bridge.begin_call("observe", json!({"runId": closed["runId"]}));
    let close = bridge.begin_call("close", json!({"runId": closed["runId"]}));
    let stopping =
        bridge.until_status(&bridge.control(&cancelled, "cancel", json!({})), "stopping");
    assert_eq!(stopping["resourceLease"]["acquired"], true);
    assert_ended(&bridge.finish(&cancelled), "cancelled");
    assert_ended(&close.success(), "closed");
    assert_ended(&bridge.finish(&timed_out), "timed_out");
    assert!(refresh.success()["events"].is_array());
    assert_eq!((rig.fake_pi_processes(), rig.strays()), (vec![], vec![]));
}

#[test]
fn a_backend_that_does_not_answer_a_refresh_is_said_not_to() {
    let rig = Rig::new(Backend::FakePi);
    let bridge = rig.open();
    let (run, gate) = rig.hold(&bridge, json!({}));
    let agent = rig.fake_pi_processes()[0];
    signal(agent, Signal::STOP);
    let observed = bridge.call_on("observe", &run, json!({}));
    assert!(observed["nativeRefreshError"].is_string(), "{observed}");
    signal(agent, Signal::CONT);
    gate.open();
    assert_completed(&bridge.finish(&run), "held");
}

#[test]
fn noise_costs_no_valid_frame() {
    let rig = Rig::new(Backend::FakePi);
    let bridge = rig.open();
    let tool = |id: &str| {
        format!(r#"{{"type":"tool_execution_start","toolCallId":"{id}","toolName":"t"}}"#)
    };
    let noise = [
        r"printf 'Warning: a banner\n\n\r\n\377\376\000\n[1,\nnull\n{}\n'".to_owned(),
        format!(r"printf '%s\r\n' '{}'", tool("ends in CRLF")),
        format!(r"printf '{}\n'", tool(r"bad \377 byte")),
        format!(r"printf '%s\n' '{}'", tool(r"half a pair \ud83d")),
        format!(r"printf '{}\n'", tool("line \u{2028} separator")),
        r#"echo '{"type":"response","id":"999","success":true}'"#.to_owned(),
    ];
    let step = noise.into_iter().fold(Step::text("heard"), Step::running);
    let run = rig.run(&bridge, &[step], json!({}));
    assert_completed(&run, "heard");
    assert_holds(&run, json!({"counts": {"toolCalls": 4}, "activeTools": []}));
}

#[test]
fn a_reply_that_makes_no_sense_is_a_protocol_error() {
    let mut rig = Rig::new(Backend::FakePi);
    let run = rig.run(&rig.open(), &[], json!({}));
    let garble =
        format!("{:?} \"$@\" | sed -u 's/\"success\"/\"outlook\"/'", locations::helper("fake-pi"));
    rig.set_env("PI_BINARY", rig.program("bin/garbled", &garble));
    rig.open().refused_on("context", &run, json!({}), "protocol_error");
}
