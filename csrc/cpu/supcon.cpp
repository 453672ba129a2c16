// The supervised contrastive loss's CPU kernels.
#include "../supcon_rows.h"
#include "decay.h"
#include "team.h"

namespace clstance::cpu {
namespace {

void check_labels(const Supcon& job) {
  for (int64_t index = 0; index < job.count * job.label_count; ++index) {
    const double label = label_at(job, index);
    TORCH_CHECK_VALUE(label == 0 || label == 1, "labels[", index / job.label_count, ", ",
                      index % job.label_count, "] is ", label,
                      ", but a label matrix holds only 0 and 1: give class ids the shape [rows]");
  }
}

template <typename W>
void check_weights(const W* weights, int label_count) {
  for (int delta = 1; delta <= label_count; ++delta) {
    TORCH_CHECK_VALUE(weights[delta] >= 0, "weights[", delta, "] is ", weights[delta],
                      ", but must be 0 or more");
  }
}

void prepare(const Supcon& job) {
  if (job.label_type != LabelType::ClassIds) check_labels(job);
  with_wide_type(job.scalar, [&]<typename W>(W) {
    if (job.weights) check_weights(static_cast<const W*>(job.weights), job.label_count);
    for_rows(NormalizeRow<W, W>{job}, job.padded, job.width);
  });
}

// Δ between `row` and every row.
void measure_labels(const Supcon& job, int64_t row, int* deltas) {
  const Lanes lanes;
  const int count = job.count;
  if (job.label_type == LabelType::ClassIds) {
    const auto* ids = static_cast<const int64_t*>(job.labels);
    const int64_t own = ids[row], ignored = job.ignore_index;
    lanes.fill(deltas, count, [&](int k) { return class_distance(own, ids[k], ignored); });
  } else {
    std::fill_n(deltas, count, 0);
    for (int word = 0; word < ceil_div(job.label_count, 32); ++word) {
      const uint32_t *words = job.words + word * job.padded, own = words[row];
      lanes.fill(deltas, count, [&](int k) { return deltas[k] + count_bits(own ^ words[k]); });
    }
  }
  if (const int64_t* groups = job.groups) {
    const int64_t own = groups[row];
    lanes.fill(deltas, count, [&](int k) { return within_group(deltas[k], own, groups[k]); });
  }
  deltas[row] = kSkipped;
}

// Rows of working memory for one thread.
template <typename W>
struct Scratch {
  int* deltas;
  W *weights, *exponentials;
};

template <typename W>
void softmax_row(const Supcon& job, const Strip& strip, int64_t row, Scratch<W> scratch) {
  const Lanes lanes;
  const int count = job.count;
  W* dots = static_cast<W*>(strip.dots) + (row - strip.begin) * strip.pitch;
  int* deltas = scratch.deltas;
  W *weights = scratch.weights, *exponentials = scratch.exponentials;
  measure_labels(job, row, deltas);
  if (const W* table = static_cast<const W*>(job.weights)) {
    lanes.fill(weights, count, [&](int k) { return pair_weight(table, deltas[k]); });
  } else {
    lanes.fill(weights, count, [&](int k) { return pair_weight<W>(nullptr, deltas[k]); });
  }

  W largest = -2, positives = 0, total = 0, attraction = 0;
#pragma omp simd reduction(max : largest) reduction(+ : positives)
  for (int k = 0; k < count; ++k) {
    const W dot = dots[k], candidate = weights[k] != 0 ? dot : W(-2);
    largest = largest > candidate ? largest : candidate;
    positives += weights[k] < 0 ? W(1) : W(0);
  }
  const W sharpness = 1 / job.temperature;
#pragma omp simd reduction(+ : total, attraction)
  for (int k = 0; k < count; ++k) {
    const W logit = Normalizer<W>{largest}.logit(dots[k], sharpness);
    exponentials[k] = decay(logit);
    total += std::abs(weights[k]) * exponentials[k];
    attraction += weights[k] < 0 ? logit : W(0);
  }
  const RowSums<W> sums = static_cast<RowSums<W>*>(job.sums)[row] = {total, attraction, positives};
  if (!job.products) return;

  W* normalizers = static_cast<W*>(strip.normalizers);
  const auto own = Normalizer<W>::of(largest, sums);
  own.store(normalizers + row, job.padded);
  const int64_t begin = strip.begin, padded = job.padded;
  lanes.fill(dots, begin, [&](int k) {
    const auto other = Normalizer<W>::load(normalizers + k, padded);
    return own.coefficient(exponentials[k], weights[k]) +
           other.coefficient(decay(other.logit(dots[k], sharpness)), weights[k]);
  });
  lanes.fill(dots + begin, strip.end - begin,
             [&](int k) { return own.coefficient(exponentials[begin + k], weights[begin + k]); });
}

void softmax(const Supcon& job, const Strip& strip) {
  with_wide_type(job.scalar, [&]<typename W>(W) {
    const auto task = [&](int64_t begin, int64_t end) {
      std::vector<int> deltas(job.count);
      std::vector<W> values(2 * job.count);
      const Scratch<W> scratch{deltas.data(), values.data(), values.data() + job.count};
      vectorized([&](auto) {
        for (int64_t row = begin; row < end; ++row) softmax_row(job, strip, row, scratch);
      });
    };
    at::parallel_for(strip.begin, strip.end, rows_per_task(8 * job.count), task);
  });
}

void score(const Supcon& job) {
  with_wide_type(job.scalar, [&]<typename W>(W) {
    const auto row_loss = [&](Lanes, int64_t row) { return score_row<W>(job, row); };
    *job.tallies.data = tally_rows(row_loss, job.count, 16);
  });
}

void finish(const Supcon& job) {
  with_wide_type(job.scalar, [&]<typename W>(W) {
    for_rows(FinishUnitRow<W>{job}, job.products ? job.count : 1, job.width);
  });
}

}  // namespace

const SupconKernels& supcon_kernels() {
  static constexpr SupconKernels kernels{prepare, softmax, score, finish};
  return kernels;
}

}  // namespace clstance::cpu
