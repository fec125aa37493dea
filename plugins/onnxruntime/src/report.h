// What became of each product, for the option `report`.
#pragma once

#include <sparq.h>

#include <deque>
#include <fstream>
#include <mutex>
#include <string>
#include <vector>

namespace sparq_ep {

struct Entry {
  std::string graph, node, op;
  // Empty if the node was taken.
  std::string reason;
  int64_t outputs = 0, depth = 0;
  double zeros = 0;
  std::string weights;
  std::vector<std::string> fused;

  // Any thread may add a run.
  void add_run(int64_t run_rows, sparq_format run_format, double run_microseconds);
  std::mutex mutex;
  sparq_format format = SPARQ_FORMAT_DENSE;
  int64_t rows = 0, runs = 0;
  // The least of any run.
  double microseconds = 0;
};

// It writes a line of JSON for each entry when it is destroyed.
class Report {
 public:
  // An empty path asks for no file. One that cannot be written is refused.
  explicit Report(const std::string& path);
  ~Report();

  bool is_wanted() const { return file_.is_open(); }
  // The runtime may offer a graph more than once, so this replaces any entry of the same node.
  Entry& add(const std::string& graph, const std::string& node, const std::string& op);

 private:
  std::ofstream file_;
  std::deque<Entry> entries_;
};

}  // namespace sparq_ep
