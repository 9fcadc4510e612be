//! Users' C kernels, and the ones that `opgauge starter` writes.

use std::process::Command;

use rstest::rstest;

use crate::support::{Sandbox, count, findings, text};

const EXAMPLE: &str = include_str!("../../runtime/examples/kernels.c");
pub const RELU: &str = "opgauge 1\ninput x f32[2] = [-1, 2]\ny f32[2] = relu.out(x)\noutput y\n";

/// A plugin whose one kernel, for `relu.out`, has this body.
fn relu_plugin(body: &str) -> String {
    format!(
        "#include \"opgauge.h\"\nstatic void relu(og_call *call) {{ {body} }}\n\
         OG_PLUGIN(registry) {{ og_register(registry, \"relu.out\", NULL, relu); }}\n"
    )
}

#[test]
fn the_example_gives_its_three_findings_and_passes_once_mended() {
    let sandbox = Sandbox::new();
    let run = "run --backend plugin:k.c --ops add.out,relu.out,clamp.Tensor_out,sin.out --cases 1200 --json r.json";
    sandbox.write("k.c", EXAMPLE).opgauge(run).exits(1);
    let report = sandbox.json("r.json");
    let mut found: Vec<_> =
        findings(&report).iter().map(|one| (text(one, "operator"), text(one, "symptom"))).collect();
    found.sort_unstable();
    let planted = [
        ("aten::add.out", "unwritten"),
        ("aten::clamp.Tensor_out", "crash"),
        ("aten::relu.out", "overrun"),
    ];
    assert_eq!(found, planted);

    sandbox.write("k.c", EXAMPLE.replace("#define BUGS 1", "#define BUGS 0")).opgauge(run).exits(0);
    let report = sandbox.json("r.json");
    assert!(count(&report, "pass") > 150);
    assert_eq!(report["unjudged"]["aten::sin.out"]["kind"], "missing");
}

#[test]
fn a_prebuilt_library_loads_by_a_bare_name_and_may_be_cpp() {
    let sandbox = Sandbox::new();
    sandbox.opgauge("starter relu.out --out .").exits(0);
    let mut build = Command::new("c++");
    build.args(
        "-x c++ -Wall -Wextra -Werror -fvisibility=hidden -shared -fPIC kernels.c -o k.so"
            .split(' '),
    );
    assert!(build.current_dir(sandbox.path("")).status().unwrap().success());
    sandbox.opgauge("check fixtures --backend plugin:k.so").exits(0);
}

#[rstest]
#[case::source_error(relu_plugin("missing;"), &["k.c:2:", "missing"])]
#[case::many_errors(relu_plugin(&format!("first; {}", "\nint 1;".repeat(500))), &["k.c:2:", "first"])]
#[case::undefined_function(relu_plugin("void nowhere(void); nowhere();"), &["undefined symbol: nowhere"])]
#[case::no_entry("int x;".into(), &["OG_PLUGIN"])]
#[case::no_kernel("#include \"opgauge.h\"\nOG_PLUGIN(r) {}".into(), &["registers no kernel"])]
#[case::crash("#include \"opgauge.h\"\nOG_PLUGIN(r) { *(volatile int *)8 = 0; }".into(), &["SIGSEGV"])]
#[case::other_version("unsigned opgauge_plugin_version(void) { return 9; }".into(), &["version 9"])]
#[case::no_overload(relu_plugin("").replace("relu.out", "relu"), &["aten::relu.out"])]
#[case::bad_key(relu_plugin("").replace("NULL", "\"f32\""), &["not a kernel key"])]
#[case::binary("\0\0".into(), &["neither C source nor"])]
#[case::damaged_library("\x7fELF".into(), &["k.c", "too short"])]
fn a_plugin_that_cannot_start_says_why(#[case] source: String, #[case] said: &[&str]) {
    Sandbox::new()
        .write("k.c", source)
        .opgauge("run --backend plugin:k.c --jobs 1")
        .complains(said);
}

#[rstest]
#[case("og_fail(call, \"no %d\", 7);", "no 7")]
#[case("og_input(call, 9);", "only 3 arguments")]
#[case("og_int(call, 0);", "argument 0 is not a number")]
#[case("og_temp(call, (size_t)-1);", "no temporary memory")]
#[case("og_output(call, 1, 1, (int64_t[]){3});", "cannot take sizes [3]")]
#[case("og_output(call, 1, 17, NULL);", "rank 17")]
fn a_failure_leaves_the_kernel_and_refuses_the_call(#[case] statement: &str, #[case] said: &str) {
    let sandbox = Sandbox::new();
    let body = format!("printf(\"noise\\n\"); {statement} __builtin_trap();");
    let source = relu_plugin(&body).replace("{ og_register", "{ puts(\"loading\"); og_register");
    sandbox.write("k.c", source).write("relu.case", RELU);
    sandbox.opgauge("check relu.case --backend plugin:k.c --json r.json").exits(1);
    let report = sandbox.json("r.json");
    let finding = &findings(&report)[0];
    assert_eq!((text(finding, "symptom"), text(finding, "stderr")), ("refused", "noise\n"));
    assert!(text(finding, "detail").contains(said), "{finding}");
}

#[test]
fn a_keyed_kernel_gets_only_its_calls_and_the_rest_never_pass() {
    let sandbox = Sandbox::new();
    let source = EXAMPLE.replace("#define BUGS 1", "#define BUGS 0");
    sandbox.write("k.c", source.replace("NULL, relu", "\"v1/6;0|6;0|6;0\", relu"));
    sandbox.write("f/row.case", RELU).write("f/matrix.case", RELU.replace("[2]", "[1,2]"));
    sandbox.write("f/lacking.case", RELU.replace("output y", "z f32[2] = sin.out(y)\noutput z"));
    sandbox.opgauge("check f --backend plugin:k.c --json r.json").exits(0);
    let report = sandbox.json("r.json");
    assert_eq!([count(&report, "pass"), count(&report, "unsupported")], [1, 2]);
}

#[test]
fn a_model_runs_on_a_plugin_that_has_some_of_its_operators_but_does_not_pass() {
    let (sandbox, model) = (Sandbox::new(), "@tests/programs/models/lstm");
    sandbox.opgauge("starter sigmoid.out --out .").exits(0);
    let backend = "--backend plugin:kernels.c";
    let exec = format!(
        "exec {model}/program.pte --input {model}/inputs.safetensors --output out {backend}"
    );
    sandbox.opgauge(&exec).exits(0);
    sandbox.opgauge(&format!("check {model} {backend} --json r.json")).exits(2);
    assert_eq!(count(&sandbox.json("r.json"), "unsupported"), 1);
    sandbox.write(
        "kernels.c",
        sandbox.read("kernels.c").replace("\"only f32\");", "\"\"); og_fail(call, \"mine\");"),
    );
    assert!(sandbox.opgauge(&exec).exits(1).stderr.contains("mine"));
}

#[test]
fn lists_and_strings_reach_a_kernel() {
    let source = r#"#include "opgauge.h"
        static void cat(og_call *call) {
            int64_t total = 0, at = 0;
            for (int i = 0; i < og_item_count(call, 0); i++) total += og_input_item(call, 0, i).count;
            og_tensor out = og_output(call, 2, og_declared(call, 2).rank, &total);
            for (int i = 0; i < og_item_count(call, 0); i++) {
                og_tensor part = og_input_item(call, 0, i);
                memcpy((float *)out.data + at, part.data, part.count * sizeof(float));
                at += part.count;
            }
        }
        static void split(og_call *call) {
            const float *next = og_input(call, 0).data;
            og_list sizes = og_ints(call, 1);
            for (int i = 0; i < sizes.count; i++) {
                og_tensor part = og_output_item(call, 3, i, 1, (const int64_t *)sizes.data + i);
                memcpy(part.data, next, part.count * sizeof(float));
                next += part.count;
            }
        }
        static void gelu(og_call *call) {
            if (strcmp(og_string(call, 1), "tanh") || (size_t)og_temp(call, 1) % 64) og_fail(call, "wrong");
            *(float *)og_buffer(call, 2).data = 0;
        }
        OG_PLUGIN(r) {
            og_register(r, "cat.out", NULL, cat);
            og_register(r, "split_with_sizes_copy.out", NULL, split);
            og_register(r, "gelu.out", NULL, gelu);
        }"#;
    let fixture = "opgauge 1\ninput x f32[3] = [0, 1, 2]\n\
        a f32[1], b f32[2] = split_with_sizes_copy.out(x, [1, 2])\n\
        c f32[1] = gelu.out(a, \"tanh\")\ny f32[3] = cat.out([b, c])\noutput y\nexpect y = [1, 2, 0]\n";
    Sandbox::new()
        .write("k.c", source)
        .write("f.case", fixture)
        .opgauge("check f.case --backend plugin:k.c")
        .exits(0);
}

#[test]
fn an_elementwise_starter_passes_its_fixtures_which_catch_a_careless_kernel() {
    let sandbox = Sandbox::new();
    let ran = sandbox.opgauge("starter add.out,lt.Scalar_out,sigmoid --out k").exits(0);
    assert!(
        ran.stdout.contains("opgauge check k/fixtures --backend plugin:k/kernels.c"),
        "{}",
        ran.stdout
    );
    let check = "check k/fixtures --backend plugin:k/kernels.c --json r.json";
    sandbox.opgauge(check).exits(0);
    let report = sandbox.json("r.json");
    assert!(
        count(&report, "pass") > 30
            && count(&report, "unsupported") + count(&report, "undecided") == 0
    );

    let source = sandbox.read("k/kernels.c");
    for (right, wrong) in [("alpha * other", "other"), ("og_offset(&out, &out, i)", "i")] {
        sandbox.write("k/kernels.c", source.replace(right, wrong)).opgauge(check).exits(1);
    }
    let edited = sandbox.read("k/kernels.c");
    sandbox.opgauge("starter add.out --out k").complains(&["kernels.c", "exists"]);
    assert_eq!(sandbox.read("k/kernels.c"), edited);
}

#[test]
fn a_skeleton_reads_every_kind_of_argument_and_fails_until_it_is_written() {
    let sandbox = Sandbox::new();
    let operators =
        "convolution_backward,index_put_,div.out_mode,cat,upsample_nearest2d,unbind_copy,full";
    sandbox.opgauge(&format!("starter {operators} --out .")).exits(0);
    sandbox.opgauge("check fixtures").exits(0);
    sandbox.opgauge("check fixtures --backend plugin:kernels.c --json r.json").exits(1);
    let report = sandbox.json("r.json");
    assert!(
        findings(&report).iter().all(|one| text(one, "detail").contains("not written yet")),
        "{report}"
    );
    // A kernel that refuses everything gets no credit for refusing an invalid call.
    assert_eq!(count(&report, "pass"), 0);
    let reasons = report["unjudged"].as_object().unwrap().values();
    assert!(
        reasons.map(|it| text(it, "why")).all(|why| why.contains("valid calls too")),
        "{report}"
    );
}

#[rstest]
#[case("ad.out", &["did you mean"])]
#[case("gelu --dtype i32", &["does not take i32", "f32"])]
#[case("sym_size.int", &["primitive"])]
fn a_starter_that_cannot_be_made_writes_nothing(#[case] arguments: &str, #[case] said: &[&str]) {
    let sandbox = Sandbox::new();
    sandbox.opgauge(&format!("starter {arguments}")).complains(said);
    assert_eq!(sandbox.list(""), [""; 0]);
}
