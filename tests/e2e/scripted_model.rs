//! The scripted model itself, as every live test trusts it.

use bridge_tests::model::{Model, SUMMARY, ask};
use bridge_tests::{Step, Value, json, script};

fn turn(messages: Value) -> Value {
    json!({"tools": [{}], "messages": messages})
}

#[test]
fn the_newest_script_and_the_answers_since_pick_the_step() {
    let model = Model::serve(0);
    let answer = |body: Value| ask(model.address(), &body).unwrap().text.unwrap();
    let nested = script(&[Step::text("inner")]);
    let old = json!({"role": "user", "content": script(&[Step::text("old")])});
    let new = json!({"role": "user", "content": script(&[Step::text(&nested), Step::text("two")])});
    let reply = json!({"role": "assistant"});

    assert_eq!(answer(turn(json!([old, reply, new]))), nested);
    assert_eq!(answer(turn(json!([old, reply, new, reply]))), "two");
    assert_eq!(answer(turn(json!([new, reply, reply]))), "done");
    assert_eq!(answer(json!({"messages": [new]})), SUMMARY);
    assert_eq!((model.requests().len(), model.turns().len()), (4, 3));
}

#[test]
fn a_scripted_failure_is_an_http_error() {
    let model = Model::serve(0);
    let body = turn(json!([{"role": "user", "content": script(&[Step::failure(401)])}]));
    assert!(ask(model.address(), &body).unwrap_err().to_string().contains(Step::FAILURE));
}
