/* Every entry point stays inside the caller's buffers and demands no alignment: each array touches an inaccessible
 * page at its start or its end, or lies at an odd address. `buffers ROUNDS BITS BUDGET` searches further. */
#include "pool.h"
#include "problems.h"
#include "reference.h"

static void check_confined(problem p, sparq_context* context) {
  job j = make_job(p);
  erase_output(&j);
  if (p.accumulate)
    FOR_EACH(at, j.output) set(&j.output, at, 1);
  run_and_check(&j, context);
  FOR_EACH(at, j.output) memset(address(&j.output, at), UNWRITTEN, type_bytes(p.output_type));
  CHECK_MSG(is_unwritten(j.output.data, j.output.bytes), "%s: a gap in the output was written", j.name);
  free_job(&j);
}

int main(int argc, char** argv) {
  const int rounds = argc == 4 ? atoi(argv[1]) : is_emulated() ? 20 : 300, bits = argc == 4 ? atoi(argv[2]) : 9;
  const double budget = argc == 4 ? atof(argv[3]) : 1e6;
  sparq_context* context = make_context(3, on_new_threads, NULL);
  for (size_t i = 0; i < sizeof typical / sizeof *typical; i++) {
    for (problem p = typical[i]; p.placement <= MISALIGNED && !too_large(multiply_adds(p)); p.placement++)
      check_confined(p, context);
  }
  uint64_t state = (uint64_t)rounds;
  for (int round = 0; round < rounds; round++) {
    for (entry e = GEMM; e < ENTRIES; e++)
      check_confined(any_problem(&state, e, bits, budget), round % 2 ? context : NULL);
  }
  sparq_context_destroy(context);
  return 0;
}
