//! Variables from `--env` and `--env-file`. Their values may be secrets, so no error quotes one.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::{env, fs};

use anyhow::{Context, bail, ensure};
use clap::Args;

#[derive(Debug, Args)]
pub struct Environment {
    /// Set a variable. NAME alone passes on the value that it has here
    #[arg(short, long, value_name = "NAME[=VALUE]")]
    env: Vec<String>,
    /// Set the variables in a file of NAME=VALUE lines. --env beats it
    #[arg(long, value_name = "FILE")]
    env_file: Vec<PathBuf>,
}

impl Environment {
    pub fn read(&self) -> anyhow::Result<BTreeMap<String, String>> {
        let mut variables = BTreeMap::new();
        for file in &self.env_file {
            let parsed = fs::read_to_string(file).map_err(Into::into).and_then(|text| parse(&text));
            variables.extend(parsed.with_context(|| format!("could not use --env-file {}", file.display()))?);
        }
        for variable in &self.env {
            let (name, value) = match variable.split_once('=') {
                Some((name, value)) => (name, value.to_owned()),
                None => {
                    let unset = || format!("{variable} is not set here; write --env {variable}=VALUE");
                    (variable.as_str(), env::var(variable).ok().with_context(unset)?)
                }
            };
            variables.insert(name.to_owned(), value);
        }
        Ok(variables)
    }
}

/// What the dialects of `.env` files agree on. Nothing is expanded or unescaped.
fn parse(text: &str) -> anyhow::Result<Vec<(String, String)>> {
    let mut variables = Vec::new();
    // Some editors begin a file with a byte order mark.
    let mut lines = text.trim_start_matches('\u{feff}').lines().zip(1..);
    while let Some((line, number)) = lines.next() {
        let line = line.trim_start();
        if line.is_empty() || line.starts_with('#') {
            continue;
        }
        let assignment = line.strip_prefix("export ").unwrap_or(line).split_once('=');
        let (name, value) = assignment
            .map(|(name, value)| (name.trim(), value))
            .filter(|(name, _)| !name.is_empty() && !name.contains(char::is_whitespace))
            .with_context(|| format!("line {number} is not NAME=VALUE"))?;
        let value = match value.trim_start().split_at_checked(1) {
            Some((quote @ ("\"" | "'"), rest)) => {
                quoted(quote, rest, lines.by_ref().map(|(line, _)| line))
                    .with_context(|| format!("in the value on line {number}"))?
            }
            _ => without_comment(value).trim().to_owned(),
        };
        variables.push((name.to_owned(), value));
    }
    Ok(variables)
}

/// A value that begins with `first`, and goes on through further lines until its closing quote.
fn quoted<'a>(quote: &str, first: &'a str, further: impl Iterator<Item = &'a str>) -> anyhow::Result<String> {
    let mut value = String::new();
    for line in [first].into_iter().chain(further) {
        if let Some((last, after)) = line.split_once(quote) {
            let alone = without_comment(after).trim().is_empty();
            ensure!(
                alone,
                "text follows the closing {quote}; to hold that quote, use the other kind around it"
            );
            return Ok(value + last);
        }
        value.extend([line, "\n"]);
    }
    bail!("the opening {quote} is never closed")
}

fn without_comment(text: &str) -> &str {
    let comment = text.match_indices('#').find(|(at, _)| text[..*at].ends_with(char::is_whitespace));
    comment.map_or(text, |(at, _)| &text[..at])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_is_read_as_people_save_it() {
        let text = "\u{feff}# note\r\n\r\nA=1\r\nexport B = two words # why\nC='$A # \"x\"'\nD=\"a\r\n\nb\" # key\nE=\nF=#f=é";
        let expected =
            [("A", "1"), ("B", "two words"), ("C", "$A # \"x\""), ("D", "a\n\nb"), ("E", ""), ("F", "#f=é")];
        assert_eq!(parse(text).unwrap(), expected.map(|(name, value)| (name.to_owned(), value.to_owned())));
    }

    #[test]
    fn a_bad_line_is_named_by_its_number_and_never_quoted() {
        for line in ["hunter2", "=hunter2", "A B=hunter2", "A='hunter2", r#"A="hunter2\"x""#] {
            let message = format!("{:#}", parse(&format!("OK=1\n{line}\n")).unwrap_err());
            assert!(message.contains("line 2") && !message.contains("hunter2"), "{message}");
        }
    }
}
