//! The `webgpu` backend in both its homes, and the WebAssembly build in node and in a browser.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use rstest::rstest;
use serde_json::Value;

use crate::installed;
use crate::processes::browser;
use crate::support::{
    Sandbox, count, findings, floats, read_tensors, repository, tensor_file, text,
};

/// Only a kernel that never ends should meet the deadline, however busy the machine is.
const PATIENT: &str = "--timeout 120";

/// A process that ends with the test.
struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        Command::new("kill").arg(self.0.id().to_string()).status().unwrap();
        self.0.wait().unwrap();
    }
}

/// Where programs run, with whatever has to be running for that.
struct Home {
    /// What comes before a backend's name.
    prefix: String,
    _processes: Vec<Running>,
    sandbox: Sandbox,
}

impl Home {
    fn native() -> Self {
        Self { prefix: String::new(), _processes: Vec::new(), sandbox: Sandbox::new() }
    }

    /// The page in headless Chromium, behind TVM's proxy on loopback.
    fn browser() -> Self {
        let files = glob::glob(installed::web_folder().join("*").to_str().unwrap()).unwrap();
        let mut proxy = Command::new(installed::python("tvm"));
        proxy.arg(repository("tests/peers/tvm_peer.py")).args(["proxy", "--serve"]);
        proxy.args(files.map(Result::unwrap)).stdout(Stdio::piped());
        let (mut proxy, mut ready) = (Running(proxy.spawn().unwrap()), String::new());
        BufReader::new(proxy.0.stdout.as_mut().unwrap()).read_line(&mut ready).unwrap();
        let port =
            |name| ready.split_whitespace().find_map(|word| word.strip_prefix(name)).unwrap();

        let sandbox = Sandbox::new();
        let mut chromium = browser(&sandbox);
        chromium.arg("--enable-unsafe-webgpu");
        chromium.arg("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1");
        chromium.arg(format!("http://127.0.0.1:{}/index.html?key=page", port("ws=")));
        let chromium =
            Running(chromium.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap());
        let prefix = format!("rpc://page@127.0.0.1:{}/", port("port="));
        Self { prefix, _processes: vec![chromium, proxy], sandbox }
    }

    /// Runs a command that writes a JSON report, and gives that.
    #[track_caller]
    fn report(&self, command: &str, backend: &str, code: i32) -> Value {
        let command = format!("{command} --backend {}{backend} --json report.json", self.prefix);
        let ran =
            self.sandbox.opgauge_with(&command, &[("OPGAUGE_DEVICE_WAIT", "300")]).exits(code);
        print!("{}", ran.stdout);
        self.sandbox.json("report.json")
    }

    #[track_caller]
    fn assert_five_thousand_pass(&self, backend: &str, cases: u32) -> Value {
        let report = self.report(&format!("run --cases {cases} --seed 1 {PATIENT}"), backend, 0);
        assert!(count(&report, "pass") >= 5_000, "{}", report["counts"]);
        assert!(count(&report, "undecided") < 100, "{}", report["counts"]);
        report
    }
}

#[cfg(not(feature = "webgpu"))]
#[test]
fn without_the_feature_it_says_how_to_get_it() {
    Sandbox::new().opgauge("run --backend webgpu --cases 1").complains(&["--features webgpu"]);
}

#[test]
#[ignore = "needs the feature webgpu; ci/wasm runs it"]
fn without_a_device_it_says_how_to_get_one() {
    let ran = Sandbox::new().opgauge_with("run --backend webgpu", &[("WGPU_BACKEND", "noop")]);
    ran.complains(&["cannot start", "mesa-vulkan-drivers"]);
}

fn backend_in_node() -> String {
    installed::node();
    format!("worker:{}", installed::web_folder().join("node.js").display())
}

#[test]
#[ignore = "needs the WebAssembly build and node; ci/wasm runs it"]
fn generated_cases_pass_in_node() {
    let backend = backend_in_node();
    assert_eq!(count(&Home::native().assert_five_thousand_pass(&backend, 6_000), "unsupported"), 0);
}

#[test]
#[ignore = "needs the WebAssembly build and node; ci/wasm runs it"]
fn exported_models_and_fixtures_pass_in_node() {
    let backend = backend_in_node();
    let command = format!("check @tests/programs/models @fixtures {PATIENT}");
    let counts = |backend| Home::native().report(&command, backend, 0)["counts"].clone();
    // No backend without an exporter takes fixtures/exporter/constrained-size.case.
    assert_eq!(counts(&backend)["unsupported"], 1);
    assert_eq!(counts(&backend), counts("portable"));
}

#[test]
#[ignore = "needs the WebAssembly build, Chromium and TVM; ci/wasm runs it"]
fn generated_cases_pass_in_a_browser() {
    let report = Home::browser().assert_five_thousand_pass("portable", 6_000);
    assert_eq!(count(&report, "unsupported"), 0);
}

#[test]
#[ignore = "needs the WebAssembly build, Chromium and TVM; ci/wasm runs it"]
fn the_page_outlives_kernels_that_crash_or_hang() {
    let home = Home::browser();
    let (crash, hang) = (
        "opgauge 1\ninput x i32[1] = [-2147483648]\ninput d i32[1] = [-1]\n\
         y i32[1] = remainder.Tensor_out(x, d)\noutput y\n",
        "opgauge 1\ninput x f32[0] = []\ny f32[0] = roll.out(x, [1], [0])\noutput y\n",
    );
    for (case, timeout, symptom) in [(crash, 120, "crash"), (hang, 1, "hang")] {
        home.sandbox.write("one.case", case);
        let report = home.report(&format!("check one.case --timeout {timeout}"), "faulty", 1);
        assert_eq!(text(&findings(&report)[0], "symptom"), symptom);
        assert_eq!(report.to_string().contains("with overflow"), symptom == "crash", "{report}");
        home.report(&format!("check one.case {PATIENT}"), "portable", 0);
    }
}

/// Sizes that generated cases seldom reach: rows of workgroups, many passes, and sums longer than a shader may loop.
const LARGE: [&str; 6] = [
    "input x f32[70001,1,1] = ramp(0)\ny f32[70001,1,1] = bmm.out(x, x)",
    "input x i32[3,300000] = ramp(-7)\ny i64[3] = sum.IntList_out(x, [1], false, none)",
    "input x f32[2,300000] = ramp(0)\ny i64[2] = argmax.out(x, 1, false)",
    "input x i64[9,40001] = ramp(-5)\nconst w i64[40001,10] = ramp(3)\ny i64[9,10] = mm.out(x, w)",
    "input x f32[1,1,300,300] = fill(2)\ny f32[1,1,1,1] = _adaptive_avg_pool2d.out(x, [1, 1])",
    "input x i64[1,16000,3,4] = ramp(1)\nconst w i64[4,8000,3,3] = ramp(-9)\nconst b i64[4] = ramp(1)\n\
     y i64[1,4,1,2] = convolution.out(x, w, b, [1], [0], [1], false, [0], 2)",
];

#[rstest]
#[case::natively(Home::native)]
#[case::in_a_browser(Home::browser)]
#[ignore = "needs the feature webgpu, a Vulkan driver, Chromium and TVM; ci/wasm runs it"]
fn webgpu_passes_generated_and_large_cases_and_can_be_timed(#[case] start: fn() -> Home) {
    let home = start();
    let report = home.assert_five_thousand_pass("webgpu", 7_000);
    let passes =
        |name: &str| report["operators"][format!("aten::{name}")]["pass"].as_u64().unwrap();
    for name in
        ["tanh.out", "var.out", "_softmax.out", "bmm.out", "convolution.out", "avg_pool2d.out"]
    {
        assert!(passes(name) > 10, "{name}");
    }
    assert_eq!(passes("flip.out"), 0);

    for (number, case) in LARGE.iter().enumerate() {
        home.sandbox
            .write(&format!("large/{number}.case"), format!("opgauge 1\n{case}\noutput y\n"));
    }
    let report = home.report(&format!("check large @fixtures/webgpu {PATIENT}"), "webgpu", 0);
    assert_eq!(count(&report, "pass"), LARGE.len() as u64 + 2);

    let inputs = [("0", floats(&[2, 2], &[1.0; 4])), ("1", floats(&[2, 2], &[10.0; 4]))];
    home.sandbox.write("in", tensor_file(&inputs));
    let model = "@tests/programs/features/add.pte --input in";
    home.report(&format!("bench {model}"), "webgpu", 0);
    home.sandbox
        .opgauge(&format!("exec {model} --output out --backend {}webgpu", home.prefix))
        .exits(0);
    assert_eq!(read_tensors(&home.sandbox.path("out"))["0"], floats(&[2, 2], &[11.0; 4]));
}
