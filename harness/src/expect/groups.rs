//! Writes the entries that hold several operators. Their examples stand apart, so that the entries can be reviewed.

use std::collections::BTreeMap;

use toml_edit::{Array, InlineTable, Item, Table, TableLike, Value, value};

use super::Known;
use super::write::{example, set_apart};
use crate::case::Signature;
use crate::oracle::Symptom;

pub fn example_key(operator: &Signature, symptom: Symptom, condition: &str) -> String {
    format!("{} {symptom}: {condition}", operator.short_name)
}

/// The operator of each of an entry's conditions, as it is typed. `None` if the entry is no group.
pub fn members(entry: &Table) -> Option<Vec<String>> {
    let lines = entry.get("operators")?.as_table_like()?.iter();
    Some(
        lines
            .flat_map(|(name, item)| vec![name.to_owned(); item.as_array().map_or(1, Array::len)])
            .collect(),
    )
}

/// Takes out the members that are not kept.
pub fn revise(entry: &mut Table, kept: &[Option<Known>]) {
    let members = members(entry).unwrap_or_default();
    let Some(lines) = entry.get_mut("operators").and_then(Item::as_table_like_mut) else { return };
    for (position, name) in members.iter().enumerate().rev().filter(|(at, _)| kept[*at].is_none()) {
        match lines.get_mut(name).and_then(Item::as_array_mut).filter(|list| list.len() > 1) {
            Some(list) => {
                remove_item(list, members[..position].iter().filter(|it| *it == name).count())
            }
            None => remove_line(lines, name),
        }
    }
}

/// The comment after an item is kept as the start of the next.
fn remove_item(list: &mut Array, position: usize) {
    let removed = list.remove(position);
    let before = removed.decor().prefix().and_then(|it| it.as_str()).unwrap_or_default();
    match list.get_mut(position) {
        Some(next) => next.decor_mut().set_prefix(before),
        None => list.set_trailing(before.trim_end_matches([' ', '\t'])),
    }
}

fn remove_line(lines: &mut dyn TableLike, name: &str) {
    let above = |lines: &dyn TableLike, name: &str| {
        let prefix = lines.key(name).and_then(|key| key.leaf_decor().prefix()?.as_str());
        prefix.unwrap_or_default().to_owned()
    };
    let (apart, position) =
        (set_apart(&above(lines, name)), lines.iter().position(|it| it.0 == name));
    lines.remove(name);
    let heir = position
        .and_then(|at| lines.iter().nth(at))
        .or(lines.iter().last())
        .map(|it| it.0.to_owned());
    if let Some(heir) = heir.filter(|_| !apart.is_empty()) {
        let prefix = format!("{apart}\n{}", above(lines, &heir));
        lines
            .key_mut(&heir)
            .into_iter()
            .for_each(|mut key| key.leaf_decor_mut().set_prefix(prefix.as_str()));
    }
}

/// Leaves in `[examples]` only the lines of these, with their shares as they are now.
pub fn revise_examples(examples: &mut Table, kept: &[Option<Known>]) {
    let members =
        kept.iter().flatten().filter_map(|known| Some((known.key.as_deref()?, known.fails)));
    let members: BTreeMap<_, _> = members.collect();
    examples.retain(|key, _| members.contains_key(key));
    for (key, fails) in members.into_iter().filter_map(|(key, fails)| Some((key, fails?))) {
        let line = examples.entry(key).or_insert(value(InlineTable::new()));
        line["fails"] = value(fails.to_string());
    }
}

/// A new entry. Its members have one family of symptoms.
pub fn entry(title: &str, members: &[Known], examples: &mut Table) -> Table {
    let (symptom, mut by_operator) = (members[0].symptom, BTreeMap::<_, Vec<_>>::new());
    for known in members {
        let (condition, mut line) = (known.condition.text(known.operator), InlineTable::new());
        line.extend(known.fails.map(|fails| ("fails", fails.to_string())));
        // JSON's escapes are TOML's too, and keep it on one line.
        let on_one_line =
            |text: String| serde_json::Value::from(text).to_string().parse::<Value>().ok();
        line.extend(example(known).and_then(on_one_line).map(|text| ("example", text)));
        examples.insert(&example_key(known.operator, symptom, &condition), value(line));
        by_operator.entry(known.operator.short_name).or_default().push(condition);
    }
    let mut table = Table::new();
    table["reason"] = value(title);
    table["symptom"] = value(symptom.to_string());
    let lines = by_operator.into_iter().map(|(name, conditions)| match &conditions[..] {
        [only] => (name, value(only)),
        _ => (name, value(Array::from_iter(conditions))),
    });
    let mut lines = Table::from_iter(lines);
    lines.decor_mut().set_prefix("");
    table["operators"] = Item::Table(lines);
    table
}
