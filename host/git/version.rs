//! The oldest git that will do.

use anyhow::{Context, Result, ensure};
use tokio::sync::OnceCell;

use super::command::Git;

/// It brought `GIT_CONFIG_GLOBAL`, which keeps the user's programs out of a baseline, and parallel checkout.
const OLDEST: (u32, u32) = (2, 32);

/// The version of the `git` on the `PATH`, or why it cannot be used. Only a success is remembered.
pub async fn version() -> Result<&'static str> {
    static FOUND: OnceCell<String> = OnceCell::const_new();
    let ask = || async { accept(&Git::at("".as_ref()).call("version", &[]).text().await?) };
    Ok(FOUND.get_or_try_init(ask).await?)
}

pub async fn is_at_least(wanted: (u32, u32)) -> Result<bool> {
    Ok(major_and_minor(version().await?) >= Some(wanted))
}

fn accept(answer: &str) -> Result<String> {
    let version = answer.strip_prefix("git version ").unwrap_or(answer);
    let found = major_and_minor(version)
        .with_context(|| format!("`git version` printed {answer:?}; install git"))?;
    let (major, minor) = OLDEST;
    ensure!(found >= OLDEST, "git {version} is too old; install {major}.{minor} or later");
    Ok(version.to_owned())
}

fn major_and_minor(version: &str) -> Option<(u32, u32)> {
    let mut numbers = version.split('.').map(|number| number.parse().ok());
    numbers.next().flatten().zip(numbers.next().flatten())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_compare_as_numbers() {
        for version in ["2.32.0", "2.100.1", "3.0.0", "2.39.5 (Apple Git-154)", "2.47.1.windows.2"]
        {
            assert_eq!(accept(&format!("git version {version}")).unwrap(), version);
        }
        for version in ["2.25.1", "2.9.5", "1.99.0"] {
            let error = accept(&format!("git version {version}")).unwrap_err().to_string();
            assert_eq!(error, format!("git {version} is too old; install 2.32 or later"));
        }
    }
}
