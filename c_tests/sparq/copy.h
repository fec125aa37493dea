/* The library as a plug-in. A client is linked to it, so it loads a copy, which has its own state and which nothing
 * else holds open. */
#ifndef SPARQ_TEST_COPY_H
#define SPARQ_TEST_COPY_H

#include "problems.h"

#include <dlfcn.h>

/* What `call_copy` takes. It is worth two threads. */
#define FOR_COPY {META, TYPES(U8, U8, I32), SIZES(600, 500, 3)}

typedef struct {
  void* handle;
  __typeof__(sparq_meta_multi_thread_gemm_i32)* gemm;
  __typeof__(sparq_last_error)* last_error;
} library_copy;

/* Every load in one process is of the same file. */
static inline library_copy load_copy(void) {
  static FILE* file;
  char buffer[4096];
  if (!file) {
    Dl_info library;
    CHECK(dladdr(sparq_version(), &library));
    FILE* original = fopen(library.dli_fname, "rb");
    CHECK(original && (file = tmpfile()));
    for (size_t count; (count = fread(buffer, 1, sizeof buffer, original));)
      CHECK(fwrite(buffer, 1, count, file) == count);
    CHECK(fclose(original) == 0 && fflush(file) == 0);
  }
  snprintf(buffer, sizeof buffer, "/proc/self/fd/%d", fileno(file));
  library_copy copy = {.handle = dlopen(buffer, RTLD_NOW)};
  CHECK_MSG(copy.handle, "%s", dlerror());
  *(void**)&copy.gemm = dlsym(copy.handle, "sparq_meta_multi_thread_gemm_i32");
  *(void**)&copy.last_error = dlsym(copy.handle, "sparq_last_error");
  CHECK(copy.gemm && copy.last_error && copy.gemm != sparq_meta_multi_thread_gemm_i32);
  return copy;
}

static inline sparq_status call_copy(const library_copy* copy, const job* j) {
  return copy->gemm(NULL, 2, NULL, j->input.data, j->weights.data, j->p.width, j->p.outputs, j->p.channels,
                    -j->input_zero_point, 0, j->output.data);
}

#endif
