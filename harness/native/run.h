// Loads a request's method and executes it.

#pragma once

#ifdef OPGAUGE_FLAT_TENSOR
#include <executorch/extension/flat_tensor/flat_tensor_data_map.h>
#endif
#include <executorch/runtime/backend/interface.h>
#include <executorch/runtime/executor/method.h>
#include <executorch/runtime/executor/program.h>

#include <chrono>

#include "request.h"

namespace {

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

}  // namespace
