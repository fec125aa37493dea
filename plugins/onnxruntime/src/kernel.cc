#include "kernel.h"

#include <algorithm>
#include <chrono>
#include <cstring>
#include <functional>
#include <numeric>

namespace sparq_ep {
namespace {

// The handle of the pool changes with every call, and sparq asks for the pool on the thread that called it.
thread_local const OrtKernelContext* current_call = nullptr;

void parallel_for(void*, int64_t count, sparq_task task, void* task_data) noexcept {
  const auto work = [=](size_t index) { task(task_data, static_cast<int64_t>(index)); };
  const auto call = [](void* data, size_t index) { (*static_cast<decltype(work)*>(data))(index); };
  // It fails only for null arguments.
  Ort::Status(Ort::GetApi().KernelContext_ParallelFor(current_call, call, count, 0,
                                                      const_cast<void*>(static_cast<const void*>(&work))));
}

int64_t product(Shape::const_iterator first, Shape::const_iterator last) {
  return std::accumulate(first, last, int64_t{1}, std::multiplies<>());
}

Shape shape_of(const Ort::ConstValue& value) { return value.GetTensorTypeAndShapeInfo().GetShape(); }

void check(bool condition, const char* name, const Shape& shape, const char* problem) {
  if (condition) return;
  std::string text;
  for (const int64_t size : shape) text += (text.empty() ? "" : ", ") + std::to_string(size);
  throw std::invalid_argument(std::string("the ") + name + "'s shape [" + text + "] " + problem);
}

Shape broadcast(Shape shape, const Shape& residual) {
  if (shape.size() < residual.size()) shape.insert(shape.begin(), residual.size() - shape.size(), 1);
  auto size = shape.rbegin();
  for (auto other = residual.rbegin(); other != residual.rend(); ++other, ++size) {
    check(*size == *other || *size == 1 || *other == 1, "residual", residual, "does not broadcast with the product");
    if (*size == 1) *size = *other;
  }
  return shape;
}

// Repeats elements of `bytes` to fill a shape that theirs broadcasts to.
void expand(const void* from, const Shape& own, void* to, const Shape& shape, size_t bytes) {
  for (int64_t index = 0, count = product(shape.begin(), shape.end()); index < count; index++) {
    int64_t rest = index, source = 0, stride = 1;
    for (auto size = own.rbegin(), full = shape.rbegin(); size != own.rend(); stride *= *size++, rest /= *full++) {
      source += rest % *size * stride;
    }
    std::memcpy(static_cast<char*>(to) + index * bytes, static_cast<const char*>(from) + source * bytes, bytes);
  }
}

// Gives the residual the output's shape, if need be in the output itself.
const float* fit_residual(const Ort::ConstValue& residual, float* output, const Shape& shape) {
  const Shape own = shape_of(residual);
  if (product(own.begin(), own.end()) == product(shape.begin(), shape.end())) return residual.GetTensorData<float>();
  expand(residual.GetTensorRawData(), own, output, shape, sizeof(float));
  return output;
}

// The input, with its rows or images repeated in `copy` if a residual has more of them. `own` and `all` count those.
const void* fit_input(const Ort::ConstValue& input, const Shape& own, const Shape& all, std::vector<char>& copy) {
  const int64_t own_count = product(own.begin(), own.end()), count = product(all.begin(), all.end());
  if (count == own_count || count == 0) return input.GetTensorRawData();
  const size_t bytes = input.GetTensorSizeInBytes() / own_count;
  copy.resize(count * bytes);
  expand(input.GetTensorRawData(), own, copy.data(), all, bytes);
  return copy.data();
}

// `data`, or a copy if it is the input's and the caller has bound the output to the same memory. The runtime allows
// that for a product and an Add, since it keeps a value between them.
const void* keep_apart(const void* data, const Ort::ConstValue& input, const Ort::UnownedValue& output,
                       std::vector<char>& copy) {
  if (data != input.GetTensorRawData()) return data;
  const auto from = reinterpret_cast<uintptr_t>(data), to = reinterpret_cast<uintptr_t>(output.GetTensorRawData());
  const size_t bytes = input.GetTensorSizeInBytes();
  if (from + bytes <= to || to + output.GetTensorSizeInBytes() <= from) return data;
  copy.assign(static_cast<const char*>(data), static_cast<const char*>(data) + bytes);
  return copy.data();
}

template <typename Work>
void timed(const Step& step, int64_t rows, const Work& work) {
  if (!step.entry) return work();
  const auto start = std::chrono::steady_clock::now();
  work();
  const std::chrono::duration<double, std::micro> time = std::chrono::steady_clock::now() - start;
  step.entry->add_run(rows, step.layer.info(rows).format, time.count());
}

}  // namespace

sparq::Context session_pool(int32_t threads) { return {threads, parallel_for, nullptr}; }

Kernel::Kernel(std::shared_ptr<const sparq::Context> context) : OrtNodeComputeInfo{}, context_(std::move(context)) {
  ort_version_supported = kApiVersion;
  CreateState = [](OrtNodeComputeInfo*, OrtNodeComputeContext*, void** state) -> OrtStatus* {
    *state = nullptr;
    return nullptr;
  };
  ReleaseState = [](OrtNodeComputeInfo*, void*) {};
  Compute = [](OrtNodeComputeInfo* self, void*, OrtKernelContext* call) {
    return guard([&] { static_cast<const Kernel*>(self)->run(call); });
  };
}

void Kernel::connect(Ort::ConstNode node) {
  const auto find = [&](Port& port, const std::vector<Ort::ConstValueInfo>& values) {
    const auto is_port = [&](const Ort::ConstValueInfo& value) { return value && value.GetName() == port.name; };
    port.index = std::find_if(values.begin(), values.end(), is_port) - values.begin();
    return port.index < values.size();
  };
  for (Port* port : {&input, &input_scale, &input_zero_point, &residual}) {
    if (*port && !find(*port, node.GetInputs())) {
      throw std::runtime_error("sparq: the node " + steps[0].layer.name + " lost its input " + port->name);
    }
  }
  // The runtime drops an output that nothing reads.
  steps.erase(
      std::remove_if(steps.begin(), steps.end(), [&](Step& step) { return !find(step.output, node.GetOutputs()); }),
      steps.end());
}

void Kernel::run(OrtKernelContext* call) const {
  if (steps.empty()) return;
  try {
    current_call = call;
    steps[0].layer.shape ? run_conv(Ort::KernelContext(call)) : run_linear(Ort::KernelContext(call));
  } catch (const std::exception& error) {
    throw std::runtime_error("sparq: in the node " + steps[0].layer.name + ", " + error.what());
  }
}

void Kernel::run_conv(Ort::KernelContext call) const {
  const Layer& layer = steps[0].layer;
  const Ort::ConstValue x = call.GetInput(input.index);
  Shape shape = shape_of(x);
  check(shape.size() == layer.rank && shape[1] == layer.shape->in_channels, "input", shape, "does not fit the weights");
  const int64_t height = layer.rank == 4 ? shape[2] : 1, width = shape.back();
  const sparq::Size size = sparq::conv_output_size(*layer.shape, height, width);
  shape[1] = layer.outputs;
  shape[2] = size.height;
  shape.back() = size.width;
  const void* data = x.GetTensorRawData();
  std::vector<char> copy;
  if (residual) {
    const Shape other = shape_of(call.GetInput(residual.index)), all = broadcast(shape, other);
    check(std::equal(shape.begin() + 1, shape.end(), all.begin() + 1, all.end()), "residual", other,
          "is not what the model declares");
    data = fit_input(x, {shape[0]}, {all[0]}, copy);
    shape = all;
  }
  Ort::UnownedValue y = call.GetOutput(steps[0].output.index, shape);
  data = keep_apart(data, x, y, copy);
  void* output = y.GetTensorMutableRawData();
  auto options = sparq::sized<sparq_run_options>();
  if (residual) options.residual = fit_residual(call.GetInput(residual.index), static_cast<float*>(output), shape);
  timed(steps[0], shape[0] * size.height * size.width,
        [&] { layer.conv.run_with(shape[0], height, width, data, output, options, *context_); });
}

void Kernel::run_linear(Ort::KernelContext call) const {
  const Layer& first = steps[0].layer;
  const Ort::ConstValue x = call.GetInput(input.index);
  const void* data = x.GetTensorRawData();
  Shape shape = shape_of(x);
  const int64_t depth = first.depth;
  for (const Step& step : steps) {
    const bool has_rank = step.layer.rank ? shape.size() == step.layer.rank : !shape.empty();
    check(has_rank && shape.back() == depth, "input", shape, "does not fit the weights");
  }
  std::vector<char> copy;
  if (residual) {
    const Shape own(shape.begin(), shape.end() - 1);
    shape.back() = first.outputs;
    shape = broadcast(shape, shape_of(call.GetInput(residual.index)));
    data = fit_input(x, own, Shape(shape.begin(), shape.end() - 1), copy);
  }

  const int64_t rows = product(shape.begin(), shape.end() - 1);
  const size_t terms = quantization == SPARQ_INPUT_PER_ROW ? std::max<int64_t>(rows, 1) : 1;
  std::vector<float> scales(terms, first.input_scale);
  std::vector<int32_t> zero_points(terms, first.input_zero_point);
  const auto scalar = [&](const Port& port, const char* name) {
    const Ort::ConstValue value = call.GetInput(port.index);
    const auto info = value.GetTensorTypeAndShapeInfo();
    check(info.GetElementCount() == 1, name, info.GetShape(), "is not what the model declares");
    return Tensor{info.GetElementType(), {}, 1, value.GetTensorRawData()};
  };
  if (input_scale) scales[0] = scalar(input_scale, "scale").real(0);
  if (input_zero_point) zero_points[0] = scalar(input_zero_point, "zero point").integer(0);
  std::unique_ptr<uint8_t[]> bytes;
  if (quantization != SPARQ_INPUT_FIXED) {
    bytes.reset(new uint8_t[rows * depth]);
    sparq::quantize(quantization, rows, depth, static_cast<const float*>(data), depth, bytes.get(), depth,
                    scales.data(), zero_points.data());
    data = bytes.get();
  }

  for (const Step& step : steps) {
    const Layer& layer = step.layer;
    shape.back() = layer.outputs;
    Ort::UnownedValue y = call.GetOutput(step.output.index, shape);
    data = keep_apart(data, x, y, copy);
    void* output = y.GetTensorMutableRawData();
    auto options = sparq::sized<sparq_run_options>();
    if (layer.takes_terms) {
      options.input_scales = scales.data();
      options.input_zero_points = zero_points.data();
      options.input_scale_count = options.input_zero_point_count = terms;
    }
    if (residual) options.residual = fit_residual(call.GetInput(residual.index), static_cast<float*>(output), shape);
    options.residual_stride = layer.outputs;
    timed(step, rows, [&] { layer.linear.run_with(rows, data, depth, output, layer.outputs, options, *context_); });
  }
}

}  // namespace sparq_ep
