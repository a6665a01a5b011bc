//! The arguments of `agent-start`, as flags.

use anyhow::{Context, Result, ensure};
use clap::ValueHint;

use super::input;
use crate::leases::Mode;
use crate::paths;
use crate::record::{Approvals, Model, Resource, RunMode};
use crate::runs::requests::Start;

const STANDARD_INPUT: &str = "-";

#[derive(clap::Args)]
pub struct Options {
    /// What the agent is to do. Piped input is appended to it; with -, it is the task
    task: String,
    /// Wait for piped input, however long it takes to begin [default: 3 seconds]
    #[arg(long)]
    stdin: bool,
    /// The agent to use; `doctor` lists them
    #[arg(short, long, value_name = "NAME")]
    backend: Option<String>,
    /// The directory to work in [default: the thread's own, else this one]
    #[arg(short = 'C', long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    cwd: Option<String>,
    /// Continue this session, or that of the run with this id or label
    #[arg(short, long, value_name = "NAME")]
    thread: Option<String>,
    /// A name for the run, which the other commands accept
    #[arg(short, long)]
    label: Option<String>,
    /// The model, as the backend names it
    #[arg(short, long, value_name = "PROVIDER/MODEL", value_parser = model)]
    model: Option<Model>,
    /// How hard the model thinks, such as high or max
    #[arg(long, value_name = "LEVEL")]
    thought_level: Option<String>,
    /// Give the task as a durable goal, on a backend that has goals
    #[arg(long)]
    goal: bool,
    /// Print the run's id and return, while it goes on by itself
    #[arg(short, long, value_name = "BOOL", num_args = 0..=1, require_equals = true)]
    #[arg(default_missing_value = "true")]
    detach: Option<bool>,
    /// Print no progress, and no summary unless something went wrong
    #[arg(short, long)]
    pub quiet: bool,
    /// Print the last snapshot in place of the answer
    #[arg(long)]
    pub json: bool,

    /// Send this image to the model with the task (repeatable)
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    attachment: Vec<String>,
    /// The answer must be JSON that fits this JSON Schema, given as text
    #[arg(long, value_name = "JSON")]
    output_schema: Option<String>,

    /// Run this first, as for installing dependencies
    #[arg(long, value_name = "COMMAND", help_heading = "Delivery")]
    setup: Option<String>,
    /// This must pass, and its failures go back to the agent
    #[arg(long, value_name = "COMMAND", help_heading = "Delivery")]
    check: Option<String>,
    /// How often the agent may be sent back [default: 2]
    #[arg(long, value_name = "COUNT", help_heading = "Delivery")]
    max_fixes: Option<u32>,
    /// Put the work on the target branch, as one checked commit
    #[arg(long, help_heading = "Delivery")]
    land: bool,
    /// Where it lands [default: the branch that is checked out]
    #[arg(long, value_name = "BRANCH", help_heading = "Delivery")]
    target_branch: Option<String>,
    /// The commit's message [default: the label, else the task's first line]
    #[arg(long, value_name = "TEXT", help_heading = "Delivery")]
    commit_message: Option<String>,
    /// Begin only once these runs have completed
    #[arg(long, value_name = "RUNS", value_delimiter = ',', help_heading = "Delivery")]
    after: Vec<String>,

    /// Work in a new git worktree and branch
    #[arg(short, long, help_heading = "Access")]
    worktree: bool,
    /// What the worktree starts from [default: HEAD]
    #[arg(long, value_name = "REF", help_heading = "Access")]
    base_ref: Option<String>,
    /// shared is read-only, and runs beside other readers [default: exclusive]
    #[arg(long, value_name = "ACCESS", help_heading = "Access")]
    workspace_access: Option<Mode>,
    /// plan is read-only [default: build]
    #[arg(long, help_heading = "Access")]
    mode: Option<RunMode>,
    /// Lease this too; the agent may write in an absolute path (repeatable)
    #[arg(long, value_name = "KEY", help_heading = "Access")]
    resource: Vec<String>,
    /// Lease this beside other readers; the agent may read an absolute path (repeatable)
    #[arg(long, value_name = "KEY", help_heading = "Access")]
    shared_resource: Vec<String>,
    /// ask: shell commands, outside paths and questions wait for you [default: auto]
    #[arg(long, help_heading = "Access")]
    approvals: Option<Approvals>,
    /// true confines the whole agent, and false nothing [default: its commands]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true)]
    #[arg(default_missing_value = "true", help_heading = "Access")]
    sandbox: Option<bool>,
    /// Allow only these tools
    #[arg(long, value_name = "NAMES", value_delimiter = ',', help_heading = "Access")]
    allow_tools: Option<Vec<String>>,
    /// Never allow these tools
    #[arg(long, value_name = "NAMES", value_delimiter = ',', help_heading = "Access")]
    deny_tools: Option<Vec<String>>,
    /// Give the agent these servers of mcp.json
    #[arg(long, value_name = "NAMES", value_delimiter = ',', help_heading = "Access")]
    mcp_servers: Option<Vec<String>>,

    /// Stop after this long, queueing included [default: 900]
    #[arg(long, value_name = "SECONDS", help_heading = "Limits")]
    timeout: Option<u64>,
    /// Stop above this many tokens
    #[arg(long, value_name = "COUNT", help_heading = "Limits")]
    max_tokens: Option<u64>,
    /// Stop above this cost
    #[arg(long, value_name = "DOLLARS", value_parser = dollars, help_heading = "Limits")]
    max_cost_usd: Option<f64>,
}

impl Options {
    /// Whether standard input has the replies to its requests. With `--detach` nobody reads those.
    pub fn asks(&self) -> bool {
        self.approvals.is_some_and(|approvals| approvals != Approvals::Auto)
            && self.detach != Some(true)
    }

    pub fn into_request(self) -> Result<Start> {
        ensure!(
            !(self.asks() && (self.task == STANDARD_INPUT || self.stdin)),
            "--approvals ask reads your replies from standard input; give the task as an argument"
        );
        let task = match self.task.as_str() {
            STANDARD_INPUT => input::read()?,
            _ if self.asks() => self.task,
            _ => input::append_to(self.task, self.stdin)?,
        };
        let (prompt, goal) = if self.goal { (None, Some(task)) } else { (Some(task), None) };
        let keys = [(self.resource, Mode::Exclusive), (self.shared_resource, Mode::Shared)];
        let resources: Vec<_> = keys
            .into_iter()
            .flat_map(|(keys, mode)| keys.into_iter().map(move |key| Resource { key, mode }))
            .collect();
        // As in the tools, a blank value is one left out. A list of only that is an empty one.
        let given = |text: Option<String>| text.filter(|text| !text.trim().is_empty());
        let names = |list: Option<Vec<String>>| {
            list.map(|names| names.into_iter().filter_map(|name| given(Some(name))).collect())
        };
        let attachments =
            self.attachment.iter().map(|file| Ok(paths::text(&std::path::absolute(file)?)));
        Ok(Start {
            attachments: attachments.collect::<Result<_>>()?,
            output_schema: given(self.output_schema).map(Into::into),
            setup: given(self.setup),
            check: given(self.check),
            max_fixes: self.max_fixes,
            land: self.land,
            detach: self.detach,
            target_branch: given(self.target_branch),
            commit_message: given(self.commit_message),
            after: names(Some(self.after)).unwrap_or_default(),
            prompt,
            goal,
            cwd: given(self.cwd),
            thread_id: given(self.thread),
            backend: given(self.backend),
            label: given(self.label),
            mode: self.mode,
            model: self.model,
            thought_level: given(self.thought_level),
            tool_allowlist: names(self.allow_tools),
            tool_denylist: names(self.deny_tools),
            workspace_access: self.workspace_access,
            // With none named, a thread keeps those that it had.
            resources: Some(resources).filter(|resources| !resources.is_empty()),
            timeout: self.timeout,
            approvals: self.approvals,
            worktree: self.worktree,
            base_ref: given(self.base_ref),
            max_tokens: self.max_tokens,
            max_cost_usd: self.max_cost_usd,
            sandbox: self.sandbox,
            mcp_servers: names(self.mcp_servers),
        })
    }
}

fn model(word: &str) -> Result<Model> {
    let (provider, model) = word.split_once('/').context("write it as PROVIDER/MODEL")?;
    Ok(Model { provider_id: provider.into(), model_id: model.into() })
}

/// Unlike JSON, Rust reads "nan" as a number, which no cost would ever exceed.
fn dollars(word: &str) -> Result<f64> {
    word.parse().ok().filter(|cost: &f64| cost.is_finite()).context("write a number, such as 0.5")
}
