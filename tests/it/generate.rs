//! `opgauge gen`.

use crate::support::{Sandbox, count};

#[test]
fn folders_hold_programs_that_give_their_recorded_answers() {
    let sandbox = Sandbox::new();
    sandbox.opgauge("gen --out cases --cases 2140").exits(0);
    let folders = sandbox.list("cases");
    assert_eq!(folders.len(), 2140);
    let with_answer = folders
        .iter()
        .filter(|folder| sandbox.path(&format!("cases/{folder}/expected.safetensors")).exists())
        .count();
    assert!(with_answer * 100 >= 2140 * 80, "{with_answer}");
    folders.iter().for_each(|folder| {
        std::fs::remove_file(sandbox.path(&format!("cases/{folder}/fixture.case"))).unwrap()
    });
    sandbox.opgauge("check cases --json check.json").exits(0);
    assert_eq!(count(&sandbox.json("check.json"), "pass"), with_answer as u64);
}

#[test]
fn the_seed_alone_decides_the_cases() {
    let sandbox = Sandbox::new();
    let programs = [("a", 7), ("b", 7), ("c", 8)].map(|(out, seed)| {
        sandbox.opgauge(&format!("gen --out {out} --ops conv* --cases 20 --seed {seed}")).exits(0);
        sandbox
            .list(out)
            .iter()
            .map(|case| std::fs::read(sandbox.path(&format!("{out}/{case}/program.pte"))).unwrap())
            .collect::<Vec<_>>()
    });
    assert!(programs[0] == programs[1] && programs[0] != programs[2]);
}
