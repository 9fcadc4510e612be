//! What the executor tells a tracer.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use opgauge_runtime::trace::{Event, EventKind, Format, Level, Tracer};
use opgauge_runtime::{ErrorCode, KernelContext, Method, MethodOptions, Registry, Result, Tensor};
use rstest::rstest;
use serde_json::Value;

use super::{Memory, events, exec};
use crate::support::{Sandbox, feature, text};

fn add(registry: &Registry, tracer: Tracer) -> Method {
    let options = MethodOptions::new().tracer(tracer);
    let mut method = feature("add").load_method_with("forward", registry, options).unwrap();
    for (input, values) in [[1.0f32, 2.0, 3.0, 4.0], [0.5; 4]].iter().enumerate() {
        method.set_input(input, &Tensor::from_slice(&[2, 2], values).unwrap()).unwrap();
    }
    method
}

fn with_add(kernel: impl Fn(&KernelContext) -> Result<()> + Send + Sync + 'static) -> Registry {
    let mut registry = Registry::new();
    registry.register("aten::add.out", kernel).unwrap();
    registry
}

fn text_of_add(registry: &Registry, level: Level) -> (Result<()>, String) {
    let file = Memory::default();
    let mut method = add(registry, Tracer::to_writer(file.clone(), Format::Text).level(level));
    (method.execute(), file.text())
}

#[test]
fn a_call_is_a_produce_with_its_consumes() {
    let expected = r#"Begin pipeline forward.0()
Tag v0.0() tag = "func_type_and_dim: 1 2 32 1 2 0 2 0 2"
Begin realization v0.0(0, 2, 0, 2)
Tag v1.0() tag = "func_type_and_dim: 1 2 32 1 2 0 2 0 2"
Begin realization v1.0(0, 2, 0, 2)
Tag v2.0() tag = "func_type_and_dim: 1 2 32 1 2 0 2 0 2"
Begin realization v2.0(0, 2, 0, 2)
Produce v2.0(0, 2, 0, 2) tag = "aten::add.out"
Consume v0.0(0, 2, 0, 2)
Load v0.0(<0, 0>, <0, 1>) = <1.000000, 2.000000>
Load v0.0(<1, 1>, <0, 1>) = <3.000000, 4.000000>
Consume v1.0(0, 2, 0, 2)
Load v1.0(<0, 0>, <0, 1>) = <0.500000, 0.500000>
Load v1.0(<1, 1>, <0, 1>) = <0.500000, 0.500000>
Store v2.0(<0, 0>, <0, 1>) = <1.500000, 2.500000>
Store v2.0(<1, 1>, <0, 1>) = <3.500000, 4.500000>
End consume v1.0(0, 2, 0, 2)
End consume v0.0(0, 2, 0, 2)
End produce v2.0(0, 2, 0, 2) tag = "aten::add.out"
End realization v0.0(0, 2, 0, 2)
End realization v1.0(0, 2, 0, 2)
End realization v2.0(0, 2, 0, 2)
End pipeline forward.0()
"#;
    let lines = |keep: fn(&&str) -> bool| -> String {
        expected.split_inclusive('\n').filter(keep).collect()
    };
    let traced = |level| text_of_add(&Registry::portable(), level);
    assert_eq!(traced(Level::Elements), (Ok(()), expected.into()));
    assert_eq!(traced(Level::Tensors).1, lines(|line| !line.contains('<')));
    assert_eq!(
        traced(Level::Operators).1,
        lines(|line| line.contains("aten") || line.contains("pipeline"))
    );
}

#[test]
fn a_failure_is_told_and_flushed_and_its_scopes_are_ended() {
    let registry = with_add(|context| context.fail(ErrorCode::InvalidArgument, "as told"));
    let (result, trace) = text_of_add(&registry, Level::Values);
    assert_eq!(result.unwrap_err().code(), ErrorCode::InvalidArgument);
    assert!(
        trace.contains("Tag forward.0() tag = \"error: InvalidArgument: as told\"\nEnd consume"),
        "{trace}"
    );
    assert!(trace.ends_with("End pipeline forward.0()\n") && !trace.contains("Store"), "{trace}");
}

#[test]
fn a_threaded_kernel_emits_its_own_events_inside_its_produce() {
    let registry = with_add(|context| {
        let trace = context.trace().expect("the call is traced");
        std::thread::scope(|scope| {
            for thread in 0..4 {
                let store = Event::new(EventKind::Store, "tile");
                let emit =
                    move |x| _ = trace.emit(&store.at(&[thread, x]).with_values(&[x]).unwrap());
                scope.spawn(move || (0..500).for_each(emit));
            }
        });
        Ok(())
    });
    let sandbox = Sandbox::new();
    for name in ["a", "b"] {
        add(&registry, Tracer::to_file(sandbox.path(name)).unwrap()).execute().unwrap();
    }
    let events = events(&sandbox, "a");
    let position = |kind: &str| events.iter().position(|event| event["event"] == kind).unwrap();
    let (begin, end) = (position("Produce"), position("End produce"));
    let is_own = |event: &&Value| event["name"] == "tile" && event["parent"] == events[begin]["id"];
    assert_eq!(events[begin..end].iter().filter(is_own).count(), 2000);
    sandbox.opgauge("trace diff a b").exits(0);
}

#[test]
fn a_handler_replaces_the_file_and_a_filter_drops_calls() {
    for (wanted, kinds) in [("aten::add.out", &[8, 4, 5, 9][..]), ("aten::mul.out", &[8, 9])] {
        let seen = Arc::new(Mutex::new(Vec::new()));
        let shared = Arc::clone(&seen);
        let tracer = Tracer::with_handler(move |id, event| {
            shared.lock().unwrap().push((id, event.kind() as i32))
        });
        let tracer = tracer.level(Level::Operators).only(move |operator| operator == wanted);
        add(&Registry::portable(), tracer).execute().unwrap();
        assert_eq!(*seen.lock().unwrap(), (1..).zip(kinds.iter().copied()).collect::<Vec<_>>());
    }
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "needs /dev/full")]
fn a_full_disk_is_an_error_that_leaves_the_result() {
    let mut method = add(&Registry::portable(), Tracer::to_file("/dev/full").unwrap());
    let error = method.execute().unwrap_err();
    assert!(
        error.code() == ErrorCode::AccessFailed && error.message().contains("/dev/full"),
        "{error}"
    );
    assert_eq!(method.output(0).unwrap().to_vec::<f32>().unwrap(), [1.5, 2.5, 3.5, 4.5]);
}

/// Branches, loops, views, state, dynamic shapes and dimension orders.
#[rstest]
fn tracing_changes_no_result_and_parents_are_as_in_halide(
    #[values("cond-true", "map", "kv-cache", "dynamic-batch", "convnet-channels-last", "lstm")]
    model: &str,
) {
    let sandbox = Sandbox::new();
    let output = |extra| {
        sandbox.opgauge(&format!("{}{extra}", exec(model))).exits(0);
        std::fs::read(sandbox.path("out")).unwrap()
    };
    assert_eq!(output(""), output(" --trace trace --trace-level elements"));

    let (events, mut open) = (events(&sandbox, "trace"), HashMap::<i64, &Value>::new());
    let mut stored = HashMap::new();
    for (id, event) in (1..).zip(&events) {
        assert_eq!(event["id"], id);
        let (kind, parent_id) = (text(event, "event"), event["parent"].as_i64().unwrap());
        let parent_kind = match kind {
            "Begin pipeline" => "",
            "Tag" | "Begin realization" | "End pipeline" => "Begin pipeline",
            "Produce" | "Consume" | "End realization" => "Begin realization",
            "Store" | "End produce" => "Produce",
            _ => "Consume",
        };
        let parent = open.get(&parent_id);
        assert_eq!(parent.map_or("", |parent| text(parent, "event")), parent_kind, "{event}");
        assert!(parent.is_none_or(
            |parent| parent_kind == "Begin pipeline" || parent["name"] == event["name"]
        ));
        let place = format!("{} {}", event["name"], event["coordinates"]);
        match kind {
            "Store" => drop(stored.insert(place, &event["values"])),
            // A loop's result is filled a row at a time, and its view changes with it.
            "Load" if model != "map" => {
                assert!(
                    stored.get(&place).is_none_or(|&values| *values == event["values"]),
                    "{event}"
                )
            }
            "Load" | "Tag" => {}
            _ if kind.starts_with("End") => drop(open.remove(&parent_id)),
            _ => drop(open.insert(id, event)),
        }
    }
    assert!(open.is_empty() && !stored.is_empty(), "{open:?}");
}
