#include "report.h"

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <filesystem>
#include <locale>

namespace sparq_ep {
namespace {

struct CodePoint {
  char32_t value;
  // It is 0 if the bytes are not UTF-8.
  size_t bytes;
};

CodePoint decode(std::string_view text) {
  constexpr char32_t kLeast[] = {0, 0, 0x80, 0x800, 0x10000};
  const auto lead = static_cast<unsigned char>(text[0]);
  if (lead < 0x80) return {lead, 1};
  const size_t bytes = lead >= 0xf0 ? 4 : lead >= 0xe0 ? 3 : 2;
  if (lead < 0xc0 || lead >= 0xf8 || text.size() < bytes) return {lead, 0};
  char32_t value = lead & (0x7f >> bytes);
  for (const unsigned char next : text.substr(1, bytes - 1)) {
    if (next >> 6 != 2) return {lead, 0};
    value = value << 6 | (next & 0x3f);
  }
  const bool is_surrogate = value >= 0xd800 && value < 0xe000;
  if (value < kLeast[bytes] || value > 0x10ffff || is_surrogate) return {lead, 0};
  return {value, bytes};
}

// A JSON string. Whatever a reader could take for the end of a line is escaped, and a byte that is not UTF-8 becomes
// the four letters of its escape in C, which keeps such names apart.
std::string json(std::string_view text) {
  std::string result = "\"";
  while (!text.empty()) {
    const auto [value, bytes] = decode(text);
    const bool is_control = value < ' ' || (value >= 0x7f && value < 0xa0) || value == 0x2028 || value == 0x2029;
    if (bytes == 0 || is_control || value == '"' || value == '\\') {
      char escape[16];
      std::snprintf(escape, sizeof escape, bytes == 0 ? "\\\\x%02x" : "\\u%04x", static_cast<unsigned>(value));
      result += escape;
    } else {
      result += text.substr(0, bytes);
    }
    text.remove_prefix(std::max<size_t>(bytes, 1));
  }
  return result + '"';
}

}  // namespace

const char* format_name(sparq_format format) {
  switch (format) {
    case SPARQ_FORMAT_DENSE: return "dense";
    case SPARQ_FORMAT_COMPRESSED: return "compressed";
    case SPARQ_FORMAT_WINDOWS: return "windows";
    case SPARQ_FORMAT_BUNDLES: return "bundles";
    case SPARQ_FORMAT_BLOCKS: return "blocks";
    default: return "other";
  }
}

Timer::Timer(Entry& entry, int64_t rows, const Layer* layer) : entry_(entry), rows_(rows) {
  if (!entry.is_timed) return;
  if (layer) format_ = format_name(layer->info(rows).format);
  start_ = std::chrono::steady_clock::now();
}

Timer::~Timer() {
  if (!entry_.is_timed || std::uncaught_exceptions() > 0) return;
  const std::chrono::duration<double, std::micro> time = std::chrono::steady_clock::now() - start_;
  const std::lock_guard lock(entry_.mutex);
  entry_.rows = rows_;
  if (format_) entry_.format = format_;
  entry_.microseconds = entry_.runs++ == 0 ? time.count() : std::min(entry_.microseconds, time.count());
}

Report::Report(const std::string& path) : path_(path) {
  if (path.empty()) return;
  file_.imbue(std::locale::classic());
  file_.open(std::filesystem::u8path(path));
  if (!file_) throw std::invalid_argument("sparq: the option report=" + path + " names a file that cannot be written");
}

Entry& Report::add(const std::string& graph, const Node& node) {
  Entry& entry = entries_.emplace_back();
  entry.node = node.name;
  entry.op = node.short_op();
  entry.is_timed = file_.is_open();
  Entry*& latest = latest_[{graph, node.name}];
  if (latest) latest->is_replaced = true;
  latest = &entry;
  return entry;
}

void Report::write(const Entry& entry) {
  const bool is_taken = entry.reason.empty();
  file_ << "{\"node\": " << json(entry.node) << ", \"op\": " << json(entry.op) << ", \"taken\": " << std::boolalpha
        << is_taken << ", \"reason\": " << json(entry.reason);
  if (entry.outputs > 0) file_ << ", \"outputs\": " << entry.outputs << ", \"depth\": " << entry.depth;
  if (is_taken) {
    file_ << ", \"zeros\": " << entry.zeros << ", \"weights\": " << json(entry.weights) << ", \"fused\": [";
    for (const std::string& op : entry.fused) file_ << (&op == entry.fused.data() ? "" : ", ") << json(op);
    file_ << "], \"format\": " << json(entry.format) << ", \"rows\": " << entry.rows << ", \"runs\": " << entry.runs
          << ", \"microseconds\": " << entry.microseconds;
  }
  file_ << "}\n";
}

Report::~Report() {
  if (!file_.is_open()) return;
  for (const Entry& entry : entries_) {
    if (entry.runs > 0 || !entry.is_replaced) write(entry);
  }
  file_.close();
  // A session that is being destroyed can return no error, and its logger may be gone.
  if (!file_) std::fprintf(stderr, "sparq: the report %s was not written: %s\n", path_.c_str(), std::strerror(errno));
}

}  // namespace sparq_ep
