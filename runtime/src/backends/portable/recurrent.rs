//! The gated delta rule: a form of attention that keeps a matrix as its state.

use crate::backends::common::*;

pub const KERNELS: Family = &[
    ("llama::channelwise_gated_delta_rule.out", gated_delta_rule),
    ("llama::gated_delta_rule.out", gated_delta_rule),
];

fn gated_delta_rule(cx: &KernelContext) -> Result<()> {
    let [q, k, v, decay, beta, initial] = [0, 1, 2, 3, 4, 5].map(|arg| cx.tensor(arg));
    let (q, k, v, decay, beta, initial) = (q?, k?, v?, decay?, beta?, initial?);
    let (&[_, heads, ..], &[batch, shared, steps, depth], &[_, _, _, width]) =
        (q.sizes(), k.sizes(), v.sizes())
    else {
        return Err(error!(InvalidArgument, "the queries, keys and values need four dimensions"));
    };
    let fit = q.sizes() == [batch, heads, steps, depth]
        && v.sizes() == [batch, shared, steps, width]
        && beta.sizes() == [batch, shared, steps]
        && (decay.sizes() == k.sizes() || decay.sizes() == beta.sizes())
        && initial.sizes() == [batch, shared, depth, width];
    require!(fit && shared > 0 && heads.is_multiple_of(shared), "the operands do not fit together");
    let mut out = Output::<f64>::new(cx, 6, q.dtype(), &[batch, heads, steps, width])?;
    let mut last = Output::<f64>::new(cx, 7, q.dtype(), initial.sizes())?;
    last.elements().copy_from_slice(load(cx, initial)?);
    out.elements().fill(0.0);
    let rates = if decay.rank() == 4 { depth } else { 1 };
    let [q, k, v, decay, beta] = [q, k, v, decay, beta].map(|it| load::<f64>(cx, it));
    let (q, k, v, decay, beta) = (q?, k?, v?, decay?, beta?);
    let missing = cx.temp::<f64>(if last.is_empty() { 0 } else { width })?;
    for (plane, state) in last.elements().chunks_mut(depth.saturating_mul(width).max(1)).enumerate()
    {
        for step in 0..steps {
            let token = plane * steps + step;
            let key = &k[token * depth..][..depth];
            missing.copy_from_slice(&v[token * width..][..width]);
            for (feature, row) in state.chunks_mut(width).enumerate() {
                for (kept, missing) in row.iter_mut().zip(&mut *missing) {
                    *kept *= decay[token * rates + feature % rates];
                    *missing -= *kept * key[feature];
                }
            }
            for (row, key) in state.chunks_mut(width).zip(key) {
                let pairs = row.iter_mut().zip(&*missing);
                pairs.for_each(|(kept, missing)| *kept += key * beta[token] * missing);
            }
            for head in (plane * (heads / shared)..).take(heads / shared) {
                let at = head * steps + step;
                let result = &mut out.elements()[at * width..][..width];
                for (row, query) in state.chunks(width).zip(&q[at * depth..]) {
                    result.iter_mut().zip(row).for_each(|(sum, kept)| *sum += query * kept);
                }
            }
        }
    }
    out.finish(cx).and(last.finish(cx))
}
