// The alignment loss's CPU kernels.
#include <c10/util/SmallVector.h>

#include "../alignment_rows.h"
#include "recycling.h"
#include "subset_sums.h"
#include "team.h"

namespace clstance::cpu {
namespace {

void sort_rows(const AlignmentSide& side, int64_t ignore_index) {
  int64_t next[kBuckets] = {};
  for (int64_t row = 0; row < side.count; ++row) ++next[bucket_of(side.labels[row], ignore_index)];
  side.starts[0] = 0;
  for (int bucket = 0; bucket < kBuckets; ++bucket) {
    side.starts[bucket + 1] = side.starts[bucket] + next[bucket];
    next[bucket] = side.starts[bucket];
  }
  for (int64_t row = 0; row < side.count; ++row) {
    side.order[next[bucket_of(side.labels[row], ignore_index)]++] = row;
  }
}

constexpr int kColumnsPerTask = 128;

// Adds sorted rows `begin` to `end` to Σ x and Σ x², for `columns` columns from `first`.
template <typename W, int kRows>
void add_rows(const Alignment& job, const AlignmentSide& side, int64_t& begin, int64_t end,
              int first, int columns, double* sums, double* squares) {
  for (; begin + kRows <= end; begin += kRows) {
    const W* inputs[kRows];
    W scales[kRows];
    for (int r = 0; r < kRows; ++r) {
      inputs[r] = input_row<W>(job, side, side.order[begin + r]) + first;
      scales[r] = scale_of<W>(side, side.order[begin + r]);
    }
#pragma omp simd
    for (int d = 0; d < columns; ++d) {
      double sum = 0, square = 0;
#pragma GCC unroll 4
      for (int r = 0; r < kRows; ++r) {
        const double value = inputs[r][d] * scales[r];
        sum += value;
        square += value * value;
      }
      sums[d] += sum;
      squares[d] += square;
    }
  }
}

// The centre and the class means, for `columns` columns from `first`.
template <typename W>
void average_columns(const Alignment& job, int first, int columns) {
  const Lanes lanes;
  double sums[2][kIgnored][kColumnsPerTask];
  double all[kColumnsPerTask] = {}, squares[kColumnsPerTask] = {};
  for (int index : {kSource, kTarget}) {
    const AlignmentSide& side = job.sides[index];
    for (int bucket = 0; bucket < kIgnored; ++bucket) {
      int64_t next = side.starts[bucket], end = side.starts[bucket + 1];
      if (next == end) continue;
      double* sum = sums[index][bucket];
      std::fill_n(sum, columns, 0);
      add_rows<W, 4>(job, side, next, end, first, columns, sum, squares);
      add_rows<W, 1>(job, side, next, end, first, columns, sum, squares);
      lanes.fill(all, columns, [&](int d) { return all[d] + sum[d]; });
    }
  }
  W* centre = static_cast<W*>(job.centre) + first;
  const int64_t kept = kept_rows(job.sides[kSource]) + kept_rows(job.sides[kTarget]);
  lanes.fill(centre, columns, [&](int d) { return centre_of(all[d], squares[d], kept); });
  for (int index : {kSource, kTarget}) {
    for (int bucket = 0; bucket < kClasses; ++bucket) {
      const int64_t size = bucket_size(job.sides[index], bucket);
      const double* sum = sums[index][bucket];
      W* mean = static_cast<W*>(job.sides[index].means) + int64_t{bucket} * job.width + first;
      if (size == 0) std::fill_n(mean, columns, 0);
      if (size > 0) lanes.fill(mean, columns, [&](int d) { return sum[d] / size - centre[d]; });
    }
  }
}

// The target's rows are numbered first.
template <typename W>
void clear_products(const Alignment& job, int64_t position) {
  const int64_t targets = job.sides[kTarget].count;
  const AlignmentSide& side = job.sides[position < targets ? kTarget : kSource];
  if (!side.products) return;
  if (position >= targets) position -= targets;
  std::fill_n(static_cast<W*>(side.products) + position * job.stride, job.stride, 0);
  static_cast<W*>(side.weights)[position] = 0;
}

void prepare(const Alignment& job, void*) {
  const int64_t rows = job.sides[kSource].count + job.sides[kTarget].count;
  for (const AlignmentSide& side : job.sides) sort_rows(side, job.ignore_index);
  with_wide_type(job.scalar, [&]<typename W>(W) {
    if (job.normalize) for_rows(MeasureRow<W>{job}, rows, job.width);
    const auto average = [&](Lanes, int64_t task) {
      const int first = task * kColumnsPerTask;
      average_columns<W>(job, first, std::min(kColumnsPerTask, job.width - first));
    };
    for_rows(average, ceil_div(job.width, kColumnsPerTask), rows * kColumnsPerTask);
    const auto centre = [&, work = CentreRow<W>{job}](Lanes lanes, int64_t position) {
      clear_products<W>(job, position);
      return work(lanes, position);
    };
    *job.tallies.data = tally_rows(centre, rows, job.width);
  });
}

// The pairs of a block that have one coefficient, with each side's rows as the matrix's rows.
struct Marked {
  double coefficient;
  BitMatrix by_side[2];
};

// Marks the pairs of source rows 32g to 32g + 31.
template <typename W>
Tally hinge_group(const Alignment& job, const PairBlock& block, const W* dots, int64_t pitch,
                  int64_t g, const Marked& pushed, const Marked& pulled) {
  const AlignmentSide &source = job.sides[kSource], &target = job.sides[kTarget];
  const W* squares = static_cast<const W*>(target.squares) + block.begin[kTarget];
  const int64_t* labels = target.sorted_labels + block.begin[kTarget];
  const int columns = block.size(kTarget), words = pushed.by_side[kTarget].pitch();
  uint32_t *pushes = pushed.by_side[kTarget].group(g), *pulls = pulled.by_side[kTarget].group(g);
  std::fill_n(pushes, words, 0);
  std::fill_n(pulls, words, 0);
  // By column, to keep a reduction out of the loop: see Lanes::sum.
  W equal[kBlockSide], separation[kBlockSide];
  std::fill_n(equal, columns, 0);
  std::fill_n(separation, columns, 0);
  for (int64_t i = g * kWordBits; i < std::min((g + 1) * kWordBits, block.size(kSource)); ++i) {
    const int64_t position = block.begin[kSource] + i, label = source.sorted_labels[position];
    const W square = static_cast<const W*>(source.squares)[position], margin = job.margin;
    const W* own = dots + i * pitch;
    const int by_pairs = bucket_of(label, job.ignore_index) == kOtherLabels;
    const uint32_t bit = 1u << i % kWordBits;
#pragma omp simd
    for (int j = 0; j < columns; ++j) {
      const W distance = square + squares[j] - 2 * own[j];
      const auto cost = pair_cost(distance, margin, label == labels[j], by_pairs);
      equal[j] += cost.equal;
      separation[j] += cost.separation;
      pushes[j] |= cost.coefficient < 0 ? bit : 0;
      pulls[j] |= cost.coefficient > 0 ? bit : 0;
    }
  }
  const auto total = [&](const W* costs) {
    return Lanes{}.sum(columns, [&](int j) { return costs[j]; });
  };
  const auto count = [&](const Marked& marked) -> double {
    const uint32_t* bits = marked.by_side[kTarget].group(g);
    if (source.products) transpose_group(marked.by_side[kTarget], g, marked.by_side[kSource]);
    return Lanes{}.sum(words, [&](int j) { return count_bits(bits[j]); });
  };
  return {{total(equal), total(separation), count(pushed), count(pulled), 0}};
}

template <typename W>
void add_products(const Alignment& job, const PairBlock& block, const Marked& marked) {
  c10::SmallVector<SubsetSums, 2> all;
  for (int index : {kTarget, kSource}) {  // the order in which threads share the rows elsewhere
    const AlignmentSide& side = job.sides[index];
    if (!side.products) continue;
    const int64_t top = block.begin[index], left = block.begin[1 - index];
    all.push_back({marked.by_side[index], marked.coefficient,
                   static_cast<const W*>(job.sides[1 - index].rows) + left * job.stride,
                   static_cast<W*>(side.products) + top * job.stride,
                   static_cast<W*>(side.weights) + top});
  }
  add_subset_sums(job.scalar, job.stride, {all.data(), all.size()});
}

void hinges(const Alignment& job, const PairBlock& block, void* dots, int64_t pitch) {
  const int64_t rows = block.size(kSource), columns = block.size(kTarget);
  const int64_t groups = ceil_div(rows, kWordBits), size = groups * round_up(columns, kWordBits);
  const c10::DataPtr memory = recycler().allocate(4 * size * sizeof(uint32_t));
  const auto marks = [&](double coefficient, int place) {
    uint32_t* words = static_cast<uint32_t*>(memory.get()) + 2 * size * place;
    return Marked{coefficient, {{words, rows, columns}, {words + size, columns, rows}}};
  };
  const Marked pushed = marks(-2, 0), pulled = marks(2, 1);
  with_wide_type(job.scalar, [&]<typename W>(W) {
    const auto mark = [&](Lanes, int64_t g) {
      return hinge_group(job, block, static_cast<const W*>(dots), pitch, g, pushed, pulled);
    };
    const Tally tally = tally_rows(mark, groups, 4 * kWordBits * columns);
    *job.tallies.data += tally;
    if (tally[kActiveHinges] > 0) add_products<W>(job, block, pushed);
    if (tally[kEqualPairs] > 0) add_products<W>(job, block, pulled);
  });
}

void finish(const Alignment& job) {
  const int64_t rows = job.sides[kSource].count + job.sides[kTarget].count;
  with_wide_type(job.scalar, [&]<typename W>(W) {
    conclude<W>(job, *job.tallies.data);
    if (wants_gradient(job)) for_rows(FinishRow<W>{job}, rows, job.width);
  });
}

void paired(const Alignment& job) {
  const int64_t rows = job.sides[kSource].count;
  with_wide_type(job.scalar, [&]<typename W>(W) {
    conclude<W>(job, tally_rows(PairedRow<W, false>{job}, rows, job.width));
    if (wants_gradient(job)) for_rows(PairedRow<W, true>{job}, rows, job.width);
  });
}

int64_t workspace(const Alignment&) { return 0; }

}  // namespace

const AlignmentKernels& alignment_kernels() {
  static constexpr AlignmentKernels kernels{workspace, prepare, hinges, finish, paired};
  return kernels;
}

}  // namespace clstance::cpu
