// The adapters on the real ExecuTorch runtime. Standard input lists the operators' schemas, one on each line. Every
// call goes through the registry by name, with arguments boxed as its schema says.
#include "conv_case.h"
#include "refusal.h"

#include <executorch/extension/tensor/tensor_ptr.h>
#include <executorch/runtime/platform/runtime.h>
#include <sparq_executorch_register.h>

#include <deque>
#include <iostream>
#include <map>
#include <sstream>
#include <string>
#include <vector>

using executorch::aten::ScalarType;
using executorch::extension::TensorPtr;
using namespace executorch::runtime;

namespace {

bool contains(const std::string& text, const char* part) { return text.find(part) != std::string::npos; }

// The argument lists, by operator name.
std::map<std::string, std::string> schemas;

TensorPtr tensor(const std::vector<int64_t>& sizes, const void* data, ScalarType type) {
  return executorch::extension::make_tensor_ptr({sizes.begin(), sizes.end()}, const_cast<void*>(data), type);
}

// Arguments by their names in the schemas. Some have both a tensor and a scalar form.
struct Call {
  std::map<std::string, TensorPtr> tensors;
  std::map<std::string, std::vector<int64_t>> lists;
  std::map<std::string, EValue> scalars;

  Error run(const std::string& name) const {
    std::deque<EValue> values;
    std::vector<EValue*> stack;
    std::deque<List> boxed;
    std::istringstream schema(schemas.at(name));
    for (std::string type, argument; schema >> type;) {
      if (type == "*,") continue;
      schema >> argument;
      argument = argument.substr(0, argument.find_first_of("=,"));
      if (contains(type, "Tensor")) {
        const bool absent = contains(type, "?") && !tensors.count(argument);
        values.push_back(absent ? EValue() : EValue(*tensors.at(argument)));
      } else if (contains(type, "[")) {
        values.emplace_back(&boxed.emplace_back(lists.at(argument)).list);
      } else {
        values.push_back(scalars.at(argument));
      }
      stack.push_back(&values.back());
    }
    const Result<OpFunction> function = get_op_function_from_registry(("cadence::" + name).c_str());
    CHECK_MSG(function.ok(), "%s is not registered", name.c_str());
    KernelRuntimeContext context;
    (*function)(context, {stack.data(), stack.size()});
    return context.failure_state();
  }

  // Gives a tensor other sizes or another type over the same memory.
  void reshape(const char* name, const std::vector<int64_t>& sizes, ScalarType type) {
    tensors[name] = tensor(sizes, tensors.at(name)->const_data_ptr(), type);
  }

 private:
  struct List {
    explicit List(const std::vector<int64_t>& numbers) : list(pointers, storage, numbers.size()) {
      std::copy(numbers.begin(), numbers.end(), items);
    }
    EValue items[3];
    EValue* pointers[3] = {items, items + 1, items + 2};
    int64_t storage[3];
    BoxedEvalueList<int64_t> list;
  };
};

Call describe(const conv_case& c, bool conv1d) {
  const sparq_layer& layer = c.layer;
  const sparq_conv_shape& s = c.shape;
  const auto axes = [conv1d](int64_t height, int64_t width) {
    return conv1d ? std::vector{width} : std::vector{height, width};
  };
  const auto image = [&](int64_t outer, int64_t channels, int64_t height, int64_t width) {
    std::vector<int64_t> sizes = axes(height, width);
    sizes.insert(s.layout == SPARQ_NCHW ? sizes.begin() : sizes.end(), channels);
    sizes.insert(sizes.begin(), outer);
    return sizes;
  };
  const bool taps_first = s.layout == SPARQ_NHWC_DEPTHWISE, is_float = layer.input_type == SPARQ_F32;
  std::vector<int64_t> weight_sizes =
      image(s.out_channels, taps_first ? s.out_channels : s.in_channels / s.groups, s.kernel[0], s.kernel[1]);
  if (taps_first) weight_sizes.erase(weight_sizes.begin());
  const ScalarType type = is_float                       ? ScalarType::Float
                          : layer.input_type == SPARQ_U8 ? ScalarType::Byte
                                                         : ScalarType::Char;
  const TensorPtr unread = tensor({1}, nullptr, ScalarType::Int);
  return {{{"input", tensor(image(c.batch, s.in_channels, c.height, c.width), c.input, type)},
           {"weight", tensor(weight_sizes, layer.weights, type)},
           {"bias", tensor({s.out_channels}, layer.bias, is_float ? type : ScalarType::Int)},
           {"weight_zero_point", tensor({1}, layer.weight_zero_points, ScalarType::Int)},
           {"bias_scale", tensor({static_cast<int64_t>(layer.scale_count)}, layer.scales, ScalarType::Float)},
           {"out_multiplier", unread},
           {"out_shift", unread},
           {"out", tensor(image(c.batch, s.out_channels, c.out_height, c.out_width), c.output, type)}},
          {{"stride", axes(s.stride[0], s.stride[1])},
           {"padding", axes(s.padding[0], s.padding[1])},
           {"dilation", axes(s.dilation[0], s.dilation[1])}},
          {{"groups", s.groups},
           {"input_zero_point", int64_t{layer.input_zero_point}},
           {"weight_zero_point", int64_t{*layer.weight_zero_points}},
           {"bias_scale", double{*layer.scales}},
           {"out_scale", double{layer.output_scale}},
           {"out_zero_point", int64_t{layer.output_zero_point}},
           {"out_multiplier", int64_t{0}},
           {"out_shift", int64_t{0}},
           {"channel_last", s.layout != SPARQ_NCHW}}};
}

bool serves(const std::string& name, const std::string& schema, const conv_case& c, bool conv1d) {
  const bool nchw = c.shape.layout == SPARQ_NCHW, old = contains(schema, "channel_last");
  if (c.layer.input_type == SPARQ_F32) return nchw && name == (conv1d ? "conv1d.out" : "conv2d.out");
  if (!contains(name, "quantized") || old != (c.layer.rounding == SPARQ_ROUND_AWAY)) return false;
  if (c.layer.scale_count > 1 && !contains(schema, "Tensor bias_scale")) return false;
  if (contains(name, "conv1d") && !conv1d) return false;
  return old || nchw == (contains(name, "nchw") || contains(name, "ncl"));
}

void vectors_pass_through_every_operator() {
  std::map<std::string, int> calls;
  tsv row;
  for (tsv_open(&row, "executorch-conv.tsv"); tsv_next(&row);) {
    conv_case c;
    if (!conv_case_draw(&c, &row)) continue;
    const bool conv1d = tsv_int(&row, "rank") == 3;
    const Call call = describe(c, conv1d);
    for (const auto& [name, schema] : schemas) {
      if (!serves(name, schema, c, conv1d)) continue;
      CHECK_MSG(call.run(name) == Error::Ok, "line %d, %s: %s", row.line, name.c_str(), sparq_last_error());
      conv_case_check(&c, &row);
      ++calls[name];
    }
    conv_case_free(&c);
  }
  for (const auto& entry : schemas) CHECK_MSG(calls[entry.first] > 0, "no vector reached %s", entry.first.c_str());
  printf("%zu operators\n", schemas.size());
}

const char* const kOld = "quantized_conv.out";
const char* const kNew = "quantized_conv2d_nchw.out";
const int32_t kZeroPoints[] = {1, 2, 3};
const float kOnes[] = {1, 1, 1};
uint8_t output[16];

// Conv1d of the signal 1 2 3 4 with the filters (1, 10) and (2, 2), biases 100 and 0, all scales 1, no zero points.
Call small_call() {
  static uint8_t input[] = {1, 2, 3, 4}, weights[] = {1, 10, 2, 2};
  static const int32_t bias[] = {100, 0}, zero = 0;
  conv_case c{{}, {0, SPARQ_NCHW, 1, 2, 1, {1, 2}, {1, 1}, {1, 1}, {}}, 1, 1, 4, 1, 3, input, output};
  c.layer.input_type = SPARQ_U8;
  c.layer.weights = weights;
  c.layer.bias = bias;
  c.layer.weight_zero_points = &zero;
  c.layer.scales = kOnes;
  c.layer.output_scale = c.layer.scale_count = 1;
  return describe(c, true);
}

bool gives(const Call& call, const char* name, const std::vector<uint8_t>& expected) {
  memset(output, UNWRITTEN, sizeof output);
  return call.run(name) == Error::Ok && std::equal(expected.begin(), expected.end(), output) &&
         is_unwritten(output + expected.size(), sizeof output - expected.size());
}

// The statement changes `call`, a small_call.
#define GIVES(name, statement, ...)          \
  do {                                       \
    Call call = small_call();                \
    statement;                               \
    CHECK(gives(call, name, {__VA_ARGS__})); \
  } while (0)
#define REFUSED(name, words, ...)                                                  \
  do {                                                                             \
    Call call = small_call();                                                      \
    __VA_ARGS__;                                                                   \
    CHECK_REFUSED(words, output, CHECK(call.run(name) == Error::InvalidArgument)); \
  } while (0)

void set_list(Call& call, const char* name, int64_t first, int64_t second) { call.lists[name] = {first, second}; }
void set_length(Call& call, int64_t length) { call.reshape("out", {1, 2, length}, ScalarType::Byte); }
void set_zero_points(Call& call, int64_t count) {
  call.tensors["weight_zero_point"] = tensor({count}, kZeroPoints, ScalarType::Int);
}

void odd_inputs_follow_the_contract() {
  for (const char* name : {kOld, kNew}) {
    GIVES(name, , 121, 132, 143, 6, 10, 14);
    GIVES(name, call.scalars["input_zero_point"] = int64_t{257}, 110, 121, 132, 2, 6, 10);
    GIVES(name, call.scalars["out_zero_point"] = int64_t{-255}, 122, 133, 144, 7, 11, 15);
    GIVES(name, set_list(call, "padding", 1, 0), 121, 132, 143, 6, 10, 14);
    GIVES(name, set_length(call, 5), 121, 132, 143, 104, 100, 6, 10, 14, 8, 0);
    GIVES(name, set_length(call, 1), 121, 6);
    GIVES(name, set_length(call, 0), );
    GIVES(name, set_list(call, "padding", 0, -1); set_length(call, 1), 132, 10);
    GIVES(name, set_list(call, "padding", 0, 1); set_length(call, 5), 110, 121, 132, 143, 104, 2, 6, 10, 14, 8);
    GIVES(name, set_list(call, "stride", 1, 65537); set_length(call, 2), 121, 100, 6, 0);
    // No input channels leave the bias. Over a scale of 0, 100 saturates and 0 is NaN, which gives 0.
    GIVES(name, call.reshape("input", {1, 0, 4}, ScalarType::Byte); call.reshape("weight", {2, 0, 2}, ScalarType::Byte);
          call.scalars["out_scale"] = 0.0; call.scalars["out_zero_point"] = int64_t{9}, 255, 255, 255, 0, 0, 0);
  }
  GIVES(kNew, call.tensors.erase("weight_zero_point"), 121, 132, 143, 6, 10, 14);
  GIVES(kNew, set_zero_points(call, 2), 118, 127, 136, 0, 0, 0);
  GIVES(kOld, set_zero_points(call, 2), 118, 127, 136, 3, 5, 7);
}

void float_conv1d_reads_the_first_element() {
  const float input[] = {1, 2, 3};
  float out[2];
  Call call = small_call();
  call.tensors = {{"input", tensor({1, 1, 3}, input, ScalarType::Float)},
                  {"weight", tensor({1, 1, 1}, kOnes, ScalarType::Float)},
                  {"bias", tensor({1}, kOnes, ScalarType::Float)},
                  {"out", tensor({1, 1, 2}, out, ScalarType::Float)}};
  set_list(call, "stride", 2, 1);
  CHECK(call.run("conv1d.out") == Error::Ok && out[0] == 2 && out[1] == 4);
}

// The filters of small_call on 16-bit signals. With one input channel, only the output's order differs in NHWC.
void sixteen_bit_activations_are_exact() {
  const int16_t input[] = {1000, -2000, 3000, 30000}, wide[] = {1, 10, 2, 2};
  const int8_t narrow[] = {1, 10, 2, 2};
  const std::vector<int16_t> plain = {-18900, 28100, 32767, -2000, 2000, 32767};
  for (const auto& [name, schema] : schemas) {
    if (!contains(name, "quantized")) continue;
    const bool last = contains(name, "nhwc") || contains(name, "nlc");
    const auto sizes = [last](int64_t outer, int64_t channels, int64_t width) {
      return last ? std::vector{outer, width, channels} : std::vector{outer, channels, width};
    };
    int16_t out[6];
    Call call = small_call();
    const auto gives_shorts = [&, &name = name](const std::vector<int16_t>& expected) {
      bool same = call.run(name) == Error::Ok;
      for (int i = 0; i < 6; ++i) same &= out[last ? i % 3 * 2 + i / 3 : i] == expected[i];
      return same;
    };
    call.tensors["input"] = tensor(sizes(1, 1, 4), input, ScalarType::Short);
    call.tensors["out"] = tensor(sizes(1, 2, 3), out, ScalarType::Short);
    call.tensors["weight"] = tensor(sizes(2, 1, 2), wide, ScalarType::Short);
    CHECK_MSG(gives_shorts(plain), "%s with Short weights: %s", name.c_str(), sparq_last_error());
    // Each zero point wraps to its type: these are 0, 1000 and -1.
    const int32_t wraps_to_zero = 256;
    call.tensors["weight"] = tensor(sizes(2, 1, 2), narrow, ScalarType::Char);
    call.tensors["weight_zero_point"] = tensor({1}, &wraps_to_zero, ScalarType::Int);
    call.scalars["weight_zero_point"] = int64_t{wraps_to_zero};
    call.scalars["input_zero_point"] = int64_t{66536};
    call.scalars["out_zero_point"] = int64_t{65535};
    CHECK_MSG(gives_shorts({-29901, 17099, 32767, -6001, -2001, 32767}), "%s with Char weights", name.c_str());
  }
}

void bad_arguments_are_refused() {
  const ScalarType u8 = ScalarType::Byte;
  for (const char* name : {kOld, kNew}) {
    REFUSED(name, "groups = 0", call.scalars["groups"] = int64_t{0});
    REFUSED(name, "groups = 2", call.scalars["groups"] = int64_t{2});
    REFUSED(name, "out_channels = 2", call.reshape("input", {1, 4, 1}, u8); call.scalars["groups"] = int64_t{4});
    REFUSED(name, "stride", set_list(call, "stride", 1, 0));
    REFUSED(name, "dilation", set_list(call, "dilation", 1, 0));
    REFUSED(name, "padding = 9223372036854775807", set_list(call, "padding", 0, INT64_MAX));
    REFUSED(name, "stride.size() = 0", call.lists["stride"].clear());
    REFUSED(name, "input.dim() = 2", call.reshape("input", {1, 4}, u8));
    REFUSED(name, "weight.dim() = 2", call.reshape("weight", {2, 2}, u8));
    REFUSED(name, "out.dim() = 4", call.reshape("out", {1, 2, 1, 3}, u8));
    REFUSED(name, "out's batch = 2", call.reshape("out", {2, 2, 3}, u8));
    REFUSED(name, "out's channels = 1", call.reshape("out", {1, 1, 3}, u8));
    REFUSED(name, "bias.numel() = 1", call.reshape("bias", {1}, ScalarType::Int));
    REFUSED(name, "scale_count = 3", call.reshape("bias_scale", {3}, ScalarType::Float));
    REFUSED(name, "weight_zero_point.numel() = 0", set_zero_points(call, 0));
    REFUSED(name, "input has dtype Char", call.reshape("input", {1, 1, 4}, ScalarType::Char));
    REFUSED(name, "weight has dtype Char", call.reshape("weight", {2, 1, 2}, ScalarType::Char));
    REFUSED(name, "bias has dtype Float", call.reshape("bias", {2}, ScalarType::Float));
    REFUSED(name, "bias_scale has dtype Int", call.reshape("bias_scale", {1}, ScalarType::Int));
    REFUSED(name, "weight_zero_point has dtype Byte", call.reshape("weight_zero_point", {1}, u8));
    REFUSED(name, "out has dtype Int", call.reshape("out", {1, 2, 1}, ScalarType::Int));
    REFUSED(name, "input has dtype Byte", call.reshape("out", {1, 2, 3}, ScalarType::Short));
    REFUSED(name, "out has dtype UInt16", call.reshape("out", {1, 2, 3}, ScalarType::UInt16));
    REFUSED(name, "weight has dtype Byte", call.reshape("out", {1, 2, 1}, ScalarType::Short);
            call.reshape("input", {1, 1, 2}, ScalarType::Short));
    for (const std::string argument : {"input", "weight", "bias", "weight_zero_point", "bias_scale", "out"}) {
      const std::string words = argument + " has null data";
      REFUSED(name, words.c_str(), call.tensors.at(argument)->unsafeGetTensorImpl()->set_data(nullptr));
    }
  }
  REFUSED(kNew, "weight_zero_point_count = 3", set_zero_points(call, 3));
  REFUSED("conv1d.out", "out has dtype Byte", );
}

void count_and_run(void* calls, int64_t count, sparq_task task, void* task_data) {
  ++*static_cast<int*>(calls);
  for (int64_t i = 0; i < count; ++i) task(task_data, i);
}

}  // namespace

int main() {
  runtime_init();
  for (std::string name, arguments; getline(std::cin, name, '(') && getline(std::cin, arguments);) {
    schemas[name] = arguments.substr(0, arguments.rfind(") ->"));
  }
  odd_inputs_follow_the_contract();
  float_conv1d_reads_the_first_element();
  sixteen_bit_activations_are_exact();
  bad_arguments_are_refused();

  int parallel_calls = 0;
  sparq_context* context;
  CHECK(sparq_context_create_with_pool(2, count_and_run, &parallel_calls, &context) == SPARQ_OK);
  sparq::executorch_context = context;
  vectors_pass_through_every_operator();
  CHECK(parallel_calls > 0);
  sparq_context_destroy(sparq::executorch_context.exchange(nullptr));
}
