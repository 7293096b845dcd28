{% include "cuda_common.cu" %}

// A launch for each pass of a stage. A block takes a run of cells, and reads their neighbours
// through the cache. Every axis wraps around; walls override that with their ghosts.

// More fields do not fit in registers, so loops over them stay loops, which compile far sooner.
constexpr bool FEW_FIELDS = FIELDS <= 4;
constexpr int UNROLLED = FEW_FIELDS ? FIELDS : 1;
// Nor does a kernel grow with a family.
constexpr int UNROLLED_VALUES = {{ "FEW_FIELDS ? VALUES : 1" if program.families else "VALUES" }};

// Among a stage's values.
__device__ constexpr int first_result(int pass) {
  return FIELDS{% for pass in passes %} + (pass > {{ loop.index0 }}) * {{ pass.results }}{% endfor %};
}

struct Place {
  Index index[AXES];
  unsigned bits = 0;

  __device__ Place(const Grid& g, Index i) {
#pragma unroll
    for (int a = 0; a < AXES; ++a) {
      index[a] = a == SLOWEST ? i : i % g.extent[a];
      i /= g.extent[a];
      bits |= g.edges(a, index[a]);
    }
  }
  __device__ Index at(int axis) const { return index[axis]; }
  __device__ unsigned edges() const { return bits; }
};

// Runs a pass on the thread's cells. The last pass ends in `finish(component, field, rate, i)`.
template <int PASS, class Finish>
__device__ __forceinline__ void for_cells(const Grid& g, const Sweep& sweep,
                                          const Orders<1>& orders, real* results, Finish finish) {
  const real* y = g.copy(sweep.states, sweep.current);
  const real* input = Component::input(g, sweep);
  const real scale = orders.weights[0][SCALE];
  auto value_at = [&](int array, Index i) {
    if (array >= FIELDS) return results[(array - FIELDS) * g.cells() + i];
    return y[array * g.cells() + i] + scale * input[array * g.cells() + i];
  };

  // A slab also needs the rows of its halo that later passes read.
  const Index margin = g.halo > 0 && reach(SLOWEST) > 0 ? PASSES - 1 - PASS : 0;
  const Index start = (g.own_start(SLOWEST) - margin) * g.stride(SLOWEST);
  const Index stop = (g.own_stop(SLOWEST) + margin) * g.stride(SLOWEST);
  const Index share = ((stop - start - 1) / (Index(gridDim.x) * BLOCK) + 1) * BLOCK;
  const Index from = start + Index(blockIdx.x) * share, to = minimum(from + share, stop);
#pragma unroll 1
  for (Index i = from + Index(threadIdx.x); i < to; i += BLOCK) {
    const Place place(g, i);
    auto beside = [&](int array, int axis, int end) {
      const Index last = g.extent[axis] - 1, at = place.at(axis);
      const Index shift = end == 0 ? (at == 0 ? last : -1) : (at == last ? -last : 1);
      return value_at(array, i + shift * g.stride(axis));
    };
    // Loads come first, so that the cell waits for memory once. The compiler drops unused ones.
    Component cell[UNROLLED];
#pragma unroll
    for (int f = 0; f < UNROLLED; ++f) cell[f].load(g, sweep, f * g.cells() + i);
    real value[VALUES];
#pragma unroll UNROLLED_VALUES
    for (int array = 0; array < first_result(PASS); ++array) value[array] = value_at(array, i);
    compute<PASS, true>(g, place, orders.clocks[0], beside, value);
    if constexpr (PASS < PASSES - 1) {
#pragma unroll UNROLLED_VALUES
      for (int array = first_result(PASS); array < first_result(PASS + 1); ++array)
        results[(array - FIELDS) * g.cells() + i] = value[array];
    } else {
#pragma unroll UNROLLED
      for (int f = 0; f < FIELDS; ++f) {
        if (f >= UNROLLED) cell[0].load(g, sweep, f * g.cells() + i);
        finish(cell[f % UNROLLED], f, value[RATES + f], f * g.cells() + i);
      }
    }
  }
}

template <int PASS>
__device__ __forceinline__ void run_pass(const Grid& g, const Sweep& sweep, const Orders<1>& orders,
                                         real* results, double* partials) {
  const real* w = orders.weights[0];
  if (PASS < PASSES - 1 || !sweep.closes()) {
    for_cells<PASS>(g, sweep, orders, results, [&](Component& c, int, real rate, Index i) {
      c.advance(w, rate);
      if (Component::recalls(w)) c.held[0] += Component::recalled(g, sweep, w, i);
      c.store(g, sweep, 1, i);
    });
  } else {
    real measures[FIELDS][MEASURES] = {};
    for_cells<PASS>(g, sweep, orders, results, [&](Component& c, int f, real rate, Index i) {
      c.close(g, sweep, w, rate, i, measures[f]);
    });
    __shared__ double tally[MEASURES][BLOCK];
#pragma unroll UNROLLED
    for (int f = 0; f < FIELDS; ++f) hand_in(measures[f], f, partials, tally);
  }
}

// Many threads at once keep memory busy, but each must have registers for its cell.
constexpr int RESIDENT = FIELDS * HELD <= 3 ? 3 : FIELDS <= 2 ? 2 : 1;

{% for pass in passes %}
extern "C" __global__ void __launch_bounds__(BLOCK, RESIDENT) pass_{{ loop.index0 }}(PARAMETERS) {
  __shared__ Orders<1> orders;
  const Sweep sweep = SWEEP;
  if (sweep.is_idle()) return;
  TAKE_ORDERS(orders, sweep);
  run_pass<{{ loop.index0 }}>(GRID, sweep, orders, results, partials);
}

{% endfor %}
