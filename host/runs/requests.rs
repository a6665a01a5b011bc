//! The tools' arguments, as parsed.

use serde::{Deserialize, Serialize};

use crate::leases::Mode;
use crate::record::{Model, Resource};

macro_rules! arguments {
    ($($item:item)*) => {
        $(
            #[derive(Clone, Debug, Serialize, Deserialize)]
            #[serde(deny_unknown_fields, rename_all = "camelCase")]
            $item
        )*
    };
}

macro_rules! choices {
    ($($item:item)*) => {
        $(
            #[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
            #[serde(rename_all = "kebab-case")]
            $item
        )*
    };
}

arguments! {
    #[derive(Default)]
    pub struct Configure {
        pub action: Option<ConfigAction>,
        pub backend: Option<String>,
    }

    #[derive(Default)]
    pub struct Start {
        pub prompt: Option<String>,
        pub goal: Option<String>,
        pub cwd: Option<String>,
        pub thread_id: Option<String>,
        pub backend: Option<String>,
        pub label: Option<String>,
        pub mode: Option<RunMode>,
        pub model: Option<Model>,
        pub thought_level: Option<String>,
        #[serde(default)]
        pub tool_allowlist: Vec<String>,
        #[serde(default)]
        pub tool_denylist: Vec<String>,
        pub workspace_access: Option<Mode>,
        pub resources: Option<Vec<Resource>>,
        pub timeout: Option<u64>,
        pub approvals: Option<Approvals>,
        #[serde(default)]
        pub worktree: bool,
        pub base_ref: Option<String>,
        pub max_tokens: Option<u64>,
        pub max_cost_usd: Option<f64>,
        pub sandbox: Option<bool>,
        #[serde(default)]
        pub mcp_servers: Vec<String>,
    }

    #[derive(Default)]
    pub struct Wait {
        pub run_id: Option<String>,
        pub run_ids: Option<Vec<String>>,
        pub until: Option<Until>,
        #[serde(default)]
        pub after_revision: u64,
        pub timeout_ms: Option<u64>,
        pub result_chars: Option<usize>,
    }

    #[derive(Default)]
    pub struct Observe {
        pub run_id: String,
        #[serde(default)]
        pub after_seq: u64,
        pub max_events: Option<usize>,
        pub refresh: Option<bool>,
        pub result_chars: Option<usize>,
        #[serde(default)]
        pub result_offset: usize,
        pub diff_offset: Option<usize>,
    }

    pub struct Control {
        pub run_id: String,
        pub action: ControlAction,
        pub prompt: Option<String>,
        pub task_id: Option<String>,
        pub request_id: Option<String>,
        pub if_revision: Option<u64>,
        pub if_status: Option<String>,
    }

    #[derive(Default)]
    pub struct Recover {
        pub backend: Option<String>,
        pub workspace: Option<String>,
        pub cwd: Option<String>,
        #[serde(default)]
        pub include_archived: bool,
        pub limit: Option<u32>,
        pub adopt_thread_id: Option<String>,
        pub workspace_access: Option<Mode>,
        pub resources: Option<Vec<Resource>>,
    }

    #[derive(Default)]
    pub struct Branch {
        pub run_id: String,
        pub target_kind: Option<TargetKind>,
        pub target_id: Option<String>,
        pub turn_index: Option<u32>,
    }

    #[derive(Default)]
    pub struct Context {
        pub run_id: String,
        pub action: Option<ContextAction>,
        pub instructions: Option<String>,
    }

    #[derive(Default)]
    pub struct Close {
        pub run_id: Option<String>,
        pub thread_id: Option<String>,
    }
}

choices! {
    pub enum ConfigAction { Get, Set, Reset, List }

    #[derive(clap::ValueEnum)]
    pub enum RunMode { Build, Edit, Plan, Yolo, Auto }

    #[derive(clap::ValueEnum)]
    pub enum Approvals { Auto, Ask }

    pub enum Until { Change, Done, AllDone }

    pub enum ControlAction {
        Guide, Steer, Interrupt, Cancel, CancelBackground, PauseGoal, ResumeGoal, Approve, Deny, Answer,
    }

    pub enum TargetKind {
        #[serde(rename = "latestCheckpoint")]
        LatestCheckpoint,
        Checkpoint,
        Message,
        Turn,
    }

    pub enum ContextAction { Inspect, Compact }
}

impl Control {
    pub fn new(run_id: &str, action: ControlAction) -> Self {
        let run_id = run_id.into();
        Self {
            run_id,
            action,
            prompt: None,
            task_id: None,
            request_id: None,
            if_revision: None,
            if_status: None,
        }
    }
}
