//! The arguments of `agent-start`, as flags.

use std::io::Read;

use anyhow::{Context, Result, ensure};
use clap::ValueHint;

use crate::leases::Mode;
use crate::record::{Model, Resource};
use crate::runs::MAX_PROMPT_BYTES;
use crate::runs::requests::{Approvals, RunMode, Start};

const STANDARD_INPUT: &str = "-";

#[derive(clap::Args)]
pub struct Options {
    /// What the agent is to do, or - to read that from standard input
    task: String,
    /// The agent to use; `doctor` lists them
    #[arg(short, long, value_name = "NAME")]
    backend: Option<String>,
    /// The directory to work in [default: the thread's own, else this one]
    #[arg(short = 'C', long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    cwd: Option<String>,
    /// Continue this session
    #[arg(short, long, value_name = "ID")]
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
    /// Print no progress, and no summary unless something went wrong
    #[arg(short, long)]
    pub quiet: bool,
    /// Print the last snapshot in place of the answer
    #[arg(long)]
    pub json: bool,

    /// Work in a new git worktree and branch
    #[arg(short, long, help_heading = "Access")]
    worktree: bool,
    /// What the worktree starts from [default: HEAD]
    #[arg(long, value_name = "REF", requires = "worktree", help_heading = "Access")]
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
    /// Have the kernel confine writes, the shell's too (Linux)
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true)]
    #[arg(default_missing_value = "true", help_heading = "Access")]
    sandbox: Option<bool>,
    /// Allow only these tools
    #[arg(long, value_name = "NAMES", value_delimiter = ',', help_heading = "Access")]
    allow_tools: Vec<String>,
    /// Never allow these tools
    #[arg(long, value_name = "NAMES", value_delimiter = ',', help_heading = "Access")]
    deny_tools: Vec<String>,
    /// Give the agent these servers of mcp.json
    #[arg(long, value_name = "NAMES", value_delimiter = ',', help_heading = "Access")]
    mcp_servers: Vec<String>,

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
    pub fn asks(&self) -> bool {
        self.approvals == Some(Approvals::Ask)
    }

    pub fn into_request(self) -> Result<Start> {
        ensure!(
            !(self.asks() && self.task == STANDARD_INPUT),
            "--approvals ask reads your replies from standard input; give the task as an argument"
        );
        let task = if self.task == STANDARD_INPUT { read_task()? } else { self.task };
        let (prompt, goal) = if self.goal { (None, Some(task)) } else { (Some(task), None) };
        let keys = [(self.resource, Mode::Exclusive), (self.shared_resource, Mode::Shared)];
        let resources: Vec<_> = keys
            .into_iter()
            .flat_map(|(keys, mode)| keys.into_iter().map(move |key| Resource { key, mode }))
            .collect();
        Ok(Start {
            prompt,
            goal,
            cwd: self.cwd,
            thread_id: self.thread,
            backend: self.backend,
            label: self.label,
            mode: self.mode,
            model: self.model,
            thought_level: self.thought_level,
            tool_allowlist: self.allow_tools,
            tool_denylist: self.deny_tools,
            workspace_access: self.workspace_access,
            // With none named, a thread keeps those that it had.
            resources: Some(resources).filter(|resources| !resources.is_empty()),
            timeout: self.timeout,
            approvals: self.approvals,
            worktree: self.worktree,
            base_ref: self.base_ref,
            max_tokens: self.max_tokens,
            max_cost_usd: self.max_cost_usd,
            sandbox: self.sandbox,
            mcp_servers: self.mcp_servers,
        })
    }
}

fn read_task() -> Result<String> {
    let mut bytes = Vec::new();
    std::io::stdin().take(MAX_PROMPT_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    ensure!(
        bytes.len() <= MAX_PROMPT_BYTES,
        "the task is over its limit of {} MiB; put the material in a file",
        MAX_PROMPT_BYTES >> 20
    );
    let task = String::from_utf8(bytes).context("the task is not UTF-8; save it as UTF-8")?;
    Ok(task.trim_start_matches('\u{feff}').replace("\r\n", "\n"))
}

fn model(word: &str) -> Result<Model> {
    let (provider, model) = word.split_once('/').context("write it as PROVIDER/MODEL")?;
    Ok(Model { provider_id: provider.into(), model_id: model.into() })
}

/// Unlike JSON, Rust reads "nan" as a number, which no cost would ever exceed.
fn dollars(word: &str) -> Result<f64> {
    word.parse().ok().filter(|cost: &f64| cost.is_finite()).context("write a number, such as 0.5")
}
