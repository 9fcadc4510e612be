// Loads libraries of kernels and delegates.

#pragma once

#include <dlfcn.h>
#include <executorch/runtime/backend/interface.h>
#include <executorch/runtime/kernel/operator_registry.h>

#include <algorithm>
#include <cstdio>
#include <utility>
#include <vector>

#include "wire.h"

namespace {

bool load_library(const char* path) {
  if (dlopen(path, RTLD_NOW | RTLD_GLOBAL)) return true;
  std::fprintf(stderr, "%s\n", dlerror());
  return false;
}

// The registry aborts on a second kernel for an operator. So the kernels that it has go nameless while the
// library loads, and those that the library has not replaced then get their names back.
bool load_over_the_others(const char* path) {
  const auto before = et::get_registered_kernels();
  const size_t backends = et::get_num_registered_backends();
  auto* kernels = const_cast<et::Kernel*>(before.data());
  std::vector<const char*> names;
  for (size_t index = 0; index < before.size(); index++) names.push_back(std::exchange(kernels[index].name_, ""));
  if (!load_library(path)) return false;
  const auto after = et::get_registered_kernels();
  for (size_t index = 0; index < before.size(); index++) {
    const auto replaces = [&](const et::Kernel& kernel) {
      const bool covers = kernel.kernel_key_.is_fallback() || kernel.kernel_key_ == kernels[index].kernel_key_;
      return covers && std::strcmp(kernel.name_, names[index]) == 0;
    };
    if (std::none_of(after.begin() + before.size(), after.end(), replaces)) kernels[index].name_ = names[index];
  }
  if (after.size() > before.size() || et::get_num_registered_backends() > backends) return true;
  std::fprintf(stderr, "%s registers no kernel and no delegate. It must not have a copy of ExecuTorch's runtime in it.\n", path);
  return false;
}

}  // namespace
