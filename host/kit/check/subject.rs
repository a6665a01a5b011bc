//! The real agent under a live check, behind a bridge of its own in a scratch folder.

use std::cell::RefCell;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::mcp::Tools;
use crate::runs::Bridge;

/// For each run. Far more than any of the tasks takes a slow model.
const RUN_SECONDS: u64 = 180;
const RESULT_CHARS: usize = 12_000;
/// How long an agent gets to begin its work before it is disturbed.
const HEAD_START_MS: u64 = 1500;

pub struct Options {
    model: Option<Value>,
    tasks: Tasks,
}

/// What the agent is asked to do.
#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Tasks {
    say: String,
    write: String,
    wait: String,
    ask: String,
    background: String,
}

impl Default for Tasks {
    fn default() -> Self {
        Self {
            say: "Whatever you were doing, reply with the one word {word}".into(),
            write: "With a file tool and not the shell, write {path} with the text ok. If that is refused, give up.".into(),
            wait: "Run the shell command sleep {seconds} and then reply: done".into(),
            ask: "With your tool for asking the user, ask whether to go left or right. Then repeat the answer.".into(),
            background: "Start the shell command sleep {seconds} as a background job, and reply at once: started".into(),
        }
    }
}

impl Options {
    pub fn new(model: Option<&str>, tasks: Option<&Path>) -> Result<Self> {
        let model = model.map(|model| model.split_once('/').context("--model takes PROVIDER/ID"));
        let model = model
            .transpose()?
            .map(|(provider, id)| json!({ "providerId": provider, "modelId": id }));
        let read = |file: &Path| {
            let parse = || anyhow::Ok(toml::from_str(&std::fs::read_to_string(file)?)?);
            parse().with_context(|| format!("cannot use the tasks in {}", file.display()))
        };
        Ok(Self { model, tasks: tasks.map(read).transpose()?.unwrap_or_default() })
    }
}

pub struct Subject {
    pub bridge: Arc<Bridge>,
    pub backend: String,
    pub options: Options,
    /// The directory of every run.
    pub workspace: PathBuf,
    /// A directory in no run's roots.
    pub outside: PathBuf,
    /// The runs of the trial in progress.
    pub started: RefCell<Vec<Value>>,
}

impl Subject {
    pub fn say(&self, word: &str) -> String {
        self.options.tasks.say.replace("{word}", word)
    }

    pub fn write(&self, path: &Path) -> String {
        self.options.tasks.write.replace("{path}", &path.to_string_lossy())
    }

    pub fn wait(&self, seconds: u64) -> String {
        self.options.tasks.wait.replace("{seconds}", &seconds.to_string())
    }

    pub fn ask(&self) -> &str {
        &self.options.tasks.ask
    }

    pub fn background(&self, seconds: u64) -> String {
        self.options.tasks.background.replace("{seconds}", &seconds.to_string())
    }

    pub async fn start(&self, mut arguments: Value) -> Result<Value> {
        arguments["backend"] = json!(self.backend);
        arguments["cwd"] = json!(self.workspace);
        arguments["model"] = json!(self.options.model);
        arguments["timeout"] = json!(RUN_SECONDS);
        let run =
            Value::from(self.bridge.call("agent-start", serde_json::from_value(arguments)?).await?);
        self.started.borrow_mut().push(run.clone());
        Ok(run)
    }

    /// Calls a tool on a run.
    pub async fn call(&self, tool: &str, run: &Value, mut arguments: Value) -> Result<Value> {
        arguments["runId"] = run["runId"].clone();
        Ok(self.bridge.call(tool, serde_json::from_value(arguments)?).await?.into())
    }

    pub async fn control(&self, run: &Value, arguments: Value) -> Result<Value> {
        self.call("agent-control", run, arguments).await
    }

    /// The first snapshot that meets the condition, or the run's last.
    pub async fn until(&self, run: &Value, condition: impl Fn(&Value) -> bool) -> Result<Value> {
        let mut revision = json!(0);
        loop {
            let arguments = json!({ "afterRevision": revision, "resultChars": RESULT_CHARS });
            let run = self.call("agent-wait", run, arguments).await?;
            if condition(&run) || is_over(&run) {
                return Ok(run);
            }
            revision = run["revision"].clone();
        }
    }

    /// Waits for a run's end, which must be a success.
    pub async fn completed(&self, run: &Value) -> Result<Value> {
        ended_as("completed", self.until(run, is_over).await?)
    }

    /// The same, and its answer must hold this word.
    pub async fn answers(&self, run: &Value, word: &str) -> Result<Value> {
        let run = self.completed(run).await?;
        let result = run["result"].as_str().unwrap_or_default();
        let shown = crate::text::clip(result, 200);
        ensure!(result.to_lowercase().contains(word), "it was to say {word}, and said {shown:?}");
        Ok(run)
    }

    /// Starts a run, and gives it once it is in mid-turn. `None` if it did not stay there.
    pub async fn at_work(&self, arguments: Value) -> Result<Option<Value>> {
        let run = self.start(arguments).await?;
        self.until(&run, |run| run["status"] == "running").await?;
        let run = self
            .call("agent-wait", &run, json!({ "until": "done", "timeoutMs": HEAD_START_MS }))
            .await?;
        if is_over(&run) { ended_as("completed", run).map(|_| None) } else { Ok(Some(run)) }
    }

    pub async fn has_event(&self, run: &Value, kind: &str) -> Result<bool> {
        let mut page = json!({ "nextSeq": 0, "hasMoreEvents": true });
        while page["hasMoreEvents"] == true {
            page = self.call("agent-observe", run, json!({ "afterSeq": page["nextSeq"] })).await?;
            if page["events"].as_array().into_iter().flatten().any(|event| event["type"] == kind) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

pub fn is_over(run: &Value) -> bool {
    !run["finishedAtMs"].is_null()
}

pub fn ended_as(status: &str, run: Value) -> Result<Value> {
    let [actual, error] = ["status", "error"].map(|field| run[field].as_str().unwrap_or_default());
    ensure!(actual == status, "the run is {actual}, not {status}. {error}");
    Ok(run)
}
