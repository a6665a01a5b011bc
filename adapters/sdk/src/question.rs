//! A question that an agent puts to a person, with the choices that it offers.

use serde::Deserialize;

use crate::{Access, Decision, Host, PermissionRequest, RunId};

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Question {
    pub id: String,
    pub question: String,
    pub options: Option<Vec<Choice>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Choice {
    pub label: String,
    pub description: String,
}

impl Question {
    /// The answer, in which a choice's number stands for its label, or why there is none.
    pub async fn ask(&self, host: &Host, run: RunId, tool: &str) -> Result<String, String> {
        let choices = self.options.as_deref().unwrap_or_default();
        let lines = choices.iter().zip(1..).map(|(choice, number)| {
            format!("\n{number}. {}: {}", choice.label, choice.description)
        });
        let text = self.question.clone() + &lines.collect::<String>();
        let mut request = PermissionRequest::new(run, tool, Access::Question(text));
        request.aliases.push("question".into());
        match host.ask(request).await {
            Decision::Answer(answer) => Ok(chosen(choices, &answer).unwrap_or(answer)),
            Decision::Deny(reason) => Err(reason),
            _ => Err("There is no answer. Use your own judgement.".into()),
        }
    }
}

/// A label comes first, as it may be a number itself.
fn chosen(choices: &[Choice], answer: &str) -> Option<String> {
    let named = choices.iter().find(|choice| choice.label.eq_ignore_ascii_case(answer.trim()));
    let numbered = || choices.get(answer.trim().parse::<usize>().ok()?.checked_sub(1)?);
    named.or_else(numbered).map(|choice| choice.label.clone())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_wins_over_a_number() {
        let choices = ["Red", "1"].map(|label| Choice { label: label.into(), ..Choice::default() });
        assert_eq!(chosen(&choices, "1").as_deref(), Some("1"));
        assert_eq!(chosen(&choices, " red").as_deref(), Some("Red"));
        assert_eq!(chosen(&choices, "2").as_deref(), Some("1"));
        assert_eq!(chosen(&choices, "0"), None);
    }
}
