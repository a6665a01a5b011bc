//! Git's merge drivers, which are confined as filters are: by rewriting their settings.

use anyhow::Result;

use super::command::Git;
use super::guard::Guard;

/// Stands for the `%` of a placeholder while the other `%` signs are doubled. No setting can hold it.
const PLACEHOLDER: char = '\0';
/// A driver whose files conflict.
pub const OFF: &str = "false";

impl Git {
    pub async fn without_drivers(self) -> Result<Git> {
        let settings = self.configuration(r"^merge\..*\.driver$").await?;
        Ok(settings.iter().fold(self, |git, setting| git.setting(&setting.key, OFF)))
    }
}

/// The command, as confined as the run is, if that is known.
pub fn confined(command: &str, guard: &Guard) -> Option<String> {
    let rewrite = |piece: &str| {
        let mut piece = piece.to_owned();
        // These are plain words, which git makes up itself.
        for letter in ['O', 'A', 'B', 'L'] {
            piece = piece.replace(&format!("%{letter}"), &format!("{PLACEHOLDER}{letter}"));
        }
        // Git quotes these for one shell, so they must stay outside the inner one's text.
        for (letter, number) in ['P', 'S', 'X', 'Y'].into_iter().zip(1..) {
            piece = piece.replace(&format!("%{letter}"), &format!("\"${number}\""));
        }
        piece
    };
    let pieces: Vec<String> = command.split("%%").map(rewrite).collect();
    let line = guard.confined(&pieces.join("%"))?;
    Some(line.replace('%', "%%").replace(PLACEHOLDER, "%") + " %P %S %X %Y")
}
