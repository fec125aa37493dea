// A thin layer over llama.h. It keeps to calls that old and new versions of llama.cpp share.
#pragma once

#include <llama-cpp.h>

#include <cstdio>
#include <map>
#include <stdexcept>
#include <string>
#include <vector>

inline void require(bool condition, const std::string& message) {
  if (!condition) throw std::runtime_error(message);
}

// Arguments of the form name=value.
class Arguments {
 public:
  Arguments(int count, char** words) {
    for (int i = 1; i < count; i++) {
      const std::string word = words[i];
      const size_t sign = word.find('=');
      values_[word.substr(0, sign)] = sign == std::string::npos ? "1" : word.substr(sign + 1);
    }
  }

  bool has(const std::string& name) const { return values_.count(name); }
  const char* text(const std::string& name) const {
    require(has(name), "the argument " + name + " is missing");
    return values_.at(name).c_str();
  }
  int number(const std::string& name, int otherwise) const { return has(name) ? std::stoi(text(name)) : otherwise; }

 private:
  std::map<std::string, std::string> values_;
};

inline llama_model_ptr load_model(const char* path, const llama_model_params& params) {
  llama_model_ptr model(llama_model_load_from_file(path, params));
  require(model != nullptr, std::string("llama.cpp cannot load ") + path);
  return model;
}

inline llama_context_params context_params(int tokens, int threads) {
  llama_context_params params = llama_context_default_params();
  params.n_ctx = tokens;
  params.n_threads = threads;
  params.n_threads_batch = threads;
  return params;
}

inline llama_context_ptr make_context(llama_model* model, const llama_context_params& params) {
  llama_context_ptr context(llama_init_from_model(model, params));
  require(context != nullptr, "llama.cpp cannot make a context");
  return context;
}

inline int vocabulary_size(const llama_model* model) { return llama_vocab_n_tokens(llama_model_get_vocab(model)); }

inline llama_token arbitrary_token(const llama_model* model, unsigned index) {
  return (index * 2654435761u >> 8) % vocabulary_size(model);
}

class Batch {
 public:
  void add(llama_token token, llama_pos position, llama_seq_id sequence, bool output) {
    tokens_.push_back(token);
    positions_.push_back(position);
    sequences_.push_back(sequence);
    outputs_.push_back(output);
  }

  int size() const { return tokens_.size(); }

  void decode(llama_context* context) {
    std::vector<int32_t> counts(size(), 1);
    std::vector<llama_seq_id*> lists;
    for (llama_seq_id& sequence : sequences_) lists.push_back(&sequence);
    const llama_batch batch = {size(),        tokens_.data(), nullptr,        positions_.data(),
                               counts.data(), lists.data(),   outputs_.data()};
    require(llama_decode(context, batch) == 0, "llama.cpp cannot decode a batch");
    llama_synchronize(context);
  }

 private:
  std::vector<llama_token> tokens_;
  std::vector<llama_pos> positions_;
  std::vector<llama_seq_id> sequences_;
  std::vector<int8_t> outputs_;
};

// Loads ggml's backends, GGML_BACKEND_PATH's among them, and reports an exception.
inline int run_program(int count, char** words, void (*program)(const Arguments&)) {
  try {
    ggml_backend_load_all();
    llama_backend_init();
    program(Arguments(count, words));
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
