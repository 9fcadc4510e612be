//! What the tests do with other processes.

use std::os::unix::fs::MetadataExt;
use std::process::Command;
use std::time::Duration;

use rustix::process::{Pid, test_kill_process};

use crate::installed;
use crate::support::Sandbox;

/// The trimmed stdout of a command that must succeed.
#[track_caller]
pub fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim().into()
}

/// Headless Chromium, with its profile in the sandbox.
pub fn browser(sandbox: &Sandbox) -> Command {
    let flags = "--headless --disable-quic --no-first-run --disable-sync \
                 --disable-background-networking --disable-component-update";
    let is_root = std::fs::metadata(sandbox.path(".")).unwrap().uid() == 0;
    let mut browser = Command::new(installed::chromium());
    browser.args(flags.split(' ')).args(is_root.then_some("--no-sandbox"));
    browser.arg(format!("--user-data-dir={}", sandbox.path("browser").display()));
    browser
}

/// A page as the browser has it once its scripts have run.
pub fn rendered(sandbox: &Sandbox, page: &str) -> String {
    output_of(browser(sandbox).args(["--disable-gpu", "--dump-dom"]).arg(sandbox.path(page)))
}

/// Polls until `probe` gives something. The limit is only there to end a test that has failed.
#[track_caller]
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let mut tries = (0..24_000).inspect(|_| std::thread::sleep(Duration::from_millis(5)));
    let Some(found) = tries.find_map(|_| probe()) else { panic!("gave up waiting until {what}") };
    found
}

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()))
}

pub fn children(process: impl std::fmt::Display) -> Vec<String> {
    let lists = glob::glob(&format!("/proc/{process}/task/*/children")).unwrap();
    let lists: Vec<_> = lists.filter_map(|path| std::fs::read_to_string(path.ok()?).ok()).collect();
    lists.iter().flat_map(|list| list.split_whitespace()).map(str::to_owned).collect()
}

/// A zombie that the system has yet to reap counts as gone.
pub fn is_gone(process: &str) -> bool {
    let id = Pid::from_raw(process.trim().parse().unwrap()).unwrap();
    let stat = std::fs::read_to_string(format!("/proc/{id}/stat"));
    test_kill_process(id).is_err() || stat.is_ok_and(|stat| stat.contains(") Z "))
}

pub fn bytes_written(process: &str) -> u64 {
    let io = std::fs::read_to_string(format!("/proc/{process}/io")).unwrap_or_default();
    io.lines().find_map(|line| line.strip_prefix("wchar: ")?.parse().ok()).unwrap_or(0)
}

pub fn signal(name: &str, process: &str) {
    assert!(Command::new("kill").args(["-s", name, process]).status().unwrap().success());
}
