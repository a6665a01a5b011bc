//! The rules that an adapter made with the SDK cannot break, and that others can.

use super::bench::Bench;
use super::script::{Act, Cue};
use super::{Component, imagined_environment};
use crate::connection::Grants;
use crate::plugins::Backend;
use crate::plugins::wit::{Action, Answer, Effect, Event, Operation, Request};

#[tokio::test]
async fn the_bench_objects_to_effects_that_break_the_interface() {
    let echo = Component::read(concat!(env!("CARGO_MANIFEST_DIR"), "/dist/echo.wasm").as_ref());
    let (echo, cache) = (echo.unwrap(), tempfile::tempdir().unwrap());
    let compiled = echo.adapter.compiled(cache.path()).await.unwrap();
    let environment = imagined_environment(&echo);
    let grants = Grants::new(&Backend::as_in(&environment, echo.adapter.clone()), &environment);
    let mut bench = Bench::new(&compiled, &environment, &grants).await.unwrap();
    for _ in 0..2 {
        bench
            .play(&Cue { line: 1, now_ms: 0, act: Act::Command(None, Action::Probe), detail: None })
            .await
            .unwrap();
    }
    bench.commands[1].answer = None;
    let request = |id, operation| Effect::Request(Request { id, operation });
    bench.judge(request(1, Operation::Sleep(1))).unwrap();

    let done = |id| Effect::Reply((id, Ok(Answer::Done)));
    for (effect, objection) in [
        (done(1), "it answered one `Probe` twice"),
        (done(2), "it gave the wrong kind of answer to `Probe`"),
        (done(3), "it answered command 3, which was never sent"),
        (Effect::Emit((1, Event::Alive)), "it spoke for run 1, which is not on its connection"),
        (request(1, Operation::Sleep(1)), "it gave the id 1 to two open requests"),
        (
            request(2, Operation::Variable("A".into())),
            "it asked for the variable A, which is not granted",
        ),
    ] {
        assert_eq!(bench.judge(effect).unwrap_err().to_string(), objection);
    }
}
