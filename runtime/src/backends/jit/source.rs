//! Writes kernels as C. Only text of our own goes in; nothing from a program does.

use super::kernel::{Fold, Input, Kernel, Layout, Stage, Work, compute_dtype};
use crate::DType;

/// Integers wrap, and a product is rounded before it is added, on every processor.
pub const OPTIONS: [&str; 3] = ["-fwrapv", "-ffp-contract=off", "-fno-math-errno"];

pub fn symbol(position: usize) -> String {
    format!("kernel{position}")
}

pub fn file(kernels: &[Kernel]) -> String {
    let function = |(position, kernel): (usize, &Kernel)| {
        let is_dense = kernel.layout == Layout::Dense;
        let body = match &kernel.work {
            Work::Map(stages) => map(stages, is_dense),
            &Work::Reduce { fold, input, result } => reduce(fold, input, result, is_dense),
            &Work::MatrixProduct(dtype) => matrix_product(dtype, is_dense),
        };
        format!("\nKERNEL({}) {{\n{body}}}\n", symbol(position))
    };
    include_str!("prelude.c").to_owned()
        + &kernels.iter().enumerate().map(function).collect::<String>()
}

fn stored_type(dtype: DType) -> &'static str {
    match dtype {
        DType::Bool | DType::U8 => "uint8_t",
        DType::I8 => "int8_t",
        DType::I16 => "int16_t",
        DType::I32 => "int32_t",
        DType::I64 => "int64_t",
        DType::F16 | DType::BF16 => "uint16_t",
        DType::F32 => "float",
        DType::F64 => "double",
        _ => unreachable!("calls in {dtype} are declined"),
    }
}

fn compute_type(dtype: DType) -> &'static str {
    stored_type(compute_dtype(dtype))
}

/// The value of a stored element.
fn widen(element: &str, dtype: DType) -> String {
    match dtype {
        DType::Bool => format!("({element} != 0)"),
        DType::F16 | DType::BF16 => format!("from_{dtype}({element})"),
        _ => element.into(),
    }
}

/// Any value as a stored element.
fn narrow(value: &str, dtype: DType) -> String {
    match dtype {
        DType::Bool => format!("(({value}) != 0)"),
        DType::F16 | DType::BF16 => format!("to_{dtype}({value})"),
        DType::F32 | DType::F64 => format!("({})({value})", stored_type(dtype)),
        _ => format!("({})(int64_t)({value})", stored_type(dtype)),
    }
}

/// The value of a stored element once it is converted to another dtype.
fn converted(element: &str, from: DType, to: DType) -> String {
    let value = widen(element, from);
    if from == to { value } else { widen(&narrow(&value, to), to) }
}

fn number(index: usize, dtype: DType) -> String {
    format!("numbers[{index}].{}", if dtype.is_float() { "real" } else { "integer" })
}

/// Tensor 0 is the output. Each stage's result is rounded to its dtype, as if it had been stored.
fn map(stages: &[Stage], is_dense: bool) -> String {
    let (mut head, mut body) = (String::new(), String::new());
    let declare = |head: &mut String, tensor: usize, dtype| {
        let stride = if is_dense { "1".into() } else { format!("s[{tensor}]") };
        let stored = stored_type(dtype);
        *head += &format!(
            "    {stored} *t{tensor} = p[{tensor}]; const int64_t s{tensor} = {stride};\n"
        );
        format!("t{tensor}[i * s{tensor}]")
    };
    let (mut tensors, mut numbers) = (0, 0);
    for (index, stage) in stages.iter().enumerate() {
        let (work, mut operands) = (compute_type(stage.dtype), Vec::new());
        for (input, name) in stage.inputs.iter().zip('a'..) {
            let value = match *input {
                Input::Tensor(dtype, role) => {
                    tensors += 1;
                    converted(&declare(&mut head, tensors, dtype), dtype, role.dtype(stage.dtype))
                }
                Input::Previous(role) => {
                    let before = index - 1;
                    converted(
                        &format!("v{before}"),
                        stages[before].result(),
                        role.dtype(stage.dtype),
                    )
                }
                Input::Number => {
                    head += &format!(
                        "    const {work} n{numbers} = {};\n",
                        number(numbers, stage.dtype)
                    );
                    numbers += 1;
                    format!("n{}", numbers - 1)
                }
            };
            operands.push(format!("{name} = {value}"));
        }
        let formula = stage.formula.text(stage.dtype).expect("the call's dtype was checked");
        let formula = formula.replace('#', if stage.dtype == DType::F64 { "" } else { "f" });
        body += &format!(
            "        {} v{index};\n        {{ {work} {}; v{index} = {}; }}\n",
            stored_type(stage.result()),
            operands.join(", "),
            narrow(&formula, stage.result())
        );
    }
    let last = stages.len() - 1;
    let out = declare(&mut head, 0, stages[last].result());
    format!(
        "{head}    int fault = 0;
    for (int64_t i = 0, count = n[0]; i < count; i++) {{
{body}        {out} = v{last};
    }}
    return fault;
"
    )
}

/// Tensor 0 is the input, and tensors 1 and 2 are results, either of which may be null.
/// `n[1]` and `n[2]` are the length and stride of a lane.
fn reduce(fold: Fold, input: DType, result: DType, is_dense: bool) -> String {
    let (work, x) = (compute_type(input), widen("lane[j * step]", input));
    let (each, first) = ("for (int64_t j = 0; j < len; j++)", widen("lane[0]", input));
    let extreme = |keeps: &str| {
        format!(
            "{work} r = {first}; int64_t other = 0;
        for (int64_t j = 1; j < len && r == r; j++) if (!({x} {keeps} r)) r = {x}, other = j;"
        )
    };
    let total = if input.is_float() { "double" } else { "int64_t" };
    let (body, other) = match fold {
        Fold::Sum => (format!("{total} r = 0; {each} r += {x};"), None),
        Fold::Mean => (format!("double r = 0; {each} r += {x}; r /= len;"), None),
        Fold::Product => (format!("{work} r = 1; {each} r *= {x};"), None),
        Fold::Any => (format!("int r = 0; {each} r |= {x} != 0;"), None),
        Fold::Largest => (extreme("<="), Some(DType::I64)),
        Fold::Smallest => (extreme(">="), Some(DType::I64)),
        // Summing a constant lane could round or overflow, and leave it some variance.
        Fold::Variance => {
            let body = format!(
                "double other = 0, r = 0, freedom = len - numbers[0].real; int varies = len == 0;
        {each} other += {x}, varies |= {x} != {first};
        other = varies ? other / len : {first};
        {each} r += ({x} - other) * ({x} - other);
        r = len == 0 ? other : r / LARGER(freedom, 0);"
            );
            (body, Some(result))
        }
    };
    let store = |tensor: usize, value: &str, dtype: DType| {
        let (stored, value) = (stored_type(dtype), narrow(value, dtype));
        format!("        if (p[{tensor}]) (({stored} *)p[{tensor}])[i * s[{tensor}]] = {value};\n")
    };
    let stores =
        store(1, "r", result) + &other.map_or(String::new(), |dtype| store(2, "other", dtype));
    let (stored, step) = (stored_type(input), if is_dense { "1" } else { "n[2]" });
    format!(
        "    const int64_t len = n[1], step = {step};
    for (int64_t i = 0; i < n[0]; i++) {{
        const {stored} *lane = (const {stored} *)p[0] + i * s[0];
        {body}
{stores}    }}
    return 0;
"
    )
}

/// `out = alpha * a b + beta * addend`, for each matrix of a batch; those are tensors 0, 1, 2 and 3.
/// `n[1..]` are the rows, columns and depth, then each tensor's strides for rows and columns.
/// A term whose factor is zero is left out, along with any NaN in it.
fn matrix_product(dtype: DType, is_dense: bool) -> String {
    let (stored, work) = (stored_type(dtype), compute_type(dtype));
    let (alpha, beta) = (number(0, dtype), number(1, dtype));
    let a = widen("a[row * n[6] + k * n[7]]", dtype);
    // Where the rows of `b` are dense they are swept whole; otherwise each sum stays in a register.
    let sums = if is_dense {
        format!(
            "for (int64_t k = 0; k < depth; k++) {{
                    const {work} factor = {a}; const {stored} *line = b + k * n[8] + first;
                    for (int64_t j = 0; j < width; j++) sums[j] += factor * {};
                }}",
            widen("line[j]", dtype)
        )
    } else {
        format!(
            "for (int64_t j = 0; j < width; j++)
                    for (int64_t k = 0; k < depth; k++) sums[j] += ({work}){a} * {};",
            widen("b[k * n[8] + (first + j) * n[9]]", dtype)
        )
    };
    let addend = widen("addend[row * n[10] + (first + j) * n[11]]", dtype);
    let result = narrow("r", dtype);
    format!(
        "    const {work} alpha = {alpha}, beta = {beta};
    const int64_t depth = alpha == 0 ? 0 : n[3];
    for (int64_t i = 0; i < n[0]; i++) {{
        {stored} *out = ({stored} *)p[0] + i * s[0], *a = ({stored} *)p[1] + i * s[1];
        {stored} *b = ({stored} *)p[2] + i * s[2], *addend = p[3];
        for (int64_t first = 0; first < n[2]; first += 64)
            for (int64_t row = 0, width = SMALLER(n[2] - first, 64); row < n[1]; row++) {{
                {work} sums[64] = {{0}};
                {sums}
                for (int64_t j = 0; j < width; j++) {{
                    {work} r = depth == 0 ? 0 : alpha * sums[j];
                    if (beta != 0) r += beta * {addend};
                    out[row * n[4] + (first + j) * n[5]] = {result};
                }}
            }}
    }}
    return 0;
"
    )
}
