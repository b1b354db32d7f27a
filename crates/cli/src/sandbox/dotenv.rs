//! The `.env` format. Values may be secrets, so no error quotes one. No variable is expanded.
//!
//! `vercel env pull` puts each value on one line between double quotes. It writes line ends as `\n` and `\r`, and
//! escapes nothing else, not even quotes and backslashes.

use anyhow::{Context, bail, ensure};
use serde::de::IgnoredAny;

const VERCEL_HEADING: &str = "# Created by Vercel CLI";

pub fn parse(text: &str) -> anyhow::Result<Vec<(String, String)>> {
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let (mut variables, mut is_pulled) = (Vec::new(), false);
    let mut lines = text.lines().zip(1..);
    while let Some((line, number)) = lines.next() {
        // Files that were joined keep their byte order marks.
        let line = line.trim_start_matches('\u{feff}').trim_start();
        is_pulled |= line.starts_with(VERCEL_HEADING);
        if line.is_empty() || line.starts_with('#') {
            continue;
        }
        let exported = line.strip_prefix("export").filter(|rest| rest.starts_with([' ', '\t']));
        let (name, value) = (exported.unwrap_or(line).split_once('='))
            .map(|(name, value)| (name.trim(), value))
            .filter(|(name, _)| !name.is_empty() && !name.contains(char::is_whitespace))
            .with_context(|| format!("line {number} is not NAME=VALUE"))?;
        let further = lines.by_ref().map(|(line, _)| line);
        let value = match value.trim_start().split_at_checked(1) {
            Some(("'", rest)) => until_closed('\'', rest, further),
            Some(("\"", rest)) => match on_one_line(rest, is_pulled) {
                Some(inside) => Ok(unescape(inside)),
                None => until_closed('"', rest, further).map(|inside| unescape(&inside)),
            },
            _ => Ok(without_comment(value).trim().to_owned()),
        };
        variables.push((name.to_owned(), value.with_context(|| format!("in the value on line {number}"))?));
    }
    Ok(variables)
}

/// What lies before the closing double quote, if this line has it.
fn on_one_line(rest: &str, is_pulled: bool) -> Option<&str> {
    let mut splits = rest.match_indices('"').map(|(at, _)| (&rest[..at], &rest[at + 1..]));
    let closes = |(_, after): &(&str, &str)| is_blank(after);
    // In `"a" # or "b"` a person means a comment, and Vercel a value.
    let first = splits.clone().next().filter(|split| !is_pulled && closes(split) && !split.0.ends_with('\\'));
    first.or_else(|| splits.rfind(closes)).map(|(inside, _)| inside)
}

/// A value that begins with `first`, and goes on through further lines until its closing quote.
fn until_closed<'a>(
    quote: char,
    first: &'a str,
    further: impl Iterator<Item = &'a str>,
) -> anyhow::Result<String> {
    let mut value = String::new();
    for line in [first].into_iter().chain(further) {
        if let Some(at) = unescaped(quote, line) {
            let advice = "to hold that quote, use the other kind around it";
            ensure!(is_blank(&line[at + 1..]), "text follows the closing {quote}; {advice}");
            return Ok(value + &line[..at]);
        }
        value.extend([line, "\n"]);
    }
    bail!("the opening {quote} is never closed")
}

/// Where the first quote is that no backslash protects. None protects a single quote.
fn unescaped(quote: char, text: &str) -> Option<usize> {
    text.match_indices(quote).map(|(at, _)| at).find(|at| quote == '\'' || !text[..*at].ends_with('\\'))
}

fn unescape(inside: &str) -> String {
    let line_ends = |text: &str| text.replace(r"\n", "\n").replace(r"\r", "\r");
    // A writer who left any quote bare escaped none.
    let text =
        if unescaped('"', inside).is_none() { inside.replace(r#"\""#, "\"") } else { inside.to_owned() };
    // Within a string of JSON, such as a service account's key, `\n` is JSON's own.
    let (mut json, mut rest) = (String::new(), text.as_str());
    while let Some(start) = rest.find('"') {
        let mut strings = serde_json::Deserializer::from_str(&rest[start..]).into_iter::<IgnoredAny>();
        let Some(Ok(_)) = strings.next() else { break };
        let end = start + strings.byte_offset();
        json.extend([&line_ends(&rest[..start]), &rest[start..end]]);
        rest = &rest[end..];
    }
    json += &line_ends(rest);
    if serde_json::from_str::<IgnoredAny>(&json).is_ok() { json } else { line_ends(&text) }
}

fn is_blank(text: &str) -> bool {
    without_comment(text).trim().is_empty()
}

fn without_comment(text: &str) -> &str {
    let comment = text.match_indices('#').find(|(at, _)| text[..*at].ends_with(char::is_whitespace));
    comment.map_or(text, |(at, _)| &text[..at])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_is_read_as_people_save_it_with_any_line_ends() {
        let text = "\u{feff}# note\n\nA=1\nexport\tB = two words # why\nC='$A\\n # \"x\"'\nD=\"a\n\nb\" # key\nE=\nF=#f=é\n\
                    G=\"a\" # or \"b\"\nH=\"say \\\"hi\\\"\"\nI=\"{\"a\":1}\" # json";
        let values =
            ["1", "two words", "$A\\n # \"x\"", "a\n\nb", "", "#f=é", "a", "say \"hi\"", "{\"a\":1}"];
        let expected: Vec<_> = ('A'..).map(String::from).zip(values.map(String::from)).collect();
        for line_end in ["\n", "\r\n", "\r"] {
            assert_eq!(parse(&text.replace('\n', line_end)).unwrap(), expected, "{line_end:?}");
        }
    }

    #[test]
    fn what_vercel_pulled_is_read_back() {
        for value in [
            "",
            "one\ntwo\r\n",
            r#"{"a":"b"}"#,
            r#"{"color": " #fff", "said": "\"hi\""}"#,
            "{\n  \"key\": \"line\\nline\\n\"\n}",
            "say \"one\ntwo\"",
            r#"a" # "b"#,
            "\"",
            r"C:\dir\",
            " $A 'b' # c ",
        ] {
            let escaped = value.replace('\n', r"\n").replace('\r', r"\r");
            let read = parse(&format!("{VERCEL_HEADING}\nA=\"{escaped}\"\nB=\"b\"\n")).unwrap();
            assert_eq!(read, [("A".into(), value.into()), ("B".into(), "b".into())]);
        }
    }

    #[test]
    fn a_bad_line_is_named_by_its_number_and_never_quoted() {
        for line in
            ["hunter2", "=hunter2", "A B=hunter2", "A='hunter2", "A=\"hunter2\"x", "A=\"hunter2\nB=\"b\""]
        {
            let message = format!("{:#}", parse(&format!("OK=1\n{line}\n")).unwrap_err());
            assert!(message.contains("line 2") && !message.contains("hunter2"), "{message}");
        }
    }
}
