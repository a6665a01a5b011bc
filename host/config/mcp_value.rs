//! The values of `env` and `headers` in `mcp.json`: text with variables in it, or `!command`.

use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::io::AsyncReadExt;
use tokio::process::Command;

/// Enough for a password manager to answer.
const COMMAND_TIMEOUT: Duration = Duration::from_secs(10);
/// More than a server accepts in a header.
const MAX_OUTPUT_BYTES: u64 = 64 << 10;

/// A command runs in `directory`, which must not be one that an agent chooses or fills.
pub async fn resolve(written: &str, directory: &Path) -> Result<String> {
    match written.strip_prefix('!') {
        Some(command) => tokio::time::timeout(COMMAND_TIMEOUT, output_of(command, directory))
            .await
            .with_context(|| {
                format!("its command took over {COMMAND_TIMEOUT:?}; it must not ask for input")
            })?,
        None => substitute(written, |name| std::env::var(name).ok()),
    }
}

/// Replaces `$NAME` and `${NAME}`. `$$` and `$!` stand for their second character; any other `$` is text.
fn substitute(template: &str, variable: impl Fn(&str) -> Option<String>) -> Result<String> {
    let is_name_char = |character: char| character.is_ascii_alphanumeric() || character == '_';
    let mut value = String::new();
    let mut rest = template;
    while let Some((before, after)) = rest.split_once('$') {
        value.push_str(before);
        if after.starts_with(['$', '!']) {
            value.push_str(&after[..1]);
            rest = &after[1..];
            continue;
        }
        let braced = after.strip_prefix('{').and_then(|inner| inner.split_once('}'));
        let (name, tail) = braced
            .unwrap_or(after.split_at(after.find(|c| !is_name_char(c)).unwrap_or(after.len())));
        if name.starts_with(|first: char| !first.is_ascii_digit()) && name.chars().all(is_name_char)
        {
            let found = variable(name).filter(|found| !found.is_empty());
            value.push_str(&found.with_context(|| {
                match braced {
                    Some(_) => format!("{name} is not set; set it in the bridge's environment"),
                    // This may be the tail of a password that happens to hold a `$`.
                    None => {
                        "the variable after its $ is not set; set it, or write $$ for a plain $"
                            .to_owned()
                    }
                }
            })?);
        } else {
            value.push('$');
            value.push_str(&after[..after.len() - tail.len()]);
        }
        rest = tail;
    }
    Ok(value + rest)
}

/// Neither the command nor what it prints is quoted in an error, as both may hold a secret.
async fn output_of(command: &str, directory: &Path) -> Result<String> {
    let mut shell = shell(command);
    crate::process::variables::clean(shell.as_std_mut());
    let mut child = shell
        .current_dir(directory)
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .kill_on_drop(true)
        .spawn()
        .context("cannot start a shell for its command")?;
    let mut output = String::new();
    let stdout = child.stdout.take().context("its command has no output")?;
    stdout
        .take(MAX_OUTPUT_BYTES + 1)
        .read_to_string(&mut output)
        .await
        .context("cannot read its command's output")?;
    ensure!(
        output.len() as u64 <= MAX_OUTPUT_BYTES,
        "its command printed over {} KiB; make it print the value alone",
        MAX_OUTPUT_BYTES >> 10
    );
    let status = child.wait().await?;
    ensure!(status.success(), "its command failed ({status}); run it in a terminal to see why");
    ensure!(!output.trim().is_empty(), "its command printed nothing; make it print the value");
    Ok(output.trim().to_owned())
}

#[cfg(unix)]
fn shell(command: &str) -> Command {
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", command]);
    shell
}

#[cfg(windows)]
fn shell(command: &str) -> Command {
    let mut shell = Command::new("cmd.exe");
    shell.args(["/d", "/s", "/c"]).raw_arg(format!("\"{command}\""));
    shell
}

#[cfg(test)]
mod tests {
    use super::*;

    fn substituted(template: &str) -> Result<String> {
        substitute(template, |name| match name {
            "A_1" => Some("$x".into()),
            "EMPTY" => Some(String::new()),
            _ => None,
        })
    }

    #[test]
    fn variables_are_replaced_once_and_the_rest_is_text() {
        for (template, expected) in [
            ("Bearer ${A_1}é$A_1-", "Bearer $xé$x-"),
            ("$$A_1 $!a", "$A_1 !a"),
            ("$1 $é ${a b$A_1} ${} ${A_1 $", "$1 $é ${a b$A_1} ${} ${A_1 $"),
        ] {
            assert_eq!(substituted(template).unwrap(), expected);
        }
    }

    #[test]
    fn an_unset_variable_is_named_only_if_it_is_surely_no_password() {
        assert!(substituted("${EMPTY}").unwrap_err().to_string().starts_with("EMPTY is not set"));
        assert!(!substituted("pa$s3cret").unwrap_err().to_string().contains("s3cret"));
    }

    #[cfg(unix)]
    #[tokio::test]
    async fn a_command_gives_its_trimmed_output_or_an_error_that_quotes_nothing() {
        let directory = std::env::temp_dir();
        assert_eq!(resolve("!echo ' a' $(echo b)", &directory).await.unwrap(), "a b");
        for (written, expected) in [
            ("!echo s3cret; echo s3cret >&2; exit 3", "failed (exit status: 3)"),
            ("!true s3cret", "printed nothing"),
            ("!yes s3cret", "printed over 64 KiB"),
        ] {
            let error = format!("{:#}", resolve(written, &directory).await.unwrap_err());
            assert!(error.contains(expected) && !error.contains("s3cret"), "{error}");
        }
    }
}
