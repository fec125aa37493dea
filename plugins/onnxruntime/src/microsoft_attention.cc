#include "microsoft_attention.h"

#include <cmath>
#include <functional>
#include <limits>

namespace sparq_ep {
namespace {

// An additive mask of [batch, 1, 1 or queries, keys], from an integer mask in any of the runtime's forms.
View additive_mask(const Tensor& mask, int64_t batch, int64_t queries, int64_t keys, float value) {
  const auto* integers = static_cast<const int32_t*>(mask.data);
  const Shape& shape = mask.shape;
  if (shape == Shape{batch, keys} || shape == Shape{batch, queries, keys}) {
    const Buffer result({batch, 1, shape.size() == 3 ? queries : 1, keys});
    std::transform(integers, integers + mask.count, result.writable,
                   [=](int32_t keep) { return keep > 0 ? 0 : value; });
    return result;
  }
  // One value for all keys changes nothing.
  if (shape == Shape{batch, 1} || shape == Shape{1, 1}) return {};

  // A list has each item's end, and then perhaps each item's start.
  const bool has_starts = shape == Shape{2 * batch};
  check_shape(has_starts || shape == Shape{batch} || shape == Shape{3 * batch + 2}, "mask", shape,
              "does not fit the keys");
  const Buffer result({batch, 1, 1, keys});
  for (int64_t item = 0; item < batch; item++) {
    const int64_t start = has_starts ? integers[batch + item] : 0, end = integers[item];
    for (int64_t key = 0; key < keys; key++) result.writable[item * keys + key] = key >= start && key < end ? 0 : value;
  }
  return result;
}

class MultiHeadAttention : public Kernel {
 public:
  MultiHeadAttention(const Node& node, Entry& entry)
      : Kernel(node.name), attention_(node), ports_(node), entry_(entry) {}

 private:
  enum Input { kQuery, kKey, kValue, kProjectionBias, kMask, kBias, kPastKey, kPastValue };

  void connect(const Connector& connector) override { ports_.connect(connector); }

  void run(const Call& call) const override {
    const View bias = ports_.view(call, kProjectionBias);
    std::array<View, 3> qkv;
    int64_t first = 0;
    for (const Input input : {kQuery, kKey, kValue}) {
      View& view = qkv[input] = ports_.view(call, input);
      // Keys and values whose heads are already apart have their bias.
      if (input != kQuery && view.shape.size() == 4) continue;
      const char* name = input == kQuery ? "query" : input == kKey ? "key" : "value";
      if (bias && view.shape.size() == 3) {
        const int64_t width = view.shape[2];
        check_shape(bias.shape.size() == 1 && first + width <= bias.shape[0], "bias", bias.shape, "is too short");
        view = map(view, sliced(bias, 0, first, width), "bias", std::plus<float>());
        first += width;
      }
      view = split_heads(std::move(view), attention_.heads, name);
    }

    const auto& [q, fresh_k, fresh_v] = qkv;
    const Timer timer(entry_, q.shape[2]);
    const View k = with_cache(call, ports_.view(call, kPastKey), fresh_k, ports_.output(1));
    const View v = with_cache(call, ports_.view(call, kPastValue), fresh_v, ports_.output(2));
    attention_.run(call, q, k, v, k.shape[2] - fresh_k.shape[2], ports_.tensor(call, kMask), ports_.view(call, kBias),
                   ports_.output(0));
  }

  MicrosoftAttention attention_;
  NodePorts ports_;
  Entry& entry_;
};

}  // namespace

MicrosoftAttention::MicrosoftAttention(const Node& node)
    : heads(node.attribute<int64_t>("num_heads", 0)),
      scale(node.attribute("scale", 0.f)),
      mask_value(node.attribute("mask_filter_value", -10000.f)),
      is_causal(node.attribute<int64_t>("unidirectional", 0) == 1) {
  require(heads > 0, "the number of heads is not positive");
}

void MicrosoftAttention::run(const Call& call, const View& q, const View& k, const View& v, int64_t past,
                             const std::optional<Tensor>& key_mask, const View& bias, const Port& output) const {
  const int64_t queries = q.shape[2], keys = k.shape[2];
  auto args = sparq::sized<sparq_attention_args>();
  args.scale = scale;
  args.masked_row_value = NAN;
  View mask = key_mask ? additive_mask(*key_mask, q.shape[0], queries, keys, mask_value) : View();
  if (is_causal && queries > 1 && (mask || bias || keys > past + queries)) {
    // The runtime gives later keys the lowest float, so a query at a padded position may still see them. It hides
    // nothing from the last query.
    const auto is_later = scratch<bool>(queries * keys);
    for (int64_t query = 0; query < queries; query++) {
      for (int64_t key = 0; key < keys; key++) is_later[query * keys + key] = key > past + query && query + 1 < queries;
    }
    mask = fill_mask(mask, {is_later.get(), {queries, keys}}, true, std::numeric_limits<float>::lowest());
  } else if (is_causal && queries > 1) {
    args.causal = SPARQ_CAUSAL_FROM_START;
    args.causal_offset = past;
  }
  attend_and_join_heads(call, q, k, v, add_to_mask(mask, bias), output, args);
}

PackedAttention::PackedAttention(const Node& node, int64_t outputs)
    : attention_(node), widths_(node.attribute("qkv_hidden_sizes", Shape(3, outputs / 3))), ports_(node) {
  const auto fits_heads = [&](int64_t width) { return width > 0 && width <= outputs && width % attention_.heads == 0; };
  require(widths_.size() == 3 && std::all_of(widths_.begin(), widths_.end(), fits_heads) && widths_[0] == widths_[1] &&
              widths_[0] + widths_[1] + widths_[2] == outputs,
          "the attributes do not fit the weights");
  const bool is_quantized = node.op == "com.microsoft.QAttention";
  const Value* mask = node.input(is_quantized ? 5 : 3);
  const Value* past = node.input(is_quantized ? 8 : 4);
  const Value* bias = is_quantized ? nullptr : node.input(5);
  require(widths_[1] == widths_[2] || !(past || node.output(1)), "the keys and values of its cache differ in size");
  ports_.inputs.clear();
  for (const Value* input : {mask, past, bias}) {
    ports_.inputs.emplace_back(input);
    reads_constants_ |= input && input->is_constant;
  }
}

void PackedAttention::run(const Call& call, const View& packed) const {
  const View q = split_heads(sliced(packed, 2, 0, widths_[0]), attention_.heads, "query");
  std::array<View, 2> kv{split_heads(sliced(packed, 2, widths_[0], widths_[1]), attention_.heads, "key"),
                         split_heads(sliced(packed, 2, 2 * widths_[0], widths_[2]), attention_.heads, "value")};

  // The cache is one tensor, with the keys before the values.
  const View past = ports_.view(call, kPast);
  if (past || ports_.output(1)) {
    check_shape(!past || (past.shape.size() == 5 && past.shape[0] == 2), "cache", past.shape,
                "does not hold keys and values");
    const auto half = [&](int64_t index) {
      return past ? View(past.data + index * past.strides[0], {past.shape.begin() + 1, past.shape.end()}) : View();
    };
    const Shape shape = present_shape(half(0), kv[0]);
    const Buffer present(call, ports_.output(1), {2, shape[0], shape[1], shape[2], shape[3]});
    for (const int64_t index : {0, 1}) {
      float* to = present.writable + index * present.strides[0];
      concatenate(half(index), kv[index], to);
      kv[index] = View(to, shape);
      kv[index].storage = present.storage;
    }
  }
  attention_.run(call, q, kv[0], kv[1], kv[0].shape[2] - q.shape[2], ports_.tensor(call, kMask),
                 ports_.view(call, kBias), ports_.output(0));
}

std::unique_ptr<Kernel> make_multi_head_attention(const Node& node, Entry& entry) {
  require(node.input(1) && node.input(2), "its queries, keys and values are packed");
  require(!node.input(6) == !node.input(7), "it has only half of a cache");
  return std::make_unique<MultiHeadAttention>(node, entry);
}

}  // namespace sparq_ep
