// The sections of a request and of a reply, which docs/protocol.md describes.

#pragma once

#include <executorch/runtime/core/error.h>

#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>

namespace {

namespace et = executorch::runtime;
using Bytes = std::string_view;

enum RequestTag : uint32_t { kProgram = 1, kProgramPath, kWeights, kWeightsPath, kMethod, kInputs, kPoison, kFence = 10, kTiming = 32 };
enum ReplyTag : uint32_t { kOutputs = 1, kNotLoaded, kRefused, kUnsupported, kMemory, kDied, kCause, kSeconds = 32 };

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

template <typename... T>
std::string packed(T... values) {
  std::string bytes;
  put(bytes, values...);
  return bytes;
}

void put_section(std::string& out, ReplyTag tag, Bytes contents) {
  put(out, tag, uint64_t{contents.size()});
  out += contents;
}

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

}  // namespace
