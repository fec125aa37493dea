// ONNX's own Attention, of opset 23 and later.
#include <cfloat>
#include <cmath>

#include "attention.h"

namespace sparq_ep {
namespace {

class OnnxAttention : public Kernel {
 public:
  OnnxAttention(const Node& node, Entry& entry)
      : Kernel(node.name),
        heads_(node.attribute<int64_t>("q_num_heads", 0)),
        key_heads_(node.attribute<int64_t>("kv_num_heads", 0)),
        scale_(node.attribute("scale", 0.f)),
        soft_cap_(node.attribute("softcap", 0.f)),
        is_causal_(node.attribute<int64_t>("is_causal", 0) == 1),
        ports_(node),
        entry_(entry) {
    require(node.attribute("scale", 1.f) > 0 && soft_cap_ >= 0, "its scale or its soft cap is not positive");
    require(!node.input(kPastKey) == !node.input(kPastValue), "it has only half of a cache");
    require(!node.input(kPastKey) || !node.input(kKeyLengths), "it has both a cache and key lengths");
    const Value* mask = node.input(kMask);
    require(!mask || mask->type == kF32 || mask->type == kBool, "the mask is neither f32 nor bool");
  }

 private:
  enum Input { kQuery, kKey, kValue, kMask, kPastKey, kPastValue, kKeyLengths };

  void connect(const Connector& connector) override { ports_.connect(connector); }

  View read_heads(const Call& call, Input input, int64_t heads, const char* name) const {
    const View view = ports_.view(call, input);
    return view.shape.size() == 4 ? view : split_heads(view, heads, name);
  }

  View read_mask(const Call& call) const {
    const auto mask = ports_.tensor(call, kMask);
    if (!mask) return {};
    if (mask->type == kBool) return fill_mask({}, ViewOf<bool>(*mask), false, -INFINITY);
    // The runtime takes the lowest float to mask a key too, and gives zeros for a row that has no other.
    const View addend(*mask);
    return map(addend, addend, "mask", [](float value, float) { return value <= -FLT_MAX ? -INFINITY : value; });
  }

  void run(const Call& call) const override {
    const View q = read_heads(call, kQuery, heads_, "query");
    const Timer timer(entry_, q.shape[2]);
    const View fresh_k = read_heads(call, kKey, key_heads_, "key");
    const View fresh_v = read_heads(call, kValue, key_heads_, "value");
    const View k = with_cache(call, ports_.view(call, kPastKey), fresh_k, ports_.output(1));
    const View v = with_cache(call, ports_.view(call, kPastValue), fresh_v, ports_.output(2));
    const View mask = read_mask(call);

    auto args = sparq::sized<sparq_attention_args>();
    args.scale = scale_;
    args.soft_cap = soft_cap_;
    const auto lengths = ports_.tensor(call, kKeyLengths);
    if (lengths) {
      check_shape(lengths->shape == Shape{q.shape[0]}, "key lengths", lengths->shape, "does not fit the batch");
      args.key_lengths = static_cast<const int64_t*>(lengths->data);
    }
    // The runtime lets a lone query that follows a cache see every key.
    const int64_t past = k.shape[2] - fresh_k.shape[2];
    if (is_causal_ && !(q.shape[2] == 1 && past > 0)) {
      args.causal = lengths ? SPARQ_CAUSAL_FROM_END : SPARQ_CAUSAL_FROM_START;
      args.causal_offset = past;
    }
    if (ports_.view(call, kQuery).shape.size() == 3) {
      attend_and_join_heads(call, q, k, v, mask, ports_.output(0), args);
      return;
    }
    const Buffer output(call, ports_.output(0), {q.shape[0], q.shape[1], q.shape[2], v.shape[3]});
    attend(call, q, k, v, mask, output.target(), args);
  }

  int64_t heads_, key_heads_;
  float scale_, soft_cap_;
  bool is_causal_;
  NodePorts ports_;
  Entry& entry_;
};

}  // namespace

std::unique_ptr<Kernel> make_onnx_attention(const Node& node, Entry& entry) {
  return std::make_unique<OnnxAttention>(node, entry);
}

}  // namespace sparq_ep
