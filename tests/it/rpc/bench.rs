//! `opgauge bench`

use super::Service;
use crate::support::{Sandbox, text};

const MODEL: &str = "@tests/programs/models/convnet/program.pte --input @tests/programs/models/convnet/inputs.safetensors";

/// Times a model on these backends, and checks that the report agrees with its own samples.
pub fn compare(sandbox: &Sandbox, backends: &[&str]) {
    let named = backends.join(" --backend ");
    let ran = sandbox.opgauge(&format!(
        "bench {MODEL} --backend {named} --repeat 3 --min-repeat-ms 5 --json b.json"
    ));
    let (table, report) = (ran.exits(0).stdout, sandbox.json("b.json"));
    let rows = report["backends"].as_array().unwrap();
    assert_eq!((rows.len(), table.lines().count()), (backends.len(), backends.len() + 1));
    for ((row, line), backend) in rows.iter().zip(table.lines().skip(1)).zip(backends) {
        assert!(text(row, "backend") == *backend && line.starts_with(backend));
        let mut seconds: Vec<f64> = serde_json::from_value(row["seconds"].clone()).unwrap();
        seconds.sort_by(f64::total_cmp);
        let [min, median, max] = seconds[..] else { panic!("{row:#}") };
        let first = rows[0]["median"].as_f64().unwrap();
        assert!(min > 0.0);
        for (field, value) in [
            ("median", median),
            ("min", min),
            ("spread", (max - min) / median),
            ("ratio", first / median),
        ] {
            assert!(
                (row[field].as_f64().unwrap() - value).abs() <= 1e-9 * value,
                "{field} in {row:#}"
            );
        }
    }
}

#[test]
fn local_and_remote_backends_are_timed_side_by_side() {
    let sandbox = Sandbox::new();
    let server = Service::serve(&sandbox, "--port 0");
    compare(&sandbox, &["portable", &format!("rpc://127.0.0.1:{}/portable", server.port())]);
}

#[test]
fn what_is_timed_is_not_traced() {
    let sandbox = Sandbox::new();
    let bench = format!("bench {MODEL} --repeat 1 --min-repeat-ms 0");
    sandbox.write("trace", "").opgauge_with(&bench, &[("HL_TRACE_FILE", "trace")]).exits(0);
    assert_eq!(sandbox.path("trace").metadata().unwrap().len(), 0);
}

#[test]
fn a_backend_that_fails_does_not_cost_the_others_timings() {
    let sandbox = Sandbox::new();
    let ran = sandbox.opgauge(&format!(
        "bench {MODEL} --backend worker:false --backend portable --repeat 1 --json b.json"
    ));
    assert!(ran.exits(2).stderr.contains("worker:false cannot start"));
    let report = sandbox.json("b.json");
    assert_eq!(
        (text(&report["failures"][0], "backend"), text(&report["backends"][0], "backend")),
        ("worker:false", "portable")
    );

    let hung =
        sandbox.opgauge(&format!("bench {MODEL} --number 4000000000 --timeout 0.2")).exits(1);
    assert!(hung.stderr.contains("(hang)") && hung.stdout.is_empty());
    sandbox.opgauge(&format!("bench {MODEL} --backend portabel")).complains(&["unknown backend"]);
}
