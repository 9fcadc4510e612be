//! The manual's commands, files and links.
//!
//! A page is followed from top to bottom in an empty folder. A block's first line says what it is:
//!
//! - `console`: each `$ command` is run, and must print the lines under it. `...` stands for any
//!   part of a line, or on a line of its own for any lines. A last line `[exit N]` gives the exit
//!   code, which is otherwise 0.
//! - `console peers`: the same, for commands that need what `ci/peers` installs.
//! - `LANGUAGE NAME`: a file that the reader writes.
//! - `sh`: commands that cannot run here. Those of `opgauge` have their options checked.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::support::{OPGAUGE, Sandbox, repository};

/// What the pages call "your model".
const SAMPLES: [(&str, &str); 2] = [
    ("model.pte", "tests/programs/models/convnet/program.pte"),
    ("inputs.safetensors", "tests/programs/models/convnet/inputs.safetensors"),
];

/// A command in an `sh` block must have one of these: it needs a device, a server or another build.
const ELSEWHERE: [&str; 4] = ["opgauge serve", "://", "webgpu", "target/web"];

fn pages() -> Vec<(String, String)> {
    let names = std::fs::read_dir(repository("docs")).unwrap().flatten();
    let names = names.map(|entry| format!("docs/{}", entry.file_name().to_string_lossy()));
    let names = names.filter(|name| name.ends_with(".md")).chain(["README.md".into()]);
    names.map(|name| (name.clone(), std::fs::read_to_string(repository(&name)).unwrap())).collect()
}

/// The first line and the contents of each fenced block.
fn blocks(page: &str) -> impl Iterator<Item = (&str, &str)> {
    page.split("```").skip(1).step_by(2).map(|block| block.split_once('\n').unwrap())
}

/// One command of a `console` block, with what the page says of it.
struct Example<'a> {
    command: &'a str,
    output: Vec<&'a str>,
    code: i32,
}

fn examples(block: &str) -> Vec<Example<'_>> {
    let mut examples: Vec<Example> = Vec::new();
    for line in block.lines() {
        if let Some(command) = line.strip_prefix("$ ") {
            examples.push(Example { command, output: Vec::new(), code: 0 });
            continue;
        }
        let example = examples.last_mut().expect("a console block starts with a command");
        match line.strip_prefix("[exit ").and_then(|rest| rest.strip_suffix(']')) {
            Some(code) => example.code = code.parse().unwrap(),
            None => example.output.push(line),
        }
    }
    examples
}

fn line_matches(shown: &str, printed: &str) -> bool {
    let Some((start, shown)) = shown.split_once("...") else { return shown == printed };
    printed.strip_prefix(start).is_some_and(|rest| {
        (0..=rest.len()).filter_map(|at| rest.get(at..)).any(|rest| line_matches(shown, rest))
    })
}

fn output_matches(shown: &[&str], printed: &[&str]) -> bool {
    match (shown, printed) {
        ([], _) => printed.is_empty(),
        (["...", shown @ ..], _) => {
            (0..=printed.len()).any(|skipped| output_matches(shown, &printed[skipped..]))
        }
        ([first, shown @ ..], [line, printed @ ..]) => {
            line_matches(first, line) && output_matches(shown, printed)
        }
        (_, []) => false,
    }
}

/// A reader at a terminal.
struct Reader {
    sandbox: Sandbox,
    folder: PathBuf,
}

impl Reader {
    fn new() -> Self {
        let sandbox = Sandbox::new();
        for (name, source) in SAMPLES {
            sandbox.write(name, std::fs::read(repository(source)).unwrap());
        }
        Self { folder: sandbox.path("."), sandbox }
    }

    /// Gives the exit code, and stdout and stderr as a terminal would show them.
    fn enter(&self, command: &str) -> (i32, String) {
        let programs = Path::new(OPGAUGE).parent().unwrap().display();
        let output = Command::new("sh")
            .args(["-c", &format!("exec 2>&1\n{command}")])
            .env("PATH", format!("{programs}:{}", std::env::var("PATH").unwrap()))
            .env("OPGAUGE_CACHE", self.sandbox.path("cache"))
            .current_dir(&self.folder)
            .output()
            .unwrap();
        (output.status.code().unwrap(), String::from_utf8(output.stdout).unwrap())
    }

    fn try_example(&mut self, Example { command, output, code }: Example) {
        if let Some(folder) = command.strip_prefix("cd ") {
            return self.folder.push(folder);
        }
        let (actual, printed) = self.enter(command);
        assert!(
            actual == code && output_matches(&output, &Vec::from_iter(printed.lines())),
            "$ {command}\n{printed}[exit {actual}]\n\nbut the page shows\n{}\n[exit {code}]",
            output.join("\n")
        );
    }

    /// Writes the page's files, and runs its blocks of this kind.
    fn follow(mut self, page: &str, kind: &str) {
        for (heading, block) in blocks(page) {
            if heading == kind {
                examples(block).into_iter().for_each(|example| self.try_example(example));
            } else if let Some((language, name)) = heading.split_once(' ') {
                match language {
                    "console" => assert_eq!(name, "peers", "no test would run this block"),
                    _ => std::fs::write(self.folder.join(name), block).unwrap(),
                }
            }
        }
    }
}

#[rstest::rstest]
fn the_commands_of_a_page_do_what_it_shows(
    #[files("docs/*.md")]
    #[files("README.md")]
    path: PathBuf,
) {
    Reader::new().follow(&std::fs::read_to_string(path).unwrap(), "console");
}

#[test]
#[ignore = "needs ExecuTorch and other peers; ci/peers runs it"]
fn peers_do_what_the_pages_show() {
    crate::installed::executorch();
    for (_, page) in pages().iter().filter(|(_, page)| page.contains("```console peers")) {
        Reader::new().follow(page, "console peers");
    }
}

#[test]
fn commands_that_cannot_run_here_have_real_options() {
    let reader = Reader::new();
    for (name, page) in pages() {
        let scripts = blocks(&page).filter(|&(heading, _)| heading == "sh");
        let lines = scripts.flat_map(|(_, block)| block.lines());
        for line in lines.filter(|line| line.starts_with("opgauge ")) {
            let command = line.split(" #").next().unwrap();
            let is_elsewhere = ELSEWHERE.iter().any(|word| command.contains(word));
            assert!(is_elsewhere, "{name}: `{command}` can run, so it belongs in a console block");
            let (code, printed) = reader.enter(&format!("{command} --help"));
            assert_eq!(code, 0, "{name}: {command}\n{printed}");
        }
    }
}

#[rstest::rstest]
#[case("a\nb", "a\nb", true)]
#[case("a", "a\nb", false)]
#[case("a\nb", "a", false)]
#[case("in ... s", "in 0.3 s", true)]
#[case("in ... s", "in 0.3 s, or more", false)]
#[case("a...c", "a\nb\nc", false)]
#[case("a\n...\nc", "a\nb\nb\nc", true)]
#[case("a\n...\nc", "a\nc", true)]
#[case("...\nc", "c\nd", false)]
fn only_dots_leave_output_out(#[case] shown: &str, #[case] printed: &str, #[case] is_match: bool) {
    let [shown, printed] = [shown, printed].map(|text| Vec::from_iter(text.lines()));
    assert_eq!(output_matches(&shown, &printed), is_match);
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
                        .replace(['`', ',', '\'', ':', '.'], "")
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
