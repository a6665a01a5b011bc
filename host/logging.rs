//! The log file. Without one nothing is logged, and nothing ever goes to standard output.

use std::path::Path;

use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

/// A file that cannot be opened is reported, and stops nothing.
pub fn start(file: &Path) {
    match crate::private::append(file) {
        Ok(file) => {
            // Libraries log whole messages, which can hold prompts and keys.
            let own_lines = Targets::new().with_target(env!("CARGO_CRATE_NAME"), Level::INFO);
            let lines = tracing_subscriber::fmt::layer().with_writer(file).with_target(false);
            let _ = tracing_subscriber::registry().with(lines).with(own_lines).try_init();
            tracing::info!(
                pid = std::process::id(),
                "coder-mcp-bridge {}",
                env!("CARGO_PKG_VERSION")
            );
        }
        Err(error) => {
            eprintln!("coder-mcp-bridge: cannot write the log {}: {error}", file.display())
        }
    }
}
