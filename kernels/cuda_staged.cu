{% include "cuda_common.cu" %}

// One kernel per stage, one thread per stored cell. Every axis wraps around: walls override
// that with their ghosts, and on a slab it spoils one more layer of the halo in each stage.

__device__ __forceinline__ Place locate(const Grid& g, Index i) {
  Place place;
#pragma unroll
  for (int a = 0; a < AXES; ++a) {
    place.at[a] = a == SLOWEST ? i : i % g.extent[a];
    i /= g.extent[a];
    const Index whole = g.whole_index(a, place.at[a]);
    place.edge[a][0] = whole == 0;
    place.edge[a][1] = whole == g.whole_extent(a) - 1;
  }
  return place;
}

// Stage inputs alternate between the new state's array and the last of `work`, so as to end
// in the former.
__device__ __forceinline__ real* input_of(const Grid& g, int stage, long long current,
                                          real* states, real* work) {
  if (stage == 0) return g.copy(states, current);
  return (STAGES - FSAL - stage) % 2 == 0 ? g.copy(states, 1 - current) : g.copy(work, CARRIES);
}

{% for stage in stages %}
extern "C" __global__ void __launch_bounds__(BLOCK) stage_{{ loop.index0 }}(PARAMETERS) {
  constexpr int STAGE = {{ loop.index0 }};
  if (status->cursor.outcome != rules::RUNNING) return;
  const Grid g = GRID;
  const long long current = status->current;
  const real h = real(status->cursor.h);
  const Index i = Index(blockIdx.x) * BLOCK + Index(threadIdx.x);
{% set evaluates = not (loop.first and tableau.fsal) %}
{% if evaluates and timed %}
  __shared__ real timed[TIMED];
  if (threadIdx.x == 0) time_parts(g, status->cursor, STAGE, timed);
  __syncthreads();
{% elif evaluates %}
  const real* timed = nullptr;
{% endif %}
{% if loop.last %}
  real squares = 0;
{% endif %}
  if (i < g.cells()) {
    Cell cell;
    real k[FIELDS];
    fetch(g, g.copy(states, current), i, cell.y);
{% for slot in stage.reads %}
    fetch(g, g.copy(work, {{ slot }}), i, cell.carry[{{ slot }}]);
{% endfor %}
{% if evaluates %}
    const Place place = locate(g, i);
    const real* input = input_of(g, STAGE, current, states, work);
    fetch(g, input, i, cell.input);
    auto beside = [&](int field, int axis, int end) {
      const Index last = g.extent[axis] - 1, at = place.at[axis];
      const Index shift = end == 0 ? (at == 0 ? last : -1) : (at == last ? -last : 1);
      return input[field * g.cells() + i + shift * g.stride(axis)];
    };
    slope_at<true>(g, place, timed, cell.input, beside, k);
{% else %}
    fetch(g, g.copy(slopes, current), i, k);
{% endif %}
    absorb<STAGE>(cell, k, h);
{% if stage.increment is none %}
    store(g, g.copy(slopes, 1 - current), i, k);
{% else %}
    store(g, input_of(g, STAGE + 1, current, states, work), i, cell.input);
{% endif %}
{% if loop.last %}
    if (place.at[SLOWEST] >= g.own_start(SLOWEST) && place.at[SLOWEST] < g.own_stop(SLOWEST))
      squares = squared_error(g, cell, h);
{% else %}
{% for slot in stage.carries %}
    store(g, g.copy(work, {{ slot }}), i, cell.carry[{{ slot }}]);
{% endfor %}
{% endif %}
  }
{% if loop.last %}
  finish(squares, status, cycles, advice, attempts, trials, partials, arrived, size);
{% endif %}
}

{% endfor %}
