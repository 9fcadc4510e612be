//! What the harness knows of each operator: how to draw a call, and what a right answer is.
//!
//! Nothing here shares code with the kernels, so a mistake in one shows against the other.

mod arguments;
mod call;
mod complex;
mod distance;
mod draw;
mod elementwise;
mod fill;
mod globs;
mod lanes;
mod products;
mod scale;
mod style;
mod table;

mod attention;
mod binary;
mod convolution;
mod create;
mod fourier;
mod grid;
mod indexing;
mod join;
mod layers;
mod matrix;
mod normalise;
mod pad;
mod pool;
mod primitive;
mod quantize;
mod random;
mod recurrent;
mod reduce;
mod resample;
mod select;
mod softmax;
mod unary;
mod view;

pub(crate) use arguments::args;
pub use call::{Answer, Call, Context, Notes, Rejection, broadcast_shape};
pub use draw::{Draw, Operand};
pub use elementwise::{common_dtype, promote};
pub use fill::{CLASSES, EDGES, Fill};
pub use scale::Scale;
pub use style::Style;
pub use table::{Further, Operator, Operators};

use crate::case::Arg;
use crate::tensor::Shape;
use crate::tensor::dtype::DTypes;

/// How to make calls of one operator, and what they may give.
pub trait Definition: Send + Sync {
    /// Proposes arguments. It may propose an invalid call: `accept` is the judge of that.
    fn draw(&self, draw: &mut Draw) -> Vec<Arg>;

    /// Gives what each result may hold, then each buffer that the call changes.
    fn accept(&self, call: &Call) -> Answer;

    /// Smaller shapes for a call's operands, where they must agree in ways that a shrinker cannot guess.
    fn smaller_shapes(&self, _shapes: &[Shape]) -> Vec<Vec<Shape>> {
        Vec::new()
    }

    /// What its user should know of the calls that were drawn.
    fn remarks(&self) -> Vec<String> {
        Vec::new()
    }

    /// What has kept it from drawing or judging calls that it should have.
    fn fault(&self) -> Option<String> {
        None
    }
}

/// A built-in operator, as its family lists it.
#[derive(Clone, Copy)]
struct Entry {
    /// Short or full, as in a fixture.
    name: &'static str,
    dtypes: DTypes,
    draw: fn(&mut Draw) -> Vec<Arg>,
    accept: fn(&Call) -> Answer,
}

const fn op(
    name: &'static str,
    dtypes: DTypes,
    draw: fn(&mut Draw) -> Vec<Arg>,
    accept: fn(&Call) -> Answer,
) -> Entry {
    Entry { name, dtypes, draw, accept }
}

impl Definition for Entry {
    fn draw(&self, draw: &mut Draw) -> Vec<Arg> {
        (self.draw)(draw)
    }

    fn accept(&self, call: &Call) -> Answer {
        (self.accept)(call)
    }
}

const FAMILIES: [&[Entry]; 25] = [
    attention::OPERATORS,
    binary::OPERATORS,
    convolution::OPERATORS,
    create::OPERATORS,
    fourier::OPERATORS,
    grid::OPERATORS,
    indexing::OPERATORS,
    join::OPERATORS,
    layers::OPERATORS,
    matrix::OPERATORS,
    normalise::OPERATORS,
    pad::OPERATORS,
    pool::OPERATORS,
    primitive::OPERATORS,
    quantize::OPERATORS,
    quantize::CHOOSING,
    quantize::PACKED,
    random::OPERATORS,
    recurrent::OPERATORS,
    reduce::OPERATORS,
    resample::OPERATORS,
    select::OPERATORS,
    softmax::OPERATORS,
    unary::OPERATORS,
    view::OPERATORS,
];
