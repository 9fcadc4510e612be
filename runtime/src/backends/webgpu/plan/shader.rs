//! Writes shaders: a template, the operator's own lines, and what those use of the libraries.

use std::collections::HashSet;

use super::array::Kind;

const COMMON: &str = include_str!("wgsl/common.wgsl");
const EITHER: &str = include_str!("wgsl/either.wgsl");
const WHOLE: [&str; 1] = [include_str!("wgsl/whole.wgsl")];
const REAL: [&str; 2] = [include_str!("wgsl/real.wgsl"), include_str!("wgsl/functions.wgsl")];

/// How a reduction starts, and how it joins `a` and `b`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Fold {
    pub nothing: &'static str,
    pub joined: &'static str,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Shader {
    Convert,
    /// The formula is of the operands `a`, `b` and `c`, whose places are `at.y`, `at.z` and `at.w`.
    Map {
        formula: &'static str,
        gives: Kind,
    },
    Fold(Fold),
    Product,
    Convolution,
    /// A statement that saves the result for the window at `place`.
    Pool(&'static str),
}

impl Shader {
    /// The whole of its WGSL, for operands of this kind.
    pub fn source(self, kind: Kind) -> String {
        let (template, own) = match self {
            Self::Convert => (include_str!("wgsl/convert.wgsl"), String::new()),
            Self::Map { formula, gives } => (include_str!("wgsl/map.wgsl"), apply(formula, gives)),
            Self::Fold(Fold { nothing, joined }) => (
                include_str!("wgsl/fold.wgsl"),
                format!(
                    "fn nothing() -> Value {{ return {nothing}; }}\n\n\
                     fn joined(a: Value, b: Value) -> Value {{ return {joined}; }}"
                ),
            ),
            Self::Product => (include_str!("wgsl/product.wgsl"), String::new()),
            Self::Convolution => (include_str!("wgsl/convolution.wgsl"), String::new()),
            Self::Pool(statement) => (
                include_str!("wgsl/pool.wgsl"),
                format!("fn apply(at: vec4u, place: vec2i) {{ {statement}; }}"),
            ),
        };
        let arithmetic = if kind == Kind::Real { &REAL[..] } else { &WHOLE[..] };
        link(&[&[COMMON, EITHER], arithmetic, &[&own, template]].concat())
    }
}

fn apply(formula: &str, gives: Kind) -> String {
    let operands = [("a", "y"), ("b", "z"), ("c", "w")].into_iter();
    let loads: String = operands
        .filter(|(name, _)| words(formula).any(|word| word == *name))
        .map(|(name, place)| format!("    let {name} = load(at.{place});\n"))
        .collect();
    let save = if gives == Kind::Whole { "save_whole" } else { "save" };
    format!("fn apply(at: vec4u) {{\n{loads}    {save}(at.x, {formula});\n}}")
}

/// The words of some WGSL, without its comments.
fn words(text: &str) -> impl Iterator<Item = &str> {
    let code = text.lines().filter(|line| !line.trim_start().starts_with("//"));
    code.flat_map(|line| line.split(|c: char| !c.is_ascii_alphanumeric() && c != '_'))
        .filter(|word| !word.is_empty())
}

fn declared_name(item: &str) -> Option<&str> {
    const DECLARING: [&str; 7] =
        ["fn", "struct", "const", "alias", "read_write", "uniform", "workgroup"];
    words(item).skip_while(|word| !DECLARING.contains(word)).nth(1)
}

/// Keeps the items that `main` needs. Compiling shaders is most of the cost of a short run.
fn link(files: &[&str]) -> String {
    let items = files.iter().flat_map(|file| file.split("\n\n"));
    let items: Vec<_> = items.filter_map(|item| Some((declared_name(item)?, item))).collect();
    let (mut needed, mut unread) = (HashSet::from(["main"]), vec!["main"]);
    while let Some(name) = unread.pop() {
        if let Some((_, item)) = items.iter().find(|(declared, _)| *declared == name) {
            unread.extend(words(item).filter(|word| needed.insert(word)));
        }
    }
    let kept = items.iter().filter(|(name, _)| needed.contains(name));
    kept.map(|(_, item)| item.trim_end()).collect::<Vec<_>>().join("\n\n")
}
