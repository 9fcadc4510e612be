//! ExecuTorch's bundled programs (`.bpte`): a program with the inputs and answers of its test cases.

use anyhow::{Context, Result, bail, ensure};
use flatbuffers::{FlatBufferBuilder, WIPOffset};
use opgauge_runtime::internal::flat::{Buffer, Table};
use opgauge_runtime::internal::plan::Value;
use opgauge_runtime::{DType, Scalar, Tensor, TensorMeta};

use super::flat::{Offset, Tables, slot};
use crate::tensor::Array;
use crate::tensor::Elements;

pub const IDENTIFIER: &str = "BP08";
const VERSION: u32 = 2;
/// The runner uses the program and the tensors where they lie.
const ALIGNMENT: usize = 32;
/// A FlatBuffer holds less than 2 GiB.
const MOST_BYTES: usize = (2 << 30) - (16 << 20);

// The tags of a value.
const TENSOR: u8 = 1;
const INT: u8 = 2;
const BOOL: u8 = 3;
const DOUBLE: u8 = 4;

/// One execution of `forward`. A number is a tensor of rank 0.
pub struct Execution {
    pub inputs: Vec<Tensor>,
    /// Empty if there is no single right answer.
    pub expected: Vec<Tensor>,
}

pub struct Bundle {
    pub program: Vec<u8>,
    pub executions: Vec<Execution>,
}

impl Bundle {
    pub fn decode(bytes: &[u8]) -> Result<Self> {
        ensure!(bytes.get(4..8) == Some(IDENTIFIER.as_bytes()), "not a bundled program");
        let buffer = Buffer::new(bytes);
        let (root, mut executions) = (buffer.root()?, Vec::new());
        let version: u32 = root.number(0)?;
        ensure!(
            version == VERSION,
            "it has version {version}, and opgauge reads version {VERSION}"
        );
        for suite in root.tables(1)? {
            let (suite, method) = suite.and_then(|suite| Ok((suite, suite.string(0)?)))?;
            ensure!(
                method == "forward",
                "it tests {method:.40?}; a case folder holds only \"forward\""
            );
            for case in suite.tables(1)? {
                let case = case?;
                let values =
                    |field| case.tables(field)?.map(|it| value(it?)).collect::<Result<_>>();
                executions.push(Execution { inputs: values(0)?, expected: values(1)? });
            }
        }
        ensure!(!executions.is_empty(), "it has no test case");
        Ok(Self { program: root.bytes(2)?.into(), executions })
    }

    /// `declared` holds the method's inputs, then its outputs, which say what is a number.
    pub fn encode(&self, declared: [&[&Value]; 2]) -> Result<Vec<u8>> {
        let tensors = self.executions.iter().flat_map(|it| it.inputs.iter().chain(&it.expected));
        let size = self.program.len() + tensors.map(|it| it.bytes().len() + 256).sum::<usize>();
        ensure!(size <= MOST_BYTES, "a bundled program holds at most 2 GiB");
        // The buffer is built from its end, so what is aligned there is aligned only if its length is.
        let unpadded = self.build(declared, 0).len();
        Ok(self.build(declared, unpadded.next_multiple_of(ALIGNMENT) - unpadded))
    }

    fn build(&self, declared: [&[&Value]; 2], padding: usize) -> Vec<u8> {
        let mut writer = Writer(FlatBufferBuilder::new());
        let program = writer.aligned(&self.program);
        let cases = self.executions.iter().map(|Execution { inputs, expected }| {
            let lists = [(inputs, declared[0]), (expected, declared[1])].map(|(tensors, kinds)| {
                let values = tensors.iter().zip(kinds).map(|(it, kind)| writer.value(it, kind));
                let values: Vec<_> = values.collect();
                writer.0.create_vector(&values)
            });
            writer.0.table(|table| {
                (0..2).for_each(|at| table.push_slot_always(slot(at), lists[at as usize]))
            })
        });
        let cases: Vec<_> = cases.collect();
        let (cases, method) = (writer.0.create_vector(&cases), writer.0.create_string("forward"));
        let suite = writer.0.table(|table| {
            table.push_slot_always(slot(0), method);
            table.push_slot_always(slot(1), cases);
        });
        let suites = writer.0.create_vector(&[suite]);
        let root = writer.0.table(|table| {
            table.push_slot_always(slot(0), VERSION);
            table.push_slot_always(slot(1), suites);
            table.push_slot_always(slot(2), program);
        });
        writer.pad(padding);
        writer.0.finish(root, Some(IDENTIFIER));
        writer.0.finished_data().into()
    }
}

fn value(value: Table) -> Result<Tensor> {
    let member = value.table(1)?.context("a value is missing")?;
    Ok(match value.number(0)? {
        TENSOR => {
            let code: u8 = member.number(0)?;
            let dtype = DType::from_code(code.into());
            let dtype = dtype.with_context(|| format!("dtype {code} is not supported"))?;
            let sizes: Vec<_> = member.numbers::<u32>(1)?.map(|size| size as usize).collect();
            let meta = match member.bytes(3)? {
                [] => TensorMeta::new(dtype, &sizes)?,
                order => TensorMeta::with_dim_order(dtype, &sizes, order)?,
            };
            // The exporter stores a view's whole storage.
            let data = member.bytes(2)?.get(..meta.byte_len()).context("a tensor is cut short")?;
            Tensor::from_bytes(meta, data.into())?
        }
        INT => Scalar::Int(member.number(0)?).into(),
        BOOL => Scalar::Bool(member.number::<u8>(0)? != 0).into(),
        DOUBLE => Scalar::Double(member.number(0)?).into(),
        tag => bail!("a value has the unknown tag {tag}"),
    })
}

struct Writer(FlatBufferBuilder<'static>);

impl Writer {
    fn pad(&mut self, len: usize) {
        (0..len).for_each(|_| _ = self.0.push(0u8));
    }

    fn aligned(&mut self, bytes: &[u8]) -> WIPOffset<flatbuffers::Vector<'static, u8>> {
        let end = self.0.unfinished_data().len() + bytes.len();
        self.pad(end.next_multiple_of(ALIGNMENT) - end);
        self.0.create_vector(bytes)
    }

    fn value(&mut self, tensor: &Tensor, declared: &Value) -> Offset {
        let number = || Array::from_tensor(tensor).data.get(0);
        let (tag, member) = match declared {
            Value::Int(_) => {
                let whole = tensor.to_vec::<i64>().map_or(number().to_f64() as i64, |all| all[0]);
                (INT, self.0.table(|table| table.push_slot_always(slot(0), whole)))
            }
            Value::Bool(_) => (
                BOOL,
                self.0.table(|table| table.push_slot_always(slot(0), number().to_f64() != 0.0)),
            ),
            Value::Double(_) => {
                (DOUBLE, self.0.table(|table| table.push_slot_always(slot(0), number().to_f64())))
            }
            _ => {
                let (meta, data) = (tensor.meta(), self.aligned(tensor.bytes()));
                let sizes =
                    self.0.create_vector_from_iter(meta.sizes().iter().map(|&it| it as i32));
                let order = self.0.create_vector(meta.dim_order());
                let member = self.0.table(|table| {
                    table.push_slot_always(slot(1), sizes);
                    table.push_slot_always(slot(2), data);
                    table.push_slot_always(slot(3), order);
                    table.push_slot_always(slot(0), meta.dtype() as u8);
                });
                (TENSOR, member)
            }
        };
        self.0.union(tag, member)
    }
}
