/* The part of support.h for MinGW. windows.h is slow to compile and takes many names, so only on_windows.c sees it. */
#ifdef __cplusplus
extern "C" {
#endif
/* They are inaccessible until they are opened. */
char* map_pages(size_t bytes);
void open_pages(char* start, size_t bytes);
void unmap_pages(char* start, size_t bytes);
memory_use process_memory(void);
#ifdef __cplusplus
}
#endif

static inline size_t page_bytes(void) { return 4096; }

/* What the clients use of POSIX and MinGW lacks. */
#define setenv(name, value, overwrite) _putenv_s(name, value)
#define unsetenv(name) _putenv_s(name, "")

static inline const char* strcasestr(const char* text, const char* words) {
  for (; *text; text++) {
    if (_strnicmp(text, words, strlen(words)) == 0) return text;
  }
  return NULL;
}
