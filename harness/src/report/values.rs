//! A wrong output's elements beside what is accepted, as text.

use serde::{Deserialize, Serialize};

use crate::oracle::Evidence;
use crate::tensor::dtype::{DType, parse, part_dtype, parts};
use crate::tensor::{Typed, bracketed, unflatten};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Values {
    /// Such as `y f32[2,3]`.
    pub tensor: String,
    pub elements: Vec<Element>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Element {
    pub index: String,
    pub actual: String,
    pub accepted: String,
    pub wrong: bool,
}

impl Values {
    pub fn dtype(&self) -> Option<DType> {
        parse(self.tensor.split([' ', '[']).nth(1)?)
    }
}

impl From<&Evidence> for Values {
    fn from(Evidence { name, dtype, shape, start, elements }: &Evidence) -> Self {
        let elements = elements.iter().zip(*start..).map(|(&(actual, accepted, wrong), at)| {
            let part = if dtype.is_complex() { [".re", ".im"][at % 2] } else { "" };
            Element {
                index: bracketed(&unflatten(at / parts(*dtype), shape)) + part,
                actual: actual.text(part_dtype(*dtype)),
                accepted: accepted.text(part_dtype(*dtype)),
                wrong,
            }
        });
        Self { tensor: format!("{name} {}", Typed(*dtype, shape)), elements: elements.collect() }
    }
}
