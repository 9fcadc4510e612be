//! The `cpu` backend.

use opgauge_runtime::{MethodOptions, Program, Tensor, Verification};
use rstest::rstest;

use crate::support::{Sandbox, count};

/// Three threads, so that parts are uneven, and there are some even on one core.
pub fn environment(setting: &str) -> [(&str, &str); 2] {
    [("OPGAUGE_CPU", setting), ("RAYON_NUM_THREADS", "3")]
}

#[rstest]
#[case::as_shipped("")]
#[case::as_on_a_cpu_without_avx512("no-avx512")]
#[case::without_vector_instructions("scalar")]
fn generated_cases_pass_on_every_tuned_operator(#[case] setting: &str) {
    let sandbox = Sandbox::full_size();
    let listing = sandbox.opgauge("ops --backend cpu --ops add.out,acos.out").exits(0).stdout;
    assert!(listing.contains("has 1 of these 2 operators"), "{listing}");
    let operators = opgauge_runtime::cpu::backend().unwrap().operators().unwrap();
    let (names, cases) = (operators.join(","), 100 * operators.len());
    let run = format!("run --backend cpu --ops {names} --cases {cases} --timeout 30 --json r.json");
    sandbox.opgauge_with(&run, &environment(setting)).exits(0);
    let report = sandbox.json("r.json");
    for operator in &operators {
        // Each also has cases in dtypes that are left to the portable kernels.
        let counts = &report["operators"][operator];
        let has = |outcome: &str| counts[outcome].as_u64() > Some(0);
        assert!(has("pass") && has("unsupported"), "{operator}: {counts}");
    }
}

/// A fixture from declarations such as `x f32[2,3]`, with values in no order, and a call.
/// The values are whole, so the oracle allows their sums no error, and no term can go missing.
fn fixture(inputs: &[&str], call: &str) -> String {
    let (mut text, mut state) = (String::from("opgauge 1\n"), 1_u32);
    for input in inputs {
        let sizes = input.split(['[', ']']).nth(1).unwrap().split_terminator(',');
        let values = (0..sizes.map(|size| size.parse::<usize>().unwrap()).product()).map(|_| {
            state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
            match (state >> 24) as i32 {
                byte if input.contains("bool") => (byte % 2 == 0).to_string(),
                byte if input.starts_with("positive") => (1 + byte % 8).to_string(),
                byte => (byte % 16 - 8).to_string(),
            }
        });
        text += &format!("input {input} = [{}]\n", values.collect::<Vec<_>>().join(","));
    }
    let results = call.split(" = ").next().unwrap().split(", ");
    let names: Vec<_> = results.map(|result| result.split(' ').next().unwrap()).collect();
    text + &format!("{call}\noutput {}\n", names.join(", "))
}

#[track_caller]
fn passes(fixture: &str) {
    let sandbox = Sandbox::new();
    sandbox.write("a.case", fixture);
    let check = "check a.case --backend cpu --timeout 60 --json r.json";
    for setting in ["", "no-avx512"] {
        sandbox.opgauge_with(check, &environment(setting)).exits(0);
        assert_eq!(count(&sandbox.json("r.json"), "pass"), 1);
    }
}

/// Sizes that the shipped settings cut into blocks and share among threads, with ragged edges.
#[rstest]
#[case::columns_shared(&["a f32[23,40]", "b f32[40,313]"], "y f32[23,313] = mm.out(a, b)")]
#[case::rows_shared(&["a f32[59,800]", "b f32[800,21]"], "y f32[59,21] = mm.out(a, b)")]
#[case::deep(
    &["c f32[89]", "a f32[7,1100]", "b f32[1100,89]"],
    "y f32[7,89] = addmm.out(c, a, b, beta=3, alpha=2)"
)]
#[case::batched(&["a f32[5,19,31]", "b f32[5,31,150]"], "y f32[5,19,150] = bmm.out(a, b)")]
#[case::convolution(
    &["x f32[1,70,13,7]", "w f32[13,70,3,3]", "b f32[13]"],
    "y f32[1,13,13,7] = convolution.out(x, w, b, [1,1], [1,1], [1,1], false, [0,0], 1)"
)]
#[case::strided_convolution(
    &["x f32[2,6,45,71] channels_last", "w f32[14,3,3,5]"],
    "y f32[2,14,23,35] = convolution.out(x, w, none, [2,2], [2,1], [2,1], false, [0,0], 2)"
)]
#[case::max_pool(
    &["x f32[1,17,45,53]"],
    "y f32[1,17,23,27], i i64[1,17,23,27] = max_pool2d_with_indices.out(x, [3,3], [2,2], [1,1])"
)]
#[case::average_pool(
    &["x f32[11,30,61]"],
    "y f32[11,31,21] = avg_pool2d.out(x, [2,5], [1,3], [1,2], true, false)"
)]
#[case::softmax(&["x f32[131,78]"], "y f32[131,78] = _softmax.out(x, 1, false)")]
#[case::long_softmax(&["x f32[1300,7]"], "y f32[1300,7] = _log_softmax.out(x, 0, false)")]
#[case::layer_norm(
    &["x f32[50,387]", "w f32[387]", "b f32[387]"],
    "y f32[50,387], m f32[50,1], d f32[50,1] = native_layer_norm.out(x, [387], w, b, 1e-5)"
)]
#[case::group_norm(
    &["x f32[2,12,701]", "w f32[12]"],
    "y f32[2,12,701], m f32[2,4], d f32[2,4] = native_group_norm.out(x, w, none, 2, 12, 701, 4, 1e-5)"
)]
#[case::batch_norm(
    &["x f32[2,7,4703]", "w f32[7]", "mean f32[7]", "positive f32[7]"],
    "y f32[2,7,4703], m f32[0], d f32[0] = \
     _native_batch_norm_legit_no_training.out(x, w, w, mean, positive, 0.1, 1e-5)"
)]
#[case::broadcast(&["a f32[17,1,78]", "b f32[77,1]"], "y f32[17,77,78] = sub.out(a, b)")]
#[case::choice(
    &["m bool[303,1]", "a f32[]", "b f32[303,227]"],
    "y f32[303,227] = where.self_out(m, a, b)"
)]
#[case::transposition(&["x f32[5,75,139]"], "y f32[5,139,75] = permute_copy.out(x, [0,2,1])")]
#[case::heads(&["x f32[67,31,33]"], "y f32[31,67,33] = transpose_copy.int_out(x, 0, 1)")]
#[case::layout(&["x f32[2,41,23,19]"], "y f32[2,41,23,19] channels_last = clone.out(x, 2)")]
fn large_calls_are_right(#[case] inputs: &[&str], #[case] call: &str) {
    passes(&fixture(inputs, call));
}

#[rstest]
fn functions_are_accurate_in_every_binade_and_where_they_bend(
    #[values("exp.out(x)", "erf.out(x)", "tanh.out(x)", "sigmoid.out(x)")] call: &str,
) {
    let binades = (0..=u32::MAX).step_by(400_009).map(f32::from_bits);
    let bends = (-5000..5000).flat_map(|step| [step as f32 / 997.0, step as f32 / 47.0]);
    let values: Vec<_> = binades.chain(bends).map(|value| format!("{value:e}")).collect();
    let (len, values) = (values.len(), values.join(","));
    passes(&format!(
        "opgauge 1\ninput x f32[{len}] = [{values}]\ny f32[{len}] = {call}\noutput y\n"
    ));
}

#[rstest]
#[case::no_key(&["x f64[3]"], "y f64[3] = relu.out(x)")]
#[case::declined(
    &["x f32[1,1,3]", "w f32[1,1,2]"],
    "y f32[1,1,4] = convolution.out(x, w, none, [1], [0], [1], true, [0], 1)"
)]
#[case::partly(&["x f32[3]", "z f64[3]"], "y f64[3] = add.out(x, z)\nr f32[3] = relu.out(x)")]
fn a_case_that_falls_back_is_unsupported(#[case] inputs: &[&str], #[case] call: &str) {
    let sandbox = Sandbox::new();
    sandbox.write("a.case", fixture(inputs, call));
    sandbox.opgauge("check a.case --backend portable").exits(0);
    let ran = sandbox.opgauge("check a.case --backend cpu").exits(2);
    assert!(ran.stderr.contains("unsupported: it fell back"), "{}", ran.stderr);
}

#[test]
fn a_program_that_only_falls_back_runs_but_does_not_pass() {
    let sandbox = Sandbox::new();
    sandbox.opgauge("gen --out cases --ops acos.out --cases 1").exits(0);
    let folder = format!("cases/{}", sandbox.list("cases")[0]);
    std::fs::remove_file(sandbox.path(&format!("{folder}/fixture.case"))).unwrap();
    let ran = sandbox.opgauge("check cases --backend cpu").exits(2);
    assert!(ran.stderr.contains("unsupported: it fell back"), "{}", ran.stderr);
    let outputs = ["cpu", "portable"].map(|backend| {
        let files = format!("{folder}/program.pte --input {folder}/inputs.safetensors");
        sandbox.opgauge(&format!("exec {files} --output out --backend {backend}")).exits(0);
        std::fs::read(sandbox.path("out")).unwrap()
    });
    assert_eq!(outputs[0], outputs[1]);
}

#[test]
fn an_unknown_setting_is_refused() {
    let ran = Sandbox::new().opgauge_with("run --backend cpu", &environment("fast"));
    ran.complains(&["OPGAUGE_CPU", "\"fast\""]);
}

#[test]
fn a_view_beside_a_tuned_call_is_no_fallback() {
    let sandbox = Sandbox::new();
    let add = "input x f32[4] = [1, 2, 3, 4]\ny f32[4] = add.out(x, x)";
    sandbox
        .write("a.case", format!("opgauge 1\n{add}\nn i64[] = sym_size.int(y, 0)\noutput y, n\n"));
    sandbox.opgauge("convert a.case a").exits(0);
    let program = Program::open(sandbox.path("a/program.pte"), Verification::Minimal).unwrap();
    let mut backend = opgauge_runtime::cpu::backend().unwrap();
    let mut method = backend.load(&program, "forward", MethodOptions::new()).unwrap();
    method.execute(&[Tensor::from_slice(&[4], &[1f32; 4]).unwrap()]).unwrap();
    assert_eq!(method.own_kernels(), opgauge_runtime::OwnKernels::All);
}
