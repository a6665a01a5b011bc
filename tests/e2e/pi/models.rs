//! Which model a prompt goes to, and what goes with it.

use bridge_tests::*;

use super::{PI, refusal, set};

const MODELS: &str = "home/.pi/agent/models.json";
/// A PNG of one pixel.
const PIXEL: &[u8] =
    b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\0\x01\0\0\0\x01\x08\x06\0\0\0\x1f\x15\xc4\x89\
    \0\0\0\rIDATx\xdacd\xf8\xcfP\x0f\0\x03\x86\x01\x80Z4}k\0\0\0\0IEND\xaeB`\x82";

fn a_prompt_goes_only_to_the_model_that_was_chosen(rig: Rig) {
    let bridge = rig.open();
    let thread = json!({"threadId": rig.run(&bridge, &[], json!({}))["threadId"]});
    rig.file(MODELS, rig.contents(MODELS).replace(r#""test""#, r#""stranger""#));
    let error = refusal(&rig, &bridge, json!({}));
    assert!(error.contains("test/scripted") && error.contains("stranger/scripted"), "{error}");

    set(&rig, json!({"defaultProvider": "stranger"}));
    assert_completed(&rig.run(&bridge, &[], json!({})), "done");
    // With another state directory, only the session's file knows the thread's model.
    let elsewhere = rig.path("other-state");
    let bridge = rig.open_with(&[("AGENT_MCP_STATE_DIR", elsewhere.to_str().unwrap())]);
    for _ in 0..2 {
        let error = refusal(&rig, &bridge, thread.clone());
        assert!(error.contains("test"), "{error}");
    }
}

super::on_each_release!(a_prompt_goes_only_to_the_model_that_was_chosen);

#[test]
#[ignore = "needs Pi"]
fn an_image_goes_only_to_a_model_that_takes_images() {
    let rig = Rig::new(PI);
    let seeing = r#""reasoning":true,"input":["text","image"]"#;
    rig.file(MODELS, rig.contents(MODELS).replace(r#""reasoning":true"#, seeing));
    let bridge = rig.open();
    let listed = bridge.call("config", json!({"action": "models"}));
    assert_eq!(listed["models"].column("modelId").len(), 2, "{listed}");

    let image = json!({"attachments": [rig.file("outside/shot.png", PIXEL)]});
    assert_completed(&rig.run(&bridge, &[], image.clone()), "done");
    assert!(rig.model.turns().pop().unwrap().body.to_string().contains("data:image/png;base64,"));
    let blind = json!({"model": {"providerId": "test", "modelId": "other"}});
    let error = refusal(&rig, &bridge, merged(image, blind));
    assert!(error.contains("test/other takes no images"), "{error}");
}

#[test]
fn a_major_version_that_is_unknown_is_named() {
    let mut rig = Rig::new(Backend::FakePi);
    rig.set_env("PI_BINARY", rig.program("pi", "echo 2.0.0"));
    let output = rig.bridge_command().arg("doctor").output().unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(report.contains("Pi 2.0.0 is a major version"), "{report}");
}

#[test]
fn a_dense_frame_is_skipped_and_an_answer_over_the_limit_fails() {
    let rig = Rig::new(Backend::FakePi);
    let printing = |head: &str, filling: String, tail: &str| {
        let file = rig.file(format!("frame-{}", filling.len()), [head, &filling, tail].concat());
        format!("cat {}", file.display())
    };
    let head = r#"{"type":"tool_execution_end","toolCallId":"c","result":{"details":["#;
    let numbers = printing(head, "1,".repeat(10_000_000), "1]}}\n");
    let bridge = rig.open();
    assert_completed(&rig.run(&bridge, &[Step::text("on").running(numbers)], json!({})), "on");

    let head = r#"{"type":"message_end","message":{"role":"assistant","content":[{"text":""#;
    let tail = "\"}]}}\n{\"type\":\"agent_settled\"}\n";
    let answer = printing(head, "x".repeat(33 << 20), tail);
    let last = Step::default().running(format!("{answer}; sleep 600"));
    let run = rig.run(&bridge, &[PI.write("a", "").saying("earlier"), last], json!({}));
    assert_ended(&run, "failed");
    assert!(run["error"].text().contains("too large"), "{run}");
}
