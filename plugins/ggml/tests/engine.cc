// An engine on ggml alone. It runs each case in stock, then lets the plug-in join, and expects the same results with
// the weights in the plug-in's buffer type. Its argument is the plug-in's path, unless it is linked to sparq::ggml.

#include <ggml-alloc.h>
#include <ggml-cpp.h>
#include <sys/sysinfo.h>

#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <future>
#include <random>
#include <string>
#include <vector>

#include "sparq_buffers.h"

#ifdef LINKED
#include <sparq_ggml.h>
#endif

namespace {

using Floats = std::vector<float>;
using Bytes = std::vector<uint8_t>;

constexpr int64_t kIn = 256, kOut = 40, kMatrices = 4;

void expect(bool condition, const std::string& what) {
  if (condition) return;
  std::fprintf(stderr, "failed: %s\n", what.c_str());
  std::exit(1);
}

Bytes random_bytes(const ggml_tensor* tensor, unsigned seed) {
  std::minstd_rand random(seed + 1);
  Floats values(ggml_nelements(tensor));
  for (float& value : values) value = random() % 2001 / 1000.0f - 1;
  Bytes bytes(ggml_nbytes(tensor));
  ggml_quantize_chunk(tensor->type, values.data(), bytes.data(), 0, ggml_nrows(tensor), tensor->ne[0], nullptr);
  return bytes;
}

Bytes read(const ggml_tensor* tensor, size_t offset, size_t size) {
  Bytes bytes(size);
  ggml_backend_tensor_get(tensor, bytes.data(), offset, size);
  return bytes;
}

// Tensors with their buffers.
class Arena {
 public:
  ggml_context* context() const { return context_.get(); }

  template <typename Element>
  ggml_tensor* filled(ggml_tensor* tensor, const std::vector<Element>& values, ggml_backend_buffer_type_t place) {
    const size_t room = ggml_nbytes(tensor) + ggml_backend_buft_get_alignment(place);
    const ggml_backend_buffer_t buffer = buffers_.emplace_back(ggml_backend_buft_alloc_buffer(place, room)).get();
    ggml_backend_tensor_alloc(buffer, tensor, ggml_backend_buffer_get_base(buffer));
    ggml_backend_tensor_set(tensor, values.data(), 0, ggml_nbytes(tensor));
    return tensor;
  }

  ggml_tensor* random(ggml_type type, std::vector<int64_t> shape,
                      ggml_backend_buffer_type_t place = ggml_backend_cpu_buffer_type()) {
    ggml_tensor* tensor = ggml_new_tensor(context(), type, shape.size(), shape.data());
    return filled(tensor, random_bytes(tensor, buffers_.size()), place);
  }

  ggml_tensor* integers(int64_t columns, const std::vector<int32_t>& values) {
    ggml_tensor* tensor = ggml_new_tensor_2d(context(), GGML_TYPE_I32, columns, values.size() / columns);
    return filled(tensor, values, ggml_backend_cpu_buffer_type());
  }

  // It goes through the scheduler, as llama.cpp does.
  Floats compute(ggml_tensor* output, int threads) {
    const ggml_backend_ptr cpu(ggml_backend_init_by_type(GGML_BACKEND_DEVICE_TYPE_CPU, nullptr));
    ggml_backend_t backends[] = {cpu.get()};
    const ggml_backend_reg_t registration = ggml_backend_dev_backend_reg(ggml_backend_get_device(cpu.get()));
    void* set_threads = ggml_backend_reg_get_proc_address(registration, "ggml_backend_set_n_threads");
    reinterpret_cast<ggml_backend_set_n_threads_t>(set_threads)(cpu.get(), threads);

    ggml_cgraph* graph = ggml_new_graph_custom(context(), kNodes, false);
    ggml_build_forward_expand(graph, output);
    const ggml_backend_sched_ptr scheduler(ggml_backend_sched_new(backends, nullptr, 1, kNodes, false, false));
    expect(ggml_backend_sched_graph_compute(scheduler.get(), graph) == GGML_STATUS_SUCCESS, "computing");
    Floats values(ggml_nelements(output));
    ggml_backend_tensor_get(output, values.data(), 0, ggml_nbytes(output));
    return values;
  }

 private:
  static constexpr size_t kNodes = 64;
  ggml_context_ptr context_{ggml_init({1 << 20, nullptr, true})};
  std::vector<ggml_backend_buffer_ptr> buffers_;
};

// A case gets a weight of kMatrices matrices, and builds a graph on it.
struct Case {
  const char* name;
  std::function<ggml_tensor*(Arena&, ggml_context*, ggml_tensor* weight)> build;
};

ggml_tensor* product(Arena& arena, ggml_tensor* weight, int64_t rows = 5) {
  ggml_tensor* input = arena.random(GGML_TYPE_F32, {weight->ne[0], rows, weight->ne[2]});
  return ggml_mul_mat(arena.context(), weight, input);
}

ggml_tensor* experts(Arena& arena, ggml_tensor* weight, int64_t tokens, int64_t inputs_per_token) {
  // Expert 0 serves every token, and expert 3 none.
  std::vector<int32_t> ids;
  for (int token = 0; token < tokens; token++) ids.insert(ids.end(), {1 + (token % 3 == 0), 0});
  ggml_tensor* input = arena.random(GGML_TYPE_F32, {kIn, inputs_per_token, tokens});
  return ggml_mul_mat_id(arena.context(), weight, input, arena.integers(2, ids));
}

const Case kCases[] = {
    {"one row", [](Arena& a, auto, auto w) { return product(a, w, 1); }},
    {"many rows", [](Arena& a, auto, auto w) { return product(a, w, 41); }},
    {"broadcast weights",
     [](Arena& a, auto c, auto w) {
       return ggml_mul_mat(c, w, a.random(GGML_TYPE_F32, {kIn, 3, 2 * kMatrices, 2}));
     }},
    {"a permuted input",
     [](Arena& a, auto c, auto w) {
       return ggml_mul_mat(c, w, ggml_permute(c, a.random(GGML_TYPE_F32, {kIn, 2 * kMatrices, 3}), 0, 2, 1, 3));
     }},
    {"experts for one token", [](Arena& a, auto, auto w) { return experts(a, w, 1, 1); }},
    {"experts with their own inputs", [](Arena& a, auto, auto w) { return experts(a, w, 7, 2); }},
    {"experts for many tokens", [](Arena& a, auto, auto w) { return experts(a, w, 400, 1); }},
    {"a view of one matrix",
     [](Arena& a, auto c, auto w) { return product(a, ggml_view_2d(c, w, kIn, kOut, w->nb[1], 2 * w->nb[2])); }},
    {"a view of some rows, beside the whole",
     [](Arena& a, auto c, auto w) {
       return ggml_add(c, product(a, w), product(a, ggml_view_2d(c, w, kIn, kOut, w->nb[1], 3 * w->nb[1])));
     }},
    {"a reshaped weight",
     [](Arena& a, auto c, auto w) { return product(a, ggml_reshape_2d(c, w, 2 * kIn, kOut * kMatrices / 2)); }},
    {"rows looked up after a product",
     [](Arena& a, auto c, auto w) {
       a.compute(product(a, w), 1);
       ggml_tensor* rows = ggml_get_rows(c, w, a.integers(2, {0, 39, 5, 5, 17, 1, 2, 3}));
       return ggml_mul_mat(c, w, rows);
     }},
    {"a weight that a graph overwrites",
     [](Arena& a, auto c, auto w) {
       a.compute(product(a, w), 1);
       ggml_tensor* first = ggml_view_2d(c, w, kIn, kOut, w->nb[1], 0);
       return product(a, ggml_cpy(c, a.random(w->type, {kIn, kOut}), first));
     }},
    {"a weight set in pieces",
     [](Arena& a, auto, auto w) {
       a.compute(product(a, w), 1);
       const Bytes bytes = random_bytes(w, 77);
       ggml_backend_tensor_set(w, &bytes[1001], 1001, bytes.size() - 1001);
       ggml_backend_tensor_set(w, &bytes[0], 0, 1001);
       return product(a, w);
     }},
    {"a weight changed in part",
     [](Arena& a, auto, auto w) {
       ggml_backend_tensor_set(w, random_bytes(w, 77).data(), w->nb[2], 3 * w->nb[1]);
       ggml_backend_tensor_memset(w, 0, 0, w->nb[1]);
       return product(a, w);
     }},
};

std::vector<Floats> run_cases(ggml_type type, ggml_backend_buffer_type_t place, int threads) {
  std::vector<Floats> results;
  for (const Case& each : kCases) {
    Arena arena;
    ggml_tensor* weight = arena.random(type, {kIn, kOut, kMatrices}, place);
    results.push_back(arena.compute(each.build(arena, arena.context(), weight), threads));
  }
  return results;
}

Floats run_attention(int threads) {
  Arena arena;
  ggml_tensor* queries = arena.random(GGML_TYPE_F32, {64, 9, 4});
  ggml_tensor* keys = arena.random(GGML_TYPE_F16, {64, 300, 2});
  ggml_tensor* values = arena.random(GGML_TYPE_F16, {64, 300, 2});
  ggml_tensor* mask = arena.random(GGML_TYPE_F16, {300, 9});
  return arena.compute(ggml_flash_attn_ext(arena.context(), queries, keys, values, mask, 0.5f, 0, 0), threads);
}

// Both sides round the input to 8 bits, though not in the same blocks.
bool close(const Floats& actual, const Floats& expected) {
  double error = 0, size = 0;
  for (size_t i = 0; i < expected.size(); i++) {
    error += std::pow(actual[i] - expected[i], 2);
    size += std::pow(expected[i], 2);
  }
  return error < 1e-4 * size;
}

void test_bytes_come_back(ggml_type type) {
  Arena arena;
  ggml_tensor* weight = arena.random(type, {kIn, kOut, kMatrices}, sparq_buffer_type());
  ggml_tensor* copy = arena.random(type, {kIn, kOut, kMatrices}, sparq_buffer_type());
  // These include scales that are not finite.
  Bytes bytes(ggml_nbytes(weight));
  std::minstd_rand random;
  for (uint8_t& byte : bytes) byte = random() >> 8;

  ggml_backend_tensor_set(weight, bytes.data(), 0, bytes.size());
  ggml_backend_tensor_copy(weight, copy);
  expect(read(copy, 0, bytes.size()) == bytes, "reading all of a weight");
  expect(read(weight, 7, 999) == Bytes(&bytes[7], &bytes[1006]), "reading part of a weight");
  ggml_backend_buffer_clear(copy->buffer, 9);
  expect(read(copy, 0, bytes.size()) == Bytes(bytes.size(), 9), "clearing a buffer");
}

// The first product prepares a weight that came in pieces, and the first lookup restores it.
void test_graphs_at_once(ggml_type type) {
  Arena owner;
  ggml_tensor* weight = owner.random(type, {kIn, kOut}, sparq_buffer_type());
  const auto use = [weight](bool look_up) {
    Arena arena;
    if (look_up) return arena.compute(ggml_get_rows(arena.context(), weight, arena.integers(2, {3, 9})), 2);
    return arena.compute(product(arena, weight), 2);
  };
  const Floats expected = use(false);
  ggml_backend_tensor_set(weight, read(weight, 0, 1).data(), 0, 1);
  std::future<Floats> runs[4];
  for (int i = 0; i < 4; i++) runs[i] = std::async(std::launch::async, use, i == 1);
  for (int i = 0; i < 4; i++) expect(runs[i].get() == (i == 1 ? use(true) : expected), "graphs at once");
}

// The system would grant this much address space, and kill the process once the weights had filled it.
void test_a_second_model_that_cannot_fit() {
  constexpr size_t kFirstBytes = 64 << 20;
  const ggml_backend_buffer_ptr first(ggml_backend_buft_alloc_buffer(sparq_buffer_type(), kFirstBytes));
  ggml_backend_buffer_clear(first.get(), 1);
  struct sysinfo machine;
  expect(sysinfo(&machine) == 0, "reading the machine's memory");
  const size_t bytes = (machine.totalram + machine.totalswap) * machine.mem_unit - kFirstBytes / 2;
  expect(!ggml_backend_buft_alloc_buffer(sparq_buffer_type(), bytes), "refusing weights that cannot fit");
}

}  // namespace

int main([[maybe_unused]] int count, [[maybe_unused]] char** words) {
  ggml_backend_load_all();
  const ggml_type types[] = {GGML_TYPE_Q4_0, GGML_TYPE_Q8_0, GGML_TYPE_Q4_K, GGML_TYPE_Q6_K, GGML_TYPE_F16};
  std::vector<std::vector<Floats>> stock;
  for (const ggml_type type : types) stock.push_back(run_cases(type, ggml_backend_cpu_buffer_type(), 1));
  const Floats stock_attention = run_attention(1);
  expect(!sparq_buffer_type(), "stock has no buffer type of sparq's");

#ifdef LINKED
  expect(sparq_ggml_register() == SPARQ_OK && sparq_ggml_register() == SPARQ_OK, "registering twice");
#else
  expect(count == 2, "the plug-in's path is given");
  // Unloading must not take the code away from the CPU backend.
  if (const ggml_backend_reg_t plugin = ggml_backend_load(words[1])) ggml_backend_unload(plugin);
#endif
  if (!sparq_buffer_type()) {
    expect(run_cases(types[0], ggml_backend_cpu_buffer_type(), 1) == stock[0], "stock is unharmed");
    std::puts("stock");
    return 0;
  }

  for (size_t t = 0; t < stock.size(); t++) {
    for (const int threads : {1, 2, 7}) {
      const std::vector<Floats> results = run_cases(types[t], sparq_buffer_type(), threads);
      for (size_t i = 0; i < results.size(); i++) {
        expect(close(results[i], stock[t][i]), std::string(kCases[i].name) + " in " + ggml_type_name(types[t]));
      }
    }
    test_bytes_come_back(types[t]);
    test_graphs_at_once(types[t]);
  }
  for (const int threads : {1, 2, 7}) expect(close(run_attention(threads), stock_attention), "attention");
  test_a_second_model_that_cannot_fit();
  std::puts("sparq");
}
