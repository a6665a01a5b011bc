//! `[projects."PATH"]` in `config.toml`: a repository's defaults for its worktree runs.

use std::num::NonZeroU8;
use std::path::Path;

use serde::{Deserialize, Deserializer};

use super::Config;
use crate::git::Checkout;
use crate::paths;

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct Project {
    #[serde(deserialize_with = "unless_blank")]
    pub setup: Option<String>,
    #[serde(deserialize_with = "unless_blank")]
    pub check: Option<String>,
    /// How many waiting landings are checked at once.
    #[serde(deserialize_with = "count")]
    pub parallel_checks: usize,
}

impl Default for Project {
    fn default() -> Project {
        Project { setup: None, check: None, parallel_checks: 1 }
    }
}

impl Config {
    /// For the checkout at `top`. A linked worktree with no entry of its own has that of its main checkout.
    pub fn project(&self, top: &Path) -> Project {
        let at =
            |top: &Path| self.projects.iter().find(|it| paths::real_or_same(it.0.clone()) == top);
        let main = || {
            let common_dir = Checkout::at(top)?.common_dir;
            at(common_dir.parent().filter(|_| common_dir.ends_with(".git"))?)
        };
        at(top).or_else(main).map(|(_, project)| project.clone()).unwrap_or_default()
    }
}

fn unless_blank<'de, D: Deserializer<'de>>(written: D) -> Result<Option<String>, D::Error> {
    Ok(Some(String::deserialize(written)?).filter(|command| !command.trim().is_empty()))
}

fn count<'de, D: Deserializer<'de>>(written: D) -> Result<usize, D::Error> {
    let refuse = |_| serde::de::Error::custom("this value must be a whole number from 1 to 255");
    Ok(NonZeroU8::deserialize(written).map_err(refuse)?.get().into())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::file_with;

    #[test]
    fn a_repository_gets_its_own_entry_or_the_defaults() {
        let home = dunce::canonicalize(std::env::temp_dir()).unwrap();
        let text = "[projects.'~/shop/']\nsetup = ' '\ncheck = 'make'\nparallel_checks = 4";
        let config = Config::load(&file_with(text), &home).unwrap();
        let expected = Project { setup: None, check: Some("make".into()), parallel_checks: 4 };
        assert_eq!(config.project(&home.join("shop")), expected);
        assert_eq!(config.project(&home.join("shop/vendored")), Project::default());

        for (text, expected) in [
            ("\n[projects.shop]", "line 2: a path in `projects` is relative"),
            ("[projects.'~']\nchek = 'make'", "line 2: unknown field `chek`"),
            ("[projects.'~']\nparallel_checks = 0", "line 2: this value must be a whole number"),
        ] {
            let error = format!("{:#}", Config::load(&file_with(text), &home).unwrap_err());
            assert!(error.contains(expected), "{error}");
        }
    }
}
