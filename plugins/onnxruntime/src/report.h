// What became of each product, for the option `report`.
#pragma once

#include <chrono>
#include <deque>
#include <fstream>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "layer.h"

namespace sparq_ep {

struct Entry {
  std::string node, op;
  // It is empty if the node was taken.
  std::string reason;
  int64_t outputs = 0, depth = 0;
  double zeros = 0;
  std::string weights;
  std::vector<std::string> fused;
  // A later entry describes the same node.
  bool is_replaced = false;
  bool is_timed = false;

  // Any thread may add a run, under the lock.
  std::mutex mutex;
  const char* format = "";
  int64_t rows = 0, runs = 0;
  // This is the least time of any run.
  double microseconds = 0;
};

const char* format_name(sparq_format format);

// Adds its own lifetime to an entry as one run, unless no report is wanted or the run fails.
class Timer {
 public:
  // A layer's format depends on the number of rows.
  Timer(Entry& entry, int64_t rows, const Layer* layer = nullptr);
  ~Timer();

 private:
  Entry& entry_;
  int64_t rows_;
  const char* format_ = nullptr;
  std::chrono::steady_clock::time_point start_;
};

// It writes a line of JSON for each entry when it is destroyed.
class Report {
 public:
  // An empty path asks for no file. One that cannot be opened is refused.
  explicit Report(const std::string& path);
  ~Report();

  bool has(const std::string& graph, const Node& node) const { return latest_.count({graph, node.name}) > 0; }
  // The runtime may offer a graph more than once, so this replaces an entry of the same node that never runs.
  Entry& add(const std::string& graph, const Node& node);

 private:
  void write(const Entry& entry);

  std::string path_;
  std::ofstream file_;
  std::deque<Entry> entries_;
  std::map<std::pair<std::string, std::string>, Entry*> latest_;
};

}  // namespace sparq_ep
