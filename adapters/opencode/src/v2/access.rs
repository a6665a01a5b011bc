//! Says in the host's terms what one of OpenCode 2's permission requests would do.

use adapter_sdk::{Access, paths};

use crate::permissions::{Verdict, arguments};
use crate::progress::Call;
use crate::run::Run;
use crate::updates::Request;

/// `None` for a tool that takes neither files nor commands.
pub fn access(run: &Run, request: &Request, call: Option<&Call>) -> Verdict<Option<Access>> {
    let environment = run.api.host.environment();
    // OpenCode tidies every path before it uses it.
    let tidy = |path: &str| paths::resolve(&run.api.directory, path);
    let named = |path: String| match path.strip_prefix('~') {
        Some(rest) if rest.is_empty() || rest.starts_with('/') => {
            paths::resolve(&environment.home, &format!(".{rest}"))
        }
        _ => tidy(&path),
    };
    // A request has slashes for the backslashes in a name, and so can name another file.
    let files = || {
        let arguments = arguments(call)?;
        let patch = arguments.text("patchText").unwrap_or_default();
        let is_misnamed = |line: &str| line.trim_start().starts_with("***") && line.contains('\\');
        if environment.os != "windows" && patch.lines().any(is_misnamed) {
            return Err("A patch cannot name a file with a backslash here.".to_owned());
        }
        let mut files: Vec<String> = request.patterns.iter().map(|path| tidy(path)).collect();
        files.extend(arguments.text("path").map(named).filter(|path| !files.contains(path)));
        Ok(files)
    };
    Ok(Some(match request.permission.as_str() {
        // A request has only the commands in a line, without the redirections between them.
        "shell" => Access::Execute(arguments(call)?.text("command").unwrap_or_default()),
        "edit" => Access::Write(files()?),
        "read" => Access::Read(files()?),
        "glob" | "grep" => {
            Access::Read(vec![named(request.metadata.text("path").unwrap_or_else(|| ".".into()))])
        }
        _ => return Ok(None),
    }))
}

impl Run {
    /// A model can name another for its subagent, to which the run's code would then be sent.
    pub fn admit_model(&self, wanted: Option<String>) -> Verdict {
        let own =
            self.prepared.model.as_ref().map(|model| format!("{}/{}", model.provider, model.id));
        match wanted.filter(|wanted| wanted.split('#').next() != own.as_deref()) {
            Some(_) => {
                Err("A subagent cannot be given another model here. Leave model out.".into())
            }
            None => Ok(()),
        }
    }
}
