//! `agent-observe`.

use bridge_tests::*;

#[test]
fn events_come_in_pages() {
    let rig = Rig::new(Backend::FakePi);
    let bridge = rig.open();
    let run = rig.run(&bridge, &vec![rig.backend.write("a", ""); 12], json!({}));

    let first = bridge.call_on("observe", &run, json!({}));
    assert_eq!(first["events"].column("seq"), Vec::from_iter(1..=12));
    assert_holds(&first, json!({"nextSeq": 12, "hasMoreEvents": true, "status": "completed"}));
    assert_holds(&first, json!({"eventsDropped": 0}));
    assert!(first["events"][0]["atMs"].number() >= run["createdAtMs"].number());
    let second = bridge.call_on("observe", &run, json!({"afterSeq": 12, "maxEvents": 31}));
    assert_eq!(second["events"].column("seq"), Vec::from_iter(13..=42));
    let end = bridge.call_on("observe", &run, json!({"afterSeq": run["lastSeq"]}));
    assert_holds(&end, json!({"events": [], "nextSeq": run["lastSeq"], "hasMoreEvents": false}));

    let events = bridge.events(&run);
    let started = events.iter().find(|event| event["type"] == "tool.started").unwrap();
    assert_eq!(started["detail"]["toolName"], "write");
    let order = ["run.queued", "run.started", "interaction.permission-approved", "tool.ended"];
    bridge.assert_events(&run, &order);
    bridge.assert_events(&run, &["message.completed", "settled"]);
}

#[test]
fn a_result_is_cut_and_paged_by_characters() {
    let rig = Rig::new(Backend::FakePi);
    let bridge = rig.open();
    let run = rig.run(&bridge, &[Step::text("é字🙂ab").repeated(10_000)], json!({}));
    assert_holds(&run, json!({"resultTruncated": true, "resultLength": 50_000}));
    assert_eq!(run["result"].text().chars().count(), 2000);
    let most = bridge.call_on("wait", &run, json!({"resultChars": 12_001}));
    assert_eq!(most["result"].text().chars().count(), 12_000);

    for (page, text, more) in [
        (json!({"resultOffset": 1, "resultChars": 3}), "字🙂a", true),
        (json!({"resultOffset": 49_997}), "🙂ab", false),
    ] {
        let page = bridge.call_on("observe", &run, page);
        assert_eq!((page["result"].text(), page["resultTruncated"] == true), (text, more));
    }
    let beyond = bridge.call_on("observe", &run, json!({"resultOffset": 60_000}));
    assert_eq!(beyond["result"].as_str().unwrap_or_default(), "");
    assert!(bridge.whole_result(&run) == "é字🙂ab".repeat(10_000));
}

#[test]
fn observing_a_finished_run_starts_no_backend() {
    let mut rig = Rig::new(Backend::FakePi);
    rig.before_fake_pi("echo started >> \"$HOME/starts\"");
    let bridge = rig.open();
    let (run, gate) = rig.hold(&bridge, json!({}));
    let live = bridge.call_on("observe", &run, json!({"refresh": true}));
    assert_holds(&live, json!({"context": {"used": 110}, "nativeRefreshError": null}));
    gate.open();
    bridge.finish(&run);
    assert_completed(&bridge.call_on("observe", &run, json!({"refresh": true})), "held");
    assert_eq!(rig.contents("home/starts"), "started\n");
    assert_eq!(rig.fake_pi_processes(), [0; 0], "a finished run keeps no process");
}
