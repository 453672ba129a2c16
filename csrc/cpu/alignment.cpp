// The alignment loss's CPU kernels.
#include "../alignment_rows.h"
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
    *job.tallies.data = tally_rows(CentreRow<W>{job}, rows, job.width);
  });
}

template <typename W>
Tally hinge_row(const Alignment& job, const PairBlock& block, int64_t position, W* dots) {
  const AlignmentSide &source = job.sides[kSource], &target = job.sides[kTarget];
  const W square = static_cast<const W*>(source.squares)[position], margin = job.margin;
  const W* squares = static_cast<const W*>(target.squares) + block.begin[kTarget];
  const int64_t label = source.sorted_labels[position];
  const int64_t* labels = target.sorted_labels + block.begin[kTarget];
  const int pulled = bucket_of(label, job.ignore_index) == kOtherLabels;
  const int columns = block.size(kTarget);
  W equal = 0, separation = 0, weight = 0, magnitude = 0;
#pragma omp simd reduction(+ : equal, separation, weight, magnitude)
  for (int j = 0; j < columns; ++j) {
    const W distance = square + squares[j] - 2 * dots[j];
    const auto cost = pair_cost(distance, margin, label == labels[j], pulled);
    dots[j] = cost.coefficient;
    equal += cost.equal;
    separation += cost.separation;
    weight += cost.coefficient;
    magnitude += std::abs(cost.coefficient);
  }
  if (source.weights) static_cast<W*>(source.weights)[position] += weight;
  return {{equal, separation, (magnitude - weight) / 4, (magnitude + weight) / 4, 0}};
}

void hinges(const Alignment& job, const PairBlock& block, void* dots, int64_t pitch) {
  const int64_t rows = block.size(kSource), columns = block.size(kTarget);
  with_wide_type(job.scalar, [&]<typename W>(W) {
    const auto hinge = [&](Lanes, int64_t row) {
      return hinge_row(job, block, block.begin[kSource] + row, static_cast<W*>(dots) + row * pitch);
    };
    *job.tallies.data += tally_rows(hinge, rows, columns);
    if (!job.sides[kTarget].weights) return;
    const auto add_columns = [&](Lanes lanes, int64_t task) {
      const int64_t first = task * kColumnsPerTask;
      const int count = std::min<int64_t>(kColumnsPerTask, columns - first);
      W* weights = static_cast<W*>(job.sides[kTarget].weights) + block.begin[kTarget] + first;
      for (int64_t row = 0; row < rows; ++row) {
        const W* coefficients = static_cast<const W*>(dots) + row * pitch + first;
        lanes.fill(weights, count, [&](int j) { return weights[j] + coefficients[j]; });
      }
    };
    for_rows(add_columns, ceil_div(columns, kColumnsPerTask), rows * kColumnsPerTask);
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
