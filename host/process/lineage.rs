//! The mark that every managed process carries in its environment, one for each bridge above it.

use std::sync::LazyLock;

pub const VARIABLE: &str = "AGENT_MCP_LINEAGE";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mark {
    pub owner: String,
    /// The id of the run that has the connection to itself, else a name for the connection.
    pub connection: String,
}

/// The marks of the bridges that manage this process, outermost first.
pub fn own() -> &'static [Mark] {
    // Some clients strip the environment of the servers that they start, and an agent can set it.
    static OWN: LazyLock<Vec<Mark>> = LazyLock::new(|| {
        let found = [super::tree::lineage_of_ancestors(), crate::settings::variable(VARIABLE)];
        found.iter().flatten().map(|it| parse(it)).max_by_key(Vec::len).unwrap_or_default()
    });
    &OWN
}

pub(super) fn parse(lineage: &str) -> Vec<Mark> {
    let pairs = lineage.split(',').filter_map(|mark| mark.split_once('/'));
    pairs.map(|(owner, connection)| Mark::new(owner, connection)).collect()
}

impl Mark {
    pub fn new(owner: &str, connection: &str) -> Self {
        Self { owner: owner.into(), connection: connection.into() }
    }

    /// Whether a process with this mark may be working for that run.
    pub fn may_serve(&self, owner: &str, run_id: &str) -> bool {
        self.owner == owner && (self.connection == run_id || !self.connection.starts_with("run_"))
    }

    pub(super) fn appended_to_own(&self) -> String {
        Vec::from_iter(own().iter().chain([self]).map(Self::to_string)).join(",")
    }
}

impl std::fmt::Display for Mark {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "{}/{}", self.owner, self.connection)
    }
}
