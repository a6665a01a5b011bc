//! Short ways to make the interface's records.

use crate::{
    Access, Context, Ending, Event, Extension, Failure, FailureCode, HttpRequest, ListedModel,
    Model, ModelChoice, ModelFailure, Opened, Outcome, PermissionRequest, Probed, RunId,
    SessionDetails, ToolCall, ToolResult, Usage, Value,
};

macro_rules! failures {
    ($($name:ident => $code:ident),* $(,)?) => {
        impl Failure {
            $(
                #[doc = concat!("A failure with the code [`FailureCode::", stringify!($code), "`].")]
                pub fn $name(message: impl Into<String>) -> Self {
                    Self { code: FailureCode::$code, message: message.into() }
                }
            )*

            pub(crate) fn cannot(what: &str) -> Self {
                Self::unsupported(format!("this backend cannot {what}"))
            }
        }
    };
}

failures! {
    unsupported => Unsupported,
    invalid => Invalid,
    not_found => NotFound,
    not_ready => NotReady,
    model_not_ready => ModelNotReady,
    unavailable => Unavailable,
    backend => Backend,
    malformed => Malformed,
}

impl Outcome {
    pub fn new(ending: Ending, text: Option<String>) -> Self {
        Self { ending, text, background: false, extra: String::new() }
    }

    pub fn succeeded(text: impl Into<String>) -> Self {
        Self::new(Ending::Succeeded, Some(text.into()))
    }

    pub fn failed(reason: impl Into<String>) -> Self {
        Self::new(Ending::Failed(reason.into()), None)
    }

    pub fn stopped() -> Self {
        Self::new(Ending::Stopped, None)
    }
}

impl Opened {
    pub fn new(thread_id: impl Into<String>) -> Self {
        let thread_id = thread_id.into();
        Self { thread_id, model: None, thought_level: None, priced: None, extra: String::new() }
    }
}

impl Probed {
    pub fn new(version: Option<String>) -> Self {
        Self { version, capabilities: String::new(), extra: String::new() }
    }
}

impl Model {
    pub fn new(provider: impl Into<String>, id: impl Into<String>) -> Self {
        Self { provider: provider.into(), id: id.into() }
    }
}

impl ListedModel {
    pub fn new(model: Model) -> Self {
        Self {
            model,
            name: None,
            is_default: false,
            context_window: None,
            thought_levels: Vec::new(),
            takes_images: None,
            extra: String::new(),
        }
    }
}

impl ModelChoice {
    pub fn new(model: Option<Model>, thought_level: Option<String>) -> Self {
        Self { model, thought_level, extra: String::new() }
    }
}

impl ModelFailure {
    /// One that will not be tried again.
    pub fn new(message: impl Into<String>, http_status: Option<u16>) -> Self {
        let message = message.into();
        Self { message, http_status, retrying: false, retry_delay_ms: None, extra: String::new() }
    }

    pub fn retrying(self, retry_delay_ms: Option<u64>) -> Self {
        Self { retrying: true, retry_delay_ms, ..self }
    }
}

#[allow(clippy::derivable_impls)] // The type is generated.
impl Default for SessionDetails {
    fn default() -> Self {
        Self { roots: Vec::new(), confinement: None, notice: None, extra: String::new() }
    }
}

impl Context {
    pub fn new(used: Option<u64>, window: Option<u64>) -> Self {
        Self { used, window, extra: String::new() }
    }
}

impl Event {
    pub fn tool_started(id: &str, name: &str, summary: Option<String>) -> Self {
        Self::ToolStarted(ToolCall {
            id: id.into(),
            name: name.into(),
            summary,
            extra: String::new(),
        })
    }

    pub fn tool_ended(id: &str, failed: bool) -> Self {
        Self::ToolEnded(ToolResult { id: id.into(), failed, extra: String::new() })
    }

    /// Sets a field of the snapshot, such as `goal`.
    pub fn state(field: &str, value: &Value) -> Self {
        Self::State(Extension { name: field.into(), data: value.to_string() })
    }

    /// An event such as `context.compacted`.
    pub fn named(name: &str, detail: &Value) -> Self {
        Self::Other(Extension { name: name.into(), data: detail.to_string() })
    }
}

impl PermissionRequest {
    /// A request whose summary is its paths, command or question.
    pub fn new(run: RunId, tool: &str, access: Access) -> Self {
        let summary = match &access {
            Access::Read(paths) | Access::Write(paths) => paths.join(", "),
            Access::Execute(text) | Access::Question(text) => text.clone(),
            Access::Tool(_) | Access::Other(_) => tool.into(),
        };
        Self { run, tool: tool.into(), aliases: Vec::new(), access, summary, extra: String::new() }
    }
}

impl HttpRequest {
    pub fn new(port: u16, method: &str, path: impl Into<String>) -> Self {
        Self {
            port,
            method: method.into(),
            path: path.into(),
            headers: Vec::new(),
            body: None,
            confidential: false,
            extra: String::new(),
        }
    }
}

impl Usage {
    pub const NONE: Self = Self {
        total_tokens: 0,
        input_tokens: 0,
        output_tokens: 0,
        reasoning_tokens: 0,
        cache_read_tokens: 0,
        cache_write_tokens: 0,
        model_requests: 0,
        model_errors: 0,
        cost_usd: None,
        extra: String::new(),
    };

    pub fn add(&mut self, more: &Self) {
        self.combine(more, u64::saturating_add);
        if let Some(cost) = more.cost_usd {
            *self.cost_usd.get_or_insert(0.0) += cost;
        }
    }

    /// What these totals have grown by since an earlier reading.
    pub fn since(&self, earlier: &Self) -> Self {
        let cost_usd = self.cost_usd.map(|now| (now - earlier.cost_usd.unwrap_or(0.0)).max(0.0));
        let mut growth = Self { cost_usd, ..self.clone() };
        growth.combine(earlier, u64::saturating_sub);
        growth
    }

    fn combine(&mut self, more: &Self, operation: fn(u64, u64) -> u64) {
        for (total, more) in [
            (&mut self.total_tokens, more.total_tokens),
            (&mut self.input_tokens, more.input_tokens),
            (&mut self.output_tokens, more.output_tokens),
            (&mut self.reasoning_tokens, more.reasoning_tokens),
            (&mut self.cache_read_tokens, more.cache_read_tokens),
            (&mut self.cache_write_tokens, more.cache_write_tokens),
            (&mut self.model_requests, more.model_requests),
            (&mut self.model_errors, more.model_errors),
        ] {
            *total = operation(*total, more);
        }
    }
}

impl Default for Usage {
    fn default() -> Self {
        Self::NONE
    }
}
