//! What an adapter may ask for. Anything else is a fault.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use crate::paths;
use crate::plugins::{Backend, wit};

pub struct Grants {
    program: Option<String>,
    variables: Vec<String>,
    pub(super) readable: Vec<PathBuf>,
    writable: Vec<PathBuf>,
    port: u16,
}

impl Grants {
    pub fn new(backend: &Backend, environment: &wit::Environment) -> Self {
        let granted = &backend.manifest().grants;
        let mut writable = backend.locate_all(&granted.write);
        writable.push(paths::real_or_same(environment.data_directory.as_str().into()));
        Self {
            program: environment.program.as_ref().map(|program| program.path.clone()),
            variables: granted.variables.clone(),
            readable: [backend.locate_all(&granted.read), writable.clone()].concat(),
            writable,
            port: environment.port,
        }
    }

    pub fn check_spawn(&self, process: &wit::Process) -> Result<()> {
        let asked = &process.program;
        ensure!(
            self.program.as_ref() == Some(asked),
            "it asked to start {asked}, which is not granted"
        );
        Ok(())
    }

    /// Returns the operation with any path in it resolved, so that what was checked is what is used.
    pub fn check(&self, mut operation: wit::Operation) -> Result<wit::Operation> {
        use wit::Operation::*;
        match &mut operation {
            Variable(name) => ensure!(
                self.variables.contains(name),
                "it asked for the variable {name}, which is not granted"
            ),
            ReadFile(wit::FileRange { path, .. }) | ListDirectory(path) => {
                confine(path, &self.readable, "read")?
            }
            WriteFile(wit::FileContent { path, .. }) => confine(path, &self.writable, "write")?,
            Http(wit::HttpRequest { port, path, .. })
            | EventStream(wit::HttpRequest { port, path, .. }) => {
                ensure!(
                    *port != 0 && *port == self.port,
                    "it asked for port {port}, which is not granted"
                );
                // Anything else could change the host in the URL.
                ensure!(path.starts_with('/'), "it asked for an HTTP path with no leading slash");
            }
            Sleep(_) | Permission(_) | Other(_) => {}
        }
        Ok(operation)
    }
}

fn confine(path: &mut String, granted: &[PathBuf], verb: &str) -> Result<()> {
    let real = Some(Path::new(path))
        .filter(|path| path.is_absolute())
        .and_then(|path| paths::real(path).ok());
    let real = real.filter(|real| granted.iter().any(|granted| real.starts_with(granted)));
    let Some(real) = real else { anyhow::bail!("it asked to {verb} {path}, which is not granted") };
    *path = paths::text(&real);
    Ok(())
}
