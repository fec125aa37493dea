#include "log.h"

#include <string>

#include "host.h"

namespace sparq_ggml {
namespace {

std::atomic<bool> logged{false};

}  // namespace

void log_weights(const std::deque<Weight>& weights) {
  std::string counts;
  size_t bytes = 0;
  for (const BlockType& type : kBlockTypes) {
    size_t count = 0;
    for (const Weight& weight : weights) {
      if (&weight.type() != &type) continue;
      count++;
      bytes += weight.bytes();
    }
    if (count) counts += (counts.empty() ? "" : ", ") + std::to_string(count) + " " + type.name;
  }
  logged = true;
  host.ggml_log_internal(GGML_LOG_LEVEL_INFO,
                         "sparq %s took %zu weights (%s; %.1f MiB), and takes flash attention, at the level %s\n",
                         sparq_version(), weights.size(), counts.c_str(), mebibytes(bytes), sparq_isa());
}

void log_attention() {
  if (logged || logged.exchange(true)) return;
  host.ggml_log_internal(GGML_LOG_LEVEL_INFO, "sparq %s took no weights, but takes flash attention, at the level %s\n",
                         sparq_version(), sparq_isa());
}

}  // namespace sparq_ggml
