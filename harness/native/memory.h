// Memory in which a kernel's stray reads and writes show.

#pragma once

#include <executorch/runtime/core/memory_allocator.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <deque>
#include <optional>
#include <vector>

#include "wire.h"

namespace {

// Memory with unmapped pages on both sides, so that a kernel which strays far crashes on its own
// case and does not spoil a later one. Near misses land in the slack, which XNNPACK also reads.
class Fenced {
 public:
  Fenced() = default;
  Fenced(const Fenced&) = delete;
  ~Fenced() { release(); }

  uint8_t* filled(size_t size, uint8_t byte) {
    if (size > capacity_ || !mapping_) {
      release();
      capacity_ = (size / kFence + 1) * kFence;
      void* mapping = mmap(nullptr, span(), PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
      if (mapping == MAP_FAILED) return nullptr;
      mapping_ = static_cast<uint8_t*>(mapping);
      if (mprotect(mapping_ + kFence, span() - 2 * kFence, PROT_READ | PROT_WRITE) != 0) return release(), nullptr;
      if (byte == 0) return start();
    }
    std::memset(start() - kSlack, byte, size + 2 * kSlack);
    return start();
  }

 private:
  static constexpr size_t kFence = 1 << 20, kSlack = 4096;
  size_t span() const { return capacity_ + 4 * kFence; }
  uint8_t* start() const { return mapping_ + kFence + kSlack; }
  void release() {
    if (mapping_) munmap(mapping_, span());
    mapping_ = nullptr;
  }
  uint8_t* mapping_ = nullptr;
  size_t capacity_ = 0;
};

// How the harness has the inputs placed.
struct Fence {
  enum Side : uint32_t { kNeither, kBefore, kAfter } side;
  uint32_t padding;
};

// An input's own memory, next to pages that cannot be read.
class Guarded {
 public:
  Guarded(size_t size, size_t alignment, Fence fence, uint8_t fill) {
    const size_t page = sysconf(_SC_PAGESIZE), padding = (fence.padding + alignment - 1) / alignment * alignment;
    const size_t open = ((size + padding) / page + (fence.side == Fence::kNeither ? 3 : 1)) * page;
    void* mapping = mmap(nullptr, open + 2 * kGuard, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapping == MAP_FAILED) return;
    mapping_ = static_cast<uint8_t*>(mapping);
    span_ = open + 2 * kGuard;
    if (mprotect(mapping_ + kGuard, open, PROT_READ | PROT_WRITE) != 0) return;
    std::memset(mapping_ + kGuard, fill, open);
    const size_t offsets[] = {page + alignment, padding, open - padding - size};
    start = mapping_ + kGuard + offsets[fence.side % 3];
  }
  Guarded(const Guarded&) = delete;
  ~Guarded() {
    if (mapping_) munmap(mapping_, span_);
  }

  // Null if there was no memory.
  uint8_t* start = nullptr;

 private:
  static constexpr size_t kGuard = 1 << 20;
  uint8_t* mapping_ = nullptr;
  size_t span_ = 0;
};

// Memory that is not cleared. The low bytes of its poison differ from the arena's, so that copies of it do not look unwritten.
class Heap : public et::MemoryAllocator {
 public:
  explicit Heap(std::optional<uint8_t> poison = {}) : MemoryAllocator(0, nullptr), poison_(poison) {}
  ~Heap() override { reset(); }

  void* allocate(size_t size, size_t alignment = kDefaultAlignment) override {
    void* block = nullptr;
    if (posix_memalign(&block, std::max(alignment, alignof(std::max_align_t)), size + alignment) != 0) return nullptr;
    auto* bytes = static_cast<uint8_t*>(blocks_.emplace_back(block));
    for (size_t at = 0; poison_ && at < size; at++) bytes[at] = at % 2 ? *poison_ : *poison_ ^ 6;
    return block;
  }

  void reset() override {
    for (void* block : blocks_) std::free(block);
    blocks_.clear();
  }

 private:
  std::optional<uint8_t> poison_;
  std::vector<void*> blocks_;
};

// Hands out the same blocks again for each request.
class Blocks {
 public:
  uint8_t* filled(size_t size, uint8_t byte = 0) {
    if (used_ == blocks_.size()) blocks_.emplace_back();
    uint8_t* block = blocks_[used_++].filled(size, byte);
    if (!block) check(et::Error::MemoryAllocationFailed, kNotLoaded, " for planned memory");
    return block;
  }
  uint8_t* copy(Bytes bytes) { return static_cast<uint8_t*>(std::memcpy(filled(bytes.size()), bytes.data(), bytes.size())); }
  void reuse() { used_ = 0; }

 private:
  std::deque<Fenced> blocks_;
  size_t used_ = 0;
};

Blocks blocks;

}  // namespace
