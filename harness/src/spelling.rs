//! Suggestions for mistyped names.

/// `; did you mean "x"?` for the known name nearest to `typed`, or nothing if none is near.
pub fn suggestion<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    // Anything longer is no slip of the finger, and would be slow to compare.
    const LONGEST: usize = 100;
    let near = |name: &'a str| {
        let distance = strsim::damerau_levenshtein(typed, name);
        let lacks_overload = name.strip_prefix(typed).is_some_and(|rest| rest.starts_with('.'));
        (lacks_overload || distance <= name.len().div_ceil(3)).then_some((
            !lacks_overload,
            distance,
            name,
        ))
    };
    let nearest = known.into_iter().take_while(|_| typed.len() <= LONGEST).filter_map(near).min();
    nearest.map(|(_, _, name)| format!("; did you mean \"{name}\"?")).unwrap_or_default()
}
