{# What both layouts share: the grid, a sweep's orders, and one cell's arithmetic. #}
namespace rules {
{{ declarations }}
}
{% include "cuda_measures.cu" %}

typedef {{ real }} real;
typedef {{ index }} Index;
constexpr int AXES = {{ program.dimensions }};
constexpr int SLOWEST = AXES - 1;
constexpr int FIELDS = {{ fields }};
constexpr int PASSES = {{ passes | length }};
// A stage's values at a cell are its fields, the earlier passes' results, and then the rates.
constexpr int RATES = FIELDS + {{ intermediates }};
constexpr int VALUES = RATES + FIELDS;
constexpr int CLOCKS = {{ [clocks | length, 1] | max }};
constexpr int BLOCK = {{ layout.block }};
constexpr bool COMPENSATED = {{ compensated | lower }};

// As backends.cuda.holdings: what a cell holds, and then the rest of what has a weight.
constexpr int SUMS = {{ holdings.sums }};
constexpr int HELD = SUMS + {{ holdings.slopes }};
enum { SLOPE = HELD, HISTORY, OLDER_HISTORY, FRESH, SCALE, WEIGHTS };
constexpr int HISTORIES = {{ holdings.scheme.histories | length }};
constexpr int NOWHERE = {{ nowhere }};

// The layers of halo that a stage uses up.
__device__ constexpr int reach(int axis) {
  return {% for axis in range(program.dimensions) %}axis == {{ axis }} ? {{ program.reach(axis) }} : {% endfor %}0;
}

// The arguments of every sweep, in the order in which backends.cuda.sweeper passes them.
#define PARAMETERS \
  const rules::Progress* progress, long long ahead, long long depth, long long width, \
  long long last_row, const double* weights, const int* terms, const int* __restrict__ places, \
  real* states, real* slopes, real* carries, real* histories, real* older_histories, \
  real* bank, real* results, \
  double* partials, const double* exact, real rtol, real atol, \
  long long halo, long long first, long long whole \
{% for axis in range(program.dimensions) %}
  , long long extent{{ axis }} \
{% endfor %}
{% for constant in program.constants %}
  , real constant{{ loop.index0 }} \
{% endfor %}
{% for table in program.tables %}
  , const real* __restrict__ table{{ loop.index0 }} \
{% endfor %}

struct Grid {
  real rtol, atol;
  // Along the slowest axis: the slab's halo, the first stored cell's index in the whole grid,
  // and the whole grid's extent.
  Index halo, first, whole;
  Index extent[AXES];  // stored cells along x, y, z
{% for constant in program.constants %}
  real constant{{ loop.index0 }};
{% endfor %}
{% for table in program.tables %}
  const real* table{{ loop.index0 }};
{% endfor %}

  __device__ Index stride(int axis) const {
    Index cells = 1;
#pragma unroll
    for (int a = 0; a < AXES; ++a) cells *= a < axis ? extent[a] : 1;
    return cells;
  }
  __device__ Index cells() const { return stride(AXES); }
  __device__ Index own_start(int axis) const { return axis == SLOWEST ? halo : 0; }
  __device__ Index own_stop(int axis) const { return extent[axis] - own_start(axis); }
  __device__ Index whole_extent(int axis) const { return axis == SLOWEST ? whole : extent[axis]; }
  // A stored cell's index in the whole grid.
  __device__ Index whole_index(int axis, Index at) const {
    return axis == SLOWEST && halo > 0 ? (first + at) % whole : at;
  }
  // Bit 2·axis is set if that cell is the whole grid's first, and the next bit if it is the last.
  __device__ unsigned edges(int axis, Index at) const {
    const Index i = whole_index(axis, at);
    return ((i == 0) | (i == whole_extent(axis) - 1) << 1) << 2 * axis;
  }
  // One of the state-sized arrays in a buffer.
  __device__ real* copy(real* buffer, int which) const {
    return buffer + static_cast<long long>(which) * FIELDS * cells();
  }
};

#define GRID Grid { \
  rtol, atol, Index(halo), Index(first), Index(whole), \
  { {% for axis in range(program.dimensions) %}Index(extent{{ axis }}), {% endfor %}}, \
  {% for constant in program.constants %}constant{{ loop.index0 }}, {% endfor %}\
  {% for table in program.tables %}table{{ loop.index0 }}, {% endfor %}}

// Which stages of the attempt a launch takes, and what it works on.
struct Sweep {
  int current, total, index, depth;  // see `Progress`
  real *states, *slopes, *carries, *histories, *older_histories, *bank;
  const int* places;

  // Where in the bank a held value lies before the sweep, and after it.
  __device__ int taken(int held) const { return places[index * HELD + held]; }
  __device__ int left(int held) const { return taken(HELD + held); }
  __device__ int done() const { return index * depth; }
  __device__ bool is_idle() const { return done() >= total; }
  __device__ bool closes() const { return done() + depth >= total; }
  __device__ int stages() const { return closes() ? total - done() : depth; }
};

#define SWEEP Sweep { \
  int(progress->current_), int(progress->stages_), int(progress->sweeps_ + ahead), int(depth), \
  states, slopes, carries, histories, older_histories, bank, places }

// What a block works out once for all its cells, in shared memory.
template <int DEPTH> struct Orders {
  real weights[DEPTH][WEIGHTS];
  real clocks[DEPTH][CLOCKS];
};

// What expressions may call, beyond CUDA's own mathematics. As in NumPy, a NaN spreads.
template <class T> __device__ T select(T test, T a, T b) { return test > T(0) ? a : b; }
template <class T> __device__ T maximum(T a, T b) { return a > b || a != a ? a : b; }
template <class T> __device__ T minimum(T a, T b) { return a < b || a != a ? a : b; }
template <class T> __device__ T ipow(T base, int exponent) {
  T power = base;
  for (int i = 1; i < exponent; ++i) power *= base;
  return power;
}

// Weights and clocks are float64 until here.
template <int DEPTH>
__device__ __forceinline__ void take_orders(Orders<DEPTH>& orders, const Sweep& sweep, int width,
                                            int last_row, const double* weights, const int* terms,
                                            const double* exact) {
  for (int i = threadIdx.x; i < sweep.stages() * WEIGHTS; i += BLOCK) {
    const int stage = sweep.done() + i / WEIGHTS;
    const int key = rules::sweep_key(stage, sweep.total, 1, last_row);
    double weight = 0;
    for (int column = 0; column < width; ++column) {
      const double given = weights[stage * width + column];
      weight += terms[key * width + column] == i % WEIGHTS ? given : 0.0;
    }
    orders.weights[i / WEIGHTS][i % WEIGHTS] = real(weight);
  }
{% if clocks %}
  if (threadIdx.x < sweep.stages()) {
    const double t = weights[(sweep.done() + threadIdx.x) * width + {{ time_column }}];
{% for clock in clocks %}
    orders.clocks[threadIdx.x][{{ loop.index0 }}] = real({{ clock }});
{% endfor %}
  }
{% endif %}
  __syncthreads();
}

#define TAKE_ORDERS(orders, sweep) \
  take_orders(orders, sweep, width, last_row, weights, terms, exact)

// One pass at one cell. `beside(array, axis, end)` gives the value in the next stored cell.
template <int PASS, bool WALLS, class Place, class Beside>
__device__ __forceinline__ void compute(const Grid& g, const Place& place, const real* clocks,
                                        Beside beside, real* value) {
{% for pass in passes %}
  if constexpr (PASS == {{ loop.index0 }}) {
{% for block in pass.blocks %}
{% if block.members %}
{% for total in block.totals %}
    {{ total }} = 0;
{% endfor %}
#pragma unroll {{ block.members if layout.name == "tiled" or fields <= 4 else 1 }}
    for (int member = 0; member < {{ block.members }}; ++member) {
{% endif %}
{% for name, array, axis, end in block.neighbours %}
    real {{ name }} = beside({{ array }}, {{ axis }}, {{ end }});
{% endfor %}
{% if block.ghosts %}
    if (const unsigned edges = WALLS ? place.edges() : 0) {
{% for name, neighbour, ghost in block.ghosts %}
      if (edges & {{ 2 ** (2 * neighbour.axis + neighbour.end) }}) {{ name }} = {{ ghost }};
{% endfor %}
    }
{% endif %}
{% for line in block.lines %}
    {{ line }}
{% endfor %}
{% if block.members %}
    }
{% endif %}
{% endfor %}
  }
{% endfor %}
}

// One field of one cell. `i` is its place in a copy of the state.
struct Component {
  real y, slope;    // at the start of the step
  real held[HELD];  // the first is the coming stage's input

  // Where that input lies before a sweep.
  __device__ static const real* input(const Grid& g, const Sweep& sweep) {
    if (sweep.index == 0) return g.copy(sweep.slopes, sweep.current);
    return g.copy(sweep.bank, sweep.taken(0));
  }

  __device__ void load(const Grid& g, const Sweep& sweep, Index i) {
    y = g.copy(sweep.states, sweep.current)[i];
    slope = g.copy(sweep.slopes, sweep.current)[i];
    held[0] = input(g, sweep)[i];
#pragma unroll
    for (int h = 1; h < HELD; ++h)
      held[h] = sweep.taken(h) == NOWHERE ? real(0) : g.copy(sweep.bank, sweep.taken(h))[i];
  }

  // Only what the sweep's own stages have made; older values lie in the bank already.
  __device__ void store(const Grid& g, const Sweep& sweep, int depth, Index i) {
#pragma unroll
    for (int h = 0; h < HELD; ++h)
      if ((h < SUMS ? h : h - SUMS) < depth && sweep.left(h) != NOWHERE)
        g.copy(sweep.bank, sweep.left(h))[i] = held[h];
  }

  // A stage's sum, but for its history.
  __device__ real sum(const real* w, real fresh) const {
    real total = w[SLOPE] * slope;
#pragma unroll
    for (int h = HELD - 1; h >= 0; --h) total += w[h] * held[h];
    return total + w[FRESH] * fresh;
  }

  __device__ void advance(const real* w, real fresh) {
    const real total = sum(w, fresh);
#pragma unroll
    for (int h = HELD - 1; h > 0; --h) held[h] = h == SUMS ? fresh : held[h - 1];
    held[0] = total;
  }

  // Only a step's last stages use the history, so it takes no register.
  __device__ static bool recalls(const real* w) { return HISTORIES > 0 && w[HISTORY] != 0; }
  __device__ static real recalled(const Grid& g, const Sweep& sweep, const real* w, Index i) {
    return w[HISTORY] * g.copy(sweep.histories, sweep.current)[i];
  }

  // The last stage: writes the other copy of each lasting array, and adds to `measures`.
  __device__ void close(const Grid& g, const Sweep& sweep, const real* w, real fresh, Index i,
                        real* measures) const {
    const int other = 1 - sweep.current;
    real error = sum(w, fresh) + (recalls(w) ? recalled(g, sweep, w, i) : real(0));
    if (HISTORIES > 1) {
      error += w[OLDER_HISTORY] * g.copy(sweep.older_histories, sweep.current)[i];
      g.copy(sweep.older_histories, other)[i] = g.copy(sweep.histories, sweep.current)[i];
    }
    const real change = w[SCALE] * held[0];
    const real owed = COMPENSATED ? change + g.copy(sweep.carries, sweep.current)[i] : change;
    const real y_new = y + owed;
    g.copy(sweep.states, other)[i] = y_new;
    g.copy(sweep.slopes, other)[i] = fresh;
    if (COMPENSATED) g.copy(sweep.carries, other)[i] = owed - (y_new - y);
    if (HISTORIES > 0) g.copy(sweep.histories, other)[i] = change;

    const real size = maximum(fabs(y), fabs(y_new)), unit = 1 / (g.atol + g.rtol * size);
    real mine[MEASURES];
    // 0 · size turns an infinite result, which would pass any test, into NaN.
    mine[ERROR] = fabs(error + real(0) * size) * unit;
    mine[SQUARES] = mine[ERROR] * mine[ERROR];
    mine[CHANGE] = fabs(change) * unit;
    mine[SPEED] = fabs(fresh) * unit;
    mine[SIZE] = size * unit;
#pragma unroll
    for (int m = 0; m < MEASURES; ++m) measures[m] = combined(m, measures[m], mine[m]);
  }
};

// Every thread hands in its measures of a field.
__device__ __forceinline__ void hand_in(const real* measures, int field, double* partials,
                                        double (&tally)[MEASURES][BLOCK]) {
  const double value = over_block(measures, tally);
  const long long row = field * MEASURES + threadIdx.x;
  if (threadIdx.x < MEASURES) partials[row * gridDim.x + blockIdx.x] = value;
}

// For a host that judges the attempt itself.
extern "C" __global__ void __launch_bounds__(RULE_THREADS) measure(MEASURING) {
  gather(partials, blocks, fields, measures);
}
