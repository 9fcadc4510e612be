/* f32 kernels in the style of optimized libraries, with bugs that can be switched on one at a time.
 *
 * They are right unless PLANTED_BUG names a row of bugs.tsv. What they do not implement they
 * decline, as they do invalid calls. Threads are simulated by loops, so runs are repeatable.
 */
#include <float.h>
#include <math.h>
#include <stdlib.h>

#include "opgauge.h"

/* One translation unit: each file may use those before it. */
#include "bugs.h"
#include "common.h"
#include "matmul.h"
#include "convolution.h"
#include "softmax.h"
#include "normalization.h"
#include "reduction.h"
#include "elementwise.h"
#include "spatial.h"
#include "movement.h"

OG_PLUGIN(registry) {
    static const struct { const char *name; og_kernel *kernel; } kernels[] = {
        {"aten::mm.out", mm},
        {"aten::addmm.out", addmm},
        {"aten::bmm.out", bmm},
        {"aten::convolution.out", convolution},
        {"aten::_softmax.out", softmax},
        {"aten::_log_softmax.out", log_softmax},
        {"aten::native_layer_norm.out", layer_norm},
        {"aten::native_group_norm.out", group_norm},
        {"aten::_native_batch_norm_legit_no_training.out", batch_norm},
        {"aten::sum.IntList_out", sum},
        {"aten::mean.out", mean},
        {"aten::var.correction_out", var},
        {"aten::amax.out", amax},
        {"aten::argmax.out", argmax},
        {"aten::cumsum.out", cumsum},
        {"aten::topk.values", topk},
        {"aten::add.out", add},
        {"aten::mul.out", mul},
        {"aten::div.out", divide},
        {"aten::where.self_out", where},
        {"aten::gelu.out", gelu},
        {"aten::sigmoid.out", sigmoid},
        {"aten::max_pool2d_with_indices.out", max_pool},
        {"aten::avg_pool2d.out", avg_pool},
        {"aten::upsample_bilinear2d.vec_out", bilinear},
        {"aten::upsample_nearest2d.vec_out", nearest},
        {"aten::embedding.out", embedding},
        {"aten::cat.out", cat},
        {"aten::permute_copy.out", permute},
        {"aten::constant_pad_nd.out", constant_pad},
    };
    choose_bug();
    for (size_t i = 0; i < sizeof kernels / sizeof *kernels; i++)
        og_register(registry, kernels[i].name, NULL, kernels[i].kernel);
}
