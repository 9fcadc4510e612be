//! The layers that `cpu` prepares at load: what it fuses, and that the results are right.

use rstest::rstest;

use crate::cpu::environment;
use crate::support::{Sandbox, count, text};

const SETTINGS: [&str; 3] = ["", "no-avx512", "scalar"];

#[rstest]
fn generated_models_pass(#[values("--models", "--quantize")] form: &str) {
    for (seed, setting) in SETTINGS.into_iter().enumerate() {
        let sandbox = Sandbox::full_size();
        let run = format!(
            "run --backend cpu {form} --cases 300 --seed {seed} --timeout 30 --json r.json"
        );
        sandbox.opgauge_with(&run, &environment(setting)).exits(0);
        assert!(count(&sandbox.json("r.json"), "pass") > 200);
    }
}

/// The operators that a case folder's program runs as.
fn operators(sandbox: &Sandbox, folder: &str, backend: &str) -> Vec<String> {
    let files = format!("{folder}/program.pte --input {folder}/inputs.safetensors");
    sandbox
        .opgauge(&format!("profile {files} --backend {backend} --source portable --json p.json"))
        .exits(0);
    let report = sandbox.json("p.json");
    let rows = report["operators"].as_array().unwrap();
    let mut names: Vec<_> = rows.iter().map(|row| text(row, "operator").to_owned()).collect();
    names.sort();
    names
}

const WINDOW: &str = "[1,1], [1,1], [1,1], false, [0,0], 1";
const STEPS: &str = "-128, 127, i8";

/// Channels and pixels are ragged, and enough for three threads.
#[rstest]
#[case::residual_block(
    "input x f32[2,37,13,11] = draw(exact, seed=1)
     const w f32[37,37,3,3] = draw(exact, seed=2)
     const mean f32[37] = draw(normal, seed=3)
     const variance f32[37] = draw(positive, seed=4)
     a f32[2,37,13,11] = convolution.out(x, w, mean, WINDOW)
     b f32[2,37,13,11] = relu.out(a)
     c f32[2,37,13,11] = convolution.out(b, w, none, WINDOW)
     d f32[2,37,13,11], m f32[0], v f32[0] = \
       _native_batch_norm_legit_no_training.out(c, variance, none, mean, variance, 0.1, 1e-5)
     y f32[2,37,13,11] = add.out(b, d)",
    &["cpu::layer(convolution,_native_batch_norm_legit_no_training,add)", "cpu::layer(convolution,relu)"]
)]
#[case::stem(
    "input x f32[1,3,45,51] = draw(with_nan, seed=1)
     input z f32[1,70,12,13] channels_last = draw(normal, seed=3)
     const w f32[70,3,7,5] = draw(exact, seed=2)
     a f32[1,70,23,24] = convolution.out(x, w, none, [2,2], [3,2], [1,2], false, [0,0], 1)
     b f32[1,70,12,13], i i64[1,70,12,13] = max_pool2d_with_indices.out(a, [3,3], [2,2], [1,1], [1,1], true)
     y f32[1,70,12,13] = add.out(b, z)",
    &["cpu::layer(convolution)", "cpu::layer(max_pool2d_with_indices,add)"]
)]
#[case::more_filters_than_pixels(
    "input x f32[20,300] = draw(exact, seed=1)
     const w f32[333,300] = draw(exact, seed=2)
     const b f32[333] = draw(normal, seed=3)
     t f32[300,333] = permute_copy.out(w, [1,0])
     a f32[20,333] = addmm.out(b, x, t)
     y f32[20,333] = gelu.out(a)",
    &["cpu::layer(addmm,gelu)"]
)]
#[case::quantized_block(
    "input x i8[1,35,19,17] = draw(wide, seed=1)
     const w i8[35,35,3,3] = draw(wide, seed=2)
     const scales f32[35] = draw(positive, seed=3)
     const b f32[35] = draw(normal, seed=4)
     r f32[1,35,19,17] = dequantize_per_tensor.out(x, 0.5, -7, STEPS)
     a f32[1,35,19,17] = dequantize_per_tensor.out(x, 0.001, -7, STEPS)
     m f32[35,35,3,3] = dequantize_per_channel.out(w, scales, none, 0, STEPS)
     c f32[1,35,19,17] = convolution.out(a, m, b, WINDOW)
     q i8[1,35,19,17] = quantize_per_tensor.out(c, 4.0, 11, STEPS)
     d f32[1,35,19,17] = dequantize_per_tensor.out(q, 4.0, 11, STEPS)
     s f32[1,35,19,17] = add.out(d, r)
     y i8[1,35,19,17] = quantize_per_tensor.out(s, 5.0, -3, STEPS)",
    &["cpu::layer(convolution,quantize_per_tensor,dequantize_per_tensor,add,quantize_per_tensor)"]
)]
#[case::scales_along_the_sum(
    "input x i8[9,50] = draw(wide, seed=1)
     const w i8[41,50] = draw(wide, seed=2)
     const scales f64[50] = draw(positive, seed=3)
     a f32[9,50] = dequantize_per_tensor.out(x, 0.25, 3, STEPS)
     m f32[41,50] = dequantize_per_channel.out(w, scales, none, 1, STEPS)
     t f32[50,41] = permute_copy.out(m, [1,0])
     y f32[9,41] = mm.out(a, t)",
    &["cpu::layer(mm)", "quantized_decomposed::dequantize_per_tensor.out"]
)]
fn a_layer_is_one_call_and_is_right(#[case] body: &str, #[case] calls: &[&str]) {
    let sandbox = Sandbox::new();
    let body = body.replace("WINDOW", WINDOW).replace("STEPS", STEPS);
    sandbox.write("a.case", format!("opgauge 1\n{body}\noutput y\n"));
    for setting in SETTINGS {
        let check = "check a.case --backend cpu --timeout 60 --json r.json";
        sandbox.opgauge_with(check, &environment(setting)).exits(0);
        assert_eq!(count(&sandbox.json("r.json"), "pass"), 1);
    }
    sandbox.opgauge("convert a.case a").exits(0);
    assert_eq!(operators(&sandbox, "a", "cpu"), calls);
}

/// The exporter reuses memory, and makes views by planning one tensor on another.
#[rstest]
#[case("models/convnet", true)]
#[case("models/convnet-channels-last", true)]
#[case("models/gpt2", true)]
#[case("quantized/pt2e-convnet", true)]
#[case("models/dynamic-batch", false)]
#[case("models/kv-cache", false)]
fn an_exported_model_gives_pytorchs_answer(#[case] model: &str, #[case] is_fused: bool) {
    let (sandbox, folder) = (Sandbox::new(), format!("@tests/programs/{model}"));
    sandbox.opgauge(&format!("check {folder} --backend cpu --timeout 60")).exits(0);
    let names = operators(&sandbox, &folder, "cpu");
    assert_eq!(names.iter().any(|name| name.starts_with("cpu::layer")), is_fused, "{names:?}");
}

#[rstest]
#[case::an_operand_changes_before_the_last_call(
    "input c f32[1,2,1,2] = [1, 2, 3, 4]
     input v f32[1,1,1,2] = [100, 200]
     const w f32[1,2,1,1] = fill(1)
     a f32[1,1,1,2] = convolution.out(c, w, none, [1,1], [0,0], [1,1], false, [0,0], 1)
     u f32[1] = update_cache.out(v, c, 0)
     y f32[1,1,1,2] = relu.out(a)"
)]
#[case::the_padding_dwarfs_the_input(
    "input x f32[40,64,1,1] = draw(exact, seed=1)
     const w f32[8,64,1,1] = draw(exact, seed=2)
     y f32[40,8,3,3] = convolution.out(x, w, none, [31,31], [31,31], [1,1], false, [0,0], 1)"
)]
fn what_would_go_wrong_in_a_layer_is_left_alone(#[case] body: &str) {
    let sandbox = Sandbox::new();
    sandbox
        .write("a.case", format!("opgauge 1\n{body}\noutput y\n"))
        .opgauge("convert a.case a")
        .exits(0);
    let names = operators(&sandbox, "a", "cpu");
    assert!(names.contains(&"aten::convolution.out".into()), "{names:?}");
}

#[test]
fn a_trace_of_values_has_every_call() {
    let sandbox = Sandbox::new();
    let folder = "@tests/programs/models/convnet";
    let files = format!("{folder}/program.pte --input {folder}/inputs.safetensors --output out");
    sandbox.opgauge(&format!("exec {files} --backend cpu --trace trace.bin")).exits(0);
    let dump = sandbox.opgauge("trace dump trace.bin").exits(0).stdout;
    assert!(dump.contains("aten::convolution.out") && !dump.contains("cpu::layer"));
}
