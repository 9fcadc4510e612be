//! The report as one HTML page. It fetches nothing, and runs no script but its own, which filters.

use anyhow::Result;
use indicatif::HumanCount;
use serde_json::{Value, json};

use sha2::{Digest, Sha256};

use super::{Entry, Report, Tile};
use crate::ops::Operator;
use crate::oracle::Symptom;
use crate::run::Counts;
use crate::tensor::dtype::ALL;

const SCRIPT: &str = include_str!("filter.js");
/// Shades of failure: up to 5% of the cases, 25%, 75%, and more.
const SHADES: [f64; 3] = [0.05, 0.25, 0.75];

fn cell(title: String, Tile { counts, refused }: Tile, finding: Option<usize>) -> Value {
    // Refusals would drown the wrong answers, so they show only where there are none.
    let grave = counts.fail.saturating_sub(refused);
    let share =
        if grave > 0 { grave } else { refused } as f64 / (counts.pass + counts.fail).max(1) as f64;
    let percent = (share * 100.0).ceil().to_string();
    let (class, text) = match counts {
        _ if counts.total() == 0 => return json!({}),
        Counts { fail: 0, pass: 0, .. } => ("skip".into(), "–".into()),
        Counts { fail: 0, .. } => ("pass".into(), String::new()),
        _ if grave == 0 => ("refused".into(), percent),
        _ => (format!("fail{}", SHADES.iter().filter(|&&shade| share > shade).count()), percent),
    };
    let finding = finding.filter(|_| counts.fail > 0);
    json!({"class": class, "text": text, "title": format!("{title}: {counts}; {refused} refused"), "finding": finding})
}

fn finding(number: usize, entry: &Entry) -> Value {
    let dtypes = entry.parsed_condition().map(|(condition, operator)| {
        let own = Operator::of(operator).dtypes;
        let named = condition.dtypes();
        // A condition that names no dtype holds for all that the operator takes.
        if named == ALL { own } else { named }
    });
    let dtypes: Vec<_> = dtypes.unwrap_or_default().iter().map(|dtype| dtype.name()).collect();
    json!({"number": number, "headline": entry.headline(), "dtypes": dtypes.join(" "), "entry": entry})
}

pub fn page(report: &Report) -> Result<String> {
    let listed = || report.groups.iter().flat_map(|group| group.findings.iter().copied());
    let dtypes: Vec<_> = (ALL.iter().map(|dtype| dtype.name()))
        .filter(|&dtype| report.dtypes.values().any(|row| row.contains_key(dtype)))
        .collect();
    let rows = report.dtypes.iter().map(|(operator, row)| {
        let finding =
            listed().find(|&at| report.findings[at].operator == *operator).map(|at| at + 1);
        let name = operator.split_once("::").map_or(operator.as_str(), |(_, short)| short);
        let cells = dtypes.iter().map(|&dtype| {
            cell(format!("{name} {dtype}"), row.get(dtype).copied().unwrap_or_default(), finding)
        });
        json!({"name": name, "cells": cells.collect::<Vec<_>>()})
    });
    let rows: Vec<_> = rows.collect();
    let mut number = 0;
    let sections = report.groups.chunk_by(|one, other| one.harm == other.harm).map(|alike| {
        let groups = alike.iter().map(|group| {
            number += 1;
            let findings: Vec<_> =
                group.findings.iter().map(|&at| finding(at + 1, &report.findings[at])).collect();
            json!({"number": number, "title": group.title, "findings": findings})
        });
        json!({"title": alike[0].harm.heading(), "groups": groups.collect::<Vec<_>>()})
    });
    let sections: Vec<_> = sections.collect();
    let symptoms = Symptom::NAMED
        .iter()
        .filter(|(_, it)| report.findings.iter().any(|entry| entry.symptom == *it));
    let context = json!({
        "backend": report.backend_version,
        "cases": HumanCount(report.counts.total()).to_string(),
        "counts": report.counts.to_string(),
        "seconds": format!("{:.1}", report.seconds),
        "seed": report.seed,
        "interrupted": report.interrupted,
        "profile": report.profile.to_string(),
        "findings": report.findings.len(),
        "dtypes": dtypes,
        "tables": rows.chunks(rows.len().div_ceil(2).max(12)).collect::<Vec<_>>(),
        "groups": report.groups.len(),
    "sections": sections,
    "symptoms": symptoms.map(|(name, _)| name).collect::<Vec<_>>(),
    "script": SCRIPT,
    "script_digest": data_encoding::BASE64.encode(&Sha256::digest(SCRIPT)),
        "known": report.known,
        "problems": report.blockers(),
    });
    // The name's extension turns escaping on.
    let template = include_str!("page.html");
    Ok(minijinja::Environment::new().render_named_str(
        "page.html",
        template,
        minijinja::value::Serde(context),
    )?)
}
