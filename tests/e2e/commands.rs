//! The crash test, the load test and the benchmark, each at a small size.

use std::process::Command;

use bridge_tests::locations::{bridge_binary, helper};

fn output_of(program: &str, arguments: &[&str]) -> String {
    let output = Command::new(helper(program)).args(arguments).output().unwrap();
    let [stdout, stderr] =
        [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    assert!(output.status.success(), "{stdout}{stderr}");
    stdout.into()
}

#[test]
fn no_writers_meet_and_no_result_is_lost_in_a_short_crash_test() {
    let report = output_of("crash-test", &["--kills", "40"]);
    assert!(report.ends_with("0 overlaps, 0 results lost, 0 survivors\n"), "{report}");
}

#[test]
fn no_work_is_lost_or_lands_twice_in_a_short_crash_test_of_landings() {
    for width in ["1", "4"] {
        let report =
            output_of("landing-crash-test", &["--kills", "25", "--parallel-checks", width]);
        assert!(report.ends_with("; 0 faults\n"), "{report}");
    }
}

#[test]
fn a_small_load_leaks_nothing() {
    // The figure for queues is left out, as its verdict depends on timing.
    let report = output_of("load", &["--at-once", "50", "--in-a-row", "200", "--queued", "0"]);
    assert!(report.contains("50 at once") && report.contains(": flat"), "{report}");
}

#[test]
fn four_landings_cost_their_caller_under_six_kibibytes() {
    let report = output_of("benchmark", &["calls"]);
    let size = report.rsplit(' ').find_map(|word| word.parse::<f64>().ok());
    assert!(size.is_some_and(|size| size < 6.0), "{report}");
}

#[test]
#[ignore = "needs Pi"]
fn the_benchmark_measures_a_peer_too() {
    let peer = bridge_binary().display().to_string();
    let report = output_of("benchmark", &["start", "--samples", "1", "--", &peer]);
    let row = report.lines().last().unwrap();
    let numbers = row.split('|').filter_map(|cell| cell.trim().parse::<f64>().ok());
    assert_eq!(numbers.filter(|number| *number > 0.0).count(), 3, "{report}");
}
