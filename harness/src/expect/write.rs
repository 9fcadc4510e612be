//! Brings an expectation file up to date with a run. All that a person wrote in it stays.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use toml_edit::{ArrayOfTables, DocumentMut, InlineTable, Item, Table, Value, value};

use super::record::Record;
use super::{Expectations, Known, VERSION, groups, read};
use crate::case::Signature;
use crate::oracle::Symptom;
use crate::support::files;

/// A longer example would bury the file's own words.
const MOST_EXAMPLE_BYTES: usize = 8000;
const EXAMPLES_COMMENT: &str = "\n# From here on there is nothing to review. Each operator of a group is excused while its example fails.\n";
const RECORDED_COMMENT: &str =
    "\n# What the last --update saw of each operator. A later run is compared with it.\n";

/// What an update makes of a file.
#[derive(Debug)]
pub struct Revision {
    /// For each of the file's known failures, what it becomes; `None` if it goes.
    pub kept: Vec<Option<Known>>,
    pub added: Vec<Addition>,
    /// `None` takes an operator's record away.
    pub records: Vec<(&'static Signature, Option<Record>)>,
}

/// The known failures that become one entry.
#[derive(Debug)]
pub struct Addition {
    pub title: String,
    pub members: Vec<Known>,
}

impl Expectations {
    /// Writes the file that these were read from, or a new one.
    pub fn revise(&self, path: &Path, revision: &Revision) -> Result<()> {
        let text = if path.exists() { read::text(path)? } else { format!("version = {VERSION}\n") };
        // Its entries are known by their positions, so another text would lose the wrong ones.
        ensure!(
            self.path.is_none() || text == self.text,
            "{}: it changed during the run, so it is not updated",
            path.display()
        );
        let mut document: DocumentMut = text.parse().with_context(|| path.display().to_string())?;
        if document.get("known").and_then(Item::as_array).is_some_and(|list| !list.is_empty()) {
            bail!(
                "{}: to be updated, each known failure must be under its own [[known]]",
                path.display()
            );
        }
        let mut orphaned = String::new();
        let mut tables = match document.remove("known").map(Item::into_array_of_tables) {
            Some(Ok(tables)) => tables,
            Some(Err(_)) | None => ArrayOfTables::new(),
        };
        let mut examples = take_table(&mut document, "examples", EXAMPLES_COMMENT);
        groups::revise_examples(&mut examples, &revision.kept);
        let mut unplaced = &revision.kept[..];
        for position in (0..tables.len()).rev() {
            let table = tables.get_mut(position).expect("only later ones are removed");
            let (members, kept) = (groups::members(table), unplaced);
            let (earlier, kept) = kept.split_at(kept.len() - members.as_ref().map_or(1, Vec::len));
            unplaced = earlier;
            if kept.is_empty() || kept.iter().any(Option::is_some) {
                if members.is_some() {
                    groups::revise(table, kept);
                } else if let [Some(Known { fails: Some(fails), .. })] = kept {
                    set(table, "fails", fails.to_string().into());
                }
            } else {
                let apart = set_apart(prefix(tables.get(position)));
                tables.remove(position);
                let below = format!("{apart}{}", prefix(tables.get(position)));
                match tables.get_mut(position) {
                    Some(next) => next.decor_mut().set_prefix(below),
                    None => orphaned.insert_str(0, &apart),
                }
            }
        }
        for Addition { title, members } in &revision.added {
            let mut table = match &members[..] {
                [known] => table(known),
                _ => groups::entry(title, members, &mut examples),
            };
            table.decor_mut().set_prefix(std::mem::take(&mut orphaned) + "\n");
            tables.push(table);
        }
        document.insert("known", Item::ArrayOfTables(tables));
        let mut recorded = take_table(&mut document, "recorded", RECORDED_COMMENT);
        for (operator, record) in &revision.records {
            recorded.remove(operator.name);
            match record {
                Some(record) => set(&mut recorded, operator.short_name, line(record).into()),
                None => drop(recorded.remove(operator.short_name)),
            }
        }
        for (name, mut table, position) in
            [("examples", examples, isize::MAX - 1), ("recorded", recorded, isize::MAX)]
        {
            if !table.is_empty() {
                table.sort_values();
                table.set_position(Some(position));
                let above = std::mem::take(&mut orphaned) + prefix(Some(&table));
                table.decor_mut().set_prefix(above);
                document.insert(name, Item::Table(table));
            }
        }
        document.set_trailing(orphaned + document.trailing().as_str().unwrap_or_default());
        let written = document.to_string().replace("\r\n", "\n");
        let written = if text.contains("\r\n") { written.replace('\n', "\r\n") } else { written };
        files::write(path, written.as_bytes())
    }
}

/// A new one gets the comment.
fn take_table(document: &mut DocumentMut, name: &str, comment: &str) -> Table {
    document.remove(name).and_then(|item| item.into_table().ok()).unwrap_or_else(|| {
        let mut table = Table::new();
        table.decor_mut().set_prefix(comment);
        table
    })
}

/// Of the text above something, what a blank line sets apart from it. That is about more than that one thing.
pub(super) fn set_apart(above: &str) -> String {
    let above = above.replace("\r\n", "\n");
    above.rfind("\n\n").map_or("", |end| &above[..=end]).into()
}

/// The comments and blank lines above a table.
fn prefix(table: Option<&Table>) -> &str {
    table.and_then(|table| table.decor().prefix()?.as_str()).unwrap_or_default()
}

/// Keeps the comments around a value that is there already.
fn set(table: &mut Table, key: &str, mut new: Value) {
    if let Some(old) = table.get(key).and_then(Item::as_value) {
        *new.decor_mut() = old.decor().clone();
    }
    table[key] = Item::Value(new);
}

fn line(Record { judged, seed, run, failed }: &Record) -> InlineTable {
    let mut line = InlineTable::new();
    line.insert("judged", judged.to_string().into());
    line.insert("seed", (*seed as i64).into());
    line.extend(run.map(|run| ("run", run.to_string())));
    line.extend(failed.as_ref().map(|failed| ("failed", failed.to_string())));
    line
}

fn table(known: &Known) -> Table {
    let mut table = Table::new();
    table["operator"] = value(known.operator.short_name);
    table["symptom"] = value(known.symptom.to_string());
    table["condition"] = value(known.condition.text(known.operator));
    table["reason"] = value(format!("{:.200}", known.reason));
    if known.is_flaky && known.symptom != Symptom::Flaky {
        table["flaky"] = value(true);
    }
    if let Some(fails) = known.fails {
        table["fails"] = value(fails.to_string());
    }
    if let Some(example) = example(known) {
        table["example"] = value(example);
    }
    table
}

pub(super) fn example(known: &Known) -> Option<String> {
    Some(known.example.as_ref()?.case.fixture("")).filter(|text| text.len() <= MOST_EXAMPLE_BYTES)
}
