//! Expands `~` and `${...}` in a manifest's paths.

use std::collections::BTreeMap;
use std::path::PathBuf;

use crate::settings::{self, expand_home};

#[derive(Clone, Debug)]
pub struct Scope {
    home: PathBuf,
    /// Looked up before the environment.
    names: BTreeMap<String, String>,
}

impl Scope {
    pub fn new(home: PathBuf) -> Self {
        Self { home, names: BTreeMap::new() }
    }

    pub fn define(&mut self, name: String, value: String) {
        self.names.insert(name, value);
    }

    /// `None` if it needs a variable that is not set.
    pub fn expand(&self, template: &str) -> Option<PathBuf> {
        self.substitute(template).map(|text| expand_home(&text, &self.home))
    }

    /// The same, with a relative path taken from the bridge's working directory.
    pub fn absolute(&self, template: &str) -> Option<PathBuf> {
        std::path::absolute(self.expand(template)?).ok()
    }

    fn substitute(&self, template: &str) -> Option<String> {
        let Some((before, rest)) = template.split_once("${") else { return Some(template.into()) };
        let mut depth = 1;
        let end = rest.find(|letter| {
            depth += i32::from(letter == '{') - i32::from(letter == '}');
            depth == 0
        })?;
        let (name, default) = match rest[..end].split_once(":-") {
            Some((name, default)) => (name, Some(default)),
            None => (&rest[..end], None),
        };
        let value = self.names.get(name).cloned().or_else(|| settings::variable(name));
        let value = value.or_else(|| self.substitute(default?))?;
        Some(format!("{before}{value}{}", self.substitute(&rest[end + 1..])?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn defaults_nest_and_an_unset_variable_drops_the_path() {
        let mut scope = Scope::new("/home/user".into());
        scope.define("paths.data".into(), "/data/${literal}".into());
        let expand = |template| scope.expand(template);
        assert_eq!(
            expand("${UNSET_A:-${UNSET_B:-~/.agent}/x}/y"),
            Some("/home/user/.agent/x/y".into())
        );
        assert_eq!(expand("${paths.data}/~"), Some("/data/${literal}/~".into()));
        assert_eq!(expand("${UNSET_A}/bin"), None);
        assert_eq!(expand("${unclosed"), None);
    }
}
