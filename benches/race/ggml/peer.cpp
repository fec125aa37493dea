#include "peer.h"

#include <ggml-alloc.h>
#include <ggml-backend.h>
#include <ggml-cpp.h>
#include <ggml-cpu.h>
#include <strings.h>

#include <cmath>
#include <map>
#include <memory>
#include <stdexcept>
#include <vector>

namespace {

// Null if this build has none.
ggml_backend_buffer_type_t repacking_buffer_type() {
    const ggml_backend_reg_t cpu = ggml_backend_cpu_reg();
    const auto extras = reinterpret_cast<ggml_backend_dev_get_extra_bufts_t>(
        ggml_backend_reg_get_proc_address(cpu, "ggml_backend_dev_get_extra_bufts"));
    for (auto* type = extras(ggml_backend_reg_dev_get(cpu, 0)); type && *type; type++)
        if (ggml_backend_buft_name(*type) == std::string("CPU_REPACK")) return *type;
    return nullptr;
}

ggml_type find_type(const std::string& name) {
    for (int type = 0; type < GGML_TYPE_COUNT; type++) {
        const char* own = ggml_type_name(ggml_type(type));
        if (own && !strcasecmp(own, name.c_str())) return ggml_type(type);
    }
    throw std::runtime_error("ggml has no type " + name);
}

// The plan, its scratch and the thread pool are made ahead, so a call only computes.
struct Prepared {
    ggml_context_ptr context{
        ggml_init({GGML_DEFAULT_GRAPH_SIZE * ggml_tensor_overhead() + ggml_graph_overhead(), nullptr, true})};
    ggml_backend_buffer_ptr weights;
    std::shared_ptr<ggml_threadpool> pool;
    std::vector<uint8_t> scratch;
    std::vector<float> logits;  // and after them the sums, of attention by products
    ggml_cgraph* graph = ggml_new_graph(context.get());
    ggml_cplan plan;
};

std::function<void()> plan_call(const std::shared_ptr<Prepared>& prepared) {
    ggml_threadpool_params one_thread = ggml_threadpool_params_default(1);
    prepared->pool.reset(ggml_threadpool_new(&one_thread), ggml_threadpool_free);
    prepared->plan = ggml_graph_plan(prepared->graph, 1, prepared->pool.get());
    constexpr size_t line = 64;
    prepared->scratch.resize(prepared->plan.work_size + line);
    prepared->plan.work_data = prepared->scratch.data() + -uintptr_t(prepared->scratch.data()) % line;
    return [prepared] { ggml_graph_compute(prepared->graph, &prepared->plan); };
}

}  // namespace

const char* ggml_peer_version() { return ggml_version(); }

void ggml_peer_prepare(const GgmlProduct& product, std::function<void()>& call) {
    ggml_log_set([](ggml_log_level, const char*, void*) {}, nullptr);
    ggml_cpu_init();
    const auto buffer_type = product.repacked ? repacking_buffer_type() : ggml_backend_cpu_buffer_type();
    if (!buffer_type) return;

    const auto prepared = std::make_shared<Prepared>();
    ggml_context* context = prepared->context.get();
    ggml_tensor* weights = ggml_new_tensor_2d(context, find_type(product.type), product.k, product.n);
    prepared->weights.reset(ggml_backend_alloc_ctx_tensors_from_buft(context, buffer_type));
    if (product.repacked && !weights->extra) return;
    ggml_backend_tensor_set(weights, product.weights, 0, ggml_nbytes(weights));

    ggml_tensor* input = ggml_new_tensor_2d(context, GGML_TYPE_F32, product.k, product.m);
    ggml_tensor* output = ggml_mul_mat(context, weights, input);
    input->data = product.input;
    output->data = product.output;
    ggml_build_forward_expand(prepared->graph, output);
    call = plan_call(prepared);
}

void ggml_peer_prepare_attention(const GgmlAttention& problem, std::function<void()>& call) {
    static const std::map<std::string, ggml_type> types{
        {"f32", GGML_TYPE_F32}, {"f16", GGML_TYPE_F16}, {"q8_0", GGML_TYPE_Q8_0}};
    ggml_cpu_init();
    const auto prepared = std::make_shared<Prepared>();
    ggml_context* context = prepared->context.get();
    const auto tensor = [&](ggml_type type, void* data, int64_t layer, int64_t inner, int64_t middle, int64_t outer) {
        ggml_tensor* made = ggml_new_tensor_3d(context, type, inner, middle, outer);
        made->data = static_cast<char*>(data) + layer * ggml_nbytes(made);
        return made;
    };
    const auto by_head = [&](ggml_tensor* it) { return ggml_permute(context, it, 0, 2, 1, 3); };
    const ggml_type type = types.at(problem.type);
    const int64_t size = problem.head_size, heads = problem.heads, key_heads = problem.key_heads;
    const int64_t query_count = problem.query_count, key_count = problem.key_count;
    const float scale = 1 / std::sqrt(float(size));
    ggml_tensor* queries = by_head(tensor(GGML_TYPE_F32, problem.queries, 0, size, heads, query_count));
    ggml_tensor* mask = problem.mask ? tensor(GGML_TYPE_F16, problem.mask, 0, key_count, query_count, 1) : nullptr;
    if (problem.has_transposed_values) prepared->logits.resize(heads * query_count * (key_count + size));

    for (int64_t layer = 0; layer < problem.layers; layer++) {
        ggml_tensor *keys = by_head(tensor(type, problem.keys, layer, size, key_heads, key_count)), *output;
        if (problem.has_transposed_values) {
            ggml_tensor* logits = ggml_mul_mat(context, keys, queries);
            ggml_tensor* weights = ggml_soft_max_ext(context, logits, mask, scale, 0);
            ggml_tensor* sums =
                ggml_mul_mat(context, tensor(type, problem.values, layer, key_count, size, key_heads), weights);
            logits->data = weights->data = prepared->logits.data();
            sums->data = prepared->logits.data() + ggml_nelements(logits);
            output = ggml_cont(context, by_head(sums));
        } else {
            ggml_tensor* values = by_head(tensor(type, problem.values, layer, size, key_heads, key_count));
            output = ggml_flash_attn_ext(context, queries, keys, values, mask, scale, 0, 0);
        }
        output->data = problem.output;
        ggml_build_forward_expand(prepared->graph, output);
    }
    call = plan_call(prepared);
}
