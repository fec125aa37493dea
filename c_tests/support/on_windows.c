/* The functions of on_windows.h. */
#include "support.h"

#include <windows.h>
#include <psapi.h>

char* map_pages(size_t bytes) {
  char* map = VirtualAlloc(NULL, bytes, MEM_RESERVE, PAGE_NOACCESS);
  CHECK(map);
  return map;
}

void open_pages(char* start, size_t bytes) { CHECK(VirtualAlloc(start, bytes, MEM_COMMIT, PAGE_READWRITE)); }

void unmap_pages(char* start, size_t bytes) {
  (void)bytes;
  CHECK(VirtualFree(start, 0, MEM_RELEASE));
}

memory_use process_memory(void) {
  PROCESS_MEMORY_COUNTERS counters;
  CHECK(K32GetProcessMemoryInfo(GetCurrentProcess(), &counters, sizeof counters));
  return (memory_use){(int64_t)counters.PagefileUsage, (int64_t)counters.WorkingSetSize};
}
