/* sparq.dll in a Windows host: workers follow the process's mask and outlive FreeLibrary, and a thread's memory ends
 * with it. */
#include <sparq.h>
#include <stdio.h>
#include <stdlib.h>
#include <windows.h>
#include <tlhelp32.h>

#define CHECK(condition) ((condition) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, #condition), exit(1)))
#define LOAD(name) CHECK((*(void**)&name = (void*)GetProcAddress(library, "sparq_" #name)) != NULL)

enum { N = 512 };
static uint8_t ones[N * N];
static int32_t product[N * N];

static sparq_status (*meta_multi_thread_gemm_i32)(void*, int32_t, uint8_t*, const uint8_t*, const uint8_t*, int32_t,
                                                  int32_t, int32_t, int32_t, int32_t, int32_t*);
static const char* (*last_error)(void);

static void multiply(int threads) {
  memset(product, 0, sizeof product);
  CHECK(meta_multi_thread_gemm_i32(NULL, threads, NULL, ones, ones, N, N, N, 0, 0, product) == SPARQ_OK);
  for (int i = 0; i < N * N; i++) CHECK(product[i] == N);
}

static int count_threads(void) {
  const HANDLE snapshot = CreateToolhelp32Snapshot(TH32CS_SNAPTHREAD, 0);
  THREADENTRY32 thread = {.dwSize = sizeof thread};
  int count = 0;
  for (BOOL more = Thread32First(snapshot, &thread); more; more = Thread32Next(snapshot, &thread))
    count += thread.th32OwnerProcessID == GetCurrentProcessId();
  CHECK(CloseHandle(snapshot));
  return count;
}

static size_t committed_bytes(void) {
  MEMORY_BASIC_INFORMATION region;
  size_t bytes = 0;
  for (char* address = NULL; VirtualQuery(address, &region, sizeof region); address += region.RegionSize)
    bytes += region.State == MEM_COMMIT ? region.RegionSize : 0;
  return bytes;
}

static DWORD WINAPI use_scratch_and_fail(void* unused) {
  (void)unused;
  CHECK(last_error()[0] == '\0');
  multiply(1);
  CHECK(meta_multi_thread_gemm_i32(NULL, 1, NULL, ones, ones, -1, N, N, 0, 0, product) == SPARQ_INVALID_ARGUMENT);
  CHECK(last_error()[0] != '\0');
  return 0;
}

static void run_threads_in_turn(int count) {
  while (count-- > 0) {
    const HANDLE thread = CreateThread(NULL, 128 << 10, use_scratch_and_fail, NULL, STACK_SIZE_PARAM_IS_A_RESERVATION, NULL);
    CHECK(thread && WaitForSingleObject(thread, INFINITE) == WAIT_OBJECT_0 && CloseHandle(thread));
  }
}

int main(void) {
  const HMODULE library = LoadLibraryA("sparq.dll");
  CHECK(library);
  LOAD(meta_multi_thread_gemm_i32);
  LOAD(last_error);
  memset(ones, 1, sizeof ones);

  DWORD_PTR mask, all;
  CHECK(GetProcessAffinityMask(GetCurrentProcess(), &mask, &all));
  const DWORD_PTR one_cpu = mask & ~(mask - 1);
  const int threads = count_threads();
  CHECK(SetProcessAffinityMask(GetCurrentProcess(), one_cpu));
  multiply(2);
  CHECK(count_threads() == threads);
  CHECK(SetProcessAffinityMask(GetCurrentProcess(), mask));
  multiply(2);
  CHECK(count_threads() == threads + (mask != one_cpu));

  CHECK(FreeLibrary(library) && GetModuleHandleA("sparq.dll") == library);
  Sleep(20); /* The worker falls asleep. */
  multiply(2);

  run_threads_in_turn(2);
  const size_t before = committed_bytes();
  run_threads_in_turn(20);
  CHECK(committed_bytes() < before + (3 << 20));
  return 0;
}
