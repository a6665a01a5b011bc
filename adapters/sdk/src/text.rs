//! Text cut to a size, and the options of a question.

/// The length of a text that only describes something to a person.
const EXCERPT_CHARACTERS: usize = 300;

/// At most `limit` characters, and an ellipsis if there were more.
pub fn clip(text: &str, limit: usize) -> String {
    match text.char_indices().nth(limit) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.into(),
    }
}

/// Short enough for a title or a summary.
pub fn excerpt(text: &str) -> String {
    clip(text, EXCERPT_CHARACTERS)
}

/// The start and the end of a text that has over `limit` bytes, and how much lay between.
pub fn ends(text: &str, limit: usize) -> String {
    if text.len() <= limit {
        return text.into();
    }
    let head = text.floor_char_boundary(limit / 2);
    let tail = text.ceil_char_boundary(text.len() - limit / 2);
    format!("{}\n[… {} bytes left out …]\n{}", &text[..head], tail - head, &text[tail..])
}

/// A line for each option of a question, numbered from 1.
pub fn numbered(options: &[impl AsRef<str>]) -> impl Iterator<Item = String> {
    options.iter().zip(1..).map(|(option, number)| format!("{number}. {}", option.as_ref()))
}

/// The option that an answer means, by its text in any letter case or by its number.
pub fn chosen<'a, T: AsRef<str>>(options: &'a [T], answer: &str) -> Option<&'a T> {
    let answer = answer.trim();
    let named = options.iter().find(|option| option.as_ref().eq_ignore_ascii_case(answer));
    named.or_else(|| options.get(answer.parse::<usize>().ok()?.checked_sub(1)?))
}

/// The HTTP status of an error such as `429: …`, `HTTP 429`, `status 429` or `API error (429)`.
pub fn http_status(message: &str) -> Option<u16> {
    const MAX_WORDS: usize = 40;
    let mut before = "status";
    let words = message.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '.');
    words.filter(|word| !word.is_empty()).take(MAX_WORDS).find_map(|word| {
        let lead = std::mem::replace(&mut before, word).to_ascii_lowercase();
        let status = word.trim_end_matches('.').parse().ok()?;
        let is_announced = ["status", "http", "error", "code"].contains(&lead.as_str());
        (is_announced && (400..600).contains(&status)).then_some(status)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_character_is_split() {
        assert_eq!(clip("é字🙂", 2), "é字…");
        assert_eq!(clip("é字🙂", 3), "é字🙂");
        assert_eq!(ends("a字字字b", 6), "a\n[… 9 bytes left out …]\nb");
        assert_eq!(ends("a字b", 5), "a字b");
    }

    #[test]
    fn a_number_is_a_status_only_where_one_is_announced() {
        for message in ["429: slow down", "last status: 429 Too Many", "API error (429)."] {
            assert_eq!(http_status(message), Some(429), "{message}");
        }
        assert_eq!(http_status("at most 500 tokens; error 200; status 4.29"), None);
    }
}
