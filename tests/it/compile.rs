//! The compile subprocess: its protocol against scripted helpers, the cache, and real compilers.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};

use opgauge_runtime::compile::{CompileError, Compiler, Job};
use proptest::prelude::*;
use rstest::rstest;
use rustix::process::{Pid, Signal};

use crate::installed;
use crate::processes::{eventually, is_gone, output_of};
use crate::support::{OPGAUGE, Ran, Sandbox, seeded};

const C_KERNEL: &str = "float twice(float x) { return 2 * x; }\n";

fn exchange(body: &str, source: &[u8]) -> Result<Vec<u8>, CompileError> {
    let sandbox = Sandbox::new();
    let compiler = Compiler::new().helper(sandbox.script("helper", body));
    compiler.compile(&Job::new(source)).map(|compiled| compiled.code().to_vec())
}

fn bytes(len: usize) -> Vec<u8> {
    (0..len).map(|position| (position % 251) as u8).collect()
}

/// The command, with a cache and temporary folder of its own.
fn compile(sandbox: &Sandbox, arguments: &str, environment: &[(&str, &str)]) -> Ran {
    let [cache, temp] = ["cache", "temp"].map(|name| sandbox.path(name).display().to_string());
    fs::create_dir_all(&temp).unwrap();
    let own = [("OPGAUGE_CACHE", &*cache), ("TMPDIR", &*temp)];
    let ran = sandbox.opgauge_with(&format!("compile {arguments}"), &[&own, environment].concat());
    assert_eq!(sandbox.list("temp"), [""; 0]);
    ran
}

#[rstest]
fn source_and_code_pass_unchanged(
    #[values(1, 4096, 4097, 5000, 65_537, 409_600, 64 << 20)] len: usize,
) {
    // `cat` writes while it reads, and would fail on a pipe that does not block.
    let source = bytes(len);
    assert!(exchange("exec cat", &source).unwrap() == source);
}

#[test]
fn empty_source_reaches_the_helper_and_empty_output_is_an_error() {
    assert_eq!(exchange("wc -c", b"").unwrap().trim_ascii(), b"0");
    assert_eq!(exchange("exec cat", b""), Err(CompileError::NoCode { log: String::new() }));
}

#[rstest]
fn output_is_whole_when_the_helper_exits_at_once(#[values(1000, 200_000)] len: usize) {
    for _ in 0..25 {
        assert_eq!(exchange(&format!("exec head -c {len} /dev/zero"), b"x").unwrap().len(), len);
    }
}

#[test]
fn the_architecture_is_the_only_argument() {
    let sandbox = Sandbox::new();
    let compiler = Compiler::new().helper(sandbox.script("helper", r#"printf '%s' "$#:$1""#));
    let job = Job::new("x").architecture("gfx90a $(x)").options(["-O3"]);
    assert_eq!(compiler.compile(&job).unwrap().code(), b"1:gfx90a $(x)");
}

#[test]
fn signals_do_not_disturb_a_large_source() {
    let sandbox = Sandbox::new();
    let source = bytes(200_000);
    let helper = sandbox.script("helper", "sleep 0.05; exec cat");
    let poked = Arc::default();
    signal_hook::flag::register(signal_hook::consts::SIGUSR1, Arc::clone(&poked)).unwrap();
    let compiler = Compiler::new().helper(helper);
    // SAFETY: it has no conditions.
    let this = unsafe { libc::pthread_self() } as usize;
    let compiled = std::thread::scope(|scope| {
        scope.spawn(|| {
            for _ in 0..50 {
                // SAFETY: the thread outlives the scope, and the signal has a handler.
                unsafe { libc::pthread_kill(this as libc::pthread_t, libc::SIGUSR1) };
                std::thread::sleep(Duration::from_millis(1));
            }
        });
        compiler.compile(&Job::new(&*source)).unwrap()
    });
    assert!(compiled.code() == source && poked.load(Relaxed));
}

#[test]
fn an_early_rejection_keeps_its_message_and_raises_no_sigpipe() {
    // SAFETY: a host may leave this signal at its default, which kills it.
    let before = unsafe { libc::signal(libc::SIGPIPE, libc::SIG_DFL) };
    let outcome = exchange("exec 0<&-; echo too large; sleep 0.05; exit 3", &bytes(1 << 20));
    // SAFETY: it is what was there.
    unsafe { libc::signal(libc::SIGPIPE, before) };
    assert_eq!(outcome, Err(CompileError::Failed { code: 3, log: "too large".into() }));
}

#[rstest]
fn a_wait_does_not_spin(#[values("", "exec 0<&- 1>&- 2>&-;")] closing: &str) {
    let sandbox = Sandbox::new();
    let helper = sandbox.script("helper", &format!("cat; {closing} sleep 0.5"));
    let wakings = Arc::new(AtomicU32::new(0));
    let count = wakings.clone();
    let compiler =
        Compiler::new().helper(helper).cancel_when(move || count.fetch_add(1, Relaxed) == u32::MAX);
    let start = Instant::now();
    assert_eq!(compiler.compile(&Job::new("x")).unwrap().code(), b"x");
    let wakings = wakings.load(Relaxed);
    assert!(u128::from(wakings) < 20 + start.elapsed().as_millis() / 4, "{wakings}");
}

#[rstest]
#[case::hang("sleep 600 & echo $! >$here/pid; wait", false)]
#[case::grandchild_holds_the_pipes("sleep 600 & echo $! >$here/pid; printf code", true)]
fn nothing_outlives_a_compile(#[case] body: &str, #[case] succeeds: bool) {
    let sandbox = Sandbox::new();
    let helper = sandbox.script("helper", body);
    // A short deadline may pass before the script has started, so it grows until it is long enough.
    let mut timeout = Duration::from_millis(if succeeds { 60_000 } else { 100 });
    let outcome = loop {
        let outcome = Compiler::new().helper(&helper).timeout(timeout).compile(&Job::new("x"));
        match fs::read(sandbox.path("pid")) {
            Ok(pid) if !pid.is_empty() => break outcome.map(|compiled| compiled.code().to_vec()),
            _ => timeout *= 2,
        }
    };
    assert_eq!(
        outcome,
        if succeeds { Ok(b"code".into()) } else { Err(CompileError::TimedOut(timeout)) }
    );
    eventually("the processes have ended or begun", || is_gone(&sandbox.read("pid")));
}

#[rstest]
#[case("kill -SEGV $$", "", &["crashed", "SIGSEGV"])]
#[case("echo why; echo more >&2; exit 7", "", &["code 7", "why\nmore"])]
#[case("true", "", &["no code"])]
#[case("exec sleep 600", " --timeout 0.1", &["timed out after 0.1 s"])]
#[case("exec cat /dev/zero", "", &["limit of 268435456 bytes"])]
fn a_failed_compile_exits_1_and_keeps_the_old_output(
    #[case] body: &str,
    #[case] options: &str,
    #[case] said: &[&str],
) {
    let sandbox = Sandbox::new();
    let helper = sandbox.write("k.c", C_KERNEL).write("k.so", "old").script("helper", body);
    let environment = [("OPGAUGE_COMPILE_HELPER", helper.to_str().unwrap())];
    let ran = compile(&sandbox, &format!("k.c --output k.so{options}"), &environment).exits(1);
    assert!(said.iter().all(|part| ran.stderr.contains(part)), "{}", ran.stderr);
    assert_eq!(sandbox.read("k.so"), "old");
}

#[rstest]
#[case("k.c -o k.so", ("OPGAUGE_COMPILE_HELPER", "/no/helper"), &["/no/helper", "No such file"])]
#[case("k.c -o k.so", ("OPGAUGE_COMPILE_HELPER", "k.c"), &["k.c", "Permission denied"])]
#[case("k.c -o k.so", ("CC", "no-such-cc"), &["no-such-cc"])]
#[case("k.c -o k.so", ("CC", "/no/cc"), &["/no/cc", "No such file"])]
#[case("k.c -o k.so --compiler nvrtc", ("OPGAUGE_NVRTC", "/no/nvrtc"), &["OPGAUGE_NVRTC", "/no/nvrtc"])]
#[case("k.c -o k.so --compiler hiprtc", ("OPGAUGE_HIPRTC", "k.c"), &["cannot load", "k.c"])]
#[case("none.c -o k.so", ("CC", ""), &["none.c", "No such file"])]
#[case("k.c -o ./k.c", ("CC", ""), &["would replace k.c"])]
fn what_is_missing_is_named(
    #[case] arguments: &str,
    #[case] set: (&str, &str),
    #[case] said: &[&str],
) {
    let sandbox = Sandbox::new();
    compile(sandbox.write("k.c", C_KERNEL), arguments, &[set]).complains(said);
}

#[test]
fn a_program_that_cannot_serve_is_not_started_as_a_helper() {
    let error = Compiler::new().compile(&Job::new(C_KERNEL)).unwrap_err();
    assert!(error.to_string().contains("../bin/opgauge-compile-helper"), "{error}");
}

#[rstest]
fn the_helper_is_found_near_the_executable(#[values("lib", "bin")] folder: &str) {
    // In the build folder, where a link to the command can be made.
    let root = tempfile::tempdir_in(Path::new(OPGAUGE).parent().unwrap()).unwrap();
    let [program, helper] =
        ["lib/opgauge".into(), format!("{folder}/opgauge-compile-helper")].map(|name: String| {
            let path = root.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            path
        });
    fs::hard_link(OPGAUGE, &program).unwrap();
    let sandbox = Sandbox::new();
    symlink(sandbox.write("k.c", C_KERNEL).script("helper", "printf found"), helper).unwrap();
    let mut command = assert_cmd::Command::new(program);
    command.args(["compile", "k.c", "-o", "out", "--no-cache"]).current_dir(sandbox.path(""));
    command.assert().success();
    assert_eq!(sandbox.read("out"), "found");
}

#[test]
fn the_command_serves_other_callers_under_the_helpers_name() {
    let sandbox = Sandbox::new();
    symlink(OPGAUGE, sandbox.path("opgauge-compile-helper")).unwrap();
    let run = |source: &str| {
        let mut command = assert_cmd::Command::new(sandbox.path("opgauge-compile-helper"));
        command.write_stdin(source).output().unwrap()
    };
    let (good, bad) = (run(C_KERNEL), run("oops"));
    assert!(good.status.success() && good.stdout.starts_with(b"\x7fELF"));
    assert!(
        bad.status.code() == Some(1) && String::from_utf8(bad.stdout).unwrap().contains("error")
    );
}

#[test]
fn cc_makes_a_library_that_links_and_shows_its_errors() {
    let sandbox = Sandbox::new();
    sandbox.write("k.c", format!("\u{feff}#warning careful\n{C_KERNEL}")).write("empty.c", "");
    assert!(compile(&sandbox, "k.c --output k.so", &[]).exits(0).stderr.contains("careful"));
    sandbox.write("main.c", "float twice(float); int main(void) { return twice(21); }");
    let mut link = Command::new("cc");
    link.arg("main.c").arg(sandbox.path("k.so")).current_dir(sandbox.path(""));
    assert!(link.status().unwrap().success());
    assert_eq!(Command::new(sandbox.path("a.out")).status().unwrap().code(), Some(42));
    compile(&sandbox, "empty.c --output empty.so", &[]).exits(0);

    sandbox.write("b\"ad\\.c", "\nint f(void) { return missing; }\n");
    let ran = compile(&sandbox, "b\"ad\\.c --output bad.so", &[]).exits(1);
    assert!(
        ran.stderr.contains("b\"ad\\.c:2:") && ran.stderr.contains("missing"),
        "{}",
        ran.stderr
    );
    assert!(!sandbox.path("bad.so").exists());
}

#[rstest]
fn the_compiler_ends_with_the_command(#[values(Signal::INT, Signal::KILL)] signal: Signal) {
    let sandbox = Sandbox::new();
    let body =
        "[ $1 = --version ] && exit; echo $$ >$here/new; mv $here/new $here/pid; exec sleep 600";
    let cc = sandbox.write("k.c", C_KERNEL).write("temp/other", "").script("slow", body);
    let mut command = Command::new(OPGAUGE);
    command.args(["compile", "k.c", "-o", "k.so", "--no-cache"]).current_dir(sandbox.path(""));
    let mut child = command.env("CC", cc).env("TMPDIR", sandbox.path("temp")).spawn().unwrap();
    eventually("the processes have ended or begun", || sandbox.path("pid").exists());
    rustix::process::kill_process(Pid::from_child(&child), signal).unwrap();
    assert_eq!(child.wait().unwrap().code(), (signal == Signal::INT).then_some(130));
    eventually("the processes have ended or begun", || {
        is_gone(&sandbox.read("pid")) && sandbox.list("temp") == ["other"]
    });
}

#[test]
fn the_cache_misses_when_anything_that_matters_changes() {
    let sandbox = Sandbox::new();
    let body = r#"[ $1 = --version ] && exec cat $here/version; exec cc "$@""#;
    let cc = sandbox.write("version", "1").script("wrapper", body);
    sandbox.write("src/k.c", "#include \"a b.h\"\nint f(void) { return N; }\n");
    sandbox.write("src/a b.h", "#define N 1\n");
    let is_hit = |options: &str| {
        let arguments = format!("src/k.c -o k.so{options}");
        compile(&sandbox, &arguments, &[("CC", cc.to_str().unwrap())])
            .exits(0)
            .stdout
            .contains("cache")
    };
    assert_eq!([is_hit(""), is_hit(""), is_hit(" --no-cache")], [false, true, false]);
    assert_eq!(
        [is_hit(" -- -O1"), is_hit(" -- -O1"), is_hit(" --arch native")],
        [false, true, false]
    );
    for (file, text) in [("src/a b.h", "#define N 2\n"), ("version", "2"), ("src/k.c", C_KERNEL)] {
        sandbox.write(file, text);
        assert_eq!([is_hit(""), is_hit("")], [false, true], "{file}");
    }
}

/// Compiles `k.c`, and gives the code and whether it came from the cache.
fn built(sandbox: &Sandbox, options: &str, environment: &[(&str, &str)]) -> (Vec<u8>, bool) {
    let arguments = format!("k.c -o k.so -- {options}");
    let ran = compile(sandbox, arguments.trim_end(), environment).exits(0);
    (fs::read(sandbox.path("k.so")).unwrap(), ran.stdout.contains("cache"))
}

fn holds(code: &[u8], text: &str) -> bool {
    code.windows(text.len()).any(|window| window == text.as_bytes())
}

const INCLUDES: &str = "#include \"word.h\"";

#[rstest]
#[case::beside(INCLUDES, "-Iinc", ("CC", ""), "word.h", true)]
#[case::earlier(INCLUDES, "-I first -I inc", ("CC", ""), "first/word.h", true)]
#[case::variable(INCLUDES, "", ("C_INCLUDE_PATH", "inc"), "inc/word.h", true)]
#[case::system("#include <word.h>", "-isystem inc", ("CC", ""), "inc/word.h", true)]
#[case::after(INCLUDES, "-idirafter inc", ("CC", ""), "inc/word.h", true)]
#[case::in_cc(INCLUDES, "", ("CC", "cc -isystem inc"), "inc/word.h", true)]
#[case::forced("", "-include inc/word.h", ("CC", ""), "inc/word.h", true)]
#[case::macros("", "-imacros inc/word.h", ("CC", ""), "inc/word.h", true)]
#[case::optional("#if __has_include(\"new.h\")\n#define WORD \"second word\"\n#else\n#define WORD \"first word\"\n#endif", "", ("CC", ""), "new.h", true)]
#[case::response_file(INCLUDES, "", ("CC", "cc @flags"), "inc/word.h", false)]
#[case::assembler("#define WORD 0\n__asm__(\".incbin \\\"inc/word.h\\\"\");", "", ("CC", ""), "inc/word.h", false)]
fn a_changed_header_is_compiled_however_it_is_found(
    #[case] start: &str,
    #[case] options: &str,
    #[case] set: (&str, &str),
    #[case] changed: &str,
    #[case] is_cached: bool,
) {
    let sandbox = Sandbox::new();
    sandbox.write("k.c", format!("{start}\nconst char *word = WORD;\n")).write("flags", "-Iinc");
    for (file, word) in [("inc/word.h", "first word"), (changed, "second word")] {
        sandbox.write(file, format!("#define WORD \"{word}\"\n"));
        for hit in [false, is_cached] {
            let (code, was_hit) = built(&sandbox, options, &[set]);
            assert_eq!((holds(&code, word), was_hit), (true, hit), "{word}");
        }
    }
}

#[rstest]
#[case("-lword", ("LIBRARY_PATH", "lib"), "lib/libword.a")]
#[case("-Llib -lword", ("CC", ""), "lib/libword.a")]
#[case("-Wl,--whole-archive,lib/libword.a,--no-whole-archive", ("CC", ""), "lib/libword.a")]
#[case("", ("CC", "./linking"), "lib/libword.a")]
#[case("", ("LIBRARY_PATH", "lib"), "lib/libm.a")]
fn a_changed_library_is_linked_however_it_is_found(
    #[case] options: &str,
    #[case] set: (&str, &str),
    #[case] library: &str,
) {
    let sandbox = Sandbox::new();
    sandbox.write("k.c", "extern const char word[]; const char *used = word;").write("lib/x", "");
    sandbox.script("linking", r#"exec cc "$@" -L lib -lword"#);
    for word in ["early word", "later word"] {
        sandbox.write("word.c", format!("const char word[] = \"{word}\";"));
        let build = format!(
            "cc -fPIC -c word.c && ar rc {library} word.o && touch -d 2001-01-01 {library}"
        );
        output_of(Command::new("sh").args(["-c", &build]).current_dir(sandbox.path("")));
        let folder = sandbox.path("lib");
        let set = (set.0, if set.1 == "lib" { folder.to_str().unwrap() } else { set.1 });
        assert!(holds(&built(&sandbox, options, &[set]).0, word), "{word}");
    }
}

#[test]
fn the_date_and_what_a_wrapper_adds_are_inputs() {
    let sandbox = Sandbox::new();
    sandbox.write("k.c", "const char *date = __DATE__; int twice(int x) { return 2 * x; }");
    sandbox.script("wrapper", r#"exec cc "$@" $EXTRA"#);
    let build = |epoch, extra| {
        built(&sandbox, "", &[("CC", "./wrapper"), ("SOURCE_DATE_EPOCH", epoch), ("EXTRA", extra)])
    };
    assert!(holds(&build("0", "").0, "1970") && build("0", "").1);
    let later = build("1000000000", "").0;
    assert!(holds(&later, "2001") && build("1000000000", "-O0").0 != later);
}

#[rstest]
#[case("x", "-O3", true)]
#[case("#include <x.h>", "-O3", false)]
#[case("#inc\\\nlude \"x.h\"", "-O3", false)]
#[case("__TIME__", "-O3", false)]
#[case("x", "-includex.h", false)]
#[case("x", "-lx", false)]
#[case("x", "-fprofile-use", false)]
fn a_compiler_that_cannot_be_probed_is_cached_only_for_a_job_that_stands_alone(
    #[case] source: &str,
    #[case] option: &str,
    #[case] is_cached: bool,
) {
    let sandbox = Sandbox::new();
    let (compiler, job) = (counting(&sandbox, 1 << 20), Job::new(source).options([option]));
    assert_eq!([(); 2].map(|()| compiler.compile(&job).unwrap().is_cached()), [false, is_cached]);
}

#[test]
fn a_second_run_of_jit_compiles_nothing() {
    let sandbox = Sandbox::new();
    let body =
        r#"case "$*" in *-###*|*" -E "*|--version) ;; *) echo >>$here/runs;; esac; exec cc "$@""#;
    let paths = [sandbox.script("wrapper", body), sandbox.path("cache")];
    let [cc, cache] = paths.each_ref().map(|path| path.to_str().unwrap());
    let compiles = [(); 2].map(|()| {
        let check = "run --backend jit --ops neg --cases 20 --jobs 1";
        sandbox.opgauge_with(check, &[("CC", cc), ("OPGAUGE_CACHE", cache)]).exits(0);
        sandbox.read("runs").len()
    });
    assert!(compiles[0] > 1 && compiles[1] == compiles[0], "{compiles:?}");
}

/// A compiler whose helper echoes the source, and adds a line to `runs`.
fn counting(sandbox: &Sandbox, limit: u64) -> Compiler {
    let helper = sandbox.script("helper", "echo >>$here/runs; exec cat");
    Compiler::new().helper(helper).cache(sandbox.path("cache"), limit)
}

fn entries(sandbox: &Sandbox) -> Vec<PathBuf> {
    let names = sandbox.list("cache").into_iter().filter(|name| name != "size");
    names.map(|name| sandbox.path("cache").join(name)).collect()
}

#[test]
fn a_damaged_entry_is_compiled_again() {
    let sandbox = Sandbox::new();
    let (compiler, job) = (counting(&sandbox, 1 << 20), Job::new(bytes(100)));
    compiler.compile(&job).unwrap();
    let entry = entries(&sandbox).remove(0);
    let whole = fs::read(&entry).unwrap();
    let flipped = |at: usize| [&whole[..at], &[!whole[at]], &whole[at + 1..]].concat();
    for damaged in [vec![], whole[..whole.len() - 1].into(), flipped(0), flipped(30), flipped(100)]
    {
        fs::write(&entry, damaged).unwrap();
        let compiled = compiler.compile(&job).unwrap();
        assert!(!compiled.is_cached() && compiled.code() == bytes(100));
        assert!(compiler.compile(&job).unwrap().is_cached());
    }
}

#[test]
fn the_cache_keeps_to_its_limit_by_dropping_what_is_not_used() {
    let sandbox = Sandbox::new();
    let (compiler, favourite) = (counting(&sandbox, 10_000), Job::new(bytes(900)));
    compiler.compile(&favourite).unwrap();
    for len in (1000..1030).chain([20_000]) {
        assert_eq!(compiler.compile(&Job::new(bytes(len))).unwrap().code(), bytes(len));
        assert!(compiler.compile(&favourite).unwrap().is_cached());
        let total: u64 =
            entries(&sandbox).iter().map(|entry| entry.metadata().unwrap().len()).sum();
        assert!(total <= 10_000);
    }
    assert!(!compiler.compile(&Job::new(bytes(1000))).unwrap().is_cached());
}

#[test]
fn failures_are_not_cached_and_a_broken_cache_is_done_without() {
    let sandbox = Sandbox::new();
    let helper = sandbox.script("helper", "[ -e $here/mended ] && exec cat");
    let compiler = |cache| Compiler::new().helper(&helper).cache(sandbox.path(cache), 1 << 20);
    assert!(compiler("cache").compile(&Job::new("x")).is_err());
    sandbox.write("mended", "");
    assert_eq!(compiler("cache").compile(&Job::new("x")).unwrap().code(), b"x");
    assert_eq!(compiler("mended/cache").compile(&Job::new("x")).unwrap().code(), b"x");
}

#[test]
fn threads_and_processes_share_one_compile() {
    let sandbox = Sandbox::new();
    let helper =
        sandbox.write("k.c", C_KERNEL).script("helper", "echo >>$here/runs; sleep 0.3; exec cat");
    let cache = sandbox.path("cache");
    let environment = [
        ("OPGAUGE_COMPILE_HELPER", helper.to_str().unwrap()),
        ("OPGAUGE_CACHE", cache.to_str().unwrap()),
    ];
    let compiler = Compiler::new().helper(&helper).cache(&cache, 1 << 20);
    std::thread::scope(|scope| {
        for number in 0..4 {
            let (sandbox, environment) = (&sandbox, &environment);
            scope.spawn(|| assert_eq!(compiler.compile(&Job::new("x")).unwrap().code(), b"x"));
            scope.spawn(move || {
                sandbox.opgauge_with(&format!("compile k.c -o out{number}"), environment).exits(0);
                assert_eq!(sandbox.read(&format!("out{number}")), C_KERNEL);
            });
        }
    });
    assert_eq!(sandbox.read("runs").lines().count(), 2);
}

proptest! {
    #![proptest_config(seeded(12))]

    /// In a process of its own, as the check counts descriptors and children.
    #[test]
    fn scripted_exchanges_give_the_bytes_or_the_right_error(seed: u64) {
        Sandbox::new().opgauge(&format!("fuzz subprocess --seed {seed} --rounds 20")).exits(0);
    }
}

const GPU_KERNEL: &str = r#"extern "C" __global__ void axpy(float a, const float *x, float *y) {
    y[threadIdx.x] += a * x[threadIdx.x];
}
"#;

/// Compiles for a GPU, checks that an error's log is shown, and gives the code.
fn compile_for_gpu(options: &str, environment: &[(&str, &str)]) -> Vec<u8> {
    let sandbox = Sandbox::new();
    sandbox.write("k.cu", GPU_KERNEL).write("bad.cu", GPU_KERNEL.replace("a *", "missing *"));
    let ran = compile(&sandbox, &format!("bad.cu -o out {options}"), environment).exits(1);
    assert!(ran.stderr.contains("missing") && ran.stderr.contains("error"), "{}", ran.stderr);
    let run = || compile(&sandbox, &format!("k.cu -o out {options}"), environment).exits(0).stdout;
    assert!(!run().contains("cache") && run().contains("cache"));
    let code = fs::read(sandbox.path("out")).unwrap();
    assert!(holds(&code, "axpy"));
    sandbox.write("k.cu", format!("#include <name.h>\n{}", GPU_KERNEL.replace("axpy", "NAME")));
    for name in ["early_name", "later_name"] {
        sandbox.write("name.h", format!("#define NAME {name}\n"));
        run();
        assert!(holds(&fs::read(sandbox.path("out")).unwrap(), name));
    }
    code
}

/// The `e_machine` of an ELF file.
fn machine(code: &[u8]) -> Option<u16> {
    code.starts_with(b"\x7fELF").then(|| u16::from_le_bytes([code[18], code[19]]))
}

#[test]
#[ignore = "needs NVRTC, which comes with PyTorch; ci/peers runs it"]
fn nvrtc_makes_ptx_and_a_cubin() {
    let ptx =
        String::from_utf8(compile_for_gpu("--compiler nvrtc --arch compute_80", &[])).unwrap();
    assert!(ptx.contains(".target sm_80") && ptx.contains(".entry axpy") && !ptx.contains('\0'));
    const EM_CUDA: u16 = 190;
    assert_eq!(machine(&compile_for_gpu("--compiler nvrtc --arch sm_80", &[])), Some(EM_CUDA));
}

#[test]
#[ignore = "needs hipRTC 6.3.3; ci/peers runs it"]
fn hiprtc_makes_a_code_object_and_its_crash_is_contained() {
    let library = installed::hiprtc();
    let environment = [("OPGAUGE_HIPRTC", &*library)];
    const EM_AMDGPU: u16 = 224;
    let code = compile_for_gpu("--compiler hiprtc --arch gfx90a", &environment);
    assert_eq!(machine(&code), Some(EM_AMDGPU));

    let sandbox = Sandbox::new();
    sandbox.write("k.cu", GPU_KERNEL);
    let ran =
        compile(&sandbox, "k.cu -o out --compiler hiprtc --arch gfx9999", &environment).exits(1);
    assert!(ran.stderr.contains("the compiler crashed: killed by SIGSEGV"), "{}", ran.stderr);
}
