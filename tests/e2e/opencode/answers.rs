//! What goes to the model, and what comes of its answers.

use bridge_tests::*;

use super::change_settings;

/// One pixel.
const PNG: &[u8] =
    b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\0\x01\0\0\0\x01\x08\x06\0\0\0\x1f\x15\xc4\x89\
    \0\0\0\rIDATx\xdacd\xf8\xcfP\x0f\0\x03\x86\x01\x80Z4}k\0\0\0\0IEND\xaeB`\x82";

pub fn an_answer_that_fills_the_context_stays_the_result(rig: Rig) {
    let bridge = rig.open();
    let filling = |step: Step| Step { prompt_tokens: Some(127_000), ..step };
    let run = rig.run(&bridge, &[filling(Step::text("the real answer"))], json!({}));
    assert_completed(&run, "the real answer");
    assert_eq!(rig.model.turns().len(), 1, "the model was told to go on");

    // Work that is not finished does go on after the summary.
    let run = rig.run(&bridge, &[filling(rig.backend.write("a", ""))], json!({}));
    assert_completed(&run, "done");
    bridge.assert_events(&run, &["context.compacted"]);
    assert_eq!(run["usage"]["totalTokens"], 127_010 + 2 * Step::TOKENS);
}

pub fn a_refusal_of_the_model_is_told_with_its_status(rig: Rig) {
    let bridge = rig.open();
    let run = rig.run(&bridge, &[Step::failure(401)], json!({}));
    assert_holds(&run, json!({"status": "failed", "model": {"lastError": {"httpStatus": 401}}}));

    let limited = Step { retry_after: Some(7200), ..Step::failure(429) };
    let run = rig.run(&bridge, &[limited], json!({"timeout": 8}));
    assert_holds(&run, json!({"model": {"lastError": {"httpStatus": 429}}}));
    assert!(
        run["error"].text().contains("429") && run["error"].text().contains(Step::FAILURE),
        "{run}"
    );
}

pub fn images_go_in_and_a_transcript_comes_out(rig: Rig) {
    change_settings(&rig, |settings| {
        for (model, input) in [("scripted", json!(["text", "image"])), ("other", json!(["text"]))] {
            let modalities = json!({"input": input, "output": ["text"]});
            settings["provider"]["test"]["models"][model]["modalities"] = modalities;
        }
    });
    let (bridge, agent) = (rig.open(), rig.backend);
    let attachments = json!({"attachments": [rig.file("work/dot.png", PNG)]});
    let steps = [agent.shell("echo $((6 * 7))th").thinking("Let me count.")];
    let run = rig.run(&bridge, &steps, attachments.clone());
    assert_completed(&run, "done");
    assert!(rig.model.last_seen().contains("data:image/png;base64,iVBOR"));
    let page = bridge.call_on("observe", &run, json!({"transcriptOffset": 0}));
    // The prompt has the first two as well.
    for (words, count) in [("Let me count.", 2), ("echo $((6 * 7))th", 2), ("42th", 1)] {
        assert!(page["transcript"].text().matches(words).count() >= count, "{page}");
    }

    let requests = rig.model.requests().len();
    let run = rig.run(&bridge, &[], merged(attachments, json!({"model": agent.model("other")})));
    assert!(run["error"].text().contains("takes no images"), "{run}");
    assert_eq!(rig.model.requests().len(), requests);
}

pub fn a_session_full_of_documents_can_be_read_branched_and_compacted(rig: Rig) {
    let (bridge, agent) = (rig.open(), rig.backend);
    let document = [b"%PDF-1.4\n".as_slice(), &vec![b'a'; 10 << 20]].concat();
    // One message holds them all.
    let mut step = Step::default();
    for number in 0..5 {
        step.calls.extend(agent.read(rig.file(format!("work/{number}.pdf"), &document)).calls);
    }
    let run = rig.run(&bridge, &[step, Step::text("read")], json!({}));
    assert_completed(&run, "read");
    assert_eq!(bridge.call_on("context", &run, json!({}))["messageCount"], 3);
    let branch = bridge.call_on("branch", &run, json!({"targetKind": "turn", "turnIndex": 0}));
    assert_ne!(branch["threadId"], run["threadId"]);
    assert_eq!(bridge.call_on("context", &run, json!({"action": "compact"}))["compacted"], true);
}
