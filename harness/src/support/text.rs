//! Text for people to read.

use std::fmt::Display;
use std::io::{self, Write};

use indicatif::HumanCount;

/// Characters that move a terminal's cursor, reverse the text after them, or may not stand in XML.
fn is_unsafe(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}')
}

/// Someone else's text as one line that is safe to show.
pub fn printable(text: &str) -> String {
    text.replace(is_unsafe, " ")
}

/// The same for text of several lines.
pub fn printable_lines(text: &str) -> String {
    text.replace("\r\n", "\n").replace(|c| is_unsafe(c) && c != '\n' && c != '\t', " ")
}

/// Writes to stderr. If that is closed or full there is nobody left to tell.
pub fn to_stderr(text: impl Display) {
    let _ = io::stderr().write_all(printable_lines(&text.to_string()).as_bytes());
}

pub fn note(text: impl Display) {
    to_stderr(format_args!("note: {text}\n"));
}

/// Such as `1,200 cases`.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", HumanCount(count), if count == 1 { "" } else { "s" })
}

pub fn duration(seconds: f64) -> String {
    match seconds {
        1.0.. => format!("{seconds:.2} s"),
        1e-3.. => format!("{:.2} ms", seconds * 1e3),
        _ => format!("{:.2} µs", seconds * 1e6),
    }
}

/// `; did you mean "x"?` for the known name nearest to `typed`, or nothing if none is near.
pub fn suggestion<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    // Anything longer is no slip of the finger, and would be slow to compare.
    const LONGEST: usize = 100;
    let near = |name: &'a str| {
        let distance = strsim::damerau_levenshtein(typed, name);
        let lacks_overload = name.strip_prefix(typed).is_some_and(|rest| rest.starts_with('.'));
        (lacks_overload || distance <= name.len().div_ceil(3)).then_some((
            !lacks_overload,
            distance,
            name,
        ))
    };
    let nearest = known.into_iter().take_while(|_| typed.len() <= LONGEST).filter_map(near).min();
    nearest.map(|(_, _, name)| format!("; did you mean \"{name}\"?")).unwrap_or_default()
}

/// The text with each absolute path cut down to its file's name. A path may have spaces if it is
/// in quotes, or in one of the `known` folders, of which the longest must come first.
pub fn without_folders(text: &str, known: &[String]) -> String {
    const KNOWN: &str = "/./";
    let text = console::strip_ansi_codes(text).replace("file://", "");
    let text = known.iter().fold(text, |text, folder| text.replace(&format!("{folder}/"), KNOWN));
    let (mut plain, mut rest) = (String::new(), &text[..]);
    while let Some((before, _)) = rest.split_once('/') {
        let (last, from) = (before.chars().last(), &rest[before.len()..]);
        let quote = last.filter(|c| "\"'`".contains(*c));
        let is_end = |c: char| quote.map_or(c.is_whitespace(), |quote| c == quote || c == '\n');
        let (path, after) = from.split_at(from.find(is_end).unwrap_or(from.len()));
        let is_start = path.starts_with(KNOWN)
            || last.is_none_or(|c| !c.is_alphanumeric() && !"._-)]".contains(c));
        let is_path = is_start && !path.starts_with("//") && path[1..].contains('/');
        plain
            .extend([before, if is_path { path.rsplit('/').next().unwrap_or(path) } else { path }]);
        rest = after;
    }
    plain + rest
}

#[cfg(test)]
mod tests {
    #[rstest::rstest]
    #[case("in /home/me/k.c:3: bad", "in k.c:3: bad")]
    #[case("File \"/home/my name/x.py\", line 1", "File \"x.py\", line 1")]
    #[case("/home/Jane Doe/a/k.c: -I/home/Jane Doe/inc", "k.c: -Iinc")]
    #[case("\u{1b}[1m/src/a/k.c\u{1b}[0m file:///src/k.h", "k.c k.h")]
    #[case("plugin:/home/me/k.so and (/tmp/a/b)", "plugin:k.so and (b)")]
    #[case(
        "a / b, 1/2, src/a/b.c, https://example.org/a",
        "a / b, 1/2, src/a/b.c, https://example.org/a"
    )]
    fn only_the_folders_of_absolute_paths_go(#[case] text: &str, #[case] plain: &str) {
        assert_eq!(super::without_folders(text, &["/home/Jane Doe".into()]), plain);
    }
}
