//! What checks, landing and detaching cost the host and the caller, on the fake Pi.

use std::thread::sleep;
use std::time::Duration;

use bridge_tests::processes::{cpu_time, status};
use bridge_tests::*;

use super::repository::with_files;
use super::{median, milliseconds, timed};

const TASKS: usize = 4;
const DETACHED_RUNS: usize = 50;
/// Long enough to hold each waiter's look for a lost wake-up.
const IDLE_SECONDS: u64 = 60;
const QUEUE_LENGTH: usize = 8;
/// About a second of one core's work.
const COMPUTING_CHECK: &str = "head -c 400M /dev/zero | sha256sum";

pub fn report_calls() {
    let rig = with_files(Backend::FakePi, 1);
    let (bridge, mut bytes) = (rig.open(), 0);
    let mut call = |tool, arguments| {
        let mut reply = bridge.begin_call(tool, arguments).result();
        bytes += reply["content"][0]["text"].text().len();
        reply["structuredContent"].take()
    };
    let run_ids = Vec::from_iter((0..TASKS).map(|number| {
        let arguments = json!({"land": true, "check": "true", "label": format!("task-{number}")});
        let task = rig.task(&[rig.backend.write(format!("new-{number}"), "")], arguments);
        call("start", task)["runId"].take()
    }));
    let waited = call("wait", json!({"runIds": run_ids, "until": "all-done"}));
    assert!(waited["runs"].column("landed").iter().all(Value::is_object), "{waited}");
    let (calls, size) = (TASKS + 1, bytes as f64 / 1024.0);
    println!("\n{TASKS} tasks reach main in {calls} calls, with {size:.1} KiB of replies.");
}

pub fn report_detached() {
    let rig = with_files(Backend::FakePi, 0);
    let bridge = rig.open();
    let _holder = rig.hold(&bridge, json!({}));
    for _ in 0..DETACHED_RUNS {
        assert_eq!(rig.start(&bridge, &[], json!({"detach": true}))["status"], "queued");
    }
    sleep(Duration::from_secs(1));
    let waiters = rig.processes_running(|line| line.ends_with("__run "));
    assert_eq!(waiters.len(), DETACHED_RUNS);
    let cpu = || waiters.iter().map(|pid| cpu_time(*pid)).sum::<Duration>();
    let before = cpu();
    sleep(Duration::from_secs(IDLE_SECONDS));
    let spent = milliseconds(cpu() - before);
    let most = waiters.iter().filter_map(|pid| status(*pid, "RssAnon")).max().unwrap_or_default();
    println!(
        "\n{DETACHED_RUNS} queued detached runs use {spent:.0} ms of CPU in {IDLE_SECONDS} s, and at most {:.1} MiB of private memory each.",
        most as f64 / 1024.0
    );
}

pub fn report_landing(samples: u16) {
    println!("\n| Files in git | One run with `check` and `land`, ms |\n|--:|--:|");
    for files in [10_000, 100_000] {
        let rig = with_files(Backend::FakePi, files);
        let bridge = rig.open();
        let sample = |number| {
            let steps = [rig.backend.write(format!("new-{number}"), "")];
            timed(|| {
                assert_landed(&rig.run(&bridge, &steps, json!({"land": true, "check": "true"})))
            })
        };
        println!("| {files} | {:.0} |", median((0..samples).map(sample)));
    }
}

pub fn report_queue() {
    println!(
        "\n| `parallel_checks` | {QUEUE_LENGTH} landings with a check that computes, ms |\n|--:|--:|"
    );
    for width in [1, 2, QUEUE_LENGTH] {
        let rig = with_files(Backend::FakePi, 1);
        rig.config("config.toml", format!("[projects.{:?}]\nparallel_checks = {width}", rig.cwd));
        let bridge = rig.open();
        let runs = Vec::from_iter((0..QUEUE_LENGTH).map(|number| {
            let steps = [rig.backend.write(format!("new-{number}"), "")];
            rig.run(&bridge, &steps, json!({"worktree": true}))
        }));
        let land = |run: &Value| {
            bridge.call(
                "start",
                json!({"threadId": run["runId"], "land": true, "check": COMPUTING_CHECK}),
            )
        };
        let all = || {
            Vec::from_iter(runs.iter().map(land))
                .iter()
                .for_each(|run| assert_landed(&bridge.finish(run)))
        };
        println!("| {width} | {:.0} |", timed(all));
    }
}

pub fn report_journal(samples: u16) {
    println!(
        "\n| Runs in the journal | `ps`, ms | `agent-start`, ms | With the daily cap, ms |\n|--:|--:|--:|--:|"
    );
    for count in [1000, 10_000] {
        let rig = with_journal(count);
        let bridge = rig.open();
        let ps = |_| {
            timed(|| {
                assert!(rig.bridge_command().arg("ps").output().is_ok_and(|it| it.status.success()))
            })
        };
        let start = |_| {
            let mut run = Value::Null;
            let spent = timed(|| run = rig.start(&bridge, &[], json!({})));
            assert_completed(&bridge.finish(&run), "done");
            spent
        };
        let [ps, plain] = [median((0..samples).map(ps)), median((0..samples).map(start))];
        rig.config("config.toml", "[limits]\ndaily_cost_usd = 1000");
        println!("| {count} | {ps:.1} | {plain:.1} | {:.1} |", median((0..samples).map(start)));
    }
}

/// Copies of one real run, all from the last day.
fn with_journal(count: u32) -> Rig {
    const COPY: &str = "with recursive numbers (n) as (select 2 union all select n + 1 from numbers where n < ?1)
        insert into runs select null, run_id || n, thread_id || n, label, owner_id, directory, worktree,
            created_ms, active_ms, cost_usd, revision, live, json_set(record, '$.runId', run_id || n)
        from runs, numbers";
    let rig = with_files(Backend::FakePi, 0);
    rig.run(&rig.open(), &[], json!({}));
    let journal = rusqlite::Connection::open(rig.path(Rig::STATE_DIR).join("journal.sqlite"));
    journal.and_then(|journal| journal.execute(COPY, [count])).expect("the journal can be written");
    rig
}

fn assert_landed(run: &Value) {
    assert!(run["landed"].is_object(), "{run}");
}
