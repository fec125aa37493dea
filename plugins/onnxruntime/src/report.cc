#include "report.h"

#include <algorithm>
#include <filesystem>
#include <locale>
#include <stdexcept>

namespace sparq_ep {
namespace {

std::string json(const std::string& text) {
  std::string result = "\"";
  for (const unsigned char letter : text) {
    if (letter < ' ' || letter == '"' || letter == '\\')
      result += {'\\', 'u', '0', '0', char('0' + letter / 16), "0123456789abcdef"[letter % 16]};
    else result += static_cast<char>(letter);
  }
  return result + '"';
}

}  // namespace

void Entry::add_run(int64_t run_rows, sparq_format run_format, double run_microseconds) {
  const std::lock_guard lock(mutex);
  rows = run_rows;
  format = run_format;
  microseconds = runs++ == 0 ? run_microseconds : std::min(microseconds, run_microseconds);
}

Report::Report(const std::string& path) {
  if (path.empty()) return;
  file_.imbue(std::locale::classic());
  file_.open(std::filesystem::u8path(path));
  if (!file_) throw std::invalid_argument("sparq: the option report=" + path + " names a file that cannot be written");
}

Entry& Report::add(const std::string& graph, const std::string& node, const std::string& op) {
  Entry& entry = entries_.emplace_back();
  entry.graph = graph;
  entry.node = node;
  entry.op = op;
  return entry;
}

Report::~Report() {
  static const char* const formats[] = {"dense", "compressed", "windows", "bundles", "blocks"};
  for (auto entry = entries_.begin(); is_wanted() && entry != entries_.end(); ++entry) {
    const auto is_same = [&](const Entry& later) { return later.node == entry->node && later.graph == entry->graph; };
    if (entry->runs == 0 && std::any_of(entry + 1, entries_.end(), is_same)) continue;
    const bool is_taken = entry->reason.empty();
    file_ << "{\"node\": " << json(entry->node) << ", \"op\": " << json(entry->op) << ", \"taken\": " << std::boolalpha
          << is_taken << ", \"reason\": " << json(entry->reason);
    if (entry->outputs > 0) file_ << ", \"outputs\": " << entry->outputs << ", \"depth\": " << entry->depth;
    if (is_taken) {
      file_ << ", \"zeros\": " << entry->zeros << ", \"weights\": " << json(entry->weights) << ", \"fused\": [";
      for (const std::string& op : entry->fused) file_ << (&op == entry->fused.data() ? "" : ", ") << json(op);
      file_ << "], \"format\": " << json(formats[entry->format]) << ", \"rows\": " << entry->rows
            << ", \"runs\": " << entry->runs << ", \"microseconds\": " << entry->microseconds;
    }
    file_ << "}\n";
  }
}

}  // namespace sparq_ep
