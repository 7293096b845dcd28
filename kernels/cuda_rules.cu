{# The kernels that run the rules; see backends.cuda.rounds. #}
namespace rules {
{{ declarations }}
}
{% include "cuda_measures.cu" %}

// Both work on a copy of the status, so that they wait for device memory only once.

extern "C" __global__ void begin(rules::Status* status, double* weights) {
  rules::Status copy = *status;
  rules::begin(&copy, weights);
  *status = copy;
}

// Comes after `length` sweeps of `depth` stages. With no `blocks`, the `measures` are given.
// Told that it is the only block, the compiler takes more registers, and spills none.
extern "C" __global__ void __launch_bounds__(RULE_THREADS, 1) end_round(
    rules::Status* status, double* weights, long long length, long long depth, MEASURING) {
  const long long stages = status->progress_.stages_, sweeps = status->progress_.sweeps_ + length;
  if (stages == 0) return;
  const bool closed = sweeps * depth >= stages;
  if (closed && blocks > 0) gather(partials, blocks, fields, measures);
  __syncthreads();  // the measures are complete, and every thread has read the status
  if (threadIdx.x != 0) return;
  if (closed) {
    rules::Status copy = *status;
    rules::conclude(&copy, measures, weights);
    *status = copy;
  } else {
    status->progress_.sweeps_ = sweeps;
  }
}
