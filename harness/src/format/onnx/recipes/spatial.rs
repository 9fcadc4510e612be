//! Convolution, pooling and resampling.

use super::Recipes;
use crate::case::Arg;
use crate::format::onnx::builder::Setting::{Float, Int, Ints, Text};
use crate::format::onnx::builder::{ABSENT, Settings, Value, signed};
use crate::format::onnx::call::Call;
use crate::tensor::dtype::DType::{F32, I64};
use crate::tensor::{Array, Number, element_count};

pub const RECIPES: Recipes = &[
    ("convolution", convolution),
    ("avg_pool2d", average),
    ("_adaptive_avg_pool2d", adaptive_average),
    ("max_pool2d_with_indices", maximum),
    ("upsample_nearest2d", nearest),
    ("upsample_bilinear2d", bilinear),
    ("_upsample_bilinear2d_aa", |c| antialiased(c, "linear")),
    ("_upsample_bicubic2d_aa", |c| antialiased(c, "cubic")),
    ("grid_sampler_2d", grid_sample),
];

fn convolution(c: &Call) -> Value {
    let [strides, padding, dilations, extra] = [3, 4, 5, 7].map(|arg| c.sides(arg, c.rank(0) - 2));
    let is_clear = extra.iter().zip(&strides).all(|(extra, stride)| extra < stride);
    c.require(is_clear, "ONNX leaves open an output padding as long as the stride");
    let (kernel, pads) = (signed(&c.shape(1)[2..]), padding.repeat(2));
    let settings = [
        ("kernel_shape", Ints(&kernel)),
        ("strides", Ints(&strides)),
        ("pads", Ints(&pads)),
        ("dilations", Ints(&dilations)),
        ("group", Int(c.int(8))),
        ("output_padding", Ints(&extra)),
    ];
    let inputs = [c.tensor(0), c.tensor(1), if c.has(2) { c.tensor(2) } else { ABSENT }];
    match c.flag(6) {
        true => c.op_with("ConvTranspose", &inputs, &settings),
        false => c.op_with("Conv", &inputs, &settings[..5]),
    }
}

/// ONNX's pools need a batch.
fn batched(c: &Call, name: &str) -> impl Fn(Value) -> Value {
    move |x| if c.rank(0) == 3 { c.op(name, &[x, c.list(&[0])]) } else { x }
}

/// The first result is the values, and a second their places.
fn pool(c: &Call, name: &str, further: Settings, results: usize) -> Vec<Value> {
    let strides = c.sides(if c.ints(2).is_empty() { 1 } else { 2 }, 2);
    let (kernel, pads) = (c.sides(1, 2), c.sides(3, 4));
    let window =
        [("kernel_shape", Ints(&kernel)), ("strides", Ints(&strides)), ("pads", Ints(&pads))];
    let x = batched(c, "Unsqueeze")(c.tensor(0));
    let pooled = c.node(name, &[x], &[&window, further].concat(), &[x.dtype, I64][..results]);
    pooled.into_iter().map(batched(c, "Squeeze")).collect()
}

fn average(c: &Call) -> Value {
    c.require(!c.has(6), "ONNX's AveragePool takes no divisor");
    pool(c, "AveragePool", &[("ceil_mode", Int(c.int(4))), ("count_include_pad", Int(c.int(5)))], 1)
        [0]
}

fn adaptive_average(c: &Call) -> Value {
    let (plane, wanted) = (signed(&c.shape(0)[c.rank(0) - 2..]), c.ints(1));
    c.require((0..2).all(|dim| plane[dim] % wanted[dim] == 0), "ONNX's windows all have one size");
    let (x, kernel) =
        (batched(c, "Unsqueeze")(c.tensor(0)), [plane[0] / wanted[0], plane[1] / wanted[1]]);
    batched(c, "Squeeze")(match wanted {
        [1, 1] => c.op("GlobalAveragePool", &[x]),
        _ => c.op_with(
            "AveragePool",
            &[x],
            &[("kernel_shape", Ints(&kernel)), ("strides", Ints(&kernel))],
        ),
    })
}

fn maximum(c: &Call) -> Value {
    let dilations = c.sides(4, 2);
    let settings = [("dilations", Ints(&dilations)), ("ceil_mode", Int(c.int(5)))];
    let results = pool(c, "MaxPool", &settings, 1 + usize::from(c.wants(1)));
    if let Some(&places) = results.get(1) {
        // ONNX counts them over the whole tensor, and PyTorch in each plane.
        let area = element_count(&c.shape(0)[c.rank(0) - 2..]);
        c.give(1, c.op("Mod", &[places, c.index(area as i64)]));
    }
    results[0]
}

/// By the two factors, or without them to the result's size.
fn resize(c: &Call, factors: &[f64], mode: &str, mapping: &str, further: Settings) -> Value {
    let settings =
        [&[("mode", Text(mode)), ("coordinate_transformation_mode", Text(mapping))], further]
            .concat();
    let (x, wanted) = (c.tensor(0), c.result_shape(0));
    c.require(
        mode == "nearest" || x.dtype.is_float(),
        "ONNX leaves open how integers are interpolated",
    );
    if factors.is_empty() {
        c.require(wanted[0] > 0, "ONNX's Resize has no scale for an empty batch");
        return c.op_with("Resize", &[x, ABSENT, ABSENT, c.list(&signed(wanted))], &settings);
    }
    for (dim, &factor) in (2..).zip(factors) {
        let (size, single) = (c.shape(0)[dim], factor as f32);
        let products = [size as f64 * f64::from(single), f64::from(size as f32 * single)];
        c.require(
            products.iter().all(|&it| it as usize == wanted[dim]),
            "as an f32, a factor gives another size",
        );
    }
    let scales = Array::new(F32, &[4], [1.0, 1.0, factors[0], factors[1]].map(Number::Real));
    c.op_with("Resize", &[x, ABSENT, c.constant(&scales)], &settings)
}

fn factors<'a>(c: &Call<'a>, arg: usize) -> &'a [f64] {
    if let Arg::Floats(factors) = &c.node.args[arg] { factors } else { &[] }
}

fn nearest(c: &Call) -> Value {
    resize(c, factors(c, 2), "nearest", "asymmetric", &[("nearest_mode", Text("floor"))])
}

fn bilinear(c: &Call) -> Value {
    if !c.flag(2) {
        return resize(c, factors(c, 3), "linear", "half_pixel", &[]);
    }
    c.require(
        !c.result_shape(0)[2..].contains(&1),
        "ONNX leaves open the corners of a single pixel",
    );
    resize(c, &[], "linear", "align_corners", &[])
}

fn antialiased(c: &Call, mode: &str) -> Value {
    let given = [3, 4].into_iter().filter(|&arg| c.has(arg) && c.float(arg) != 0.0);
    let factors: Vec<_> = given.map(|arg| c.float(arg)).collect();
    c.require(!c.flag(2), "ONNX aligns corners otherwise when it antialiases");
    c.require(factors.len() != 1, "ONNX's Resize takes sizes or factors, and not one of each");
    let settings =
        [("antialias", Int(1)), ("exclude_outside", Int(1)), ("cubic_coeff_a", Float(-0.5))];
    resize(c, if factors.len() == 2 { &factors } else { &[] }, mode, "half_pixel", &settings)
}

fn grid_sample(c: &Call) -> Value {
    let mode = ["linear", "nearest", "cubic"][c.int(2) as usize];
    let padding = ["zeros", "border", "reflection"][c.int(3) as usize];
    c.require(
        (mode, padding) != ("cubic", "border"),
        "ONNX leaves open how a cubic meets the border",
    );
    let settings =
        [("mode", Text(mode)), ("padding_mode", Text(padding)), ("align_corners", Int(c.int(4)))];
    c.op_with("GridSample", &[c.tensor(0), c.tensor(1)], &settings)
}
