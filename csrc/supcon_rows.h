// The supervised contrastive loss's maths on one pair or one row, for both devices.
// See supcon.h and rows.h.
#pragma once

#include "supcon.h"

namespace clstance {

// A positive pair weighs 1. It is written as −1, so that one number tells both things.
constexpr int kPositive = -1;
// In place of Δ, for a pair that takes no part.
constexpr int kSkipped = -1;

// W(Δ) for Δ > 0. A negative weight has no logarithm.
template <typename W>
CLSTANCE_SHARED W negative_weight(const W* weights, int delta) {
  if (!weights) return W(delta);
  const W weight = weights[delta];
  return weight >= 0 ? weight : kNaN<W>;
}

template <typename W>
CLSTANCE_SHARED W pair_weight(const W* weights, int delta) {
  const W negative = negative_weight(weights, delta > 0 ? delta : 0);
  return delta > 0 ? negative : (delta == 0 ? W(kPositive) : W(0));
}

// What turns a row's dot products and pair weights into kCoefficientGain × c_ik.
template <typename W>
struct Normalizer {
  W largest, per_total, per_positive;

  CLSTANCE_SHARED static Normalizer of(W largest, const RowSums<W>& sums) {
    if (!(sums.positives > 0)) return {largest, 0, 0};
    return {largest, kCoefficientGain / sums.total, kCoefficientGain / sums.positives};
  }

  CLSTANCE_SHARED static Normalizer load(const W* from, int64_t count) {
    return {from[0], from[count], from[2 * count]};
  }

  CLSTANCE_SHARED void store(W* to, int64_t count) const {
    to[0] = largest;
    to[count] = per_total;
    to[2 * count] = per_positive;
  }

  // Only a pair of no weight can lie above `largest`.
  CLSTANCE_SHARED W logit(W dot, W sharpness) const {
    const W shifted = (dot - largest) * sharpness;
    return shifted < 0 ? shifted : W(0);
  }

  CLSTANCE_SHARED W coefficient(W exponential, W weight) const {
    return std::abs(weight) * exponential * per_total - (weight < 0 ? per_positive : W(0));
  }
};

CLSTANCE_SHARED int class_distance(int64_t own, int64_t other, int64_t ignore_index) {
  return (own == ignore_index) | (other == ignore_index) ? kSkipped : int{own != other};
}

// Rows with equal labels in different groups take no part.
CLSTANCE_SHARED int within_group(int delta, int64_t own, int64_t other) {
  return (delta == 0) & (own != other) ? kSkipped : delta;
}

CLSTANCE_SHARED double label_at(const Supcon& job, int64_t index) {
  switch (job.label_type) {
    case LabelType::Bytes: return static_cast<const uint8_t*>(job.labels)[index];
    case LabelType::Float32: return static_cast<const float*>(job.labels)[index];
    case LabelType::Float64: return static_cast<const double*>(job.labels)[index];
    default: return static_cast<const int64_t*>(job.labels)[index];
  }
}

template <typename T, typename U>
struct NormalizeRow {
  using W = Wide<T>;
  Supcon job;

  // Returns the row's class id, or its first 64 labels as bits.
  template <typename Team>
  CLSTANCE_ROW uint64_t operator()(Team team, int64_t row) const {
    U* unit = static_cast<U*>(job.units) + row * job.stride;
    uint64_t key = 0;
    int filled = 0;
    if (row < job.count) {
      const T* input = static_cast<const T*>(job.input) + row * job.width;
      W scale = inverse_length(team, input, job.width);
      if (job.label_type == LabelType::ClassIds) {
        key = static_cast<const int64_t*>(job.labels)[row];
        if (key == uint64_t(job.ignore_index)) scale = 0;
      } else if (!pack_labels(team, row, key)) {
        scale = kNaN<W>;
      }
      if (team.leads()) static_cast<W*>(job.scales)[row] = scale;
      const W factor = scale * W(job.unit_length);
      filled = scale == 0 ? 0 : job.width;
      team.fill(unit, filled, [&](int d) { return team.load(input, d) * factor; });
    } else if (job.words && team.leads()) {
      for (int word = 0; 32 * word < job.label_count; ++word)
        job.words[word * job.padded + row] = 0;
    }
    team.fill(unit + filled, job.stride - filled, [](int) { return W(0); });
    return key;
  }

  // False if a label is neither 0 nor 1.
  template <typename Team>
  CLSTANCE_ROW bool pack_labels(Team team, int64_t row, uint64_t& key) const {
    uint64_t faults = 0;
    for (int first = 0; first < job.label_count; first += 32) {
      const int left = job.label_count - first;
      // The bits are the low half of the sum, and the faults are counted in its high half.
      const uint64_t word = team.sum(left < 32 ? left : 32, [&](int bit) {
        const double label = label_at(job, row * job.label_count + first + bit);
        return label == 0 ? uint64_t{0} : uint64_t{1} << (label == 1 ? bit : 32);
      });
      faults += word >> 32;
      if (first < 64) key |= word << first;
      if (job.words && team.leads()) job.words[first / 32 * job.padded + row] = uint32_t(word);
    }
    return faults == 0;
  }
};

template <typename W>
CLSTANCE_SHARED AnchorTally score_row(const Supcon& job, int64_t row) {
  RowSums<W> sums{};
  for (int slab = 0; slab < job.slabs && row < job.count; ++slab) {
    const auto more = static_cast<const RowSums<W>*>(job.sums)[slab * job.padded + row];
    sums = {sums.total + more.total, sums.attraction + more.attraction,
            sums.positives + more.positives};
  }
  if (job.factors) {
    const auto normalizer = Normalizer<W>::of(0, sums);
    job.factors[2 * row] = normalizer.per_total;
    job.factors[2 * row + 1] = normalizer.per_positive;
  }
  // A row that is not finite spoils the loss even if there is no anchor.
  const W spoiled = row < job.count ? 0 * static_cast<const W*>(job.scales)[row] : 0;
  if (!(sums.positives > 0)) return {{spoiled, 0}};
  return {{std::log(sums.total) - sums.attraction / sums.positives + spoiled, 1}};
}

// The first row also writes the loss, so it runs even when no gradient is wanted.
template <typename T>
struct FinishUnitRow {
  using W = Wide<T>;
  Supcon job;

  template <typename Team>
  CLSTANCE_ROW void operator()(Team team, int64_t row) const {
    const auto total = [&](int index) {
      return team.sum(job.tallies.count, [&](int slot) { return job.tallies.data[slot][index]; });
    };
    const double anchors = std::fmax(total(kAnchors), 1.0);
    if (row == 0) {
      const double loss = total(kAnchorLosses) / anchors;
      if (team.leads()) *static_cast<W*>(job.loss) = loss;
    }
    if (!job.products) return;

    const int width = job.width;
    W* gradient = static_cast<W*>(job.gradient) + row * width;
    const W scale = static_cast<const W*>(job.scales)[row];
    if (scale == 0) return team.fill(gradient, width, [](int) { return W(0); });
    const W* products = static_cast<const W*>(job.products) + row * job.stride;
    const W factor = 1 / W(kCoefficientGain * job.unit_length * job.temperature * anchors);
    team.fill(gradient, width, [&](int d) { return factor * products[d]; });
    for (int slab = 1; slab < job.slabs; ++slab) {
      products += job.padded * job.stride;
      team.fill(gradient, width, [&](int d) { return gradient[d] + factor * products[d]; });
    }
    undo_normalization(team, static_cast<const T*>(job.input) + row * width, scale, gradient,
                       width);
  }
};

}  // namespace clstance
