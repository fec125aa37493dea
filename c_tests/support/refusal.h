/* The check that a bad argument gets a clear error and leaves the output alone. C99 and C++11. */
#ifndef SPARQ_TEST_REFUSAL_H
#define SPARQ_TEST_REFUSAL_H

#include "support.h"

#include <sparq.h>

enum { UNWRITTEN = 0x5A };

static inline bool is_unwritten(const void* data, size_t bytes) {
  for (size_t i = 0; i < bytes; i++) {
    if (((const uint8_t*)data)[i] != UNWRITTEN) return false;
  }
  return true;
}

/* Runs the statement, which must leave `words` in the last error and write nothing to the array `output`. */
#define CHECK_REFUSED(words, output, ...)                                                                     \
  do {                                                                                                        \
    memset((void*)(output), UNWRITTEN, sizeof(output));                                                       \
    sparq_set_last_error(SPARQ_INVALID_ARGUMENT, "");                                                         \
    __VA_ARGS__;                                                                                              \
    CHECK_MSG(strstr(sparq_last_error(), words), "the error \"%s\" lacks \"%s\"", sparq_last_error(), words); \
    CHECK(is_unwritten(output, sizeof(output)));                                                              \
  } while (0)

#endif
