// bilinear_scores in CUDA, given the queries. Work is shared by rows, as segments may be uneven.
#include "rows.cuh"

namespace clstance::cuda {
namespace {

constexpr int kRowsPerWarp = 2 * kRowsInFlight;

__global__ void check_offsets(Segments segments, int64_t* part_is_bad) {
  const int bad = __syncthreads_or(finds_bad_offset(segments));
  if (threadIdx.x == 0) part_is_bad[blockIdx.x] = bad;
}

// A warp's rows. Each lane looks up the segment of one of them.
template <typename T>
struct WarpRows {
  int64_t first, my_query;
  int count;
  const T* queries;

  __device__ explicit WarpRows(const Bilinear& problem) {
    first = thread_index() / kWarp * kRowsPerWarp;
    const int64_t left = max(problem.segments.rows - first, int64_t{0});
    count = static_cast<int>(min(left, int64_t{kRowsPerWarp}));
  }

  __device__ void find_queries(const Bilinear& problem) {
    queries = static_cast<const T*>(problem.memory.queries);
    my_query = lane_index() < count ? problem.segments.containing(first + lane_index()) : 0;
    my_query *= problem.memory.width;
  }

  __device__ const T* operator()(int r) const {
    return queries + __shfl_sync(kAllLanes, my_query, r);
  }
};

template <typename T, int N>
__global__ void score_rows(Bilinear problem, const int64_t* part_is_bad, T* scores) {
  if (__any_sync(kAllLanes, part_is_bad[lane_index()] != 0)) {
    return fill_with_nan<T>(scores, problem.segments.rows);
  }
  WarpRows<T> rows(problem);
  const int width = problem.memory.width;
  const T* passages = static_cast<const T*>(problem.memory.passages) + rows.first * width;
  prefetch(passages, rows.count * width);
  rows.find_queries(problem);
  const Wide<T> score = row_dots<T, N>(rows, passages, rows.count, width);
  if (lane_index() < rows.count) scores[rows.first + lane_index()] = narrow<T>(score);
}

// d passage_j = g_j · query
template <typename T, int N>
__global__ void backward_to_passages(Bilinear problem, const T* g) {
  WarpRows<T> rows(problem);
  const Wide<T> my_weight = lane_index() < rows.count ? widen(g[rows.first + lane_index()]) : 0;
  rows.find_queries(problem);
  const int width = problem.memory.width;
  for (int first = 0; first < rows.count; first += kRowsInFlight) {
    const T* queries[kRowsInFlight];
    Wide<T> weights[kRowsInFlight];
#pragma unroll
    for (int r = 0; r < kRowsInFlight; ++r) {
      queries[r] = rows(min(first + r, rows.count - 1));
      weights[r] = __shfl_sync(kAllLanes, my_weight, first + r);
    }
    T* out = static_cast<T*>(problem.memory.passage_gradient) + (rows.first + first) * width;
    for (int column = lane_index() * N; column < width; column += kWarp * N) {
      Sums<T, N> sums[kRowsInFlight];
#pragma unroll
      for (int r = 0; r < kRowsInFlight; ++r) {
        sums[r].add(weights[r], load_pack<N>(queries[r] + column));
      }
#pragma unroll
      for (int r = 0; r < kRowsInFlight; ++r) {
        if (first + r < rows.count) sums[r].store(out + r * width + column);
      }
    }
  }
}

// d query = Σ_j g_j · passage_j. A thread sums N columns over one slice of one segment.
template <typename T, int N>
__global__ void backward_to_queries(Bilinear problem, const T* g, int64_t slices) {
  const Segments& segments = problem.segments;
  const int64_t width = problem.memory.width, packs = width / N;
  if (thread_index() >= segments.count * slices * packs) return;
  const int64_t row = thread_index() / packs, column = (thread_index() - row * packs) * N;
  const int64_t segment = row / slices, slice = row - segment * slices;
  const int64_t start = min(max(segments.offsets[segment], int64_t{0}), segments.rows);
  const int64_t stop = min(max(segments.offsets[segment + 1], start), segments.rows);
  const int64_t step = ceil_div(stop - start, slices), first = min(start + slice * step, stop);

  Sums<T, N> sums;
  sums.add_rows(static_cast<const T*>(problem.memory.passages) + first * width + column, width,
                min(step, stop - first), [&](int j) { return widen(g[first + j]); });
  sums.store(static_cast<T*>(problem.memory.query_gradient) + row * width + column);
}

unsigned row_blocks(const Bilinear& problem) {
  return blocks_for(ceil_div(problem.segments.rows, kRowsPerWarp) * kWarp);
}

}  // namespace

void bilinear_forward(const Bilinear& problem, int64_t* part_is_bad, void* scores, Stream stream) {
  check_offsets<<<kParts, 1024, 0, stream>>>(problem.segments, part_is_bad);
  with_row_type(problem.scalar, {problem.memory}, [&](auto zero, auto pack) {
    using T = decltype(zero);
    score_rows<T, decltype(pack)::value><<<row_blocks(problem), kRowThreads, 0, stream>>>(
        problem, part_is_bad, static_cast<T*>(scores));
  });
  check_launch("bilinear_scores");
}

void bilinear_backward(const Bilinear& problem, const void* score_gradient, int64_t slices,
                       Stream stream) {
  with_row_type(problem.scalar, {problem.memory}, [&](auto zero, auto pack) {
    using T = decltype(zero);
    constexpr int N = decltype(pack)::value;
    const T* g = static_cast<const T*>(score_gradient);
    if (problem.memory.passage_gradient) {
      backward_to_passages<T, N><<<row_blocks(problem), kRowThreads, 0, stream>>>(problem, g);
    }
    if (problem.memory.query_gradient) {
      const unsigned blocks =
          blocks_for(problem.segments.count * slices * problem.memory.width / N);
      backward_to_queries<T, N><<<blocks, kRowThreads, 0, stream>>>(problem, g, slices);
    }
  });
  check_launch("bilinear_scores backward");
}

}  // namespace clstance::cuda
