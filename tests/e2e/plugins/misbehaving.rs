//! The WASM sandbox, against the real component of `adapters/misbehaving`.

use std::io::{BufRead, BufReader, ErrorKind, Write};
use std::net::TcpListener;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use bridge_tests::locations::in_repository;
use bridge_tests::processes::{Signal, signal};
use bridge_tests::*;

use super::{build, run};

static COMPONENT: LazyLock<PathBuf> = LazyLock::new(|| {
    build(&mut Command::new(in_repository("adapters/misbehaving/build"))).trim().into()
});

/// Either limit can come first on a busy machine.
const OUT_OF_FUEL_OR_TIME: &str = "out of fuel|did not return";
const UNPUNISHED: &str = "unpunished";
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
fn a_call_may_wait_inside_wasi_for_ten_seconds() {
    std::thread::scope(|scope| {
        scope.spawn(|| Trial::new().assert_allowed("wasi-sleep 9000", UNPUNISHED));
        scope.spawn(|| Trial::new().assert_fault("wasi-doze", "did not return"));
        Trial::new().assert_fault("wasi-sleep 3600000", "did not return within 10 s");
    });
}

#[test]
#[ignore = "needs the WASM toolchain"]
fn a_call_is_not_charged_for_a_stopped_bridge_or_for_its_neighbours() {
    let Trial { rig, bridge } = &Trial::new();
    let deeds = ["wasi-sleep 3000"].into_iter().chain(["count 20000000"; 16]).enumerate();
    let start = |(number, deed): (usize, &str)| {
        let task =
            json!({"backend": "misbehaving", "prompt": deed, "cwd": rig.dir(number.to_string())});
        rig.start(bridge, &[], task)
    };
    let runs = Vec::from_iter(deeds.map(start));
    bridge.until_status(&runs[0], "running");
    signal(bridge.pid(), Signal::STOP);
    std::thread::sleep(std::time::Duration::from_secs(11));
    signal(bridge.pid(), Signal::CONT);
    runs.iter().for_each(|run| assert_completed(&bridge.finish(run), UNPUNISHED));
}

#[test]
#[ignore = "needs the WASM toolchain"]
fn memory_and_the_stack_have_limits() {
    let trial = Trial::new();
    trial.assert_allowed("take-mib 470", UNPUNISHED);
    trial.assert_fault("take-mib 512", "over 512 MiB of memory");
    trial.assert_fault("hoard", "over 512 MiB of memory");
    trial.assert_fault("recurse", "stack");
}

#[test]
#[ignore = "needs the WASM toolchain"]
fn memory_grows_without_being_copied() {
    let trial = Trial::new();
    let page_faults = || -> u64 {
        let stat = trial.rig.contents(format!("/proc/{}/stat", trial.bridge.pid()));
        stat.rsplit_once(") ").unwrap().1.split(' ').nth(7).unwrap().parse().unwrap()
    };
    trial.assert_allowed("take-mib 1", UNPUNISHED);
    let before = page_faults();
    trial.assert_allowed("take-mib 64", UNPUNISHED);
    let (faults, pages) = (page_faults() - before, 64 * 256);
    assert!(faults < 2 * pages, "{faults} faults for {pages} pages");
}

#[test]
#[ignore = "needs the WASM toolchain"]
fn host_calls_cannot_keep_the_bridge_from_other_work() {
    let trial = Trial::new();
    trial.assert_fault("log-for-ever 4000000", "floods the host with its log");
    trial.assert_fault("wasi-for-ever lookup", "floods the host with WASI calls");
    for deed in
        ["log-for-ever 1", "wasi-for-ever random", "wasi-for-ever poll", "wasi-for-ever clock"]
    {
        trial.assert_fault(deed, &format!("floods the host|{OUT_OF_FUEL_OR_TIME}"));
    }
}

#[test]
#[ignore = "needs the WASM toolchain"]
fn the_log_keeps_32_lines_of_2000_characters_a_call() {
    let trial = Trial::new();
    trial.assert_allowed("log-lines 40", UNPUNISHED);
    let log = trial.rig.contents("bridge.log");
    let lines = Vec::from_iter(log.lines().filter(|line| line.contains(">yyy")));
    assert_eq!(lines.len(), 32);
    assert!(lines[0].contains(&format!("<0>{}…", "y".repeat(1997))) && lines[31].contains("<39>"));
}

#[test]
#[ignore = "needs the WASM toolchain"]
fn the_message_of_a_panic_reaches_the_error() {
    Trial::new().assert_fault("panic the cupboard is bare", "the cupboard is bare");
}

#[test]
#[ignore = "needs the WASM toolchain"]
fn floods_are_cut_off_at_their_limits() {
    let trial = Trial::new();
    for (deed, within, beyond, cause) in [
        ("emit", 20_000, 20_001, "effects in one call"),
        ("emit-thousands", 199, 201, "floods the host with effects"),
        ("request", 4096, 4097, "floods the host with requests"),
        ("emit-mib", 95, 96, "too much data"),
        ("wasi-random", 65_536, 65_537, "exceeds limit"),
        ("write-mib", 63, 66, "more than its backend reads"),
    ] {
        trial.assert_allowed(&format!("{deed} {within}"), UNPUNISHED);
        trial.assert_fault(&format!("{deed} {beyond}"), cause);
    }
    for (size, read) in [(32 << 20, 32 << 20), ((32 << 20) + 1, 32 << 20)] {
        let file = trial.rig.file("home/readable/large", vec![b'x'; size]);
        trial.assert_allowed(&format!("read-length {}", file.display()), &read.to_string());
    }
}

#[test]
#[ignore = "needs the WASM toolchain"]
fn a_dense_frame_is_read_or_skipped_and_never_ends_the_run() {
    let Trial { rig, bridge } = &Trial::new();
    let command = format!("['sh', '-c', 'cat {:?}; exec sleep $0']", rig.path("frames"));
    rig.config("config.toml", format!("[backends.misbehaving]\ncommand = {command}"));
    for (item, read, skipped) in [("0", 4_194_304, 4_194_305), (r#"{"a":0}"#, 660_000, 670_000)] {
        let frame = |count: usize| format!("[{}{item}]\n", format!("{item},").repeat(count - 1));
        rig.file("frames", frame(read) + &frame(skipped) + "[]\n");
        assert_completed(&run(rig, bridge, "misbehaving", "frames"), &format!("[{read}, 0]"));
    }
}

#[test]
#[ignore = "needs the WASM toolchain"]
fn an_http_response_may_have_64_mebibytes() {
    let Trial { rig, bridge } = &Trial::new();
    let fetch = |size: usize| {
        let file = rig.dir("home/writable").join(size.to_string());
        let run =
            super::start(rig, bridge, "misbehaving", &format!("http-length {}", file.display()));
        let port =
            eventually_some("its port", || std::fs::read_to_string(&file).ok()?.parse().ok());
        let listener = TcpListener::bind(("127.0.0.1", port)).unwrap();
        for (stream, size) in listener.incoming().take(2).zip([0, size]) {
            let mut stream = stream.unwrap();
            BufReader::new(&stream).lines().find(|line| line.as_ref().unwrap().is_empty());
            let head =
                format!("HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: {size}\r\n\r\n");
            let _ = stream.write_all((head + &"x".repeat(size)).as_bytes());
        }
        bridge.finish(&run)
    };
    assert_completed(&fetch(64 << 20), &(64 << 20).to_string());
    super::assert_contains(fetch((64 << 20) + 1)["error"].text(), "over 64 MiB");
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
