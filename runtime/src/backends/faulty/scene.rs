//! A private copy of one kernel call, which a planted bug may alter before and after the right kernel runs.

use half::{bf16, f16};

use crate::kernel::values::{Slot, Storage, Value, Values};
use crate::memory::Arena;
use crate::program::plan::{self, Plan};
use crate::{DType, Kernel, KernelContext, Result, Scalar, TensorMeta, TensorMut};

struct Copied {
    meta: TensorMeta,
    memory: Arena,
    dynamic: bool,
}

pub struct Scene<'a, 'c> {
    /// The real call.
    pub context: &'c KernelContext<'a>,
    kernel: &'c Kernel,
    /// The arguments that are not tensors, and the numbers of those that are lists of integers.
    plan: Plan,
    args: Vec<Value>,
    tensors: Vec<Option<Copied>>,
    /// The first result's argument and memory.
    result: (usize, TensorMut<'a>),
}

impl<'a, 'c> Scene<'a, 'c> {
    /// For operators with one result and no list of tensors.
    pub fn capture(context: &'c KernelContext<'a>, kernel: &'c Kernel) -> Result<Self> {
        let out = context.arg_count().saturating_sub(2);
        let result = context.output(out)?;
        let copy = |meta: &TensorMeta, bytes: &[u8], dynamic| {
            let mut memory = Arena::new(bytes.len())?;
            memory.bytes_mut().copy_from_slice(bytes);
            Ok(Some(Copied { meta: meta.clone(), memory, dynamic }))
        };
        let (mut plan, mut args, mut tensors, mut items) =
            (Plan::default(), Vec::new(), Vec::new(), Vec::new());
        for arg in 0..=out {
            let value = context.values.get(context.args[arg]);
            tensors.push(match value {
                _ if arg == out => copy(&result, result.capacity, result.dynamic)?,
                Value::Tensor(_) => {
                    context.tensor(arg).and_then(|view| copy(&view, view.bytes(), false))?
                }
                _ => None,
            });
            plan.values.push(match (value, context.ints(arg)) {
                (_, Ok(numbers)) => {
                    items.extend(numbers.iter().map(|&number| Value::Scalar(Scalar::Int(number))));
                    plan::Value::Ints(
                        (out + 1 + items.len() - numbers.len()..out + 1 + items.len()).collect(),
                    )
                }
                (Value::Planned(index), _)
                    if !matches!(context.plan.values[index], plan::Value::Tensors(_)) =>
                {
                    context.plan.values[index].clone()
                }
                _ => plan::Value::None,
            });
            args.push(match value {
                Value::Tensor(_) => Value::Tensor(arg),
                Value::Planned(_) => Value::Planned(arg),
                other => other,
            });
        }
        args.extend(items);
        Ok(Self { context, kernel, plan, args, tensors, result: (out, result) })
    }

    /// The argument that is the result.
    pub fn out(&self) -> usize {
        self.result.0
    }

    /// Runs the right kernel on the copy.
    pub fn run(&mut self) -> Result<()> {
        let placeholder = TensorMeta::new(DType::U8, &[0])?;
        let slots = self.tensors.iter().map(|tensor| match tensor {
            Some(Copied { meta, memory, dynamic }) => {
                // SAFETY: the arena is aligned for every dtype, outlives `values`, and is not touched meanwhile.
                let storage = unsafe { Storage::new(memory.start(), memory.as_ref().len(), true) };
                Slot::new(meta.clone(), *dynamic, Some(storage))
            }
            None => Slot::new(placeholder.clone(), false, None),
        });
        let (mut values, out) =
            (Values::new(self.args.iter().copied(), slots.collect()), self.out());
        let args: Vec<_> = (0..=out).chain([out]).collect();
        (self.kernel)(&KernelContext {
            plan: &self.plan,
            values: &values,
            args: &args,
            temp: self.context.temp,
            trace: None,
            arena_fill: self.context.arena_fill,
        })?;
        values.release();
        self.tensor_mut(out)?.meta = values.peek(out, |view| view.meta().clone())?;
        Ok(())
    }

    /// Copies the result into the real call's.
    pub fn commit(mut self) -> Result<()> {
        let Copied { meta, memory, .. } =
            self.tensors.pop().flatten().expect("the last argument is the result");
        self.result.1.resize(meta.sizes())?;
        self.result.1.capacity.copy_from_slice(memory.as_ref());
        Ok(())
    }

    fn tensor_mut(&mut self, arg: usize) -> Result<&mut Copied> {
        let found = self.tensors.get_mut(arg).and_then(Option::as_mut);
        found.ok_or_else(|| crate::error::error!(InvalidType, "argument {arg} is not a tensor"))
    }

    pub fn meta(&mut self, arg: usize) -> Result<TensorMeta> {
        Ok(self.tensor_mut(arg)?.meta.clone())
    }

    /// Describes a tensor's bytes otherwise, without moving them.
    pub fn set_meta(&mut self, arg: usize, meta: TensorMeta) -> Result<()> {
        self.tensor_mut(arg)?.meta = meta;
        Ok(())
    }

    pub fn set_scalar(&mut self, arg: usize, value: Option<Scalar>) {
        self.args
            .iter_mut()
            .take(self.result.0)
            .skip(arg)
            .take(1)
            .for_each(|old| *old = value.map_or(Value::None, Value::Scalar));
    }

    pub fn set_string(&mut self, arg: usize, text: &str) {
        self.plan
            .values
            .iter_mut()
            .skip(arg)
            .take(1)
            .for_each(|old| *old = plan::Value::String(text.into()));
    }

    pub fn bytes(&mut self, arg: usize) -> Result<&mut [u8]> {
        let tensor = self.tensor_mut(arg)?;
        Ok(&mut tensor.memory.bytes_mut()[..tensor.meta.byte_len()])
    }

    /// A tensor's elements in memory order.
    pub fn numbers(&mut self, arg: usize) -> Result<Vec<f64>> {
        let mut numbers = Vec::new();
        self.edit(arg, |_, value| {
            numbers.push(value);
            value
        })?;
        Ok(numbers)
    }

    /// Replaces each element, given with its position in memory. Those that stay the same are not rewritten.
    pub fn edit(&mut self, arg: usize, mut change: impl FnMut(usize, f64) -> f64) -> Result<()> {
        let (dtype, bytes) = (self.meta(arg)?.dtype(), self.bytes(arg)?);
        macro_rules! edit {
            ($($dtype:pat => $rust:ty, $read:expr, $write:expr;)*) => {
                match dtype {
                    $($dtype => for (position, element) in bytemuck::cast_slice_mut::<u8, $rust>(bytes).iter_mut().enumerate() {
                        let old: f64 = $read(*element);
                        let new = change(position, old);
                        if new.to_bits() != old.to_bits() {
                            *element = $write(new);
                        }
                    })*
                    _ => {}
                }
            };
        }
        edit! {
            DType::Bool | DType::U8 => u8, f64::from, |x| x as u8;
            DType::I8 => i8, f64::from, |x| x as i8;
            DType::I16 => i16, f64::from, |x| x as i16;
            DType::I32 => i32, f64::from, |x| x as i32;
            DType::I64 => i64, |x| x as f64, |x| x as i64;
            DType::F16 => f16, f16::to_f64, f16::from_f64;
            DType::BF16 => bf16, bf16::to_f64, bf16::from_f64;
            DType::F32 => f32, f64::from, |x| x as f32;
            DType::F64 => f64, |x| x, |x| x;
        }
        Ok(())
    }
}
