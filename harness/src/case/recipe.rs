//! Reads the arguments of `draw(...)` in a fixture.

use super::lex::{Lexer, SyntaxError, Token};
use super::parse::flag;
use crate::support::text::suggestion;
use crate::tensor::{Class, Drawn};

/// Of a period, a start or a stride. Places in the series then cannot overflow.
const LARGEST: usize = 1 << 32;

type Parsed<T> = Result<T, SyntaxError>;

/// One of some words.
pub fn choice<T>(lexer: &mut Lexer, what: &str, mut named: Vec<(&str, T)>) -> Parsed<T> {
    let position = lexer.position;
    let word = lexer.word(&format!("a {what}"), Some)?;
    match named.iter().position(|(name, _)| name.eq_ignore_ascii_case(word)) {
        Some(found) => Ok(named.swap_remove(found).1),
        None => {
            let names: Vec<_> = named.iter().map(|(name, _)| *name).collect();
            let mut hint = suggestion(word, names.iter().copied());
            if hint.is_empty() {
                hint = format!("; expected {}", names.join(", "));
            }
            position.error(format!("unknown {what} {}{hint}", Token::Word(word)))
        }
    }
}

fn range<T: std::str::FromStr + PartialOrd + Copy>(lexer: &mut Lexer) -> Parsed<(T, T)> {
    let position = lexer.position;
    match lexer.list(['(', ')'], |lexer| lexer.word("a number", |word| word.parse().ok()))?[..] {
        [lo, hi] if lo <= hi => Ok((lo, hi)),
        _ => position.error("a range is two numbers, the lesser first"),
    }
}

fn class(lexer: &mut Lexer) -> Parsed<Class> {
    let position = lexer.position;
    let ranges = [("ints", Class::Ints(0, 0)), ("reals", Class::Reals(0.0, 0.0))];
    let class = match choice(lexer, "class of values", [&Class::NAMED[..], &ranges].concat())? {
        Class::Ints(..) => range(lexer).map(|(lo, hi)| Class::Ints(lo, hi))?,
        Class::Reals(..) => range(lexer).map(|(lo, hi)| Class::Reals(lo, hi))?,
        named => named,
    };
    match class {
        Class::Reals(lo, hi) if !(hi - lo).is_finite() => position.error("this range is too wide"),
        _ => Ok(class),
    }
}

fn place(lexer: &mut Lexer, least: usize) -> Parsed<usize> {
    lexer.word(&format!("a whole number from {least} to {LARGEST}"), |word| {
        word.parse().ok().filter(|number| (least..=LARGEST).contains(number))
    })
}

/// The lexer is at the word `draw`.
pub fn recipe(lexer: &mut Lexer, shape: &[usize]) -> Parsed<Drawn> {
    const KEYS: [&str; 5] = ["seed", "nonzero", "period", "start", "strides"];
    lexer.advance();
    lexer.expect('(')?;
    let mut drawn = Drawn::new(class(lexer)?, 0, shape);
    let mut given = Vec::new();
    while lexer.eat(Token::Mark(',')) && lexer.token != Token::Mark(')') {
        let position = lexer.position;
        let key = choice(lexer, "argument of draw", KEYS.map(|key| (key, key)).into())?;
        if given.contains(&key) {
            return position.error(format!("argument \"{key}\" is given twice"));
        }
        given.push(key);
        lexer.expect('=')?;
        match key {
            "seed" => drawn.seed = lexer.word("a whole number", |word| word.parse().ok())?,
            "nonzero" => drawn.nonzero = lexer.word("true or false", flag)?,
            "period" => drawn.period = place(lexer, 1)?,
            "start" => drawn.start = place(lexer, 0)?,
            _ => drawn.strides = lexer.list(['[', ']'], |lexer| place(lexer, 0))?.into(),
        }
        if drawn.strides.len() != shape.len() {
            return position.error("strides needs one number for each dimension");
        }
    }
    lexer.expect(')').map(|()| drawn)
}
