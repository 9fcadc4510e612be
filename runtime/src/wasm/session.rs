//! An RPC session whose connection the host holds.

use std::cell::RefCell;

use super::{backends, functions, host};
use crate::Result;
use crate::error::error;
use crate::rpc::{Function, Functions, Progress, Session, Value, handshake};

thread_local! {
    static OFFERED: RefCell<Functions> = RefCell::default();
    /// What the host gives to the backends. A client must not read files or run its own shaders with it.
    static PRIVATE: RefCell<Functions> = RefCell::default();
}

pub fn register(name: &str, function: Function, is_offered: bool) {
    let registry = if is_offered { &OFFERED } else { &PRIVATE };
    // A finaliser may come back here, so what is replaced is dropped outside the borrow.
    let mut changed = registry.with_borrow(Functions::clone);
    changed.set(name, function);
    drop(registry.with(|registry| registry.replace(changed)));
}

struct Connection {
    session: Session,
    send: Function,
    /// The start of the client's hello, until it is whole.
    hello: Option<Vec<u8>>,
}

/// Takes a function that sends bytes, and a key. With a key it greets TVM's proxy as a server; with
/// `None` it is a worker on a pipe, which has no handshake and starts on the backend `portable`.
///
/// Gives a function that takes what has arrived, which may be no bytes, and does all it can. That gives
/// the milliseconds until it needs another turn, `None` if it needs none, or `false` when it is over.
pub fn start(args: &[Value]) -> Result<Function> {
    let [send, key] = Value::exactly(args)?;
    let (send, is_remote) = (functions::expect(send)?, !matches!(key, Value::None));
    let mut offered = OFFERED.with_borrow(Functions::clone);
    backends::offer(&mut offered, PRIVATE.with_borrow(Functions::clone));
    let mut session = Session::new(offered, host::now);
    session.set_waker(host::waker());
    if is_remote {
        send.call(&[handshake::hello(&format!("server:{}", key.text()?)).into()])?;
    }
    let connection = RefCell::new(Connection { session, send, hello: is_remote.then(Vec::new) });
    Ok(Function::new(move |args| {
        let busy = |_| error!(InvalidState, "the session is in the middle of a turn");
        let [arrived] = Value::exactly(args)?;
        connection.try_borrow_mut().map_err(busy)?.turn(arrived.bytes()?)
    }))
}

impl Connection {
    fn receive(&mut self, arrived: &[u8]) -> Result<()> {
        let Some(hello) = &mut self.hello else {
            self.session.receive(arrived);
            return Ok(());
        };
        hello.extend_from_slice(arrived);
        let parsed = handshake::parse(hello).map_err(|error| error.within("the proxy refused"))?;
        if let Some((key, used)) = parsed {
            if let (_, Some(timeout)) = handshake::split_key(key) {
                self.session.set_timeout(timeout);
            }
            self.session.receive(&hello[used..]);
            self.hello = None;
        }
        Ok(())
    }

    fn turn(&mut self, arrived: &[u8]) -> Result<Value> {
        self.receive(arrived)?;
        loop {
            let mut reply = Vec::new();
            let progress = self.session.poll(&mut reply);
            if !reply.is_empty() {
                self.send.call(&[reply.into()])?;
            }
            match (progress, self.session.alarm()) {
                (Progress::Replied, _) => {}
                (Progress::Closed, _) => return Ok(false.into()),
                (_, Some(wait)) => return Ok((wait.as_secs_f64() * 1000.0).into()),
                (_, None) => return Ok(Value::None),
            }
        }
    }
}
