//! Landlock, which needs no package and no user namespace, and can only grant.

#[cfg(target_os = "linux")]
pub use linux::{is_available, restrict};

#[cfg(target_os = "linux")]
mod linux {
    use std::path::{Path, PathBuf};

    use anyhow::Result;
    use landlock::{
        ABI, AccessFs, CompatLevel, Compatible, Ruleset, RulesetAttr, RulesetCreated,
        RulesetCreatedAttr, RulesetError, path_beneath_rules,
    };

    /// Before Linux 5.19, no confined program could move a file to another folder.
    const OLDEST: ABI = ABI::V2;
    /// It adds truncation. Later ones limit more than writing.
    const WANTED: ABI = ABI::V3;
    const SYSTEM_FOLDERS: [&str; 2] = ["/dev", "/proc"];

    pub fn is_available() -> bool {
        ruleset().is_ok()
    }

    /// From now on this thread, and all that it starts, can write only there.
    pub fn restrict(writable: &[PathBuf]) -> Result<()> {
        let paths = writable.iter().map(PathBuf::as_path).chain(SYSTEM_FOLDERS.map(Path::new));
        let rules = path_beneath_rules(paths, AccessFs::from_write(WANTED));
        ruleset()?.add_rules(rules)?.restrict_self()?;
        Ok(())
    }

    fn ruleset() -> Result<RulesetCreated, RulesetError> {
        Ruleset::default()
            .set_compatibility(CompatLevel::HardRequirement)
            .handle_access(AccessFs::from_write(OLDEST))?
            .set_compatibility(CompatLevel::BestEffort)
            .handle_access(AccessFs::from_write(WANTED))?
            .create()
    }
}

#[cfg(not(target_os = "linux"))]
pub fn is_available() -> bool {
    false
}

#[cfg(not(target_os = "linux"))]
pub fn restrict(_writable: &[std::path::PathBuf]) -> anyhow::Result<()> {
    anyhow::bail!("Landlock needs Linux")
}
