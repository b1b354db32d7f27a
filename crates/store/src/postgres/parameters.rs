//! Taking out of a connection string the parameters that the driver does not know.

use std::collections::HashMap;

use percent_encoding::percent_decode_str;

/// Gives the string without the `wanted` parameters, and the last value of each. It takes both of libpq's
/// forms, and leaves whatever is malformed for the driver to refuse.
pub(super) fn extract(text: &str, wanted: &[&str]) -> (String, HashMap<String, String>) {
    let mut found = HashMap::new();
    let mut is_kept = |key: &str, value: String| {
        let is_wanted = wanted.contains(&key);
        if is_wanted {
            found.insert(key.to_owned(), value);
        }
        !is_wanted
    };
    let rest = if text.starts_with("postgres://") || text.starts_with("postgresql://") {
        filter_url(text, &mut is_kept)
    } else {
        filter_keywords(text, &mut is_kept)
    };
    (rest, found)
}

fn filter_url(url: &str, mut is_kept: impl FnMut(&str, String) -> bool) -> String {
    // As the driver reads it, a password may hold a question mark.
    let host = url.find('@').unwrap_or(0);
    let Some(mark) = url[host..].find('?') else { return url.to_owned() };
    let (start, query) = url.split_at(host + mark + 1);
    let decode = |text| percent_decode_str(text).decode_utf8_lossy();
    let pairs = query.split('&').filter(|pair| {
        pair.split_once('=').is_none_or(|(key, value)| is_kept(&decode(key), decode(value).into_owned()))
    });
    format!("{start}{}", pairs.collect::<Vec<_>>().join("&"))
}

fn filter_keywords(mut text: &str, mut is_kept: impl FnMut(&str, String) -> bool) -> String {
    let mut kept = String::new();
    while let Some((key, rest)) = text.split_once('=')
        && let Some((value, rest)) = keyword_value(rest.trim_start())
    {
        if is_kept(key.trim(), value) {
            kept.extend([&text[..text.len() - rest.len()], " "]);
        }
        text = rest;
    }
    kept + text
}

/// The value at the start of `text`, and what follows it.
fn keyword_value(text: &str) -> Option<(String, &str)> {
    let is_quoted = text.starts_with('\'');
    let (mut value, mut characters) = (String::new(), text[usize::from(is_quoted)..].chars());
    loop {
        match characters.next() {
            Some('\\') => value.extend(characters.next()),
            Some('\'') if is_quoted => break,
            Some(character) if is_quoted || !character.is_whitespace() => value.push(character),
            None if is_quoted => return None,
            _ => break,
        }
    }
    Some((value, characters.as_str()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_parameters_are_taken_from_either_form() {
        for (text, rest, value) in [
            ("postgres://u:p@h/d", "postgres://u:p@h/d", None),
            ("postgres://u:p?ca=no@h/d?a=1&ca=%2Fa+b&z=2", "postgres://u:p?ca=no@h/d?a=1&z=2", Some("/a+b")),
            ("postgresql://h1:1,h2:2?ca=first&ca=last", "postgresql://h1:1,h2:2?", Some("last")),
            (r"password='a ca=no' ca = '/a\'s b' host=h", "password='a ca=no'  host=h ", Some("/a's b")),
            ("host=h ca='open", "host=h  ca='open", None),
        ] {
            let (left, found) = extract(text, &["ca"]);
            assert_eq!((left.as_str(), found.get("ca").map(String::as_str)), (rest, value));
        }
    }
}
