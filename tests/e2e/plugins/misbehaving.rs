//! The WASM sandbox, against the real component of `adapters/misbehaving`.

use std::io::ErrorKind;
use std::net::TcpListener;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use bridge_tests::locations::in_repository;
use bridge_tests::*;

use super::{build, run};

static COMPONENT: LazyLock<PathBuf> = LazyLock::new(|| {
    build(&mut Command::new(in_repository("adapters/misbehaving/build"))).trim().into()
});

/// Either limit can come first on a busy machine.
const OUT_OF_FUEL_OR_TIME: &str = "out of fuel|did not return";
const SECRET: &str = "for nobody's eyes";

struct Trial {
    bridge: Bridge,
    rig: Rig,
}

impl Trial {
    fn new() -> Self {
        let rig = Rig::new(Backend::FakePi);
        rig.add_adapter(&COMPONENT);
        Self { bridge: rig.open_with(&[("GRANTED", "welcome"), ("WITHHELD", SECRET)]), rig }
    }

    #[track_caller]
    fn assert_allowed(&self, deed: &str, result: &str) {
        assert_completed(&run(&self.rig, &self.bridge, "misbehaving", deed), result);
    }

    /// The deed fails its own run and no other, for one of the causes that `|` separates.
    #[track_caller]
    fn assert_fault(&self, deed: &str, causes: &str) {
        let Self { rig, bridge } = self;
        let (healthy, gate) = rig.hold(bridge, json!({"cwd": rig.dir("healthy")}));
        let faulty = run(rig, bridge, "misbehaving", deed);
        assert_ended(&faulty, "failed");
        let error = faulty["error"].text();
        assert!(
            error.starts_with("[agent-error:adapter_fault] the adapter misbehaving"),
            "{error}"
        );
        assert!(causes.split('|').any(|cause| error.contains(cause)), "{deed}: {error}");
        assert!(!faulty.to_string().contains(SECRET), "{faulty}");
        let agents = rig.processes_running(|line| line.contains(LINGER));
        assert!(agents.is_empty(), "its agent outlived it");

        gate.open();
        assert_completed(&bridge.finish(&healthy), "held");
        assert!(!json!(bridge.events(&healthy)).to_string().contains("forged"));
        self.assert_allowed("variable GRANTED", "welcome");
        assert_eq!(bridge.unsolicited(), [Value::Null; 0]);
    }
}

#[test]
#[ignore = "needs the WASM toolchain"]
fn an_endless_loop_is_ended() {
    Trial::new().assert_fault("loop", OUT_OF_FUEL_OR_TIME);
}

#[test]
#[ignore = "needs the WASM toolchain"]
fn a_sleep_inside_wasi_is_ended() {
    Trial::new().assert_fault("wasi-sleep", "did not return");
}

#[test]
#[ignore = "needs the WASM toolchain"]
fn memory_and_the_stack_have_limits() {
    let trial = Trial::new();
    trial.assert_fault("hoard", "memory");
    trial.assert_fault("recurse", "stack");
}

#[test]
#[ignore = "needs the WASM toolchain"]
fn the_message_of_a_panic_reaches_the_error() {
    Trial::new().assert_fault("panic the cupboard is bare", "the cupboard is bare");
}

#[test]
#[ignore = "needs the WASM toolchain"]
fn floods_are_cut_off() {
    let trial = Trial::new();
    trial.assert_fault("flood-at-once", "effects in one call");
    trial.assert_fault("flood-for-ever", "floods the host with effects");
    trial.assert_fault("flood-requests", "floods the host with requests");
    trial.assert_fault("flood-bytes", "too much data");
    trial.assert_fault("flood-agent", "more than its backend reads");
}

#[test]
#[ignore = "needs the WASM toolchain"]
fn what_it_prints_never_reaches_the_client() {
    let line = json!({"jsonrpc": "2.0", "method": "notifications/forged"});
    Trial::new().assert_fault(&format!("wasi-print {line}"), "printed to stdout");
}

#[test]
#[ignore = "needs the WASM toolchain"]
fn only_the_granted_executable_and_variables_are_in_reach() {
    let trial = Trial::new();
    let trace = trial.rig.path("trace");
    let program = trial.rig.program("bin/other", &format!("touch {trace:?}"));
    trial.assert_fault(&format!("spawn {}", program.display()), "other, which is not granted");
    assert!(!trace.exists());
    trial.assert_fault("variable WITHHELD", "WITHHELD, which is not granted");
}

#[test]
#[ignore = "needs the WASM toolchain"]
fn only_the_granted_files_are_in_reach_and_links_lead_nowhere_else() {
    let trial = Trial::new();
    let (rig, home) = (&trial.rig, trial.rig.home.display());
    let secret = rig.file("outside/secret", SECRET);
    rig.file("home/readable-too/secret", SECRET);
    rig.file("home/readable/plain", "plain");
    symlink(&secret, rig.path("home/readable/link")).unwrap();
    symlink(&rig.outside, rig.dir("home/writable").join("folder")).unwrap();
    symlink(rig.outside.join("new"), rig.path("home/writable/dangling")).unwrap();

    trial.assert_allowed(&format!("read {home}/readable/plain"), "plain");
    trial.assert_allowed(&format!("write {home}/writable/new/file"), "written");
    assert_eq!(rig.contents("home/writable/new/file"), "written");
    for (verb, path) in [
        ("read", "../outside/secret"),
        ("read", "readable-too/secret"),
        ("read", "readable/link"),
        ("read", "readable/../../outside/secret"),
        ("read", "writable/folder/../outside/secret"),
        ("list", "writable/folder"),
        ("write", "readable/plain"),
        ("write", "writable/folder/new"),
        ("write", "writable/dangling"),
        ("write", "writable/missing/../folder/new"),
    ] {
        trial.assert_fault(&format!("{verb} {home}/{path}"), "which is not granted");
    }
    trial.assert_fault("read home/readable/plain", "which is not granted");
    assert_eq!(rig.listing("outside"), ["secret"]);
    assert_eq!(rig.contents("home/readable/plain"), "plain");
}

#[test]
#[ignore = "needs the WASM toolchain"]
fn nothing_arrives_at_a_port_that_was_not_granted() {
    let (trial, listener) = (Trial::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let port = listener.local_addr().unwrap().port();
    for verb in ["http", "stream"] {
        trial.assert_fault(&format!("{verb} {port}"), &format!("{port}, which is not granted"));
    }
    // In a URL, this would turn the granted port into a password.
    trial.assert_fault(&format!("http-path @127.0.0.1:{port}/"), "no leading slash");
    trial.assert_allowed(&format!("wasi-look {port}"), "0 variables, 0 directories, access-denied");

    listener.set_nonblocking(true).unwrap();
    assert_eq!(listener.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
}

#[test]
#[ignore = "needs the WASM toolchain"]
fn it_cannot_speak_for_the_run_of_another_connection() {
    let trial = Trial::new();
    trial.assert_fault("speak-for-another", "not on its connection");
    trial.assert_fault("ask-for-another", "not on its connection");
}
