//! The pipes to the client, as launchers really set them up and leave them.

use std::io::{BufRead, BufReader, PipeReader, PipeWriter, Write, pipe};
use std::process::Child;
use std::thread::sleep;
use std::time::Duration;

use bridge_tests::*;

struct Raw {
    child: Child,
    input: PipeWriter,
    output: BufReader<PipeReader>,
}

impl Raw {
    fn open(rig: &Rig, is_blocking: bool) -> Self {
        let ((stdin, input), (output, stdout)) = (pipe().unwrap(), pipe().unwrap());
        rustix::io::ioctl_fionbio(&stdin, !is_blocking).unwrap();
        rustix::io::ioctl_fionbio(&stdout, !is_blocking).unwrap();
        let child = rig.bridge_command().stdin(stdin).stdout(stdout).spawn().unwrap();
        let mut raw = Self { child, input, output: BufReader::new(output) };
        let client = json!({"name": "raw", "version": "1"});
        let hello =
            json!({"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": client});
        send(&mut raw.input, 0, "initialize", hello);
        raw.output.read_line(&mut String::new()).unwrap();
        raw
    }
}

fn send(input: &mut PipeWriter, id: usize, method: &str, params: Value) {
    let _ = writeln!(
        input,
        "{}",
        json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params})
    );
}

#[test]
fn a_slow_reader_gets_every_reply_whole_on_any_kind_of_pipe() {
    // Several times what a pipe holds.
    const REQUESTS: usize = 30;
    let rig = Rig::new(Backend::Echo);
    for is_blocking in [true, false] {
        let Raw { mut child, mut input, output } = Raw::open(&rig, is_blocking);
        (1..=REQUESTS).for_each(|id| send(&mut input, id, "tools/list", json!({})));
        sleep(Duration::from_secs(1));
        drop(input);
        sleep(Duration::from_secs(1));
        let replies =
            output.lines().map(|line| serde_json::from_str::<Value>(&line.unwrap()).unwrap());
        assert_eq!(replies.filter(|reply| reply["result"]["tools"].is_array()).count(), REQUESTS);
        assert!(child.wait().unwrap().success());
    }
}

#[test]
fn a_client_that_closes_its_reading_end_has_left() {
    let rig = Rig::new(Backend::Echo);
    let Raw { mut child, mut input, output } = Raw::open(&rig, true);
    drop(output);
    let arguments = rig.task(&[], json!({"prompt": "sleep 3600000"}));
    send(&mut input, 1, "tools/call", json!({"name": "agent-start", "arguments": arguments}));
    assert!(eventually_some("it exits", || child.try_wait().unwrap()).success());
    assert!(!rig.path(Rig::LEASE_DB).exists(), "it started the run");
}

#[test]
fn a_request_of_too_many_values_is_refused_before_it_is_built() {
    let rig = Rig::new(Backend::Echo);
    let bridge = rig.open();
    let refusal = |resources: &str| {
        let call = format!(
            r#"{{"name":"agent-start","arguments":{{"prompt":"hi","resources":[{resources}]}}}}"#
        );
        // As JavaScript's SDK does it, with the id last.
        let line =
            format!(r#"{{"method":"tools/call","params":{call},"jsonrpc":"2.0","id":"big"}}"#);
        let before = bridge.unsolicited().len();
        bridge.send_bytes(format!("{line}\n").as_bytes());
        let reply = eventually_some("it replies", || bridge.unsolicited().get(before).cloned());
        reply["result"]["content"][0]["text"].text().to_owned()
    };
    let keys = |count: usize| vec![r#"{"key":"k"}"#; count].join(",");
    let flood = refusal(&keys(1_000_000));
    assert!(flood.starts_with("[agent-error:invalid_params] resources["), "{flood}");
    assert!(flood.contains("50000 values"), "{flood}");
    assert!(!refusal(&keys(24_990)).contains("50000"));
    let peak_mib = processes::status(bridge.pid(), "VmHWM").unwrap() / 1024;
    assert!(peak_mib < 128, "it grew to {peak_mib} MiB");

    let deep = refusal(&format!("{}{}", "[".repeat(100_000), "]".repeat(100_000)));
    assert!(
        deep.contains("resources") && deep.contains("recursion limit") && deep.len() < 300,
        "{deep}"
    );
    assert!(refusal(r#"{"key":"half \ud800"}"#).contains("resources[0].key"));
}
