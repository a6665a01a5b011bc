//! `examples/python-adapter`. It takes a minute to build and compile, so one test does it all.

use std::process::Command;
use std::time::Duration;

use bridge_tests::locations::{SYSTEM_PATH, in_repository};
use bridge_tests::*;

use super::{assert_contains, build, list, run, start};
use crate::cli::cli;

const COMPILE_PATIENCE: Duration = Duration::from_secs(900);

/// Prints junk, and works on each prompt until it is aborted.
const SLOW_AGENT: &str = r#"
while read -r line; do
  case $line in
    *'"abort"'*) echo aborted >> ../heard; echo '{"type": "aborted"}' ;;
    *quickly*) printf '%s\n' '{"type": "answer", "text": "half \ud800"}' ;;
    *crash*) echo 'out of cheese' >&2; exit 3 ;;
    *) printf '%s\n' junk '[1]' '{"type": "answer", "text": 1}'; echo prompted >> ../heard ;;
  esac
done"#;

#[test]
#[ignore = "needs componentize-py"]
fn the_python_example_is_built_dropped_in_and_run() {
    let (mut rig, example) = (Rig::new(Backend::FakePi), in_repository("examples/python-adapter"));
    let path = format!("{}:{SYSTEM_PATH}", in_repository(".tools/python/bin").display());
    rig.set_env("PATH", &path);
    rig.set_env("SHOUTER_BINARY", example.join("shouter.py"));
    let bridge = rig.open();

    let component = rig.path("shouter.wasm");
    build(Command::new(example.join("build.py")).arg(&component).env("PATH", path));
    rig.add_adapter(&component);
    let is_compiling = |listed: &Value| listed.to_string().contains("being compiled");
    let listed = within(COMPILE_PATIENCE, || Some(list(&bridge)).filter(|it| !is_compiling(it)));
    let backends = json!({"shouter": {"available": true}});
    assert_holds(&listed.unwrap(), json!({"availableBackends": backends, "adapterErrors": []}));
    assert_completed(&run(&rig, &bridge, "shouter", "hello,\n\"wörld\""), "HELLO,\n\"WÖRLD\"");

    cli(&rig, &["adapter", "check", "shouter"]).success();

    let slow_agent = rig.program("bin/slow", SLOW_AGENT);
    rig.config(
        "config.toml",
        format!("[backends.slow]\nadapter = 'shouter'\ncommand = [{slow_agent:?}]"),
    );
    let slow = bridge.until_status(&start(&rig, &bridge, "slow", "take your time"), "running");
    eventually("the agent has the prompt", || rig.path("heard").exists());
    bridge.control(&slow, "interrupt", json!({"prompt": "quickly"}));
    assert_completed(&bridge.finish(&slow), "half ?");
    assert_eq!(rig.contents("heard"), "prompted\naborted\n");

    let crashed = bridge.until_status(&start(&rig, &bridge, "slow", "crash"), "failed");
    assert_contains(crashed["error"].text(), "out of cheese");
}
