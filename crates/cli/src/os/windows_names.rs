//! Which of a guest's file names Windows takes for no more than a name.

/// These open a device in any folder, in any case, and with any extension.
const DEVICES: [&str; 6] = ["AUX", "CON", "CONIN$", "CONOUT$", "NUL", "PRN"];
/// So do these, with a digit after them.
const NUMBERED_DEVICES: [&str; 2] = ["COM", "LPT"];

/// A backslash would divide the name, and a colon would name a drive or a stream. Dots and spaces at the end
/// would be dropped, which makes `.. ` the parent.
pub fn is_plain_name(name: &str) -> bool {
    let is_forbidden = |character| character < ' ' || r#"<>:"/\|?*"#.contains(character);
    !name.is_empty() && !name.contains(is_forbidden) && !name.ends_with(['.', ' ']) && !is_device(name)
}

fn is_device(name: &str) -> bool {
    let stem = name.split('.').next().unwrap_or(name).trim_end_matches(' ').to_ascii_uppercase();
    let unnumbered = stem.strip_suffix(|last: char| last.is_ascii_digit() || "¹²³".contains(last));
    DEVICES.contains(&stem.as_str()) || unnumbered.is_some_and(|stem| NUMBERED_DEVICES.contains(&stem))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ordinary_names_are_plain() {
        for name in ["a", ".git", "..a", " a b.c", "日本語", "console", "com", "COM10", "a.nul", "null.txt"]
        {
            assert!(is_plain_name(name), "{name}");
        }
    }

    #[test]
    fn a_name_that_could_lead_elsewhere_is_not() {
        let paths = [r"..\a", r"a\b", r"\a", r"\\host\share", r"\\?\C:", "a/b", "C:", "C:a", "a:stream"];
        let trimmed = ["", ".", "..", ".. ", "...", "a.", "a "];
        let devices = ["NUL", "con", "Aux.c", "prn .tar.gz", "COM1", "lpt9.txt", "com²", "CONOUT$"];
        let forbidden = ["a*", "a?", "<a", "a>", "a|b", "\"", "a\0", "a\nb"];
        for name in [&paths[..], &trimmed, &devices, &forbidden].concat() {
            assert!(!is_plain_name(name), "{name:?}");
        }
    }
}
