//! The commands that read traces: `trace dump`, `diff` and `export`.

use opgauge_runtime::trace::{Event, EventKind, Tracer};
use rstest::rstest;
use serde_json::{Value, json};

use super::{ADD, events, packets, with_inputs};
use crate::support::{Sandbox, floats, repository, tensor_file};

fn sample(name: &str) -> Vec<u8> {
    std::fs::read(repository("tests/traces").join(name)).unwrap()
}

/// What Halide prints where we print `line`: no bfloat16 values, and at most 4,094 bytes.
fn as_halide_prints(line: &str, event: &Value) -> String {
    let mut line = line.to_owned();
    if event["type"] == "bf16" {
        let (head, values) = line.split_once(" = ").unwrap();
        assert!(values.contains(['e', 'n']), "{line}");
        line = format!("{head} = {}", values.replace(|c| !"<>, \n".contains(c), ""));
    }
    line.truncate(4094);
    line
}

#[rstest]
fn halides_traces_dump_as_its_text(
    #[values(
        "float_edges",
        "oversize_packet",
        "scalar_blur",
        "tags_zero_dim",
        "types_scalar",
        "vector_tuple"
    )]
    name: &str,
) {
    let sandbox = Sandbox::new();
    for layout in ["halide-21", "halide-next"] {
        let file = format!("@tests/traces/{layout}/{name}.bin");
        let ours = sandbox.opgauge(&format!("trace dump {file} --format halide")).exits(0).stdout;
        let lines = ours.split_inclusive('\n').zip(events(&sandbox, &file));
        let theirs: String = lines.map(|(line, event)| as_halide_prints(line, &event)).collect();
        assert_eq!(theirs.as_bytes(), sample(&format!("halide-21/{name}.txt")), "{layout}");
    }
}

#[rstest]
fn both_layouts_hold_the_same_events(
    #[values("parallel_rows", "vector_bool", "types_scalar")] name: &str,
) {
    let [old, new] =
        ["halide-21", "halide-next"].map(|layout| sample(&format!("{layout}/{name}.bin")));
    let sandbox = Sandbox::new();
    sandbox.write("old", &old).write("new", &new).write("all", [&old[..], &new, &old].concat());
    let dump = |file| sandbox.opgauge(&format!("trace dump {file}")).exits(0).stdout;
    assert_eq!(dump("old").lines().count(), packets(&old).len());
    assert_eq!(dump("all"), dump("new").repeat(3));
    sandbox.opgauge("trace diff old new").exits(0);
}

#[test]
fn parallel_tasks_of_the_later_layout_are_printed_and_make_no_difference() {
    let (sandbox, name) = (Sandbox::new(), i32::from_ne_bytes(*b"f\0\0\0"));
    let (begin, end) = ([28, 8, 0, 1, 0, 0, name], [28, 9, 1, 4, 0, 0, name]);
    let store = |parent| [32, 1, parent, 0, 0x0001_2000, 0, 7, name];
    let (task, task_end) = ([28, 11, 1, 2, 5, 0, name], [28, 12, 2, 3, 0, 0, name]);
    let file = |packets: &[&[i32]]| {
        packets.concat().into_iter().flat_map(i32::to_ne_bytes).collect::<Vec<_>>()
    };
    sandbox
        .write("a", file(&[&begin, &task, &store(2), &task_end, &end]))
        .write("b", file(&[&begin, &store(1), &end]));
    let expected = "Begin pipeline f.0()\nBegin parallel task f.0() thread_id = 5\nStore f.0() = 7\n\
        End parallel task f.0()\nEnd pipeline f.0()\n";
    assert_eq!(sandbox.opgauge("trace dump a").exits(0).stdout, expected);
    sandbox.opgauge("trace diff a b").exits(0);
}

#[rstest]
fn a_cut_or_damaged_file_gives_its_whole_packets_and_then_the_offset(
    #[values("halide-21", "halide-next")] layout: &str,
) {
    let (sandbox, whole) = (Sandbox::new(), sample(&format!("{layout}/scalar_blur.bin")));
    let offset = packets(&whole)[..10].concat().len();
    let changed =
        |at: usize, word: i32| [&whole[..at], &word.to_ne_bytes(), &whole[at + 4..]].concat();
    let text = String::from_utf8(sample("halide-21/scalar_blur.txt")).unwrap();
    let first_ten: String = text.split_inclusive('\n').take(10).collect();
    let kind_at = offset + if layout == "halide-21" { 12 } else { 4 };
    let cuts = [2, 30].map(|extra| whole[..offset + extra].to_vec());
    let sizes = [0, 8, 46, 400, -4].map(|size| changed(offset, size));
    for bad in cuts.into_iter().chain(sizes).chain([changed(kind_at, 99)]) {
        let ran = sandbox.write("bad.bin", bad).opgauge("trace dump bad.bin").exits(2);
        assert_eq!(ran.stdout, first_ten);
        assert!(
            ran.stderr.contains("bad.bin") && ran.stderr.contains(&format!("offset {offset}:")),
            "{}",
            ran.stderr
        );
    }
    sandbox
        .write("whole", &whole)
        .opgauge("trace diff whole bad.bin")
        .complains(&["bad.bin", "offset"]);
    sandbox.opgauge("trace export bad.bin --output out.json").complains(&["bad.bin", "offset"]);
    assert!(sandbox.json("out.json")["traceEvents"].as_array().unwrap().len() > 4);
}

#[test]
fn what_is_no_trace_is_refused_and_replaces_nothing() {
    let sandbox = Sandbox::new();
    sandbox.write("out.json", "old").write("trace", sample("halide-21/scalar_blur.bin"));
    sandbox.opgauge("trace dump missing").complains(&["missing"]);
    sandbox.opgauge("trace dump .").complains(&["folder"]);
    sandbox.opgauge("trace dump @tests/traces/halide-21/scalar_blur.txt").complains(&["as text"]);
    sandbox.opgauge("trace diff /dev/zero trace").complains(&["/dev/zero", "offset 0"]);
    sandbox
        .opgauge("trace export @Cargo.toml --output out.json")
        .complains(&["Cargo.toml", "offset 0"]);
    sandbox.opgauge("trace export trace --output trace").complains(&["would replace"]);
    assert_eq!(sandbox.read("out.json"), "old");
}

#[test]
fn diff_ignores_ids_and_the_order_of_threads_but_not_a_lost_or_doubled_event() {
    let (sandbox, file) = (Sandbox::new(), sample("halide-21/parallel_rows.bin"));
    let word = |packet: &[u8], index: usize| i32::from_ne_bytes(packet.as_chunks().0[index]);
    let renumbered = packets(&file).into_iter().map(|packet| {
        let [id, parent] = [1, 4].map(|index| (word(packet, index) * 3).to_ne_bytes());
        [&packet[..4], &id, &packet[8..16], &parent, &packet[20..]].concat()
    });
    let mut other: Vec<_> = renumbered.collect();
    other.chunk_by_mut(|a, b| word(a, 3) < 2 && word(b, 3) < 2).for_each(<[_]>::reverse);
    sandbox.write("a", &file).write("b", other.concat());
    assert!(sandbox.opgauge("trace diff a b").exits(0).stdout.contains("in another order"));

    let store = other.iter().position(|packet| word(packet, 3) == 1).unwrap();
    sandbox.write("doubled", [&other[..=store], &other[store..]].concat().concat());
    sandbox.write("lost", [&other[..store], &other[store + 1..]].concat().concat());
    for (file, lacking) in [("doubled", "a"), ("lost", "lost")] {
        let said = sandbox.opgauge(&format!("trace diff a {file}")).exits(1).stdout;
        assert!(
            said.contains(&format!("\n{lacking} has no such event")) && said.contains("> Store"),
            "{said}"
        );
    }
}

#[test]
fn diff_minds_the_order_of_calls_of_stores_to_one_place_and_of_executions() {
    let sandbox = Sandbox::new();
    let write = |file, executions: &[&[(&str, [i32; 2])]]| {
        let tracer = Tracer::to_file(sandbox.path(file)).unwrap();
        for calls in executions {
            let pipeline = tracer.emit(&Event::new(EventKind::BeginPipeline, "forward"));
            for (name, values) in *calls {
                let produce = tracer
                    .emit(&Event::new(EventKind::Produce, name).under(pipeline).with_tag("op"));
                for value in values.chunks(1) {
                    tracer.emit(
                        &Event::new(EventKind::Store, name)
                            .under(produce)
                            .with_values(value)
                            .unwrap(),
                    );
                }
                tracer.emit(&Event::new(EventKind::EndProduce, name).under(produce));
            }
            tracer.emit(&Event::new(EventKind::EndPipeline, "forward").under(pipeline));
        }
    };
    let (f, g, h) = (("f", [1, 2]), ("g", [1, 2]), ("h", [1, 2]));
    write("a", &[&[f, g], &[h]]);
    write("calls", &[&[g, f], &[h]]);
    write("stores", &[&[f, ("g", [2, 1])], &[h]]);
    write("executions", &[&[h], &[f, g]]);
    for (file, line) in
        [("calls", "> Produce g"), ("stores", "> Store g.0() = 2"), ("executions", "> Produce h")]
    {
        let said = sandbox.opgauge(&format!("trace diff a {file}")).exits(1).stdout;
        assert!(said.contains(line), "{said}");
    }
}

#[test]
fn diff_shows_the_first_difference_with_its_operator_and_exact_values() {
    let sandbox = Sandbox::new();
    for (file, last) in [("a", 1e-7), ("again", 1e-7), ("b", 2e-7)] {
        with_inputs(&sandbox, last).opgauge(&format!("{ADD} --trace {file}")).exits(0);
    }
    assert_eq!(
        sandbox.opgauge("trace diff a again").exits(0).stdout,
        "The traces have the same 23 events.\n"
    );
    let said = sandbox.opgauge("trace diff a b").exits(1).stdout;
    for part in [
        "a, event 14 at offset",
        "in Produce v2.0(0, 2, 0, 2) tag = \"aten::add.out\"",
        "> Load v1.0(<1, 1>",
    ] {
        assert!(said.contains(part), "{said}");
    }
    assert!(said.ends_with("v1.0[1, 1] is 1e-7 in a and 2e-7 in b\n"), "{said}");
}

#[test]
fn a_checksum_stands_for_the_elements_that_are_left_out() {
    let sandbox = Sandbox::new();
    for (file, last) in [("a", 0.0), ("b", 1.0)] {
        let mut values = vec![0.0; 5000];
        values[4999] = last;
        sandbox.write("in", tensor_file(&[("0", floats(&[5000], &values))]));
        sandbox
            .opgauge(&format!(
                "exec @tests/programs/features/long.pte --input in --output out --trace {file}"
            ))
            .exits(0);
    }
    let loads = events(&sandbox, "a").into_iter().filter(|event| event["event"] == "Load");
    assert_eq!(loads.map(|load| load["values"].as_array().unwrap().len()).sum::<usize>(), 4096);
    assert!(
        sandbox
            .opgauge("trace diff a b")
            .exits(1)
            .stdout
            .contains("> Tag v0.0() tag = \"checksum: ")
    );

    let fixture = "opgauge 1\ninput x f32[5000] = fill(0)\ny f32[5000] = neg.out(x)\noutput y\n";
    let snapshot =
        sandbox.write("x.case", fixture).opgauge("trace snapshot x.case").exits(0).stdout;
    assert!(
        snapshot.len() < 1000 && snapshot.contains("and 4952 more with checksum"),
        "{snapshot}"
    );
}

#[test]
fn an_export_has_a_slice_for_each_call() {
    let sandbox = Sandbox::new();
    with_inputs(&sandbox, 0.0).opgauge(&format!("{ADD} --trace trace")).exits(0);
    sandbox.opgauge("trace export trace --output out.json").exits(0);
    let timeline = sandbox.json("out.json");
    let slices =
        timeline["traceEvents"].as_array().unwrap().iter().filter(|event| event["ph"] == "X");
    let slices: Vec<_> = slices
        .map(|slice| json!([slice["name"], slice["ts"], slice["dur"], slice["args"]["stores"]]))
        .collect();
    assert_eq!(slices.len(), 7);
    assert!(
        slices.contains(&json!(["aten::add.out", 8.0, 11.0, 4]))
            && slices.contains(&json!(["forward", 1.0, 22.0, 0]))
    );
}
