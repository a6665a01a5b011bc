//! What a frame costs through WASM, and in the same adapter built natively.

use std::process::Command;

use bridge_tests::locations::in_repository;
use bridge_tests::*;

const DELTAS: usize = 20_000;

pub fn report(samples: u16) {
    let [wasm, native] = measure(samples);
    println!("\nA delta costs {wasm:.2} µs through WASM, and {native:.2} µs in native code.");
}

/// Records real Pi as it streams, and replays that both ways. Gives the median microseconds for
/// a delta: through WASM, and native.
fn measure(samples: u16) -> [f64; 2] {
    let mut rig = Rig::new(Backend::Pi);
    rig.set_env("AGENT_MCP_RECORD", rig.dir("recordings"));
    let (bridge, steps) = (rig.open(), [Step::text("word ").repeated(DELTAS)]);
    assert_ended(&rig.run(&bridge, &steps, json!({})), "completed");
    let recording = rig.path("recordings").join(&rig.listing("recordings")[0]);

    let mut through_wasm = rig.bridge_command();
    through_wasm.args(["adapter", "replay", "--quiet", "--timed"]);
    let mut native = Command::new("cargo");
    native.args(["run", "--quiet", "--release", "--package=pi", "--example=native_replay"]);
    native.current_dir(in_repository("adapters"));
    [through_wasm, native].map(|mut replay| {
        replay.arg(&recording);
        super::median((0..samples).map(|_| microseconds(&mut replay) / DELTAS as f64))
    })
}

fn microseconds(replay: &mut Command) -> f64 {
    let output = replay.output().expect("the replay starts");
    let printed = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success(), "{printed}{}", String::from_utf8_lossy(&output.stderr));
    let figure = printed.lines().last().and_then(|line| line.split(' ').next()?.parse().ok());
    figure.expect("the last line begins with the time")
}
