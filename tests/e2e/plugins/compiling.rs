//! A component is compiled by a process of its own, which a test can freeze.

use bridge_tests::processes::{self, Signal, signal};
use bridge_tests::*;

use super::components::{echo_as, enlarged, padded_to, respelled, with_memories, with_tables};
use super::{assert_contains, compilers, drop_in, limit, list, run, start, with_own_cache};

fn freeze_compiler(rig: &Rig) -> u32 {
    let compiler = eventually_some("the compiler starts", || compilers(rig).pop());
    signal(compiler, Signal::STOP);
    compiler
}

#[test]
fn a_large_component_holds_up_no_other_call_and_is_compiled_once() {
    let rig = with_own_cache(Backend::Echo);
    drop_in(&rig, "large.wasm", enlarged(&echo_as("large", "1.0.0")));
    let bridge = rig.open();
    let start = |name: &str| {
        rig.start(&bridge, &[], json!({"backend": "large", "prompt": name, "cwd": rig.dir(name)}))
    };

    let impatient = bridge.begin_call("start", rig.task(&[], json!({"backend": "large"})));
    let compiler = freeze_compiler(&rig);
    let runs = ["first", "second"].map(|name| (start(name), name));
    assert_ended(&bridge.cancel(&impatient.success()), "cancelled");
    assert_completed(&run(&rig, &bridge, "echo", "meanwhile"), "meanwhile");
    let listed = list(&bridge);
    assert_contains(listed["availableBackends"]["large"]["reason"].text(), "being compiled");
    assert_eq!(bridge.snapshot(&runs[0].0)["status"], "starting");
    assert_eq!(compilers(&rig), [compiler]);

    signal(compiler, Signal::CONT);
    for (run, name) in runs {
        assert_completed(&bridge.finish(&run), name);
    }
    assert_holds(&list(&bridge)["availableBackends"]["large"], json!({"reason": null}));
}

#[test]
fn sixty_uncompiled_files_take_turns_and_hold_up_no_run() {
    let rig = with_own_cache(Backend::Echo);
    let bridge = rig.open();
    let sleeper = bridge.until_status(&start(&rig, &bridge, "echo", "sleep 3600000"), "running");
    for number in 10..70 {
        drop_in(&rig, &format!("p{number}.wasm"), echo_as(&format!("p{number}"), "1.0.0"));
    }
    let _listing = bridge.begin_call("config", json!({"action": "list"}));
    let compiler = freeze_compiler(&rig);
    assert_ended(&bridge.cancel(&sleeper), "cancelled");
    // The last in the line does not wait for its turn when a run needs it.
    assert_completed(&run(&rig, &bridge, "p69", "hello"), "hello");
    eventually("one compiler is left", || compilers(&rig) == [compiler]);

    signal(compiler, Signal::CONT);
    bridge.kill();
    eventually("no compiler outlives its bridge", || compilers(&rig).is_empty());
}

#[test]
fn an_override_holds_up_only_its_own_starts_and_gives_way_if_it_does_not_load() {
    let rig = Rig::new(Backend::FakePi).with(Backend::Echo);
    let bridge = rig.open();
    assert_completed(&run(&rig, &bridge, "echo", "before"), "before");
    // The rig's path makes it new to the shared cache.
    let unfit =
        respelled(echo_as("pi", rig.root.to_str().unwrap()), "thought-level", "thought-lever");
    drop_in(&rig, "pi.wasm", padded_to(&unfit, 5 << 20));
    let own = bridge.begin_call("start", rig.task(&[], json!({"cwd": rig.outside})));
    let compiler = freeze_compiler(&rig);
    assert_completed(&run(&rig, &bridge, "echo", "meanwhile"), "meanwhile");
    assert!(own.reply_so_far().is_none());
    signal(compiler, Signal::KILL);
    assert_completed(&bridge.finish(&own.success()), "done");

    let errors =
        eventually_some("it is tried again", || list(&bridge)["adapterErrors"].get(0).cloned());
    assert_contains(errors["reason"].text(), "does not fit");
    assert_completed(&rig.run(&bridge, &[], json!({})), "done");
}

#[test]
fn a_compiler_that_runs_out_of_memory_fails_its_run_alone_and_is_tried_again() {
    let rig = with_own_cache(Backend::Echo);
    let bridge = rig.open();
    let task = json!({"prompt": "sleep 3600000", "cwd": rig.outside});
    let neighbour = bridge.until_status(&rig.start(&bridge, &[], task), "running");
    drop_in(&rig, "parrot.wasm", echo_as("parrot", "1.0.0"));
    let starved = start(&rig, &bridge, "parrot", "hello");
    let compiler = freeze_compiler(&rig);
    // By then the run waits for this compiler.
    bridge.until_status(&starved, "starting");
    super::build(rig.command("prlimit").args([&format!("--pid={compiler}"), "--data=4096"]));
    signal(compiler, Signal::CONT);
    let starved = bridge.finish(&starved);
    assert_contains(starved["error"].text(), "as when memory runs out");
    assert_contains(starved["error"].text(), "backend_unavailable");

    assert_eq!(bridge.snapshot(&neighbour)["status"], "running");
    assert_completed(&run(&rig, &bridge, "parrot", "again"), "again");
}

#[test]
fn a_queued_run_keeps_an_adapter_whose_file_goes_before_it_is_compiled() {
    let rig = with_own_cache(Backend::Echo);
    let bridge = rig.open();
    let holder = start(&rig, &bridge, "echo", "sleep 3600000");
    let file = drop_in(&rig, "parrot.wasm", echo_as("parrot", "1.0.0"));
    let queued = start(&rig, &bridge, "parrot", "hello");
    std::fs::remove_file(file).unwrap();
    bridge.cancel(&holder);
    assert_completed(&bridge.finish(&queued), "hello");
}

#[test]
fn a_file_may_have_128_mebibytes_and_is_not_kept_in_memory() {
    let rig = Rig::new(Backend::Echo);
    drop_in(&rig, "parrot.wasm", padded_to(&echo_as("parrot", "1.0.0"), 128 << 20));
    let bridge = rig.open();
    let memory_mib = || processes::status(bridge.pid(), "RssAnon").unwrap() / 1024;
    assert_completed(&run(&rig, &bridge, "echo", "unused"), "unused");
    assert!(memory_mib() < 40, "{} MiB", memory_mib());
    assert_completed(&run(&rig, &bridge, "parrot", "used"), "used");
    assert!(memory_mib() < 40, "{} MiB", memory_mib());
}

#[test]
fn tables_count_toward_the_memory_of_an_instance() {
    let rig = Rig::new(Backend::Echo);
    drop_in(&rig, "few.wasm", with_tables(&echo_as("few", "1.0.0"), 2));
    drop_in(&rig, "many.wasm", with_tables(&echo_as("many", "1.0.0"), 100));
    let bridge = rig.open();
    assert_completed(&run(&rig, &bridge, "few", "hello"), "hello");
    assert_contains(run(&rig, &bridge, "many", "hello")["error"].text(), "over 512 MiB of memory");
    assert!(processes::status(bridge.pid(), "VmHWM").unwrap() < 512 << 10);
}

#[test]
fn an_instance_may_have_four_memories() {
    let rig = Rig::new(Backend::Echo);
    drop_in(&rig, "four.wasm", with_memories(&echo_as("four", "1.0.0"), 3));
    drop_in(&rig, "five.wasm", with_memories(&echo_as("five", "1.0.0"), 4));
    let listed = list(&rig.open());
    assert_holds(&listed["availableBackends"], json!({"four": {"available": true}, "five": null}));
    assert_contains(listed["adapterErrors"][0]["reason"].text(), "memory count");
}

#[test]
fn under_a_cap_on_address_space_many_instances_fit() {
    let rig = Rig::new(Backend::Echo);
    let bridge = rig.open();
    limit(&rig, &bridge, &format!("as={}", 4_u64 << 30));
    let task =
        |number: usize| json!({"prompt": "sleep 3600000", "cwd": rig.dir(number.to_string())});
    for run in Vec::from_iter((0..32).map(|number| rig.start(&bridge, &[], task(number)))) {
        bridge.until_status(&run, "running");
    }
}
