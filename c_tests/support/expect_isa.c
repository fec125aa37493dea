/* Linked into every client. Before main, it checks that the library runs at the level that SPARQ_ISA names, since a
 * silent fall-back would pass every numeric test. It asks the CPU itself, not the library, which levels exist. */
#include "support.h"

#include <sparq.h>

#if defined(__x86_64__)
#include <cpuid.h>
static bool system_saves_tiles(void) {
  unsigned low, high;
  __asm__ volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
  return (low >> 17 & 3) == 3;
}
#elif defined(__aarch64__) && defined(__APPLE__)
#include <sys/sysctl.h>
static bool has_feature(const char* name) {
  int value = 0;
  return sysctlbyname(name, &value, &(size_t){sizeof value}, NULL, 0) == 0 && value;
}
#define HAS_DOTPROD has_feature("hw.optional.arm.FEAT_DotProd")
#define HAS_I8MM has_feature("hw.optional.arm.FEAT_I8MM")
#elif defined(__aarch64__)
#include <sys/auxv.h>
#define HAS_DOTPROD (getauxval(AT_HWCAP) & HWCAP_ASIMDDP)
#define HAS_I8MM (getauxval(AT_HWCAP2) & HWCAP2_I8MM)
#endif

enum { EXIT_SKIPPED = 77 };

typedef struct {
  const char* name;
  bool supported;
} level;

__attribute__((constructor)) static void expect_isa(void) {
#if defined(__x86_64__)
  unsigned eax = 0, ebx, ecx, edx;
  __get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx); /* Older compilers have no name for AVX-VNNI, bit 4 here. */
  const unsigned leaf_7_1 = eax;
  edx = 0;
  __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx);
  __builtin_cpu_init();
  const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  const bool avx512 = __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl");
  const level levels[] = {{"portable", true},
                          {"avx2", avx2},
                          {"avxvnni", avx2 && (leaf_7_1 >> 4 & 1)},
                          {"avx512", avx512},
                          {"avx512vnni", avx512 && __builtin_cpu_supports("avx512vnni")},
                          {"amx", avx512 && (edx >> 22 & 13) == 13 && system_saves_tiles()}};
#elif defined(__aarch64__)
  const level levels[] = {{"portable", true}, {"neon", true}, {"dotprod", HAS_DOTPROD}, {"i8mm", HAS_I8MM}};
#else
  const level levels[] = {{"portable", true}};
#endif
  const char* wanted = getenv("SPARQ_ISA");
  CHECK_MSG(wanted, "set SPARQ_ISA to the level to test");
  const level *best = NULL, *expected = NULL;
  for (size_t i = 0; i < sizeof levels / sizeof *levels; i++) {
    if (levels[i].supported) best = &levels[i];
    if (strcmp(wanted, levels[i].name) == 0) expected = &levels[i];
  }
  if (!expected || !expected->supported) exit(EXIT_SKIPPED);
  /* The library must reach the best level unasked. */
  if (expected == best) unsetenv("SPARQ_ISA");
  CHECK_MSG(strcmp(sparq_isa(), expected->name) == 0, "the library runs at %s, not %s", sparq_isa(), expected->name);
}
