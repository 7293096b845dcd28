{# The error test's measures, combined in a fixed order so that a run repeats bit for bit. #}

// What is measured of each field, as in core.error_test.
{% for name in ("SQUARES", "ERROR", "CHANGE", "SPEED", "SIZE", "PEAKS") %}
constexpr int {{ name }} = {{ error_test[name] }};
{% endfor %}
constexpr int MEASURES = 1 + PEAKS;
constexpr int RULE_THREADS = {{ rule_threads }};

// A NaN shows in the squares, so the peaks may drop it.
template <class T> __device__ __forceinline__ T combined(int measure, T a, T b) {
  return measure == SQUARES ? a + b : fmax(a, b);
}

// Thread m gets measure m of the whole block. `tally` is shared memory.
template <int THREADS, class T>
__device__ __forceinline__ double over_block(const T* mine, double (&tally)[MEASURES][THREADS]) {
  constexpr int LANES = 16;
  static_assert(MEASURES * LANES <= THREADS, "each measure has its own lanes");
  __syncthreads();  // whatever lay in `tally` has been read
#pragma unroll
  for (int m = 0; m < MEASURES; ++m) tally[m][threadIdx.x] = mine[m];
  __syncthreads();
  if (const int m = threadIdx.x / LANES, lane = threadIdx.x % LANES; m < MEASURES) {
    double value = 0;
    for (int i = lane; i < THREADS; i += LANES) value = combined(m, value, tally[m][i]);
    tally[m][lane] = value;
  }
  __syncthreads();
  double value = 0;
  if (const int m = threadIdx.x; m < MEASURES)
    for (int i = 0; i < LANES; ++i) value = combined(m, value, tally[m][i]);
  return value;
}

// `partials` has every block's measures, by field, measure and block.
#define MEASURING const double* partials, long long blocks, long long fields, double* measures

// On one block: makes them into the measures that the error test takes.
__device__ __forceinline__ void gather(MEASURING) {
  __shared__ double tally[MEASURES][RULE_THREADS];
  double squares = 0;
  for (int f = 0; f < fields; ++f) {
    double mine[MEASURES] = {};
    for (int block = threadIdx.x; block < blocks; block += RULE_THREADS) {
#pragma unroll
      for (int m = 0; m < MEASURES; ++m)
        mine[m] = combined(m, mine[m], partials[(f * MEASURES + m) * blocks + block]);
    }
    const double value = over_block(mine, tally);
    if (threadIdx.x == SQUARES)
      measures[SQUARES] = squares += value;
    else if (threadIdx.x < MEASURES)
      measures[f * PEAKS + threadIdx.x] = value;
  }
}
