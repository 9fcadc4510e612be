//! Turns a method's tables into a checked [`Plan`].

use std::ops::Range;

use super::field;
use super::file::{item, subrange};
use super::flat::Table;
use super::plan::{Data, DelegateSpec, Instruction, Place, Plan, TensorSpec, Value};
use crate::error::{ensure, error};
use crate::tensor::Dims;
use crate::{DType, MAX_RANK, Result, TensorMeta};

/// Where the program keeps the bytes that its methods share.
pub(super) struct Sources<'a> {
    segments: &'a [Range<usize>],
    constants: Option<Offsets>,
    /// Files from before constant segments hold their constants in the FlatBuffer.
    inline_constants: Vec<Range<usize>>,
    inline_payloads: Vec<Range<usize>>,
    initial_values: Vec<Offsets>,
}

struct Offsets {
    segment: u32,
    offsets: Vec<u64>,
}

impl Offsets {
    fn decode(table: Table) -> Result<Self> {
        let offsets = table.numbers(field::offsets::OFFSETS)?.collect();
        Ok(Self { segment: table.number(field::offsets::SEGMENT)?, offsets })
    }
}

impl<'a> Sources<'a> {
    pub fn new(root: Table, segments: &'a [Range<usize>]) -> Result<Self> {
        let constants =
            root.table(field::program::CONSTANT_OFFSETS)?.map(Offsets::decode).transpose()?;
        Ok(Self {
            segments,
            constants: constants.filter(|constants| !constants.offsets.is_empty()),
            inline_constants: root
                .each(field::program::INLINE_CONSTANTS, |table| table.span(0, 1))?,
            inline_payloads: root
                .each(field::program::INLINE_PAYLOADS, |table| table.span(0, 1))?,
            initial_values: root.each(field::program::MUTABLE_OFFSETS, Offsets::decode)?,
        })
    }

    fn locate(&self, table: &Offsets, index: u32, len: usize) -> Result<Range<usize>> {
        let offset = *item(&table.offsets, index.into(), "constant")?;
        if len == 0 {
            return Ok(0..0);
        }
        subrange(
            item(self.segments, table.segment.into(), "segment")?,
            offset,
            len as u64,
            "a constant",
        )
    }

    fn constant(&self, index: u32, len: usize) -> Result<Range<usize>> {
        match &self.constants {
            Some(table) => self.locate(table, index, len),
            None => subrange(
                item(&self.inline_constants, index.into(), "constant")?,
                0,
                len as u64,
                "a constant",
            ),
        }
    }
}

pub(super) fn method(table: Table, sources: &Sources) -> Result<Plan> {
    let mut plan = Plan::default();
    for size in table.numbers::<i64>(field::method::ARENA_SIZES)?.skip(1) {
        let size = u64::try_from(size)
            .map_err(|_| error!(InvalidProgram, "damaged: an arena has size {size}"))?;
        plan.arena_sizes.push(size);
    }
    let values = table.tables(field::method::VALUES)?;
    let count = values.len();
    plan.values.reserve(count);
    for (index, entry) in values.enumerate() {
        let decoded = entry.and_then(|entry| value(entry, count, sources, &mut plan));
        plan.values.push(decoded.map_err(|error| error.within(format!("value {index}")))?);
    }
    check_lists(&plan.values)?;
    plan.inputs = indices(table, field::method::INPUTS, count)?;
    plan.outputs = indices(table, field::method::OUTPUTS, count)?;
    plan.operators = table.each(field::method::OPERATORS, |operator| {
        Ok(match (operator.string(0)?, operator.string(1)?) {
            (name, "") => name.to_owned(),
            (name, overload) => [name, ".", overload].concat(),
        })
    })?;
    plan.delegates = table.each(field::method::DELEGATES, |entry| delegate(entry, sources))?;
    let chains = table.tables(field::method::CHAINS)?;
    ensure!(chains.len() > 0, InvalidProgram, "damaged: it has no list of instructions");
    for chain in chains {
        let entries = chain?.tables(field::chain::INSTRUCTIONS)?;
        // Chains run one after another, so they are joined, and their jumps moved to match.
        let chain = plan.instructions.len()..plan.instructions.len() + entries.len();
        for (index, entry) in chain.clone().zip(entries) {
            let decoded = entry.and_then(|entry| instruction(entry, &chain, &plan));
            plan.instructions
                .push(decoded.map_err(|error| error.within(format!("instruction {index}")))?);
        }
    }
    Ok(plan)
}

fn index(number: impl Into<i64>, count: usize, what: &str) -> Result<usize> {
    let number = number.into();
    let found = usize::try_from(number).ok().filter(|&index| index < count);
    found.ok_or_else(|| error!(InvalidProgram, "damaged: there is no {what} {number} (of {count})"))
}

fn indices(table: Table, list: u16, values: usize) -> Result<Vec<usize>> {
    table.numbers::<i32>(list)?.map(|number| index(number, values, "value")).collect()
}

fn union(table: Table<'_>) -> Result<(u8, Table<'_>)> {
    let member =
        table.table(1)?.ok_or_else(|| error!(InvalidProgram, "damaged: it has no contents"))?;
    Ok((table.number(0)?, member))
}

fn value(entry: Table, count: usize, sources: &Sources, plan: &mut Plan) -> Result<Value> {
    use field::value::*;
    let (tag, member) = union(entry)?;
    Ok(match tag {
        NULL => Value::None,
        INT => Value::Int(member.number(0)?),
        BOOL => Value::Bool(member.number::<u8>(0)? != 0),
        DOUBLE => Value::Double(member.number(0)?),
        TENSOR => {
            plan.tensors.push(tensor(member, sources, &plan.arena_sizes)?);
            Value::Tensor(plan.tensors.len() - 1)
        }
        STRING => Value::String(member.string(0)?.to_owned()),
        INT_LIST => Value::Ints(
            member
                .numbers::<i64>(0)?
                .map(|item| index(item, count, "value"))
                .collect::<Result<_>>()?,
        ),
        DOUBLE_LIST => Value::Doubles(member.numbers(0)?.collect()),
        BOOL_LIST => Value::Bools(member.bytes(0)?.iter().map(|&byte| byte != 0).collect()),
        TENSOR_LIST | OPTIONAL_TENSOR_LIST => {
            let items = member.numbers::<i32>(0)?.map(|item| match item {
                -1 if tag == OPTIONAL_TENSOR_LIST => Ok(None),
                _ => index(item, count, "value").map(Some),
            });
            Value::Tensors(items.collect::<Result<_>>()?)
        }
        _ => return Err(error!(InvalidProgram, "damaged: {tag} is not a kind of value")),
    })
}

fn check_lists(values: &[Value]) -> Result<()> {
    for (index, value) in values.iter().enumerate() {
        let sound = match value {
            Value::Ints(items) => items.iter().all(|&item| matches!(values[item], Value::Int(_))),
            Value::Tensors(items) => items
                .iter()
                .flatten()
                .all(|&item| matches!(values[item], Value::Tensor(_) | Value::None)),
            _ => true,
        };
        ensure!(
            sound,
            InvalidProgram,
            "value {index}: damaged: the list holds a value of another kind"
        );
    }
    Ok(())
}

pub(super) fn meta(table: Table, [dtype, sizes, dim_order]: [u16; 3]) -> Result<TensorMeta> {
    let code: i8 = table.number(dtype)?;
    let dtype = DType::from_code(code.into())
        .ok_or_else(|| error!(NotSupported, "dtype {code} is not supported"))?;
    let sizes = table.numbers::<i32>(sizes)?;
    ensure!(
        sizes.len() <= MAX_RANK,
        InvalidProgram,
        "rank {} is above the limit of {MAX_RANK}",
        sizes.len()
    );
    let sizes = sizes.map(|size| {
        usize::try_from(size).map_err(|_| error!(InvalidProgram, "damaged: a size is {size}"))
    });
    TensorMeta::with_dim_order(dtype, &sizes.collect::<Result<Dims>>()?, table.bytes(dim_order)?)
        .map_err(|cause| error!(InvalidProgram, "damaged: {cause}"))
}

fn tensor(table: Table, sources: &Sources, arena_sizes: &[u64]) -> Result<TensorSpec> {
    use field::tensor::*;
    let meta = meta(table, [DTYPE, SIZES, DIM_ORDER])?;
    ensure!(
        table.number::<i32>(STORAGE_OFFSET)? == 0,
        NotSupported,
        "storage offsets are not supported"
    );
    let dynamism: u8 = table.number(DYNAMISM)?;
    ensure!(
        dynamism <= 1,
        NotSupported,
        "a tensor without an upper bound on its sizes is not supported"
    );
    let place = table
        .table(ALLOCATION)?
        .map(|allocation| place(allocation, &meta, arena_sizes))
        .transpose()?;
    let (extra, data_index) = (table.table(EXTRA)?, table.number::<u32>(DATA_INDEX)?);
    let data = match extra {
        Some(extra) if extra.number::<u8>(field::extra::LOCATION)? == 1 => {
            Some(Data::External(extra.string(field::extra::NAME)?.to_owned()))
        }
        _ if data_index == 0 => None,
        _ if place.is_some() => {
            let segment =
                extra.map_or(Ok(0), |extra| extra.number(field::extra::MUTABLE_SEGMENT))?;
            let offsets = item(&sources.initial_values, segment, "segment of initial values")?;
            Some(Data::File(sources.locate(offsets, data_index, meta.byte_len())?))
        }
        _ => {
            let range = sources.constant(data_index, meta.byte_len())?;
            let aligned = range.is_empty() || range.start.is_multiple_of(meta.dtype().alignment());
            ensure!(
                aligned,
                InvalidProgram,
                "damaged: a constant of {meta} starts at byte {}",
                range.start
            );
            Some(Data::File(range))
        }
    };
    Ok(TensorSpec { meta, dynamic: dynamism == 1, place, data })
}

fn place(table: Table, meta: &TensorMeta, arena_sizes: &[u64]) -> Result<Place> {
    use field::allocation::*;
    let arena = index(i64::from(table.number::<u32>(ARENA)?) - 1, arena_sizes.len(), "arena")?;
    let offset = u64::from(table.number::<u32>(OFFSET_HIGH)?) << 32
        | u64::from(table.number::<u32>(OFFSET_LOW)?);
    let size = arena_sizes[arena];
    ensure!(
        offset <= size && meta.byte_len() as u64 <= size - offset,
        InvalidProgram,
        "damaged: {meta} at offset {offset} does not fit its arena of {size} bytes"
    );
    ensure!(
        offset.is_multiple_of(meta.dtype().alignment() as u64),
        InvalidProgram,
        "damaged: {meta} is misaligned at offset {offset}"
    );
    Ok(Place { arena, offset })
}

fn delegate(table: Table, sources: &Sources) -> Result<DelegateSpec> {
    let id = table.string(field::delegate::ID)?.to_owned();
    let reference = table.table(field::delegate::PAYLOAD)?;
    let reference = reference
        .ok_or_else(|| error!(InvalidProgram, "damaged: delegate {id:?} has no payload"))?;
    let payloads =
        if reference.number::<u8>(0)? == 0 { &sources.inline_payloads } else { sources.segments };
    let payload = item(payloads, reference.number::<u32>(1)?.into(), "delegate payload")?.clone();
    let compile_specs = table.each(field::delegate::COMPILE_SPECS, |spec| {
        Ok((spec.string(0)?.to_owned(), spec.bytes(1)?.to_vec()))
    })?;
    Ok(DelegateSpec { id, payload, compile_specs })
}

fn instruction(entry: Table, chain: &Range<usize>, plan: &Plan) -> Result<Instruction> {
    use field::instruction::*;
    let (tag, member) = union(entry)?;
    let values = plan.values.len();
    let operand = |position, count, what| index(member.number::<i32>(position)?, count, what);
    Ok(match tag {
        KERNEL => Instruction::Kernel {
            operator: operand(0, plan.operators.len(), "operator")?,
            args: indices(member, 1, values)?,
        },
        DELEGATE => Instruction::Delegate {
            delegate: operand(0, plan.delegates.len(), "delegate")?,
            args: indices(member, 1, values)?,
        },
        MOVE => Instruction::Move {
            from: operand(0, values, "value")?,
            to: operand(1, values, "value")?,
        },
        JUMP_FALSE => Instruction::JumpFalse {
            condition: operand(0, values, "value")?,
            target: chain.start + operand(1, chain.len() + 1, "instruction")?,
        },
        FREE => Instruction::Free { value: operand(0, values, "value")? },
        _ => return Err(error!(InvalidProgram, "damaged: {tag} is not a kind of instruction")),
    })
}
