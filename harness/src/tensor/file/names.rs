//! From the names of a file's tensors to their positions. A program keeps no names, and a file's
//! order is not its author's intent, so a name that gives no position is refused.

use anyhow::{Result, bail, ensure};

use super::{Named, Positioned};

/// `role` is `input` or `output`. A lone tensor with a name of its own goes to `sole`.
pub fn place(mut named: Named, role: &str, sole: Option<usize>) -> Result<Positioned> {
    named.sort_by(|a, b| a.0.cmp(&b.0));
    let (lone, mut placed) = (sole.filter(|_| named.len() == 1), Positioned::new());
    for (name, tensor) in named {
        let position = match (number(&name, ""), lone) {
            (Some(position), _) | (None, Some(position)) => Some(position),
            _ => ["arr_", role, &format!("{role}_")].iter().find_map(|stem| number(&name, stem)),
        };
        let Some(position) = position else {
            bail!(
                "the key {name:?} is not a position, so it could be any {role}; name the tensors \
                 \"0\", \"1\", ... or \"{role}_0\", \"{role}_1\", ... in the method's order"
            );
        };
        let is_free = placed.insert(position, tensor).is_none();
        ensure!(is_free, "{name:?} and another key both stand for {role} {position}");
    }
    Ok(placed)
}

fn number(name: &str, stem: &str) -> Option<usize> {
    name.strip_prefix(stem).filter(|rest| !rest.starts_with('+'))?.parse().ok()
}
