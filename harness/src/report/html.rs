//! The report as one HTML page. It has no script and fetches nothing.

use anyhow::Result;
use indicatif::HumanCount;
use serde_json::{Value, json};

use super::{Report, Tile};
use crate::run::Counts;
use crate::tensor::dtype::ALL;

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

pub fn page(report: &Report) -> Result<String> {
    let mut number = 0;
    let groups: Vec<_> = report.groups().collect();
    let listed = || groups.iter().flat_map(|(_, entries)| entries);
    let dtypes: Vec<_> = (ALL.iter().map(|dtype| dtype.name()))
        .filter(|&dtype| report.dtypes.values().any(|row| row.contains_key(dtype)))
        .collect();
    let rows = report.dtypes.iter().map(|(operator, row)| {
        let finding = listed().position(|entry| entry.operator == *operator).map(|at| at + 1);
        let name = operator.split_once("::").map_or(operator.as_str(), |(_, short)| short);
        let cells = dtypes.iter().map(|&dtype| {
            cell(format!("{name} {dtype}"), row.get(dtype).copied().unwrap_or_default(), finding)
        });
        json!({"name": name, "cells": cells.collect::<Vec<_>>()})
    });
    let rows: Vec<_> = rows.collect();
    let sections = groups.iter().map(|(title, entries)| {
        let entries = entries.iter().map(|entry| {
            number += 1;
            json!({"number": number, "headline": entry.headline(), "entry": entry})
        });
        json!({"title": title, "findings": entries.collect::<Vec<_>>()})
    });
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
        "tables": rows.chunks(rows.len().div_ceil(3).max(12)).collect::<Vec<_>>(),
        "sections": sections.collect::<Vec<_>>(),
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
