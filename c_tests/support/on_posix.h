/* The part of support.h for Linux and macOS. */
#include <sys/mman.h>

#ifdef __APPLE__
#include <mach/mach.h>
#endif

static inline size_t page_bytes(void) { return (size_t)sysconf(_SC_PAGESIZE); }

/* They are inaccessible until they are opened. */
static inline char* map_pages(size_t bytes) {
  /* qemu's x86 masked loads read the lanes that are masked off, which a CPU does not. */
  const int guard = getenv("SPARQ_TEST_READABLE_GUARDS") ? PROT_READ : PROT_NONE;
  void* map = mmap(NULL, bytes, guard, MAP_PRIVATE | MAP_ANON | MAP_NORESERVE, -1, 0);
  CHECK(map != MAP_FAILED);
  return (char*)map;
}

static inline void open_pages(char* start, size_t bytes) { CHECK(mprotect(start, bytes, PROT_READ | PROT_WRITE) == 0); }
static inline void unmap_pages(char* start, size_t bytes) { CHECK(munmap(start, bytes) == 0); }

static inline memory_use process_memory(void) {
  memory_use use;
#ifdef __APPLE__
  mach_task_basic_info_data_t task;
  mach_msg_type_number_t count = MACH_TASK_BASIC_INFO_COUNT;
  CHECK(task_info(mach_task_self(), MACH_TASK_BASIC_INFO, (task_info_t)&task, &count) == KERN_SUCCESS);
  use.mapped = (int64_t)task.virtual_size;
  use.resident = (int64_t)task.resident_size;
#else
  FILE* pages = fopen("/proc/self/statm", "r");
  CHECK(pages && fscanf(pages, "%" SCNd64 " %" SCNd64, &use.mapped, &use.resident) == 2 && fclose(pages) == 0);
  use.mapped *= (int64_t)page_bytes();
  use.resident *= (int64_t)page_bytes();
#endif
  return use;
}
