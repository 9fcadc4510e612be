//! The RPC session, the server, the remote backends and `bench`.

mod bench;
mod faults;
mod peers;
mod remote;
mod serve;

use std::io::{BufRead, BufReader};
use std::net::TcpStream;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::Duration;

use opgauge_runtime::internal::codec::Value;
use opgauge_runtime::rpc::client::{Client, Failure};
use serde_json::json;

use crate::processes::{bytes_written, children, eventually, signal};
use crate::support::{OPGAUGE, Sandbox, findings};

/// A process on loopback, which ends with the test.
pub struct Service {
    process: Child,
    stdout: BufReader<ChildStdout>,
    /// The first line that it printed.
    greeting: String,
}

impl Service {
    fn start(command: &mut Command) -> Self {
        let mut process = command.stdout(Stdio::piped()).spawn().unwrap();
        let stdout = BufReader::new(process.stdout.take().unwrap());
        let mut service = Self { process, stdout, greeting: String::new() };
        service.greeting = service.line();
        service
    }

    /// `opgauge serve` with these space-separated arguments, and its sessions' folders in `sessions`.
    pub fn serve(sandbox: &Sandbox, arguments: &str) -> Self {
        std::fs::create_dir_all(sandbox.path("sessions")).unwrap();
        let mut command = Command::new(OPGAUGE);
        command.arg("serve").args(arguments.split(' ')).current_dir(sandbox.path("."));
        Self::start(command.env("TMPDIR", sandbox.path("sessions")))
    }

    fn line(&mut self) -> String {
        let mut line = String::new();
        assert_ne!(self.stdout.read_line(&mut line).unwrap(), 0, "it has ended");
        line.trim().into()
    }

    /// The number that follows this text in its greeting.
    fn number_after(&self, text: &str) -> u16 {
        let rest = self.greeting.split_once(text).expect(&self.greeting).1;
        rest.split(' ').next().unwrap().parse().unwrap()
    }

    pub fn port(&self) -> u16 {
        self.number_after(if self.greeting.starts_with("READY") { "port=" } else { "127.0.0.1:" })
    }

    fn dial(&self) -> TcpStream {
        let stream = TcpStream::connect(("127.0.0.1", self.port())).unwrap();
        stream.set_nodelay(true).unwrap();
        // Only to end a test that has failed.
        stream.set_read_timeout(Some(Duration::from_secs(120))).unwrap();
        stream
    }

    fn client(&self) -> Client<TcpStream> {
        Client::connect(self.dial(), "").unwrap()
    }

    fn signal(&self, name: &str) {
        signal(name, &self.process.id().to_string());
    }

    fn sessions(&self) -> Vec<String> {
        children(self.process.id())
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        if self.process.try_wait().unwrap().is_none() {
            self.signal("TERM");
            self.process.wait().unwrap();
        }
    }
}

fn call<'a>(
    client: &'a mut Client<TcpStream>,
    name: &str,
    args: &[Value],
) -> Result<Value<'a>, Failure> {
    let function = client.require(name)?;
    client.call(function, args)
}

#[track_caller]
fn assert_raises<T: std::fmt::Debug>(result: Result<T, Failure>, part: &str) {
    assert!(
        matches!(&result, Err(Failure::Raised(why)) if why.contains(part)),
        "{result:?} lacks {part:?}"
    );
}

/// Runs `faulty` somewhere, and gives all of the report that must not depend on where, and stderr.
fn faulty_run(sandbox: &Sandbox, backend: &str, cases: &str) -> (serde_json::Value, String) {
    let ran = sandbox.opgauge(&format!("run --backend {backend} {cases} --json run.json")).exits(1);
    let report = sandbox.json("run.json");
    let fields = ["operator", "symptom", "condition", "cases", "fixture", "origin"];
    let found: Vec<_> =
        findings(&report).iter().map(|finding| fields.map(|field| &finding[field])).collect();
    (json!([report["counts"], report["operators"], found]), ran.stderr)
}

/// `faulty` must give the same findings locally, over `rpc://`, and on a farm that loses a device.
fn compare_homes(tracker: u16, cases: &str) {
    let sandbox = Sandbox::new();
    let (local, _) = faulty_run(&sandbox, "faulty", cases);
    assert!(local[2].as_array().unwrap().len() >= 3);
    let [mut doomed, survivor] = [(); 2].map(|()| {
        let mut server =
            Service::serve(&sandbox, &format!("--port 0 --key farm --tracker 127.0.0.1:{tracker}"));
        assert!(server.line().starts_with("offered as farm"));
        server
    });
    let is_at_work =
        |server: &Service| server.sessions().iter().any(|it| bytes_written(it) > 50_000);
    let (on_farm, stderr) = std::thread::scope(|scope| {
        let run = scope.spawn(|| {
            faulty_run(&sandbox, &format!("tracker://127.0.0.1:{tracker}/farm/faulty"), cases)
        });
        eventually("both devices are at work", || is_at_work(&doomed) && is_at_work(&survivor));
        doomed.process.kill().unwrap();
        run.join().unwrap()
    });
    assert!(stderr.contains(&format!("lost device 127.0.0.1:{}", doomed.port())), "{stderr}");
    assert_eq!(on_farm, local);
    let direct = format!("rpc://farm@127.0.0.1:{}/faulty", survivor.port());
    assert_eq!(faulty_run(&sandbox, &direct, cases), (local, String::new()));
    eventually("no session has left its folder", || sandbox.list("sessions").is_empty());
}
