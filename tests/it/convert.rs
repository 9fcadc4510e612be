//! Conversions between fixtures, case folders and bundled programs, and NumPy's files as inputs.

use proptest::prelude::*;
use rstest::rstest;

use crate::peers::script;
use crate::support::{Sandbox, count, floats, read_tensors, seeded};

const ADD: &str = "opgauge 1\ninput x f32[2,3] = [1, 2, 3, 4, 5, 6]\nconst w f32[3] = [10, 20, 30]\ny f32[2,3] = add.out(x, w)\noutput y\n";

#[test]
fn a_fixture_comes_back_from_a_bundled_program_and_from_a_bare_folder() {
    let sandbox = Sandbox::new();
    sandbox.opgauge("gen --out cases --cases 214").exits(0);
    let calls = |text: String| {
        let lines = text.lines().filter(|line| !line.starts_with(['#', ' ']));
        let mut calls: Vec<_> = lines.filter_map(|line| line.split_once(" = ")).collect();
        calls.retain(|(left, _)| left.starts_with('y'));
        calls
            .iter()
            .map(|(left, right)| format!("{left} {:?}", right.split('(').next()))
            .collect::<Vec<_>>()
    };
    for name in sandbox.list("cases") {
        sandbox.opgauge(&format!("convert cases/{name}/fixture.case a.bpte")).exits(0);
        sandbox.opgauge(&format!("convert a.bpte back/{name}.case")).exits(0);
        let original = sandbox.read(&format!("cases/{name}/fixture.case"));
        assert_eq!(calls(sandbox.read(&format!("back/{name}.case"))), calls(original));
    }
    sandbox.opgauge("convert @tests/programs/models/convnet back/convnet.case").exits(0);
    sandbox.opgauge("convert @tests/programs/models/convnet convnet.bpte").exits(0);
    sandbox.opgauge("convert convnet.bpte back/convnet").exits(0);
    sandbox.opgauge("check back --json check.json").exits(0);
    assert!(count(&sandbox.json("check.json"), "pass") > 205);
    assert!(sandbox.read("back/convnet.case").contains("\nexpect "));
}

#[test]
fn steps_become_test_cases_and_folders() {
    let sandbox = Sandbox::new();
    sandbox.write("a.case", format!("{ADD}step\ninput x = fill(1)\n"));
    sandbox.opgauge("convert a.case a.bpte").exits(0);
    sandbox.opgauge("convert a.bpte folders").exits(0);
    assert_eq!(sandbox.list("folders"), ["0", "1"]);
    let second = read_tensors(&sandbox.path("folders/1/expected.safetensors"));
    assert_eq!(second["0"], floats(&[2, 3], &[11.0, 21.0, 31.0, 11.0, 21.0, 31.0]));
    sandbox.opgauge("convert a.bpte b.case").exits(0);
    assert!(sandbox.read("b.case").contains("step\ninput x0 = fill(1)\nexpect y = [11, 21"));
}

#[rstest]
#[case("@fixtures/pytorch/fmod-overflow.case", "PyTorch has a known bug")]
#[case("random.case", "no single right answer")]
fn a_folder_without_an_answer_says_why(#[case] fixture: &str, #[case] reason: &str) {
    let sandbox = Sandbox::new();
    sandbox.write("random.case", "opgauge 1\ny f32[2] = rand.out([2])\noutput y\n");
    let ran = sandbox.opgauge(&format!("convert {fixture} folder")).exits(0);
    assert!(ran.stdout.contains(reason), "{}", ran.stdout);
}

#[test]
fn what_cannot_be_converted_is_refused_by_name() {
    let sandbox = Sandbox::new();
    sandbox.write("a.case", ADD).write("junk.bpte", "0123456789").write("a.txt", "");
    sandbox.opgauge("convert a.case b.case").complains(&["b.case", "the same form"]);
    sandbox.opgauge("convert junk.bpte b.case").complains(&["junk.bpte: not a bundled program"]);
    sandbox.opgauge("convert a.txt b.case").complains(&["a.txt: not a .case file"]);
    sandbox.opgauge("convert @fixtures/examples/cache-update.case state.bpte").exits(0);
    sandbox.opgauge("convert state.bpte folders").complains(&["state.bpte", "share state"]);
    assert_eq!(sandbox.list("."), ["a.case", "a.txt", "junk.bpte", "state.bpte"]);
}

fn npy(dtype: &str, is_fortran: &str, shape: &str, data: impl Iterator<Item = u8>) -> Vec<u8> {
    let header =
        format!("{{'descr': '{dtype}', 'fortran_order': {is_fortran}, 'shape': {shape}, }}\n");
    let start = [b"\x93NUMPY\x01\x00", &(header.len() as u16).to_le_bytes()[..], header.as_bytes()];
    start.concat().into_iter().chain(data).collect()
}

fn exec(sandbox: &Sandbox, input: &[u8]) -> crate::support::Ran {
    sandbox.write("a.case", ADD).write("in.npy", input).opgauge("convert a.case a").exits(0);
    sandbox.opgauge("exec a/program.pte --input in.npy --output out")
}

#[rstest]
#[case::plain(npy("<f4", "False", "(2, 3)", [1f32, 2., 3., 4., 5., 6.].into_iter().flat_map(f32::to_le_bytes)))]
#[case::fortran(npy(">f4", "True", "(2, 3)", [1f32, 4., 2., 5., 3., 6.].into_iter().flat_map(f32::to_be_bytes)))]
fn an_npy_file_is_an_input(#[case] input: Vec<u8>) {
    let sandbox = Sandbox::new();
    exec(&sandbox, &input).exits(0);
    let sums = floats(&[2, 3], &[11.0, 22.0, 33.0, 14.0, 25.0, 36.0]);
    assert_eq!(read_tensors(&sandbox.path("out"))["0"], sums);
}

#[rstest]
#[case(npy("<f4", "False", "(2, 3)", 0..20), "20 bytes of data, and its header says 24")]
#[case(npy("|O", "False", "(2, 3)", 0..24), "\"|O\" is not supported")]
#[case(npy("<f8", "False", "(2, 3)", 0..48), "it is f64[2,3], and the program wants f32[2,3]")]
#[case(npy("<f4", "False", "(99999999999, 99999999999)", 0..24), "in.npy")]
#[case(b"PK\x03\x04 and no more".into(), "not a whole .npz file")]
fn a_bad_numpy_file_is_refused(#[case] input: Vec<u8>, #[case] complaint: &str) {
    exec(&Sandbox::new(), &input).complains(&["in.npy", complaint]);
}

proptest! {
    #![proptest_config(seeded(60))]

    #[test]
    fn a_damaged_bundle_is_an_error_or_converts(changes in prop::collection::vec(any::<(usize, u8)>(), 1..4)) {
        let sandbox = Sandbox::new();
        sandbox.write("a.case", ADD).opgauge("convert a.case a.bpte").exits(0);
        let mut bytes = std::fs::read(sandbox.path("a.bpte")).unwrap();
        // The bundle's own tables come first.
        changes.into_iter().for_each(|(at, byte)| bytes[at % 320] = byte);
        let ran = sandbox.write("a.bpte", bytes).opgauge("convert a.bpte b.case");
        prop_assert!(ran.code == 0 || (ran.code == 2 && ran.stderr.contains("a.bpte")), "{}", ran.stderr);
    }
}

#[test]
#[ignore = "needs ExecuTorch; ci/peers runs it"]
fn executorch_verifies_our_bundles_and_we_read_its_own_and_numpys_files() {
    let sandbox = Sandbox::new();
    sandbox.write("a.case", ADD).opgauge("convert a.case a.bpte").exits(0);
    sandbox.opgauge("convert @tests/programs/models/convnet b.bpte").exits(0);
    sandbox.opgauge("convert @tests/programs/reported/flip-channels-last c.bpte").exits(0);
    let outcomes = script(&sandbox, "bundles.py", &["verify", "a.bpte", "b.bpte", "c.bpte"]);
    assert_eq!(outcomes, "verified\nverified\ndiffers");

    script(&sandbox, "bundles.py", &["make"]);
    sandbox.opgauge("convert theirs.bpte theirs/folders").exits(0);
    sandbox.opgauge("convert theirs.bpte theirs/steps.case").exits(0);
    assert!(sandbox.opgauge("check theirs").exits(0).stdout.contains("3 passed"));
    let inputs = [
        "theirs/folders/0/inputs.safetensors",
        "plain.npy",
        "fortran.npy",
        "plain.npz",
        "named.npz",
    ];
    let outputs = inputs.map(|input| {
        sandbox
            .opgauge(&format!("exec theirs/folders/0/program.pte --input {input} --output out"))
            .exits(0);
        read_tensors(&sandbox.path("out"))
    });
    assert!(outputs.iter().all(|each| *each == outputs[0]));
}

#[test]
fn state_that_lies_where_an_empty_input_does_is_no_view_of_it() {
    let sandbox = Sandbox::new();
    let tensors = "input e f32[0] = []\nstate s f32[2] = [1, 2]\ninput x f32[2] = [3, 4]";
    let calls = "y f32[2] = add.out(s, x)\nz f32[0] = neg.out(e)\nw f32[2] = neg.out(y)";
    sandbox.write("a.case", format!("opgauge 1\n{tensors}\n{calls}\noutput w, z\n"));
    sandbox.opgauge("convert a.case a.bpte").exits(0);
    sandbox.opgauge("convert a.bpte b.case").exits(0);
    assert!(sandbox.read("b.case").contains("\nstate "));
}
