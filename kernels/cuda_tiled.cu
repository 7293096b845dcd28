{% include "cuda_common.cu" %}

// A launch for several stages. A block loads a region, which is its tile and a halo, and takes
// it through all of them. The region's outermost cells lack neighbours, so each pass spoils one
// more layer of the halo, and the tile is what stays right. Regions wrap around the grid, as
// often as it takes; walls override that with their ghosts.

constexpr int STRIP = {{ layout.strip }};  // cells of one thread, along the slowest axis
constexpr int PLANES = {{ [1, passes | map(attribute="shared") | map("length") | max] | max }};

__device__ constexpr int threads_along(int axis) {
  return {% for count in layout.threads %}axis == {{ loop.index0 }} ? {{ count }} : {% endfor %}1;
}
__device__ constexpr int region_along(int axis) {
  return threads_along(axis) * (axis == SLOWEST ? STRIP : 1);
}
__device__ constexpr int region_stride(int axis) {
  return (axis > 0 ? threads_along(0) : 1) * (axis > 1 ? threads_along(1) : 1);
}

// The plane of shared memory in which a pass finds an array; NOWHERE if it reads no neighbours.
__device__ constexpr int plane_of(int pass, int array) {
{% for pass in passes %}
{% set index = loop.index0 %}
{% for array in pass.shared %}
  if (pass == {{ index }} && array == {{ array }}) return {{ loop.index0 }};
{% endfor %}
{% endfor %}
  return NOWHERE;
}

// Where the region's layers lie along each axis. In registers, this would crowd out the cells.
struct Layers {
  static constexpr int MOST = {{ layout.region | max }};
  Index at[AXES][MOST];
  unsigned char edges[AXES][MOST];
  bool owned[AXES][MOST];
};

struct Shared {
  union {
    real planes[PLANES][BLOCK * STRIP];
    double tally[MEASURES][BLOCK];
  };
  Orders<{{ deepest }}> orders;
  Layers layers;
};

__device__ __forceinline__ Index wrap(Index at, Index extent) {
  if (at >= 0 && at < extent) return at;
  at %= extent;
  return at < 0 ? at + extent : at;
}

// Fills in the block's layers. Returns whether its region meets a wall.
__device__ __forceinline__ bool survey(const Grid& g, int depth, Layers& layers) {
  static_assert(Layers::MOST <= BLOCK, "a thread fills in one layer");
  unsigned block = blockIdx.x;
  bool walls = false;
#pragma unroll
  for (int a = 0; a < AXES; ++a) {
    const int halo = depth * reach(a), inside = region_along(a) - 2 * halo;
    const unsigned tiles = (g.own_stop(a) - g.own_start(a) + inside - 1) / inside;
    const Index tile = a == SLOWEST ? block : block % tiles;
    const Index corner = g.own_start(a) + tile * inside - halo;
    block /= tiles;
    if (const int i = threadIdx.x; i < region_along(a)) {
      layers.at[a][i] = wrap(corner + i, g.extent[a]);
      layers.edges[a][i] = g.edges(a, layers.at[a][i]);
      layers.owned[a][i] = i >= halo && i < halo + inside && corner + i < g.own_stop(a);
    }
{% for axis in walled_axes %}
    if (a == {{ axis }}) {
      const Index start = g.whole_index(a, wrap(corner, g.extent[a]));
      walls |= start == 0 || start + region_along(a) >= g.whole_extent(a);
    }
{% endfor %}
  }
  return walls;
}

// The r-th cell of this thread's strip.
struct Place {
  const Layers& layers;
  int r;

  __device__ int layer(int axis) const {
    const int thread = threadIdx.x / region_stride(axis) % threads_along(axis);
    return axis == SLOWEST ? thread * STRIP + r : thread;
  }
  __device__ int in_plane() const {
    return layer(SLOWEST) * region_stride(SLOWEST) + threadIdx.x % region_stride(SLOWEST);
  }
  __device__ Index at(int axis) const { return layers.at[axis][layer(axis)]; }
  __device__ Index in_state(const Grid& g, int field) const {
    Index i = field * g.cells();
#pragma unroll
    for (int a = 0; a < AXES; ++a) i += at(a) * g.stride(a);
    return i;
  }
  __device__ unsigned edges() const {
    return 0{% for axis in walled_axes %} | layers.edges[{{ axis }}][layer({{ axis }})]{% endfor %};
  }
  __device__ bool is_owned() const {
    bool owned = true;
#pragma unroll
    for (int a = 0; a < AXES; ++a) owned &= layers.owned[a][layer(a)];
    return owned;
  }
};

// Calls `use(r, field)` for each component of the strip.
template <class Use> __device__ __forceinline__ void for_strip(Use use) {
#pragma unroll
  for (int r = 0; r < STRIP; ++r) {
#pragma unroll
    for (int f = 0; f < FIELDS; ++f) use(r, f);
  }
}

template <int PASS, bool WALLS>
__device__ __forceinline__ void compute_strip(const Grid& g, const Shared& shared, int stage,
                                              real (&values)[STRIP][VALUES]) {
#pragma unroll
  for (int r = 0; r < STRIP; ++r) {
    const Place place{shared.layers, r};
    auto beside = [&](int array, int axis, int end) {
      if (axis == SLOWEST && end == 0 && r > 0) return values[r - 1][array];
      if (axis == SLOWEST && end == 1 && r < STRIP - 1) return values[r + 1][array];
      const int i = place.layer(axis), shift = end == 0 ? -(i > 0) : i < region_along(axis) - 1;
      return shared.planes[plane_of(PASS, array)][place.in_plane() + shift * region_stride(axis)];
    };
    compute<PASS, WALLS>(g, place, shared.orders.clocks[stage], beside, values[r]);
  }
}

// Takes the strip through this pass and all later ones.
template <int PASS>
__device__ __forceinline__ void run_passes(const Grid& g, Shared& shared, int stage, bool walls,
                                           real (&values)[STRIP][VALUES]) {
  __syncthreads();  // the pass before is done with the planes
#pragma unroll
  for (int array = 0; array < RATES; ++array) {
    if (plane_of(PASS, array) == NOWHERE) continue;
#pragma unroll
    for (int r = 0; r < STRIP; ++r)
      shared.planes[plane_of(PASS, array)][Place{shared.layers, r}.in_plane()] = values[r][array];
  }
  __syncthreads();
  if (walls)
    compute_strip<PASS, true>(g, shared, stage, values);
  else
    compute_strip<PASS, false>(g, shared, stage, values);
  if constexpr (PASS + 1 < PASSES) run_passes<PASS + 1>(g, shared, stage, walls, values);
}

// 512 threads to a multiprocessor leave each 128 registers.
extern "C" __global__ void __launch_bounds__(BLOCK, 512 / BLOCK) sweep(PARAMETERS) {
  __shared__ Shared shared;
  const Sweep sweep = SWEEP;
  if (sweep.is_idle()) return;
  const Grid g = GRID;
  const bool walls = survey(g, sweep.depth, shared.layers);
  __syncthreads();
  auto in_state = [&](int r, int field) { return Place{shared.layers, r}.in_state(g, field); };
  auto is_owned = [&](int r) { return Place{shared.layers, r}.is_owned(); };

  Component strip[STRIP][FIELDS];
  for_strip([&](int r, int f) { strip[r][f].load(g, sweep, in_state(r, f)); });
  TAKE_ORDERS(shared.orders, sweep);  // while those loads are under way

  // A true loop, so that the equation is compiled once and not for each stage.
  real values[STRIP][VALUES];
  const int advances = sweep.stages() - sweep.closes();
#pragma unroll 1
  for (int stage = 0; stage < sweep.depth; ++stage) {
    const real* w = shared.orders.weights[stage];
    for_strip([&](int r, int f) { values[r][f] = strip[r][f].y + w[SCALE] * strip[r][f].held[0]; });
    run_passes<0>(g, shared, stage, walls, values);
    if (stage == advances) {
#pragma unroll
      for (int f = 0; f < FIELDS; ++f) {
        real measures[MEASURES] = {};
#pragma unroll
        for (int r = 0; r < STRIP; ++r)
          if (is_owned(r))
            strip[r][f].close(g, sweep, w, values[r][RATES + f], in_state(r, f), measures);
        hand_in(measures, f, partials, shared.tally);
      }
      return;
    }
    for_strip([&](int r, int f) { strip[r][f].advance(w, values[r][RATES + f]); });
    if (Component::recalls(w))
      for_strip([&](int r, int f) {
        strip[r][f].held[0] += Component::recalled(g, sweep, w, in_state(r, f));
      });
  }
  for_strip([&](int r, int f) {
    if (is_owned(r)) strip[r][f].store(g, sweep, sweep.depth, in_state(r, f));
  });
}
