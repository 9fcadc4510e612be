"""Usage: halide_pipeline.py types|parallel [BIAS]

Runs a traced pipeline in real Halide, which prints text or, with HL_TRACE_FILE, writes packets.
"""

import sys

import halide as hl

x, y = hl.Var("x"), hl.Var("y")


def traced(*functions):
    for function in functions:
        function.trace_loads().trace_stores().trace_realizations()


def types():
    """Every printable type, as scalars and as vectors, with a tuple, an update and a tag."""
    ramp, total, every = hl.Func("ramp"), hl.Func("total"), hl.Func("every")
    ramp[x, y] = hl.tan(hl.f64(x * 7 + y) * 0.375) * hl.pow(hl.f64(10), hl.f64(x - 4))
    total[y] = 0
    total[y] += hl.i32(ramp[hl.RDom([(0, 4)]).x, y] * 1e4)
    floats = [hl.reinterpret(hl.Float(16), hl.u16(x * 7919 + y * 1777)), hl.f32(ramp[x, y]), ramp[x, y]]
    integers = [hl.cast(kind(bits), total[y] * (x - 3)) for kind in (hl.Int, hl.UInt) for bits in (8, 16, 32, 64)]
    every[x, y] = (*floats, *integers)
    ramp.compute_root()
    total.compute_root().add_trace_tag('a "quoted" tag in µs')
    every.vectorize(x, 4)
    traced(ramp, total, every)
    every.realize([8, 5])


def parallel(bias):
    """Rows on several threads, each with a realization of its own. `bias` is added at one place."""
    inner, outer = hl.Func("inner"), hl.Func("outer")
    inner[x, y] = x * y + hl.select((x == 5) & (y == 40), bias, 0)
    outer[x, y] = inner[x, y] + inner[x + 1, y]
    outer.parallel(y)
    inner.compute_at(outer, y)
    traced(inner, outer)
    outer.realize([100, 64])


if sys.argv[1] == "types":
    types()
else:
    parallel(int(sys.argv[2]))
