// As much of CUDA as the kernels use, on one CPU thread. Blocks run one after another. Each of a
// block's threads is a fiber, which runs until its next __syncthreads().
#include <math.h>
#include <stdlib.h>
#include <ucontext.h>

#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __shared__ static

static struct { unsigned x; } threadIdx, blockIdx, gridDim;

inline double __longlong_as_double(long long bits) { return __builtin_bit_cast(double, bits); }

namespace emulator {

constexpr unsigned MAX_THREADS = 1024, STACK_BYTES = 128 * 1024;
static struct Fiber {
  void* resume[5];
  void* stack;
  bool finished;
} fibers[MAX_THREADS];
static void* scheduler[5];
static void (*kernel)(void**);
static void** arguments;

// swapcontext makes a system call, so it only starts a fiber, and these do the switching.
// noipa: the compiler must not assume that a call to one spares any register or variable.
#define SWITCHING __attribute__((noipa, no_sanitize_address)) static

SWITCHING void jump(void** to) { __builtin_longjmp(to, 1); }

SWITCHING void yield() {
  if (!__builtin_setjmp(fibers[threadIdx.x].resume)) jump(scheduler);
}

static void serve() {
  for (;; yield()) {
    kernel(arguments);
    fibers[threadIdx.x].finished = true;
  }
}

SWITCHING void start(Fiber& fiber) {
  ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_sp = fiber.stack = malloc(STACK_BYTES);
  context.uc_stack.ss_size = STACK_BYTES;
  makecontext(&context, serve, 0);
  setcontext(&context);
}

SWITCHING void resume(Fiber& fiber) {
  if (__builtin_setjmp(scheduler)) return;
  if (fiber.stack) jump(fiber.resume);
  start(fiber);
}

// Returns 1 if some threads of a block left while others waited at a barrier.
static int launch(unsigned blocks, unsigned threads, bool backwards) {
  gridDim.x = blocks;
  for (unsigned b = 0; b < blocks; ++b) {
    blockIdx.x = backwards ? blocks - 1 - b : b;
    unsigned finished = 0;
    while (finished == 0) {
      for (unsigned t = 0; t < threads; ++t) {
        threadIdx.x = backwards ? threads - 1 - t : t;
        Fiber& fiber = fibers[threadIdx.x];
        fiber.finished = false;
        resume(fiber);
        finished += fiber.finished;
      }
    }
    if (finished < threads) {
      for (Fiber& fiber : fibers) free(fiber.stack), fiber.stack = nullptr;  // to start afresh
      return 1;
    }
  }
  return 0;
}

// Parameter types as NumPy's type characters, a pointer's followed by "*".
template <class T> constexpr char letter = '?';
template <> constexpr char letter<double> = 'd';
template <> constexpr char letter<float> = 'f';
template <> constexpr char letter<long long> = 'l';
template <> constexpr char letter<int> = 'i';
template <class T> constexpr char letter<const T> = letter<T>;
template <class T> constexpr char letter<T*> = letter<T>;
template <class T> constexpr char star = ' ';
template <class T> constexpr char star<T*> = '*';

template <class... Parameters> const char* signature(void (*)(Parameters...)) {
  static char text[2 * sizeof...(Parameters) + 1];
  char* next = text;
  ((*next++ = letter<Parameters>, *next++ = star<Parameters>), ...);
  return text;
}

template <class... Parameters> void unpack(void (*function)(Parameters...), void** values) {
  struct Call {  // braces evaluate in order
    Call(void (*function)(Parameters...), Parameters... given) { function(given...); }
  };
  Call{function, *static_cast<Parameters*>(*values++)...};
}

}  // namespace emulator

inline void __syncthreads() { emulator::yield(); }

#define EXPORT(name)                                                                    \
  extern "C" const char* signature_##name() { return emulator::signature(name); }      \
  extern "C" int launch_##name(unsigned blocks, unsigned threads, bool backwards,      \
                               void** values) {                                        \
    emulator::kernel = [](void** given) { emulator::unpack(name, given); };            \
    emulator::arguments = values;                                                      \
    return emulator::launch(blocks, threads, backwards);                               \
  }
