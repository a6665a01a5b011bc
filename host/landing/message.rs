//! The message of a landed commit.

/// By this a commit is known as a run's, even after it was rebased or amended.
const TRAILER: &str = "Agent-Run";

pub fn trailer(run_id: &str) -> String {
    format!("{TRAILER}: {run_id}")
}

/// `text`, then the agent's own commit subjects, then the trailer.
pub fn compose(text: &str, subjects: &[String], run_id: &str) -> String {
    let listed: Vec<String> = (subjects.iter())
        .filter(|subject| !subject.is_empty() && *subject != text.trim())
        .map(|subject| format!("- {subject}"))
        .collect();
    sealed(&format!("{}\n\n{}", text.trim_end(), listed.join("\n")), run_id)
}

/// Tidies white space as `git commit -m` does, and adds the trailer unless it is there.
pub fn sealed(text: &str, run_id: &str) -> String {
    let lines: Vec<&str> = text.lines().map(str::trim_end).collect();
    let trailer = trailer(run_id);
    let mut paragraphs: Vec<Vec<&str>> = (lines.split(|line| line.is_empty()))
        .filter(|paragraph| !paragraph.is_empty())
        .map(<[&str]>::to_vec)
        .collect();
    // Git looks for trailers in the last paragraph alone.
    match &mut paragraphs[..] {
        [_, .., last] if last.iter().all(|line| is_trailer(line)) => {
            if !last.contains(&trailer.as_str()) {
                last.push(&trailer);
            }
        }
        _ => {
            paragraphs.iter_mut().for_each(|paragraph| paragraph.retain(|line| *line != trailer));
            paragraphs.retain(|paragraph| !paragraph.is_empty());
            paragraphs.push(vec![&trailer]);
        }
    }
    paragraphs.iter().map(|paragraph| paragraph.join("\n") + "\n").collect::<Vec<_>>().join("\n")
}

fn is_trailer(line: &str) -> bool {
    line.split_once(": ").is_some_and(|(key, _)| {
        !key.is_empty() && key.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_trailer_is_in_the_last_paragraph_once() {
        let cases = [
            ("fix: parse", "fix: parse\n\nAgent-Run: r\n"),
            ("\r\nFix \r\n\r\n\r\n# Why\r\n", "Fix\n\n# Why\n\nAgent-Run: r\n"),
            ("Fix\n\nCloses: #3", "Fix\n\nCloses: #3\nAgent-Run: r\n"),
            ("Fix\n\nAgent-Run: r\nChange-Id: I1\n", "Fix\n\nAgent-Run: r\nChange-Id: I1\n"),
            ("Fix\n\nAgent-Run: r\n\nFrom a hook", "Fix\n\nFrom a hook\n\nAgent-Run: r\n"),
        ];
        for (text, expected) in cases {
            assert_eq!(sealed(text, "r"), expected);
        }
    }

    #[test]
    fn subjects_go_below_unless_they_repeat_the_title() {
        let subjects = ["Fix".to_owned(), "Add a test".to_owned()];
        assert_eq!(compose("Fix", &subjects, "r"), "Fix\n\n- Add a test\n\nAgent-Run: r\n");
    }
}
