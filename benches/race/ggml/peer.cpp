#include "peer.h"

#include <ggml-alloc.h>
#include <ggml-backend.h>
#include <ggml-cpp.h>
#include <ggml-cpu.h>

#include <map>
#include <memory>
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

// The plan, its scratch and the thread pool are made ahead, so a call only quantizes and multiplies.
struct Prepared {
    ggml_context_ptr context{ggml_init({8 * ggml_tensor_overhead() + ggml_graph_overhead(), nullptr, true})};
    ggml_backend_buffer_ptr weights;
    std::shared_ptr<ggml_threadpool> pool;
    std::vector<uint8_t> scratch;
    ggml_cgraph* graph;
    ggml_cplan plan;
};

}  // namespace

const char* ggml_peer_version() { return ggml_version(); }

void ggml_peer_prepare(const GgmlProduct& product, std::function<void()>& call) {
    static const std::map<std::string, ggml_type> types{
        {"q4_0", GGML_TYPE_Q4_0}, {"q8_0", GGML_TYPE_Q8_0}, {"q4_k", GGML_TYPE_Q4_K}};
    ggml_log_set([](ggml_log_level, const char*, void*) {}, nullptr);
    ggml_cpu_init();
    const auto buffer_type = product.repacked ? repacking_buffer_type() : ggml_backend_cpu_buffer_type();
    if (!buffer_type) return;

    const auto prepared = std::make_shared<Prepared>();
    ggml_context* context = prepared->context.get();
    ggml_tensor* weights = ggml_new_tensor_2d(context, types.at(product.type), product.k, product.n);
    prepared->weights.reset(ggml_backend_alloc_ctx_tensors_from_buft(context, buffer_type));
    if (product.repacked && !weights->extra) return;
    ggml_backend_tensor_set(weights, product.weights, 0, ggml_nbytes(weights));

    ggml_tensor* input = ggml_new_tensor_2d(context, GGML_TYPE_F32, product.k, product.m);
    ggml_tensor* output = ggml_mul_mat(context, weights, input);
    input->data = product.input;
    output->data = product.output;
    prepared->graph = ggml_new_graph(context);
    ggml_build_forward_expand(prepared->graph, output);

    ggml_threadpool_params one_thread = ggml_threadpool_params_default(1);
    prepared->pool.reset(ggml_threadpool_new(&one_thread), ggml_threadpool_free);
    prepared->plan = ggml_graph_plan(prepared->graph, 1, prepared->pool.get());
    constexpr size_t line = 64;
    prepared->scratch.resize(prepared->plan.work_size + line);
    prepared->plan.work_data = prepared->scratch.data() + -uintptr_t(prepared->scratch.data()) % line;
    call = [prepared] { ggml_graph_compute(prepared->graph, &prepared->plan); };
}
