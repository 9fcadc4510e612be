//! Whether an ordinary `torch.export` can produce a case's program.

use serde::{Deserialize, Serialize};

use crate::case::Case;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Exportable {
    Yes,
    Unknown,
    No,
}

impl Exportable {
    pub fn of(_case: &Case) -> (Self, &'static str) {
        (Self::Unknown, "")
    }
}
