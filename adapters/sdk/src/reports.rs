//! What an adapter says of a run for its warnings and its transcript.

use crate::json::RawValue;
use crate::{
    Access, Event, Host, ModelFailure, NativeSession, Note, Report, RunId, ToolInput, ToolOutput,
    UnaskedCall, Value, json, text,
};

/// More than the host keeps, so that it sees a key whole when it masks it.
const MAX_REPORT_BYTES: usize = 64 << 10;

impl Host {
    /// Sends any report as it is. The methods below also bound its size.
    pub fn report(&self, run: RunId, report: Report) {
        self.tell(Note::Report((run, report)));
    }

    /// Tells the caller of something that does not end the run.
    pub fn warn(&self, run: RunId, warning: &str) {
        self.report(run, Report::Warning(bounded(warning)));
    }

    /// A whole piece of reasoning. A blank one is left out.
    pub fn reasoning(&self, run: RunId, reasoning: &str) {
        if !reasoning.trim().is_empty() {
            self.report(run, Report::Reasoning(bounded(reasoning)));
        }
    }

    /// Emits `model-retrying` or `model-error`, and reports the rest.
    pub fn model_failed(&self, run: RunId, mut failure: ModelFailure) {
        failure.message = bounded(&failure.message);
        let event = if failure.retrying { Event::ModelRetrying } else { Event::ModelError };
        self.emit(run, event(failure.message.clone()));
        self.report(run, Report::ModelFailure(failure));
    }

    /// Reports a call's arguments, given as JSON text. It follows `Event::tool_started`.
    pub fn tool_input(&self, run: RunId, id: &str, name: &str, arguments: &str) {
        let (id, name, arguments) = (id.into(), name.into(), bounded_arguments(arguments));
        self.report(
            run,
            Report::ToolInput(ToolInput { id, name, arguments, extra: String::new() }),
        );
    }

    /// Emits `tool-ended`, and reports the output.
    pub fn tool_ended(&self, run: RunId, id: &str, failed: bool, output: &str) {
        self.emit(run, Event::tool_ended(id, failed));
        let output =
            ToolOutput { id: id.into(), failed, text: bounded(output), extra: String::new() };
        self.report(run, Report::ToolOutput(output));
    }

    /// Says that a call ran with no permission request.
    pub fn unasked(&self, run: RunId, id: &str, tool: &str, access: Access) {
        let call = UnaskedCall { id: id.into(), tool: tool.into(), access, extra: String::new() };
        self.report(run, Report::Unasked(call));
    }

    /// Says that the commands of this session on a shared backend are the run's.
    pub fn native_session(&self, run: RunId, id: &str, shell: Option<String>) {
        let session = NativeSession { id: id.into(), shell, extra: String::new() };
        self.report(run, Report::NativeSession(session));
    }
}

fn bounded(text: &str) -> String {
    text::ends(text, MAX_REPORT_BYTES)
}

/// Large arguments are cut field by field and never parsed whole, so a path beside them stays.
fn bounded_arguments(arguments: &str) -> String {
    type Fields<'a> = std::collections::BTreeMap<String, &'a RawValue>;
    const MAX_FIELDS: usize = 16;
    const MAX_FIELD_BYTES: usize = MAX_REPORT_BYTES / 4;

    let Ok(fields) = serde_json::from_str::<Fields>(arguments) else {
        return json!({"input": bounded(arguments)}).to_string();
    };
    if arguments.len() <= MAX_REPORT_BYTES {
        return arguments.into();
    }
    let cut = |field: &str| match field.len() > MAX_FIELD_BYTES {
        true => {
            let string = field.starts_with('"').then(|| json::parse::<String>(field)).flatten();
            text::ends(string.as_deref().unwrap_or(field), MAX_FIELD_BYTES).into()
        }
        false => json::parse::<Value>(field).unwrap_or_default(),
    };
    let fields = fields.iter().take(MAX_FIELDS);
    fields
        .map(|(name, field)| (text::excerpt(name), cut(field.get())))
        .collect::<Value>()
        .to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn large_arguments_stay_an_object_with_its_small_fields() {
        let large =
            json!({"content": "x".repeat(1 << 20), "path": "a.txt", "rows": vec![7; 99_999]});
        let cut = bounded_arguments(&large.to_string());
        assert!(cut.len() < MAX_REPORT_BYTES);
        assert_eq!(json::parse::<Value>(&cut).expect("JSON")["path"], "a.txt");
        assert_eq!(bounded_arguments("*** Begin Patch"), r#"{"input":"*** Begin Patch"}"#);
    }
}
