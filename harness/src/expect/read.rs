//! Reads an expectation file. Each error starts with the file's name and a line.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::{Range, RangeInclusive};
use std::path::Path;

use anyhow::{Result, anyhow};
use toml_edit::{Document, Item, TableLike};

use super::record::Record;
use super::{Expectations, Known, MAX_FILE_BYTES, Scope, VERSION, example_key};
use crate::bound::{Numerics, Precision};
use crate::case::{Set, Signature};
use crate::generate::Suite;
use crate::ops::{Operator, Operators};
use crate::oracle::traits::TraitSet;
use crate::oracle::{Symptom, condition, fixture};
use crate::support::files;
use crate::support::text::suggestion;
use crate::tensor::Layout;
use crate::tensor::dtype::{self, ALL, DTypes};

/// Beyond this a budget says that nothing is checked.
const MOST_ULPS: f64 = 1e6;
/// With more, half of all results would be undecided.
const MOST_ABSOLUTE_ERROR: f64 = 0.1;

/// In bytes.
const MOST_PADDING: i64 = 1 << 20;

/// The file's text, without a byte-order mark.
pub fn text(path: &Path) -> Result<String> {
    Ok(files::read_text(path, MAX_FILE_BYTES)?.trim_start_matches('\u{feff}').into())
}

impl Expectations {
    /// The file's profile starts from the backend's own, `numerics`.
    pub fn read(path: &Path, numerics: Numerics) -> Result<Self> {
        Self::parse(&text(path)?, path, numerics)
    }

    pub(super) fn parse(text: &str, path: &Path, numerics: Numerics) -> Result<Self> {
        let breaks = text.match_indices('\n').map(|(at, _)| at).collect();
        let source = Source { path, breaks };
        let document = Document::parse(text)
            .map_err(|error| source.error(error.span(), error.message().trim_end()))?;
        let mut read =
            Self { path: Some(path.into()), text: text.into(), ..Self::starting_from(numerics) };
        let root = Field { source: &source, name: "the file", item: document.as_item(), at: None };
        if let Some(version) = document.get("version").filter(|it| it.as_integer() != Some(VERSION))
        {
            let why = format!("this opgauge reads version {VERSION} of the format");
            return Err(source.error(version.span(), why));
        }
        let parts =
            root.fields(&["version", "scope", "profile", "known", "examples", "recorded"])?;
        for field in &parts {
            match field.name {
                "scope" => read.scope = scope(field)?,
                "profile" => read.profile = profile(field, read.profile)?,
                "known" => {
                    for entry in field.entries()? {
                        read.known.extend(known(&entry)?);
                    }
                }
                "recorded" => read.recorded = recorded(field)?,
                _ => {}
            }
        }
        let examples = named(&parts, "examples").map(Field::items).transpose()?;
        attach(&examples.unwrap_or_default(), &mut read.known)?;
        Ok(read)
    }
}

struct Source<'a> {
    path: &'a Path,
    /// The offset of each line break.
    breaks: Vec<usize>,
}

impl Source<'_> {
    fn line(&self, span: Option<Range<usize>>) -> usize {
        1 + self.breaks.partition_point(|&at| at < span.as_ref().map_or(0, |span| span.start))
    }

    fn error(&self, span: Option<Range<usize>>, why: impl std::fmt::Display) -> anyhow::Error {
        anyhow!("{}:{}: {why}", self.path.display(), self.line(span))
    }
}

/// A key and its value.
struct Field<'a> {
    source: &'a Source<'a>,
    name: &'a str,
    item: &'a Item,
    at: Option<Range<usize>>,
}

/// One table of a list of them.
struct Entry<'a> {
    source: &'a Source<'a>,
    table: &'a dyn TableLike,
    at: Option<Range<usize>>,
}

impl<'a> Entry<'a> {
    fn fields(&self, allowed: &[&'a str]) -> Result<Vec<Field<'a>>> {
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
    fn wants(&self, what: &str) -> anyhow::Error {
        self.source.error(self.at.clone(), format!("{} must be {what}", self.name))
    }

    fn fields(&self, allowed: &[&'a str]) -> Result<Vec<Field<'a>>> {
        let table = self.item.as_table_like().ok_or_else(|| self.wants("a table"))?;
        Entry { source: self.source, table, at: None }.fields(allowed)
    }

    /// Those of a table whose keys are the user's own.
    fn items(&self) -> Result<Vec<Field<'a>>> {
        let table = self.item.as_table_like().ok_or_else(|| self.wants("a table"))?;
        let at = |name| table.key(name).and_then(|key| key.span());
        Ok(table
            .iter()
            .map(|(name, item)| Field { source: self.source, name, item, at: at(name) })
            .collect())
    }

    fn entries(&self) -> Result<Vec<Entry<'a>>> {
        let entry = |table: &'a dyn TableLike, at| Entry { source: self.source, table, at };
        let entries = match self.item.as_array_of_tables() {
            Some(tables) => Some(tables.iter().map(|table| entry(table, table.span())).collect()),
            None => self.item.as_array().and_then(|values| {
                values.iter().map(|it| Some(entry(it.as_inline_table()?, it.span()))).collect()
            }),
        };
        entries.ok_or_else(|| self.wants(&format!("tables, each under [[{}]]", self.name)))
    }

    fn flag(&self) -> Result<bool> {
        self.item.as_bool().ok_or_else(|| self.wants("true or false"))
    }

    fn number(&self, most: f64) -> Result<f64> {
        let number = self.item.as_float().or(self.item.as_integer().map(|whole| whole as f64));
        number
            .filter(|number| (0.0..=most).contains(number))
            .ok_or_else(|| self.wants(&format!("a number from 0 to {most}")))
    }

    fn whole(&self, range: RangeInclusive<i64>) -> Result<i64> {
        let is_whole = |number: &f64| number.fract() == 0.0;
        let number =
            self.item.as_integer().or(self.item.as_float().filter(is_whole).map(|it| it as i64));
        let most = Some(range.end()).filter(|&&most| most < i64::MAX);
        let end = most.map_or(" up".into(), |most| format!(" to {most}"));
        number
            .filter(|number| range.contains(number))
            .ok_or_else(|| self.wants(&format!("a whole number from {}{end}", range.start())))
    }

    fn text<T>(&self, read: impl Fn(&str) -> Result<T, String>) -> Result<T> {
        let text = self.item.as_str().ok_or_else(|| self.wants("text in quotes"))?;
        read(text.trim()).map_err(|why| self.source.error(self.at.clone(), why))
    }

    /// One text stands for a list of one.
    fn list<T>(&self, read: impl Fn(&str) -> Result<T, String>) -> Result<Vec<T>> {
        let Some(values) = self.item.as_array() else { return Ok(vec![self.text(read)?]) };
        let items = values.iter().map(|value| {
            let text = value.as_str().ok_or_else(|| self.wants("a list of texts in quotes"))?;
            read(text.trim()).map_err(|why| self.source.error(value.span(), why))
        });
        items.collect()
    }
}

fn unknown<'a>(what: &str, typed: &str, names: impl Iterator<Item = &'a str> + Clone) -> String {
    match suggestion(typed, names.clone()) {
        hint if hint.is_empty() => {
            format!("unknown {what} {typed:?}; expected {}", names.collect::<Vec<_>>().join(", "))
        }
        hint => format!("unknown {what} {typed:?}{hint}"),
    }
}

fn one_of<T: Copy>(what: &str, typed: &str, choices: &[(&str, T)]) -> Result<T, String> {
    let plain = typed.to_ascii_lowercase().replace(['-', ' '], "_");
    let found = choices.iter().find(|(name, _)| *name == plain).map(|(_, choice)| *choice);
    found.ok_or_else(|| unknown(what, typed, choices.iter().map(|(name, _)| *name)))
}

fn dtype(name: &str) -> Result<dtype::DType, String> {
    dtype::parse(name).ok_or_else(|| unknown("dtype", name, ALL.iter().map(|it| it.name())))
}

fn scope(table: &Field) -> Result<Scope> {
    let (mut scope, mut excepted, mut spelt) = (Scope::default(), Vec::new(), Vec::new());
    let operators = |field: &Field| field.list(Suite::matching).map(|lists| lists.concat());
    let keys = [
        "operators",
        "except",
        "dtypes",
        "layouts",
        "max_rank",
        "max_elements",
        "padding",
        "without",
    ];
    for field in table.fields(&keys)? {
        match field.name {
            "operators" => {
                let chosen = scope.operators.insert(vec![false; Operators::table().len()]);
                operators(&field)?.iter().for_each(|operator| chosen[operator.index] = true);
                let spelt_out = |glob: &str| match glob.contains(['*', '?', '[']) {
                    true => Ok(Vec::new()),
                    false => Suite::matching(glob),
                };
                spelt = field.list(spelt_out)?.concat();
            }
            "except" => excepted = operators(&field)?,
            "dtypes" => scope.dtypes = Some(DTypes::of(&field.list(dtype)?)),
            "layouts" => {
                let layout = |name: &str| one_of("layout", name, &Layout::NAMED);
                scope.layouts = Some(field.list(layout)?);
            }
            "max_rank" => scope.max_rank = Some(field.number(255.0)? as usize),
            "max_elements" => scope.max_elements = Some(field.whole(1..=i64::MAX)? as usize),
            "padding" => scope.padding = Some(field.whole(0..=MOST_PADDING)? as u32),
            _ => {
                let traits = |text: &str| match condition::traits(text, None)? {
                    TraitSet::NONE => Err("an item of without names no trait".into()),
                    traits => Ok((traits, text.to_owned())),
                };
                scope.without = field.list(traits)?;
            }
        }
    }
    // A wildcard also matches operators that take none of the scope's dtypes.
    let is_meant = |operator: &&Signature| {
        let own = Operator::of(operator).dtypes;
        spelt.contains(operator) || scope.dtypes.is_none_or(|dtypes| own.without(dtypes) != own)
    };
    let matched = Operators::table().iter().filter(|operator| {
        scope.operators.as_ref().is_some_and(|chosen| chosen[operator.index])
            && !excepted.contains(operator)
    });
    scope.named = matched.filter(is_meant).collect();
    scope.beyond_default = scope
        .named
        .iter()
        .copied()
        .filter(|it| it.set != Set::Portable && spelt.contains(it))
        .collect();
    for operator in excepted {
        scope.operators.get_or_insert(vec![true; Operators::table().len()])[operator.index] = false;
    }
    Ok(scope)
}

fn profile(table: &Field, mut profile: Numerics) -> Result<Numerics> {
    let keys = [
        "function_ulps",
        "function_absolute_error",
        "division_ulps",
        "precision",
        "narrow_sums",
        "inexact_sums",
        "transformed_convolution",
        "flush_to_zero",
        "any_zero_sign",
        "finite_only",
        "wgsl_functions",
        "integer_bias",
        "multiplier_bits",
        "double_rounding",
        "scales_by_row",
        "bf16_scales",
        "narrow_64_bits",
        "onnx_rules",
    ];
    let precision = |name: &str| {
        let choices = [("f32", Precision::F32), ("f16", Precision::F16), ("bf16", Precision::BF16)];
        one_of("precision", dtype::parse(name).map_or(name, |dtype| dtype.name()), &choices)
    };
    for field in table.fields(&keys)? {
        match field.name {
            "function_ulps" => profile.function_ulps = field.number(MOST_ULPS)?,
            "function_absolute_error" => {
                profile.function_absolute_error = field.number(MOST_ABSOLUTE_ERROR)?
            }
            "transformed_convolution" => profile.transformed_convolution = field.flag()?,
            "division_ulps" => profile.division_ulps = field.number(MOST_ULPS)?,
            "precision" => profile.precision = field.text(precision)?,
            "narrow_sums" => profile.narrow_sums = field.flag()?,
            "inexact_sums" => profile.inexact_sums = field.flag()?,
            "flush_to_zero" => profile.flush_to_zero = field.flag()?,
            "any_zero_sign" => profile.any_zero_sign = field.flag()?,
            "wgsl_functions" => profile.wgsl_functions = field.flag()?,
            "integer_bias" => profile.integer_bias = field.flag()?,
            "multiplier_bits" => profile.multiplier_bits = Some(field.whole(8..=64)? as u8),
            "double_rounding" => profile.double_rounding = field.flag()?,
            "scales_by_row" => profile.scales_by_row = field.flag()?,
            "bf16_scales" => profile.bf16_scales = field.flag()?,
            "narrow_64_bits" => profile.narrow_64_bits = field.flag()?,
            "onnx_rules" => profile.onnx_rules = field.flag()?,
            _ => profile.finite_only = field.flag()?,
        }
    }
    Ok(profile)
}

/// One for each operator and condition, in the order of the file.
fn known(entry: &Entry) -> Result<Vec<Known>> {
    let keys =
        ["operator", "operators", "symptom", "condition", "reason", "flaky", "fails", "example"];
    let fields = entry.fields(&keys)?;
    let required = |name| {
        let why = format!("this known failure has no {name}");
        named(&fields, name).ok_or_else(|| entry.source.error(entry.at.clone(), why))
    };
    let group = named(&fields, "operators");
    let alone = group.is_none().then(|| required("operator")?.text(operator)).transpose()?;
    let symptom = required("symptom")?.text(|name| one_of("symptom", name, &Symptom::NAMED))?;
    let member = |operator, condition, key, at: &Option<Range<usize>>| {
        anyhow::Ok(Known {
            operator,
            symptom,
            condition,
            reason: required("reason")?.text(|text| Ok(text.to_owned()))?,
            is_flaky: symptom == Symptom::Flaky
                || named(&fields, "flaky").map(Field::flag).transpose()? == Some(true),
            example: None,
            fails: None,
            key,
            line: entry.source.line(at.clone()),
        })
    };
    if let Some(operator) = alone {
        let condition = required("condition")?.text(|text| condition::parse(text, operator))?;
        let mut known = member(operator, condition, None, &entry.at)?;
        return read_example(&fields, &mut known).map(|()| vec![known]);
    }
    if let Some(field) =
        ["operator", "condition", "fails", "example"].iter().find_map(|it| named(&fields, it))
    {
        return Err(field.wants("left out beside operators, which has a condition for each"));
    }
    let group = required("operators")?;
    let lines = group
        .items()
        .map_err(|_| group.wants(r#"a table of conditions, such as { "add.out" = "f32: NaN" }"#))?;
    let mut members = Vec::new();
    for line in lines {
        if line.item.is_table_like() {
            return Err(entry
                .source
                .error(line.at, "an operator's name that has a dot must be in quotes"));
        }
        let operator =
            operator(line.name).map_err(|why| entry.source.error(line.at.clone(), why))?;
        let read = |text: &str| {
            Ok((condition::parse(text, operator)?, example_key(operator, symptom, text)))
        };
        for (condition, key) in line.list(read)? {
            members.push(member(operator, condition, Some(key), &line.at)?);
        }
    }
    Ok(members)
}

fn read_example(fields: &[Field], known: &mut Known) -> Result<()> {
    let example = |text: &str| {
        fixture::from_text(text).map_err(|error| format!("in the example, at {error}"))
    };
    known.example = named(fields, "example").map(|field| field.text(example)).transpose()?;
    known.fails = named(fields, "fails").map(|field| field.text(str::parse)).transpose()?;
    Ok(())
}

/// Gives the members of groups their lines of `[examples]`. One that was edited takes a line of its operator that no other has.
fn attach(examples: &[Field], all: &mut [Known]) -> Result<()> {
    let by_key: HashMap<_, _> = examples.iter().map(|line| (line.name, line)).collect();
    let used: HashSet<_> = all.iter().filter_map(|known| known.key.clone()).collect();
    let mut spare: Vec<_> = examples.iter().filter(|line| !used.contains(line.name)).collect();
    for known in all {
        let Some(key) = &known.key else { continue };
        let is_own = |line: &&Field| line.name.split(' ').next() == Some(known.operator.short_name);
        let edited = || spare.iter().position(is_own).map(|at| spare.remove(at));
        if let Some(line) = by_key.get(&**key).copied().or_else(edited) {
            known.key = Some(line.name.into());
            read_example(&line.fields(&["fails", "example"])?, known)?;
        }
    }
    Ok(())
}

fn named<'a, 'b>(fields: &'b [Field<'a>], name: &str) -> Option<&'b Field<'a>> {
    fields.iter().find(|field| field.name == name)
}

fn operator(name: &str) -> Result<&'static Signature, String> {
    Operators::table().find(name).map_err(|hint| format!("unknown operator {name:?}{hint}"))
}

fn recorded(table: &Field) -> Result<BTreeMap<&'static str, Record>> {
    let lines = table.item.as_table_like().ok_or_else(|| table.wants("a table"))?;
    let records = lines.iter().map(|(name, item)| {
        let line = Field { source: table.source, name, item, at: item.span() };
        let operator = operator(name).map_err(|why| table.source.error(item.span(), why))?;
        let mut record = Record::default();
        for field in line.fields(&["judged", "seed", "run", "failed"])? {
            match field.name {
                "judged" => record.judged = field.text(str::parse)?,
                "run" => record.run = Some(field.text(str::parse)?),
                "failed" => record.failed = Some(field.text(str::parse)?),
                // TOML's integers are signed.
                _ => {
                    record.seed =
                        field.item.as_integer().ok_or_else(|| field.wants("a number"))? as u64
                }
            }
        }
        Ok((operator.name, record))
    });
    records.collect()
}
