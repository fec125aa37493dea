// Uses llama.cpp as its arguments say, and writes every logit or embedding as f32. It knows nothing of sparq.

#include <sys/resource.h>
#include <unistd.h>

#include <future>

#include "../compare/session.h"
#include "mocks.h"

namespace {

constexpr int kPrompt = 37;
constexpr int kSteps = 6;

llama_model_ptr load(const char* path, const Arguments& arguments) {
  llama_model_params params = llama_model_default_params();
  params.use_extra_bufts = arguments.number("repack", 1);
  params.load_mode = arguments.number("mmap", 1) ? LLAMA_LOAD_MODE_MMAP : LLAMA_LOAD_MODE_NONE;
  params.n_gpu_layers = arguments.number("gpu_layers", -1);
  return load_model(path, params);
}

// A prompt for each sequence, and then some steps of all of them together.
std::vector<float> evaluate(llama_model* model, const Arguments& arguments) {
  const int sequences = arguments.number("sequences", 1);
  const bool embeddings = arguments.has("embeddings");
  llama_context_params params = context_params(256 * sequences, arguments.number("threads", 2));
  params.n_seq_max = sequences;
  params.n_ubatch = arguments.number("batch", params.n_ubatch);
  params.kv_unified = arguments.has("unified");
  params.embeddings = embeddings;
  params.pooling_type = LLAMA_POOLING_TYPE_NONE;
  params.type_k = params.type_v = static_cast<ggml_type>(arguments.number("cache", GGML_TYPE_F16));
  if (!arguments.number("flash", 1)) params.flash_attn_type = LLAMA_FLASH_ATTN_TYPE_DISABLED;
  const llama_context_ptr context = make_context(model, params);

  if (arguments.has("lora")) {
    llama_adapter_lora* adapter = llama_adapter_lora_init(model, arguments.text("lora"));
    float scale = 1;
    require(adapter && llama_set_adapters_lora(context.get(), &adapter, 1, &scale) == 0, "cannot apply the adapter");
  }

  std::vector<float> results;
  const int width = embeddings ? llama_model_n_embd(model) : vocabulary_size(model);
  const auto decode = [&](int first, int count) {
    Batch batch;
    for (int sequence = 0; sequence < sequences; sequence++) {
      for (int i = first; i < first + count; i++)
        batch.add(arbitrary_token(model, 99 * sequence + i), i, sequence, true);
    }
    batch.decode(context.get());
    for (int i = 0; i < batch.size(); i++) {
      const float* row = (embeddings ? llama_get_embeddings_ith : llama_get_logits_ith)(context.get(), i);
      results.insert(results.end(), row, row + width);
    }
  };
  decode(0, kPrompt);
  for (int step = 0; step < kSteps && !embeddings; step++) decode(kPrompt + step, 1);
  return results;
}

// Leaves the process this much more address space than it has now.
void limit_address_space(size_t mebibytes) {
  size_t pages = 0;
  FILE* file = std::fopen("/proc/self/statm", "r");
  require(file && std::fscanf(file, "%zu", &pages) == 1, "cannot read the size of the process");
  std::fclose(file);
  const rlim_t bytes = pages * sysconf(_SC_PAGESIZE) + (mebibytes << 20);
  const rlimit limit = {bytes, bytes};
  require(setrlimit(RLIMIT_AS, &limit) == 0, "cannot limit the address space");
}

void run(const Arguments& arguments) {
  if (arguments.has("gpu")) add_mock_gpu(arguments.number("host_buffers", 1));
  if (arguments.has("spare_mib")) limit_address_space(arguments.number("spare_mib", 0));

  std::vector<llama_model_ptr> models;
  models.push_back(load(arguments.text("model"), arguments));
  if (arguments.has("gpu")) return;
  if (arguments.has("late_backend")) ggml_backend_load(arguments.text("late_backend"));
  if (arguments.has("second_model")) {
    // One that is freed must leave the others whole.
    load(arguments.text("second_model"), arguments);
    models.push_back(load(arguments.text("second_model"), arguments));
  }

  const int contexts = arguments.number("contexts", 1);
  const auto policy = contexts * models.size() > 1 ? std::launch::async : std::launch::deferred;
  std::vector<std::future<std::vector<float>>> runs;
  for (const llama_model_ptr& model : models) {
    for (int i = 0; i < contexts; i++) runs.push_back(std::async(policy, evaluate, model.get(), std::cref(arguments)));
  }
  for (auto& each : runs) {
    const std::vector<float> results = each.get();
    std::fwrite(results.data(), sizeof(float), results.size(), stdout);
  }
}

}  // namespace

int main(int count, char** words) { return run_program(count, words, run); }
