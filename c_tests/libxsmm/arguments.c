/* A bad argument changes no output and leaves a message that names it. */
#include "reference.h"

#include <limits.h>
#include <sparq.h>
#ifdef __linux__
#include <sys/resource.h>
#endif

#define CHECK_ERROR_HAS(text) \
  CHECK_MSG(strcasestr(sparq_last_error(), text), "no \"%s\" in the message \"%s\"", text, sparq_last_error())

static void check_init_refused(int m, int n, int k) {
  product p;
  memset(&p, 0x55, sizeof p);
  libxsmm_spmdm_init(m, n, k, 1, &p.handle, &p.slices);
  CHECK_MSG(!p.slices, "%d x %d x %d was not refused", m, n, k);
  CHECK(!p.handle.base_ptr_scratch_A && !p.handle.base_ptr_scratch_B_scratch_C);
  CHECK(block_count(&p, CREATE) == 0 && block_count(&p, COMPUTE) == 0);
  libxsmm_spmdm_destroy(&p.handle);
}

/* These functions return no status, so a user who never asks for the message still sees one. */
static void only_the_first_message_goes_to_stderr(void) {
  FILE* capture = tmpfile();
  const int real_stderr = dup(STDERR_FILENO);
  CHECK(capture && real_stderr >= 0 && dup2(fileno(capture), STDERR_FILENO) >= 0);
  product p;
  libxsmm_spmdm_init(-101, 1, 1, 1, &p.handle, &p.slices);
  libxsmm_spmdm_init(-202, 1, 1, 1, &p.handle, &p.slices);
  CHECK(dup2(real_stderr, STDERR_FILENO) >= 0 && close(real_stderr) == 0);
  char printed[1024] = "";
  rewind(capture);
  CHECK(fread(printed, 1, sizeof printed - 1, capture) > 0 && fclose(capture) == 0);
  CHECK_MSG(strstr(printed, "-101") && !strstr(printed, "-202"), "stderr had: %s", printed);
  CHECK_ERROR_HAS("-202");
}

static void* fail_on_another_thread(void* unused) {
  CHECK(sparq_last_error()[0] == '\0');
  check_init_refused(-404, 1, 1);
  return unused;
}

static void each_thread_has_its_own_message(void) {
  check_init_refused(-303, 1, 1);
  pthread_t thread;
  CHECK(pthread_create(&thread, NULL, fail_on_another_thread, NULL) == 0 && pthread_join(thread, NULL) == 0);
  CHECK_ERROR_HAS("-303");
}

static void impossible_sizes_are_refused(void) {
  check_init_refused(8, -5, 8);
  CHECK_ERROR_HAS("-5");
  check_init_refused(8, 8, INT_MIN);
  CHECK_ERROR_HAS("-2147483648");
  check_init_refused(INT_MAX, INT_MAX, INT_MAX);
  check_init_refused(INT_MAX, 1, INT_MAX);

  /* This one can be served, if rounding N up to whole blocks does not overflow. */
  product p;
  libxsmm_spmdm_init(1, INT_MAX, 1, 1, &p.handle, &p.slices);
  CHECK(block_count(&p, COMPUTE) > 0 && p.handle.nb == (INT_MAX - 1) / p.handle.bn + 1);
  libxsmm_spmdm_destroy(&p.handle);
}

static void failed_allocation_is_refused(void) {
#ifdef __linux__
  struct rlimit usual, now;
  CHECK(getrlimit(RLIMIT_AS, &usual) == 0);
  const struct rlimit tight = {process_memory().mapped + (1 << 20), usual.rlim_max};
  CHECK(setrlimit(RLIMIT_AS, &tight) == 0 && getrlimit(RLIMIT_AS, &now) == 0);
  if (now.rlim_cur != tight.rlim_cur) return; /* qemu-user ignores this limit. */
  check_init_refused(1 << 20, 1, 1 << 19);
  CHECK(setrlimit(RLIMIT_AS, &usual) == 0);
#endif
}

static void a_null_handle_has_no_effect(void) {
  libxsmm_spmdm_handle handle;
  libxsmm_CSR_sparseslice slice = {NULL, NULL, NULL}, *slices = &slice;
  float value = 1, c = 5;
  libxsmm_spmdm_init(1, 1, 1, 1, &handle, NULL);
  CHECK_ERROR_HAS("slices");
  libxsmm_spmdm_createSparseSlice_fp32_thread(NULL, 'N', &value, slices, 0, 0, 1);
  CHECK_ERROR_HAS("handle");
  libxsmm_spmdm_compute_fp32_thread(NULL, 'N', 'N', &value, slices, &value, 'N', &value, &c, 0, 0, 1);
  CHECK(c == 5);
  libxsmm_spmdm_init(1, 1, 1, 1, NULL, &slices);
  CHECK(libxsmm_spmdm_get_num_createSparseSlice_blocks(NULL) == 0 && libxsmm_spmdm_get_num_compute_blocks(NULL) == 0);
  libxsmm_spmdm_destroy(NULL);
}

/* Runs block 0 of `phase` on a copy of the product `p` in which `member` is null. */
#define CHECK_NULL_REFUSED(p, phase, member, name) \
  do {                                             \
    product broken = p;                            \
    broken.member = NULL;                          \
    check_init_refused(-1, 1, 1);                  \
    run_block(&broken, phase, 0, 0, 1);            \
    CHECK_ERROR_HAS(name);                         \
    CHECK_ERROR_HAS("null");                       \
  } while (0)

static void bad_blocks_have_no_effect(bool bf16) {
  const recipe r = {.m = 40, .n = 30, .k = 20, .percent_non_zero = 40, .bf16 = bf16};
  product p = prepare(&r);
  run_phase(&p, CREATE, 1, false);
  for (phase phase = CREATE; phase <= COMPUTE; phase++) {
    const int blocks[] = {-1, block_count(&p, phase), INT_MAX, INT_MIN};
    for (int i = 0; i < 4; i++) {
      char id[16];
      snprintf(id, sizeof id, "%d", blocks[i]);
      run_block(&p, phase, blocks[i], 0, 1);
      CHECK_ERROR_HAS("block_id");
      CHECK_ERROR_HAS(id);
    }
    CHECK_NULL_REFUSED(p, phase, slices, "slices");
  }
  CHECK_NULL_REFUSED(p, CREATE, a.data, "a ");
  CHECK_NULL_REFUSED(p, COMPUTE, b.data, "b ");
  CHECK_NULL_REFUSED(p, COMPUTE, c.data, "c ");
  CHECK_NULL_REFUSED(p, COMPUTE, beta, "beta");
  check_c_untouched(&p);

  run_phase(&p, COMPUTE, 1, false);
  check_result(&p, 0);
  product_free(&p);
}

int main(void) {
  only_the_first_message_goes_to_stderr();
  each_thread_has_its_own_message();
  impossible_sizes_are_refused();
  failed_allocation_is_refused();
  a_null_handle_has_no_effect();
  bad_blocks_have_no_effect(false);
  bad_blocks_have_no_effect(true);
  return 0;
}
