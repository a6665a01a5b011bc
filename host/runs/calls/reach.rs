//! What a bridge may do when an agent that another bridge manages has started it.

use crate::error::{Result, refuse};
use crate::process::lineage;
use crate::record::Record;
use crate::settings::Settings;

pub fn is_at_depth_limit(settings: &Settings) -> bool {
    lineage::own().len() >= settings.max_depth
}

pub fn check_depth(settings: &Settings) -> Result<()> {
    if is_at_depth_limit(settings) {
        refuse!(
            RecursionLimit,
            "this bridge was started by an agent that a bridge manages (depth {}), so it starts and \
             controls no runs; do the work yourself, or raise AGENT_MCP_MAX_DEPTH",
            lineage::own().len()
        );
    }
    Ok(())
}

/// A worker commands only the runs below it: never a sibling, and never its own.
pub fn check_command(settings: &Settings, record: &Record) -> Result<()> {
    check_depth(settings)?;
    if !record.lineage.starts_with(&own_lineage()) {
        refuse!(
            RecursionLimit,
            "this bridge was started by an agent that a bridge manages, so it controls only the \
             runs that this agent started; leave the others to their callers"
        );
    }
    Ok(())
}

pub fn own_lineage() -> Vec<String> {
    lineage::own().iter().map(ToString::to_string).collect()
}
