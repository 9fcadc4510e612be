//! The compile subprocess, on any operating system. This program is its own helper, and needs no shell.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::Path;
use std::process::{self, Command};
use std::time::Duration;
use std::{env, thread};

use libtest_mimic::{Arguments, Trial};
use opgauge_runtime::compile::{CompileError, Compiler, Job};
use opgauge_runtime::internal::compile::OPTIONS_VARIABLE;

const LONG: Duration = Duration::from_secs(600);
const ARCHITECTURE: &str = "gfx90a $(x) \"%y%\"";

fn main() -> io::Result<()> {
    if let Ok(script) = env::var(OPTIONS_VARIABLE) {
        return play(&script.lines().collect::<Vec<_>>());
    }
    let tests: [(&str, fn()); _] = [
        ("source_and_code_pass_unchanged", source_and_code_pass_unchanged),
        ("empty_source_reaches_the_helper", empty_source_reaches_the_helper),
        ("output_is_whole_when_the_helper_exits_at_once", output_is_whole),
        ("the_architecture_is_the_only_argument", the_architecture_is_the_only_argument),
        ("each_failure_has_its_error", each_failure_has_its_error),
        ("a_helper_that_is_late_or_cancelled_is_ended", a_helper_is_ended),
        ("no_grandchild_outlives_a_compile", no_grandchild_outlives_a_compile),
        ("compilers_that_share_a_cache_compile_once", a_shared_cache_compiles_once),
    ];
    let trial = |(name, test): (&str, fn())| {
        Trial::test(name, move || {
            test();
            Ok(())
        })
    };
    libtest_mimic::run(&Arguments::from_args(), tests.map(trial).into()).exit()
}

/// The helper's side.
fn play(script: &[&str]) -> io::Result<()> {
    let (mut input, mut output) = (io::stdin(), io::stdout());
    match *script {
        ["echo"] => _ = io::copy(&mut input, &mut output)?,
        ["count"] => print!("{}", io::copy(&mut input, &mut io::sink())?),
        ["zeros", len] => _ = io::copy(&mut io::repeat(0).take(len.parse().unwrap()), &mut output)?,
        ["arguments"] => print!("{:?}", env::args().skip(1).collect::<Vec<_>>()),
        ["reject"] => {
            println!("why");
            eprintln!("more");
            process::exit(7);
        }
        ["crash"] => process::abort(),
        ["hang"] => thread::sleep(LONG),
        ["-Dnote"] => {
            let log = io::read_to_string(input)?;
            File::options().append(true).create(true).open(log)?.write_all(b"x")?;
            thread::sleep(Duration::from_millis(300));
            print!("code");
        }
        // The grandchild holds the pipes too.
        ["fork", pulse, then] => {
            Command::new(env::current_exe()?)
                .env(OPTIONS_VARIABLE, format!("beat\n{pulse}"))
                .spawn()?;
            while size_of_file(pulse.as_ref()) == 0 {
                thread::sleep(Duration::from_millis(5));
            }
            return play(&[then]);
        }
        ["beat", pulse] => {
            let mut file = File::create(pulse)?;
            for _ in 0..LONG.as_millis() / 5 {
                file.write_all(b"x")?;
                thread::sleep(Duration::from_millis(5));
            }
        }
        _ => panic!("{script:?} is no script"),
    }
    output.flush()
}

fn size_of_file(path: &Path) -> usize {
    fs::read(path).map_or(0, |bytes| bytes.len())
}

fn compiler() -> Compiler {
    Compiler::new().helper(env::current_exe().unwrap())
}

fn compile(compiler: Compiler, script: &[&str], source: &[u8]) -> Result<Vec<u8>, CompileError> {
    let job = Job::new(source).architecture(ARCHITECTURE).options(script.iter().copied());
    compiler.compile(&job).map(|compiled| compiled.code().to_vec())
}

fn source_and_code_pass_unchanged() {
    // The helper writes while it reads, and would fail on a pipe that does not block.
    for len in [1, 4096, 4097, 5000, 65_537, 409_600, 64 << 20] {
        let source: Vec<_> = (0..len).map(|position| (position % 251) as u8).collect();
        assert!(compile(compiler(), &["echo"], &source).unwrap() == source, "{len}");
    }
}

fn empty_source_reaches_the_helper() {
    assert_eq!(compile(compiler(), &["count"], b"").unwrap(), b"0");
}

fn output_is_whole() {
    for len in [1000, 200_000].repeat(25) {
        assert_eq!(compile(compiler(), &["zeros", &len.to_string()], b"x").unwrap().len(), len);
    }
}

fn the_architecture_is_the_only_argument() {
    let listed = compile(compiler(), &["arguments"], b"x").unwrap();
    assert_eq!(String::from_utf8(listed).unwrap(), format!("{:?}", [ARCHITECTURE]));
}

fn each_failure_has_its_error() {
    let error = |script: &[&str], source: &[u8]| {
        compile(compiler().output_limit(100_000), script, source).unwrap_err()
    };
    assert_eq!(error(&["echo"], b""), CompileError::NoCode { log: String::new() });
    // It reads none of the source.
    let rejected = CompileError::Failed { code: 7, log: "why\nmore".into() };
    assert_eq!(error(&["reject"], &vec![1; 1 << 20]), rejected);
    assert_eq!(error(&["zeros", "1000000000000"], b"x"), CompileError::TooLarge(100_000));
    let crashed = error(&["crash"], b"x");
    assert!(matches!(crashed, CompileError::Crashed { .. }), "{crashed:?}");
    let missing = compile(Compiler::new().helper("no/helper"), &["echo"], b"x").unwrap_err();
    assert!(
        matches!(&missing, CompileError::Unavailable(why) if why.contains("helper")),
        "{missing:?}"
    );
}

fn a_helper_is_ended() {
    let timeout = Duration::from_millis(200);
    let late = compile(compiler().timeout(timeout), &["hang"], b"x");
    assert_eq!(late, Err(CompileError::TimedOut(timeout)));
    let cancelled = compile(compiler().cancel_when(|| true), &["hang"], b"x");
    assert_eq!(cancelled, Err(CompileError::Cancelled));
}

fn no_grandchild_outlives_a_compile() {
    for (then, outcome) in [("count", Ok(b"1".to_vec())), ("hang", Err(CompileError::Cancelled))] {
        let folder = tempfile::tempdir().unwrap();
        let (pulse, watched) = (folder.path().join("pulse"), folder.path().join("pulse"));
        let compiler = compiler().cancel_when(move || then == "hang" && size_of_file(&watched) > 0);
        assert_eq!(compile(compiler, &["fork", pulse.to_str().unwrap(), then], b"x"), outcome);
        let is_still = || {
            let before = size_of_file(&pulse);
            thread::sleep(Duration::from_millis(500));
            before > 0 && size_of_file(&pulse) == before
        };
        assert!(is_still() || is_still(), "{then}");
    }
}

fn a_shared_cache_compiles_once() {
    let folder = tempfile::tempdir().unwrap();
    let log = folder.path().join("log");
    let cached = || {
        let compiler = compiler().cache(folder.path().join("cache"), 1 << 20);
        // With any other kind of option, nothing would be cached.
        assert_eq!(
            compile(compiler, &["-Dnote"], log.to_str().unwrap().as_bytes()).unwrap(),
            b"code"
        );
    };
    thread::scope(|scope| (0..3).for_each(|_| drop(scope.spawn(cached))));
    assert_eq!(size_of_file(&log), 1);
}
