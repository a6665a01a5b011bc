use super::*;
use crate::plugins::wit;

fn running() -> Record {
    Record { stage: Status::Running, ..Record::default() }
}

fn tool(id: &str) -> wit::Event {
    wit::Event::ToolStarted(wit::ToolCall {
        id: id.into(),
        name: "bash".into(),
        summary: None,
        extra: String::new(),
    })
}

#[test]
fn a_repeated_tool_call_counts_once_and_a_token_moves_no_revision() {
    let mut record = running();
    record.apply(tool("a"));
    let revision = record.revision;
    record.apply(tool("a"));
    record.apply(wit::Event::Alive);
    assert_eq!(
        (record.counts.tool_calls, record.revision, record.phase.as_str()),
        (1, revision, "tool")
    );
}

#[test]
fn an_adapter_cannot_forge_the_hosts_events_or_fields() {
    let mut record = running();
    let forged = |name: &str| wit::Extension { name: name.into(), data: "\"completed\"".into() };
    record.apply(wit::Event::Other(forged("settled")));
    record.apply(wit::Event::State(forged("status")));
    record.enter(Status::Stopping, "cancelling");
    record.apply(wit::Event::Activity(wit::Activity::Working));
    let snapshot = snapshot::full(&record, &[], snapshot::Page::default());
    assert_eq!((&snapshot["status"], &snapshot["lastSeq"]), (&json!("stopping"), &json!(0)));
}

#[test]
fn old_events_are_dropped_and_counted() {
    let mut record = running();
    (0..300).for_each(|_| record.apply(wit::Event::ReasoningStarted));
    let page = snapshot::events(&record, 4, 2);
    assert_eq!(
        (&page["eventsDropped"], &page["nextSeq"], &page["hasMoreEvents"]),
        (&json!(40), &json!(46), &json!(true))
    );
}

#[test]
fn a_compaction_that_is_cut_short_leaves_the_run_as_it_was() {
    let mut record = running();
    record.finish(Ending::COMPLETED, 5);
    record.resting = Some((record.stage, record.phase.clone()));
    record.enter(Status::Compacting, "compacting");
    record.interrupt();
    assert_eq!(
        (record.status(), record.finished_at_ms, &record.error),
        (Status::Completed, Some(5), &None)
    );
    assert_eq!(record.control_failures[0]["action"], "compact");
}

#[test]
fn whatever_an_adapter_supplies_is_bounded() {
    let wide: Map<_, _> =
        (0..5000).map(|key| (key.to_string(), json!(["字".repeat(9000)]))).collect();
    assert!(bounded(wide.into()).to_string().len() < 16_000);
}
