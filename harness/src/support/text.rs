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
