// com.microsoft's GroupQueryAttention. Its cache is [batch, key heads, capacity, size], and its past and present may
// be the same memory.
#include <cstring>

#include "attention.h"

namespace sparq_ep {
namespace {

// Tables of [positions, pairs] that turn pairs of a head's first channels, by an angle for each position.
struct Rotary {
  View cosines, sines;
  // A pair's channels are neighbours. Otherwise they lie in two halves.
  bool is_interleaved;

  void turn(const float* from, float* to, int64_t size, int64_t position) const {
    const int64_t pairs = cosines.shape[1];
    const float* cos = cosines.data + position * pairs;
    const float* sin = sines.data + position * pairs;
    const auto turn_pairs = [&](int64_t step, int64_t gap) {
      for (int64_t i = 0; i < pairs; i++) to[i * step] = from[i * step] * cos[i] - from[i * step + gap] * sin[i];
      for (int64_t i = 0; i < pairs; i++) to[i * step + gap] = from[i * step + gap] * cos[i] + from[i * step] * sin[i];
    };
    if (is_interleaved) turn_pairs(2, 1);
    else turn_pairs(1, pairs);
    std::copy(from + 2 * pairs, from + size, to + 2 * pairs);
  }

  // Turns one item of [1, heads, tokens, size], whose tokens lie at `positions`.
  void turn_item(const View& from, const Strided<float>& to, const std::vector<int64_t>& positions) const {
    constexpr int64_t kTaskTokens = 32;
    const int64_t tokens = from.shape[2];
    parallel_for((tokens + kTaskTokens - 1) / kTaskTokens, [&](int64_t task) {
      for (int64_t token = task * kTaskTokens; token < std::min(tokens, (task + 1) * kTaskTokens); token++) {
        for (int64_t head = 0; head < from.shape[1]; head++) {
          turn(from.data + head * from.strides[1] + token * from.strides[2],
               to.data + head * to.strides[1] + token * to.strides[2], from.shape[3], positions[token]);
        }
      }
    });
  }
};

class GroupQueryAttention : public Kernel {
 public:
  GroupQueryAttention(const Node& node, Entry& entry)
      : Kernel(node.name),
        heads_(node.attribute<int64_t>("num_heads", 0)),
        key_heads_(node.attribute<int64_t>("kv_num_heads", 0)),
        window_(node.attribute<int64_t>("local_window_size", -1)),
        scale_(node.attribute("scale", 0.f)),
        soft_cap_(node.attribute("softcap", 0.f)),
        has_rotary_(node.attribute<int64_t>("do_rotary", 0) == 1),
        is_interleaved_(node.attribute<int64_t>("rotary_interleaved", 0) == 1),
        ports_(node),
        entry_(entry) {
    require(key_heads_ > 0 && heads_ > 0 && heads_ % key_heads_ == 0 && heads_ < 1 << 20,
            "the heads do not form groups");
    require((window_ == -1 || window_ > 0) && soft_cap_ >= 0, "its window or its soft cap is not positive");
    require(!node.input(kKey) == !node.input(kValue), "it has keys or values, but not both");
    require(!node.input(kPastKey) == !node.input(kPastValue), "it has only half of a cache");
    require(!has_rotary_ || (node.input(kCosines) && node.input(kSines)), "it has no tables for its rotation");
    for (const char* name : {"k_quant_type", "v_quant_type"}) {
      require(node.attribute<std::string>(name, "NONE") == "NONE", "its cache is quantized");
    }
    for (const Value* cache : {node.input(kPastKey), node.input(kPastValue), node.output(1), node.output(2)}) {
      require(!cache || cache->type == kF32, "its cache is not f32");
    }
    if (node.attribute<int64_t>("smooth_softmax", 0) == 1) zero_sinks_.resize(heads_);
  }

 private:
  enum Input {
    kQuery,
    kKey,
    kValue,
    kPastKey,
    kPastValue,
    kLastPositions,
    kTotalLength,
    kCosines,
    kSines,
    kPositions,
    kBias,
    kSinks
  };

  void connect(const Connector& connector) override { ports_.connect(connector); }

  std::array<View, 3> read_heads(const Call& call) const {
    const View query = ports_.view(call, kQuery), key = ports_.view(call, kKey);
    if (key) {
      return {split_heads(query, heads_, "query"), split_heads(key, key_heads_, "key"),
              split_heads(ports_.view(call, kValue), key_heads_, "value")};
    }
    const View all = split_heads(query, heads_ + 2 * key_heads_, "query");
    return {sliced(all, 1, 0, heads_), sliced(all, 1, heads_, key_heads_),
            sliced(all, 1, heads_ + key_heads_, key_heads_)};
  }

  // The number of keys that each item has after this run.
  std::vector<int64_t> read_lengths(const Call& call, int64_t batch) const {
    const Tensor last = ports_.tensor(call, kLastPositions).value();
    check_shape(static_cast<int64_t>(last.count) == batch, "seqlens_k", last.shape, "does not fit the batch");
    std::vector<int64_t> lengths(batch);
    for (int64_t item = 0; item < batch; item++) lengths[item] = int64_t{last.integer(item)} + 1;
    return lengths;
  }

  Rotary read_rotary(const Call& call, int64_t head_size) const {
    Rotary rotary{ports_.view(call, kCosines), ports_.view(call, kSines), is_interleaved_};
    const Shape& shape = rotary.cosines.shape;
    check_shape(shape.size() == 2 && 2 * shape[1] <= head_size, "cos_cache", shape, "does not fit the heads");
    check_shape(rotary.sines.shape == shape, "sin_cache", rotary.sines.shape, "is not that of cos_cache");
    return rotary;
  }

  // The positions of one item's tokens. For a first prompt, the runtime reads only the first of any given ones.
  std::vector<int64_t> read_positions(const Call& call, int64_t item, int64_t tokens, int64_t first, bool is_prompt,
                                      int64_t limit) const {
    const auto given = ports_.tensor(call, kPositions);
    if (given) {
      const bool fits = is_prompt ? given->count > 0 : static_cast<int64_t>(given->count) >= (item + 1) * tokens;
      check_shape(fits, "position_ids", given->shape, "does not fit the query");
    }
    std::vector<int64_t> positions(tokens);
    for (int64_t token = 0; token < tokens; token++) {
      const auto* ids = given ? static_cast<const int64_t*>(given->data) : nullptr;
      const int64_t start = !ids ? first : ids[is_prompt ? 0 : item * tokens + token];
      const int64_t step = ids && !is_prompt ? 0 : token;
      require(start >= 0 && start < limit - step, "a position lies outside cos_cache");
      positions[token] = start + step;
    }
    return positions;
  }

  // Gives one item of the present cache its `kept` past tokens, and zeros after the `fresh` ones that will follow.
  static void carry_over(const View& past, const Buffer& present, int64_t item, int64_t kept, int64_t fresh) {
    if (past.data == present.data) return;
    const int64_t capacity = present.shape[2], size = present.shape[3];
    parallel_for(present.shape[1], [&](int64_t head) {
      float* to = present.writable + item * present.strides[0] + head * present.strides[1];
      if (kept > 0) std::copy_n(past.data + item * past.strides[0] + head * past.strides[1], kept * size, to);
      std::fill(to + (kept + fresh) * size, to + capacity * size, 0.f);
    });
  }

  // Gives the padded queries of one item the window of its last token. `q` and `output` hold every item.
  void attend_from_padding(const Call& call, int64_t item, int64_t length, const View& q, const View& k, const View& v,
                           const View& bias, const Buffer& output, sparq_attention_args args) const {
    const int64_t seen = std::min(length, window_);
    const auto of_item = [&](const View& view) { return sliced(view, 0, item, 1); };
    const auto padded = [&](const View& view) { return sliced(of_item(view), 2, length, q.shape[2] - length); };
    const auto last_keys = [&](const View& view, size_t axis) { return sliced(view, axis, length - seen, seen); };
    args.key_lengths = nullptr;
    args.causal = SPARQ_CAUSAL_NONE;
    args.window = 0;
    const View y = padded(split_heads(output, heads_, "output"));
    attend(call, padded(q), last_keys(of_item(k), 2), last_keys(of_item(v), 2),
           bias ? last_keys(padded(bias), 3) : bias, {output.writable + (y.data - output.data), y.strides}, args);
  }

  void run(const Call& call) const override {
    const auto [q, k, v] = read_heads(call);
    const int64_t batch = q.shape[0], queries = q.shape[2], fresh = k.shape[2], size = q.shape[3];
    const Timer timer(entry_, queries);
    check_shape(k.shape == Shape{batch, key_heads_, fresh, size}, "key", k.shape, "does not fit the query");
    check_shape(v.shape == k.shape, "value", v.shape, "does not fit the key");
    const View past_k = ports_.view(call, kPastKey), past_v = ports_.view(call, kPastValue);
    const int64_t past_capacity = present_shape(past_k, k)[2] - fresh;
    check_shape(past_v.shape == past_k.shape, "past_value", past_v.shape, "is not that of past_key");
    const Tensor total = ports_.tensor(call, kTotalLength).value();
    check_shape(total.count == 1, "total_sequence_length", total.shape, "is not that of one number");
    require(total.integer(0) >= queries, "total_sequence_length is less than the number of queries");

    // A first prompt starts the cache, and may be padded on the right. Later tokens end at their item's length.
    const bool is_prompt = total.integer(0) == queries;
    const std::vector<int64_t> lengths = read_lengths(call, batch);
    const Shape shape{batch, key_heads_, std::max<int64_t>(total.integer(0), past_capacity), size};
    const Buffer present_k(call, ports_.output(1), shape), present_v(call, ports_.output(2), shape);
    const Buffer turned_q(has_rotary_ ? q.shape : Shape{0});
    for (int64_t item = 0; item < batch; item++) {
      const int64_t length = lengths[item], kept = (is_prompt ? queries : length) - fresh;
      require(length > 0 && length <= total.integer(0) && kept >= 0 && kept <= past_capacity,
              "seqlens_k does not fit the cache and total_sequence_length");
      carry_over(past_k, present_k, item, kept, fresh);
      carry_over(past_v, present_v, item, kept, fresh);
      const auto end_of = [&](const Buffer& cache) {
        return Strided<float>{cache.writable + item * cache.strides[0] + kept * size, cache.strides};
      };
      const View item_k = sliced(k, 0, item, 1), item_v = sliced(v, 0, item, 1);
      copy(item_v.shape, end_of(present_v), item_v.at_rank(4));
      if (!has_rotary_) {
        copy(item_k.shape, end_of(present_k), item_k.at_rank(4));
        continue;
      }
      const Rotary rotary = read_rotary(call, size);
      require(fresh <= queries, "there are more new keys than queries to give them positions");
      const int64_t first = is_prompt ? 0 : length - queries;
      const auto positions = read_positions(call, item, queries, first, is_prompt, rotary.cosines.shape[0]);
      rotary.turn_item(item_k, end_of(present_k), positions);
      rotary.turn_item(sliced(q, 0, item, 1), {turned_q.writable + item * turned_q.strides[0], turned_q.strides},
                       positions);
    }

    auto args = sparq::sized<sparq_attention_args>();
    args.scale = scale_;
    args.soft_cap = soft_cap_;
    args.key_lengths = lengths.data();
    args.causal = is_prompt ? SPARQ_CAUSAL_FROM_START : SPARQ_CAUSAL_FROM_END;
    args.window = std::max<int64_t>(window_, 0);
    const View sinks = ports_.view(call, kSinks);
    check_shape(!sinks || sinks.shape == Shape{heads_}, "head_sink", sinks.shape, "does not fit the heads");
    args.sinks = sinks ? sinks.data : zero_sinks_.empty() ? nullptr : zero_sinks_.data();
    const int64_t keys = batch == 0 ? 0 : *std::max_element(lengths.begin(), lengths.end());
    View bias = ports_.view(call, kBias);
    check_shape(!bias || bias.shape.size() == 4, "attention_bias", bias.shape, "does not have four axes");
    if (bias && bias.shape[3] > keys) bias = sliced(bias, 3, 0, keys);
    const View final_q = has_rotary_ ? turned_q : q;
    const Buffer output = attend_and_join_heads(call, final_q, sliced(present_k, 2, 0, keys),
                                                sliced(present_v, 2, 0, keys), bias, ports_.output(0), args);

    // With a soft cap or sinks the runtime uses another kernel, in which the window does not slide into the padding.
    if (!is_prompt || window_ < 0 || (soft_cap_ == 0 && !args.sinks)) return;
    for (int64_t item = 0; item < batch; item++) {
      attend_from_padding(call, item, lengths[item], final_q, present_k, present_v, bias, output, args);
    }
  }

  int64_t heads_, key_heads_, window_;
  float scale_, soft_cap_;
  bool has_rotary_, is_interleaved_;
  // `smooth_softmax` is a sink of 0 for each head.
  std::vector<float> zero_sinks_;
  NodePorts ports_;
  Entry& entry_;
};

}  // namespace

std::unique_ptr<Kernel> make_group_query_attention(const Node& node, Entry& entry) {
  return std::make_unique<GroupQueryAttention>(node, entry);
}

}  // namespace sparq_ep
