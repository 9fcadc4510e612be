// Usage: executor_rate execute|load MODEL.pte REPEATS
// The same two jobs as runtime/examples/executor_rate.rs, on ExecuTorch's C++ runtime with its quickest settings:
// minimal verification, no locking of pages, and planned memory that is never cleared.

#include <executorch/extension/data_loader/mmap_data_loader.h>
#include <executorch/extension/memory_allocator/malloc_memory_allocator.h>
#include <executorch/runtime/executor/method.h>
#include <executorch/runtime/executor/program.h>
#include <executorch/runtime/platform/runtime.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <memory>
#include <string>
#include <vector>

namespace et = executorch::runtime;
namespace ext = executorch::extension;

void check(et::Error error) {
  if (error == et::Error::Ok) return;
  std::fprintf(stderr, "%s\n", et::to_string(error));
  std::exit(1);
}

template <typename Job>
double median_rate(size_t repeats, Job job) {
  job();
  std::vector<double> seconds(repeats);
  for (double& taken : seconds) {
    const auto start = std::chrono::steady_clock::now();
    job();
    taken = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }
  std::sort(seconds.begin(), seconds.end());
  return 1 / seconds[repeats / 2];
}

template <typename Use>
void with_method(const char* path, Use use) {
  // The method's own tables come from a pool that is there already, as on a device.
  static std::vector<uint8_t> pool(16 << 20);
  auto loader = ext::MmapDataLoader::from(path, ext::MmapDataLoader::MlockConfig::NoMlock);
  check(loader.error());
  auto program = et::Program::load(&*loader, et::Program::Verification::Minimal);
  check(program.error());
  auto meta = program->method_meta("forward");
  check(meta.error());
  std::vector<std::unique_ptr<uint8_t[]>> owned;
  std::vector<et::Span<uint8_t>> arenas;
  for (size_t index = 0; index < meta->num_memory_planned_buffers(); index++) {
    const size_t size = *meta->memory_planned_buffer_size(index);
    arenas.emplace_back(owned.emplace_back(new uint8_t[size]).get(), size);
  }
  et::HierarchicalAllocator planned({arenas.data(), arenas.size()});
  et::MemoryAllocator lasting(pool.size(), pool.data());
  ext::MallocMemoryAllocator temporary;
  et::MemoryManager memory(&lasting, &planned, &temporary);
  auto method = program->load_method("forward", &memory);
  check(method.error());
  use(*method);
}

int main(int count, char** arguments) {
  if (count != 4) return 2;
  et::runtime_init();
  const char* path = arguments[2];
  const size_t repeats = std::stoul(arguments[3]);
  double rate = 0;
  if (std::string(arguments[1]) == "load") {
    rate = median_rate(repeats, [&] { with_method(path, [](et::Method&) {}); });
  } else {
    with_method(path, [&](et::Method& method) {
      float value = -0.5;
      int32_t one = 1;
      uint8_t order = 0;
      executorch::aten::TensorImpl input(executorch::aten::ScalarType::Float, 1, &one, &value, &order, &one);
      rate = median_rate(repeats, [&] {
        check(method.set_input(executorch::aten::Tensor(&input), 0));
        check(method.execute());
      });
    });
  }
  std::printf("%f\n", rate);
}
