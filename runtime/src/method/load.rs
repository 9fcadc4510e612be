//! Loading a method: allocating its planned memory and finding its kernels.

use std::ptr::NonNull;
use std::sync::Arc;

use super::traced::Tracing;
use super::{Method, MethodOptions};
use crate::error::{ensure, error};
use crate::kernel::values::{Slot, Storage, Value, Values};
use crate::memory::{Arena, BumpAllocator};
use crate::program::external_tensor;
use crate::program::plan::{self, Data, Instruction, Plan, TensorSpec};
use crate::{DelegateInit, ExternalData, Kernel, KernelKey, Program, Registry, Result, Scalar};

impl Program {
    /// Loads a method with the default options.
    pub fn load_method(&self, name: &str, registry: &Registry) -> Result<Method> {
        self.load_method_with(name, registry, MethodOptions::new())
    }

    /// Loads a method: allocates its planned memory, finds its kernels and prepares its delegates.
    pub fn load_method_with(
        &self,
        name: &str,
        registry: &Registry,
        options: MethodOptions,
    ) -> Result<Method> {
        let (plan, tracer) = (self.plan(name)?, options.chosen_tracer()?);
        let MethodOptions {
            memory_limit, temp_allocator, external_data, arena_fill, fence, ..
        } = options;
        plan.check_memory(memory_limit)?;
        let kernels = kernels(&plan, registry)?;
        let delegates = plan.delegates.iter().map(|spec| {
            registry.prepare_delegate(&DelegateInit {
                spec,
                program: self,
                external_data: external_data.as_ref(),
            })
        });
        let delegates = delegates.collect::<Result<_>>()?;

        let mut arenas = Vec::new();
        for &size in &plan.arena_sizes {
            arenas.push(allocate(size, arena_fill)?);
        }
        let mut slots = Vec::with_capacity(plan.tensors.len());
        let fenced = if fence.is_some() { plan.movable_inputs() } else { Vec::new() };
        let mut moved_inputs = Vec::new();
        for (index, (spec, own)) in plan.tensors.iter().zip(plan.needs_own_memory()).enumerate() {
            let data = spec
                .data
                .as_ref()
                .map(|data| self.elements(data, spec, external_data.as_ref()))
                .transpose()?;
            let storage = match fence.filter(|_| fenced.contains(&index)) {
                Some(fence) => {
                    let (len, alignment) = (spec.meta.byte_len(), spec.meta.dtype().alignment());
                    let place = spec.place.filter(|place| place.arena == 0);
                    moved_inputs.extend(place.map(|place| (arenas.len(), place.offset as usize)));
                    arenas.push(Arena::fenced(len, alignment, fence, arena_fill.unwrap_or(0))?);
                    // SAFETY: the arena has that size and alignment, and the method keeps it.
                    Some(unsafe { Storage::new(arenas[arenas.len() - 1].start(), len, true) })
                }
                None => storage(spec, data, own, &mut arenas, arena_fill)?,
            };
            slots.push(Slot::new(spec.meta.clone(), spec.dynamic, storage));
        }
        let originals = plan.originals();
        let values = originals.iter().map(|&value| initial_value((value, &plan.values[value])));
        Ok(Method {
            shared_operands: plan.shared_operands(&originals),
            moved_inputs,
            arena_fill,
            values: Values::new(values, slots),
            inputs_missing: plan.inputs.iter().map(|&input| plan.tensor(input).is_some()).collect(),
            executed: false,
            tracing: tracer.map(|tracer| Box::new(Tracing::new(tracer, name, &plan))),
            temp: temp_allocator
                .unwrap_or_else(|| Box::new(BumpAllocator::with_limit(memory_limit))),
            kernels,
            delegates,
            arenas,
            plan,
            _weights: (self.clone(), external_data),
        })
    }

    pub(crate) fn elements<'a>(
        &'a self,
        data: &Data,
        spec: &TensorSpec,
        external: Option<&'a ExternalData>,
    ) -> Result<&'a [u8]> {
        match (data, external) {
            (Data::File(range), _) => Ok(&self.bytes()[range.clone()]),
            (Data::External(key), Some(external)) => external_tensor(external, key, &spec.meta),
            (Data::External(key), None) => Err(error!(
                InvalidExternalData,
                "weight {key:?} is kept in a .ptd file, and none was given"
            )),
        }
    }
}

/// The kernel of each instruction that calls one.
fn kernels(plan: &Plan, registry: &Registry) -> Result<Vec<Option<Kernel>>> {
    let kernels = plan.instructions.iter().map(|instruction| {
        let Instruction::Kernel { operator, args } = instruction else { return Ok(None) };
        let key = || {
            KernelKey::of(args.iter().filter_map(|&arg| plan.tensor(arg)).map(|spec| &spec.meta))
        };
        registry.kernel(&plan.operators[*operator], key).map(Arc::clone).map(Some)
    });
    kernels.collect()
}

/// The size has passed the memory limit, so it fits a `usize`.
fn allocate(size: u64, fill: Option<u8>) -> Result<Arena> {
    let mut arena = Arena::new(size as usize)?;
    if let Some(byte) = fill {
        arena.bytes_mut().fill(byte);
    }
    Ok(arena)
}

fn storage(
    spec: &TensorSpec,
    data: Option<&[u8]>,
    own: bool,
    arenas: &mut Vec<Arena>,
    fill: Option<u8>,
) -> Result<Option<Storage>> {
    let len = spec.meta.byte_len();
    let (start, writable) = match (spec.place, data) {
        _ if len == 0 => return Ok(Some(Storage::EMPTY)),
        (Some(place), _) => {
            let (arena, offset) = (&mut arenas[place.arena], place.offset as usize);
            if let Some(data) = data {
                arena.bytes_mut()[offset..offset + len].copy_from_slice(data);
            }
            // SAFETY: decoding checked that the tensor lies inside its arena.
            (unsafe { arena.start().add(offset) }, true)
        }
        (None, Some(data)) => {
            let aligned = data.as_ptr().addr().is_multiple_of(spec.meta.dtype().alignment());
            ensure!(
                aligned && data.len() == len,
                InvalidExternalData,
                "a weight of {} is misaligned",
                spec.meta
            );
            (NonNull::from(data).cast(), false)
        }
        (None, None) if own => {
            arenas.push(allocate(len as u64, fill)?);
            (arenas[arenas.len() - 1].start(), true)
        }
        (None, None) => return Ok(None),
    };
    // SAFETY: size and alignment were checked above or when decoding. The method keeps its arenas
    // and files alive, and reaches the arenas only while no tensor is borrowed.
    Ok(Some(unsafe { Storage::new(start, len, writable) }))
}

fn initial_value((index, value): (usize, &plan::Value)) -> Value {
    match *value {
        plan::Value::None => Value::None,
        plan::Value::Int(number) => Value::Scalar(Scalar::Int(number)),
        plan::Value::Bool(flag) => Value::Scalar(Scalar::Bool(flag)),
        plan::Value::Double(number) => Value::Scalar(Scalar::Double(number)),
        plan::Value::Tensor(slot) => Value::Tensor(slot),
        _ => Value::Planned(index),
    }
}
