//! The functions with which a client tests a server. TVM's own server has most of them.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use opgauge_runtime::rpc::{DataType, DeviceTensor, Functions, Value};

use super::backends::function;

fn one(args: &[Value]) -> Result<&Value> {
    Ok(&Value::exactly::<1>(args)?[0])
}

fn sum(left: i64, args: &[Value]) -> Result<i64> {
    left.checked_add(one(args)?.int()?).context("the sum is beyond 64 bits")
}

fn require_ones(args: &[Value]) -> Result<Value> {
    let tensor = one(args)?.tensor()?;
    let is_right = tensor.dtype() == DataType::F32
        && tensor.shape() == [3, 4]
        && *tensor.bytes()? == 1f32.to_ne_bytes().repeat(12);
    ensure!(is_right, "the tensor is not 3 x 4 ones of float32");
    Ok(Value::None)
}

fn tensor_getter(args: &[Value]) -> Result<Value> {
    let name = one(args)?.text()?;
    ensure!(name == "get_arr", "there is no getter {name:?}");
    let tensor = DeviceTensor::zeros(DataType::F32, &[10])?;
    Ok(function(move |_| Ok(tensor.clone().into())).into())
}

pub fn offer(functions: &mut Functions) {
    type Stateless = fn(&[Value]) -> Result<Value>;
    let stateless: [(&str, Stateless); 9] = [
        ("testing.echo", |args| one(args).cloned()),
        ("testing.nop", |_| Ok(Value::None)),
        ("rpc.test.addone", |args| Ok(sum(1, args)?.into())),
        ("rpc.test.strcat", |args| {
            let [name, number] = Value::exactly(args)?;
            Ok(format!("{}:{}", name.text()?, number.int()?).into())
        }),
        ("rpc.test.except", |args| bail!("{}", one(args)?.text()?)),
        ("rpc.test.add_to_lhs", |args| {
            let left = one(args)?.int()?;
            Ok(function(move |args| Ok(sum(left, args)?.into())).into())
        }),
        ("rpc.test.remote_tensor_func", require_ones),
        ("rpc.test.remote_return_nd", tensor_getter),
        ("check.sleep_ms", |args| {
            std::thread::sleep(Duration::try_from_secs_f64(one(args)?.float()? / 1e3)?);
            Ok(Value::None)
        }),
    ];
    stateless.into_iter().for_each(|(name, body)| functions.set(name, function(body)));

    let total = Cell::new(0);
    let count = move |args: &[Value]| {
        total.set(sum(total.get(), args)?);
        Ok(total.get().into())
    };
    functions.set("check.count", function(count));

    // Each closure holds one reference, beside that of their maker.
    let token = Rc::new(());
    let watcher = Rc::downgrade(&token);
    let make_closure = move |_: &[Value]| {
        let held = token.clone();
        let closure = move |_: &[Value]| {
            let _captured = &held;
            Ok(Value::None)
        };
        Ok(function(closure).into())
    };
    functions.set("check.make_closure", function(make_closure));
    functions.set(
        "check.live_closures",
        function(move |_| Ok((watcher.strong_count() as i64 - 1).into())),
    );
}
