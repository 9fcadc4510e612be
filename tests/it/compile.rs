//! The compile subprocess: signals and pipes on Unix, the command, and real compilers.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};

use opgauge_runtime::compile::{CompileError, Compiler, Job};
use proptest::prelude::*;
use rstest::rstest;
use rustix::process::{Pid, Signal};

use crate::installed;
use crate::processes::{eventually, is_gone};
use crate::support::{OPGAUGE, Ran, Sandbox, seeded};

pub const C_KERNEL: &str = "float twice(float x) { return 2 * x; }\n";

fn exchange(body: &str, source: &[u8]) -> Result<Vec<u8>, CompileError> {
    let sandbox = Sandbox::new();
    let compiler = Compiler::new().helper(sandbox.script("helper", body));
    compiler.compile(&Job::new(source)).map(|compiled| compiled.code().to_vec())
}

pub fn bytes(len: usize) -> Vec<u8> {
    (0..len).map(|position| (position % 251) as u8).collect()
}

pub fn holds(code: &[u8], text: &str) -> bool {
    code.windows(text.len()).any(|window| window == text.as_bytes())
}

/// The command, with a cache and temporary folder of its own.
pub fn compile(sandbox: &Sandbox, arguments: &str, environment: &[(&str, &str)]) -> Ran {
    let [cache, temp] = ["cache", "temp"].map(|name| sandbox.path(name).display().to_string());
    fs::create_dir_all(&temp).unwrap();
    let own = [("OPGAUGE_CACHE", &*cache), ("TMPDIR", &*temp)];
    let ran = sandbox.opgauge_with(&format!("compile {arguments}"), &[&own, environment].concat());
    assert_eq!(sandbox.list("temp"), [""; 0]);
    ran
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
    assert!(good.status.success() && holds(&good.stdout, "twice"));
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
    eventually("the compiler has begun", || sandbox.path("pid").exists());
    rustix::process::kill_process(Pid::from_child(&child), signal).unwrap();
    assert_eq!(child.wait().unwrap().code(), (signal == Signal::INT).then_some(130));
    eventually("the compiler and its folder are gone", || {
        is_gone(&sandbox.read("pid")) && sandbox.list("temp") == ["other"]
    });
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

proptest! {
    #![proptest_config(seeded(12))]

    /// In a process of its own, as the check counts descriptors and children.
    #[test]
    fn scripted_exchanges_give_the_bytes_or_the_right_error(seed: u64) {
        Sandbox::new().opgauge(&format!("fuzz subprocess --seed {seed} --rounds 20")).exits(0);
    }
}
