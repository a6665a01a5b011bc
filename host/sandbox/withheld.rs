//! The variables that a command does not get.

use std::collections::BTreeSet;
use std::ffi::OsStr;

use serde::{Deserialize, Serialize};
use wildmatch::WildMatch;

use crate::config::BackendConfig;
use crate::process::variables;
use crate::secrets;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub enum Withheld {
    #[default]
    Nothing,
    /// Those whose names suggest a secret, and `also` these, unless they are `passed`.
    Secrets { passed: Vec<String>, also: Vec<String> },
}

impl Withheld {
    pub fn covers(&self, name: &OsStr) -> bool {
        let (Self::Secrets { passed, also }, name) = (self, name.to_string_lossy()) else {
            return false;
        };
        (secrets::is_secret_variable(&name) || also.iter().any(|other| *other == name))
            && !passed.iter().any(|pattern| WildMatch::new(pattern).matches(&name))
    }

    pub fn and(mut self, names: &[String]) -> Self {
        if let Self::Secrets { also, .. } = &mut self {
            also.extend_from_slice(names);
        }
        self
    }

    /// Those that this backend's agent has.
    pub fn names(&self, backend: &BackendConfig) -> BTreeSet<String> {
        let inherited = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok());
        let names = inherited.filter(|name| !variables::is_dropped(name));
        names.chain(backend.env.keys().cloned()).filter(|name| self.covers(name.as_ref())).collect()
    }
}
