//! What somebody who has no agent yet can install.

use std::sync::Arc;

use super::{Backend, Catalog, presets};
use crate::settings;

/// Every choice, easiest first: one command, then a download, then an agent of their own.
pub fn describe(catalog: &Catalog) -> String {
    let way = |backend: &Arc<Backend>| {
        let mut variables = backend.manifest().program.iter().filter_map(|it| it.when.as_deref());
        let was_located = !backend.config.command.is_empty()
            || variables.any(|it| settings::variable(it).is_some());
        match backend.program() {
            Err(error) if was_located => Some((0, error.message)),
            _ => {
                let how = backend.manifest().install.as_ref()?;
                let is_prose = how.starts_with("install ");
                Some((1 + u8::from(is_prose), format!("{}: {how}", backend.name)))
            }
        }
    };
    let mut ways = Vec::from_iter(catalog.backends.iter().filter_map(way));
    ways.sort_by_key(|(effort, _)| *effort);
    let ways = String::from_iter(ways.into_iter().map(|(_, way)| format!("\n  {way}")));
    format!(
        "no agent is installed. Any one of these will do:{ways}\n  any of these on PATH: {}\n\
         If you have one, the bridge's PATH lacks it. `coder-mcp-bridge demo` needs none",
        presets::programs().join(", ")
    )
}
