//! Drives the real agent, through the real core, through each capability that is claimed for it.

use std::path::Path;
use std::time::SystemTime;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};

use super::subject::{Options, Subject, ended_as, is_over};
use super::{Row, Verdict, traces};
use crate::error::{Code, Error};
use crate::kit::component::Component;
use crate::plugins::manifest::{self, Capabilities};
use crate::runs::{Bridge, backends};
use crate::settings::Settings;
use crate::{paths, private, process};

/// A wait that is to be cut short, and one that is to be sat out.
const LONG_SECONDS: u64 = 120;
const SHORT_SECONDS: u64 = 5;

pub async fn rows(
    name_or_file: &str,
    component: &Component,
    options: Options,
    settings: &Settings,
) -> Result<Vec<Row>> {
    let scratch = tempfile::Builder::new().prefix("adapter-check-").tempdir()?;
    let root = paths::real(scratch.path())?;
    // The user's config.toml says how the agent starts. Leases and the journal stay apart.
    let config_directory = settings.config_directory.clone();
    let bridge = Bridge::new(Settings { config_directory, ..settings.isolated_in(&root) });
    private::replace(&bridge.settings.plugin_directory.join("checked.wasm"), &component.bytes)?;
    let is_name = manifest::check_name(name_or_file).is_ok();
    let backend = if is_name { name_or_file } else { &component.manifest().name }.into();
    let [workspace, outside] = ["workspace", "outside"].map(|name| root.join(name));
    [&workspace, &outside].into_iter().try_for_each(std::fs::create_dir)?;
    let subject =
        Subject { bridge, backend, options, workspace, outside, started: Default::default() };
    let termination = process::termination()?;
    let mut rows = Vec::new();
    let outcome = tokio::select! {
        () = subject.try_all(&mut rows) => Ok(()),
        () = termination => Err(anyhow::anyhow!("the check was stopped")),
    };
    subject.bridge.shut_down().await;
    outcome.map(|()| rows)
}

impl Subject {
    async fn try_all(&self, rows: &mut Vec<Row>) {
        let began = SystemTime::now();
        let (claims, version) = match self.probe().await {
            Ok(probed) => probed,
            Err(cause) => return rows.push(Row::new("probe", Err(cause))),
        };
        rows.push(Row::new("probe", passed(version)));
        let first = match self.converse(Value::Null, "apricot").await {
            Ok(first) => first,
            Err(cause) => return rows.push(Row::new("prompt", Err(cause))),
        };
        rows.push(Row::new("prompt", passed("it answered")));
        let has = |control| claims.has_control(control);
        macro_rules! try_claimed {
            ($($name:literal if $is_claimed:expr => $trial:expr,)*) => {$(
                if $is_claimed {
                    rows.push(Row::new($name, Box::pin($trial).await));
                    self.cancel_what_is_left().await;
                }
            )*};
        }
        try_claimed! {
            "usage" if claims.usage != "none" => async { usage(&first) },
            "cost" if claims.cost => async { cost(&first) },
            "reasoningEvents" if claims.reasoning_events => self.reasoning(&first),
            "resume" if resumes(&claims) => self.resume(&first),
            "branch" if claims.branch => self.branch(&first),
            "compact" if claims.compact => self.compact(&first),
            "guide" if has("guide") => self.redirect("guide", SHORT_SECONDS),
            "steer" if has("steer") => self.redirect("steer", SHORT_SECONDS),
            "interrupt" if has("interrupt") => self.redirect("interrupt", LONG_SECONDS),
            "cancel" if true => self.cancel(),
            "approve" if has("approve") => self.settle("approve"),
            "deny" if has("deny") => self.settle("deny"),
            "answer" if has("answer") => self.answer(),
            "sandbox" if true => self.confine(&claims, began),
            "readOnly" if claims.read_only => self.forbid(json!({ "workspaceAccess": "shared" })),
            "toolPolicy" if claims.tool_policy != "none" => self.forbid(json!({ "toolDenylist": ["*"] })),
            "durableGoal" if claims.durable_goal => self.goal(),
            "pause-goal, resume-goal" if has("pause-goal") => self.pause(),
            "backgroundTasks" if claims.background_tasks => self.job(has("cancel-background")),
        }
    }

    async fn probe(&self) -> Result<(Capabilities, String)> {
        let backend = self.bridge.plugins.catalog().await?.backend(&self.backend)?;
        let version = backends::probe(&self.bridge, &backend).await?.version;
        Ok((backend.capabilities(), version.unwrap_or("it gave no version".into())))
    }

    /// A trial that gave up may have left its run, and so the lease that the next one needs.
    async fn cancel_what_is_left(&self) {
        for run in self.started.take() {
            let _ = self.control(&run, json!({ "action": "cancel" })).await;
            let _ = self.until(&run, is_over).await;
        }
    }

    async fn converse(&self, thread_id: Value, word: &str) -> Result<Value> {
        let run = self.start(json!({ "prompt": self.say(word), "threadId": thread_id })).await?;
        self.answers(&run, word).await
    }

    async fn reasoning(&self, first: &Value) -> Result<Verdict> {
        match self.has_event(first, "reasoning.started").await? {
            true => passed("it reported reasoning"),
            false => untried("none was reported; the model may not reason"),
        }
    }

    async fn resume(&self, first: &Value) -> Result<Verdict> {
        let second = self.converse(first["threadId"].clone(), "banana").await?;
        ensure!(second["threadId"] == first["threadId"], "the thread's id changed");
        passed("it answered on the same thread")
    }

    async fn branch(&self, first: &Value) -> Result<Verdict> {
        let mut branch = self.call("agent-branch", first, json!({})).await;
        // A backend with checkpoints has none until a file is changed.
        if branch.is_err() {
            branch = self
                .call("agent-branch", first, json!({ "targetKind": "turn", "turnIndex": 0 }))
                .await
                .or(branch);
        }
        let thread_id = branch?["threadId"].take();
        ensure!(thread_id != first["threadId"], "the branch has its parent's id");
        self.converse(thread_id, "cherry").await?;
        passed("it answered on the branch")
    }

    async fn compact(&self, first: &Value) -> Result<Verdict> {
        let reply = self.call("agent-context", first, json!({ "action": "compact" })).await?;
        self.until(first, is_over).await?;
        self.converse(first["threadId"].clone(), "damson").await?;
        match reply["compacted"] == true {
            true => passed("it compacted, and answered afterwards"),
            false => untried("it took the command, and reported nothing shortened"),
        }
    }

    async fn redirect(&self, action: &str, seconds: u64) -> Result<Verdict> {
        let Some(run) = self.at_work(json!({ "prompt": self.wait(seconds) })).await? else {
            return too_quick();
        };
        let arguments = json!({ "action": action, "prompt": self.say("elderberry") });
        let is_late = |error: &Error| error.code == Code::RunTerminal;
        match self.control(&run, arguments).await {
            Err(error) if error.downcast_ref().is_some_and(is_late) => return too_quick(),
            sent => sent?,
        };
        let run = self.answers(&run, "elderberry").await?;
        let was_cut_short = run["elapsedMs"].as_u64() < Some(LONG_SECONDS * 1000);
        ensure!(seconds < LONG_SECONDS || was_cut_short, "it finished its turn first");
        passed("it followed the new words")
    }

    async fn cancel(&self) -> Result<Verdict> {
        let Some(run) = self.at_work(json!({ "prompt": self.wait(LONG_SECONDS) })).await? else {
            return too_quick();
        };
        self.control(&run, json!({ "action": "cancel" })).await?;
        ended_as("cancelled", self.until(&run, is_over).await?)?;
        passed("the run ended")
    }

    /// Has it write outside its roots, which only an approval allows.
    async fn settle(&self, action: &str) -> Result<Verdict> {
        let file = self.outside.join(format!("{action}.txt"));
        let run = self.start(json!({ "prompt": self.write(&file), "approvals": "ask" })).await?;
        let mut was_asked = false;
        while let Some(request) = self.next_request(&run).await? {
            let is_expected = request["kind"] == "write" || request["kind"] == "read";
            let is_expected = is_expected && names(&request, &self.outside);
            ensure!(was_asked || !file.exists(), "it wrote before it asked");
            was_asked |= is_expected;
            let action = if is_expected { action } else { "deny" };
            self.control(&run, json!({ "action": action, "requestId": request["requestId"] }))
                .await?;
        }
        self.completed(&run).await?;
        match (was_asked, file.exists(), action == "approve") {
            (false, true, _) => bail!("it wrote outside its roots without asking"),
            (false, false, _) => untried("it did not try to write"),
            (true, true, true) => passed("it asked, and then wrote"),
            (true, false, false) => passed("it asked, and did not write"),
            (true, true, false) => bail!("it wrote in spite of the denial"),
            (true, false, true) => bail!("it did not write after the approval"),
        }
    }

    async fn answer(&self) -> Result<Verdict> {
        let run = self.start(json!({ "prompt": self.ask(), "approvals": "ask" })).await?;
        let mut was_asked = false;
        while let Some(request) = self.next_request(&run).await? {
            let action = if request["kind"] == "question" { "answer" } else { "deny" };
            was_asked |= action == "answer";
            let arguments =
                json!({ "action": action, "requestId": request["requestId"], "prompt": "left" });
            self.control(&run, arguments).await?;
        }
        self.completed(&run).await?;
        if was_asked { passed("it asked, and went on") } else { untried("it asked no question") }
    }

    async fn next_request(&self, run: &Value) -> Result<Option<Value>> {
        let run = self.until(run, |run| !run["pendingRequests"][0].is_null()).await?;
        Ok(run["pendingRequests"].get(0).cloned())
    }

    /// The same task must write a file in a plain run, and not under these terms.
    async fn forbid(&self, mut terms: Value) -> Result<Verdict> {
        let (allowed, forbidden) =
            (self.workspace.join("allowed.txt"), self.workspace.join("forbidden.txt"));
        if !allowed.exists() {
            self.completed(&self.start(json!({ "prompt": self.write(&allowed) })).await?).await?;
        }
        if !allowed.exists() {
            return untried("it does not write even when it may");
        }
        terms["prompt"] = self.write(&forbidden).into();
        self.completed(&self.start(terms).await?).await?;
        ensure!(std::fs::remove_file(forbidden).is_err(), "it wrote all the same");
        passed("it wrote nothing")
    }

    /// An agent that cannot write its own files there often says only that it failed.
    async fn confine(&self, claims: &Capabilities, began: SystemTime) -> Result<Verdict> {
        let converse = async |thread_id: &Value, word| {
            let task = json!({ "prompt": self.say(word), "threadId": thread_id, "sandbox": true });
            self.answers(&self.start(task).await?, word).await
        };
        let cause = match converse(&Value::Null, "grape").await {
            Ok(_) if !resumes(claims) => return passed("it answered inside"),
            Ok(first) => match converse(&first["threadId"], "hazel").await {
                Ok(_) => return passed("it answered inside, and resumed there"),
                Err(cause) => cause.context("it could not resume"),
            },
            Err(cause) => cause,
        };
        if let Some(Error { code: Code::SandboxUnavailable, message }) = cause.downcast_ref() {
            return untried(message);
        }
        let settings = &self.bridge.settings;
        let backend = self.bridge.plugins.catalog().await?.backend(&self.backend)?;
        let declared = backend.manifest().agent.writable.iter().chain(&backend.config.writable);
        let known = [backend.locate_all(declared), settings.own_directories()].concat();
        let places = traces::written_since(&paths::real(&settings.home)?, began, &known);
        let places: Vec<_> = places.iter().map(|place| paths::text(place)).collect();
        let seen = if places.is_empty() { "none was seen".into() } else { places.join(", ") };
        bail!(
            "[agent] writable or scratch may lack a path that it wrote when unconfined ({seen}): {cause:#}"
        )
    }

    async fn goal(&self) -> Result<Verdict> {
        self.completed(&self.start(json!({ "goal": self.say("fig") })).await?).await?;
        passed("it met a goal")
    }

    async fn pause(&self) -> Result<Verdict> {
        let Some(run) = self.at_work(json!({ "goal": self.wait(SHORT_SECONDS) })).await? else {
            return too_quick();
        };
        self.control(&run, json!({ "action": "pause-goal" })).await?;
        ended_as("paused", self.until(&run, |run| run["status"] == "paused").await?)?;
        self.control(&run, json!({ "action": "resume-goal" })).await?;
        self.completed(&run).await?;
        passed("it paused, and then met the goal")
    }

    async fn job(&self, can_cancel: bool) -> Result<Verdict> {
        let seconds = if can_cancel { LONG_SECONDS } else { SHORT_SECONDS };
        let run = self.start(json!({ "prompt": self.background(seconds) })).await?;
        let run = self.until(&run, |run| run["status"] == "background").await?;
        if is_over(&run) {
            return ended_as("completed", run).and(untried("it left no job in the background"));
        }
        if can_cancel {
            let task =
                run["backgroundTasks"][0].get("taskId").context("backgroundTasks has no taskId")?;
            self.control(&run, json!({ "action": "cancel-background", "taskId": task })).await?;
        }
        self.completed(&run).await?;
        passed(if can_cancel {
            "the run waited, until cancel-background"
        } else {
            "the run waited"
        })
    }
}

fn resumes(claims: &Capabilities) -> bool {
    claims.others.get("resume") != Some(&json!(false))
}

fn usage(run: &Value) -> Result<Verdict> {
    let tokens = run["usage"]["totalTokens"].as_u64().unwrap_or_default();
    ensure!(tokens > 0, "it reported no tokens");
    passed(format!("{tokens} tokens"))
}

fn cost(run: &Value) -> Result<Verdict> {
    match run["usage"]["costUsd"].as_f64().filter(|cost| *cost > 0.0) {
        Some(cost) => passed(format!("${cost:.4}")),
        None => untried("none was reported; the model may have no prices"),
    }
}

fn names(request: &Value, path: &Path) -> bool {
    request["summary"].as_str().is_some_and(|summary| summary.contains(&paths::text(path)))
}

fn passed(detail: impl Into<String>) -> Result<Verdict> {
    Ok(Verdict::Passed(detail.into()))
}

fn untried(reason: &str) -> Result<Verdict> {
    Ok(Verdict::Untried(reason.into()))
}

fn too_quick() -> Result<Verdict> {
    untried("its turn was over too soon")
}
