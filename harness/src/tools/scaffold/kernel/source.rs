//! Writes the C source of a starter plugin.

use super::formulas::{Formula, formula};
use crate::case::{Kind, Parameter, Results, Signature};
use crate::tensor::dtype::DType;

const PREAMBLE: &str = r#"/* Kernels for opgauge. opgauge.h describes the og_ functions.
 *
 *     opgauge check fixtures --backend plugin:kernels.c
 *     opgauge run --backend plugin:kernels.c
 */
#include <math.h>

#include "opgauge.h"
"#;

/// A plugin with one kernel for each operator. Each declines other dtypes than `dtype`.
pub fn source(operators: &[&Signature], dtype: DType) -> String {
    let mut text = PREAMBLE.to_owned();
    for operator in operators {
        let body = match formula(operator, dtype) {
            Some(formula) => elementwise(operator, dtype, &formula),
            None => skeleton(operator, dtype),
        };
        text += &format!("\n/* {} */\n", operator.name);
        text +=
            &function(&format!("static void {}(og_call *call)", function_name(operator)), &body);
    }
    let register = |operator: &&Signature| {
        format!("og_register(registry, \"{}\", NULL, {});", operator.name, function_name(operator))
    };
    text + "\n"
        + &function("OG_PLUGIN(registry)", &operators.iter().map(register).collect::<Vec<_>>())
}

fn function(head: &str, body: &[String]) -> String {
    let lines = body.iter().map(|line| format!("    {line}").trim_end().to_owned() + "\n");
    format!("{head} {{\n{}}}\n", lines.collect::<String>())
}

fn function_name(operator: &Signature) -> String {
    operator.short_name.trim_start_matches('_').replace('.', "_").to_lowercase()
}

fn constant(dtype: DType) -> String {
    format!("OG_{}", dtype.name().to_uppercase())
}

fn element_type(dtype: DType) -> &'static str {
    match dtype {
        DType::F32 => "float",
        DType::F64 => "double",
        _ => "uint8_t",
    }
}

fn guard(tensor: &str, dtype: DType) -> String {
    format!("if ({tensor}.dtype != {}) og_unsupported(call, \"only {dtype}\");", constant(dtype))
}

fn elementwise(operator: &Signature, dtype: DType, formula: &Formula) -> Vec<String> {
    let (element, out) = (element_type(dtype), operator.parameters.len());
    let (mut lines, mut tensors) = (Vec::new(), Vec::new());
    for (arg, Parameter { name, kind, .. }) in operator.parameters.iter().enumerate() {
        if *kind == Kind::Tensor {
            lines.push(format!("og_tensor {name}_tensor = og_input(call, {arg});"));
            lines.push(guard(&format!("{name}_tensor"), dtype));
            tensors.push(name);
        } else {
            lines.push(format!("{element} {name} = ({element})og_double(call, {arg});"));
        }
    }
    lines.extend([String::new(), "og_tensor shape = self_tensor;".into()]);
    lines.extend(
        tensors[1..].iter().map(|name| format!("og_broadcast(call, &shape, &{name}_tensor);")),
    );
    lines.push(format!("og_tensor out = og_output(call, {out}, shape.rank, shape.sizes);"));
    lines.extend([guard("out", formula.result), String::new()]);
    lines.push("for (int64_t i = 0; i < out.count; i++) {".into());
    lines.extend(tensors.iter().map(|name| {
        format!(
            "    {element} {name} = (({element} *){name}_tensor.data)[og_offset(&{name}_tensor, &out, i)];"
        )
    }));
    let (result, expression) = (element_type(formula.result), &formula.expression);
    lines.push(format!("    (({result} *)out.data)[og_offset(&out, &out, i)] = {expression};"));
    lines.push("}".into());
    lines
}

/// Reads every argument, and leaves the arithmetic to the author.
fn skeleton(operator: &Signature, dtype: DType) -> Vec<String> {
    let (parameters, first_out) = (&operator.parameters, operator.parameters.len());
    let mut lines: Vec<_> = parameters.iter().enumerate().flat_map(reading).collect();
    let is_data = |parameter: &&Parameter| {
        matches!(parameter.kind, Kind::Tensor | Kind::Buffer | Kind::Tensors) && !parameter.steers()
    };
    let subject = match parameters.iter().find(is_data) {
        Some(Parameter { name, kind: Kind::Tensors, .. }) => format!("{name}[0]"),
        Some(Parameter { name, .. }) => (*name).into(),
        None => format!("og_declared(call, {first_out})"),
    };
    lines.extend([guard(&subject, dtype), String::new()]);
    lines.push("/* To do: refuse invalid arguments with og_fail. */".into());
    let taking = match operator.results {
        Results::Fixed(1) => {
            vec![format!("og_tensor out = og_output(call, {first_out}, rank, sizes);")]
        }
        Results::Fixed(count) => (0..count)
            .map(|n| format!("og_tensor out{n} = og_output(call, {}, rank, sizes);", first_out + n))
            .collect(),
        Results::List => {
            vec![format!("og_tensor out = og_output_item(call, {first_out}, item, rank, sizes);")]
        }
        _ => Vec::new(),
    };
    if taking.is_empty() {
        lines.push("/* To do: change self in place. Mind the strides. */".into());
    } else {
        lines.push(
            "/* To do: work out the sizes of each output, take it, and fill it. Mind the strides."
                .into(),
        );
        lines.extend(taking.iter().map(|line| format!(" *     {line}")));
        lines.push(" */".into());
    }
    lines.push(format!("og_fail(call, \"{} is not written yet\");", operator.short_name));
    lines
}

fn reading((arg, parameter): (usize, &Parameter)) -> Vec<String> {
    let name = parameter.name;
    let (c_type, reader, note) = match parameter.kind {
        Kind::Tensor => ("og_tensor ", "og_input", ""),
        Kind::Buffer => ("og_tensor ", "og_buffer", ""),
        Kind::Scalar => ("og_number ", "og_scalar", ""),
        Kind::Int | Kind::DType => ("int64_t ", "og_int", ""),
        Kind::Float => ("double ", "og_double", ""),
        Kind::Bool => ("int ", "og_bool", ""),
        Kind::Text => ("const char *", "og_string", ""),
        Kind::Ints => ("og_list ", "og_ints", " /* of int64_t */"),
        Kind::Floats => ("og_list ", "og_doubles", " /* of double */"),
        Kind::Bools => ("og_list ", "og_bools", " /* of uint8_t */"),
        Kind::Tensors | Kind::Indices => {
            return vec![
                format!("int64_t {name}_count = og_item_count(call, {arg});"),
                format!("if ({name}_count == 0) og_fail(call, \"the list is empty\");"),
                format!("og_tensor *{name} = og_temp(call, {name}_count * sizeof(og_tensor));"),
                format!(
                    "for (int i = 0; i < {name}_count; i++) {name}[i] = og_input_item(call, {arg}, i);"
                ),
            ];
        }
    };
    if !parameter.optional {
        return vec![format!("{c_type}{name} = {reader}(call, {arg});{note}")];
    }
    let absent =
        if c_type.starts_with("og_") { format!("({}){{0}}", c_type.trim()) } else { "0".into() };
    vec![
        format!("int has_{name} = !og_is_none(call, {arg});"),
        format!("{c_type}{name} = has_{name} ? {reader}(call, {arg}) : {absent};{note}"),
    ]
}
