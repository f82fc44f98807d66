// Enough of CUDA to run the back end's C++.
//
// Blocks run one after another, in shuffled order. A block's threads are fibers. They too start
// in shuffled order, and they yield before every atomic and at every shuffle or barrier, so
// code that depends on an order fails. Every array access is checked.
#include <setjmp.h>
#include <ucontext.h>

#include <cmath>
#include <cstddef>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <tuple>
#include <unordered_set>

#define __device__ inline
#define __shared__ static
#define __global__
using std::abs;
using std::fmax;
using std::fmin;

template <class A, class B> auto min(A a, B b) { return b < a ? b : a; }
template <class A, class B> auto max(A a, B b) { return a < b ? b : a; }
static inline float exp(float x) { return expf(x); }
static inline float log(float x) { return logf(x); }
static inline float sqrt(float x) { return sqrtf(x); }

struct dim3 { unsigned x, y, z; };
static dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace emulator {

constexpr unsigned MAX_THREADS = 128, LANES = 32, STACK_BYTES = 1 << 16;

struct Fiber {
  jmp_buf resume;
  dim3 index;
  bool done;
  unsigned shuffles, barriers;
  unsigned long long shuffle_values[2];  // a lane can be at most one shuffle ahead of its partner
};

static Fiber fibers[MAX_THREADS];
static unsigned current;
static bool progressed;
static jmp_buf scheduler, caller;
static void (*body)();
static std::unordered_set<size_t>* sectors;  // of 32 bytes, that a launch touches, or null
static char failure[200];
static unsigned long long random_state;

[[noreturn]] static void fail(const char* format, long long a, long long b) {
  snprintf(failure, sizeof failure, format, a, b);
  _longjmp(caller, 1);
}

static inline void record_access(const void* address) {
  if (sectors && address) sectors->insert(reinterpret_cast<size_t>(address) / 32);
}

static unsigned random_below(unsigned limit) {
  random_state = random_state * 6364136223846793005ull + 1442695040888963407ull;
  return (random_state >> 33) % limit;
}

static void shuffle(unsigned* order, unsigned count) {
  for (unsigned i = 0; i < count; i++) {
    unsigned j = random_below(i + 1);
    order[i] = order[j];
    order[j] = i;
  }
}

static void yield() {
  if (!_setjmp(fibers[current].resume)) _longjmp(scheduler, 1);
}

static void fiber_main() {
  for (;;) {
    yield();
    body();
    fibers[current].done = progressed = true;
  }
}

// makecontext gives each fiber a stack. Switches use _longjmp, which makes no system call.
static void start_fibers() {
  static char stacks[MAX_THREADS][STACK_BYTES];
  for (current = 0; current < MAX_THREADS; current++) {
    ucontext_t context;
    getcontext(&context);
    context.uc_stack = {stacks[current], 0, STACK_BYTES};
    makecontext(&context, fiber_main, 0);
    if (!_setjmp(scheduler)) setcontext(&context);
  }
}

static void resume(unsigned thread) {
  current = thread;
  threadIdx = fibers[thread].index;
  if (!_setjmp(scheduler)) _longjmp(fibers[thread].resume, 1);
}

static void run_block() {
  const unsigned threads = blockDim.x * blockDim.y * blockDim.z;
  if (threads > MAX_THREADS) fail("%lld threads in a block, above %lld", threads, MAX_THREADS);
  for (unsigned t = 0; t < threads; t++) {
    fibers[t].index = {t % blockDim.x, t / blockDim.x % blockDim.y, t / blockDim.x / blockDim.y};
    fibers[t].done = false;
    fibers[t].shuffles = fibers[t].barriers = 0;
  }
  unsigned order[MAX_THREADS];
  for (unsigned running = threads; running > 0;) {
    shuffle(order, threads);
    progressed = false;
    for (unsigned t = 0; t < threads; t++) {
      if (fibers[order[t]].done) continue;
      resume(order[t]);
      running -= fibers[order[t]].done;
    }
    if (!progressed) fail("deadlock: %lld of %lld threads wait for others", running, threads);
  }
}

// Returns an empty string, or the error message.
static const char* launch(void (*kernel)(), const unsigned* sizes, unsigned long long seed) {
  gridDim = {sizes[0], sizes[1], sizes[2]};
  blockDim = {sizes[3], sizes[4], sizes[5]};
  body = kernel;
  random_state = seed;
  failure[0] = 0;
  const unsigned blocks = gridDim.x * gridDim.y * gridDim.z;
  unsigned* const order = static_cast<unsigned*>(calloc(blocks, sizeof(unsigned)));
  shuffle(order, blocks);
  if (!_setjmp(caller)) {
    start_fibers();
    for (unsigned b = 0; b < blocks; b++) {
      blockIdx = {order[b] % gridDim.x, order[b] / gridDim.x % gridDim.y,
                  order[b] / gridDim.x / gridDim.y};
      run_block();
    }
  }
  free(order);
  return failure;
}

template <class T, class Update> T atomically(T* address, Update update) {
  progressed = true;
  yield();
  progressed = true;
  const T before = *address;
  *address = update(before);
  return before;
}

}  // namespace emulator

template <class T> T atomicAdd(T* a, T v) { return emulator::atomically(a, [=](T x) { return x + v; }); }
template <class T> T atomicMin(T* a, T v) { return emulator::atomically(a, [=](T x) { return min(x, v); }); }
template <class T> T atomicMax(T* a, T v) { return emulator::atomically(a, [=](T x) { return max(x, v); }); }
template <class T> T atomicCAS(T* a, T expected, T v) {
  return emulator::atomically(a, [=](T x) { return x == expected ? v : x; });
}

template <class T> T __shfl_xor_sync(unsigned, T value, int lane_mask, int) {
  using namespace emulator;
  Fiber& self = fibers[current];
  const unsigned first = current / LANES * LANES, generation = self.shuffles++;
  memcpy(&self.shuffle_values[generation % 2], &value, sizeof value);
  progressed = true;
  for (unsigned lane = first; lane < first + LANES; lane++)
    while (fibers[lane].shuffles <= generation) yield();
  memcpy(&value, &fibers[current ^ lane_mask].shuffle_values[generation % 2], sizeof value);
  progressed = true;
  return value;
}

static void __syncthreads() {
  using namespace emulator;
  const unsigned generation = fibers[current].barriers++;
  progressed = true;
  for (unsigned thread = 0; thread < blockDim.x * blockDim.y * blockDim.z; thread++)
    while (fibers[thread].barriers <= generation) yield();
  progressed = true;
}

template <class T> T __ldg(const T* address) {
  emulator::record_access(address);
  return *address;
}

#define CHECK_INDEX(index, length, address)                                        \
  if (index < 0 || index >= length) emulator::fail("index %lld on an axis of %lld", index, length); \
  emulator::record_access(address)

// As the driver does, this reads each argument as the type that the kernel declares.
template <class... Types> void call_with(void (*kernel)(Types...), void** arguments) {
  std::apply(kernel, std::tuple<Types...>{*static_cast<Types*>(*arguments++)...});
}
