//! `opgauge serve`: its guards, its caps, and clients that fail.

use std::io::{Read, Write};
use std::net::TcpStream;

use opgauge_runtime::internal::codec::{Packet, Value};
use opgauge_runtime::internal::handshake;
use opgauge_runtime::internal::worker::{File, Reply, Request, Stop};
use opgauge_runtime::rpc::client::{Client, Failure};
use opgauge_runtime::rpc::{DataType, Device};
use rstest::rstest;

use super::{Service, assert_raises, call};
use crate::processes::{children, eventually, is_gone, signal};
use crate::support::{Sandbox, feature_path};

fn run(client: &mut Client<TcpStream>, request: &Request) -> Result<Reply, Failure> {
    let mut bytes = Vec::new();
    request.encode(&mut bytes);
    let Value::Bytes(reply) = call(client, "opgauge.run", &[Value::Bytes(&bytes)])? else {
        panic!("no bytes")
    };
    Ok(Reply::decode(reply).unwrap())
}

#[test]
fn without_its_flags_a_server_runs_nothing_that_a_client_names() {
    let sandbox = Sandbox::new();
    let server = Service::serve(&sandbox, "--port 0");
    assert!(server.greeting.starts_with("listening on 127.0.0.1:"));
    let mut client = server.client();
    let itself = format!("rpc://127.0.0.1:{}/portable", server.port());
    let named =
        ["cmd:touch ran", "worker:./w", "plugin:k.c", "python:a.py", "delegate:d.py", &itself];
    for backend in named.into_iter().chain(["executorch", "xnnpack", "torch", "portable ", ""]) {
        assert_raises(call(&mut client, "opgauge.open", &[Value::Text(backend)]), "--allow-code");
    }
    assert_raises(
        call(&mut client, "tvm.rpc.server.load_module", &[Value::Text("k.so")]),
        "--allow-code",
    );
    assert!(
        ["testing.echo", "check.sleep_ms"]
            .iter()
            .all(|name| client.function(name).unwrap().is_none())
    );

    let path = feature_path("add");
    let (bytes, path) = (std::fs::read(&path).unwrap(), File::Path(path.to_str().unwrap()));
    let sent = Request::new(File::Bytes(&bytes), &[]);
    assert_raises(run(&mut client, &sent), "no backend is open");
    call(&mut client, "opgauge.open", &[Value::Text("portable")]).unwrap();
    assert_eq!(run(&mut client, &sent).unwrap().stop, None);
    assert_raises(run(&mut client, &Request::new(path, &[])), "--allow-code");
    assert_raises(run(&mut client, &Request { weights: Some(path), ..sent }), "--allow-code");

    let trusting = Service::serve(&sandbox, "--port 0 --allow-code");
    let mut client = trusting.client();
    call(&mut client, "opgauge.open", &[Value::Text("portable")]).unwrap();
    assert_eq!(run(&mut client, &Request::new(path, &[])).unwrap().stop, None);
    call(&mut client, "tvm.rpc.server.upload", &[Value::Text("k.so"), Value::Bytes(b"text")])
        .unwrap();
    assert_raises(
        call(&mut client, "tvm.rpc.server.load_module", &[Value::Text("k.so")]),
        "k.so: it cannot be loaded",
    );
}

#[test]
fn files_stay_in_their_sessions_folder() {
    let sandbox = Sandbox::new();
    let server = Service::serve(sandbox.write("outside", "kept"), "--port 0 --memory-limit 10");
    let (mut client, outside) = (server.client(), sandbox.path("outside"));
    let upload = |client: &mut _, name: &str, bytes: &[u8]| {
        call(client, "tvm.rpc.server.upload", &[Value::Text(name), Value::Bytes(bytes)]).map(drop)
    };
    for name in
        ["../../outside", outside.to_str().unwrap(), "a/../../../outside", "..", ".", "", "a\0"]
    {
        assert_raises(upload(&mut client, name, b"lost"), "not a plain file name");
        for function in ["tvm.rpc.server.download", "tvm.rpc.server.remove"] {
            assert_raises(
                call(&mut client, function, &[Value::Text(name)]),
                "not a plain file name",
            );
        }
    }
    assert_raises(
        call(&mut client, "tvm.rpc.server.listdir", &[Value::Text("..")]),
        "only the folder",
    );
    assert_eq!(sandbox.read("outside"), "kept");

    upload(&mut client, "a", b"12345678").unwrap();
    upload(&mut client, "a", b"123456").unwrap();
    assert_raises(upload(&mut client, "b", b"12345"), "10 bytes together");
    upload(&mut client, "b", b"1234").unwrap();
    assert_eq!(
        call(&mut client, "tvm.rpc.server.listdir", &[Value::Text(".")]).unwrap(),
        Value::Text("a,b")
    );
    assert_raises(
        call(&mut server.client(), "tvm.rpc.server.download", &[Value::Text("a")]),
        "a: No such file",
    );
    drop(client);
    eventually("the folders are gone", || sandbox.list("sessions").is_empty());
}

#[test]
fn each_cap_refuses_and_the_session_goes_on() {
    let sandbox = Sandbox::new();
    let server =
        Service::serve(&sandbox, "--port 0 --test-functions --packet-limit 64K --memory-limit 8");
    let mut client = server.client();
    assert_raises(
        call(&mut client, "testing.echo", &[Value::Bytes(&[7; 1 << 20])]),
        "limit of 65536",
    );
    assert_raises(client.allocate(Device::CPU, DataType::U8, &[9]), "limit of 8");
    call(&mut client, "opgauge.open", &[Value::Text("portable")]).unwrap();
    let program = std::fs::read(feature_path("add")).unwrap();
    let stop = run(&mut client, &Request::new(File::Bytes(&program), &[])).unwrap().stop;
    assert!(
        matches!(&stop, Some(Stop::NotLoaded(why)) if why.contains("MemoryAllocationFailed")),
        "{stop:?}"
    );
    assert_eq!(call(&mut client, "rpc.test.addone", &[Value::Int(1)]).unwrap(), Value::Int(2));
}

#[test]
fn a_handshake_needs_the_key_a_free_session_and_haste() {
    let sandbox = Sandbox::new();
    let server = Service::serve(
        &sandbox,
        "--port 0 --key k --sessions 2 --handshake-timeout 1 --idle-timeout 600",
    );
    let answer = |said: &[u8]| {
        let (mut stream, mut heard) = (server.dial(), Vec::new());
        stream.write_all(said).unwrap();
        // Closing with bytes unread is a reset.
        let ended = stream.read_to_end(&mut heard).map_err(|error| error.kind());
        assert!(matches!(ended, Ok(_) | Err(std::io::ErrorKind::ConnectionReset)));
        heard
    };
    let hello = handshake::hello("client:k");
    assert_eq!(answer(&hello[..6]), b"");
    assert_eq!(answer(b"GET / HTTP/1.1\r\n\r\n"), b"");
    assert_eq!(answer(&[&hello[..4], &[0xff; 4]].concat()), b"");
    for key in ["client:", "client:kk", "client:k:guess", "server:k"] {
        assert_eq!(answer(&handshake::hello(key)), handshake::WRONG_KEY);
    }
    let [first, _second] = [(); 2].map(|()| Client::connect(server.dial(), "k").unwrap());
    assert_eq!(answer(&hello), handshake::BUSY);
    drop(first);
    eventually("a session is free", || Client::connect(server.dial(), "k").is_ok());
}

/// One session, which soon counts as idle, and clients that wait for it as long as it takes.
const CROWDED: &str =
    "--port 0 --test-functions --idle-timeout 0.2 --handshake-timeout 600 --sessions";

fn encoded_call(client: &mut Client<TcpStream>, name: &str, argument: Value) -> Vec<u8> {
    let mut bytes = Vec::new();
    Packet::Call { function: client.require(name).unwrap(), args: vec![argument] }
        .encode(&mut bytes);
    bytes
}

fn works(client: &mut Client<TcpStream>) -> bool {
    call(client, "rpc.test.addone", &[Value::Int(1)]).is_ok_and(|sum| sum == Value::Int(2))
}

#[rstest]
#[case::mute(|_| {})]
#[case::trickles(|mut client: Client<TcpStream>| {
    for byte in encoded_call(&mut client, "testing.echo", Value::Bytes(&[0; 1 << 20])) {
        std::thread::sleep(std::time::Duration::from_millis(10));
        if client.stream.write_all(&[byte]).is_err() { break }
    }
})]
#[case::never_reads(|mut client: Client<TcpStream>| {
    let request = encoded_call(&mut client, "testing.echo", Value::Bytes(&[0; 1 << 20]));
    while client.stream.write_all(&request).is_ok() {}
})]
fn an_idle_client_gives_way(#[case] behave: fn(Client<TcpStream>)) {
    let sandbox = Sandbox::new();
    let server = Service::serve(&sandbox, &format!("{CROWDED} 1"));
    let first = server.client();
    let _stays = first.stream.try_clone().unwrap();
    std::thread::spawn(move || behave(first));
    assert!(works(&mut server.client()));
}

#[test]
fn a_client_keeps_its_session_while_it_works_or_nobody_waits() {
    let sandbox = Sandbox::new();
    let server = Service::serve(&sandbox, &format!("{CROWDED} 2"));
    let (mut working, mut pausing) = (server.client(), server.client());
    call(&mut working, "check.sleep_ms", &[Value::Int(1000)]).unwrap();
    assert!(works(&mut pausing));

    let for_ever = encoded_call(&mut working, "check.sleep_ms", Value::Int(1 << 40));
    working.stream.write_all(&for_ever).unwrap();
    // Each newcomer takes the place of the one before it.
    let newcomers = [(); 3].map(|()| server.client());
    assert!(!works(&mut pausing) && newcomers.map(|mut it| works(&mut it)) == [false, false, true]);
    working.stream.set_nonblocking(true).unwrap();
    assert_eq!(working.stream.read(&mut [0]).unwrap_err().kind(), std::io::ErrorKind::WouldBlock);
}

#[test]
fn connections_that_never_say_hello_keep_nobody_out() {
    let sandbox = Sandbox::new();
    let server = Service::serve(&sandbox, &format!("{CROWDED} 1"));
    let _mute: Vec<_> = (0..150).map(|_| server.dial()).collect();
    assert!(works(&mut server.client()));
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "needs /proc")]
fn a_session_that_crashes_hangs_or_is_left_costs_nobody_else() {
    let sandbox = Sandbox::new();
    let server = Service::serve(&sandbox, "--port 0 --test-functions");
    let mut crashing = server.client();
    let first = server.sessions().remove(0);
    let mut bystander = server.client();
    signal("ABRT", &first);
    eventually("it has crashed", || is_gone(&first));
    assert_raises(crashing.function("testing.nop"), "killed by SIGABRT");

    let for_ever = [Value::Int(1 << 40)];
    let mut timed = Client::connect(server.dial(), " -timeout=3").unwrap();
    assert_raises(call(&mut timed, "check.sleep_ms", &for_ever), "RPCSessionTimeoutError: ");

    let mut leaving = server.client();
    let sleep = leaving.require("check.sleep_ms").unwrap();
    leaving.stream.set_read_timeout(Some(std::time::Duration::from_millis(1))).unwrap();
    assert!(matches!(leaving.call(sleep, &for_ever), Err(Failure::Io(_))));
    drop(leaving);
    eventually("only the bystander is left", || {
        server.sessions().len() == 1 && sandbox.list("sessions").len() == 1
    });
    assert_eq!(call(&mut bystander, "rpc.test.addone", &[Value::Int(1)]).unwrap(), Value::Int(2));
}

#[rstest]
#[cfg_attr(not(target_os = "linux"), ignore = "needs /proc")]
fn nothing_outlives_the_server(#[values("TERM", "KILL")] ending: &str) {
    let sandbox = Sandbox::new();
    let mut server = Service::serve(&sandbox, "--port 0");
    let mut client = server.client();
    call(&mut client, "opgauge.open", &[Value::Text("portable")]).unwrap();
    let session = server.sessions().remove(0);
    let worker = children(&session).remove(0);
    server.signal(ending);
    assert_eq!(server.process.wait().unwrap().success(), ending == "TERM");
    eventually("all is gone", || {
        is_gone(&session) && is_gone(&worker) && sandbox.list("sessions").is_empty()
    });
}

#[test]
fn bad_usage_is_explained() {
    let sandbox = Sandbox::new();
    let server = Service::serve(&sandbox, "--port 0");
    sandbox
        .opgauge(&format!("serve --port {}", server.port()))
        .complains(&["cannot listen on 127.0.0.1:"]);
    sandbox.opgauge("serve").complains(&["--port"]);
    sandbox.opgauge("serve --port 0 --tracker 127.0.0.1:1").complains(&["--key"]);
    sandbox.opgauge("serve --port 0 --key a/b").complains(&["no space or slash"]);
    sandbox
        .opgauge("serve --key k --proxy http://127.0.0.1:1/ws")
        .complains(&["ws://HOST:PORT/ws"]);
}
