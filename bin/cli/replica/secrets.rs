//! Keeping keys out of messages. A server's answer can quote the request that it refused.

/// The variables that hold secrets have one of these in their names.
const MARKS: [&str; 5] = ["KEY", "SECRET", "TOKEN", "PASSWORD", "SAS"];
/// Shorter values would hide parts of ordinary words.
const SHORTEST: usize = 4;

/// The secrets among some variables of the environment.
#[derive(Default)]
pub struct Secrets(Vec<String>);

impl Secrets {
    pub fn among(variables: &[(String, String)]) -> Self {
        let is_secret = |(name, value): &&(String, String)| {
            value.len() >= SHORTEST && MARKS.iter().any(|mark| name.contains(mark))
        };
        let mut values: Vec<_> = variables
            .iter()
            .filter(is_secret)
            .map(|(_, value)| value.clone())
            .collect();
        // One may be a part of another.
        values.sort_by_key(|value| std::cmp::Reverse(value.len()));
        Self(values)
    }

    /// `text` without them, and without the queries of URLs, in which signatures travel.
    pub fn hide(&self, text: &str) -> String {
        let hidden = (self.0.iter()).fold(text.to_owned(), |text, secret| {
            text.replace(secret, "(hidden)")
        });
        let words = hidden
            .split_whitespace()
            .map(|word| word.split_once('?').map_or(word, |(before, _)| before));
        words.collect::<Vec<_>>().join(" ")
    }
}
