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

struct Strip {
  int local[AXES];     // of the first cell, in the region
  int slot;            // of the first cell, in shared memory
  Index corner[AXES];  // of the region, among the stored cells, before wrapping
  Index at[AXES];      // of the first cell, among the stored cells
  unsigned edges[AXES][2];  // Place::edge, a bit for each cell
  Cell cells[STRIP];

  __device__ __forceinline__ Place place(const Grid& g, int r, bool walls) const {
    Place place;
#pragma unroll
    for (int a = 0; a < AXES; ++a) {
      place.at[a] = at[a];
#pragma unroll
      for (int end = 0; end < 2; ++end)
        place.edge[a][end] = walls && (edges[a][end] >> (a == SLOWEST ? r : 0) & 1);
    }
#pragma unroll
    for (int i = 0; i < r; ++i)
      place.at[SLOWEST] = place.at[SLOWEST] + 1 == g.extent[SLOWEST] ? 0 : place.at[SLOWEST] + 1;
    return place;
  }

  __device__ __forceinline__ Index offset(const Grid& g, int r, int field) const {
    const Place cell = place(g, r, false);
    Index offset = field * g.cells();
#pragma unroll
    for (int a = 0; a < AXES; ++a) offset += cell.at[a] * g.stride(a);
    return offset;
  }

  __device__ __forceinline__ bool owns(const Grid& g, int r) const {
    bool inside = true;
#pragma unroll
    for (int a = 0; a < AXES; ++a) {
      const int i = local[a] + (a == SLOWEST ? r : 0);
      inside &= i >= HALO && i < HALO + tile_along(a) && corner[a] + i < g.own_stop(a);
    }
    return inside;
  }
};

// Places this thread's strip. Returns whether the block's region meets a wall.
__device__ __forceinline__ bool locate(const Grid& g, Strip& strip) {
  unsigned block = blockIdx.x, thread = threadIdx.x;
  bool walls = false;
  strip.slot = 0;
#pragma unroll
  for (int a = 0; a < AXES; ++a) {
    const int length = a == SLOWEST ? STRIP : 1;
    const unsigned tiles = (g.own_stop(a) - g.own_start(a) + tile_along(a) - 1) / tile_along(a);
    const Index tile = a == SLOWEST ? block : block % tiles;
    strip.corner[a] = g.own_start(a) + tile * tile_along(a) - HALO;
    strip.local[a] = thread % threads_along(a) * length;
    strip.slot += strip.local[a] * region_stride(a);
    strip.at[a] = wrap(strip.corner[a] + strip.local[a], g.extent[a]);
    block /= tiles;
    thread /= threads_along(a);

    Index whole = g.whole_index(a, strip.at[a]);
    strip.edges[a][0] = strip.edges[a][1] = 0;
#pragma unroll
    for (int r = 0; r < length; ++r) {
      const bool high = whole == g.whole_extent(a) - 1;
      strip.edges[a][0] |= unsigned(whole == 0) << r;
      strip.edges[a][1] |= unsigned(high) << r;
      whole = high ? 0 : whole + 1;
    }
{% for axis in ghosts | map(attribute="axis") | unique %}
    if (a == {{ axis }}) {
      const Index start = g.whole_index(a, wrap(strip.corner[a], g.extent[a]));
      walls |= start == 0 || start + region_along(a) >= g.whole_extent(a);
    }
{% endfor %}
  }
  return walls;
}

// Takes the strip through this stage and all later ones. `slope` gets an FSAL pair's last.
template <bool WALLS, int STAGE>
__device__ __forceinline__ void run_stages(const Grid& g, Strip& strip, real (*inputs)[REGION],
                                           real (*timed)[TIMED], real h, real* slope) {
  constexpr int ROW = region_stride(SLOWEST);
  if (STAGE > FSAL) __syncthreads();  // the stage before is done with `inputs`
{% for field in stencil.neighbours | map(attribute="field") | unique %}
#pragma unroll
  for (int r = 0; r < STRIP; ++r)
    inputs[{{ field }}][strip.slot + r * ROW] = strip.cells[r].input[{{ field }}];
{% endfor %}
  __syncthreads();

  real before[FIELDS];  // the input of the strip's previous cell, which has moved on
#pragma unroll
  for (int r = 0; r < STRIP; ++r) {
    Cell& cell = strip.cells[r];
    auto beside = [&](int field, int axis, int end) {
      if (axis == SLOWEST && end == 0 && r > 0) return before[field];
      if (axis == SLOWEST && end == 1 && r < STRIP - 1) return strip.cells[r + 1].input[field];
      const int i = strip.local[axis] + (axis == SLOWEST ? r : 0);
      const int shift = end == 0 ? -(i > 0) : i < region_along(axis) - 1;
      return inputs[field][strip.slot + r * ROW + shift * region_stride(axis)];
    };
    real k[FIELDS];
    slope_at<WALLS>(g, strip.place(g, r, WALLS), timed[STAGE], cell.input, beside, k);
#pragma unroll
    for (int f = 0; f < FIELDS; ++f) {
      before[f] = cell.input[f];
      if (FSAL && STAGE == STAGES - 1 && strip.owns(g, r)) slope[strip.offset(g, r, f)] = k[f];
    }
    absorb<STAGE>(cell, k, h);
  }
  if constexpr (STAGE + 1 < STAGES) run_stages<WALLS, STAGE + 1>(g, strip, inputs, timed, h, slope);
}

// 512 threads to a multiprocessor leave each 128 registers.
extern "C" __global__ void __launch_bounds__(BLOCK, 512 / BLOCK) attempt(PARAMETERS) {
  __shared__ real inputs[FIELDS][REGION];
  __shared__ real timed[STAGES][TIMED];
  if (status->cursor.outcome != rules::RUNNING) return;
  const Grid g = GRID;
  const long long current = status->current;
  const real h = real(status->cursor.h);
  if (threadIdx.x < STAGES) time_parts(g, status->cursor, threadIdx.x, timed[threadIdx.x]);

  Strip strip;
  const bool walls = locate(g, strip);
#pragma unroll
  for (int r = 0; r < STRIP; ++r) {
    Cell& cell = strip.cells[r];
    real k[FIELDS];
#pragma unroll
    for (int f = 0; f < FIELDS; ++f) {
      cell.input[f] = cell.y[f] = g.copy(states, current)[strip.offset(g, r, f)];
      k[f] = FSAL ? g.copy(slopes, current)[strip.offset(g, r, f)] : real(0);
    }
    if (FSAL) absorb<0>(cell, k, h);
  }

  real* slope = FSAL ? g.copy(slopes, 1 - current) : nullptr;
  if (walls)
    run_stages<true, FSAL>(g, strip, inputs, timed, h, slope);
  else
    run_stages<false, FSAL>(g, strip, inputs, timed, h, slope);

  real squares = 0;
#pragma unroll
  for (int r = 0; r < STRIP; ++r) {
    if (!strip.owns(g, r)) continue;
    squares += squared_error(g, strip.cells[r], h);
#pragma unroll
    for (int f = 0; f < FIELDS; ++f)
      g.copy(states, 1 - current)[strip.offset(g, r, f)] = strip.cells[r].input[f];
  }
  finish(squares, status, cycles, advice, attempts, trials, partials, arrived, size);
}
