// A row's tag is its labels and group, in the form that supcon_tiles.cu compares fastest.
#pragma once

#include "../supcon.h"
#include "team.cuh"

namespace clstance::cuda {

// ±1 for each label, then zeros, and 1 in the last place. The labels' dot product is L − 2Δ, so the
// tensor cores give Δ, and the slow unit that would count bits is left to exp.
using SignTag = Pack<__half, 16>;

struct alignas(16) KeyTag {
  uint64_t key;  // the class id, or the labels as bits
  int64_t group;
};

CLSTANCE_SHARED bool uses_signs(const Supcon& job) {
  return job.label_type != LabelType::ClassIds && job.label_count < 16 && !job.weights &&
         !job.groups;
}

// Called by a whole warp.
__device__ inline void write_tag(const Supcon& job, int64_t row, uint64_t key) {
  const int lane = lane_index();
  if (!uses_signs(job)) {
    const int64_t group = job.groups && row < job.count ? job.groups[row] : 0;
    if (lane == 0) static_cast<KeyTag*>(job.tags)[row] = {key, group};
  } else if (lane < 16) {
    const float sign = lane >= job.label_count ? lane == 15 : (key >> lane & 1 ? 1 : -1);
    static_cast<SignTag*>(job.tags)[row].values[lane] = __float2half(sign);
  }
}

}  // namespace clstance::cuda
