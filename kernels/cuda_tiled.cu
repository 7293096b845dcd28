{% include "cuda_common.cu" %}

// One kernel per attempt. A block loads a region, which is its tile and a halo, and takes it
// through every stage. The region's outermost cells lack neighbours, so each stage spoils one
// more layer of the halo, and the tile is what stays right. Regions wrap around the grid, as
// often as it takes; walls override that with their ghosts.

constexpr int STRIP = {{ layout.strip }};  // cells of one thread, along the slowest axis
constexpr int HALO = {{ layout.halo }};
constexpr int REGION = BLOCK * STRIP;

__device__ constexpr int threads_along(int axis) {
  return {% for count in layout.threads %}axis == {{ loop.index0 }} ? {{ count }} : {% endfor %}1;
}
__device__ constexpr int region_along(int axis) {
  return threads_along(axis) * (axis == SLOWEST ? STRIP : 1);
}
__device__ constexpr int tile_along(int axis) { return region_along(axis) - 2 * HALO; }
__device__ constexpr int region_stride(int axis) {
  return (axis > 0 ? threads_along(0) : 1) * (axis > 1 ? threads_along(1) : 1);
}

__device__ __forceinline__ Index wrap(Index at, Index extent) {
  if (at >= 0 && at < extent) return at;
  at %= extent;
  return at < 0 ? at + extent : at;
}

// Where the region's layers lie along each axis. In registers, this would crowd out the cells.
struct Layers {
  static constexpr int MOST = {{ layout.region | max }};
  Index at[AXES][MOST];
  bool edge[AXES][MOST][2];
  bool owned[AXES][MOST];
};

// Fills in the block's layers. Returns whether its region meets a wall.
__device__ __forceinline__ bool survey(const Grid& g, Layers& layers) {
  unsigned block = blockIdx.x;
  bool walls = false;
#pragma unroll
  for (int a = 0; a < AXES; ++a) {
    const unsigned tiles = (g.own_stop(a) - g.own_start(a) + tile_along(a) - 1) / tile_along(a);
    const Index tile = a == SLOWEST ? block : block % tiles;
    const Index corner = g.own_start(a) + tile * tile_along(a) - HALO;
    block /= tiles;
    if (const int i = threadIdx.x; i < region_along(a)) {
      const Index at = wrap(corner + i, g.extent[a]), whole = g.whole_index(a, at);
      layers.at[a][i] = at;
      layers.edge[a][i][0] = whole == 0;
      layers.edge[a][i][1] = whole == g.whole_extent(a) - 1;
      layers.owned[a][i] = i >= HALO && i < HALO + tile_along(a) && corner + i < g.own_stop(a);
    }
{% for axis in ghosts | map(attribute="axis") | unique %}
    if (a == {{ axis }}) {
      const Index start = g.whole_index(a, wrap(corner, g.extent[a]));
      walls |= start == 0 || start + region_along(a) >= g.whole_extent(a);
    }
{% endfor %}
  }
  __syncthreads();
  return walls;
}

// The layer, along an axis, of the r-th cell of this thread's strip.
__device__ __forceinline__ int layer(int axis, int r) {
  const int thread = threadIdx.x / region_stride(axis) % threads_along(axis);
  return axis == SLOWEST ? thread * STRIP + r : thread;
}

__device__ __forceinline__ int slot(int r) {
  return layer(SLOWEST, r) * region_stride(SLOWEST) + threadIdx.x % region_stride(SLOWEST);
}

__device__ __forceinline__ Place locate(const Layers& layers, int r) {
  Place place;
#pragma unroll
  for (int a = 0; a < AXES; ++a) {
    place.at[a] = layers.at[a][layer(a, r)];
    place.edge[a][0] = layers.edge[a][layer(a, r)][0];
    place.edge[a][1] = layers.edge[a][layer(a, r)][1];
  }
  return place;
}

__device__ __forceinline__ Index offset(const Grid& g, const Layers& layers, int r) {
  Index cells = 0;
#pragma unroll
  for (int a = 0; a < AXES; ++a) cells += layers.at[a][layer(a, r)] * g.stride(a);
  return cells;
}

__device__ __forceinline__ bool owns(const Layers& layers, int r) {
  bool owned = true;
#pragma unroll
  for (int a = 0; a < AXES; ++a) owned &= layers.owned[a][layer(a, r)];
  return owned;
}

struct Shared {
  real inputs[FIELDS][REGION];
  real timed[STAGES][TIMED];
  Layers layers;
};

// Takes the strip through this stage and all later ones. `slope` gets an FSAL pair's last.
template <bool WALLS, int STAGE>
__device__ __forceinline__ void run_stages(const Grid& g, Shared& shared, Cell* strip, real h,
                                           real* slope) {
  if (STAGE > FSAL) __syncthreads();  // the stage before is done with the inputs
{% for field in stencil.neighbours | map(attribute="field") | unique %}
#pragma unroll
  for (int r = 0; r < STRIP; ++r) shared.inputs[{{ field }}][slot(r)] = strip[r].input[{{ field }}];
{% endfor %}
  __syncthreads();

  real before[FIELDS];  // the input of the strip's previous cell, which has moved on
#pragma unroll
  for (int r = 0; r < STRIP; ++r) {
    auto beside = [&](int field, int axis, int end) {
      if (axis == SLOWEST && end == 0 && r > 0) return before[field];
      if (axis == SLOWEST && end == 1 && r < STRIP - 1) return strip[r + 1].input[field];
      const int i = layer(axis, r), shift = end == 0 ? -(i > 0) : i < region_along(axis) - 1;
      return shared.inputs[field][slot(r) + shift * region_stride(axis)];
    };
    real k[FIELDS];
    slope_at<WALLS>(g, locate(shared.layers, r), shared.timed[STAGE], strip[r].input, beside, k);
    if (FSAL && STAGE == STAGES - 1 && owns(shared.layers, r))
      store(g, slope, offset(g, shared.layers, r), k);
#pragma unroll
    for (int f = 0; f < FIELDS; ++f) before[f] = strip[r].input[f];
    absorb<STAGE>(strip[r], k, h);
  }
  if constexpr (STAGE + 1 < STAGES) run_stages<WALLS, STAGE + 1>(g, shared, strip, h, slope);
}

// 512 threads to a multiprocessor leave each 128 registers.
extern "C" __global__ void __launch_bounds__(BLOCK, 512 / BLOCK) attempt(PARAMETERS) {
  __shared__ Shared shared;
  if (status->cursor.outcome != rules::RUNNING) return;
  const Grid g = GRID;
  const long long current = status->current;
  const real h = real(status->cursor.h);
  if (threadIdx.x < STAGES) time_parts(g, status->cursor, threadIdx.x, shared.timed[threadIdx.x]);
  const bool walls = survey(g, shared.layers);

  Cell strip[STRIP];
#pragma unroll
  for (int r = 0; r < STRIP; ++r) {
    const Index i = offset(g, shared.layers, r);
    fetch(g, g.copy(states, current), i, strip[r].y);
{% if tableau.fsal %}
    real k[FIELDS];
    fetch(g, g.copy(slopes, current), i, k);
    absorb<0>(strip[r], k, h);
{% else %}
    fetch(g, g.copy(states, current), i, strip[r].input);
{% endif %}
  }

  real* slope = FSAL ? g.copy(slopes, 1 - current) : nullptr;
  if (walls)
    run_stages<true, FSAL>(g, shared, strip, h, slope);
  else
    run_stages<false, FSAL>(g, shared, strip, h, slope);

  real squares = 0;
#pragma unroll
  for (int r = 0; r < STRIP; ++r) {
    if (!owns(shared.layers, r)) continue;
    squares += squared_error(g, strip[r], h);
    store(g, g.copy(states, 1 - current), offset(g, shared.layers, r), strip[r].input);
  }
  finish(squares, status, cycles, advice, attempts, trials, partials, arrived, size);
}
