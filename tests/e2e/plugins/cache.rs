//! The cache holds machine code, so nothing runs from it unverified.

use std::fs;
use std::path::Path;
use std::time::SystemTime;

use bridge_tests::processes::{Signal, cpu_time, signal};
use bridge_tests::*;

use super::components::echo_as;
use super::{cache_entries, compilers, drop_in, limit, run, start, with_own_cache};

fn rig_with_parrot() -> Rig {
    let rig = with_own_cache(Backend::FakePi);
    drop_in(&rig, "parrot.wasm", echo_as("parrot", "1.0.0"));
    rig
}

#[track_caller]
fn assert_works(rig: &Rig, bridge: &Bridge) {
    assert_completed(&run(rig, bridge, "parrot", "hello"), "hello");
}

fn written(entry: &Path) -> SystemTime {
    entry.metadata().unwrap().modified().unwrap()
}

#[test]
fn a_damaged_entry_never_runs_and_is_rebuilt() {
    let rig = rig_with_parrot();
    assert_works(&rig, &rig.open());
    let [entry] = &cache_entries(&rig)[..] else { panic!("{:?}", cache_entries(&rig)) };
    let (whole, first_written) = (fs::read(entry).unwrap(), written(entry));
    assert_works(&rig, &rig.open());
    assert_eq!(written(entry), first_written, "a sound entry was compiled again");

    let flipped = |at: usize| {
        let mut bytes = whole.clone();
        bytes[at] ^= 0x10;
        bytes
    };
    for damaged in [flipped(3), flipped(whole.len() / 4), whole[..whole.len() / 2].to_vec()] {
        fs::write(entry, damaged).unwrap();
        assert_works(&rig, &rig.open());
        assert!(fs::read(entry).unwrap() == whole);
    }
}

#[test]
fn a_write_that_is_cut_short_costs_neither_the_run_nor_later_caching() {
    let rig = rig_with_parrot();
    let bridge = rig.open();
    let run = start(&rig, &bridge, "parrot", "hello");
    let compiler = eventually_some("the compiler starts", || compilers(&rig).pop());
    super::build(rig.command("prlimit").args([&format!("--pid={compiler}"), "--fsize=10000"]));
    assert_completed(&bridge.finish(&run), "hello");
    let size = || cache_entries(&rig)[0].metadata().unwrap().len();
    assert_eq!(size(), 10_000);
    assert_works(&rig, &rig.open());
    assert!(size() > 100_000);
}

#[test]
fn without_a_usable_cache_a_bridge_compiles_for_itself() {
    let rig = rig_with_parrot();
    rig.file(format!("{}/cache", Rig::STATE_DIR), "a file is in the way");
    assert_works(&rig, &rig.open());
}

#[test]
fn eight_bridges_compile_a_file_once() {
    let rig = rig_with_parrot();
    let begin = |number: usize| {
        let (bridge, cwd) = (rig.open(), rig.dir(number.to_string()));
        let run = rig.start(&bridge, &[], json!({"backend": "parrot", "prompt": "hi", "cwd": cwd}));
        (bridge, run)
    };
    let first = begin(0);
    let is_at_work =
        |pid: &u32| cpu_time(*pid).as_millis() >= 50 && !cache_entries(&rig).is_empty();
    let worker = eventually_some("it compiles", || compilers(&rig).pop().filter(is_at_work));
    signal(worker, Signal::STOP);
    let others = Vec::from_iter((1..8).map(begin));
    let is_waiting = |pid: &&u32| rig.contents("/proc/locks").contains(&format!(" {pid} "));
    eventually("all wait for it", || compilers(&rig).iter().filter(is_waiting).count() == 8);
    signal(worker, Signal::CONT);
    assert_completed(&first.0.finish(&first.1), "hi");
    let first_written = written(&cache_entries(&rig)[0]);
    others.iter().for_each(|(bridge, run)| assert_completed(&bridge.finish(run), "hi"));
    assert_eq!(Vec::from_iter(cache_entries(&rig).iter().map(|it| written(it))), [first_written]);
}

#[test]
fn a_shortage_of_descriptors_is_not_remembered_as_a_defect() {
    let rig = Rig::new(Backend::Echo);
    let bridge = rig.open();
    assert_completed(&run(&rig, &bridge, "echo", "hello"), "hello");
    // Each further descriptor lets it get one step further: listing, reading, compiling, linking.
    let open = bridge_tests::processes::open_descriptors(bridge.pid());
    drop_in(&rig, "parrot.wasm", echo_as("parrot", "1.0.0"));
    for allowed in open.saturating_sub(4)..open + 10 {
        limit(&rig, &bridge, &format!("nofile={allowed}"));
        let _ = bridge.try_call("config", json!({"action": "list"}));
    }
    limit(&rig, &bridge, "nofile=1024");
    assert_holds(&super::list(&bridge), json!({"adapterErrors": []}));
    assert_works(&rig, &bridge);
}
