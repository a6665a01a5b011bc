//! Each stated limit, at it and past it, in a bridge whose memory is capped.

use std::io::Write;
use std::process::Stdio;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::Duration;

use bridge_tests::locations::bridge_binary;
use bridge_tests::*;

const MIB: usize = 1 << 20;

fn capped(rig: &Rig) -> std::process::Command {
    let mut command = rig.command("prlimit");
    command.arg(format!("--data={}", 768 * MIB)).arg(bridge_binary());
    command
}

fn open(backend: Backend) -> (Rig, Bridge) {
    let rig = Rig::new(backend);
    let bridge = rig.connect(capped(&rig));
    (rig, bridge)
}

fn memory_mib(pid: u32) -> u64 {
    processes::status(pid, "RssAnon").unwrap() / 1024
}

/// A command that prints this many of a letter.
fn letters(count: usize) -> String {
    format!("head -c {count} /dev/zero | tr '\\0' x")
}

#[test]
fn a_prompt_may_have_one_mebibyte() {
    let (rig, bridge) = open(Backend::Echo);
    let run = rig.run(&bridge, &[], json!({"prompt": "x".repeat(MIB)}));
    assert_holds(&run, json!({"status": "completed", "resultLength": MIB}));

    let too_long = json!({"prompt": "x".repeat(MIB + 1)});
    let message = bridge.refused("start", rig.task(&[], too_long.clone()), "invalid_params");
    assert!(message.contains("1 MiB") && message.len() < 500, "{message:.500}");
    let run = rig.start(&bridge, &[], json!({"prompt": "sleep 3600000"}));
    bridge.refused_on(
        "control",
        &run,
        merged(too_long, json!({"action": "guide"})),
        "invalid_params",
    );

    let beyond_a_line = bridge.begin_call("start", json!({"prompt": "x".repeat(20 * MIB)}));
    assert!(beyond_a_line.reply().unwrap()["error"].is_object());
    assert_ended(&bridge.cancel(&run), "cancelled");
}

#[test]
fn a_run_may_have_64_resources() {
    let (rig, bridge) = open(Backend::Echo);
    let keys = |count| json!({"resources": Vec::from_iter((0..count).map(|n| json!({"key": format!("k{n}")})))});
    assert_ended(&rig.run(&bridge, &[], keys(64)), "completed");
    assert!(bridge.refused("start", rig.task(&[], keys(65)), "invalid_params").contains("64"));
}

#[test]
fn a_bridge_may_have_4096_unfinished_runs() {
    let (rig, bridge) = open(Backend::Echo);
    let task = rig.task(&[], json!({"prompt": "sleep 3600000"}));
    let runs = Vec::from_iter((0..4096).map(|_| bridge.call("start", task.clone())));
    let message = bridge.refused("start", task.clone(), "resource_busy");
    assert!(message.replace(',', "").contains("4096"), "{message}");

    let last = bridge.until_blocked(&runs[4095]);
    assert!(last.to_string().len() < 8192, "a snapshot's lists are bounded");
    bridge.cancel(&last);
    assert_eq!(bridge.call("start", task)["status"], "queued");
}

#[test]
fn a_run_may_have_32_pieces_of_guidance_waiting() {
    let (rig, bridge) = open(Backend::FakePi);
    let (run, gate) = rig.hold(&bridge, json!({}));
    let guide = |n: u8| json!({"action": "guide", "prompt": script(&[Step::text(n.to_string())])});
    for number in 1..=32 {
        bridge.call_on("control", &run, guide(number));
    }
    bridge.refused_on("control", &run, guide(33), "session_not_ready");
    gate.open();
    assert_completed(&bridge.finish(&run), "32");
}

#[test]
fn a_client_may_have_8192_calls_open() {
    let (rig, bridge) = open(Backend::FakePi);
    let (run, gate) = rig.hold(&bridge, json!({}));
    let wait = json!({"runIds": [run["runId"]], "timeoutMs": 3_600_000});
    let waits = Vec::from_iter((0..8192).map(|_| bridge.begin_call("wait", wait.clone())));
    bridge.refused("wait", wait, "resource_busy");
    gate.open();
    assert!(waits.iter().all(|wait| wait.success()["runs"][0]["result"] == "held"));
}

#[test]
fn a_frame_may_have_32_mebibytes_and_a_larger_one_is_skipped() {
    let (rig, bridge) = open(Backend::FakePi);
    let frame = |id: &str, size: usize| {
        let head = format!(r#"{{"type":"tool_execution_start","toolCallId":"{id}","pad":""#);
        let tail = r#"","toolName":"whole"}"#;
        format!("printf '{head}'; {}; echo '{tail}'", letters(size - head.len() - tail.len()))
    };
    let sizes = [("a", 12 * MIB), ("b", 32 * MIB), ("c", 32 * MIB + 1), ("d", 1000)];
    let step = sizes
        .into_iter()
        .fold(Step::text("after"), |step, (id, size)| step.running(frame(id, size)));
    let run = rig.run(&bridge, &[step], json!({}));
    assert_completed(&run, "after");
    let events = bridge.events(&run);
    let calls = events.iter().filter(|event| event["type"] == "tool.started");
    let is_whole = Vec::from_iter(calls.map(|call| call["detail"]["toolName"] == "whole"));
    assert_eq!(is_whole, [true, true, false, true]);
}

#[test]
fn json_of_any_depth_is_read_or_refused() {
    let (rig, bridge) = open(Backend::FakePi);
    let nested = |depth| format!("{}{}", "[".repeat(depth), "]".repeat(depth));
    let frame = |id, depth| {
        format!(
            r#"{{"type":"tool_execution_start","toolCallId":"{id}","toolName":"t","args":{}}}"#,
            nested(depth)
        )
    };
    let frames = rig.file("frames", format!("{}\n{}\n", frame("a", 126), frame("b", 1_000_000)));
    let run =
        rig.run(&bridge, &[Step::text("after").running(format!("cat {frames:?}"))], json!({}));
    assert_holds(&run, json!({"result": "after", "counts": {"toolCalls": 2}}));

    rig.config("mcp.json", format!(r#"{{"mcpServers": {{"a": {}}}}}"#, nested(100_000)));
    assert!(rig.failure(&bridge, json!({"mcpServers": ["a"]})).contains("mcp.json"));

    let deep = (0..200).fold(json!(1), |inner, _| json!([inner]));
    bridge.refused("start", json!({"prompt": deep}), "invalid_params");
    bridge.send_bytes(format!("{}\n", nested(1_000_000)).as_bytes());
    assert_completed(&bridge.snapshot(&run), "after");
}

#[test]
fn a_result_is_kept_up_to_8_mebibytes() {
    let (rig, bridge) = open(Backend::FakePi);
    let answer = |kibibytes| [Step::text("x".repeat(1024)).repeated(kibibytes)];
    let whole = rig.run(&bridge, &answer(8 * 1024), json!({}));
    assert_holds(&whole, json!({"status": "completed", "resultLength": 8 * MIB}));
    let end = json!({"resultOffset": 8 * MIB - 3});
    assert_eq!(bridge.call_on("observe", &whole, end.clone())["result"], "xxx");

    let cut = rig.run(&bridge, &answer(10 * 1024), json!({}));
    assert!(cut["resultLength"].number() < 8 * MIB as u64 + 200, "{}", cut["resultLength"]);
    let end = bridge.call_on("observe", &cut, json!({"resultOffset": 8 * MIB - 200}));
    assert!(end.to_string().contains("8 MiB"), "the cut is not mentioned in {end}");
}

#[test]
fn the_last_4_kibibytes_of_stderr_are_kept() {
    let (rig, bridge) = open(Backend::FakePi);
    let shout = format!("{{ echo first words; {}; echo last words; }} >&2", letters(64 * MIB));
    let run = rig.run(&bridge, &[Step::default().running(shout).acting(Act::Exit(1))], json!({}));
    let error = run["error"].text();
    assert!(error.contains("xxxlast words") && !error.contains("first words"), "{error}");
    assert!(error.len() < 4096 + 300, "{} bytes", error.len());
}

#[test]
fn a_backend_that_floods_cannot_grow_the_bridge_or_starve_it() {
    let (rig, bridge) = open(Backend::FakePi);
    rig.run(&bridge, &[], json!({}));
    let before = memory_mib(bridge.pid());

    let line = Step::text("after").running(format!("head -c {} /dev/zero; echo", 1024 * MIB));
    assert_completed(&rig.run(&bridge, &[line], json!({})), "after");

    let calls = r#"seq 1 inf | sed 's/.*/{"type":"tool_execution_start","toolCallId":"&","toolName":"t"}/'"#;
    let flood = rig.start(&bridge, &[Step::default().running(calls)], json!({}));
    let flood = bridge.until(&flood, |run| run["counts"]["toolCalls"].number() > 30_000);
    assert_completed(&rig.run(&bridge, &[], json!({"cwd": rig.outside})), "done");
    let observed = bridge.call_on("observe", &flood, json!({"refresh": false}));
    assert!(observed["eventsDropped"].number() > 0);
    assert!(observed.to_string().len() < 16_384, "{observed}");
    let grown = memory_mib(bridge.pid()).saturating_sub(before);
    assert!(grown < 100, "it grew by {grown} MiB");
    assert_ended(&bridge.cancel(&flood), "cancelled");
}

#[test]
fn a_client_that_stops_reading_cannot_grow_the_bridge() {
    // Their replies would take a gigabyte.
    const REQUESTS: usize = 150_000;
    let rig = Rig::new(Backend::Echo);
    let mut child = capped(&rig).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let (mut stdin, sent) = (child.stdin.take().unwrap(), AtomicUsize::new(0));
    let client = json!({"name": "deaf", "version": "1"});
    let hello = json!({"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": client});
    let mut send = |message| writeln!(stdin, "{}", merged(json!({"jsonrpc": "2.0"}), message));
    send(json!({"id": "hello", "method": "initialize", "params": hello})).unwrap();
    send(json!({"method": "notifications/initialized"})).unwrap();

    let peak_kib = thread::scope(|scope| {
        scope.spawn(|| {
            while sent.load(Ordering::Relaxed) < REQUESTS {
                let id = sent.fetch_add(1, Ordering::Relaxed);
                if send(json!({"id": id, "method": "tools/list"})).is_err() {
                    break;
                }
            }
        });
        let mut seen = usize::MAX;
        while seen != sent.load(Ordering::Relaxed) {
            seen = sent.load(Ordering::Relaxed);
            thread::sleep(Duration::from_secs(1));
        }
        let peak = processes::status(child.id(), "VmHWM");
        child.kill().and_then(|()| child.wait()).unwrap();
        peak
    });
    let peak_mib = peak_kib.expect("the bridge died") / 1024;
    assert!(peak_mib < 150, "it grew to {peak_mib} MiB after {sent:?} requests");
}
