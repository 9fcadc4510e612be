//! A `String` in spare memory, for what is said of each case that does not pass.

use std::fmt::{self, Write};
use std::ops::Deref;

use super::{give, reserve};

/// Most messages fit, so few have to move.
const FIRST_CAPACITY: usize = 256;

#[derive(Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Text(String);

/// Like `format!`.
macro_rules! formatted {
    ($($argument:tt)*) => { $crate::spare::Text::of(format_args!($($argument)*)) };
}
pub(crate) use formatted;

impl Text {
    pub fn of(arguments: fmt::Arguments) -> Self {
        let mut text = Self::default();
        text.write_fmt(arguments).expect("writing to a string cannot fail");
        text
    }

    pub fn push_str(&mut self, more: &str) {
        if self.0.capacity() - self.0.len() < more.len() {
            let mut bytes = std::mem::take(&mut self.0).into_bytes();
            reserve(&mut bytes, more.len().max(FIRST_CAPACITY));
            self.0 = String::from_utf8(bytes).expect("the bytes are unchanged");
        }
        self.0.push_str(more);
    }

    /// The buffer itself, for a string that will become a `Text` again.
    pub fn into_buffer(mut self) -> String {
        std::mem::take(&mut self.0)
    }
}

impl Drop for Text {
    fn drop(&mut self) {
        give(std::mem::take(&mut self.0).into_bytes());
    }
}

impl Clone for Text {
    fn clone(&self) -> Self {
        self[..].into()
    }
}

impl Write for Text {
    fn write_str(&mut self, more: &str) -> fmt::Result {
        self.push_str(more);
        Ok(())
    }
}

impl fmt::Display for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.0, f)
    }
}

impl fmt::Debug for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.0, f)
    }
}

impl Deref for Text {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl From<&str> for Text {
    fn from(words: &str) -> Self {
        let mut text = Self::default();
        text.push_str(words);
        text
    }
}

impl From<String> for Text {
    fn from(string: String) -> Self {
        Self(string)
    }
}

/// A copy with no room to spare, because a caller may hold one for each element of a tensor.
impl From<Text> for String {
    fn from(text: Text) -> Self {
        text[..].to_owned()
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn it_grows_without_losing_a_character() {
        let (mut ours, mut plain) = (formatted!("{:>5}", 1.5), String::from("  1.5"));
        for count in 0..400 {
            ours.push_str(&"é".repeat(count));
            plain.push_str(&"é".repeat(count));
        }
        assert_eq!(format!("{:.4}", ours.clone()), "  1.");
        assert_eq!(String::from(ours), plain);
    }

    #[test]
    fn a_string_made_from_it_holds_no_spare_room() {
        assert_eq!(String::from(formatted!("{}", 1.5)).capacity(), 3);
    }
}
