// One side of side_by_side.py: an ordinary program on llama.cpp, which knows nothing of sparq.

#include <algorithm>
#include <chrono>
#include <cmath>
#include <fstream>
#include <iterator>

#include "session.h"

namespace {

// llama.cpp's default for the tokens of one graph, and the length of a window of text.
constexpr int kBatch = 512;

double now() { return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count(); }

// Of resident memory, on Linux. getrusage would count that of the process which started this one.
double peak_mebibytes() {
  std::ifstream status("/proc/self/status");
  double kibibytes = 0;
  for (std::string word; status >> word;) {
    if (word == "VmHWM:" && status >> kibibytes) return kibibytes / 1024;
  }
  return NAN;
}

llama_model_ptr load_on_cpu(const Arguments& arguments) {
  static ggml_backend_dev_t no_devices[] = {nullptr};
  llama_model_params params = llama_model_default_params();
  params.devices = no_devices;
  params.use_extra_bufts = arguments.number("repack", 1);
  return load_model(arguments.text("model"), params);
}

void quantize(const Arguments& arguments) {
  llama_model_quantize_params params = llama_model_quantize_default_params();
  params.ftype = static_cast<llama_ftype>(arguments.number("quantize", 0));
  params.nthread = arguments.number("threads", 1);
  require(llama_model_quantize(arguments.text("model"), arguments.text("output"), &params) == 0, "cannot quantize");
}

// Returns tokens a second.
double feed(llama_context* context, int first, int count, int step) {
  const double start = now();
  for (int done = 0; done < count; done += step) {
    Batch batch;
    const int end = first + std::min(count, done + step);
    for (int i = first + done; i < end; i++) {
      batch.add(arbitrary_token(llama_get_model(context), i), i, 0, i + 1 == end);
    }
    batch.decode(context);
  }
  return count / (now() - start);
}

// Fills the cache with `depth` tokens. That is slow, so the result is kept in a file.
void fill(llama_context* context, int depth, const char* path) {
  llama_token unused = 0;
  size_t count = 0;
  if (std::ifstream(path) && llama_state_seq_load_file(context, path, 0, &unused, 1, &count)) return;
  feed(context, 0, depth, kBatch);
  require(llama_state_seq_save_file(context, path, 0, &unused, 0), std::string("cannot write ") + path);
}

// Prints the seconds to load, tokens a second for a prompt and for generation, and the peak of resident MiB.
void time_model(const Arguments& arguments) {
  const int depth = arguments.number("depth", 0);
  const int prompt = arguments.number("prompt", 0), generate = arguments.number("generate", 0);
  const double start = now();
  const llama_model_ptr model = load_on_cpu(arguments);
  const double load_seconds = now() - start;

  auto params = context_params(depth + std::max({prompt, generate, 1}), arguments.number("threads", 1));
  if (!arguments.number("flash", 1)) params.flash_attn_type = LLAMA_FLASH_ATTN_TYPE_DISABLED;
  const llama_context_ptr context = make_context(model.get(), params);
  const llama_memory_t cache = llama_get_memory(context.get());

  // The first graph starts the threads and touches the weights.
  feed(context.get(), 0, 1, 1);
  llama_memory_clear(cache, false);
  if (depth) fill(context.get(), depth, arguments.text("state"));
  const double generation_speed = feed(context.get(), depth, generate, 1);
  if (depth) {
    require(llama_memory_seq_rm(cache, 0, depth, -1), "this model cannot return to an earlier token");
  } else {
    llama_memory_clear(cache, false);
  }
  const double prompt_speed = feed(context.get(), depth, prompt, kBatch);

  std::printf("%g %g %g %g\n", load_seconds, prompt_speed, generation_speed, peak_mebibytes());
}

std::vector<llama_token> read_tokens(const llama_model* model, const char* path, size_t count) {
  const llama_vocab* vocabulary = llama_model_get_vocab(model);
  std::vector<llama_token> tokens;
  if (llama_vocab_type(vocabulary) == LLAMA_VOCAB_TYPE_NONE) {
    while (tokens.size() < count) tokens.push_back(arbitrary_token(model, tokens.size()));
    return tokens;
  }
  std::ifstream file(path, std::ios::binary);
  const std::string text(std::istreambuf_iterator<char>(file), {});
  tokens.resize(text.size() + 1);
  const int found = llama_tokenize(vocabulary, text.data(), text.size(), tokens.data(), tokens.size(), false, false);
  require(found >= 2, std::string(path) + " has too little text");
  tokens.resize(std::min<size_t>(found, count));
  return tokens;
}

// Writes the vocabulary's size as an i32. Then, for each token of a text, it writes the next one and the f32 logits.
void write_logits(const Arguments& arguments) {
  const llama_model_ptr model = load_on_cpu(arguments);
  const llama_vocab* vocabulary = llama_model_get_vocab(model.get());
  const auto tokens = read_tokens(model.get(), arguments.text("text"), arguments.number("logits", 0) + 1);
  const llama_context_ptr context = make_context(model.get(), context_params(kBatch, arguments.number("threads", 1)));
  const int32_t size = vocabulary_size(model.get());
  std::fwrite(&size, sizeof size, 1, stdout);

  for (size_t first = 0; first + 1 < tokens.size(); first += kBatch) {
    Batch batch;
    for (size_t i = first; i < std::min(first + kBatch, tokens.size() - 1); i++) {
      const bool start_marker = i == first && llama_vocab_get_add_bos(vocabulary);
      batch.add(start_marker ? llama_vocab_bos(vocabulary) : tokens[i], i - first, 0, true);
    }
    llama_memory_clear(llama_get_memory(context.get()), false);
    batch.decode(context.get());
    for (int i = 0; i < batch.size(); i++) {
      std::fwrite(&tokens[first + i + 1], sizeof(llama_token), 1, stdout);
      std::fwrite(llama_get_logits_ith(context.get(), i), sizeof(float), size, stdout);
    }
  }
}

}  // namespace

int main(int count, char** words) {
  return run_program(count, words, [](const Arguments& arguments) {
    if (arguments.has("quantize")) return quantize(arguments);
    if (arguments.has("logits")) return write_logits(arguments);
    time_model(arguments);
  });
}
