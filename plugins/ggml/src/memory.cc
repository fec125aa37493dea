#include "memory.h"

#include <cstdint>

#ifdef __linux__
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <string>
#endif

namespace sparq_ggml {

#ifdef __linux__
namespace {

// The pages that lie wholly within a range, by their numbers.
struct Pages {
  Pages(const void* start, size_t bytes)
      : first((reinterpret_cast<uintptr_t>(start) + size - 1) / size),
        end(std::max(first, (reinterpret_cast<uintptr_t>(start) + bytes) / size)) {}

  const uintptr_t size = sysconf(_SC_PAGESIZE);
  const uintptr_t first;
  const uintptr_t end;
};

// /proc/self/pagemap has 64 bits for each page. Bit 61 marks one that belongs to a file or is shared, and so outlives
// its mapping. A private page that has been written lacks it.
bool all_belong_to_files(const Pages& pages) {
  const int map = open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC);
  if (map < 0) return false;
  constexpr uintptr_t kChunk = 512;
  uint64_t entries[kChunk];
  bool all = true;
  for (uintptr_t page = pages.first; all && page < pages.end; page += kChunk) {
    const uintptr_t count = std::min(kChunk, pages.end - page);
    const ssize_t bytes = count * sizeof *entries;
    all = pread(map, entries, bytes, page * sizeof *entries) == bytes &&
          std::all_of(entries, entries + count, [](uint64_t entry) { return entry >> 61 & 1; });
  }
  close(map);
  return all;
}

// The least number in the files of this name in a group and its parents. A file that says "max" has none.
size_t least_limit(const std::string& mount, std::string group, const char* file) {
  size_t least = SIZE_MAX;
  for (;; group.erase(group.rfind('/'))) {
    size_t limit = 0;
    if (std::ifstream(mount + group + "/" + file) >> limit) least = std::min(least, limit);
    if (group.find('/') == std::string::npos) return least;
  }
}

// The memory and the swap space of the machine, as far as the process's control group may use them.
size_t memory_limit() {
  struct sysinfo machine;
  if (sysinfo(&machine) != 0) return SIZE_MAX;
  size_t memory = machine.totalram * machine.mem_unit;
  size_t swap = machine.totalswap * machine.mem_unit;
  size_t both = SIZE_MAX;

  std::ifstream groups("/proc/self/cgroup");
  // A line is "id:controllers:group", where version 2 names no controller.
  std::string id, controllers, group;
  while (getline(groups, id, ':') && getline(groups, controllers, ':') && getline(groups, group)) {
    if (controllers.empty()) {
      memory = std::min(memory, least_limit("/sys/fs/cgroup", group, "memory.max"));
      swap = std::min(swap, least_limit("/sys/fs/cgroup", group, "memory.swap.max"));
    } else if (controllers == "memory") {
      memory = std::min(memory, least_limit("/sys/fs/cgroup/memory", group, "memory.limit_in_bytes"));
      both = least_limit("/sys/fs/cgroup/memory", group, "memory.memsw.limit_in_bytes");
    }
  }
  return std::min(memory + swap, both);
}

// What the process holds that no file backs, such as the weights of another model. The system cannot drop it.
size_t anonymous_memory() {
  size_t mapped = 0, resident = 0, shared = 0;
  std::ifstream("/proc/self/statm") >> mapped >> resident >> shared;
  return (resident - shared) * sysconf(_SC_PAGESIZE);
}

}  // namespace

void release_pages(const void* start, size_t bytes) {
  const Pages pages(start, bytes);
  madvise(reinterpret_cast<void*>(pages.first * pages.size), (pages.end - pages.first) * pages.size, MADV_DONTNEED);
}

void release_mapped_file(const void* start, size_t bytes) {
  if (all_belong_to_files(Pages(start, bytes))) release_pages(start, bytes);
}

size_t memory_left() {
  const size_t limit = memory_limit();
  return limit - std::min(limit, anonymous_memory());
}
#else
void release_pages(const void*, size_t) {}
void release_mapped_file(const void*, size_t) {}
size_t memory_left() { return SIZE_MAX; }
#endif

}  // namespace sparq_ggml
