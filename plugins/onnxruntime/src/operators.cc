#include "operators.h"

#include <map>
#include <set>

namespace sparq_ep {
namespace {

struct Operator {
  size_t inputs;
  // A match reads these attributes, or they have no effect on the types that it takes.
  std::set<std::string> attributes = {};
  // These integer attributes must have one of the listed values, which are those that change nothing.
  std::map<std::string, std::set<int64_t>> neutral = {};
  size_t outputs = 1;
};

const std::map<std::string, Operator>& known_operators() {
  static const std::set<std::string> geometry{"auto_pad", "dilations", "group", "kernel_shape", "pads", "strides"};
  static const std::set<int64_t> unset_or_f32{0, kF32};
  static const std::set<std::string> attention{"mask_filter_value", "num_heads", "scale", "unidirectional"};
  static const std::map<std::string, std::set<int64_t>> plain{{"do_rotary", {0}}, {"past_present_share_buffer", {0}}};
  static const std::map<std::string, Operator> operators{
      {"Add", {2}},
      {"Attention",
       {7,
        {"is_causal", "kv_num_heads", "q_num_heads", "qk_matmul_output_mode", "scale", "softcap"},
        {{"softmax_precision", unset_or_f32}, {"left_window_size", {-1}}, {"right_window_size", {-1}}},
        3}},
      {"Cast", {1, {"to", "saturate", "round_mode"}}},
      {"Clip", {3, {"min", "max"}}},
      {"Conv", {3, geometry}},
      {"DequantizeLinear", {3, {"axis", "block_size"}, {{"output_dtype", unset_or_f32}}}},
      {"Div", {2}},
      {"DynamicQuantizeLinear", {1, {}, {}, 3}},
      {"Erf", {1}},
      {"Gelu", {1, {"approximate"}}},
      {"Gemm", {3, {"alpha", "beta", "transA", "transB"}}},
      {"HardSigmoid", {1, {"alpha", "beta"}}},
      {"HardSwish", {1}},
      {"IsNaN", {1}},
      {"MatMul", {2}},
      {"MatMulInteger", {4}},
      {"Mul", {2}},
      {"QLinearConv", {9, geometry}},
      {"QLinearMatMul", {8}},
      {"QuantizeLinear", {3, {"axis", "output_dtype", "saturate"}, {{"block_size", {0}}, {"precision", unset_or_f32}}}},
      {"Relu", {1}},
      {"Sigmoid", {1}},
      {"Softmax", {1, {"axis"}}},
      {"Transpose", {1, {"perm"}}},
      {"Where", {3}},
      {"com.microsoft.Attention",
       {6,
        {"mask_filter_value", "num_heads", "qkv_hidden_sizes", "rotary_embedding_dim", "scale", "unidirectional"},
        plain,
        2}},
      {"com.microsoft.BiasGelu", {2}},
      {"com.microsoft.DequantizeLinear", {3, {"axis"}}},
      {"com.microsoft.FastGelu", {2}},
      {"com.microsoft.Gelu", {1}},
      {"com.microsoft.GroupQueryAttention",
       {12,
        {"do_rotary", "k_norm_epsilon", "k_quant_type", "kv_num_heads", "local_window_size", "num_heads",
         "q_norm_epsilon", "qk_norm_epsilon", "rotary_interleaved", "scale", "smooth_softmax", "softcap",
         "v_quant_type"},
        {{"causal", {1}}, {"kv_cache_bit_width", {0}}, {"qk_output", {0}}, {"sliding_window_cache", {0}}},
        3}},
      {"com.microsoft.MatMulNBits",
       {6, {"K", "N", "accuracy_level", "bits", "block_size"}, {{"weight_prepacked", {0}}}}},
      {"com.microsoft.MultiHeadAttention", {8, attention, {}, 3}},
      {"com.microsoft.QAttention", {9, attention, plain, 2}},
      {"com.microsoft.QuantizeLinear", {3, {"axis"}}},
  };
  return operators;
}

bool has_more_than(size_t count, const std::vector<Value*>& operands) {
  return operands.size() > count && std::any_of(operands.begin() + count, operands.end(), [](Value* v) { return v; });
}

}  // namespace

std::string find_unsupported(const Node& node) {
  const auto entry = known_operators().find(node.op);
  if (entry == known_operators().end()) return "the operator";
  const Operator& known = entry->second;
  if (has_more_than(known.inputs, node.inputs)) return "one of the inputs";
  if (has_more_than(known.outputs, node.outputs) || !node.output()) return "one of the outputs";
  for (const Ort::ConstOpAttr& attribute : node.handle.GetAttributes()) {
    const std::string name = attribute.GetName();
    const auto neutral = known.neutral.find(name);
    const bool is_neutral = neutral != known.neutral.end() && neutral->second.count(node.attribute<int64_t>(name, 0));
    if (!is_neutral && !known.attributes.count(name)) return "the attribute " + name;
  }
  return "";
}

}  // namespace sparq_ep
