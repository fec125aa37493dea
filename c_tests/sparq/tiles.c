/* Products that take AMX at the level amx, and what that must leave of the host's state. Other levels run the products
 * too.
 *
 * It also runs under Bochs, which takes signed bytes for unsigned ones and loses the tiles when it switches tasks. So
 * no byte is above 127, and there is one thread. */
#include "pool.h"

#include <signal.h>
#include <sys/syscall.h>
#include <ucontext.h>

static void* random_bytes(size_t count) {
  static uint64_t state = 25;
  uint8_t* bytes = guarded_alloc(count, GUARD_AFTER);
  for (size_t at = 0; at < count; at++) bytes[at] = (uint8_t)uniform(&state, 0, 127);
  return bytes;
}

static sparq_layer layer_of(const void* weights) {
  return (sparq_layer){.struct_size = sizeof(sparq_layer),
                       .input_type = SPARQ_U8,
                       .weight_type = SPARQ_I8,
                       .output_type = SPARQ_I32,
                       .weights = weights};
}

static void check_linear(int m, int n, int k) {
  const uint8_t *input = random_bytes((size_t)m * k), *weights = random_bytes((size_t)n * k);
  int32_t* output = guarded_alloc(4 * (size_t)m * n, GUARD_AFTER);
  sparq_layer layer = layer_of(weights);
  layer.input_zero_point = m % 2 * 9;
  sparq_linear* linear;
  CHECK(sparq_linear_create(&layer, n, k, &linear) == SPARQ_OK);
  CHECK(sparq_linear_run(linear, NULL, m, input, k, output, n) == SPARQ_OK);
  for (int at = 0; at < m * n; at++) {
    int32_t sum = 0;
    for (int i = 0; i < k; i++) sum += (input[at / n * k + i] - layer.input_zero_point) * weights[at % n * k + i];
    CHECK_MSG(output[at] == sum, "%d x %d x %d: output %d is %d, not %d", m, n, k, at, output[at], sum);
  }
  sparq_linear_destroy(linear);
}

/* A 3 x 3 kernel with no padding. With the channels first the weights are the left operand, which swaps the signs. */
static void check_convolution(bool channels_last) {
  enum { C = 24, N = 40, SIDE = 9, OUT = SIDE - 2 };
  const uint8_t *input = random_bytes(SIDE * SIDE * C), *weights = random_bytes(N * 9 * C);
  int32_t* output = guarded_alloc(4 * OUT * OUT * N, GUARD_AFTER);
  const sparq_layer layer = layer_of(weights);
  const sparq_conv_shape shape = {
      sizeof shape, channels_last ? SPARQ_NHWC : SPARQ_NCHW, C, N, 1, {3, 3}, {1, 1}, {1, 1}, {0}};
  sparq_conv* conv;
  CHECK(sparq_conv_create(&layer, &shape, &conv) == SPARQ_OK);
  CHECK(sparq_conv_run(conv, NULL, 1, SIDE, SIDE, input, output) == SPARQ_OK);
  for (int pixel = 0; pixel < OUT * OUT; pixel++) {
    for (int n = 0; n < N; n++) {
      int32_t sum = 0;
      for (int i = 0; i < 9 * C; i++) {
        const int tap = channels_last ? i / C : i % 9, channel = channels_last ? i % C : i / 9;
        const int place = (pixel / OUT + tap / 3) * SIDE + pixel % OUT + tap % 3;
        sum += input[channels_last ? place * C + channel : channel * SIDE * SIDE + place] * weights[n * 9 * C + i];
      }
      CHECK(output[channels_last ? pixel * N + n : n * OUT * OUT + pixel] == sum);
    }
  }
  sparq_conv_destroy(conv);
}

/* The sums of these small integers are exact in any order. */
static void check_bf16(void) {
  enum { M = 37, N = 50, K = 75 };
  const uint8_t *a = random_bytes(M * K), *b = random_bytes(K * N);
  uint16_t *left = guarded_alloc(2 * M * K, GUARD_AFTER), *right = guarded_alloc(2 * K * N, GUARD_AFTER), c[M * N];
  for (int at = 0; at < M * K; at++) left[at] = bf16_from_float((float)(a[at] - 60));
  for (int at = 0; at < K * N; at++) right[at] = bf16_from_float((float)(b[at] - 60));
  CHECK(sparq_gemm_bf16(NULL, 1, M, N, K, 1, left, SPARQ_ROW_MAJOR, K, 0, right, SPARQ_ROW_MAJOR, N, 0, 0, c,
                        SPARQ_ROW_MAJOR, N, 0) == SPARQ_OK);
  for (int at = 0; at < M * N; at++) {
    int sum = 0;
    for (int i = 0; i < K; i++) sum += (a[at / N * K + i] - 60) * (b[i * N + at % N] - 60);
    CHECK(c[at] == bf16_from_float((float)sum));
  }
}

/* Q4_0 with a scale of 1. Each block of the input has a 127, so it is not rounded, and the sums are exact. */
static void check_blocks(int m) {
  enum { N = 40, K = 96, BLOCK_BYTES = 18 };
  uint8_t *tensor = random_bytes(N * K / 32 * BLOCK_BYTES), *bytes = random_bytes((size_t)m * K);
  float *input = guarded_alloc(4 * (size_t)m * K, GUARD_AFTER), *output = guarded_alloc(4 * (size_t)m * N, GUARD_AFTER);
  for (int block = 0; block < N * K / 32; block++) memcpy(tensor + block * BLOCK_BYTES, &(uint16_t){0x3C00}, 2);
  for (int at = 0; at < m * K; at++) input[at] = at % 32 == 5 ? 127 : bytes[at];
  sparq_layer layer = layer_of(tensor);
  layer.input_type = layer.output_type = SPARQ_F32;
  layer.weight_type = SPARQ_Q4_0;
  sparq_linear* linear;
  CHECK(sparq_linear_create(&layer, N, K, &linear) == SPARQ_OK);
  CHECK(sparq_linear_run(linear, NULL, m, input, K, output, N) == SPARQ_OK);
  for (int at = 0; at < m * N; at++) {
    float sum = 0;
    for (int i = 0; i < K; i++) {
      const uint8_t pair = tensor[(at % N * K + i) / 32 * BLOCK_BYTES + 2 + i % 16];
      sum += input[at / N * K + i] * (float)((i % 32 < 16 ? pair & 15 : pair >> 4) - 8);
    }
    CHECK_MSG(output[at] == sum, "%d rows of blocks: output %d is %g, not %g", m, at, output[at], sum);
  }
  sparq_linear_destroy(linear);
}

static void check_large_product(void) { check_linear(32, 64, 128); }

#ifdef __x86_64__
static bool has_permission(void) {
  enum { GET_PERMISSIONS = 0x1022, TILE_DATA = 18 };
  uint64_t permissions = 0;
  CHECK(syscall(SYS_arch_prctl, GET_PERMISSIONS, &permissions) == 0);
  return permissions >> TILE_DATA & 1;
}

typedef struct {
  uint8_t bytes[64];
} tile_config;

/* XSAVEC puts the configuration after its header, unless the tiles are not in use. */
static tile_config current_config(void) {
  enum { TILE_CONFIG = 17, AFTER_HEADER = 576 };
  uint8_t area[1024] __attribute__((aligned(64))) = {0};
  __asm__ volatile("xsavec %0" : "+m"(area) : "a"(1 << TILE_CONFIG), "d"(0));
  tile_config config;
  memcpy(&config, area + AFTER_HEADER, sizeof config);
  return config;
}

/* What this program last loaded. */
static tile_config loaded_config;

/* Bochs 3.0 does not decode STTILECFG, so this handler of SIGILL does its work. A CPU never comes here. */
static void stand_in_for_sttilecfg(int number, siginfo_t* info, void* context) {
  (void)number, (void)info;
  static const int registers[] = {REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP, REG_RSI, REG_RDI,
                                  REG_R8,  REG_R9,  REG_R10, REG_R11, REG_R12, REG_R13, REG_R14, REG_R15};
  greg_t* values = ((ucontext_t*)context)->uc_mcontext.gregs;
  const uint8_t* code = (const uint8_t*)values[REG_RIP];
  CHECK_MSG(code[0] == 0xC4 && code[2] == 0x79 && code[3] == 0x49, "an illegal instruction");
  /* The operand is one register. Some registers take an index byte, or a displacement of zero. */
  const int base = code[4] & 7;
  memcpy((void*)values[registers[code[1] & 0x20 ? base : base + 8]], &loaded_config, sizeof loaded_config);
  values[REG_RIP] += 5 + (base == 4) + (code[4] >> 6);
}

/* Linux refuses the tiles to a process with a signal stack that they would overflow. */
static void run_with_small_signal_stack(void) {
  static char stack[8192];
  CHECK(sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof stack}, NULL) == 0);
  check_large_product();
  check_bf16();
  check_blocks(16);
  CHECK(!has_permission());
}

static void check_host_state(void) {
  CHECK(sigaction(SIGILL, &(struct sigaction){.sa_sigaction = stand_in_for_sttilecfg, .sa_flags = SA_SIGINFO}, NULL) ==
        0);
  IN_CHILD(run_with_small_signal_stack());
  check_linear(4, 300, 300);
  CHECK_MSG(!has_permission(), "a few rows asked for the tiles");
  check_large_product();
  CHECK_MSG(has_permission(), "many rows did not ask for the tiles");
  CHECK_MSG(current_config().bytes[0] == 0, "the tiles were not released");

  /* The host has one tile, of 3 rows of 20 bytes. */
  loaded_config = (tile_config){{[0] = 1, [16] = 20, [48] = 3}};
  __asm__ volatile("ldtilecfg %0" : : "m"(loaded_config));
  const tile_config before = current_config();
  check_large_product();
  CHECK(before.bytes[0] == 1 && memcmp(current_config().bytes, before.bytes, sizeof before) == 0);
  __asm__ volatile("tilerelease");
  loaded_config = (tile_config){{0}};
  IN_CHILD(check_large_product());
}
#endif

int main(void) {
#ifdef __x86_64__
  if (strcmp(sparq_isa(), "amx") == 0) check_host_state();
#endif
  const int shapes[][3] = {{1, 200, 256}, {3, 112, 130}, {5, 257, 129}, {16, 48, 192},
                           {33, 70, 67},  {71, 15, 140}, {20, 40, 1100}};
  for (size_t i = 0; i < sizeof shapes / sizeof *shapes; i++) check_linear(shapes[i][0], shapes[i][1], shapes[i][2]);
  check_large_product();
  check_convolution(true);
  check_convolution(false);
  check_bf16();
  for (int rows = 3; rows < 60; rows += 13) check_blocks(rows);
  printf("The products are right at the level %s.\n", sparq_isa());
  return 0;
}
