//! Our server and client against TVM's own.

use std::process::Command;

use opgauge_runtime::internal::Timing;
use opgauge_runtime::internal::codec::Value;
use opgauge_runtime::rpc::client::Client;
use opgauge_runtime::rpc::{DataType, Device};
use rstest::rstest;

use super::{Service, assert_raises, bench, call, compare_homes, faulty_run};
use crate::installed;
use crate::support::{Sandbox, repository};

fn script(name: &str, arguments: &str) -> Command {
    let mut command = Command::new(installed::python("tvm"));
    command.arg(repository("tests/peers").join(name)).args(arguments.split(' '));
    command
}

fn tvm(arguments: &str) -> Service {
    Service::start(&mut script("tvm_peer.py", arguments))
}

fn assert_tvms_client_is_content(arguments: &str) {
    assert!(script("tvm_client.py", arguments).status().unwrap().success());
}

#[test]
#[ignore = "needs TVM; ci/peers runs it"]
fn tvms_client_uses_our_server_directly_and_through_the_tracker() {
    let (sandbox, tracker) = (Sandbox::new(), tvm("tracker"));
    let arguments = format!(
        "--port 0 --key k --allow-code --test-functions --tracker 127.0.0.1:{}",
        tracker.port()
    );
    let server = Service::serve(&sandbox, &arguments);
    assert_tvms_client_is_content(&format!(
        "{} --key k --tracker {}",
        server.port(),
        tracker.port()
    ));
}

#[test]
#[ignore = "needs TVM; ci/peers runs it"]
fn tvms_client_and_ours_reach_our_server_through_the_proxy() {
    let (sandbox, proxy) = (Sandbox::new(), tvm("proxy"));
    let (port, cases) = (proxy.port(), "--ops cat,add --cases 300 --timeout 60");
    let address = format!("ws://127.0.0.1:{}/ws", proxy.number_after("ws="));
    let _websocket = Service::serve(
        &sandbox,
        &format!("--key ws --allow-code --test-functions --proxy {address}"),
    );
    let _socket =
        Service::serve(&sandbox, &format!("--key tcp --sessions 2 --proxy 127.0.0.1:{port}"));
    assert_tvms_client_is_content(&format!("{port} --key ws"));
    let local = faulty_run(&sandbox, "faulty", cases);
    for key in ["ws", "tcp"] {
        assert_eq!(
            faulty_run(&sandbox, &format!("rpc://{key}@127.0.0.1:{port}/faulty"), cases),
            local
        );
    }
}

#[rstest]
#[case("server", 3 << 20)]
#[case("server --max-packet 1024", 5000)]
#[ignore = "needs TVM; ci/peers runs it"]
fn our_client_calls_copies_and_times_on_tvms_server(#[case] arguments: &str, #[case] len: usize) {
    let server = tvm(arguments);
    let mut client = server.client();
    let scalars = [Value::None, Value::Bool(true), Value::Int(i64::MIN), Value::Float(-1.5)];
    let others = [Value::Text("né"), Value::Bytes(&[0; 100]), Value::DataType(DataType::F32)];
    for value in scalars.into_iter().chain(others) {
        assert_eq!(call(&mut client, "testing.echo", std::slice::from_ref(&value)).unwrap(), value);
    }
    assert_raises(call(&mut client, "rpc.test.except", &[Value::Text("boom")]), "boom");
    assert_eq!(client.function("no.such").unwrap(), None);
    let Ok(Value::Pointer(closure)) = call(&mut client, "rpc.test.add_to_lhs", &[Value::Int(40)])
    else {
        panic!()
    };
    assert_eq!(client.call(closure, &[Value::Int(2)]).unwrap(), Value::Int(42));
    client.free(closure).unwrap();

    let (bytes, mut back): (Vec<u8>, _) =
        ((0..len).map(|index| (index % 251) as u8).collect(), vec![0; len]);
    let tensor = client.allocate(Device::CPU, DataType::U8, &[len as i64]).unwrap();
    client.copy_to(&tensor, &bytes).unwrap();
    client.copy_from(&tensor, &mut back).unwrap();
    client.free_data(&tensor).unwrap();
    assert!(bytes == back);
    let ones = client.allocate(Device::CPU, DataType::F32, &[3, 4]).unwrap();
    client.copy_to(&ones, &1f32.to_le_bytes().repeat(12)).unwrap();
    call(&mut client, "rpc.test.remote_tensor_func", &[Value::Tensor(ones)]).unwrap();

    let seconds = client
        .time("check.sleep_ms", Device::CPU, Timing::new(2, 3, 0), &[Value::Int(10)])
        .unwrap();
    assert!(seconds.len() == 3 && seconds.iter().all(|&seconds| seconds >= 0.01), "{seconds:?}");
    client.shut_down().unwrap();
    assert!(Client::connect(server.dial(), "other").is_err());
    let backend = format!("rpc://127.0.0.1:{}/portable", server.port());
    Sandbox::new()
        .opgauge(&format!("run --backend {backend}"))
        .complains(&["not an opgauge server"]);
}

#[test]
#[ignore = "needs TVM; ci/peers runs it"]
fn findings_are_the_same_behind_tvms_tracker_with_one_server_killed() {
    compare_homes(tvm("tracker").port(), "--cases 4000 --timeout 2");
}

#[test]
#[ignore = "needs ExecuTorch; ci/peers runs it"]
fn executorch_and_pytorch_are_timed() {
    bench::compare(&Sandbox::new(), &["executorch", "xnnpack", "torch"]);
}
