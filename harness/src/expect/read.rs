//! Reads an expectation file. Each error starts with the file's name and a line.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::Range;
use std::path::Path;

use anyhow::Result;
use toml_edit::Document;

use super::fields::{Entry, Field, Source, named, one_of, unknown};
use super::record::Record;
use super::{Expectations, Known, MAX_FILE_BYTES, Scope, VERSION, example_key};
use crate::bound::{Numerics, Precision};
use crate::case::{Set, Signature};
use crate::ops::{Operator, Operators};
use crate::oracle::traits::TraitSet;
use crate::oracle::{Symptom, condition, fixture};
use crate::support::files;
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

fn dtype(name: &str) -> Result<dtype::DType, String> {
    dtype::parse(name).ok_or_else(|| unknown("dtype", name, ALL.iter().map(|it| it.name())))
}

fn scope(table: &Field) -> Result<Scope> {
    let (mut scope, mut excepted, mut spelt) = (Scope::default(), Vec::new(), Vec::new());
    let operators = |field: &Field| field.list(Operators::matching).map(|lists| lists.concat());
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
                    false => Operators::matching(glob),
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
            "finite_only" => profile.finite_only = field.flag()?,
            other => unreachable!("{other} is listed and not read"),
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
