//! Dynamically typed functions, plain or asynchronous, and their registry.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::fmt;
use std::pin::Pin;
use std::rc::Rc;

use super::codec::code;
use super::{Value, oneshot};
use crate::Result;
use crate::error::error;

pub(super) type Later<T> = Pin<Box<dyn Future<Output = Result<T>>>>;

/// Ends an asynchronous operation, once. It can go to another thread if `T` can.
///
/// Dropped unused, it ends the operation with an error. Used after its session has gone, it does nothing.
pub struct Completion<T = Value>(oneshot::Sender<Result<T>>);

impl<T> Completion<T> {
    /// Gives the result, or the error that the client will see as an exception.
    pub fn finish(self, result: Result<T>) {
        self.0.send(result);
    }
}

/// A completion, and the future that it resolves.
pub fn completion<T>() -> (Completion<T>, impl Future<Output = Result<T>>) {
    let (sender, receiver) = oneshot::channel();
    let abandoned = || Err(error!(InvalidState, "the operation was dropped without a result"));
    (Completion(sender), async move { receiver.await.unwrap_or_else(abandoned) })
}

type Plain = dyn Fn(&[Value]) -> Result<Value>;

#[derive(Clone)]
enum Body {
    Plain(Rc<Plain>),
    Future(Rc<dyn Fn(Vec<Value>) -> Later<Value>>),
}

/// A function that a client can call. What it captures is dropped with its last handle.
#[derive(Clone)]
pub struct Function(Body);

impl Function {
    /// One that has its result when it returns.
    pub fn new(body: impl Fn(&[Value]) -> Result<Value> + 'static) -> Self {
        Self(Body::Plain(Rc::new(body)))
    }

    /// One that gives its result to a completion, now or later. An error that it returns ends the call.
    pub fn asynchronous<T: Into<Value> + 'static>(
        body: impl Fn(&[Value], Completion<T>) -> Result<()> + 'static,
    ) -> Self {
        Self::future(move |args| {
            let (done, result) = completion();
            let started = body(&args, done);
            async move {
                started?;
                result.await.map(Into::into)
            }
        })
    }

    /// One that gives a future, which the session polls, and drops if it ends first.
    pub fn future<F: Future<Output = Result<Value>> + 'static>(
        body: impl Fn(Vec<Value>) -> F + 'static,
    ) -> Self {
        Self(Body::Future(Rc::new(move |args| Box::pin(body(args)))))
    }

    /// Calls a plain function. An asynchronous one is an error here.
    pub fn call(&self, args: &[Value]) -> Result<Value> {
        match &self.0 {
            Body::Plain(body) => body(args),
            Body::Future(_) => Err(error!(InvalidType, "the function is asynchronous")),
        }
    }

    /// Calls a function of either kind.
    pub async fn call_async(&self, args: &[Value]) -> Result<Value> {
        match &self.0 {
            Body::Plain(body) => body(args),
            Body::Future(body) => body(args.to_vec()).await,
        }
    }

    /// The same, without a copy of the arguments, which may hold a whole program.
    pub(super) async fn call_owned(self, args: Vec<Value>) -> Result<Value> {
        match self.0 {
            Body::Plain(body) => body(&args),
            Body::Future(body) => body(args).await,
        }
    }

    pub(super) fn is_plain(&self) -> bool {
        matches!(self.0, Body::Plain(_))
    }

    /// Turns a function whose last argument is TVM's completion callback into an asynchronous one.
    fn with_callback(self) -> Self {
        Self::asynchronous(move |args, done| {
            let done = Cell::new(Some(done));
            let callback = Self::new(move |args| {
                let done = done.take();
                let done =
                    done.ok_or_else(|| error!(InvalidState, "the call has been completed"))?;
                done.finish(outcome(args));
                Ok(Value::None)
            });
            self.call(&[args, &[callback.into()]].concat()).map(drop)
        })
    }
}

/// The result that the arguments of a completion callback stand for.
fn outcome(args: &[Value]) -> Result<Value> {
    match args {
        [Value::Int(status), value] if *status == code::RETURN.into() => Ok(value.clone()),
        [Value::Int(status), Value::Text(why)] if *status == code::EXCEPTION.into() => {
            Err(error!(Internal, "{why}"))
        }
        _ => Err(error!(InvalidArgument, "a completion takes 4 and a value, or 5 and a message")),
    }
}

impl fmt::Debug for Function {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Function")
    }
}

/// Functions by name.
#[derive(Clone, Debug, Default)]
pub struct Functions(BTreeMap<String, Function>);

impl Functions {
    /// An empty registry.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a function, or replaces the one of that name.
    pub fn set(&mut self, name: impl Into<String>, function: Function) {
        self.0.insert(name.into(), function);
    }

    /// The function of this name, or else `__async.NAME`. The latter, if it is plain, is called with
    /// one more argument: a function that takes 4 and the result, or 5 and an error's message.
    pub fn get(&self, name: &str) -> Option<Function> {
        self.0.get(name).cloned().or_else(|| {
            let twin = self.0.get(&format!("__async.{name}"))?.clone();
            Some(if twin.is_plain() { twin.with_callback() } else { twin })
        })
    }
}

type Find = dyn Fn(&str) -> Option<Function>;

/// Functions that were loaded together, such as a library's.
#[derive(Clone)]
pub struct Module {
    find: Rc<Find>,
    imports: Vec<Module>,
}

impl Module {
    /// A module whose functions `find` gives by name.
    pub fn new(find: impl Fn(&str) -> Option<Function> + 'static) -> Self {
        Self { find: Rc::new(find), imports: Vec::new() }
    }

    /// Adds a module in which to look for what this one lacks.
    pub fn importing(mut self, other: Self) -> Self {
        self.imports.push(other);
        self
    }

    /// Its function of this name.
    pub fn get(&self, name: &str, search_imports: bool) -> Option<Function> {
        let mut imports = self.imports.iter().filter(|_| search_imports);
        (self.find)(name).or_else(|| imports.find_map(|module| module.get(name, true)))
    }
}

impl fmt::Debug for Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Module")
    }
}
