//! Starting the server.

use std::rc::Rc;

use adapter_sdk::{Failure, Host, Once, Result, Watched};

use crate::api::{self, Api};
use crate::rules::{self, Agent, Overlay};
use crate::{OpenCode, config};

/// Under the host's limit on `open`, so that the error can say what was missing.
const LISTEN_LIMIT_MS: u64 = 90_000;
const LOOPBACK: &str = "127.0.0.1,localhost,::1";

pub struct Server {
    host: Host,
    output: Watched<Output>,
    /// Whether the server loads projects' own configuration.
    started: Once<Result<bool>>,
}

#[derive(Default)]
struct Output {
    listening: bool,
    version: Option<String>,
}

impl OpenCode {
    /// Waits until the server answers and its events arrive. The first caller starts it.
    pub(crate) async fn start(self: &Rc<Self>, api: &Api, trusted: bool) -> Result<()> {
        let (this, api) = (self.clone(), api.clone());
        let start = async move {
            this.server.launch(&api, trusted).await?;
            this.host.detach(this.clone().follow_events(api));
            Ok(trusted)
        };
        if self.server.started.get(&self.host, start).await? != trusted {
            return Err(Failure::unavailable(
                "trusted and untrusted projects cannot share an OpenCode server",
            ));
        }
        self.stream.connected().await;
        Ok(())
    }
}

impl Server {
    pub fn new(host: &Host) -> Self {
        Self { host: host.clone(), output: Watched::default(), started: Once::default() }
    }

    /// Takes a line of standard output.
    pub fn printed(&self, line: &str) {
        let line = line.trim();
        if line.contains("server listening on") {
            self.output.update(|output| output.listening = true);
        } else if line.starts_with(|first: char| first.is_ascii_digit()) && !line.contains(' ') {
            self.output.update(|output| output.version = Some(api::first_line(line)));
        }
    }

    pub async fn version(&self) -> Result<String> {
        self.host.spawn(&self.host.environment().data_directory, ["--version"], &[])?;
        Ok(self.output.until(|output| output.version.clone()).await)
    }

    /// Only a running server can say which agents the user has. If the guess was wrong, it is
    /// started once more.
    async fn launch(&self, api: &Api, trusted: bool) -> Result<()> {
        let inherited = self.inherited().await;
        self.spawn(&inherited, &rules::stock_overlay(), trusted).await?;
        // A broken configuration is reported by the first run that needs it.
        let agents: Vec<Agent> = api.get("/agent").await.unwrap_or_default();
        if let Some(overlay) = rules::corrected_overlay(&agents) {
            self.host.kill();
            self.host.exit().await;
            self.spawn(&inherited, &overlay, trusted).await?;
        }
        Ok(())
    }

    async fn inherited(&self) -> Inherited {
        let mut direct = Vec::new();
        for name in ["no_proxy", "NO_PROXY"] {
            direct.extend(self.host.variable(name).await.filter(|hosts| !hosts.is_empty()));
        }
        direct.dedup();
        // Clients take `*` for every host only when it stands alone.
        let no_proxy = match direct.iter().any(|hosts| hosts == "*") {
            true => "*".into(),
            false => direct.into_iter().chain([LOOPBACK.into()]).collect::<Vec<_>>().join(","),
        };
        let config = self.host.variable(config::VARIABLE).await.unwrap_or_default();
        Inherited { config, no_proxy }
    }

    async fn spawn(&self, inherited: &Inherited, overlay: &Overlay, trusted: bool) -> Result<()> {
        let environment = self.host.environment();
        let content = config::content(&inherited.config, overlay)?;
        let mut variables = vec![
            (config::VARIABLE, Some(content.as_str())),
            ("OPENCODE_SERVER_USERNAME", Some(api::USER)),
            ("OPENCODE_SERVER_PASSWORD", Some(&environment.secret)),
            // They would go on after their turn, and then start another.
            ("OPENCODE_EXPERIMENTAL_BACKGROUND_SUBAGENTS", Some("false")),
            ("NO_PROXY", Some(&inherited.no_proxy)),
            ("no_proxy", Some(&inherited.no_proxy)),
        ];
        if !trusted {
            variables.push(("OPENCODE_DISABLE_PROJECT_CONFIG", Some("true")));
        }
        let port = environment.port.to_string();
        let arguments = ["serve", "--hostname", "127.0.0.1", "--port", &port];
        self.output.update(|output| output.listening = false);
        self.host.spawn(&environment.data_directory, arguments, &variables)?;

        let listening = self.output.until(|output| output.listening.then_some(()));
        self.host.within(LISTEN_LIMIT_MS, listening).await.ok_or_else(|| {
            self.host.kill();
            let seconds = LISTEN_LIMIT_MS / 1000;
            Failure::unavailable(format!("`opencode serve` did not listen within {seconds} s"))
        })
    }
}

/// What the server's variables take from the user's.
struct Inherited {
    config: String,
    no_proxy: String,
}
