//! Splits a fixture into tokens that know their line and column.

use std::fmt;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Position {
    pub line: usize,
    pub column: usize,
}

#[derive(Debug, PartialEq, Eq)]
pub struct SyntaxError {
    pub position: Position,
    pub message: String,
}

impl fmt::Display for SyntaxError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Position { line, column } = self.position;
        write!(f, "{line}:{column}: {}", self.message)
    }
}

impl std::error::Error for SyntaxError {}

impl Position {
    pub fn error<T>(self, message: impl Into<String>) -> Result<T, SyntaxError> {
        Err(SyntaxError { position: self, message: message.into() })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Token<'a> {
    /// A name or a number.
    Word(&'a str),
    Quoted(&'a str),
    Mark(char),
    /// A line break outside all brackets.
    Newline,
    End,
}

impl fmt::Display for Token<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Word(text) | Self::Quoted(text) => write!(f, "\"{text:.60}\""),
            Self::Mark(mark) => write!(f, "{mark:?}"),
            Self::Newline => f.write_str("the end of the line"),
            Self::End => f.write_str("the end of the file"),
        }
    }
}

#[derive(Clone)]
pub struct Lexer<'a> {
    rest: &'a str,
    next: Position,
    open_brackets: usize,
    pub token: Token<'a>,
    pub position: Position,
}

impl<'a> Lexer<'a> {
    pub fn new(text: &'a str) -> Self {
        let (rest, next) = (text.trim_start_matches('\u{feff}'), Position { line: 1, column: 1 });
        let mut lexer = Self { rest, next, open_brackets: 0, token: Token::End, position: next };
        lexer.advance();
        lexer
    }

    fn take_while(&mut self, keep: impl Fn(char) -> bool) -> &'a str {
        let (taken, rest) =
            self.rest.split_at(self.rest.find(|c| !keep(c)).unwrap_or(self.rest.len()));
        self.rest = rest;
        self.next.column += taken.chars().count();
        taken
    }

    fn take_char(&mut self) -> Option<char> {
        let first = self.rest.chars().next()?;
        self.rest = &self.rest[first.len_utf8()..];
        self.next.column += 1;
        Some(first)
    }

    /// Moves to the next token and gives the one that it leaves.
    pub fn advance(&mut self) -> Token<'a> {
        let is_break = |c| c == '\n' || c == '\r';
        let next = loop {
            self.take_while(|c| c.is_whitespace() && !is_break(c));
            self.position = self.next;
            let word = self.take_while(|c| c.is_alphanumeric() || "_.:+-".contains(c));
            if !word.is_empty() {
                break Token::Word(word);
            }
            match self.take_char() {
                None => break Token::End,
                Some('#') => drop(self.take_while(|c| !is_break(c))),
                Some('\r') if self.rest.starts_with('\n') => {}
                Some('\n' | '\r') => {
                    self.next = Position { line: self.next.line + 1, column: 1 };
                    if self.open_brackets == 0 {
                        break Token::Newline;
                    }
                }
                Some(quote @ ('"' | '\'')) => {
                    let text = self.take_while(|c| c != quote && !is_break(c));
                    break if self.take_char() == Some(quote) {
                        Token::Quoted(text)
                    } else {
                        Token::Mark(quote)
                    };
                }
                Some(mark) => {
                    match mark {
                        '[' | '(' => self.open_brackets += 1,
                        ']' | ')' => self.open_brackets = self.open_brackets.saturating_sub(1),
                        _ => {}
                    }
                    break Token::Mark(mark);
                }
            }
        };
        std::mem::replace(&mut self.token, next)
    }

    /// The token after the current one.
    pub fn second(&self) -> Token<'a> {
        let mut ahead = self.clone();
        ahead.advance();
        ahead.token
    }

    pub fn eat(&mut self, token: Token) -> bool {
        let found = self.token == token;
        if found {
            self.advance();
        }
        found
    }

    pub fn unexpected<T>(&self, wanted: &str) -> Result<T, SyntaxError> {
        self.position.error(format!("expected {wanted}, found {}", self.token))
    }

    pub fn expect(&mut self, mark: char) -> Result<(), SyntaxError> {
        if self.eat(Token::Mark(mark)) { Ok(()) } else { self.unexpected(&format!("{mark:?}")) }
    }

    /// Reads a word through `read`, which gives `None` if the word is not what is `wanted`.
    pub fn word<T>(
        &mut self,
        wanted: &str,
        read: impl FnOnce(&'a str) -> Option<T>,
    ) -> Result<T, SyntaxError> {
        let value = if let Token::Word(word) = self.token { read(word) } else { None };
        let Some(value) = value else { return self.unexpected(wanted) };
        self.advance();
        Ok(value)
    }

    /// Items between two marks, parted by commas; the last may have one too.
    pub fn list<T>(
        &mut self,
        [open, close]: [char; 2],
        mut item: impl FnMut(&mut Self) -> Result<T, SyntaxError>,
    ) -> Result<Vec<T>, SyntaxError> {
        self.expect(open)?;
        let mut items = Vec::new();
        while !self.eat(Token::Mark(close)) {
            items.push(item(self)?);
            if !self.eat(Token::Mark(',')) && self.token != Token::Mark(close) {
                return self.unexpected(&format!("',' or {close:?}"));
            }
        }
        Ok(items)
    }
}
