// Kernels for ExecuTorch. With `--load`, each takes the place of the runtime's own for its operator.
#include <executorch/extension/kernel_util/make_boxed_from_unboxed_functor.h>
#include <executorch/runtime/kernel/kernel_includes.h>

namespace {

using executorch::aten::Tensor;
using executorch::runtime::Error;
using executorch::runtime::KernelRuntimeContext;
using executorch::runtime::resize_tensor;

// Where an element lies, in a tensor of any layout.
size_t offset(const Tensor& tensor, size_t element) {
  size_t sum = 0;
  for (ssize_t dim = tensor.dim() - 1; dim >= 0; element /= tensor.size(dim--)) {
    sum += element % tensor.size(dim) * tensor.strides()[dim];
  }
  return sum;
}

template <typename Function>
Tensor& map(KernelRuntimeContext& context, const Tensor& x, Tensor& out, Function function) {
  if (x.scalar_type() != out.scalar_type() || resize_tensor(out, x.sizes()) != Error::Ok) {
    context.fail(Error::InvalidArgument);
    return out;
  }
  ET_SWITCH_REALHBF16_TYPES(x.scalar_type(), context, "map", T, [&] {
    using Wide = std::conditional_t<std::is_arithmetic_v<T>, T, float>;
    for (ssize_t i = 0; i < x.numel(); i++) {
      out.mutable_data_ptr<T>()[offset(out, i)] = function(Wide(x.const_data_ptr<T>()[offset(x, i)]));
    }
  });
  return out;
}

Tensor& neg_out(KernelRuntimeContext& context, const Tensor& x, Tensor& out) {
  return map(context, x, out, [](auto value) { return -value; });
}

// This has a bug for opgauge to find. `value < 0 ? 0 : value` fixes it.
Tensor& relu_out(KernelRuntimeContext& context, const Tensor& x, Tensor& out) {
  return map(context, x, out, [](auto value) { return value > 0 ? value : 0; });
}

}  // namespace

EXECUTORCH_LIBRARY(aten, "neg.out", neg_out);
EXECUTORCH_LIBRARY(aten, "relu.out", relu_out);
