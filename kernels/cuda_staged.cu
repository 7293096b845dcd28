{% include "cuda_common.cu" %}

// A launch for each pass of a stage. A block takes a run of cells, and reads their neighbours
// through the cache. Every axis wraps around; walls override that with their ghosts.

// Among a stage's values.
__device__ constexpr int first_result(int pass) {
  return FIELDS{% for pass in program.passes %} + (pass > {{ loop.index0 }}) * {{ pass.results | length }}{% endfor %};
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

// Calls `use(i, value)` for each of the thread's cells, once the pass has run there.
template <int PASS, class Use>
__device__ __forceinline__ void for_cells(const Grid& g, const Sweep& sweep,
                                          const Orders<1>& orders, const real* results, Use use) {
  const real* y = g.copy(sweep.states, sweep.current);
  const real* input = Component::input(g, sweep, orders.taken);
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
    real value[VALUES];
#pragma unroll
    for (int array = 0; array < RATES; ++array)  // the compiler drops what the pass does not use
      if (array < first_result(PASS)) value[array] = value_at(array, i);
    compute<PASS, true>(g, place, orders.clocks[0], beside, value);
    use(i, value);
  }
}

template <int PASS>
__device__ __forceinline__ void run_pass(const Grid& g, const Sweep& sweep, const Orders<1>& orders,
                                         real* results, double* partials) {
  const real* w = orders.weights[0];
  if constexpr (PASS < PASSES - 1) {
    for_cells<PASS>(g, sweep, orders, results, [&](Index i, const real* value) {
#pragma unroll
      for (int array = first_result(PASS); array < first_result(PASS + 1); ++array)
        results[(array - FIELDS) * g.cells() + i] = value[array];
    });
  } else if (!sweep.closes()) {
    for_cells<PASS>(g, sweep, orders, results, [&](Index cell, const real* value) {
#pragma unroll
      for (int f = 0; f < FIELDS; ++f) {
        const Index i = f * g.cells() + cell;
        Component c;
        c.load(g, sweep, orders.taken, i);
        c.advance(w, value[RATES + f]);
        if (c.recalls(w)) c.held[0] += c.recalled(g, sweep, w, i);
        c.store(g, sweep, orders.left, 1, i);
      }
    });
  } else {
    real measures[FIELDS][MEASURES] = {};
    for_cells<PASS>(g, sweep, orders, results, [&](Index cell, const real* value) {
#pragma unroll
      for (int f = 0; f < FIELDS; ++f) {
        const Index i = f * g.cells() + cell;
        Component c;
        c.load(g, sweep, orders.taken, i);
        c.close(g, sweep, w, value[RATES + f], i, measures[f]);
      }
    });
    __shared__ double tally[MEASURES][BLOCK];
#pragma unroll
    for (int f = 0; f < FIELDS; ++f) hand_in(measures[f], f, partials, tally);
  }
}

{% for pass in passes %}
extern "C" __global__ void __launch_bounds__(BLOCK) pass_{{ loop.index0 }}(PARAMETERS) {
  __shared__ Orders<1> orders;
  const Sweep sweep = SWEEP;
  if (sweep.is_idle()) return;
  TAKE_ORDERS(orders, sweep);
  __syncthreads();
  run_pass<{{ loop.index0 }}>(GRID, sweep, orders, results, partials);
}

{% endfor %}
