//! The sixteen ways in which TVM's own asynchronous session goes wrong, each tried on ours.

use std::cell::{Cell, RefCell};
use std::io::{self, Read, Write};
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use opgauge_runtime::internal::Timing;
use opgauge_runtime::internal::codec::{Packet, Tensor, Value as Wire, code};
use opgauge_runtime::rpc::client::{Client, Failure};
use opgauge_runtime::rpc::{
    Buffer, Completion, DataType, Device, Driver, Function, Functions, Limits, Module, Progress,
    Session, Value,
};
use opgauge_runtime::{Error, ErrorCode};

use super::assert_raises;

const GPU: Device = Device::new(15, 0);
const ABSENT: Device = Device::new(12, 0);
const MILLISECOND: Duration = Duration::from_millis(1);

/// An event loop with a clock that moves only when it is told to.
#[derive(Default)]
struct Host {
    time: Cell<Duration>,
    tasks: RefCell<Vec<Box<dyn FnOnce()>>>,
    /// The callbacks of calls that it never completes.
    kept: RefCell<Vec<Value>>,
    calls: Cell<i64>,
    waits: Cell<u32>,
    written: Cell<usize>,
    buffers: Cell<u32>,
}

impl Host {
    fn later(&self, task: impl FnOnce() + 'static) {
        self.tasks.borrow_mut().push(Box::new(task));
    }

    /// A call that takes a millisecond, and adds its argument to `calls`.
    fn work(&self, args: &[Value]) -> Value {
        self.time.set(self.time.get() + MILLISECOND);
        self.calls.set(self.calls.get() + args.first().map_or(1, |step| step.int().unwrap_or(1)));
        self.calls.get().into()
    }
}

struct Gpu(Rc<Host>);
struct GpuBuffer(Rc<Host>, Rc<RefCell<Vec<u8>>>);

impl Driver for Gpu {
    fn allocate(&self, len: usize) -> Result<Box<dyn Buffer>, Error> {
        self.0.buffers.set(self.0.buffers.get() + 1);
        Ok(Box::new(GpuBuffer(self.0.clone(), Rc::new(vec![0; len].into()))))
    }

    fn wait(&self, done: Completion<()>) {
        self.0.waits.set(self.0.waits.get() + 1);
        self.0.later(|| done.finish(Ok(())));
    }
}

impl Buffer for GpuBuffer {
    fn write(&self, offset: usize, bytes: &[u8], done: Completion<()>) {
        let (memory, bytes) = (self.1.clone(), bytes.to_vec());
        self.0.written.set(self.0.written.get() + bytes.len());
        self.0.later(move || {
            memory.borrow_mut()[offset..][..bytes.len()].copy_from_slice(&bytes);
            done.finish(Ok(()));
        });
    }

    fn read(&self, range: Range<usize>, done: Completion<Vec<u8>>) {
        let memory = self.1.clone();
        self.0.later(move || done.finish(Ok(memory.borrow()[range].to_vec())));
    }
}

impl Drop for GpuBuffer {
    fn drop(&mut self) {
        self.0.buffers.set(self.0.buffers.get() - 1);
    }
}

fn complete(callback: &Value, status: i64, value: Value) -> Result<Value, Error> {
    let Value::Function(callback) = callback else { panic!("{callback:?} is no callback") };
    callback.call(&[status.into(), value])
}

fn functions(host: &Rc<Host>) -> Functions {
    let mut functions = Functions::new();
    let mut set = |name: &str, body: fn(Rc<Host>, &[Value]) -> Result<Value, Error>| {
        let host = host.clone();
        functions.set(name, Function::new(move |args| body(host.clone(), args)));
    };
    set("work", |host, args| Ok(host.work(args)));
    set("instant", |_, _| Ok(Value::None));
    set("fail", |_, _| Err(Error::new(ErrorCode::Internal, "plain failure")));
    set("misalignment", |_, args| Ok((args[0].tensor()?.address()?.addr() as i64 % 64).into()));
    set("module", |host, _| {
        let work = Function::new(move |args| Ok(host.work(args)));
        let imported = Module::new(move |name| (name == "imported").then(|| work.clone()));
        Ok(Module::new(|_| None).importing(imported).into())
    });
    set("__async.slow", |host, args| {
        let args = args.to_vec();
        host.clone()
            .later(move || drop(complete(args.last().unwrap(), 4, host.work(&args)).unwrap()));
        Ok(Value::None)
    });
    set("__async.reject", |host, args| {
        let callback = args[0].clone();
        host.later(move || {
            drop(complete(&callback, 5, "the promise was rejected".into()).unwrap())
        });
        Ok(Value::None)
    });
    set("__async.throw", |host, args| {
        host.kept.borrow_mut().push(args[0].clone());
        Err(Error::new(ErrorCode::Internal, "thrown early"))
    });
    set("__async.forget", |_, _| Ok(Value::None));
    set("__async.twice", |_, args| {
        complete(&args[0], 4, 1i64.into())?;
        assert_eq!(complete(&args[0], 4, 2i64.into()).unwrap_err().code(), ErrorCode::InvalidState);
        Ok(Value::None)
    });
    set("__async.never", |host, args| {
        host.kept.borrow_mut().extend_from_slice(args);
        Ok(Value::None)
    });
    functions
}

/// A session as a stream. A read runs the host until there is a reply, and fails if there can be none.
struct Loop {
    session: Session,
    host: Rc<Host>,
    replies: Vec<u8>,
}

impl Write for Loop {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.session.receive(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Read for Loop {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        let mut count = 0;
        loop {
            let (progress, tasks) = (self.session.poll(&mut self.replies), self.host.tasks.take());
            match (progress, self.session.alarm()) {
                (Progress::Replied, _) => count += 1,
                (Progress::Pending, _) if !tasks.is_empty() => {}
                (Progress::Pending, Some(wait)) => self.host.time.set(self.host.time.get() + wait),
                (Progress::Pending, None) => return Err(io::ErrorKind::WouldBlock.into()),
                (Progress::Idle | Progress::Closed, _) => break,
            }
            tasks.into_iter().for_each(|task| task());
        }
        assert!(count <= 1, "one request got {count} replies");
        let len = (&self.replies[..]).read(bytes)?;
        self.replies.drain(..len);
        Ok(len)
    }
}

type Peer = Client<Loop>;

fn connect_with(change: impl FnOnce(&mut Functions)) -> (Peer, Rc<Host>) {
    let host = Rc::new(Host::default());
    let (mut functions, clock) = (functions(&host), host.clone());
    change(&mut functions);
    let mut session = Session::new(functions, move || clock.time.get());
    session.add_device(GPU, Rc::new(Gpu(host.clone())));
    let mut client = Client::new(Loop { session, host: host.clone(), replies: Vec::new() });
    client.initialise().unwrap();
    (client, host)
}

fn connect() -> (Peer, Rc<Host>) {
    connect_with(|_| {})
}

fn call<'a>(client: &'a mut Peer, name: &str, args: &[Wire]) -> Result<Wire<'a>, Failure> {
    let function = client.require(name)?;
    client.call(function, args)
}

fn control<'a>(client: &'a mut Peer, code: i32, args: &[Wire]) -> Result<Packet<'a>, Failure> {
    client.exchange(&Packet::Control { code, args: args.into() })
}

fn handle(value: Result<Wire, Failure>) -> u64 {
    let Ok(Wire::Pointer(handle)) = value else { panic!("{value:?} is no handle") };
    handle
}

#[track_caller]
fn assert_usable(client: &mut Peer) {
    assert_eq!(
        call(client, "slow", &[Wire::Int(0)]).map(|value| matches!(value, Wire::Int(_))).ok(),
        Some(true)
    );
}

/// `options` are the six of the schedule and `cache_flush_bytes`.
fn evaluator(
    client: &mut Peer,
    target: [Wire; 2],
    options: [i64; 7],
    preparation: &str,
) -> Result<u64, Failure> {
    let device = [GPU.kind, GPU.id].map(|number| Wire::Int(number.into()));
    let args = [&target[..], &device, &options.map(Wire::Int), &[Wire::Text(preparation)]].concat();
    call(client, "runtime.RPCTimeEvaluator", &args).map(|made| handle(Ok(made)))
}

#[test]
fn fault_01_a_function_can_be_timed() {
    let (mut client, host) = connect();
    assert_eq!(client.time("work", GPU, Timing::new(4, 3, 0), &[]).unwrap(), [0.001; 3]);
    assert_eq!(host.calls.get(), 1 + 4 * 3);
    assert!(host.waits.get() >= 3);
}

#[test]
fn fault_02_every_failure_gives_one_error() {
    let (mut client, _) = connect();
    assert_raises(client.time("no.such", GPU, Timing::new(1, 1, 0), &[]), "no.such");
    assert_raises(client.time("work", ABSENT, Timing::new(1, 1, 0), &[]), "no device");
    assert_raises(client.time("fail", GPU, Timing::new(1, 1, 0), &[]), "plain failure");
    assert_raises(client.allocate(ABSENT, DataType::U8, &[4]), "no device");
    let tensor = client.allocate(GPU, DataType::U8, &[4]).unwrap();
    assert_raises(client.copy_to(&Tensor { device: ABSENT, ..tensor }, &[1]), "the data is on");
    assert_raises(call(&mut client, "fail", &[]), "plain failure");
    assert_raises(client.initialise(), "has been initialised");
    assert_raises(control(&mut client, 99, &[]), "code 99");
    assert_usable(&mut client);
}

#[test]
fn fault_03_a_rejection_keeps_its_message() {
    let (mut client, _) = connect();
    assert_raises(call(&mut client, "reject", &[]), "the promise was rejected");
    assert_usable(&mut client);
}

#[test]
fn fault_04_an_early_failure_completes_the_call() {
    let (mut client, host) = connect();
    assert_raises(call(&mut client, "throw", &[]), "thrown early");
    complete(&host.kept.borrow()[0], 4, "too late".into()).unwrap();
    assert_raises(call(&mut client, "forget", &[]), "dropped without a result");
    assert_usable(&mut client);
}

#[test]
fn fault_05_two_lookups_are_freed_apart() {
    let (mut client, _) = connect();
    let [first, second] = [(); 2].map(|()| client.require("slow").unwrap());
    client.free(first).unwrap();
    assert_eq!(client.call(second, &[Wire::Int(5)]).unwrap(), Wire::Int(5));
}

#[test]
fn fault_06_completing_twice_replies_once() {
    let (mut client, _) = connect();
    assert_eq!(call(&mut client, "twice", &[]).unwrap(), Wire::Int(1));
    assert_eq!(call(&mut client, "work", &[Wire::Int(9)]).unwrap(), Wire::Int(9));
}

#[rstest::rstest]
fn fault_07_copies_keep_to_their_count(#[values(Device::CPU, GPU)] device: Device) {
    let (mut client, _) = connect();
    let whole = client.allocate(device, DataType::F32, &[4]).unwrap();
    let at = |offset| Tensor { offset, ..whole.clone() };
    // As TVM's client splits a copy: the whole shape each time, at a rising offset.
    for (offset, bytes) in [(0, &[1; 4][..]), (10, &[2; 3]), (13, &[3; 3]), (16, &[])] {
        client.exchange(&Packet::CopyTo { tensor: at(offset), bytes }).unwrap();
    }
    for (offset, count) in [(0, 17), (13, 4), (17, 0), (u64::MAX, 2)] {
        let bytes = &vec![9; count];
        assert_raises(
            client.exchange(&Packet::CopyTo { tensor: at(offset), bytes }),
            "pass the end",
        );
        let count = count as u64;
        assert_raises(
            client.exchange(&Packet::CopyFrom { tensor: at(offset), count }),
            "pass the end",
        );
    }
    let part = client.exchange(&Packet::CopyFrom { tensor: at(2), count: 4 });
    assert_eq!(part.unwrap(), Packet::CopyAck(&[1, 1, 0, 0]));

    let (other, mut bytes) = (client.allocate(Device::CPU, DataType::U8, &[16]).unwrap(), [7; 16]);
    let copy = |to: Tensor| [Wire::Tensor(whole.clone()), Wire::Tensor(to), Wire::Pointer(0)];
    let smaller = Tensor { shape: vec![15], ..other.clone() };
    assert_raises(control(&mut client, code::COPY_AMONG, &copy(smaller)), "cannot copy 16 bytes");
    control(&mut client, code::COPY_AMONG, &copy(other.clone())).unwrap();
    client.copy_from(&other, &mut bytes).unwrap();
    assert_eq!(bytes, [1, 1, 1, 1, 0, 0, 0, 0, 0, 0, 2, 2, 2, 3, 3, 3]);
}

#[test]
fn fault_08_an_asynchronous_function_can_be_timed() {
    let (mut client, host) = connect();
    assert_eq!(
        client.time("slow", Device::CPU, Timing::new(5, 2, 0), &[Wire::Int(10)]).unwrap(),
        [0.001; 2]
    );
    assert_eq!(host.calls.get(), 10 * (1 + 5 * 2));
}

#[test]
fn fault_09_every_wait_gets_a_reply() {
    let (mut client, host) = connect();
    client.wait(Device::CPU).unwrap();
    client.wait(GPU).unwrap();
    assert_raises(client.wait(ABSENT), "no device 0 of type 12");
    let (second, other) = (Device::new(15, 1), Rc::new(Host::default()));
    assert_raises(client.wait(second), "no device 1 of type 15");
    assert_raises(
        control(&mut client, code::STREAM_SYNC, &[Wire::Device(GPU), Wire::Pointer(3)]),
        "no stream",
    );
    assert_eq!(host.waits.get(), 1);

    client.stream.session.add_device(second, Rc::new(Gpu(host.clone())));
    client.wait(second).unwrap();
    client.stream.session.add_device(GPU, Rc::new(Gpu(other.clone())));
    // Nobody runs the new driver's tasks, so it is the one that is waited for.
    assert!(matches!(client.wait(GPU), Err(Failure::Io(_))));
    assert_eq!((host.waits.get(), other.waits.get()), (2, 1));
}

#[test]
fn fault_10_allocations_are_checked_and_aligned() {
    let (mut client, _) = connect();
    let mut limits = Limits::default();
    limits.memory = 1000;
    client.stream.session.set_limits(limits);
    let request = |len, alignment| {
        [
            Wire::Device(Device::CPU),
            Wire::Int(len),
            Wire::Int(alignment),
            Wire::DataType(DataType::U8),
        ]
    };
    for len in [-1, -7, -15, i64::MIN] {
        assert_raises(control(&mut client, code::ALLOCATE, &request(len, 64)), "cannot allocate");
        assert_raises(client.allocate(Device::CPU, DataType::U8, &[len]), "no tensor can have");
    }
    for len in [1001, i32::MAX.into(), i64::MAX] {
        assert_raises(control(&mut client, code::ALLOCATE, &request(len, 64)), "limit of 1000");
    }
    assert_raises(control(&mut client, code::ALLOCATE, &request(8, 128)), "aligned to 64");
    assert_raises(
        client.allocate(Device::CPU, DataType::F32, &[1 << 40, 1 << 40]),
        "no tensor can have",
    );
    for len in [0, 1, 3, 100, 896] {
        let tensor = client.allocate(Device::CPU, DataType::U8, &[len]).unwrap();
        assert_eq!(
            call(&mut client, "misalignment", &[Wire::Tensor(tensor.clone())]).unwrap(),
            Wire::Int(0)
        );
        if len == 896 {
            assert_raises(client.allocate(GPU, DataType::U8, &[1]), "1000 in use");
            client.free_data(&tensor).unwrap();
            client.allocate(GPU, DataType::U8, &[len]).unwrap();
        }
    }
}

#[test]
fn fault_11_each_option_of_the_evaluator_is_honoured_or_refused() {
    let (mut client, host) = connect();
    let global = |name| [Wire::None, Wire::Text(name)];
    let run = |client: &mut Peer, evaluator: u64| {
        let (time, calls) = (host.time.get(), host.calls.get());
        let Ok(Wire::Bytes(bytes)) = client.call(evaluator, &[]) else { panic!("no timings") };
        let seconds = bytes.chunks(8).map(|bytes| f64::from_le_bytes(bytes.try_into().unwrap()));
        (
            seconds.collect::<Vec<_>>(),
            host.calls.get() - calls,
            (host.time.get() - time).as_millis(),
        )
    };
    // The preparation runs once for each repeat, outside the timing, and so does the flush.
    let prepared =
        evaluator(&mut client, global("instant"), [2, 3, 0, 100, 0, 1, 500], "slow").unwrap();
    assert_eq!((run(&mut client, prepared), host.written.get()), ((vec![0.0; 3], 3, 3), 1500));
    // A batch of 2 is too short, and the 11 that replace it are kept, for the next call too.
    let growing = evaluator(&mut client, global("work"), [2, 2, 10, 100, 0, 1, 0], "").unwrap();
    assert_eq!(run(&mut client, growing), (vec![0.001; 2], 1 + 2 + 11 + 11, 25));
    assert_eq!(run(&mut client, growing).1, 1 + 11 + 11);
    let cooling = evaluator(&mut client, global("work"), [1, 3, 0, 100, 100, 2, 0], "").unwrap();
    assert_eq!(run(&mut client, cooling), (vec![0.001; 3], 4, 204));
    // On a clock that stands still it gives up after 7 batches, each with a flush.
    let timeless = evaluator(&mut client, global("instant"), [1, 1, 10, 7, 0, 1, 1], "").unwrap();
    assert_eq!((run(&mut client, timeless).0, host.written.get()), (vec![0.0], 1507));
    let empty = evaluator(&mut client, global("work"), [0, 1, 0, 100, 0, 1, 0], "").unwrap();
    assert_eq!(run(&mut client, empty).0, [f64::INFINITY]);
    let module = Wire::Module(handle(call(&mut client, "module", &[])));
    let imported =
        evaluator(&mut client, [module, Wire::Text("imported")], [1, 1, 0, 100, 0, 1, 0], "")
            .unwrap();
    assert_eq!(run(&mut client, imported).0, [0.001]);

    for (options, preparation, why) in [
        ([-1, 1, 0, 100, 0, 1, 0], "", "number cannot be -1"),
        ([1, 1 << 30, 0, 100, 0, 1, 0], "", "repeat is above"),
        ([1, 1, 0, 100, 5, 0, 0], "", "repeats_to_cooldown"),
        ([1, 1, 0, 100, 0, 1, 1 << 40], "", "limit"),
        ([1, 1, 0, 100, 0, 1, 0], "no.such", "f_preproc"),
    ] {
        assert_raises(evaluator(&mut client, global("work"), options, preparation), why);
    }
}

#[test]
fn fault_12_a_completion_after_a_disconnect_is_harmless() {
    let (mut client, host) = connect();
    let tensor = client.allocate(GPU, DataType::U8, &[4]).unwrap();
    let timer =
        evaluator(&mut client, [Wire::None, Wire::Text("never")], [1, 1, 0, 100, 0, 1, 0], "")
            .unwrap();
    let pending = client.call(timer, &[Wire::Text("still here"), Wire::Tensor(tensor)]);
    assert!(matches!(pending, Err(Failure::Io(_))));
    drop(client);
    let kept = host.kept.take();
    assert_eq!((kept[0].text().unwrap(), host.buffers.get()), ("still here", 1));
    assert_eq!(kept[1].tensor().unwrap().buffer::<GpuBuffer>().unwrap().1, 0..4);
    complete(&kept[2], 4, kept[1].clone()).unwrap();
    drop(kept);
    assert_eq!((host.buffers.get(), Rc::strong_count(&host)), (0, 1));
}

#[test]
fn fault_13_the_evaluator_is_a_function_like_any_other() {
    let (mut client, _) = connect_with(|functions| {
        functions.set("slow", Function::new(|_| Ok("plain".into())));
        functions.set("echo", Function::new(|args| Ok(args[0].clone())));
    });
    assert_eq!(call(&mut client, "slow", &[]).unwrap(), Wire::Text("plain"));
    let factory = client.require("runtime.RPCTimeEvaluator").unwrap();
    let passed = handle(call(&mut client, "echo", &[Wire::Object(factory)]));
    client.free(factory).unwrap();
    assert_raises(client.call(factory, &[]), "no function");
    assert_raises(client.call(passed, &[]), "expected 12 arguments");

    let own = Function::new(|_| Ok("own".into()));
    let (mut client, _) = connect_with(|functions| functions.set("runtime.RPCTimeEvaluator", own));
    assert_eq!(call(&mut client, "runtime.RPCTimeEvaluator", &[]).unwrap(), Wire::Text("own"));
}

#[test]
fn fault_14_handles_are_checked_and_end_with_the_session() {
    let (mut client, host) = connect();
    let (function, stale) = (client.require("work").unwrap(), client.require("work").unwrap());
    client.free(stale).unwrap();
    let tensor = client.allocate(GPU, DataType::U8, &[4]).unwrap();
    for wrong in [0, stale, tensor.data, function + (1 << 32), u64::MAX] {
        assert_raises(client.call(wrong, &[]), "no function");
        assert_raises(client.free(wrong), "no object");
    }
    for data in [0, stale, function, tensor.data + (1 << 32)] {
        let wrong = Tensor { data, ..tensor.clone() };
        assert_raises(client.free_data(&wrong), "no allocation");
        assert_raises(client.copy_from(&wrong, &mut [0]), "no allocation");
        assert_raises(client.call(function, &[Wire::Module(data)]), "no module");
        assert_raises(client.call(function, &[Wire::Tensor(wrong)]), "no allocation");
    }
    let larger = Tensor { shape: vec![5], ..tensor };
    assert_raises(client.call(function, &[Wire::Tensor(larger)]), "pass the end");
    assert_eq!((host.calls.get(), host.buffers.get()), (0, 1));

    client.shut_down().unwrap();
    assert_eq!(client.stream.session.poll(&mut Vec::new()), Progress::Closed);
    assert_eq!(host.buffers.get(), 0);
    drop(client);
    assert_eq!(Rc::strong_count(&host), 1);
}

/// The session has no "last error" to fetch: each travels with its reply.
#[test]
fn fault_15_an_error_is_neither_used_up_nor_left_behind() {
    let (mut client, _) = connect();
    assert_eq!(call(&mut client, "instant", &[]).unwrap(), Wire::None);
    let errors = ["fail", "reject", "fail"]
        .map(|name| call(&mut client, name, &[]).unwrap_err().to_string());
    assert_eq!(errors, ["plain failure", "the promise was rejected", "plain failure"]);
    assert_eq!(call(&mut client, "instant", &[]).unwrap(), Wire::None);
}

#[test]
fn fault_16_a_timeout_ends_a_call_that_does_not() {
    let (mut client, host) = connect();
    client.stream.session.set_timeout(Duration::from_secs(2));
    assert_raises(call(&mut client, "never", &[]), "RPCSessionTimeoutError: ");
    assert_eq!(host.time.get(), Duration::from_secs(2));
    complete(&host.kept.borrow()[0], 4, Value::None).unwrap();
    let mut out = Vec::new();
    assert_eq!((client.stream.session.poll(&mut out), out.len()), (Progress::Closed, 0));

    let (mut client, host) = connect();
    client.stream.session.set_timeout(Duration::from_secs(2));
    assert_raises(
        client.time("work", Device::CPU, Timing::new(u32::MAX, 1, 0), &[]),
        "RPCSessionTimeoutError: ",
    );
    assert!(host.calls.get() < 4000);
}

#[test]
fn a_completion_from_another_thread_wakes_a_blocking_session() {
    let mut functions = Functions::new();
    let double = |args: &[Value], done: Completion<i64>| {
        let number = args[0].int()?;
        std::thread::spawn(move || done.finish(Ok(2 * number)));
        Ok(())
    };
    functions.set("double", Function::asynchronous(double));
    let (near, far) = std::os::unix::net::UnixStream::pair().unwrap();
    let client = std::thread::spawn(move || {
        let mut client = Client::new(far);
        client.initialise().unwrap();
        let double = client.require("double").unwrap();
        (0..50).all(|number| {
            client.call(double, &[Wire::Int(number)]).unwrap() == Wire::Int(2 * number)
        })
    });
    opgauge_runtime::rpc::answer(Session::new(functions, || Duration::ZERO), &near, &near).unwrap();
    assert!(client.join().unwrap());
}
