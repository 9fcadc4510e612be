//! The oracle shares no logic with the kernels.

use crate::support::repository;

#[test]
fn the_oracle_takes_only_plain_types_from_the_runtime() {
    const ALLOWED: [&str; 2] =
        ["use opgauge_runtime::MAX_RANK;", "pub use opgauge_runtime::DType;"];
    let patterns =
        ["ops/*.rs", "bound/*.rs", "oracle/forecast.rs", "tensor/dtype.rs", "tensor/float.rs"];
    let files: Vec<_> = patterns
        .iter()
        .flat_map(|pattern| {
            glob::glob(repository("harness/src").join(pattern).to_str().unwrap()).unwrap()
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
