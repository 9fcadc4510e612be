// The `executorch` backend: a worker for the real runtime, built against the wheel or the user's own build.
// It speaks the part of TVM RPC that the harness uses. The first process only forks, and its child
// serves, so a crash costs a fork. The arguments are ExecuTorch's version, libraries of its own to
// load, `--`, and the user's libraries. It needs none of the extensions, which a build may lack.

#ifdef OPGAUGE_FLAT_TENSOR
#include <executorch/extension/flat_tensor/flat_tensor_data_map.h>
#endif
#ifdef ET_USE_THREADPOOL
#include <executorch/extension/threadpool/threadpool_guard.h>
#endif
#include <executorch/runtime/backend/interface.h>
#include <executorch/runtime/core/exec_aten/util/scalar_type_util.h>
#include <executorch/runtime/executor/method.h>
#include <executorch/runtime/executor/program.h>
#include <executorch/runtime/kernel/operator_registry.h>
#include <executorch/runtime/platform/runtime.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>
#ifdef __linux__
#include <sys/prctl.h>
#endif

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstring>
#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace {

namespace et = executorch::runtime;
using executorch::aten::ScalarType;
using executorch::aten::Tensor;
using executorch::aten::TensorImpl;
using Bytes = std::string_view;

enum Code : int32_t { kShutdown = 1, kInit = 2, kCall = 3, kReturn = 4, kException = 5, kGetGlobal = 9 };
enum Tag : int32_t { kNone = 0, kInt = 1, kPointer = 4, kText = 8, kBytes = 9, kOwnedText = 65, kOwnedBytes = 66 };
enum Function : uint64_t { kDescribe = 1, kRun, kRenew };
enum RequestTag : uint32_t { kProgram = 1, kProgramPath, kWeights, kWeightsPath, kMethod, kInputs, kPoison, kFence = 10, kTiming = 32 };
enum ReplyTag : uint32_t { kOutputs = 1, kNotLoaded, kRefused, kUnsupported, kMemory, kDied, kCause, kSeconds = 32 };
// Exit codes by which the child tells its parent that it ended on purpose.
enum Status : int { kFinished = 90, kRenewed };

template <typename T>
T take(Bytes& bytes) {
  T value;
  std::memcpy(&value, bytes.data(), sizeof value);
  bytes.remove_prefix(sizeof value);
  return value;
}

Bytes take_bytes(Bytes& bytes, size_t size) {
  Bytes taken = bytes.substr(0, size);
  bytes.remove_prefix(taken.size());
  return taken;
}

template <typename... T>
void put(std::string& out, T... values) {
  (out.append(reinterpret_cast<const char*>(&values), sizeof values), ...);
}

void put_section(std::string& out, ReplyTag tag, Bytes contents) {
  put(out, tag, uint64_t{contents.size()});
  out += contents;
}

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

// Ends a request early.
struct Stop {
  ReplyTag tag;
  std::string why;
  // The byte of the section kCause, if there is one.
  std::string cause = "";
};

void check(et::Error error, ReplyTag stage, const char* doing) {
  if (error == et::Error::Ok) return;
  const ReplyTag tag = error == et::Error::OperatorMissing ? kUnsupported : stage;
  throw Stop{tag, std::string(et::to_string(error)) + doing};
}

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

void put_output(std::string& out, const et::EValue& value) {
  if (value.isInt()) put(out, ScalarType::Long, uint8_t{0}, value.toInt());
  if (value.isDouble()) put(out, ScalarType::Double, uint8_t{0}, value.toDouble());
  if (value.isBool()) put(out, ScalarType::Bool, uint8_t{0}, value.toBool());
  if (!value.isTensor()) return;
  const Tensor& tensor = value.toTensor();
  put(out, tensor.scalar_type(), static_cast<uint8_t>(tensor.dim()));
  for (int32_t size : tensor.sizes()) put(out, size);
  for (uint8_t dim : tensor.dim_order()) put(out, dim);
  out.append(tensor.const_data_ptr<char>(), tensor.nbytes());
}

std::string execute(et::Method& method, Bytes wire, std::optional<Fence> fence = {}, uint8_t fill = 0) {
  std::deque<Input> inputs;
  const et::MethodMeta meta = method.method_meta();
  for (size_t index = 0; index < method.inputs_size(); index++) {
    const et::Tag tag = *meta.input_tag(index);
    const bool is_passed = tag == et::Tag::Tensor || tag == et::Tag::Int || tag == et::Tag::Double || tag == et::Tag::Bool;
    const et::EValue value = is_passed ? inputs.emplace_back(wire).as(tag) : method.get_input(index);
    if (fence && tag == et::Tag::Tensor && value.toTensor().nbytes() > 0 && meta.input_tensor_meta(index)->is_memory_planned()) {
      inputs.back().move_behind(*fence, fill, method.get_input(index).toTensor());
    }
    check(method.set_input(value, index), kRefused, " setting an input");
  }
  check(method.execute(), kRefused, "");
  std::string outputs;
  for (size_t index = 0; index < method.outputs_size(); index++) put_output(outputs, method.get_output(index));
  for (Input& input : inputs) input.move_back();
  return outputs;
}

// The seconds of an execution in each repeat. A batch that is too short is done again, larger.
std::string time_executions(et::Method& method, Bytes inputs, Timing timing) {
  using Clock = std::chrono::steady_clock;
  const double least = timing.min_repeat_ms / 1e3;
  std::string seconds;
  for (uint64_t number = timing.number; seconds.size() < timing.repeat * sizeof(double);) {
    const auto start = Clock::now();
    for (uint64_t call = 0; call < number; call++) execute(method, inputs);
    const double elapsed = std::max(std::chrono::duration<double>(Clock::now() - start).count(), 1e-9);
    if (elapsed >= least) {
      put(seconds, elapsed / number);
    } else {
      number = std::max(number * least / elapsed + 1, number * 1.618);
    }
  }
  return seconds;
}

void carry_out(const Request& request, std::string& reply) {
  auto program = et::Program::load(request.program.get(), et::Program::Verification::InternalConsistency);
  check(program.error(), kNotLoaded, " loading the program");
  auto meta = program->method_meta(request.method.c_str());
  check(meta.error(), kNotLoaded, " finding the method");
  for (size_t index = 0; index < meta->num_backends(); index++) {
    const char* name = *meta->get_backend_name(index);
    if (!et::get_backend_class(name)) throw Stop{kUnsupported, std::string("the delegate ") + name + " is not registered", "\2"};
  }
  std::unique_ptr<et::NamedDataMap> weights;
  if (request.weights) {
#ifdef OPGAUGE_FLAT_TENSOR
    auto loaded = executorch::extension::FlatTensorDataMap::load(request.weights.get());
    check(loaded.error(), kNotLoaded, " loading the weights");
    weights = std::make_unique<executorch::extension::FlatTensorDataMap>(std::move(*loaded));
#else
    throw Stop{kUnsupported, "this build of ExecuTorch lacks the extension that reads .ptd files"};
#endif
  }
  std::vector<et::Span<uint8_t>> arenas;
  for (size_t index = 0; index < meta->num_memory_planned_buffers(); index++) {
    const size_t size = *meta->memory_planned_buffer_size(index);
    arenas.emplace_back(blocks.filled(size, request.poison.value_or(0)), size);
  }
  et::HierarchicalAllocator planned({arenas.data(), arenas.size()});
  Heap lasting, temporary(request.poison);
  et::MemoryManager memory(&lasting, &planned, &temporary);
  auto method = program->load_method(request.method.c_str(), &memory, nullptr, weights.get());
  check(method.error(), kNotLoaded, " loading the method");
  for (size_t index = 0; index < method->outputs_size(); index++) {
    const et::EValue& output = method->get_output(index);
    if (!output.isTensor() || meta->output_tensor_meta(index)->is_memory_planned()) continue;
    const size_t size = output.toTensor().nbytes();
    check(method->set_output_data_ptr(blocks.filled(size), size, index), kNotLoaded, " giving an output memory");
  }
  for (Bytes inputs : request.executions) {
    put_section(reply, kOutputs, execute(*method, inputs, request.fence, request.poison.value_or(0)));
  }
  if (request.timing && !request.executions.empty()) {
    put_section(reply, kSeconds, time_executions(*method, request.executions[0], *request.timing));
  }
  if (request.poison && !arenas.empty()) {
    put_section(reply, kMemory, Bytes(reinterpret_cast<const char*>(arenas[0].data()), arenas[0].size()));
  }
}

std::string run(Bytes request) {
  std::string reply;
  blocks.reuse();
  try {
    carry_out(parse_request(request), reply);
  } catch (const Stop& stop) {
    put_section(reply, stop.tag, stop.why);
    if (!stop.cause.empty()) put_section(reply, kCause, stop.cause);
  }
  return reply;
}

std::string describe(const char* version) {
  std::string text = std::string("protocol 1\npipelining yes\nname ExecuTorch ") + version + "\n";
  for (const et::Kernel& kernel : et::get_registered_kernels()) {
    if (*kernel.name_) text += std::string("operator ") + kernel.name_ + "\n";
  }
  return text;
}

// Shared with the parent: the child has read a request whole, and has sent nothing of its reply.
volatile bool* owes_reply;

void send(int output, Code code, int32_t count, Bytes head, Bytes tail = {}) {
  // What a kernel printed must reach the harness before the reply that it belongs to.
  std::fflush(stdout);
  std::string packet;
  put(packet, uint64_t{8 + head.size() + tail.size()}, code, count);
  packet.append(head).append(tail);
  *owes_reply = false;
  for (Bytes left = packet; !left.empty();) {
    const ssize_t written = write(output, left.data(), left.size());
    if (written <= 0) _exit(kFinished);
    left.remove_prefix(written);
  }
}

template <typename... T>
std::string packed(T... values) {
  std::string bytes;
  put(bytes, values...);
  return bytes;
}

void send_result(int output, Tag kind, Tag tag, Bytes contents) {
  send(output, kReturn, 2, packed(kInt, int64_t{kind}, tag, uint64_t{contents.size()}), contents);
}

// It reads no further, so that after a crash the next fork finds the next request whole.
bool read_exactly(int input, void* target, size_t size) {
  for (size_t done = 0; done < size;) {
    const ssize_t got = read(input, static_cast<char*>(target) + done, size - done);
    if (got <= 0) return false;
    done += got;
  }
  return true;
}

Status answer(int input, int output, const char* version) {
#ifdef ET_USE_THREADPOOL
  const executorch::extension::threadpool::NoThreadPoolGuard single_threaded;
#endif
  std::string buffer;
  for (uint64_t size; read_exactly(input, &size, sizeof size);) {
    buffer.resize(size);
    if (size < sizeof(Code) || !read_exactly(input, buffer.data(), size)) break;
    *owes_reply = true;
    Bytes body = buffer;
    const auto code = take<Code>(body);
    const uint64_t function = code == kCall ? take<uint64_t>(body) : 0;
    // A list of one string or bytes value: its count, tag and length come first.
    const Bytes argument = body.substr(std::min<size_t>(16, body.size()));
    if (code == kShutdown) break;
    if (code == kInit) {
      send(output, kReturn, 1, packed(kNone));
    } else if (code == kGetGlobal) {
      const uint64_t handle = argument == "opgauge.describe" ? kDescribe : argument == "opgauge.run" ? kRun : argument == "opgauge.renew" ? kRenew : uint64_t{0};
      send(output, kReturn, 1, packed(kPointer, handle));
    } else if (function == kDescribe) {
      send_result(output, kOwnedText, kText, describe(version));
    } else if (function == kRun) {
      send_result(output, kOwnedBytes, kBytes, run(argument));
    } else if (function == kRenew) {
      send(output, kReturn, 2, packed(kInt, int64_t{kNone}, kNone));
      return kRenewed;
    } else {
      const Bytes message = "a worker does not take this packet";
      send(output, kException, 1, packed(kText, uint64_t{message.size()}), message);
    }
  }
  return kFinished;
}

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

int main(int argc, char** argv) {
  // Kernels print, so the protocol moves off the standard streams.
  const int input = dup(STDIN_FILENO), output = dup(STDOUT_FILENO);
  if (argc < 2 || dup2(open("/dev/null", O_RDONLY), STDIN_FILENO) < 0 || dup2(STDERR_FILENO, STDOUT_FILENO) < 0) return 2;
  et::runtime_init();
  char** const end = argv + argc;
  char** const mark = std::find(argv + 2, end, Bytes("--"));
  if (mark == end || !std::all_of(argv + 2, mark, load_library) || !std::all_of(mark + 1, end, load_over_the_others)) return 2;
  void* const flag = mmap(nullptr, sizeof(bool), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (flag == MAP_FAILED) return 2;
  owes_reply = static_cast<bool*>(flag);
  for (;;) {
    const pid_t child = fork();
    if (child == 0) {
#ifdef __linux__
      prctl(PR_SET_PDEATHSIG, SIGKILL);
#endif
      _exit(answer(input, output, argv[1]));
    }
    int status = 0;
    if (child < 0 || waitpid(child, &status, 0) < 0) return 2;
    const int32_t died = WIFSIGNALED(status) ? WTERMSIG(status) : -WEXITSTATUS(status);
    if (died == -kFinished) return 0;
    if (died == -kRenewed) continue;
    // The streams may be in the middle of a packet, so the whole worker ends as its child did.
    if (!*owes_reply) return died > 0 ? raise(died), 2 : -died;
    std::string reply;
    put_section(reply, kDied, packed(died));
    send_result(output, kOwnedBytes, kBytes, reply);
  }
}
