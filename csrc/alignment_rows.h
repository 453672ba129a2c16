// The alignment loss's maths on one pair or one row, for both devices. See alignment.h and rows.h.
#pragma once

#include <bit>

#include "alignment.h"

namespace clstance {

template <typename W>
struct PairCost {
  W equal, separation, coefficient;
};

// `pulled` is false where the closed form covers the pair, if its labels are the same.
// A NaN distance costs nothing here: CentreRow passes NaN on.
template <typename W>
CLSTANCE_SHARED PairCost<W> pair_cost(W distance, W margin, bool same, bool pulled) {
  const W gap = margin - distance;
  const bool equal = same & pulled, active = !same & (gap > 0);
  return {equal & (distance > 0) ? distance : W(0), active ? gap : W(0),
          equal ? W(2) : (active ? W(-2) : W(0))};
}

// One coordinate of the point that is subtracted from all rows, so that |s|² + |t|² − 2 s·t does
// not cancel. It is the mean, rounded to a power of two near the spread: subtracting that is
// mostly exact, so half-precision rows lose nothing and a pair exactly on the margin stays there.
CLSTANCE_SHARED double centre_of(double sum, double squares, int64_t count) {
  constexpr uint64_t kExponent = uint64_t{0x7ff} << 52;
  const double share = 1.0 / (count > 0 ? count : 1), mean = sum * share;
  const double spread = std::sqrt(squares * share - mean * mean);
  const double step = 2 * std::bit_cast<double>(std::bit_cast<uint64_t>(spread) & kExponent);
  return (step > 0) & (step < kInfinity<double>) ? std::rint(mean / step) * step : mean;
}

CLSTANCE_SHARED int64_t bucket_size(const AlignmentSide& side, int bucket) {
  return side.starts[bucket + 1] - side.starts[bucket];
}

CLSTANCE_SHARED int64_t kept_rows(const AlignmentSide& side) { return side.starts[kIgnored]; }

template <typename T>
CLSTANCE_SHARED const T* input_row(const Alignment& job, const AlignmentSide& side, int64_t row) {
  return static_cast<const T*>(side.input) + row * job.width;
}

template <typename W>
CLSTANCE_SHARED W scale_of(const AlignmentSide& side, int64_t row) {
  return side.scales ? static_cast<const W*>(side.scales)[row] : W(1);
}

// An input row that is not ignored.
template <typename T>
struct KeptRow {
  using W = Wide<T>;
  const T* input;
  const W* centre;
  W scale;
  int64_t label, matches;  // `matches` counts the other side's rows in the closed form with it
  int bucket;

  CLSTANCE_ROW KeptRow(const Alignment& job, const AlignmentSide& side, const AlignmentSide& other,
                       int64_t row)
      : input(input_row<T>(job, side, row)),
        centre(static_cast<const W*>(job.centre)),
        scale(scale_of<W>(side, row)),
        label(side.labels[row]),
        bucket(bucket_of(label, job.ignore_index)) {
    matches = bucket < kClasses ? bucket_size(other, bucket) : 0;
  }

  template <typename Team>
  CLSTANCE_ROW W at(Team team, int d) const {
    return team.load(input, d) * scale - centre[d];
  }

  // With no class of its own a row has no matches, and any finite mean will do.
  CLSTANCE_ROW const W* class_mean(const Alignment& job, const AlignmentSide& side) const {
    return static_cast<const W*>(side.means) + int64_t{bucket < kClasses ? bucket : 0} * job.width;
  }
};

// The next three functors number the target's rows first, then the source's.
template <typename T>
struct MeasureRow {
  Alignment job;

  template <typename Team>
  CLSTANCE_ROW void operator()(Team team, int64_t row) const {
    const int64_t targets = job.sides[kTarget].count;
    const AlignmentSide& side = job.sides[row < targets ? kTarget : kSource];
    if (row >= targets) row -= targets;
    const auto scale = inverse_length(team, input_row<T>(job, side, row), job.width);
    if (team.leads()) static_cast<Wide<T>*>(side.scales)[row] = scale;
  }
};

// Writes a sorted row, and tallies its part of the closed form.
template <typename T>
struct CentreRow {
  using W = Wide<T>;
  Alignment job;

  template <typename Team>
  CLSTANCE_ROW Tally operator()(Team team, int64_t position) const {
    const AlignmentSide& target = job.sides[kTarget];
    const bool is_source = position >= target.padded;
    if (is_source) position -= target.padded;
    const AlignmentSide &side = job.sides[is_source ? kSource : kTarget],
                        &other = job.sides[is_source ? kTarget : kSource];
    T* centred = static_cast<T*>(side.rows) + position * job.stride;
    W square = kInfinity<W>;
    int64_t label = job.ignore_index;
    int filled = 0;
    Tally tally;
    if (position < kept_rows(side) && kept_rows(other) > 0) {
      const KeptRow<T> row(job, side, other, side.order[position]);
      label = row.label;
      filled = job.width;
      team.fill(centred, filled, [&](int d) { return row.at(team, d); });
      square =
          team.sum(filled, [&](int d) { return team.load(centred, d) * team.load(centred, d); });
      // Also with no matches, since 0 × NaN is how a row that is not finite reaches the loss.
      const W* mean = row.class_mean(job, target);
      const W spread = team.sum(filled, [&](int d) {
        const W offset = row.at(team, d) - mean[d];
        return offset * offset;
      });
      tally = {{double(row.matches) * spread, 0 * spread, 0, is_source ? double(row.matches) : 0,
                is_source ? double(kept_rows(other)) : 0}};
    }
    team.fill(centred + filled, job.stride - filled, [](int) { return W(0); });
    if (team.leads()) {
      static_cast<W*>(side.squares)[position] = square;
      side.sorted_labels[position] = label;
    }
    return tally;
  }
};

// Adds the closed form's gradient to the products', and puts the row back in its place.
template <typename T>
struct FinishRow {
  using W = Wide<T>;
  Alignment job;

  template <typename Team>
  CLSTANCE_ROW void operator()(Team team, int64_t position) const {
    const bool is_source = position >= job.sides[kTarget].count;
    if (is_source) position -= job.sides[kTarget].count;
    const AlignmentSide &side = job.sides[is_source ? kSource : kTarget],
                        &other = job.sides[is_source ? kTarget : kSource];
    if (!side.gradient) return;
    const int width = job.width;
    W* gradient = static_cast<W*>(side.gradient) + side.order[position] * width;
    if (position >= kept_rows(side) || kept_rows(other) == 0) {
      return team.fill(gradient, width, [](int) { return W(0); });
    }
    W weight = 0;
    for (int slab = 0; slab < side.slabs; ++slab) {
      weight += static_cast<const W*>(side.weights)[slab * side.padded + position];
    }
    const KeptRow<T> row(job, side, other, side.order[position]);
    const W* mean = row.class_mean(job, other);
    const W* products = static_cast<const W*>(side.products) + position * job.stride;
    const W per_pair = 1 / (W(kept_rows(side)) * W(kept_rows(other))), pull = W(2 * row.matches);
    team.fill(gradient, width, [&](int d) {
      const W value = row.at(team, d);
      return per_pair * (pull * (value - mean[d]) + weight * value - products[d]);
    });
    for (int slab = 1; slab < side.slabs; ++slab) {
      products += side.padded * job.stride;
      team.fill(gradient, width, [&](int d) { return gradient[d] - per_pair * products[d]; });
    }
    if (job.normalize) undo_normalization(team, row.input, row.scale, gradient, width);
  }
};

// Source row i with target row i. The first pass tallies; the second knows how many pairs count.
template <typename T, bool kGradient>
struct PairedRow {
  using W = Wide<T>;
  Alignment job;

  template <typename Team>
  CLSTANCE_ROW Tally operator()(Team team, int64_t row) const {
    const AlignmentSide &source = job.sides[kSource], &target = job.sides[kTarget];
    const int width = job.width;
    const bool same = source.labels[row] == target.labels[row];
    const bool kept =
        source.labels[row] != job.ignore_index && target.labels[row] != job.ignore_index;
    const T *s = input_row<T>(job, source, row), *t = input_row<T>(job, target, row);
    const W s_scale = job.normalize ? inverse_length(team, s, width) : W(1);
    const W t_scale = job.normalize ? inverse_length(team, t, width) : W(1);
    const auto offset = [&](int d) {
      return team.load(s, d) * s_scale - team.load(t, d) * t_scale;
    };
    const W distance = team.sum(width, [&](int d) { return offset(d) * offset(d); });
    const auto cost = pair_cost<W>(distance, W(job.margin), same, true);

    const auto differentiate = [&](const AlignmentSide& side, const T* input, W scale, W sign) {
      if (!side.gradient) return;
      W* gradient = static_cast<W*>(side.gradient) + row * width;
      const W factor = sign * cost.coefficient / W(*job.pairs);
      team.fill(gradient, width, [&](int d) { return kept ? factor * offset(d) : W(0); });
      if (job.normalize && kept) undo_normalization(team, input, scale, gradient, width);
    };
    if constexpr (kGradient) {
      differentiate(source, s, s_scale, 1);
      differentiate(target, t, t_scale, -1);
    }
    if (!kept) return {};
    return {{cost.equal + 0 * distance, cost.separation + 0 * distance,
             double(cost.coefficient < 0), double(same), 1}};
  }
};

template <typename W>
CLSTANCE_SHARED void conclude(const Alignment& job, const Tally& total) {
  const double pairs = std::fmax(total[kPairs], 1.0);
  W* parts = static_cast<W*>(job.parts);
  parts[0] = total[kEqualCost] / pairs;
  parts[1] = total[kSeparationCost] / pairs;
  parts[2] = total[kActiveHinges] / std::fmax(total[kPairs] - total[kEqualPairs], 1.0);
  *static_cast<W*>(job.loss) = (total[kEqualCost] + total[kSeparationCost]) / pairs;
  if (job.pairs) *job.pairs = pairs;
}

CLSTANCE_SHARED bool wants_gradient(const Alignment& job) {
  return job.sides[kSource].gradient || job.sides[kTarget].gradient;
}

}  // namespace clstance
