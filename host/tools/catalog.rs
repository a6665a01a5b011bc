//! The tools as clients see them. Their schemas come from the types of their arguments.

use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema};
use serde_json::{Value, json};

use crate::runs::requests::*;

pub const INSTRUCTIONS: &str = "Delegates tasks to other coding agents. Call agent-start for each, \
    with check and land to get a tested commit; then one agent-wait with all their runIds and until=all-done.";

#[derive(Clone, Copy, PartialEq)]
enum Reach {
    Reads,
    Arranges,
    AsksModel,
    Destroys,
    RunsAgent,
}

pub fn catalog() -> Vec<Value> {
    vec![
        tool::<Configure>(
            ("agent-config", "Choose a backend", Reach::Arranges),
            "Show or list the coding-agent backends or their models, or set the default for later \
             starts. Not needed before agent-start.",
        ),
        tool::<Start>(
            ("agent-start", "Start a run", Reach::RunsAgent),
            "Give a task to a coding agent. Returns a runId at once; then call agent-wait. Runs whose \
             directories or resources conflict queue by themselves; with land or worktree they work \
             on one repository in parallel.",
        ),
        tool::<Wait>(
            ("agent-wait", "Wait for runs", Reach::Reads),
            "Sleep until a run needs you. Use until=done, and runIds for several runs; leave out \
             those already finished. Running out of time is no error: call again.",
        ),
        tool::<Observe>(
            ("agent-observe", "Look into a run", Reach::Reads),
            "Read a run's events, the rest of a long result, its diff or its transcript. To follow \
             a run, use agent-wait.",
        ),
        tool::<Control>(
            ("agent-control", "Guide or stop a run", Reach::RunsAgent),
            "Act on an unfinished run. guide sends prompt after this turn, steer before the next \
             model request, and interrupt in place of this turn. approve, deny and answer settle a \
             pending request. To continue a finished run, use agent-start with its threadId.",
        ),
        tool::<Recover>(
            ("agent-recover", "Find sessions and runs", Reach::Arranges),
            "List stored sessions and the latest runs, also from before a restart. Or adopt a \
             session, to branch or compact it.",
        ),
        tool::<Branch>(
            ("agent-branch", "Branch a session", Reach::Destroys),
            "Copy a finished run's session into a new threadId. On a backend whose capabilities \
             have branchWrites, an earlier target also undoes later file edits.",
        ),
        tool::<Context>(
            ("agent-context", "Inspect or compact context", Reach::AsksModel),
            "Show how full a session's context is and where it can branch, or compact a finished \
             run's session.",
        ),
        tool::<Close>(
            ("agent-close", "Close a run", Reach::Destroys),
            "Cancel a run if it is active, and remove its worktree unless work would be lost. The \
             session stays. Give runId or threadId.",
        ),
    ]
}

fn tool<T: JsonSchema>((name, title, reach): (&str, &str, Reach), description: &str) -> Value {
    let settings =
        SchemaSettings::draft07().with(|it| (it.inline_subschemas, it.meta_schema) = (true, None));
    let mut schema = settings
        .with_transform(RecursiveTransform(flatten))
        .into_generator()
        .into_root_schema_for::<T>();
    schema.remove("title");
    let mut hints = json!({
        "readOnlyHint": reach == Reach::Reads,
        "openWorldHint": matches!(reach, Reach::AsksModel | Reach::RunsAgent),
    });
    if reach != Reach::Reads {
        hints["destructiveHint"] = matches!(reach, Reach::Destroys | Reach::RunsAgent).into();
    }
    json!({
        "name": name, "title": title, "description": description,
        "inputSchema": schema, "outputSchema": { "type": "object" }, "annotations": hints,
    })
}

/// Several clients drop or refuse a tool whose schema has unions, or formats that they do not know.
fn flatten(schema: &mut Schema) {
    schema.remove("format");
    schema.remove("default");
    for key in ["type", "enum"] {
        if let Some(Value::Array(choices)) = schema.get_mut(key) {
            choices.retain(|choice| !choice.is_null() && choice != "null");
        }
    }
    if let Some([only]) = schema.get("type").and_then(Value::as_array).cloned().as_deref() {
        schema.insert("type".into(), only.clone());
    }
}
