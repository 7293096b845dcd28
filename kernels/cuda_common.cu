{# What both variants share: one cell's arithmetic, the error sum, and the rules. #}
#pragma nv_diag_suppress 177, 550  // a problem may leave anything here unused

typedef {{ real }} real;
typedef {{ index }} Index;
constexpr int AXES = {{ stencil.dimensions }};
constexpr int SLOWEST = AXES - 1;
constexpr int FIELDS = {{ stencil.fields | length }};
constexpr int STAGES = {{ tableau.stages }};
constexpr int CARRIES = {{ carries }};
constexpr int TIMED = {{ [timed | length, 1] | max }};
constexpr int BLOCK = {{ layout.block }};
constexpr bool FSAL = {{ tableau.fsal | lower }};

namespace rules {
{{ rules }}
}

// As engines.cuda.STATUS_DTYPE.
struct Status {
  rules::Cursor cursor;
  long long current;  // which of the two copies holds the state
  long long single;   // 1 if the host judges the attempt
  double squares;     // the last attempt's sum of squared scaled errors
};

// The arguments of every kernel, in the order in which engines.cuda passes them.
#define PARAMETERS \
  Status* status, double* cycles, double* advice, double* attempts, double* trials, \
  double* partials, unsigned* arrived, real* states, real* slopes, real* work, \
  double rtol, double atol, double size, long long halo, long long first, long long whole \
{% for axis in range(stencil.dimensions) %}
  , long long extent{{ axis }} \
{% endfor %}
{% for constant in stencil.constants %}
  , double {{ constant }} \
{% endfor %}
{% for table in stencil.tables %}
  , const real* __restrict__ {{ table }} \
{% endfor %}

struct Grid {
  real rtol, atol;
  // Along the slowest axis: the slab's halo, the first stored cell's index in the whole grid,
  // and the whole grid's extent.
  Index halo, first, whole;
  Index extent[AXES];  // stored cells along x, y, z
{% for constant in stencil.constants %}
  double {{ constant }};
{% endfor %}
{% for table in stencil.tables %}
  const real* {{ table }};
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
  // One of the state-sized arrays in a buffer.
  __device__ real* copy(real* buffer, long long which) const {
    return buffer + which * FIELDS * cells();
  }
};

#define GRID Grid { \
  real(rtol), real(atol), Index(halo), Index(first), Index(whole), \
  { {% for axis in range(stencil.dimensions) %}Index(extent{{ axis }}), {% endfor %}}, \
  {{ (stencil.constants | list + stencil.tables | list) | join(", ") }} }

struct Place {
  Index at[AXES];      // among the stored cells
  bool edge[AXES][2];  // whether the cell is the whole grid's first, or last, along the axis
};

struct Cell {
  real y[FIELDS];      // at the start of the step
  real input[FIELDS];  // of the coming stage; at the end, the new state
  real carry[CARRIES][FIELDS];
};

__device__ __forceinline__ void fetch(const Grid& g, const real* array, Index i, real* values) {
#pragma unroll
  for (int f = 0; f < FIELDS; ++f) values[f] = array[f * g.cells() + i];
}

__device__ __forceinline__ void store(const Grid& g, real* array, Index i, const real* values) {
#pragma unroll
  for (int f = 0; f < FIELDS; ++f) array[f * g.cells() + i] = values[f];
}

// What expressions may call, beyond CUDA's own mathematics. As in NumPy, a NaN spreads.
template <class T> __device__ T select(T test, T a, T b) { return test > T(0) ? a : b; }
template <class T> __device__ T maximum(T a, T b) { return a > b || a != a ? a : b; }
template <class T> __device__ T minimum(T a, T b) { return a < b || a != a ? a : b; }
template <class T> __device__ T ipow(T base, int exponent) {
  T power = base;
  for (int i = 1; i < exponent; ++i) power *= base;
  return power;
}

// The parts that depend on time alone, worked out in double once for a block.
__device__ inline void time_parts(const Grid& g, const rules::Cursor& c, int stage, real* timed) {
{% if timed %}
  double t = c.t_next;
{% for fraction in fractions %}
{% if fraction != 1 %}
  if (stage == {{ loop.index0 }}) t = c.t + {{ fraction }} * c.h;
{% endif %}
{% endfor %}
{% for part in timed %}
  timed[{{ loop.index0 }}] = real({{ part }});
{% endfor %}
{% endif %}
}

// The right-hand side at one cell. `beside(field, axis, end)` gives the next stored cell's value.
template <bool WALLS, class Beside>
__device__ __forceinline__ void slope_at(const Grid& g, const Place& place, const real* timed,
                                         const real* input, Beside beside, real* k) {
{% for field in stencil.fields %}
  const real {{ field }} = input[{{ loop.index0 }}];
{% endfor %}
{% for n in stencil.neighbours %}
  real {{ n.symbol }} = beside({{ n.field }}, {{ n.axis }}, {{ n.end }});
{% if n in ghosts %}
  if (WALLS && place.edge[{{ n.axis }}][{{ n.end }}]) {{ n.symbol }} = {{ ghosts[n] }};
{% endif %}
{% endfor %}
{% for name, code in rates %}
  const real {{ name }} = {{ code }};
{% endfor %}
{% for field in stencil.fields %}
  k[{{ loop.index0 }}] = rate{{ loop.index0 }};
{% endfor %}
}

// Takes a stage's slope into the cell's sums; see codegen.cuda_stages.
template <int STAGE>
__device__ __forceinline__ void absorb(Cell& cell, const real* k, real h) {
#pragma unroll
  for (int f = 0; f < FIELDS; ++f) {
{% for stage in stages %}
    if constexpr (STAGE == {{ loop.index0 }}) {
{% if stage.increment is not none %}
      cell.input[f] = cell.y[f] + h * ({{ weighted(stage.increment) }});
{% endif %}
{% for slot, terms in stage.carries.items() %}
      const real sum{{ slot }} = {{ weighted(terms) }};
{% endfor %}
{% for slot in stage.carries %}
      cell.carry[{{ slot }}][f] = sum{{ slot }};
{% endfor %}
    }
{% endfor %}
  }
}

__device__ __forceinline__ real squared_error(const Grid& g, const Cell& cell, real h) {
  real squares = 0;
#pragma unroll
  for (int f = 0; f < FIELDS; ++f) {
    const real scale = g.atol + g.rtol * fmax(fabs(cell.y[f]), fabs(cell.input[f]));
    // The last term turns an infinite result, which would pass any test, into NaN.
    const real scaled = (h * cell.carry[0][f] + real(0) * cell.input[f]) / scale;
    squares += scaled * scaled;
  }
  return squares;
}

// The sum over the block, in a fixed order. Only thread 0 gets it.
__device__ inline double block_sum(double mine) {
  constexpr int LANES = 16;
  __shared__ double values[BLOCK];
  values[threadIdx.x] = mine;
  __syncthreads();
  if (threadIdx.x < LANES) {
    for (int i = LANES; i < BLOCK; i += LANES) mine += values[threadIdx.x + i];
    values[threadIdx.x] = mine;
  }
  __syncthreads();
  if (threadIdx.x == 0)
    for (int i = 1; i < LANES; ++i) mine += values[i];
  return mine;
}

// Ends an attempt. Whichever block arrives last adds up all blocks' errors and runs the rules.
// By then every block has read the status, so it may change.
__device__ inline void finish(double mine, Status* status, double* cycles, double* advice,
                              double* attempts, double* trials, double* partials,
                              unsigned* arrived, double size) {
  __shared__ bool last;
  mine = block_sum(mine);
  if (threadIdx.x == 0) {
    partials[blockIdx.x] = mine;
    __threadfence();
    last = atomicInc(arrived, gridDim.x - 1) == gridDim.x - 1;  // and wraps to 0
    __threadfence();
  }
  __syncthreads();
  if (!last) return;

  // The rules work on a copy in shared memory, so that they wait for device memory only once.
  constexpr int WORDS = sizeof(Status) / 8;
  static_assert(WORDS <= BLOCK, "a thread copies one word");
  __shared__ union { Status now; long long words[WORDS]; } copy;
  long long* words = reinterpret_cast<long long*>(status);
  if (threadIdx.x < WORDS) copy.words[threadIdx.x] = words[threadIdx.x];

  mine = 0;
  for (unsigned i = threadIdx.x; i < gridDim.x; i += BLOCK) mine += __ldcg(partials + i);
  mine = block_sum(mine);
  if (threadIdx.x == 0) {
    Status& now = copy.now;
    now.squares = mine;
    const double error = sqrt(mine / size);
    if (!now.single && rules::conclude(now.cursor, error, cycles, advice, attempts, trials))
      now.current ^= 1;
  }
  __syncthreads();
  if (threadIdx.x < WORDS) words[threadIdx.x] = copy.words[threadIdx.x];
}

extern "C" __global__ void begin_plan(PARAMETERS) { rules::begin(status->cursor, cycles, advice); }
