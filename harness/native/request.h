// Reads a request: its files, its settings and its tensors.

#pragma once

#include <executorch/runtime/core/data_loader.h>
#include <executorch/runtime/core/evalue.h>
#include <executorch/runtime/core/exec_aten/util/scalar_type_util.h>
#include <fcntl.h>
#include <sys/stat.h>

#include <memory>
#include <utility>

#include "memory.h"

namespace {

using executorch::aten::ScalarType;
using executorch::aten::Tensor;
using executorch::aten::TensorImpl;

// A file's bytes, from the request or mapped for reading only.
class Loader : public et::DataLoader {
 public:
  Loader(Bytes contents, bool is_path) : size_(contents.size()) {
    if (!is_path) {
      start_ = blocks.copy(contents);
      return;
    }
    const int file = open(std::string(contents).c_str(), O_RDONLY);
    struct stat status;
    void* mapping = file < 0 || fstat(file, &status) != 0 ? MAP_FAILED : mmap(nullptr, status.st_size, PROT_READ, MAP_SHARED, file, 0);
    close(file);
    if (mapping == MAP_FAILED) check(et::Error::AccessFailed, kNotLoaded, " opening a file");
    start_ = static_cast<uint8_t*>(mapping), size_ = status.st_size, is_mapped_ = true;
  }
  ~Loader() override {
    if (is_mapped_) munmap(start_, size_);
  }

  et::Result<et::FreeableBuffer> load(size_t offset, size_t size, const SegmentInfo&) const override {
    if (offset > size_ || size > size_ - offset) return et::Error::InvalidArgument;
    return et::FreeableBuffer(start_ + offset, size, nullptr);
  }
  et::Error load_into(size_t offset, size_t size, const SegmentInfo& segment, void* buffer) const override {
    const auto loaded = load(offset, size, segment);
    if (loaded.ok()) std::memcpy(buffer, loaded->data(), size);
    return loaded.error();
  }
  et::Result<size_t> size() const override { return size_; }

 private:
  uint8_t* start_;
  size_t size_;
  bool is_mapped_ = false;
};

struct Timing {
  uint32_t number, repeat, min_repeat_ms;
};

struct Request {
  std::unique_ptr<et::DataLoader> program, weights;
  std::string method = "forward";
  std::vector<Bytes> executions;
  std::optional<uint8_t> poison;
  std::optional<Fence> fence;
  std::optional<Timing> timing;
};

Request parse_request(Bytes bytes) {
  Request request;
  while (!bytes.empty()) {
    const auto tag = take<uint32_t>(bytes);
    Bytes contents = take_bytes(bytes, take<uint64_t>(bytes));
    if (tag == kProgram || tag == kProgramPath) request.program = std::make_unique<Loader>(contents, tag == kProgramPath);
    if (tag == kWeights || tag == kWeightsPath) request.weights = std::make_unique<Loader>(contents, tag == kWeightsPath);
    if (tag == kMethod) request.method = contents;
    if (tag == kInputs) request.executions.push_back(contents);
    if (tag == kPoison) request.poison = contents[0];
    if (tag == kFence) request.fence = take<Fence>(contents);
    if (tag == kTiming) request.timing = take<Timing>(contents);
  }
  return request;
}

// A tensor from the wire. It lives until the execution ends, as an unplanned input is only borrowed.
struct Input {
  explicit Input(Bytes& wire) : dtype(static_cast<ScalarType>(take<uint8_t>(wire))), sizes(take<uint8_t>(wire)) {
    for (auto& size : sizes) size = take<int32_t>(wire);
    for (size_t dim = 0; dim < sizes.size(); dim++) order.push_back(take<uint8_t>(wire));
    strides.resize(sizes.size());
    size_t count = 1, stride = 1;
    for (size_t place = sizes.size(); place-- > 0;) {
      strides[order[place]] = stride;
      stride *= std::max(sizes[order[place]], 1);
      count *= sizes[order[place]];
    }
    const Bytes bytes = take_bytes(wire, count * et::elementSize(dtype));
    data.resize(bytes.size() / sizeof data[0] + 8);
    std::memcpy(data.data(), bytes.data(), bytes.size());
  }

  et::EValue as(et::Tag tag) {
    Bytes number(reinterpret_cast<const char*>(data.data()), sizeof data[0]);
    if (tag == et::Tag::Int) return take<int64_t>(number);
    if (tag == et::Tag::Double) return take<double>(number);
    if (tag == et::Tag::Bool) return take<uint8_t>(number) != 0;
    return Tensor(&impl.emplace(dtype, sizes.size(), sizes.data(), data.data(), order.data(), strides.data()));
  }

  // For a planned input, this replaces the memory that `set_input` copies it into.
  void move_behind(Fence fence, uint8_t fill, const Tensor& planned) {
    const size_t size = impl->nbytes(), element = et::elementSize(dtype);
    guarded.emplace(size, et::isComplexType(dtype) ? element / 2 : element, fence, fill);
    if (!guarded->start) check(et::Error::MemoryAllocationFailed, kNotLoaded, " for an input");
    moved = planned.unsafeGetTensorImpl();
    home = moved->mutable_data();
    moved->set_data(guarded->start);
  }

  // The harness looks for changes to an input where it was planned.
  void move_back() {
    if (!moved) return;
    std::memcpy(home, guarded->start, impl->nbytes());
    moved->set_data(home);
  }

  decltype(std::declval<Tensor>().unsafeGetTensorImpl()) moved = nullptr;
  void* home = nullptr;
  std::optional<Guarded> guarded;
  ScalarType dtype;
  std::vector<int32_t> sizes, strides;
  std::vector<uint8_t> order;
  std::vector<std::max_align_t> data;
  std::optional<TensorImpl> impl;
};

}  // namespace
