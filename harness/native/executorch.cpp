// The `executorch` backend: a worker for the real runtime, built against the wheel or the user's own build.
// It speaks the part of TVM RPC that the harness uses. The first process only forks, and its child
// serves, so a crash costs a fork. The arguments are ExecuTorch's version, libraries of its own to
// load, `--`, and the user's libraries. It needs none of the extensions, which a build may lack.

#ifdef ET_USE_THREADPOOL
#include <executorch/extension/threadpool/threadpool_guard.h>
#endif
#include <executorch/runtime/platform/runtime.h>
#include <signal.h>
#include <sys/wait.h>
#ifdef __linux__
#include <sys/prctl.h>
#endif

#include "libraries.h"
#include "run.h"

namespace {

enum Code : int32_t { kShutdown = 1, kInit = 2, kCall = 3, kReturn = 4, kException = 5, kGetGlobal = 9 };
enum Tag : int32_t { kNone = 0, kInt = 1, kPointer = 4, kText = 8, kBytes = 9, kOwnedText = 65, kOwnedBytes = 66 };
enum Function : uint64_t { kDescribe = 1, kRun, kRenew };
// Exit codes by which the child tells its parent that it ended on purpose.
enum Status : int { kFinished = 90, kRenewed };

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
