//! The cases that a backend takes on. The rest never reach it.

use indicatif::HumanCount;

use crate::case::{Case, Signature};
use crate::oracle::traits::{CallTraits, TraitSet};
use crate::support::rng::Rng;
use crate::tensor::Layout;
use crate::tensor::dtype::{DType, DTypes};

/// `None` sets no limit.
#[derive(Clone, Debug, Default)]
pub struct Scope {
    /// By the operator's index.
    pub operators: Option<Vec<bool>>,
    /// The operators that it lists, each of which must get a judged case.
    pub named: Vec<&'static Signature>,
    /// Those of them that it spells out, and that a run would not take by default.
    pub beyond_default: Vec<&'static Signature>,
    pub dtypes: Option<DTypes>,
    pub layouts: Option<Vec<Layout>>,
    pub max_rank: Option<usize>,
    /// Of each tensor.
    pub max_elements: Option<usize>,
    /// The bytes after an input that the backend may read.
    pub padding: Option<u32>,
    /// A call is out of scope if it has all the traits of one of these.
    pub without: Vec<(TraitSet, String)>,
}

impl Scope {
    /// Of what decides which of an operator's cases a run takes. It is 0 if that is all of them.
    pub fn digest(&self) -> u64 {
        let Self { dtypes, layouts, max_rank, max_elements, without, .. } = self;
        let mut limits: Vec<_> = without.iter().map(|(_, text)| text.clone()).collect();
        limits.extend(dtypes.map(|dtypes| dtypes.to_string()));
        limits.extend(layouts.iter().flatten().map(|layout| format!("{layout:?}")));
        limits.extend(max_rank.map(|most| format!("rank {most}")));
        limits.extend(max_elements.map(|most| format!("elements {most}")));
        limits.iter().fold(0, |digest, limit| digest.wrapping_add(Rng::new(0, limit, 0).next()))
    }

    pub fn limit_elements(&mut self, most: usize) {
        self.max_elements = Some(self.max_elements.map_or(most, |own| own.min(most)));
    }

    /// Why an operator is out of scope, if it is.
    pub fn excludes_operator(&self, operator: &Signature) -> Option<String> {
        let is_outside = self.operators.as_ref().is_some_and(|chosen| !chosen[operator.index]);
        is_outside.then(|| outside(operator.name))
    }

    /// Why a tensor is out of scope, if it is.
    pub fn excludes_tensor(&self, dtype: DType, order: &[u8]) -> Option<String> {
        let what = match () {
            () if self.dtypes.is_some_and(|dtypes| !dtypes.contains(dtype)) => dtype.to_string(),
            () if self.max_rank.is_some_and(|most| order.len() > most) => {
                format!("rank {}", order.len())
            }
            () if self.layouts.as_ref().is_some_and(|all| !all.contains(&Layout::of(order))) => {
                format!("dimension order {order:?}")
            }
            () => return None,
        };
        Some(outside(&what))
    }

    /// Why a case is out of scope, if it is.
    pub fn excludes(&self, case: &Case) -> Option<String> {
        // A scope speaks of a quantized graph's float calls, and not of the stages between them.
        let inside_stages = case.is_quantized().then(|| case.inside_stages());
        let calls = (0..case.nodes.len())
            .filter(|&node| inside_stages.is_none() || case.nodes[node].operator.stage.is_none());
        let operator =
            calls.clone().find_map(|node| self.excludes_operator(case.nodes[node].operator));
        let by_traits = || {
            calls
                .filter(|_| !self.without.is_empty())
                .map(|node| CallTraits::of(case, node).set)
                .find_map(|set| self.without.iter().find(|(unwanted, _)| set.contains(*unwanted)))
        };
        let ids = (0..case.tensors.len())
            .filter(|&id| inside_stages.as_ref().is_none_or(|inside| !inside[id]));
        let mut tensors = ids.map(|id| &case.tensors[id]);
        operator
            .or_else(|| tensors.find_map(|each| self.excludes_tensor(each.dtype, &each.order)))
            .or_else(|| by_traits().map(|(_, name)| outside(name)))
            .or_else(|| {
                let most = self.max_elements.filter(|&most| case.largest() > most)?;
                Some(outside(&format!("a tensor of over {} elements", HumanCount(most as u64))))
            })
    }
}

fn outside(what: &str) -> String {
    format!("{what} is outside the backend's scope")
}
