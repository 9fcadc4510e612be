"""Reads the declaration of an operator's inputs. `harness/src/define/declaration.rs` takes the result."""

from __future__ import annotations

import ast
import contextlib
import inspect
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

from opgauge._errors import Error

DTYPES = ("f32", "f16", "bf16")
MOST_INPUTS, MOST_DIMENSIONS, MOST_CHARACTERS, MOST_SIZE = 32, 16, 300, 1 << 26
# Without a range, a size goes up to the first if it is an input's last dimension, or else to the second.
USUAL_WIDTH, USUAL_COUNT = 8192, 300
TYPE = re.compile(r"\s*([\w.]+)\s*(?:\[(.*)\])?\s*(?:=\s*(ints|reals)\s*\((.*)\))?\s*", re.DOTALL)
OPERATOR = re.compile(r"[A-Za-z_]\w*::[A-Za-z_]\w*(\.\w+)?", re.ASCII)
# A fixture has a use of its own for these.
RESERVED = re.compile(r"input|const|state|output|expect|step|none|y|[xy]\d+", re.IGNORECASE)

# The range of each size that has one. Both ends are included, and one number is both.
Sizes = Mapping[str, "int | tuple[int, int]"]
# Each product of names, in order, with its coefficient.
Polynomial = dict[tuple[str, ...], Fraction]


class Definition(NamedTuple):
    reference: Callable[..., Any]
    declaration: dict[str, Any]


# Those of this process, for the tracer.
DEFINITIONS: list[Definition] = []


def define(
    name: str,
    reference: Callable[..., Any],
    inputs: Sequence[str],
    sizes: Sizes | None = None,
    dtypes: Sequence[Any] = DTYPES,
) -> None:
    """Makes a PyTorch function an operator, in a file that `--define` names.

    `name` is as in a program, such as `myops::scale.out`. The other arguments are those of `check`.
    """
    if not OPERATOR.fullmatch(name):
        raise Error(f'{name!r} is not the name of an operator, such as "myops::scale.out"')
    DEFINITIONS.append(declare(name, reference, inputs, sizes, dtypes))


class Input(NamedTuple):
    dtype: str | None
    shape: list[Polynomial] | None
    ints: list[Polynomial]
    reals: list[float]
    # The dimensions that `//` rounds down.
    rounded: set[int]


def polynomial(node: ast.expr) -> Polynomial:
    match node:
        case ast.Name(name):
            return {(name,): Fraction(1)}
        case ast.Constant(int(number)) if abs(number) < 1 << 63:
            return {(): Fraction(number)}
        case ast.UnaryOp(ast.USub(), operand):
            return {names: -factor for names, factor in polynomial(operand).items()}
        case ast.BinOp(left, ast.Div() | ast.FloorDiv(), ast.Constant(int(divisor))) if 0 < divisor <= MOST_SIZE:
            return {names: factor / divisor for names, factor in polynomial(left).items()}
        case ast.BinOp(left, ast.Sub(), right):
            return polynomial(ast.BinOp(left, ast.Add(), ast.UnaryOp(ast.USub(), right)))
        case ast.BinOp(left, ast.Add(), right):
            terms = [*polynomial(left).items(), *polynomial(right).items()]
        case ast.BinOp(left, ast.Mult(), right):
            others = polynomial(right).items()
            terms = [(tuple(sorted(a + b)), x * y) for a, x in polynomial(left).items() for b, y in others]
        case _:
            raise ValueError(f"`{ast.unparse(node)}` is no size; use names, whole numbers, + - *, and / by a number")
    total: Polynomial = {}
    for names, factor in terms:
        total[names] = total.get(names, 0) + factor
    return {names: factor for names, factor in total.items() if factor}


def rounds_down(node: ast.expr) -> bool:
    """Whether it has a `//`. That must round the whole size, as it does if only whole terms are added to it."""

    def divisions(part: ast.expr) -> list[ast.AST]:
        return [one for one in ast.walk(part) if isinstance(one, ast.Div | ast.FloorDiv)]

    if not any(isinstance(one, ast.FloorDiv) for one in divisions(node)):
        return False
    match node:
        case ast.BinOp(left, ast.FloorDiv(), _) if not divisions(left):
            return True
        case ast.BinOp(left, ast.Add() | ast.Sub(), right) if not divisions(right):
            return rounds_down(left)
        case ast.BinOp(left, ast.Add(), right) if not divisions(left):
            return rounds_down(right)
    raise ValueError("a size may have one `//`, with only + and - after it; `/` takes the sizes that divide exactly")


def items(text: str) -> list[ast.expr]:
    listed = ast.parse(f"[{text}]", mode="eval").body
    if not isinstance(listed, ast.List):
        raise SyntaxError
    return listed.elts


def parse_input(text: str) -> Input:
    found = TYPE.fullmatch(text) if isinstance(text, str) else None
    if not found:
        raise SyntaxError
    dtype, dimensions, kind, ends = found.groups()
    if len(text) > MOST_CHARACTERS or (dimensions or "").count(",") >= MOST_DIMENSIONS:
        raise ValueError(f"a type may have {MOST_CHARACTERS} characters and {MOST_DIMENSIONS} dimensions")
    if dimensions is None and (dtype, kind) not in [("int", "ints"), ("float", "reals")]:
        raise SyntaxError
    ints = [polynomial(end) for end in items(ends)] if kind == "ints" else []
    reals = [float(ast.literal_eval(end)) for end in items(ends)] if kind == "reals" else []
    if kind and (len(ints + reals) != 2 or reals != sorted(filter(math.isfinite, reals))):
        raise ValueError(f"{kind} takes the least and the greatest value")
    shape = None if dimensions is None else [polynomial(size) for size in items(dimensions)]
    for end in items(ends) if ints else []:
        rounds_down(end)
    rounded = {dim for dim, size in enumerate(items(dimensions or "")) if rounds_down(size)}
    return Input(None if dtype == "T" else dtype, shape, ints, reals, rounded)


def parse_inputs(inputs: Sequence[str]) -> Iterator[Input]:
    if isinstance(inputs, str) or not 0 < len(inputs) <= MOST_INPUTS:
        raise Error(f'`inputs` must be a list of 1 to {MOST_INPUTS} types, such as ["T[rows, n]", "T[n]"]')
    for text in inputs:
        try:
            yield parse_input(text)
        except SyntaxError:
            examples = '"T[rows, n]", "i64[rows] = ints(0, n - 1)" or "float = reals(0, 1)"'
            raise Error(f"input {text!r:.{MOST_CHARACTERS}} is not a type, such as {examples}") from None
        except (ValueError, TypeError) as error:
            raise Error(f"input {text!r:.{MOST_CHARACTERS}}: {error}") from None


def names_in(formula: Polynomial) -> list[str]:
    return [name for names in formula for name in names]


def divisor_of(formula: Polynomial) -> int:
    return math.lcm(*(factor.denominator for factor in formula.values()))


def exact_sizes(inputs: list[Input]) -> list[tuple[int, int, Polynomial]]:
    """Each with its input and its dimension."""
    sizes = ((at, dim, size) for at, one in enumerate(inputs) for dim, size in enumerate(one.shape or []))
    return [(at, dim, size) for at, dim, size in sizes if dim not in inputs[at].rounded]


def solution(inputs: list[Input], names: list[str]) -> list[tuple[int, int, int]]:
    """For each size in turn, a dimension in which it is the only one not yet known."""
    found: dict[str, tuple[int, int, int]] = {}
    for at, dim, size in exact_sizes(inputs) * len(names):
        unknown = set(names_in(size)) - found.keys()
        if len(unknown) == 1 and all(term.count(*unknown) < 2 for term in size):
            name = unknown.pop()
            found[name] = (names.index(name), at, dim)
    for name in (name for name in names if name not in found):
        hint = "; `//` loses the remainder, and `/` has none" if any(one.rounded for one in inputs) else ""
        raise Error(f"the size `{name}` cannot be told from the inputs' shapes{hint}")
    return list(found.values())


def size_range(name: str, inputs: list[Input], sizes: Sizes) -> dict[str, Any]:
    shapes = [one.shape for one in inputs if one.shape]
    own = [size for *_, size in exact_sizes(inputs) if names_in(size) == [name]]
    step = math.lcm(*(divisor_of(size) for size in own if size.get((), 0) % 1 == 0))
    is_width = any(name in names_in(shape[-1]) for shape in shapes)
    given = sizes.get(name, (1, max(step, USUAL_WIDTH if is_width else USUAL_COUNT)))
    match (given, given) if isinstance(given, int) else given:
        case (int(least), int(most)) if 0 <= least <= most - most % step <= MOST_SIZE:
            least += -least % step
            return {"name": name, "least": least, "most": most, "is_given": name in sizes, "step": step}
    multiple = f" with a multiple of {step} in it" if step > 1 else ""
    raise Error(f"sizes[{name!r}] must be a range (least, greatest){multiple}, from 0 to {MOST_SIZE}; not {given!r}")


def input_names(reference: Callable[..., Any], count: int) -> list[str]:
    """The reference's own, where a fixture can have them."""
    own: list[str] = []
    with contextlib.suppress(TypeError, ValueError):
        parameters = inspect.signature(reference).parameters.values()
        own = [one.name for one in parameters if one.kind <= one.POSITIONAL_OR_KEYWORD]
    names = [f"{name}_" if RESERVED.fullmatch(name) else name for name in own[:count]]
    return names if len(set(names)) == count and "".join(names).isascii() else [f"arg{at}" for at in range(count)]


def declare(
    name: str, reference: Callable[..., Any], texts: Sequence[str], sizes: Sizes | None, dtypes: Sequence[Any]
) -> Definition:
    inputs = list(parse_inputs(texts))
    if not callable(reference) or all(one.shape is None for one in inputs):
        raise Error("the reference must be a function that takes a tensor")
    formulas = [formula for one in inputs for formula in [*(one.shape or []), *one.ints]]
    names = list(dict.fromkeys(name for formula in formulas for name in names_in(formula)))
    for unknown in (key for key in sizes or {} if key not in names):
        raise Error(f"`sizes` has {unknown!r}, but the inputs' sizes are: {', '.join(names) or 'none'}")

    def encoded(formula: Polynomial, is_rounded: bool = True) -> dict[str, Any]:
        divisor = divisor_of(formula)
        terms = [(int(factor * divisor), list(map(names.index, term))) for term, factor in formula.items()]
        return {"terms": terms, "divisor": divisor, "rounds_down": is_rounded}

    def described(own_name: str, one: Input) -> dict[str, Any]:
        values = {"ints": list(map(encoded, one.ints))} if one.ints else {"reals": one.reals} if one.reals else None
        listed = [encoded(size, dim in one.rounded) for dim, size in enumerate(one.shape or [])]
        shape = None if one.shape is None else listed
        return {"name": own_name, "dtype": one.dtype, "shape": shape, "values": values}

    declaration = {
        "name": name,
        "inputs": list(map(described, input_names(reference, len(inputs)), inputs)),
        "sizes": [size_range(size, inputs, sizes or {}) for size in names],
        "dtypes": list(
            map(str, dtypes if isinstance(dtypes, (Sequence, set)) and not isinstance(dtypes, str) else [dtypes])
        ),
        "solution": solution(inputs, names),
    }
    return Definition(reference, declaration)
