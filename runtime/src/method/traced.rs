//! Tells a tracer what an execution does. It only reads the method's values.

use std::fmt::Write;

use arrayvec::ArrayVec;

use super::Method;
use super::elements::{emit_checksum, emit_elements};
use super::outline::{Call, Outline, callee};
use crate::kernel::values::Value;
use crate::program::plan::{self, Instruction, Plan};
use crate::trace::{Event, EventKind, KernelTrace, Level, Tracer, ValueType};
use crate::{Error, MAX_RANK, Result, Tensor, TensorMeta, TensorView};

/// A minimum and an extent for each dimension.
type Bounds = ArrayVec<i32, { 2 * MAX_RANK }>;

fn bounds(meta: &TensorMeta) -> Bounds {
    meta.sizes().iter().flat_map(|&size| [0, size as i32]).collect()
}

/// A tensor's declared bounds, which for a dynamic one are its largest. A number has none.
fn declared_bounds(plan: &Plan, value: usize) -> Bounds {
    plan.tensor(value).map(|spec| bounds(&spec.meta)).unwrap_or_default()
}

/// An open produce or consume.
struct Scope {
    value: usize,
    id: i32,
}

pub(super) struct Tracing {
    tracer: Tracer,
    method_name: String,
    outline: Outline,
    /// `v` and the index, for each value.
    names: Vec<String>,
    /// For each instruction, whether it is a call that passes the filter.
    wanted: Vec<bool>,
    pipeline: i32,
    /// For each value, the id of its open realization, or 0.
    realizations: Vec<i32>,
    /// For each value, whether the present call has a consume of it, and whether a produce.
    in_call: Vec<[bool; 2]>,
    call: Call,
    consumes: Vec<Scope>,
    produces: Vec<Scope>,
}

impl Method {
    /// The value that owns what `value` holds now, if that is a tensor or a number.
    fn owner(&self, outline: &Outline, value: usize) -> Option<usize> {
        match self.values.get(value) {
            Value::Tensor(slot) => Some(outline.owners[slot]),
            Value::Scalar(_) if outline.varies[value] => Some(value),
            _ => None,
        }
    }

    /// Looks at a tensor, if it has memory, or at a number as a tensor of rank 0.
    fn inspect<T>(&self, owner: usize, look: impl FnOnce(TensorView) -> T) -> Option<T> {
        match (self.plan.values.get(owner), self.values.get(owner)) {
            (Some(&plan::Value::Tensor(slot)), _) => self.values.peek(slot, look).ok(),
            (_, Value::Scalar(number)) => {
                let tensor = Tensor::from(number);
                Some(look(TensorView { meta: tensor.meta(), bytes: tensor.bytes() }))
            }
            _ => None,
        }
    }

    fn present_bounds(&self, owner: usize) -> Bounds {
        let present = self.plan.tensor(owner).filter(|spec| spec.dynamic);
        present
            .and_then(|_| self.inspect(owner, |tensor| bounds(&tensor)))
            .unwrap_or_else(|| declared_bounds(&self.plan, owner))
    }
}

impl Tracing {
    pub fn new(tracer: Tracer, method_name: &str, plan: &Plan) -> Self {
        let wanted = |position| callee(plan, position).is_some_and(|(name, _)| tracer.wants(name));
        Self {
            method_name: method_name.into(),
            outline: Outline::of(plan),
            names: (0..plan.values.len()).map(|index| format!("v{index}")).collect(),
            wanted: (0..plan.instructions.len()).map(wanted).collect(),
            pipeline: 0,
            realizations: vec![0; plan.values.len()],
            in_call: vec![[false; 2]; plan.values.len()],
            call: Call::EMPTY,
            consumes: Vec::new(),
            produces: Vec::new(),
            tracer,
        }
    }

    /// The execution's own failure comes before the trace's.
    pub fn execute(&mut self, method: &mut Method) -> Result<()> {
        self.pipeline = self.tracer.emit(&Event::new(EventKind::BeginPipeline, &self.method_name));
        let mut is_told = false;
        let result = method.run(|method, position| {
            if !self.wanted[position] {
                let next = method.step(position)?;
                self.end_lives(method, position);
                return Ok(next);
            }
            let result = self.trace_call(method, position);
            is_told = result.is_err();
            result.map(|()| position + 1)
        });
        if let (Err(error), false) = (&result, is_told) {
            self.tell(error);
        }
        (0..self.realizations.len()).rev().for_each(|value| self.end_life(&method.plan, value));
        let end = Event::new(EventKind::EndPipeline, &self.method_name).under(self.pipeline);
        self.tracer.emit(&end);
        result.and(self.tracer.flush())
    }

    fn tell(&self, error: &Error) {
        let tag = format!("error: {:?}: {error}", error.code());
        let event = Event::new(EventKind::Tag, &self.method_name).under(self.pipeline);
        self.tracer.emit(&event.with_tag(&tag));
    }

    fn trace_call(&mut self, method: &mut Method, position: usize) -> Result<()> {
        let plan = std::sync::Arc::clone(&method.plan);
        let (operator, _) = callee(&plan, position).expect("only calls are wanted");
        let is_detailed = self.tracer.level > Level::Operators;
        let mut call = std::mem::replace(&mut self.call, Call::EMPTY);
        self.outline.find_call(&plan, position, &mut call);
        for list in [&mut call.operands, &mut call.results] {
            list.retain_mut(|value| {
                method.owner(&self.outline, *value).map(|to| *value = to).is_some()
            });
        }
        if is_detailed {
            for &value in call.operands.iter().chain(&call.results) {
                self.begin_life(method, value);
            }
        }

        // The first result's produce stands for the call. A call without one is named after its operator.
        let first = call.results.first().copied();
        let produce = self.emit_call(EventKind::Produce, method, first, operator, None);
        if let Some(value) = first.filter(|_| is_detailed) {
            self.in_call[value][1] = true;
            self.produces.push(Scope { value, id: produce });
        }
        if is_detailed {
            call.results.iter().for_each(|&value| self.begin_produce(method, value));
            call.operands.iter().for_each(|&value| self.begin_consume(method, value));
        }
        // If the kernel takes the process down, the trace shows where.
        self.tracer.write_out();
        let trace = is_detailed.then_some(KernelTrace { tracer: &self.tracer, produce });
        let result = method.call(position, trace.as_ref());
        // Some operators also change an operand, such as the running mean of a normalisation.
        call.results.clear();
        call.results.extend(method.values.written().map(|slot| self.outline.owners[slot]));
        method.end_call();

        match &result {
            Ok(()) if is_detailed => {
                call.results.iter().for_each(|&value| self.begin_produce(method, value));
                for scope in &self.produces {
                    self.emit_values(EventKind::Store, method, scope);
                }
            }
            Ok(()) => {}
            Err(error) => self.tell(error),
        }
        self.end_scopes(method, produce);
        self.emit_call(EventKind::EndProduce, method, first, operator, Some(produce));
        self.call = call;
        self.end_lives(method, position);
        result
    }

    /// Emits the beginning of a call or, given that one's id, its end.
    fn emit_call(
        &self,
        kind: EventKind,
        method: &Method,
        result: Option<usize>,
        operator: &str,
        beginning: Option<i32>,
    ) -> i32 {
        let bounds = result.map(|value| match beginning {
            None => declared_bounds(&method.plan, value),
            Some(_) => method.present_bounds(value),
        });
        let realization = result.map(|value| self.realizations[value]).filter(|&id| id != 0);
        let event = Event::new(kind, result.map_or(operator, |value| &self.names[value]))
            .under(beginning.or(realization).unwrap_or(self.pipeline))
            .with_tag(operator);
        self.tracer.emit(&event.at(bounds.as_deref().unwrap_or_default()))
    }

    fn emit(&self, kind: EventKind, value: usize, parent: i32, bounds: &[i32]) -> i32 {
        self.tracer.emit(&Event::new(kind, &self.names[value]).under(parent).at(bounds))
    }

    fn begin_produce(&mut self, method: &Method, value: usize) {
        if !std::mem::replace(&mut self.in_call[value][1], true) {
            self.begin_life(method, value);
            let bounds = declared_bounds(&method.plan, value);
            let id = self.emit(EventKind::Produce, value, self.realizations[value], &bounds);
            self.produces.push(Scope { value, id });
        }
    }

    fn begin_consume(&mut self, method: &Method, value: usize) {
        if !std::mem::replace(&mut self.in_call[value][0], true) {
            let bounds = method.present_bounds(value);
            let id = self.emit(EventKind::Consume, value, self.realizations[value], &bounds);
            let scope = Scope { value, id };
            self.emit_values(EventKind::Load, method, &scope);
            self.consumes.push(scope);
        }
    }

    fn emit_values(&self, kind: EventKind, method: &Method, scope: &Scope) {
        if self.tracer.level >= Level::Values {
            let name = &self.names[scope.value];
            method.inspect(scope.value, |tensor| {
                emit_elements(&self.tracer, Event::new(kind, name).under(scope.id), tensor);
                emit_checksum(&self.tracer, name, self.pipeline, tensor);
            });
        }
    }

    /// Ends what the call opened, apart from its own produce.
    fn end_scopes(&mut self, method: &Method, call: i32) {
        let consumes = self.consumes.iter().rev().map(|scope| (EventKind::EndConsume, scope));
        let produces = self.produces.iter().rev().map(|scope| (EventKind::EndProduce, scope));
        for (kind, &Scope { value, id }) in consumes.chain(produces) {
            if id != call {
                self.emit(kind, value, id, &method.present_bounds(value));
            }
            self.in_call[value] = [false; 2];
        }
        self.consumes.clear();
        self.produces.clear();
    }

    fn begin_life(&mut self, method: &Method, value: usize) {
        if self.realizations[value] != 0 {
            return;
        }
        let declared = method.plan.tensor(value).map(|spec| spec.meta.clone());
        if let Some(meta) = declared.or_else(|| method.inspect(value, |tensor| (*tensor).clone())) {
            let tag = Event::new(EventKind::Tag, &self.names[value]).under(self.pipeline);
            self.tracer.emit(&tag.with_tag(&type_tag(&meta)));
            if !meta.dim_order().is_sorted() {
                self.tracer.emit(&tag.with_tag(&format!("dim_order: {:?}", meta.dim_order())));
            }
        }
        let bounds = declared_bounds(&method.plan, value);
        self.realizations[value] =
            self.emit(EventKind::BeginRealization, value, self.pipeline, &bounds);
    }

    fn end_life(&mut self, plan: &Plan, value: usize) {
        match std::mem::take(&mut self.realizations[value]) {
            0 => {}
            id => {
                _ = self.emit(EventKind::EndRealization, value, id, &declared_bounds(plan, value))
            }
        }
    }

    /// Ends the realizations that nothing after this instruction uses.
    fn end_lives(&mut self, method: &Method, position: usize) {
        if self.tracer.level == Level::Operators {
            return;
        }
        let mut call = std::mem::replace(&mut self.call, Call::EMPTY);
        self.outline.find_call(&method.plan, position, &mut call);
        if let Instruction::JumpFalse { condition: value, .. } | Instruction::Free { value } =
            method.plan.instructions[position]
        {
            call.operands.push(value);
        }
        for &value in call.operands.iter().chain(&call.results) {
            if self.outline.last_use[value] == Some(position) {
                self.end_life(&method.plan, value);
            }
        }
        self.call = call;
    }
}

/// Halide's own tag for a function: the type of each member of its tuple, then its bounds.
fn type_tag(meta: &TensorMeta) -> String {
    let value_type = ValueType::of(meta.dtype());
    let parts = meta.dtype().size() / value_type.size();
    let member = format!(" {} {} 1", value_type.code() as u8, value_type.bits());
    let mut tag = format!("func_type_and_dim: {parts}{} {}", member.repeat(parts), meta.rank());
    meta.sizes().iter().for_each(|size| _ = write!(tag, " 0 {size}"));
    tag
}
