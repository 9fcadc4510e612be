// Kernels for ExecuTorch. With `--load`, each takes the place of the runtime's own for its operator.
#include <executorch/extension/kernel_util/make_boxed_from_unboxed_functor.h>
#include <executorch/runtime/kernel/kernel_includes.h>

namespace {

using executorch::aten::ScalarType;
using executorch::aten::Tensor;
using executorch::runtime::Error;
using executorch::runtime::KernelRuntimeContext;
using executorch::runtime::resize_tensor;

Tensor& map(KernelRuntimeContext& context, const Tensor& x, Tensor& out, float (*function)(float)) {
  const bool is_covered = x.scalar_type() == ScalarType::Float && out.scalar_type() == ScalarType::Float &&
      executorch::runtime::tensors_have_same_dim_order(x, out);
  if (!is_covered || resize_tensor(out, x.sizes()) != Error::Ok) {
    context.fail(Error::InvalidArgument);
    return out;
  }
  for (ssize_t i = 0; i < x.numel(); i++) out.mutable_data_ptr<float>()[i] = function(x.const_data_ptr<float>()[i]);
  return out;
}

Tensor& neg_out(KernelRuntimeContext& context, const Tensor& x, Tensor& out) {
  return map(context, x, out, [](float value) { return -value; });
}

// This has a bug for opgauge to find. `value < 0 ? 0 : value` fixes it.
Tensor& relu_out(KernelRuntimeContext& context, const Tensor& x, Tensor& out) {
  return map(context, x, out, [](float value) { return value > 0 ? value : 0; });
}

}  // namespace

EXECUTORCH_LIBRARY(aten, "neg.out", neg_out);
EXECUTORCH_LIBRARY(aten, "relu.out", relu_out);
