//! Text that begins with a dash, such as a Markdown list, is no flag.

use std::ffi::OsStr;

use clap::{Arg, Command, CommandFactory, FromArgMatches};

use super::Arguments;

/// Values may begin with a dash only where there is such text. Always allowing it would start an
/// agent on a mistyped flag.
pub fn parse() -> Arguments {
    let mut command = Arguments::command();
    if std::env::args_os().any(|word| is_text(&word)) {
        let allow = |it: Arg| {
            if it.get_action().takes_values() { it.allow_hyphen_values(true) } else { it }
        };
        command = command.mut_subcommands(|inner: Command| inner.mut_args(allow));
    }
    Arguments::from_arg_matches(&command.get_matches()).unwrap_or_else(|error| error.exit())
}

/// No flag's name has a blank in it.
fn is_text(word: &OsStr) -> bool {
    let word = word.to_string_lossy();
    let name = word.split('=').next().unwrap_or_default();
    name.starts_with('-') && name.contains(char::is_whitespace)
}
