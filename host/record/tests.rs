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
    let (mut record, mut counted) = (running(), Counted::default());
    record.apply(1, tool("a"), &mut counted);
    let revision = record.revision;
    record.apply(1, tool("a"), &mut counted);
    record.apply(1, wit::Event::Alive, &mut counted);
    assert_eq!(
        (record.counts.tool_calls, record.revision, record.phase),
        (1, revision, Phase::Tool)
    );
}

#[test]
fn an_adapter_cannot_forge_the_hosts_events_or_fields() {
    let (mut record, mut counted) = (running(), Counted::default());
    let forged = |name: &str| wit::Extension { name: name.into(), data: "\"completed\"".into() };
    record.apply(1, wit::Event::Other(forged("settled")), &mut counted);
    record.apply(1, wit::Event::State(forged("status")), &mut counted);
    record.enter(Status::Stopping, Phase::Cancelling);
    record.apply(1, wit::Event::Activity(wit::Activity::Working), &mut counted);
    let snapshot = json!(snapshot::Snapshot::of(&record, Vec::new(), snapshot::Page::default()));
    assert_eq!((&snapshot["status"], &snapshot["lastSeq"]), (&json!("stopping"), &json!(0)));
}

#[test]
fn old_events_are_dropped_and_counted() {
    let (mut record, mut counted) = (running(), Counted::default());
    (0..300).for_each(|_| record.apply(1, wit::Event::ReasoningStarted, &mut counted));
    let page = json!(snapshot::EventPage::of(&record, 4, 2));
    assert_eq!(
        (&page["eventsDropped"], &page["nextSeq"], &page["hasMoreEvents"]),
        (&json!(40), &json!(46), &json!(true))
    );
}

#[test]
fn a_compaction_that_is_cut_short_leaves_the_run_as_it_was() {
    let mut record = running();
    record.finish(Ending::COMPLETED, 5);
    record.begin_compacting();
    record.interrupt();
    assert_eq!(
        (record.status(), record.finished_at_ms, &record.error),
        (Status::Completed, Some(5), &None)
    );
    assert_eq!(record.control_failures[0]["action"], "compact");
}

#[test]
fn whatever_an_adapter_supplies_is_bounded() {
    let wide: Object = (0..5000).map(|key| (key.to_string(), json!(["字".repeat(9000)]))).collect();
    assert!(bounded(wide.into()).to_string().len() < 16_000);
}
