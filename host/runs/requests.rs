//! The tools' arguments. The catalog is made from these types: a field's comment is what the
//! calling model reads in every turn, so each word has a price.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::leases::Mode;
use crate::record::{Approvals, Model, Resource, RunMode};

macro_rules! arguments {
    ($($item:item)*) => {
        $(
            // So that an older bridge, which has a run, is not sent arguments that were left out.
            #[serde_with::skip_serializing_none]
            #[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
            #[serde(deny_unknown_fields, rename_all = "camelCase")]
            $item
        )*
    };
}

macro_rules! choices {
    ($($item:item)*) => {
        $(
            #[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
            #[serde(rename_all = "kebab-case")]
            $item
        )*
    };
}

arguments! {
    pub struct Configure {
        /// Default get.
        pub action: Option<ConfigAction>,
        /// For set and models: a name from list.
        pub backend: Option<String>,
        /// For models: words that their names must hold.
        pub query: Option<String>,
    }

    pub struct Start {
        /// The whole task. Leave it out only to land a thread, or for a goal.
        pub prompt: Option<String>,
        /// The directory to work in. Default: the thread's own, else the server's.
        pub cwd: Option<String>,
        /// Continue this session, with its restrictions. A run's id or label will do.
        pub thread_id: Option<String>,
        /// For this run only.
        pub backend: Option<String>,
        /// A short name, which any tool takes in place of runId.
        pub label: Option<String>,
        /// A shell command that must pass for the run to complete. Failures go back to the agent.
        pub check: Option<String>,
        /// A shell command to run first, as for installing dependencies.
        pub setup: Option<String>,
        /// How often the agent may be sent back. Default 2, at most 20.
        pub max_fixes: Option<u32>,
        /// Put the work on the target branch as one checked commit. Implies worktree.
        #[serde(default)]
        pub land: bool,
        /// Default: the branch that cwd has checked out.
        pub target_branch: Option<String>,
        /// Default: the label, else the prompt's first line.
        pub commit_message: Option<String>,
        /// Begin only once these runs have completed.
        #[serde(default)]
        pub after: Vec<String>,
        /// Go on after you or this server have quit.
        pub detach: Option<bool>,
        /// Work in a new git worktree and branch.
        #[serde(default)]
        pub worktree: bool,
        /// What the worktree starts from. Default HEAD.
        pub base_ref: Option<String>,
        /// A JSON Schema that the answer must fit. It comes back parsed, as output.
        #[schemars(with = "Option<String>")]
        pub output_schema: Option<Value>,
        /// Paths of images for the model.
        #[serde(default)]
        pub attachments: Vec<String>,
        /// Default exclusive. shared is read-only, and runs beside other readers.
        pub workspace_access: Option<Mode>,
        /// More leases, exclusive by default. An absolute path is also a root that the agent may use, read-only if shared.
        pub resources: Option<Vec<Resource>>,
        /// plan is read-only. No mode widens the roots.
        pub mode: Option<RunMode>,
        pub model: Option<Model>,
        /// Such as high or max.
        pub thought_level: Option<String>,
        /// Only these tools.
        pub tool_allowlist: Option<Vec<String>>,
        /// Never these tools.
        pub tool_denylist: Option<Vec<String>>,
        /// ask: shell commands, outside paths and questions wait for your agent-control. person: for the user. Default auto.
        pub approvals: Option<Approvals>,
        /// Left out, commands write only in the roots, temporary folders and caches. true confines the whole agent, false nothing.
        pub sandbox: Option<bool>,
        /// Names from the user's mcp.json.
        pub mcp_servers: Option<Vec<String>>,
        /// Stop above this many tokens. 0: no cap.
        pub max_tokens: Option<u64>,
        /// Stop above this cost. 0: no cap.
        pub max_cost_usd: Option<f64>,
        /// Seconds, queueing included. Default 900, at most 86400.
        pub timeout: Option<u64>,
        /// A durable objective in place of prompt, on backends that have goals. Not with plan.
        pub goal: Option<String>,
    }

    pub struct Wait {
        pub run_id: Option<String>,
        /// In place of runId. Gives a short entry for each.
        #[serde(default)]
        pub run_ids: Vec<String>,
        /// done: a run is over or needs input (default with runIds). attention: that, or it is stuck. all-done: all are over, or one needs input. change: any progress (default with runId).
        pub until: Option<Until>,
        /// Default 25000. Up to 3600000 if your client allows calls over a minute.
        pub timeout_ms: Option<u64>,
        /// For change and attention: the last revision that you saw.
        #[serde(default)]
        pub after_revision: u64,
        /// Characters of result. Default 2000, at most 12000.
        pub result_chars: Option<usize>,
    }

    pub struct Observe {
        pub run_id: String,
        /// Events after this one: the last nextSeq.
        #[serde(default)]
        pub after_seq: u64,
        /// Default 12, at most 30.
        pub max_events: Option<usize>,
        /// Characters of a page. Default 2000, at most 12000.
        pub result_chars: Option<usize>,
        /// Give the result from this character.
        #[serde(default)]
        pub result_offset: usize,
        /// Add the diff from this character: 0 to begin.
        pub diff_offset: Option<usize>,
        /// thread: all that land would land. Default run.
        pub diff_scope: Option<DiffScope>,
        /// Add the whole conversation from this character.
        pub transcript_offset: Option<usize>,
        /// Ask a live backend first. Default true.
        pub refresh: Option<bool>,
    }

    pub struct Control {
        pub run_id: String,
        /// guide, steer, interrupt, cancel, approve, deny, answer, or another that the backend lists under guidance, such as cancel-background, pause-goal or resume-goal.
        #[schemars(with = "String")]
        pub action: ControlAction,
        /// The message, answer or reason.
        pub prompt: Option<String>,
        /// From pendingRequests.
        pub request_id: Option<String>,
        /// From backgroundTasks.
        pub task_id: Option<String>,
        /// Act only at this revision.
        pub if_revision: Option<u64>,
        /// Act only in this status.
        pub if_status: Option<String>,
    }

    pub struct Recover {
        pub backend: Option<String>,
        /// Only this directory.
        pub cwd: Option<String>,
        /// The same as cwd.
        pub workspace: Option<String>,
        /// Default 20, at most 100.
        pub limit: Option<u32>,
        #[serde(default)]
        pub include_archived: bool,
        /// Make a run of this session, with no prompt.
        pub adopt_thread_id: Option<String>,
        /// For adopting.
        pub workspace_access: Option<Mode>,
        /// For adopting.
        pub resources: Option<Vec<Resource>>,
    }

    pub struct Branch {
        pub run_id: String,
        /// Default latestCheckpoint: the whole session.
        pub target_kind: Option<TargetKind>,
        /// For checkpoint or message. agent-context lists branchPoints.
        pub target_id: Option<String>,
        /// For turn: keep turns 0 to this one.
        pub turn_index: Option<u32>,
    }

    pub struct Context {
        pub run_id: String,
        /// Default inspect.
        pub action: Option<ContextAction>,
        /// For compact: what to keep.
        pub instructions: Option<String>,
    }

    pub struct Close {
        pub run_id: Option<String>,
        pub thread_id: Option<String>,
        /// Remove the worktree whatever it holds, after saving that under a ref.
        #[serde(default)]
        pub discard: bool,
    }
}

choices! {
    pub enum ConfigAction { Get, Set, Reset, List, Models }

    pub enum Until { Done, Attention, AllDone, Change }

    pub enum DiffScope { Run, Thread }

    pub enum TargetKind {
        #[serde(rename = "latestCheckpoint")]
        LatestCheckpoint,
        Checkpoint,
        Message,
        Turn,
    }

    pub enum ContextAction { Inspect, Compact }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ControlAction {
    #[default]
    Guide,
    Steer,
    Interrupt,
    Cancel,
    Approve,
    Deny,
    Answer,
    /// One that a backend's manifest lists, and its adapter performs.
    #[serde(untagged)]
    Native(String),
}

impl Wait {
    pub fn until(&self) -> Until {
        self.until.unwrap_or(if self.run_id.is_some() { Until::Change } else { Until::Done })
    }

    /// A client that can wait in the background need never be told that time has run out.
    pub fn is_open_ended(&self) -> bool {
        self.timeout_ms.is_none() && self.until() != Until::Change
    }
}

impl Control {
    pub fn new(run_id: &str, action: ControlAction) -> Self {
        Self { run_id: run_id.into(), action, ..Self::default() }
    }
}
