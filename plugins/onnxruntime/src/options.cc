#include "options.h"

#include <charconv>
#include <stdexcept>

namespace sparq_ep {
namespace {

// It is negative unless the text is a whole number from 0 on.
int32_t whole_number(const std::string& text) {
  int32_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  return error == std::errc() && !*end ? number : -1;
}

bool keeps_blocks_apart(const std::string& key, const std::string& value) {
  if (key == "session.qdq_matmulnbits_accuracy_level") return value != "4";
  if (key == "session.disable_quant_qdq") return value == "1";
  return key == "optimization.disable_specified_optimizers" &&
         value.find("QDQSelectorActionTransformer") != std::string::npos;
}

}  // namespace

Options::Options(const OrtSessionOptions* session_options) {
  // The runtime files a provider's options among the session's, under its name in lower case.
  const std::string prefix = "ep.sparqexecutionprovider.";
  OrtKeyValuePairs* entries = nullptr;
  Ort::ThrowOnError(Ort::GetApi().GetSessionOptionsConfigEntries(session_options, &entries));
  for (const auto& [key, value] : Ort::KeyValuePairs(entries).GetKeyValuePairs()) {
    if (keeps_blocks_apart(key, value)) stock_fuses_blocks = false;
    if (key == "ep.context_enable") saves_context = value == "1";
    // An entry cannot be removed, so an empty one means the default.
    if (key.compare(0, prefix.size(), prefix) != 0 || value.empty()) continue;
    const std::string name = key.substr(prefix.size());
    const auto refuse = [&, &value = value](const char* problem) {
      throw std::invalid_argument("sparq: the option " + name + "=" + value + " " + problem);
    };
    if (name == "quantize") {
      quantize = value == "int8";
      if (!quantize && value != "none") refuse("is neither int8 nor none");
    } else if (name == "claim") {
      claims_all = value == "all";
      if (!claims_all && value != "faster") refuse("is neither faster nor all");
    } else if (name == "threads") {
      threads = whole_number(value);
      if (threads < 0) refuse("is not a whole number from 0 on");
    } else if (name == "graph_optimization_level") {
      const int32_t level = whole_number(value);
      if (level < 0) refuse("is not a whole number from 0 on");
      if (level < ORT_ENABLE_EXTENDED) stock_fuses_blocks = false;
    } else if (name == "report") {
      report_path = value;
    } else {
      refuse("is none of quantize, claim, threads, graph_optimization_level and report");
    }
  }
}

Replacements::Replacements(const OrtSessionOptions* session_options)
    : copy_(Ort::ConstSessionOptions(session_options).Clone()) {
  const auto memory = Ort::MemoryInfo::CreateCpu(OrtDeviceAllocator, OrtMemTypeDefault);
  probe_ = Ort::Value::CreateTensor(memory, &number_, 1, nullptr, 0);
}

bool Replacements::has(const std::string& name) {
  // Adding a name fails exactly if it was added before, so each name can be tried only once.
  const auto [answer, is_new] = answers_.try_emplace(name);
  if (is_new) answer->second = !Ort::Status(Ort::GetApi().AddInitializer(copy_, name.c_str(), probe_)).IsOK();
  return answer->second;
}

}  // namespace sparq_ep
