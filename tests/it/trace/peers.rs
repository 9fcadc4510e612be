//! Real Halide 21, and Perfetto's trace processor.

use std::process::Command;

use serde_json::{Value, json};

use super::{events, exec};
use crate::installed;
use crate::processes::output_of;
use crate::support::{Sandbox, repository};

fn script(sandbox: &Sandbox, name: &str) -> Command {
    let mut command = Command::new(installed::python("tracing"));
    command.arg(repository("tests/peers").join(name)).current_dir(sandbox.path("."));
    command.env_remove("HL_TRACE_FILE");
    command
}

#[test]
#[ignore = "needs Halide; ci/peers runs it"]
fn a_trace_by_halide_dumps_as_the_text_that_halide_prints() {
    let sandbox = Sandbox::new();
    let mut halide = script(&sandbox, "halide_pipeline.py");
    let text = output_of(halide.arg("types"));
    output_of(halide.env("HL_TRACE_FILE", "trace"));
    assert!(text.lines().count() > 300);
    assert_eq!(sandbox.opgauge("trace dump trace").exits(0).stdout, text + "\n");
}

#[test]
#[ignore = "needs Halide; ci/peers runs it"]
fn halides_threads_make_no_difference_and_one_value_does() {
    let sandbox = Sandbox::new();
    for (file, threads, bias) in [("one", "1", "0"), ("eight", "8", "0"), ("biased", "8", "1")] {
        let mut halide = script(&sandbox, "halide_pipeline.py");
        output_of(
            halide
                .args(["parallel", bias])
                .envs([("HL_TRACE_FILE", file), ("HL_NUM_THREADS", threads)]),
        );
    }
    sandbox.opgauge("trace diff one eight").exits(0);
    let said = sandbox.opgauge("trace diff one biased").exits(1).stdout;
    assert!(said.ends_with("inner.0[5, 40] is 200 in one and 201 in biased\n"), "{said}");
}

#[test]
#[ignore = "needs Perfetto and Node.js; ci/peers runs it"]
fn perfetto_opens_a_timeline_and_finds_every_scope() {
    installed::node();
    let sandbox = Sandbox::new();
    sandbox.opgauge(&format!("{} --trace ours", exec("convnet"))).exits(0);
    output_of(
        script(&sandbox, "halide_pipeline.py")
            .args(["parallel", "0"])
            .env("HL_TRACE_FILE", "halides"),
    );
    for (file, name) in [("ours", "aten::convolution.out"), ("halides", "produce inner")] {
        sandbox.opgauge(&format!("trace export {file} --output timeline.json")).exits(0);
        let events = events(&sandbox, file);
        let count =
            |wanted: &dyn Fn(&Value) -> bool| events.iter().filter(|event| wanted(event)).count();
        let scopes = count(&|event| event["event"].as_str().unwrap().starts_with("End"));
        let named = count(&|event| {
            event["event"] == "Produce" && (event["tag"] == name || event["name"] == "inner")
        });
        let queries = [
            "select name from stats where severity in ('error', 'data_loss') and value > 0",
            "select count(*) as n from slice where extract_arg(arg_set_id, 'args.finished')",
            &format!("select count(*) as n from slice where name = '{name}'"),
            "select max(value) > 0 as n from counter",
        ];
        let answers =
            output_of(script(&sandbox, "perfetto_query.py").arg("timeline.json").args(queries));
        assert!(named > 0);
        assert_eq!(
            serde_json::from_str::<Value>(&answers).unwrap(),
            json!([[], [[scopes]], [[named]], [[1]]])
        );
    }
}
