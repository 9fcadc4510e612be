//! The manual's commands, files and links.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::support::{OPGAUGE, Sandbox, repository};

fn pages() -> Vec<(String, String)> {
    let names = std::fs::read_dir(repository("docs")).unwrap().flatten();
    let names = names.map(|entry| format!("docs/{}", entry.file_name().to_string_lossy()));
    let names = names.filter(|name| name.ends_with(".md")).chain(["README.md".into()]);
    names.map(|name| (name.clone(), std::fs::read_to_string(repository(&name)).unwrap())).collect()
}

fn blocks<'a>(page: &'a str, language: &'a str) -> impl Iterator<Item = &'a str> {
    page.split("```")
        .skip(1)
        .step_by(2)
        .filter_map(move |it| it.strip_prefix(language)?.strip_prefix('\n'))
}

/// Commands with these words need a peer, a device or another build. Their options are checked, and
/// the tests of those run their like.
const ELSEWHERE: [&str; 7] =
    ["executorch", "xnnpack", "rtc", "://", "webgpu", "target/", "opgauge serve"];

/// Commands with these words are meant to find something, and so may exit with 1.
const FINDING: [&str; 5] = ["faulty", "plugin:", "trace diff", "merge", "compare"];

#[rstest::rstest]
fn the_commands_of_a_page_run(
    #[files("docs/*.md")]
    #[exclude("architecture|judging|figures|pytorch-bugs|executorch-findings")]
    #[files("README.md")]
    path: PathBuf,
) {
    let (page, sandbox) = (std::fs::read_to_string(path).unwrap(), Sandbox::new());
    let samples = [
        ("model.pte", "tests/programs/models/convnet/program.pte"),
        ("in.safetensors", "tests/programs/models/convnet/inputs.safetensors"),
        ("inputs.safetensors", "tests/programs/models/convnet/inputs.safetensors"),
        ("kernels.c", "runtime/examples/kernels.c"),
        ("fixtures/examples", "fixtures/examples"),
    ];
    std::fs::create_dir(sandbox.path("fixtures")).unwrap();
    for (name, source) in samples {
        std::os::unix::fs::symlink(repository(source), sandbox.path(name)).unwrap();
    }
    let mut script = String::from("set -x\n");
    for line in blocks(&page, "sh").chain(blocks(&page, "")).flat_map(str::lines) {
        let line = line.split_once("$ ").map_or(line, |(_prompt, command)| command);
        let line =
            line.split(" #").next().unwrap().trim().replace("cargo run --release --", "opgauge");
        if line.starts_with("cd ") {
            script += &format!("{line}\n");
        } else if line.starts_with("opgauge ") && !line.starts_with("opgauge 1") {
            let help = if ELSEWHERE.iter().any(|word| line.contains(word)) { "--help" } else { "" };
            let may_find = FINDING.iter().any(|word| line.contains(word))
                && !line.starts_with("opgauge exec")
                && !line.contains("--expect");
            let or = if may_find { "|| [ $? = 1 ]" } else { "" };
            script += &format!("{line} {help} {or} || exit 2\n");
        }
    }
    let folder = Path::new(OPGAUGE).parent().unwrap().display();
    let output = Command::new("sh")
        .args(["-c", &script])
        .env("PATH", format!("{folder}:{}", std::env::var("PATH").unwrap()))
        .env("OPGAUGE_CACHE", sandbox.path("cache"))
        .current_dir(sandbox.path("."))
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

#[test]
fn the_expectation_file_in_the_manual_is_valid() {
    let (page, sandbox) =
        (std::fs::read_to_string(repository("docs/ci.md")).unwrap(), Sandbox::new());
    sandbox.write("e.toml", blocks(&page, "toml").next().unwrap());
    let ran =
        sandbox.opgauge("run --backend faulty --ops flip --cases 500 --expect e.toml").exits(0);
    assert!(ran.stdout.contains("1 known failure in"));
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    for (name, page) in pages() {
        for link in page.split("](").skip(1).filter_map(|rest| rest.split(')').next()) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() {
                repository(&name)
            } else {
                repository(&name).with_file_name(file)
            };
            assert!(link.starts_with("https:") || target.exists(), "{name}: {link}");
            if !anchor.is_empty() && !link.starts_with("https:") {
                let slug = |line: &str| {
                    line.trim_start_matches(['#', ' '])
                        .to_lowercase()
                        .replace(' ', "-")
                        .replace(['`', ',', '\'', ':'], "")
                };
                let text = std::fs::read_to_string(target).unwrap();
                assert!(
                    text.lines().any(|line| line.starts_with('#') && slug(line) == anchor),
                    "{name}: {link}"
                );
            }
        }
    }
}
