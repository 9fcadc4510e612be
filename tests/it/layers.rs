//! Each crate's modules import one another in one direction, and the oracle shares no logic with the kernels.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use rstest::rstest;

use crate::support::repository;

const RUNTIME: &[&[&str]] = &[
    &["error", "sync"],
    &["dtype", "memory", "wire"],
    &["tensor"],
    &["process"],
    &["program"],
    &["compile", "counters", "rpc", "trace"],
    &["kernel"],
    &["method"],
    &["backend"],
    &["backends"],
    &["worker"],
    &["internal", "wasm"],
];

#[test]
fn the_runtime_imports_only_lower_layers() {
    assert_eq!(upward_imports(&repository("runtime/src"), RUNTIME), [""; 0]);
}

#[test]
fn the_harness_imports_only_what_a_case_has_passed_already() {
    let order = "support tensor case bound ops oracle generate format expect backend define check findings run trace report tools";
    let order: Vec<_> = order.split(' ').collect();
    let layers: Vec<_> = order.chunks(1).chain([&["cli", "testing"][..]]).collect();
    assert_eq!(upward_imports(&repository("harness/src"), &layers), [""; 0]);
}

#[test]
fn no_tool_imports_another() {
    let tools = repository("harness/src/tools");
    let files = rust_files(&tools);
    assert!(!files.is_empty());
    for file in files {
        let own = file.strip_prefix(&tools).unwrap().iter().next().unwrap().to_str().unwrap();
        let source = fs::read_to_string(&file).unwrap();
        let mut paths = source.split("crate::tools::").skip(1);
        assert!(paths.all(|path| path.starts_with(own.trim_end_matches(".rs"))), "{file:?}");
    }
}

#[test]
fn the_oracle_takes_only_plain_types_from_the_runtime() {
    const ALLOWED: [&str; 2] =
        ["use opgauge_runtime::MAX_RANK;", "pub use opgauge_runtime::DType;"];
    let patterns = [
        "ops/**/*.rs",
        "bound/*.rs",
        "oracle/forecast.rs",
        "oracle/liberties.rs",
        "tensor/dtype.rs",
        "tensor/float.rs",
    ];
    let files: Vec<_> = patterns
        .iter()
        .flat_map(|pattern| {
            let path = repository("harness/src").join(pattern);
            let found: Vec<_> = glob::glob(path.to_str().unwrap()).unwrap().collect();
            assert!(!found.is_empty(), "no file is like {pattern}");
            found
        })
        .collect();
    assert!(files.len() > 25);
    for file in files.into_iter().map(Result::unwrap) {
        let source = std::fs::read_to_string(&file).unwrap();
        let shipped = source.lines().take_while(|line| *line != "#[cfg(test)]");
        let uses: Vec<_> = shipped
            .filter(|line| line.contains("opgauge_runtime") && !ALLOWED.contains(line))
            .collect();
        assert_eq!(uses, [""; 0], "{}", file.display());
    }
}

/// Describes each path in the crate at `root` that goes against `layers`, and each top-level module
/// that they do not list. A module may name itself and those of earlier layers.
fn upward_imports(root: &Path, layers: &[&[&str]]) -> Vec<String> {
    let level = |module: &str| layers.iter().position(|layer| layer.contains(&module));
    let exported = root_exports(root);
    let mut problems = Vec::new();
    for file in rust_files(root) {
        let name = file.strip_prefix(root).unwrap();
        let stem = name.with_extension("");
        let module: Vec<_> =
            stem.iter().map(|part| part.to_str().unwrap()).filter(|&part| part != "mod").collect();
        let own = module[0];
        if ["lib", "main"].contains(&own) {
            continue;
        }
        let Some(own_level) = level(own) else {
            problems.push(format!("{own} is in no layer"));
            continue;
        };
        for item in root_items(&tokens(&fs::read_to_string(&file).unwrap()), module.len()) {
            let home = exported.get(item).filter(|_| level(item).is_none());
            let home = home.map_or(item, String::as_str);
            if home != own && (item == "*" || level(home).is_some_and(|level| level >= own_level)) {
                problems.push(format!("{} imports {home}", name.display()));
            }
        }
    }
    problems.sort();
    problems.dedup();
    problems
}

fn rust_files(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| rust_files(&entry.unwrap().path())).collect(),
        Err(_) if path.extension() == Some("rs".as_ref()) => vec![path.into()],
        Err(_) => Vec::new(),
    }
}

/// The module that each name imported by `lib.rs` comes from, so that `crate::Name` hides nothing.
fn root_exports(root: &Path) -> HashMap<String, String> {
    let source = fs::read_to_string(root.join("lib.rs")).unwrap();
    let mut homes = HashMap::new();
    for statement in tokens(&source).split(|&token| token == ";") {
        let path = statement.iter().skip_while(|&&token| token != "use").skip(1);
        let path: Vec<_> =
            path.skip_while(|token| ["crate", "self", ":"].contains(token)).collect();
        for (index, name) in path.iter().enumerate().skip(1) {
            let is_last = path.get(index + 1).is_none_or(|next| [",", "}"].contains(next));
            if is_last && name.starts_with(is_word) {
                homes.insert(name.to_string(), path[0].to_string());
            }
        }
    }
    homes
}

/// The items of the crate's root that a file names. `depth` is the length of its module's path.
fn root_items<'a>(tokens: &[&'a str], depth: usize) -> Vec<&'a str> {
    let mut items = Vec::new();
    // For each open brace, whether it began a module.
    let mut scopes = Vec::new();
    for (index, &token) in tokens.iter().enumerate() {
        let before = &tokens[..index];
        match token {
            "{" => scopes.push(matches!(before, [.., "mod", _])),
            "}" => drop(scopes.pop()),
            "crate" | "super" if !before.ends_with(&["super", ":", ":"]) => {
                let inline = scopes.iter().filter(|&&is_module| is_module).count();
                follow(&tokens[index..], depth + inline, &mut items);
            }
            _ => {}
        }
    }
    items
}

/// Follows the path or group at the start of `tokens`, from a module `depth` levels below the root.
fn follow<'a>(tokens: &[&'a str], depth: usize, items: &mut Vec<&'a str>) {
    match tokens {
        ["crate", ":", ":", rest @ ..] => follow(rest, 0, items),
        ["super", ":", ":", rest @ ..] => follow(rest, depth.saturating_sub(1), items),
        ["{", ..] => {
            let mut open = 0;
            for (index, &token) in tokens.iter().enumerate() {
                open += i32::from(token == "{") - i32::from(token == "}");
                match (token, open) {
                    (_, 0) => break,
                    ("{" | ",", 1) => follow(&tokens[index + 1..], depth, items),
                    _ => {}
                }
            }
        }
        [item, ..] if depth == 0 => items.push(item),
        _ => {}
    }
}

fn is_word(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

/// Words and single signs. Line comments, strings and characters are left out.
fn tokens(mut source: &str) -> Vec<&str> {
    let mut tokens = Vec::new();
    while let Some(first) = source.chars().next() {
        let len = ignored_len(source).unwrap_or_else(|| {
            let word = source.find(|next| !is_word(next)).unwrap_or(source.len());
            let len = word.max(first.len_utf8());
            tokens.extend((!first.is_whitespace()).then_some(&source[..len]));
            len
        });
        source = &source[len..];
    }
    tokens
}

/// The length of the comment, string or character that `source` starts with.
fn ignored_len(source: &str) -> Option<usize> {
    let past = |start: usize, end: &str| Some(start + source[start..].find(end)? + end.len());
    if let Some(raw) = source.strip_prefix("r").or(source.strip_prefix("br")) {
        let text = raw.trim_start_matches('#').strip_prefix('"')?;
        let hashes = &raw[..raw.len() - text.len() - 1];
        return past(source.len() - text.len(), &format!("\"{hashes}"));
    }
    let mut characters = source.char_indices();
    match (characters.next()?.1, characters.clone().next()?.1) {
        ('/', '/') => past(2, "\n"),
        ('\'', '\\') => past(3, "'"),
        // Without a closing quote it is a lifetime.
        ('\'', _) => characters.nth(1).filter(|&(_, end)| end == '\'').map(|(at, _)| at + 1),
        ('"', _) => loop {
            match characters.next()? {
                (at, '"') => return Some(at + 1),
                (_, '\\') => drop(characters.next()),
                _ => {}
            }
        },
        _ => None,
    }
}

#[rstest]
#[case("use crate::high::X;", Some("high"))]
#[case("use crate::{low::{A, B},\n high::Y};", Some("high"))]
#[case("use crate::peer;", Some("peer"))]
#[case("use crate::{Exported, low};", Some("high"))]
#[case("use crate::*;", Some("*"))]
#[case("fn f<'a>() { ('\"', '\\'', crate::high::g()); }", Some("high"))]
#[case("use super::super::high::X;", Some("high"))]
#[case("use super::{X, super::high};", Some("high"))]
#[case("mod tests { use super::super::super::high; }", Some("high"))]
#[case("mod tests { use super::super::high; }", None)]
#[case("use super::high; use crate::{low::high, middle::X}; pub(crate) fn f() {}", None)]
#[case("// crate::high\nconst A: [&str; 2] = [\"\\\"crate::high\", r#\"\"crate::high\"#];", None)]
fn an_upward_import_is_seen_in_every_form(#[case] source: &str, #[case] imported: Option<&str>) {
    let folder = tempfile::tempdir().unwrap();
    let root = folder.path();
    fs::create_dir(root.join("middle")).unwrap();
    fs::write(root.join("lib.rs"), "pub use high::{Exported, Other};").unwrap();
    fs::write(root.join("middle/part.rs"), source).unwrap();
    fs::write(root.join("stray.rs"), "").unwrap();

    let import = imported.map(|module| format!("middle/part.rs imports {module}"));
    let expected: Vec<_> = import.into_iter().chain(["stray is in no layer".into()]).collect();
    assert_eq!(upward_imports(root, &[&["low"], &["middle", "peer"], &["high"]]), expected);
}
