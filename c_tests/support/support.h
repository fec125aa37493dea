/* What the test clients share, in the common subset of C99 and C++11. A C file must include it first. */
#ifndef SPARQ_TEST_SUPPORT_H
#define SPARQ_TEST_SUPPORT_H

#ifndef _GNU_SOURCE
#define _GNU_SOURCE /* -std=c99 hides mmap's flags. */
#endif

#include <inttypes.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Ends the client with a printf-style explanation unless `condition` holds. */
#define CHECK_MSG(condition, ...)                     \
  do {                                                \
    if (!(condition)) {                               \
      fprintf(stderr, "%s:%d: ", __FILE__, __LINE__); \
      fprintf(stderr, __VA_ARGS__);                   \
      fputc('\n', stderr);                            \
      exit(1);                                        \
    }                                                 \
  } while (0)
#define CHECK(condition) CHECK_MSG(condition, "failed: %s", #condition)

/* Whether to leave out a case of this many multiply-adds. SPARQ_TEST_SMALL is for emulators. */
static inline bool too_large(double multiply_adds) {
  const char* millions = getenv("SPARQ_TEST_SMALL");
  return millions && multiply_adds > 1e6 * atof(millions);
}

/* SplitMix64, whose state starts at the seed. */
static inline uint64_t next_draw(uint64_t* state) {
  uint64_t z = *state += UINT64_C(0x9E3779B97F4A7C15);
  z = (z ^ (z >> 30)) * UINT64_C(0xBF58476D1CE4E5B9);
  z = (z ^ (z >> 27)) * UINT64_C(0x94D049BB133111EB);
  return z ^ (z >> 31);
}

/* One draw from lo to hi, both included. */
static inline int64_t uniform(uint64_t* state, int64_t lo, int64_t hi) {
  return lo + (int64_t)(next_draw(state) % (uint64_t)(hi - lo + 1));
}

/* 64-bit FNV-1a: start at DIGEST_START and fold the output in. */
#define DIGEST_START UINT64_C(0xCBF29CE484222325)

static inline uint64_t digest_bytes(uint64_t digest, const void* data, size_t bytes) {
  for (size_t i = 0; i < bytes; i++) digest = (digest ^ ((const uint8_t*)data)[i]) * UINT64_C(0x100000001B3);
  return digest;
}

/* All zeros hash alike, and so do all NaNs. */
static inline uint64_t digest_floats(uint64_t digest, const float* values, size_t count) {
  for (size_t i = 0; i < count; i++) {
    uint32_t bits = values[i] == 0 ? 0 : 0x7FC00000;
    if (values[i] < 0 || values[i] > 0) memcpy(&bits, &values[i], sizeof bits);
    digest = digest_bytes(digest, &bits, sizeof bits);
  }
  return digest;
}

/* The upper half of a float: truncated, not rounded. */
static inline uint16_t bf16_from_float(float value) {
  uint32_t bits;
  memcpy(&bits, &value, sizeof bits);
  return (uint16_t)(bits >> 16);
}

/* IEEE half precision, truncated too. A finite value must be below 65536 in size. */
static inline uint16_t f16_from_float(float value) {
  uint32_t bits;
  memcpy(&bits, &value, sizeof bits);
  const uint32_t sign = bits >> 16 & 0x8000, size = bits & 0x7FFFFFFF;
  if (size >= 0x7F800000) return (uint16_t)(sign | (size == 0x7F800000 ? 0x7C00 : 0x7E00));
  if (size < 0x38800000) return (uint16_t)(sign | (uint32_t)((sign ? -value : value) * (1 << 24)));
  return (uint16_t)(sign | (size - 0x38000000) >> 13);
}

static inline float float_from_f16(uint16_t half) {
  const uint32_t size = half & 0x7FFF, bits = (size << 13) + (size >= 0x7C00 ? 0x70000000 : 0x38000000);
  float value = (float)size / (1 << 24);
  if (size >= 0x400) memcpy(&value, &bits, sizeof value);
  return half >> 15 ? -value : value;
}

/* In bytes. */
typedef struct {
  int64_t mapped, resident;
} memory_use;

/* Each has page_bytes, map_pages, open_pages, unmap_pages and process_memory. */
#ifdef _WIN32
#include "on_windows.h"
#else
#include "on_posix.h"
#endif

/* Zeroed memory between two inaccessible pages, touching one of them. Pages cost nothing until they are written. */
typedef enum { GUARD_AFTER, GUARD_BEFORE } guard_side;

static inline size_t whole_pages(size_t bytes) { return (bytes + page_bytes() - 1) / page_bytes() * page_bytes(); }

static inline void* guarded_alloc(size_t bytes, guard_side side) {
  const size_t span = whole_pages(bytes);
  char* start = map_pages(span + 2 * page_bytes()) + page_bytes();
  if (span > 0) open_pages(start, span);
  return side == GUARD_AFTER ? start + (span - bytes) : start;
}

static inline void guarded_free(void* data, size_t bytes) {
  char* start = (char*)data - (uintptr_t)data % page_bytes();
  unmap_pages(start - page_bytes(), whole_pages(bytes) + 2 * page_bytes());
}

/* A file of vectors: `#` comments, a header, then rows. Read it with
 *   tsv row;
 *   for (tsv_open(&row, "NAME.tsv"); tsv_next(&row);) tsv_check_digest(&row, ...); */
enum { TSV_LINE_BYTES = 1024 };
typedef struct {
  FILE* file;
  const char* path;
  int line, checked;
  char header[TSV_LINE_BYTES], cells[TSV_LINE_BYTES]; /* Strings laid end to end, closed by an empty one. */
} tsv;

static inline bool tsv_read_line(tsv* table, char* cells) {
  do {
    if (!fgets(cells, TSV_LINE_BYTES, table->file)) return false;
    table->line++;
  } while (cells[0] == '#');
  CHECK_MSG(strchr(cells, '\n'), "%s:%d: the line has no end", table->path, table->line);
  for (; *cells; cells++) {
    if (*cells == '\t' || *cells == '\n') *cells = '\0';
  }
  return true;
}

static inline void tsv_open(tsv* table, const char* path) {
  memset(table, 0, sizeof *table);
  table->path = path;
  table->file = fopen(path, "r");
  CHECK_MSG(table->file && tsv_read_line(table, table->header), "cannot read %s: run in c_tests/vectors", path);
}

/* Past the last row it closes the file, and fails if no digest was checked. */
static inline bool tsv_next(tsv* table) {
  if (tsv_read_line(table, table->cells)) return true;
  fclose(table->file);
  CHECK_MSG(table->checked > 0, "%s: no row was checked", table->path);
  printf("%s: %d digests match\n", table->path, table->checked);
  return false;
}

static inline const char* tsv_text(const tsv* row, const char* column) {
  const char *name = row->header, *cell = row->cells;
  for (; *name && *cell && strcmp(name, column) != 0; name += strlen(name) + 1) cell += strlen(cell) + 1;
  CHECK_MSG(*name && *cell, "%s:%d: no column %s", row->path, row->line, column);
  return cell;
}

static inline bool tsv_is(const tsv* row, const char* column, const char* text) {
  return strcmp(tsv_text(row, column), text) == 0;
}
static inline int64_t tsv_int(const tsv* row, const char* column) { return strtoll(tsv_text(row, column), NULL, 10); }
static inline uint64_t tsv_hex(const tsv* row, const char* column) { return strtoull(tsv_text(row, column), NULL, 16); }
static inline double tsv_double(const tsv* row, const char* column) { return strtod(tsv_text(row, column), NULL); }

static inline void tsv_check_digest(tsv* row, uint64_t digest) {
  CHECK_MSG(digest == tsv_hex(row, "digest"), "%s:%d: the digest is %016" PRIx64 ", not %s", row->path, row->line,
            digest, tsv_text(row, "digest"));
  row->checked++;
}

#endif
