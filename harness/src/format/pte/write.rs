//! Writes a case as an ExecuTorch program.

use super::MemoryPlan;
use crate::format::{Format, Lowered};
use flatbuffers::FlatBufferBuilder;
use opgauge_runtime::internal::field;
use opgauge_runtime::internal::worker::PTE;
use smallvec::smallvec;

use super::flat::{Offset, Tables, slot};
use crate::case::{Arg, Case, Declared, Kind, Node, Results, Source, TensorId};
use crate::support::memory::release;
use crate::tensor::dtype::DType;
use crate::tensor::{Few, Number};

const SEGMENT_ALIGNMENT: usize = 128;
const TENSOR_ALIGNMENT: usize = 16;
const HEADER_LEN: usize = 32;

/// Bytes of a segment, and where each tensor in it starts. Entry 0 is a placeholder in the format.
struct Segment {
    bytes: Vec<u8>,
    offsets: Vec<u64>,
}

impl Segment {
    fn clear(&mut self) {
        release(&mut self.bytes);
        self.offsets.truncate(1);
    }

    /// Gives the index by which a tensor refers to what `append` writes.
    fn add(&mut self, append: impl FnOnce(&mut Vec<u8>)) -> u32 {
        self.offsets.push(self.bytes.len() as u64);
        append(&mut self.bytes);
        // Never empty: ExecuTorch takes an empty segment for a missing one.
        self.bytes.resize(self.bytes.len().max(1).next_multiple_of(TENSOR_ALIGNMENT), 0);
        self.offsets.len() as u32 - 1
    }
}

/// Whether a program has its poison as the initial data of its results.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StoredPoison {
    /// It then shows unwritten elements even where we do not own the memory.
    Included,
    /// ExecuTorch needs `DataLoader::load_into` for initial data, and a runner need not have that.
    Omitted,
}

/// Keeps its buffers from one case to the next.
pub struct Pte {
    poison: StoredPoison,
    builder: FlatBufferBuilder<'static>,
    values: Vec<Offset>,
    constants: Segment,
    initial: Segment,
    file: Vec<u8>,
}

impl Default for Pte {
    fn default() -> Self {
        Self::new(StoredPoison::Included)
    }
}

impl Format for Pte {
    fn lower(&mut self, case: &Case) -> Result<Lowered<'_>, String> {
        let (bytes, plan) = self.write(case);
        Ok(Lowered { format: PTE, bytes, memory: Some(plan) })
    }
}

impl Pte {
    pub fn new(poison: StoredPoison) -> Self {
        let segment = || Segment { bytes: Vec::new(), offsets: vec![0] };
        Self {
            poison,
            builder: FlatBufferBuilder::new(),
            values: Vec::new(),
            constants: segment(),
            initial: segment(),
            file: Vec::new(),
        }
    }

    /// The program's bytes. Its one method is `forward`, and tensor `n` of the case is its value `n`.
    pub fn write(&mut self, case: &Case) -> (&[u8], MemoryPlan) {
        self.builder.reset();
        self.values.clear();
        release(&mut self.file);
        self.constants.clear();
        self.initial.clear();
        let plan = MemoryPlan::new(case);
        let results = case.tensors.iter().filter(|tensor| matches!(tensor.source, Source::Result));
        let longest = results.map(Declared::byte_len).max().unwrap_or(0);
        let byte = case.memory.poison as u8;
        let poison = match self.poison {
            StoredPoison::Included => self.initial.add(|bytes| bytes.resize(longest, byte)),
            StoredPoison::Omitted => 0,
        };
        for (id, (tensor, place)) in case.tensors.iter().zip(&plan.places).enumerate() {
            match tensor.dtype {
                _ if !case.is_number(id) => {
                    self.tensor(tensor, place.as_ref().map(|place| place.start as u64), poison)
                }
                DType::Bool => self.wrapped(field::value::BOOL, false),
                DType::F64 => self.wrapped(field::value::DOUBLE, f64::from_ne_bytes([byte; 8])),
                _ => self.wrapped(field::value::INT, i64::from_ne_bytes([byte; 8])),
            };
        }
        let method = self.method(case, plan.arena_len);
        self.finish(method);
        (&self.file, plan)
    }

    fn value(&mut self, tag: u8, member: Offset) -> i32 {
        let value = self.builder.union(tag, member);
        self.values.push(value);
        self.values.len() as i32 - 1
    }

    /// A value whose table has one field.
    fn wrapped(&mut self, tag: u8, contents: impl flatbuffers::Push) -> i32 {
        let member = self.builder.table(|table| table.push_slot_always(slot(0), contents));
        self.value(tag, member)
    }

    fn list<T: flatbuffers::Push<Output: 'static>>(&mut self, tag: u8, items: &[T]) -> i32 {
        let items = self.builder.create_vector(items);
        self.wrapped(tag, items)
    }

    fn tensor(&mut self, tensor: &Declared, offset: Option<u64>, poison: u32) -> i32 {
        use field::tensor::*;
        let data = match &tensor.source {
            Source::Constant(contents) => {
                self.constants.add(|bytes| contents.append_bytes(&tensor.order, bytes))
            }
            Source::State(contents) if !contents.is_empty() => {
                self.initial.add(|bytes| contents.append_bytes(&tensor.order, bytes))
            }
            Source::Result if tensor.byte_len() > 0 => poison,
            _ => 0,
        };
        let allocation = offset.map(|offset| {
            self.builder.table(|table| {
                table.push_slot_always(slot(field::allocation::ARENA), 1u32);
                table.push_slot_always(slot(field::allocation::OFFSET_LOW), offset as u32);
                table.push_slot(slot(field::allocation::OFFSET_HIGH), (offset >> 32) as u32, 0);
            })
        });
        let sizes =
            self.builder.create_vector_from_iter(tensor.shape.iter().map(|&size| size as i32));
        let order = self.builder.create_vector(&tensor.order);
        let member = self.builder.table(|table| {
            table.push_slot_always(slot(SIZES), sizes);
            table.push_slot_always(slot(DIM_ORDER), order);
            table.push_slot(slot(DATA_INDEX), data, 0);
            allocation
                .into_iter()
                .for_each(|allocation| table.push_slot_always(slot(ALLOCATION), allocation));
            table.push_slot_always(slot(DTYPE), tensor.dtype as u8);
            table.push_slot(slot(DYNAMISM), u8::from(tensor.dynamic), 0);
        });
        self.value(field::value::TENSOR, member)
    }

    fn argument(&mut self, arg: &Arg, kind: Kind) -> i32 {
        use field::value::*;
        match arg {
            Arg::None => {
                let member = self.builder.table(|_| {});
                self.value(NULL, member)
            }
            Arg::Tensor(id) => *id as i32,
            Arg::Bool(flag) => self.wrapped(BOOL, *flag),
            Arg::Number(Number::Int(value)) => self.wrapped(INT, *value),
            Arg::Number(Number::Real(value)) => self.wrapped(DOUBLE, *value),
            Arg::Text(text) => {
                let text = self.builder.create_string(text);
                self.wrapped(STRING, text)
            }
            Arg::Ints(items) => {
                let indices: Few<i64> =
                    items.iter().map(|&item| self.wrapped(INT, item).into()).collect();
                self.list(INT_LIST, &indices)
            }
            Arg::Floats(items) => self.list(DOUBLE_LIST, items),
            Arg::Bools(items) => self.list(BOOL_LIST, items),
            Arg::Tensors(ids) => {
                let indices: Few<i32> =
                    ids.iter().map(|id| id.map_or(-1, |id| id as i32)).collect();
                self.list(
                    if kind == Kind::Indices { OPTIONAL_TENSOR_LIST } else { TENSOR_LIST },
                    &indices,
                )
            }
        }
    }

    /// A call passes its arguments, its results, and one more slot that repeats what it returns.
    fn calls(&mut self, case: &Case, node: &Node) -> Few<(&'static str, Few<i32>)> {
        let parameters = node.operator.parameters.iter();
        let mut args: Few<i32> = node
            .args
            .iter()
            .zip(parameters)
            .map(|(arg, parameter)| self.argument(arg, parameter.kind))
            .collect();
        let results = indices(&node.results);
        match node.operator.results {
            Results::InPlace => args.push(args[0]),
            Results::Nothing => {}
            Results::Number => args.push(results[0]),
            // A view has no memory of its own, so it cannot be an output. It is copied into the result.
            Results::View => {
                let view = self.tensor(&case.tensors[node.results[0]], None, 0);
                args.push(view);
                return smallvec![
                    (node.operator.name, args),
                    ("aten::alias_copy.out", smallvec![view, results[0], results[0]]),
                ];
            }
            Results::Fixed(1) => args.extend([results[0]; 2]),
            Results::Fixed(_) => args.extend(
                results.iter().copied().chain([self.list(field::value::TENSOR_LIST, &results)]),
            ),
            Results::List => {
                args.extend([(); 2].map(|()| self.list(field::value::TENSOR_LIST, &results)))
            }
        }
        smallvec![(node.operator.name, args)]
    }

    fn instruction(&mut self, operator: usize, args: &[i32]) -> Offset {
        let args = self.builder.create_vector(args);
        let call = self.builder.table(|table| {
            table.push_slot_always(slot(0), operator as i32);
            table.push_slot_always(slot(1), args);
        });
        self.builder.union(field::instruction::KERNEL, call)
    }

    fn strings(&mut self, first: &str, second: &str) -> Offset {
        let strings = [first, second].map(|text| self.builder.create_string(text));
        self.builder.table(|table| {
            (0..2)
                .for_each(|field| table.push_slot_always(slot(field), strings[usize::from(field)]))
        })
    }

    /// Every vector is written, even an empty one: some releases of ExecuTorch crash on a missing one.
    fn method(&mut self, case: &Case, arena_len: usize) -> Offset {
        use field::method::*;
        let (mut names, mut instructions) = (Few::new(), Few::new());
        for node in &case.nodes {
            for (name, args) in self.calls(case, node) {
                let known = names.iter().position(|&other| other == name);
                instructions.push(self.instruction(known.unwrap_or(names.len()), &args));
                names.extend(known.is_none().then_some(name));
            }
        }
        let operators: Few<_> = names
            .iter()
            .map(|name| name.split_once('.').unwrap_or((name, "")))
            .map(|(name, overload)| self.strings(name, overload))
            .collect();
        let inputs = self.builder.create_vector(&indices(&case.inputs().collect::<Few<_>>()));
        let outputs = self.builder.create_vector(&indices(&case.outputs));
        let instructions = self.builder.create_vector(&instructions);
        let chain = self.builder.table(|table| {
            table.push_slot_always(slot(field::chain::INPUTS), inputs);
            table.push_slot_always(slot(field::chain::OUTPUTS), outputs);
            table.push_slot_always(slot(field::chain::INSTRUCTIONS), instructions);
        });
        let containers = self.strings("", "");
        let name = self.builder.create_string("forward");
        let values = self.builder.create_vector(&self.values);
        let [chains, operators, delegates] =
            [&[chain][..], &operators, &[]].map(|tables| self.builder.create_vector(tables));
        let arena_sizes = self.builder.create_vector(&[0, arena_len as i64]);
        self.builder.table(|table| {
            table.push_slot_always(slot(NAME), name);
            table.push_slot_always(slot(CONTAINERS), containers);
            table.push_slot_always(slot(VALUES), values);
            table.push_slot_always(slot(INPUTS), inputs);
            table.push_slot_always(slot(OUTPUTS), outputs);
            table.push_slot_always(slot(CHAINS), chains);
            table.push_slot_always(slot(OPERATORS), operators);
            table.push_slot_always(slot(DELEGATES), delegates);
            table.push_slot_always(slot(ARENA_SIZES), arena_sizes);
        })
    }

    /// Writes the root table, then the file: the FlatBuffer with a header spliced in, and the two segments.
    fn finish(&mut self, method: Offset) {
        use field::program::*;
        let initial_start = self.constants.bytes.len().next_multiple_of(SEGMENT_ALIGNMENT);
        let segments = [(0, self.constants.bytes.len()), (initial_start, self.initial.bytes.len())]
            .map(|(offset, size)| {
                self.builder.table(|table| {
                    table.push_slot_always(slot(field::segment::OFFSET), offset as u64);
                    table.push_slot_always(slot(field::segment::SIZE), size as u64);
                })
            });
        let [constants, initial] = [0u32, 1].map(|segment| {
            let offsets = self.builder.create_vector(if segment == 0 {
                &self.constants.offsets
            } else {
                &self.initial.offsets
            });
            self.builder.table(|table| {
                table.push_slot_always(slot(field::offsets::SEGMENT), segment);
                table.push_slot_always(slot(field::offsets::OFFSETS), offsets);
            })
        });
        let [methods, segments, initial, none] = [&[method][..], &segments, &[initial], &[]]
            .map(|tables| self.builder.create_vector(tables));
        let root = self.builder.table(|table| {
            table.push_slot_always(slot(METHODS), methods);
            table.push_slot_always(slot(SEGMENTS), segments);
            table.push_slot_always(slot(CONSTANT_OFFSETS), constants);
            table.push_slot_always(slot(MUTABLE_OFFSETS), initial);
            [INLINE_CONSTANTS, INLINE_PAYLOADS, NAMED_DATA]
                .into_iter()
                .for_each(|field| table.push_slot_always(slot(field), none));
        });
        self.builder.finish(root, Some("ET12"));

        let (flat, file) = (self.builder.finished_data(), &mut self.file);
        let root = u32::from_le_bytes([flat[0], flat[1], flat[2], flat[3]]) + HEADER_LEN as u32;
        let flat_len = flat.len() + HEADER_LEN;
        let base = flat_len.next_multiple_of(SEGMENT_ALIGNMENT);
        file.extend(
            [&root.to_le_bytes(), b"ET12", b"eh00", &(HEADER_LEN as u32).to_le_bytes()]
                .into_iter()
                .flatten(),
        );
        file.extend(
            [flat_len, base, initial_start + self.initial.bytes.len()]
                .into_iter()
                .flat_map(|size| (size as u64).to_le_bytes()),
        );
        file.extend(&flat[8..]);
        file.resize(base, 0);
        file.extend(&self.constants.bytes);
        file.resize(base + initial_start, 0);
        file.extend(&self.initial.bytes);
    }
}

fn indices(ids: &[TensorId]) -> Few<i32> {
    ids.iter().map(|&id| id as i32).collect()
}
