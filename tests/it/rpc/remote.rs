//! The backends `rpc://` and `tracker://`.

use std::collections::VecDeque;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Condvar, Mutex};
use std::thread;
use std::time::Duration;

use opgauge_runtime::internal::handshake;
use opgauge_runtime::rpc::client::{Client, read_hello};
use opgauge_runtime::rpc::{self, Function, Functions, Session, Value};
use opgauge_runtime::{Error, ErrorCode};
use rstest::rstest;
use serde_json::json;

use super::{Service, assert_raises, compare_homes};
use crate::support::{Sandbox, count, findings, read_tensors, repository, text};
use crate::workers::{CRASH, HANG};

const FINE: &str = "opgauge 1\ninput x f32[1] = [0]\ny f32[1] = abs.out(x)\noutput y\n";

/// Answers each connection to a loopback port on a thread of its own, until the test ends.
fn listen(answer: impl Fn(TcpStream) -> Option<()> + Send + Sync + 'static) -> u16 {
    let (listener, answer) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(answer));
    let port = listener.local_addr().unwrap().port();
    thread::spawn(move || {
        for stream in listener.incoming() {
            let answer = answer.clone();
            thread::spawn(move || answer(stream.ok()?));
        }
    });
    port
}

/// As much of TVM's tracker as one key needs. The peers' tests use the real one.
fn tracker() -> u16 {
    let (offers, arrived) = (Mutex::new(VecDeque::<serde_json::Value>::new()), Condvar::new());
    let pending = AtomicUsize::new(0);
    listen(move |mut stream| {
        let mut word = [0; 4];
        stream.read_exact(&mut word).and_then(|()| stream.write_all(&word)).ok()?;
        loop {
            stream.read_exact(&mut word).ok()?;
            let message = (&stream).take(u32::from_le_bytes(word).into());
            let message: serde_json::Value = serde_json::from_reader(message).ok()?;
            let mut offers = offers.lock().unwrap();
            let answer = match message[0].as_u64()? {
                3 => {
                    offers.push_back(json!([message[3], message[2][0], message[2][1]]));
                    arrived.notify_all();
                    json!(0)
                }
                4 => {
                    pending.fetch_add(1, Relaxed);
                    let mut offers = arrived.wait_while(offers, |offers| offers.is_empty()).ok()?;
                    pending.fetch_sub(1, Relaxed);
                    json!([0, offers.pop_front()])
                }
                6 => {
                    let queue = json!({"free": offers.len(), "pending": pending.load(Relaxed)});
                    json!([0, {"queue_info": {"farm": queue}}])
                }
                7 => offers.iter().map(|offer| offer[2].clone()).collect(),
                _ => json!(0),
            };
            let answer = answer.to_string();
            stream
                .write_all(&[&(answer.len() as u32).to_le_bytes(), answer.as_bytes()].concat())
                .ok()?;
        }
    })
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "needs /proc")]
fn findings_are_the_same_here_on_a_server_and_on_a_farm_that_loses_a_device() {
    compare_homes(tracker(), "--ops cat,add,gelu,sum,copy --cases 1500 --timeout 60");
}

#[test]
fn a_server_tells_of_its_workers_crashes_and_hangs() {
    let sandbox = Sandbox::new();
    sandbox.write("1.case", CRASH).write("2.case", HANG).write("3.case", FINE);
    let server = Service::serve(&sandbox, "--port 0");
    let backend = format!("rpc://127.0.0.1:{}/faulty", server.port());
    sandbox
        .opgauge(&format!("check 1.case 2.case 3.case --backend {backend} --json check.json"))
        .exits(1);
    let report = sandbox.json("check.json");
    assert_eq!((count(&report, "pass"), count(&report, "fail")), (1, 2));
    let [crash, hang] = findings(&report) else { panic!("{report:#}") };
    assert!(text(crash, "detail").starts_with("killed by SIGABRT"));
    assert!(text(crash, "stderr").contains("index out of bounds"));
    assert_eq!(text(hang, "symptom"), "hang");
}

#[test]
fn cases_travel_without_waiting_for_replies() {
    let sandbox = Sandbox::new();
    let server = Service::serve(&sandbox, "--port 0");
    let (port, waits) = (server.port(), Arc::new(AtomicUsize::new(0)));
    let counter = waits.clone();
    // It holds the client's bytes until they pause, so each batch is one round trip.
    let relay = listen(move |mut client| {
        let mut device = TcpStream::connect(("127.0.0.1", port)).ok()?;
        let (mut from, mut to) = (device.try_clone().ok()?, client.try_clone().ok()?);
        thread::spawn(move || std::io::copy(&mut from, &mut to));
        client.set_read_timeout(Some(Duration::from_millis(20))).ok()?;
        let mut held = Vec::new();
        while client.read_to_end(&mut held).is_err() {
            counter.fetch_add(usize::from(!held.is_empty()), Relaxed);
            device.write_all(&std::mem::take(&mut held)).ok()?;
        }
        device.shutdown(std::net::Shutdown::Both).ok()
    });
    let run = format!(
        "run --backend rpc://127.0.0.1:{relay}/portable --cases 2000 --jobs 1 --json r.json"
    );
    sandbox.opgauge(&run).exits(0);
    assert!(count(&sandbox.json("r.json"), "pass") > 1900);
    assert!(waits.load(Relaxed) < 100, "{waits:?}");
}

#[test]
fn a_session_that_is_too_short_for_a_case_is_no_crash() {
    let sandbox = Sandbox::new();
    let server = Service::serve(sandbox.write("a.case", HANG), "--port 0 --session-timeout 0.5");
    let backend = format!("rpc://127.0.0.1:{}/faulty", server.port());
    sandbox
        .opgauge(&format!("check a.case --backend {backend} --timeout 600"))
        .complains(&["RPCSessionTimeoutError"]);
}

#[test]
fn an_idle_client_gives_way_to_one_in_the_trackers_queue() {
    let (sandbox, tracker) = (Sandbox::new(), format!("127.0.0.1:{}", tracker()));
    let options = format!("--port 0 --key farm --tracker {tracker} --idle-timeout 0.5");
    let mut server = Service::serve(sandbox.write("a.case", FINE), &options);
    assert!(server.line().starts_with("offered as farm"));
    let check = format!("check a.case --backend tracker://{tracker}/farm/portable");
    // The first run uses up the offer that was made before the idle client came.
    let mut idle = Client::connect(server.dial(), "farm").unwrap();
    for _ in 0..2 {
        sandbox.opgauge(&check).exits(0);
    }
    assert_raises(idle.function("opgauge.run"), "idle while another client waited");
}

#[test]
fn an_idle_client_gives_way_to_one_at_the_proxy() {
    let (sandbox, proxy) = (Sandbox::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let options = format!("--key k --proxy {} --idle-timeout 0.5", proxy.local_addr().unwrap());
    let _server = Service::serve(&sandbox, &options);
    let [mut idle, _next] = [(); 2].map(|()| {
        let mut stream = proxy.accept().unwrap().0;
        assert_eq!(read_hello(&mut stream).unwrap(), "server:k");
        stream.write_all(&handshake::hello("client:k")).unwrap();
        let mut client = Client::new(stream);
        client.initialise().unwrap();
        client
    });
    assert_raises(idle.function("opgauge.run"), "idle while another client waited");
}

#[test]
fn a_model_and_its_weights_travel_to_the_server() {
    let (sandbox, model) = (Sandbox::new(), "@tests/programs/models/external-weights");
    let server = Service::serve(&sandbox, "--port 0");
    let files = format!(
        "{model}/program.pte --data {model}/program.ptd --input {model}/inputs.safetensors"
    );
    let exec = |port: u16| {
        sandbox.opgauge(&format!(
            "exec {files} --output far --backend rpc://127.0.0.1:{port}/portable"
        ))
    };
    exec(server.port()).exits(0);
    sandbox.opgauge(&format!("exec {files} --output near")).exits(0);
    assert_eq!(read_tensors(&sandbox.path("far")), read_tensors(&sandbox.path("near")));
    assert!(repository(&model[1..]).join("program.ptd").metadata().unwrap().len() > 512);
    exec(Service::serve(&sandbox, "--port 0 --packet-limit 512").port())
        .complains(&["above the limit of 512"]);
}

/// A device with no supervisor, as a browser page is, whose `opgauge.run` is this.
fn page(run: fn(TcpStream) -> Function) -> u16 {
    listen(move |mut stream| {
        read_hello(&mut stream).ok()?;
        stream.write_all(&handshake::hello("server:")).ok()?;
        let mut functions = Functions::new();
        functions.set("opgauge.open", Function::new(|_| Ok(Value::None)));
        functions.set("opgauge.describe", Function::new(|_| Ok("protocol 1\nname page\n".into())));
        functions.set("opgauge.run", run(stream.try_clone().ok()?));
        rpc::answer(Session::new(functions, || Duration::ZERO), &stream, &stream).ok()
    })
}

#[rstest]
#[case(|_| Function::future(|_| std::future::pending()), "hang", "no answer")]
#[case(|_| Function::new(|_| Err(Error::new(ErrorCode::Internal, "trapped"))), "crash", "trapped")]
#[case(|stream: TcpStream| Function::new(move |_| Ok(stream.shutdown(std::net::Shutdown::Both).is_ok().into())), "crash", "lost each time")]
fn a_case_that_stops_an_unsupervised_device_is_a_finding(
    #[case] run: fn(TcpStream) -> Function,
    #[case] symptom: &str,
    #[case] detail: &str,
) {
    let (sandbox, port) = (Sandbox::new(), page(run));
    let timeout = if symptom == "hang" { "0.1" } else { "60" };
    let arguments = format!(
        "check a.case --backend rpc://127.0.0.1:{port}/portable --timeout {timeout} --json check.json"
    );
    sandbox.write("a.case", FINE).opgauge(&arguments).exits(1);
    let report = sandbox.json("check.json");
    assert_eq!(text(&findings(&report)[0], "symptom"), symptom);
    assert!(text(&findings(&report)[0], "detail").contains(detail), "{report:#}");
}

#[test]
fn a_backend_that_cannot_be_reached_is_explained() {
    let sandbox = Sandbox::new();
    let server = Service::serve(&sandbox, "--port 0 --key k");
    let (port, mute, tracker) = (server.port(), listen(|_| None), tracker());
    let run = |backend: &str| sandbox.opgauge(&format!("run --backend {backend}"));
    for backend in [
        "rpc://",
        "rpc://host/portable",
        "rpc://host:1",
        "rpc://host:x/portable",
        "tracker://host:1/portable",
    ] {
        run(backend).complains(&[backend, "is not of the form"]);
    }
    run(&format!("rpc://127.0.0.1:{port}/portable"))
        .complains(&["no server with that key", "rpc://KEY@"]);
    run(&format!("rpc://k@127.0.0.1:{port}/cmd:true")).complains(&["cannot start", "--allow-code"]);
    run(&format!("rpc://127.0.0.1:{mute}/portable")).complains(&["cannot start"]);
    run(&format!("tracker://127.0.0.1:{port}/k/portable")).complains(&["not a TVM tracker"]);
    let empty = format!("run --backend tracker://127.0.0.1:{tracker}/farm/portable");
    sandbox
        .opgauge_with(&empty, &[("OPGAUGE_DEVICE_WAIT", "0.2")])
        .complains(&["none with the key \"farm\" is free"]);
}
