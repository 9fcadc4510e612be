//! The keys and values of a TOML file, with errors that give its name and a line.

use std::ops::{Range, RangeInclusive};
use std::path::Path;

use anyhow::{Result, anyhow};
use toml_edit::{Item, TableLike};

use crate::support::text::suggestion;

pub struct Source<'a> {
    pub path: &'a Path,
    /// The offset of each line break.
    pub breaks: Vec<usize>,
}

impl Source<'_> {
    pub fn line(&self, span: Option<Range<usize>>) -> usize {
        1 + self.breaks.partition_point(|&at| at < span.as_ref().map_or(0, |span| span.start))
    }

    pub fn error(&self, span: Option<Range<usize>>, why: impl std::fmt::Display) -> anyhow::Error {
        anyhow!("{}:{}: {why}", self.path.display(), self.line(span))
    }
}

/// A key and its value.
pub struct Field<'a> {
    pub source: &'a Source<'a>,
    pub name: &'a str,
    pub item: &'a Item,
    pub at: Option<Range<usize>>,
}

/// One table of a list of them.
pub struct Entry<'a> {
    pub source: &'a Source<'a>,
    table: &'a dyn TableLike,
    pub at: Option<Range<usize>>,
}

impl<'a> Entry<'a> {
    pub fn fields(&self, allowed: &[&'a str]) -> Result<Vec<Field<'a>>> {
        let fields = self.table.iter().map(|(typed, item)| {
            let at = self.table.key(typed).and_then(|key| key.span());
            match allowed.iter().find(|name| **name == typed.replace('-', "_")) {
                Some(name) => Ok(Field { source: self.source, name, item, at }),
                None => Err(self.source.error(at, unknown("key", typed, allowed.iter().copied()))),
            }
        });
        fields.collect()
    }
}

impl<'a> Field<'a> {
    pub fn wants(&self, what: &str) -> anyhow::Error {
        self.source.error(self.at.clone(), format!("{} must be {what}", self.name))
    }

    pub fn fields(&self, allowed: &[&'a str]) -> Result<Vec<Field<'a>>> {
        let table = self.item.as_table_like().ok_or_else(|| self.wants("a table"))?;
        Entry { source: self.source, table, at: None }.fields(allowed)
    }

    /// Those of a table whose keys are the user's own.
    pub fn items(&self) -> Result<Vec<Field<'a>>> {
        let table = self.item.as_table_like().ok_or_else(|| self.wants("a table"))?;
        let at = |name| table.key(name).and_then(|key| key.span());
        Ok(table
            .iter()
            .map(|(name, item)| Field { source: self.source, name, item, at: at(name) })
            .collect())
    }

    pub fn entries(&self) -> Result<Vec<Entry<'a>>> {
        let entry = |table: &'a dyn TableLike, at| Entry { source: self.source, table, at };
        let entries = match self.item.as_array_of_tables() {
            Some(tables) => Some(tables.iter().map(|table| entry(table, table.span())).collect()),
            None => self.item.as_array().and_then(|values| {
                values.iter().map(|it| Some(entry(it.as_inline_table()?, it.span()))).collect()
            }),
        };
        entries.ok_or_else(|| self.wants(&format!("tables, each under [[{}]]", self.name)))
    }

    pub fn flag(&self) -> Result<bool> {
        self.item.as_bool().ok_or_else(|| self.wants("true or false"))
    }

    pub fn number(&self, most: f64) -> Result<f64> {
        let number = self.item.as_float().or(self.item.as_integer().map(|whole| whole as f64));
        number
            .filter(|number| (0.0..=most).contains(number))
            .ok_or_else(|| self.wants(&format!("a number from 0 to {most}")))
    }

    pub fn whole(&self, range: RangeInclusive<i64>) -> Result<i64> {
        let is_whole = |number: &f64| number.fract() == 0.0;
        let number =
            self.item.as_integer().or(self.item.as_float().filter(is_whole).map(|it| it as i64));
        let most = Some(range.end()).filter(|&&most| most < i64::MAX);
        let end = most.map_or(" up".into(), |most| format!(" to {most}"));
        number
            .filter(|number| range.contains(number))
            .ok_or_else(|| self.wants(&format!("a whole number from {}{end}", range.start())))
    }

    pub fn text<T>(&self, read: impl Fn(&str) -> Result<T, String>) -> Result<T> {
        let text = self.item.as_str().ok_or_else(|| self.wants("text in quotes"))?;
        read(text.trim()).map_err(|why| self.source.error(self.at.clone(), why))
    }

    /// One text stands for a list of one.
    pub fn list<T>(&self, read: impl Fn(&str) -> Result<T, String>) -> Result<Vec<T>> {
        let Some(values) = self.item.as_array() else { return Ok(vec![self.text(read)?]) };
        let items = values.iter().map(|value| {
            let text = value.as_str().ok_or_else(|| self.wants("a list of texts in quotes"))?;
            read(text.trim()).map_err(|why| self.source.error(value.span(), why))
        });
        items.collect()
    }
}

pub fn unknown<'a>(
    what: &str,
    typed: &str,
    names: impl Iterator<Item = &'a str> + Clone,
) -> String {
    match suggestion(typed, names.clone()) {
        hint if hint.is_empty() => {
            format!("unknown {what} {typed:?}; expected {}", names.collect::<Vec<_>>().join(", "))
        }
        hint => format!("unknown {what} {typed:?}{hint}"),
    }
}

pub fn one_of<T: Copy>(what: &str, typed: &str, choices: &[(&str, T)]) -> Result<T, String> {
    let plain = typed.to_ascii_lowercase().replace(['-', ' '], "_");
    let found = choices.iter().find(|(name, _)| *name == plain).map(|(_, choice)| *choice);
    found.ok_or_else(|| unknown(what, typed, choices.iter().map(|(name, _)| *name)))
}

pub fn named<'a, 'b>(fields: &'b [Field<'a>], name: &str) -> Option<&'b Field<'a>> {
    fields.iter().find(|field| field.name == name)
}
