//! All that the command line prints goes through here, so that no agent's text acts on a terminal.

pub mod table;

use std::fmt::Write as _;
use std::io::{self, IsTerminal};

use anyhow::Result;
use crossterm::style::Stylize;
use serde::Serialize;
use tokio::io::{AsyncWrite, AsyncWriteExt};
use unicode_truncate::UnicodeTruncateStr;
use unicode_width::UnicodeWidthStr;

use crate::settings;

/// Spells out what a terminal would obey: controls other than line ends and tabs, and the marks
/// that reorder text. The spelling is JSON's, so JSON keeps its meaning.
pub fn harmless(text: &str) -> String {
    let mut plain = String::with_capacity(text.len());
    for character in text.replace("\r\n", "\n").chars() {
        let reorders = matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if reorders || character.is_control() && !matches!(character, '\n' | '\t') {
            let _ = write!(plain, "\\u{:04x}", u32::from(character));
        } else {
            plain.push(character);
        }
    }
    plain
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tone {
    Plain,
    Faint,
    Strong,
    Good,
    Busy,
    Warning,
    Bad,
}

/// Harmless text, on one line.
#[derive(Clone, Debug)]
pub struct Span {
    text: String,
    pub tone: Tone,
}

pub type Line = Vec<Span>;

impl Tone {
    pub fn of(self, text: impl AsRef<str>) -> Span {
        Span { text: harmless(text.as_ref()).replace('\n', " ").replace('\t', "    "), tone: self }
    }

    /// A line for each line of the text.
    pub fn lines(self, text: &str) -> impl Iterator<Item = Line> {
        text.lines().map(move |line| vec![self.of(line)])
    }
}

impl Span {
    pub fn text(&self) -> &str {
        &self.text
    }

    /// In a terminal's columns, of which a Chinese character takes two.
    pub fn width(&self) -> usize {
        self.text.width()
    }

    pub fn cut_to(mut self, width: usize) -> Self {
        if self.width() > width {
            self.text = self.text.unicode_truncate(width.saturating_sub(1)).0.into();
            self.text.extend((width > 0).then_some('…'));
        }
        self
    }

    fn painted(&self) -> String {
        let text = self.text.as_str();
        match self.tone {
            Tone::Plain => text.stylize(),
            Tone::Faint => text.dim(),
            Tone::Strong => text.bold(),
            Tone::Good => text.dark_green(),
            Tone::Busy => text.dark_cyan(),
            Tone::Warning => text.dark_yellow(),
            Tone::Bad => text.dark_red(),
        }
        .to_string()
    }
}

/// Writes never block the runtime: a stalled reader must not stall a run's time limit.
#[derive(Clone, Copy)]
pub enum Stream {
    Out,
    Err,
}

impl Stream {
    pub fn is_terminal(self) -> bool {
        match self {
            Self::Out => io::stdout().is_terminal(),
            Self::Err => io::stderr().is_terminal(),
        }
    }

    /// Whether it is a terminal that can redraw a line.
    pub fn is_screen(self) -> bool {
        self.is_terminal() && settings::variable("TERM").is_none_or(|name| name != "dumb")
    }

    pub fn has_colour(self) -> bool {
        self.is_screen() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
    }

    /// `None` for a file or a pipe.
    pub fn width(self) -> Option<usize> {
        let (columns, _) = self.is_terminal().then(crossterm::terminal::size)?.ok()?;
        (columns > 0).then_some(columns.into())
    }

    pub async fn lines(self, lines: impl IntoIterator<Item = Line>) -> io::Result<()> {
        let text: String = lines.into_iter().map(|line| self.render(&line) + "\n").collect();
        self.write(&text).await
    }

    /// Replaces the line that the cursor is on, and stays there.
    pub async fn redraw(self, line: &[Span]) -> io::Result<()> {
        let clear = crossterm::terminal::Clear(crossterm::terminal::ClearType::UntilNewLine);
        let start = if self.is_screen() { format!("\r{clear}") } else { String::new() };
        self.write(&(start + &self.render(line))).await
    }

    /// An answer or a diff: exact in a file or a pipe, harmless on a terminal.
    pub async fn document(self, text: &str) -> io::Result<()> {
        if !self.is_terminal() {
            return self.write(text).await;
        }
        let end = if text.is_empty() || text.ends_with('\n') { "" } else { "\n" };
        self.write(&(harmless(text) + end)).await
    }

    pub async fn json(self, value: &impl Serialize) -> Result<()> {
        Ok(self.write(&harmless(&(serde_json::to_string_pretty(value)? + "\n"))).await?)
    }

    fn render(self, line: &[Span]) -> String {
        match self.has_colour() {
            true => line.iter().map(Span::painted).collect(),
            false => line.iter().map(Span::text).collect(),
        }
    }

    async fn write(self, text: &str) -> io::Result<()> {
        let mut stream: Box<dyn AsyncWrite + Unpin> = match self {
            Self::Out => Box::new(tokio::io::stdout()),
            Self::Err => Box::new(tokio::io::stderr()),
        };
        stream.write_all(text.as_bytes()).await?;
        stream.flush().await
    }
}

/// For a command whose exit code must not change because its reader, such as `head`, has left.
pub fn unless_unread(written: Result<()>) -> Result<()> {
    let has_left = |error: &io::Error| error.kind() == io::ErrorKind::BrokenPipe;
    written.or_else(
        |error| if error.downcast_ref().is_some_and(has_left) { Ok(()) } else { Err(error) },
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn controls_are_spelled_out_and_json_keeps_its_meaning() {
        let text = "a\u{1b}[2J\u{9b}1m\u{7f}\u{202e}\rb\r\n\t字\\";
        assert_eq!(harmless(text), "a\\u001b[2J\\u009b1m\\u007f\\u202e\\u000db\n\t字\\");
        let json = harmless(&serde_json::to_string(text).unwrap());
        assert_eq!(serde_json::from_str::<String>(&json).unwrap(), text);
    }

    #[test]
    fn a_cut_counts_columns() {
        let cut = |text, width| Tone::Plain.of(text).cut_to(width).text;
        assert_eq!(
            [6, 5, 4, 1, 0].map(|width| cut("修复它", width)),
            ["修复它", "修复…", "修…", "…", ""]
        );
        assert_eq!(cut("❤️❤️❤️", 4), "❤️…");
    }
}
