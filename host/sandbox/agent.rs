//! What a run's confinement means for its agent, by what the adapter can do.

use std::io;
use std::path::{Path, PathBuf};

use super::commands::{Commands, under_bubblewrap, unprepared};
use super::layout::{Draft, Shape};
use super::place::Place;
use super::plan::Access;
use super::{Held, Kernel, Level};
use crate::error::Result;
use crate::paths;
use crate::plugins::manifest::ConfinedBy;
use crate::plugins::wit;
use crate::process::Launch;

impl Commands {
    /// Whether its agent must not be shared: because it is confined whole, or because nothing else
    /// would tell which run a process belongs to.
    pub fn needs_own_process(&self) -> bool {
        let is_told_apart = cfg!(target_os = "linux")
            && self.confined_by() == Some(ConfinedBy::Wrapper)
            && self.layout.backend.manifest().commands.session_variable.is_some();
        self.level == Level::Agent || (self.layout.policy.allows_shell() && !is_told_apart)
    }

    /// Confines the agent's own process, where that is how this run is held. `wrapper` is the
    /// folder of its stand-in shell.
    pub fn confine_agent(&self, launch: &mut Launch, wrapper: Option<&Path>) -> io::Result<Held> {
        // The agent would make its folder of sessions for everyone to read.
        let backend = &self.layout.backend;
        Place::all(backend, [&backend.manifest().agent.writable]).iter().for_each(Place::make);
        let Some(shape) = self.agent_shape() else { return Ok(Held::new()) };
        let mut draft = self.draft(shape);
        let mut held = Held::new();
        if shape == Shape::StrictAgent {
            wrapper.inspect(|folder| draft.plan.set(folder, Access::ReadOnly));
            held = self.share_logins(&mut draft)?;
        }
        held.extend(match &self.kernel {
            Kernel::Bubblewrap(program) => under_bubblewrap(program, draft, launch)?,
            Kernel::Seatbelt => self.under_seatbelt(&draft, launch)?,
            Kernel::Landlock | Kernel::Nothing => Err(io::ErrorKind::Unsupported)?,
        });
        Ok(held)
    }

    /// For a program of the person's that the agent would start, such as an MCP server.
    pub fn confine_helper(&self, launch: &mut Launch) -> Result<()> {
        if self.level == Level::Agent {
            self.confine_command(launch).map_err(unprepared)?;
        }
        Ok(())
    }

    /// What the adapter is told when the run opens, and what must last until it is over.
    pub fn for_adapter(&self) -> Result<(Option<wit::Confinement>, Held)> {
        let Some(confined_by) = self.confined_by() else { return Ok((None, Held::new())) };
        let texts = |paths: Vec<PathBuf>| -> Vec<String> {
            paths.iter().filter(|path| path.exists()).map(|path| paths::text(path)).collect()
        };
        let is_outer = self.level == Level::Agent;
        let is_restricted =
            self.level == Level::Commands || (!is_outer && self.layout.policy.read_only);
        let (mut plan, mut held) = (None, Held::new());
        if is_restricted {
            let draft = self.layout.draft(Shape::Ordinary);
            if confined_by == ConfinedBy::Agent {
                draft.make_places();
                held = self.redirect_git(&draft).map_err(unprepared)?;
            }
            let (writable, read_only) =
                (texts(draft.plan.writable()), texts(draft.plan.exceptions()));
            plan = Some(wit::Plan { writable, read_only, extra: String::new() });
        }
        let confinement = wit::Confinement {
            variables: Vec::new(),
            plan,
            withheld_variables: Vec::from_iter(self.withheld.names(&self.layout.backend.config)),
            outer_sandbox: is_outer,
            extra: String::new(),
        };
        Ok((Some(confinement), held))
    }

    pub(super) fn confined_by(&self) -> Option<ConfinedBy> {
        self.layout.backend.manifest().commands.confined_by
    }

    /// How the whole agent is confined, if it is.
    pub(super) fn agent_shape(&self) -> Option<Shape> {
        let is_loose = self.confined_by().is_none()
            && self.layout.policy.allows_shell()
            && matches!(self.kernel, Kernel::Bubblewrap(_));
        match self.level {
            Level::Agent => Some(Shape::StrictAgent),
            Level::Commands | Level::Off => is_loose.then_some(Shape::Loose),
        }
    }

    #[cfg(target_os = "linux")]
    fn share_logins(&self, draft: &mut Draft) -> io::Result<Held> {
        let (backend, mut held) = (&self.layout.backend, Held::new());
        for (template, fields) in &backend.manifest().agent.logins {
            let Some(real) = backend.locate(template) else { continue };
            let by = self.scratch.join(format!("login-{}.json", uuid::Uuid::new_v4().simple()));
            if let Some(login) = super::logins::Login::share(&real, &by, fields)? {
                draft.plan.set(&real, Access::Replaced { by, is_writable: true });
                held.push(Box::new(login));
            }
        }
        Ok(held)
    }

    /// No copy can stand in here, and a renewal that is not saved signs the person out.
    #[cfg(not(target_os = "linux"))]
    fn share_logins(&self, _: &mut Draft) -> io::Result<Held> {
        let backend = &self.layout.backend;
        for (template, fields) in &backend.manifest().agent.logins {
            let Some(real) = backend.locate(template) else { continue };
            let text = std::fs::read_to_string(&real).unwrap_or_default();
            if fields.iter().any(|field| text.contains(&format!("\"{field}\""))) {
                return Err(io::Error::other(format!(
                    "this system's sandbox could not save a renewal of the login in {}; give the \
                     agent a home with an API key, or start without `sandbox`",
                    real.display()
                )));
            }
        }
        Ok(Held::new())
    }
}
