//! Opens a run's session, and checks that Claude Code is as the run asked.

use std::collections::BTreeMap;

use adapter_sdk::json::Lenient;
use adapter_sdk::{
    Context, Event, Failure, McpEntry, McpServer, Model, Opened, Report, Result, SessionRequest,
    Value, json,
};
use serde::Deserialize;

use crate::launch::SHELL_VARIABLE;
use crate::models::{self, Greeting};
use crate::{Claude, sessions};

#[derive(Deserialize)]
struct Settings {
    /// All sources, merged.
    effective: Value,
    applied: Applied,
}

#[derive(Deserialize)]
struct Applied {
    model: String,
    effort: Option<String>,
}

#[derive(Deserialize)]
struct ServersSet {
    errors: BTreeMap<String, String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ContextUsage {
    total_tokens: Option<u64>,
    max_tokens: Option<u64>,
}

impl Claude {
    pub(crate) async fn open_session(&self, mut request: SessionRequest) -> Result<Opened> {
        let is_resumed = request.thread_id.is_some();
        let thread_id = match &request.thread_id {
            Some(id) => sessions::find(&self.host, id).await?.session.thread_id,
            None => self.host.uuid(),
        };
        request.thread_id = Some(thread_id.clone());
        let request = self.request.get_or_init(|| request);
        if request.maintenance {
            return Ok(Opened::new(thread_id));
        }

        let mut arguments = match is_resumed {
            true => vec![format!("--resume={thread_id}")],
            false => vec![format!("--session-id={thread_id}"), format!("--name={}", request.title)],
        };
        arguments.extend(request.model.iter().map(|model| format!("--model={}", model.id)));
        if let Some(level) = &request.thought_level {
            arguments.push(format!("--effort={}", models::effort(level)?));
        }
        let mut additions = self.spawn(request, arguments).await?;
        additions.extend(self.host.details(self.run.get()).notice.clone());

        let greeting = self.greet(Some(additions.join("\n\n")).filter(|text| !text.is_empty()));
        let settings = self.control.call::<Settings>("get_settings", json!({}));
        let (greeting, Settings { effective, applied }) = (greeting.await?, settings.await?);
        greeting.check_login()?;
        if let Some(wanted) = &request.model {
            greeting.check_model(wanted, &applied.model)?;
        }
        self.check_settings(&effective)?;
        self.connect(&request.mcp_servers, &request.cwd).await?;
        if is_resumed {
            self.take_baseline().await?;
        }
        let context = self.context().await?;
        self.state.update(|state| state.context_window = context.window);
        self.emit(Event::Context(context));
        Ok(Opened {
            priced: greeting.offers(&applied.model).then_some(true),
            model: Some(Model::new(greeting.provider(), applied.model)),
            thought_level: applied.effort,
            ..Opened::new(thread_id)
        })
    }

    pub(crate) fn greet(
        &self,
        addition: Option<String>,
    ) -> impl Future<Output = Result<Greeting>> + use<> {
        let request = addition.map_or(json!({}), |text| json!({"appendSystemPrompt": text}));
        self.control.call("initialize", request)
    }

    pub(crate) async fn context(&self) -> Result<Context> {
        // In full detail, it would ask the provider to count each part.
        let request = json!({"detail": "summary"});
        let usage: ContextUsage = self.control.call("get_context_usage", request).await?;
        Ok(Context::new(usage.total_tokens, usage.max_tokens))
    }

    /// Settings that do not validate are dropped unsaid, and an administrator's beat ours.
    fn check_settings(&self, effective: &Value) -> Result<()> {
        let rules = effective["permissions"]["ask"].items();
        if !rules.contains(&"*".into()) || effective["allowManagedPermissionRulesOnly"] == true {
            return Err(Failure::unavailable(
                "Claude Code did not take the rule that makes it ask about every tool call, so it \
                 gets no prompt: look at its managed settings, and at the permission rules in the \
                 project's .claude folder",
            ));
        }
        if self.host.wrapper().is_some()
            && effective["env"][SHELL_VARIABLE].some_text() != self.shell()
        {
            let reason = format!("Claude Code's managed settings replace {SHELL_VARIABLE}");
            self.host.report(self.run.get(), Report::Unconfined(reason));
        }
        let specific = rules.iter().filter_map(Value::some_text).filter(|rule| rule.contains('('));
        self.state.update(|state| state.specific_rules = specific.collect());
        Ok(())
    }

    /// On the command line the entries' secrets would be public, and a failure would go unseen.
    async fn connect(&self, servers: &[McpServer], cwd: &str) -> Result<()> {
        if servers.is_empty() {
            return Ok(());
        }
        let entries = servers.iter().map(|server| Ok((server.name.clone(), entry(server, cwd)?)));
        let request = json!({"servers": entries.collect::<Result<Value>>()?});
        let set: ServersSet = self.control.call("mcp_set_servers", request).await?;
        set.errors.first_key_value().map_or(Ok(()), |(name, error)| {
            Err(Failure::unavailable(format!("the MCP server {name} did not start: {error}")))
        })
    }
}

fn entry(server: &McpServer, cwd: &str) -> Result<Value> {
    let McpEntry { command, args, env, cwd: own, url, headers, timeout } = server.resolved()?;
    let mut entry = match (url, own.filter(|own| own != cwd)) {
        (Some(url), _) => json!({"type": "http", "url": url, "headers": headers}),
        (None, None) => json!({"command": command, "args": args, "env": env}),
        // Claude Code starts every server in its own directory.
        (None, Some(directory)) => {
            let start = ["-c".into(), r#"cd "$0" && exec "$@""#.into(), directory];
            let args: Vec<String> = start.into_iter().chain(command).chain(args).collect();
            json!({"command": "sh", "args": args, "env": env})
        }
    };
    if let Some(seconds) = timeout {
        entry["timeout"] = ((seconds * 1000.0) as u64).into();
    }
    Ok(entry)
}
