//! The compile cache: what makes it miss, its limit, and who shares it.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use opgauge_runtime::compile::{Compiler, Job};
use rstest::rstest;

use crate::compile::{C_KERNEL, bytes, compile, holds};
use crate::processes::output_of;
use crate::support::Sandbox;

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
