//! The manual's commands, files and links.

use crate::support::{Sandbox, repository};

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
