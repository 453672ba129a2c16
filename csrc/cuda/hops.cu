// memory_hops in CUDA, given the queries. Forward reads each pair's passages once, with one warp.
// Backward finds each entry's weights, then sums each gradient row along its list of pairs.
#include <cub/block/block_scan.cuh>

#include "rows.cuh"

namespace clstance::cuda {
namespace {

constexpr int kCountThreads = 512;
constexpr int64_t kBadPart = -1;

__device__ bool within(int64_t index, int64_t count) { return 0 <= index && index < count; }

__device__ int64_t pairs_per_part(const Hops& hops) { return ceil_div(hops.pair_count, kParts); }

// Each block checks one part of the pairs and numbers its entries from 0. With as many parts as a
// warp has lanes, any later warp finishes the prefix sum by itself, and nothing needs zeroing.
__global__ void __launch_bounds__(kCountThreads) count_entries(Hops hops) {
  using Scan = cub::BlockScan<int64_t, kCountThreads, cub::BLOCK_SCAN_WARP_SCANS>;
  __shared__ Scan::TempStorage storage;
  bool bad = finds_bad_offset(hops.documents);
  const int64_t begin = blockIdx.x * pairs_per_part(hops);
  const int64_t end = min(begin + pairs_per_part(hops), hops.pair_count);
  int64_t total = 0;
  for (int64_t first = begin; first < end; first += kCountThreads) {
    const int64_t pair = first + threadIdx.x;
    int64_t length = 0, before, all;
    if (pair < end) {
      const int64_t document = hops.document_index[pair];
      if (within(document, hops.documents.count) &&
          within(hops.claim_index[pair], hops.claim_count)) {
        length = hops.documents.offsets[document + 1] - hops.documents.offsets[document];
      } else {
        bad = true;
      }
    }
    Scan(storage).ExclusiveSum(length, before, all);
    if (pair < end) hops.pairs[pair].first_entry = total + before;
    total += all;
    __syncthreads();
  }
  const bool part_is_bad = __syncthreads_or(bad);
  if (threadIdx.x == 0) hops.part_totals[blockIdx.x] = part_is_bad ? kBadPart : total;
}

// For a whole warp: whether every offset and index can be followed, and tfidf has the right length.
__device__ bool is_sound(const Hops& hops) {
  const int64_t total = hops.part_totals[lane_index()];
  return __all_sync(kAllLanes, total >= 0) && warp_sum(total) == hops.entry_count;
}

__device__ Link link_of(const Hops& hops, int64_t pair) {
  const int64_t* offsets = hops.documents.offsets + hops.document_index[pair];
  return {hops.claim_index[pair], offsets[0], hops.pairs[pair].first_entry,
          offsets[1] - offsets[0], kEndOfList, kEndOfList};
}

template <typename T>
__device__ const T* row_of(const void* rows, int64_t row, int64_t width) {
  return static_cast<const T*>(rows) + row * width;
}

// Lane r gets the dot product of the claim's query with passage first + r.
template <typename T, int N>
__device__ Wide<T> hop(const Memory& memory, int64_t claim, int64_t first, int count) {
  const T* query = row_of<T>(memory.queries, claim, memory.width);
  const T* passages = row_of<T>(memory.passages, first, memory.width);
  return row_dots<T, N>([&](int) { return query; }, passages, count, memory.width);
}

template <typename T, int N>
__global__ void __launch_bounds__(kRowThreads, 6) forward_pairs(Hops hops, T* output, T* q) {
  using W = Wide<T>;
  const int64_t width = hops.cnn.width, pair = thread_index() / kWarp;
  const int lane = lane_index();
  if (!is_sound(hops)) {
    fill_with_nan<T>(output, hops.pair_count * (width + kSummary));
    return fill_with_nan<T>(q, hops.entry_count);
  }
  if (pair >= hops.pair_count) return;

  Link link = link_of(hops, pair);
  link.first_entry += warp_sum(lane < pair / pairs_per_part(hops) ? hops.part_totals[lane] : 0);
  Entry<W>* entries = static_cast<Entry<W>*>(hops.entries) + link.first_entry;
  for (int64_t first = 0; first < link.length; first += kWarp) {
    const int count = static_cast<int>(min(link.length - first, int64_t{kWarp}));
    const int64_t e = link.first_entry + first + lane;
    const W t = lane < count ? widen(static_cast<const T*>(hops.tfidf)[e]) : 0;
    const Entry<W> entry{t, hop<T, N>(hops.lstm, link.claim, link.first_passage + first, count),
                         hop<T, N>(hops.cnn, link.claim, link.first_passage + first, count)};
    if (lane < count) {
      entries[first + lane] = entry;
      q[e] = narrow<T>(entry.q());
    }
  }
  __syncwarp();  // every lane now reads the entries that the others wrote

  T* out = output + pair * (width + kSummary);
  const W share = link.length > 0 ? 1 / static_cast<W>(link.length) : 0;
  for (int64_t column = lane * N; column < width; column += kWarp * N) {
    Sums<T, N> sums;
    sums.add_rows(row_of<T>(hops.cnn.passages, link.first_passage, width) + column, width,
                  link.length, [&](int64_t j) { return entries[j].p(); });
#pragma unroll
    for (int i = 0; i < N; ++i) out[column + i] = narrow<T>(share * sums.values[i]);
  }
  if (lane < kScores) {
    const Summary<W> summary = summarise(entries, link.length, lane);
    out[width + 2 * lane] = narrow<T>(summary.maximum);
    out[width + 2 * lane + 1] = narrow<T>(summary.mean);
    hops.pairs[pair].largest[lane] = summary.largest;
  }
  if (lane == 0) hops.pairs[pair].first_entry = link.first_entry;
}

__device__ int64_t push(int64_t* head, int64_t pair) {
  using Word = unsigned long long;
  return static_cast<int64_t>(atomicExch(reinterpret_cast<Word*>(head), static_cast<Word>(pair)));
}

// The spare head stays kEndOfList unless the offsets or indices were bad.
__device__ int64_t& spare_head(const Hops& hops, const HopsGradients& gradients) {
  return gradients.heads[hops.claim_count + hops.documents.count];
}

template <typename T, int N>
__global__ void __launch_bounds__(kRowThreads, 8)
    backward_to_entries(Hops hops, HopsGradients gradients) {
  using W = Wide<T>;
  const int64_t width = hops.cnn.width, pair = thread_index() / kWarp;
  const int lane = lane_index();
  if (!is_sound(hops)) {
    if (thread_index() == 0) spare_head(hops, gradients) = 0;
    fill_with_nan<T>(gradients.tfidf, hops.entry_count);
    fill_with_nan<T>(hops.lstm.query_gradient, hops.claim_count * hops.lstm.width);
    fill_with_nan<T>(hops.cnn.query_gradient, hops.claim_count * width);
    fill_with_nan<T>(hops.lstm.passage_gradient, hops.documents.rows * hops.lstm.width);
    return fill_with_nan<T>(hops.cnn.passage_gradient, hops.documents.rows * width);
  }
  if (pair >= hops.pair_count) return;

  Link link = link_of(hops, pair);
  if (lane == 0 && gradients.by_claim == nullptr) {
    link.next_of_claim = push(gradients.heads + link.claim, pair);
    link.next_of_document =
        push(gradients.heads + hops.claim_count + hops.document_index[pair], pair);
  }
  const T* g = row_of<T>(gradients.output, pair, width + kSummary);
  for (int64_t first = 0; first < link.length; first += kWarp) {
    const int count = static_cast<int>(min(link.length - first, int64_t{kWarp}));
    const T* passages = row_of<T>(hops.cnn.passages, link.first_passage + first, width);
    const W g_dot_n = row_dots<T, N, false>([&](int) { return g; }, passages, count, width);
    if (lane < count) {
      const int64_t e = link.first_entry + first + lane;
      W summary_gradient[kSummary];
#pragma unroll
      for (int i = 0; i < kSummary; ++i) summary_gradient[i] = widen(g[width + i]);
      const EntryGradient<W> gradient = entry_gradient(
          static_cast<const Entry<W>*>(hops.entries)[e], hops.pairs[pair], first + lane,
          link.length, summary_gradient, widen(static_cast<const T*>(gradients.q)[e]), g_dot_n);
      static_cast<Weights<W>*>(gradients.weights)[e] = gradient.weights;
      if (gradients.tfidf) static_cast<T*>(gradients.tfidf)[e] = narrow<T>(gradient.t);
    }
  }
  if (lane == 0) gradients.links[pair] = link;
}

// Puts the pair at `position` of the sorted `order` into its list, and returns the pair after it.
__device__ int64_t chain(const int64_t* order, int64_t position, int64_t count,
                         const int64_t* index, int64_t* heads) {
  const int64_t owner = index[order[position]];
  if (position == 0 || index[order[position - 1]] != owner) heads[owner] = order[position];
  const bool has_next = position + 1 < count && index[order[position + 1]] == owner;
  return has_next ? order[position + 1] : kEndOfList;
}

__global__ void link_in_order(Hops hops, HopsGradients gradients) {
  const int64_t i = thread_index(), count = hops.pair_count;
  if (i >= count || spare_head(hops, gradients) != kEndOfList) return;
  gradients.links[gradients.by_claim[i]].next_of_claim =
      chain(gradients.by_claim, i, count, hops.claim_index, gradients.heads);
  gradients.links[gradients.by_document[i]].next_of_document = chain(
      gradients.by_document, i, count, hops.document_index, gradients.heads + hops.claim_count);
}

// How many packs of each memory's columns need a gradient.
struct Packs {
  int64_t lstm, cnn;
};

// One thread's work: N columns of one memory, for one claim or document.
template <int N>
struct Columns {
  int64_t owner, column;
  bool is_cnn;
  Memory memory;

  __device__ Columns(const Hops& hops, Packs packs) {
    owner = thread_index() / (packs.lstm + packs.cnn);
    const int64_t pack = thread_index() - owner * (packs.lstm + packs.cnn);
    is_cnn = pack >= packs.lstm;
    column = (is_cnn ? pack - packs.lstm : pack) * N;
    memory = hops.lstm;
    if (is_cnn) memory = hops.cnn;
  }
};

template <typename T, int N>
__global__ void __launch_bounds__(kRowThreads)
    backward_to_claims(Hops hops, HopsGradients gradients, Packs packs) {
  const Columns<N> mine(hops, packs);
  if (mine.owner >= hops.claim_count) return;
  int64_t pair = gradients.heads[mine.owner];
  if (spare_head(hops, gradients) != kEndOfList) return;
  const int64_t width = mine.memory.width;
  Sums<T, N> sums;
  while (pair != kEndOfList) {
    const Link link = gradients.links[pair];
    const auto* weights = static_cast<const Weights<Wide<T>>*>(gradients.weights) + link.first_entry;
    sums.add_rows(row_of<T>(mine.memory.passages, link.first_passage, width) + mine.column, width,
                  link.length,
                  [&](int64_t j) { return *(mine.is_cnn ? &weights[j].cnn : &weights[j].lstm); });
    pair = link.next_of_claim;
  }
  sums.store(static_cast<T*>(mine.memory.query_gradient) + mine.owner * width + mine.column);
}

template <typename T, int N>
__global__ void __launch_bounds__(kRowThreads)
    backward_to_documents(Hops hops, HopsGradients gradients, Packs packs) {
  const Columns<N> mine(hops, packs);
  if (mine.owner >= hops.documents.count) return;
  const int64_t head = gradients.heads[hops.claim_count + mine.owner], width = mine.memory.width;
  const int64_t start = hops.documents.offsets[mine.owner];
  const int64_t length = hops.documents.offsets[mine.owner + 1] - start;
  if (spare_head(hops, gradients) != kEndOfList) return;
  T* out = static_cast<T*>(mine.memory.passage_gradient) + start * width + mine.column;
  for (int64_t first = 0; first < length; first += kRowsInFlight) {
    Sums<T, N> sums[kRowsInFlight];
    for (int64_t pair = head; pair != kEndOfList;) {
      const Link link = gradients.links[pair];
      const auto query = load_pack<N>(row_of<T>(mine.memory.queries, link.claim, width) + mine.column);
      Pack<T, N> g{};
      if (mine.is_cnn) {
        g = load_pack<N, false>(row_of<T>(gradients.output, pair, width + kSummary) + mine.column);
      }
#pragma unroll
      for (int r = 0; r < kRowsInFlight; ++r) {
        const int64_t e = link.first_entry + min(first + r, length - 1);
        const auto& weights = static_cast<const Weights<Wide<T>>*>(gradients.weights)[e];
        sums[r].add(*(mine.is_cnn ? &weights.cnn : &weights.lstm), query);
        if (mine.is_cnn) sums[r].add(weights.mean, g);
      }
      pair = link.next_of_document;
    }
#pragma unroll
    for (int r = 0; r < kRowsInFlight; ++r) {
      if (first + r < length) sums[r].store(out + (first + r) * width);
    }
  }
}

template <int N>
Packs packs_for(const Hops& hops, void* Memory::*gradient) {
  return {hops.lstm.*gradient ? hops.lstm.width / N : 0, hops.cnn.*gradient ? hops.cnn.width / N : 0};
}

}  // namespace

void hops_forward(const Hops& hops, void* output, void* q, Stream stream) {
  count_entries<<<kParts, kCountThreads, 0, stream>>>(hops);
  with_row_type(hops.scalar, {hops.lstm, hops.cnn}, [&](auto zero, auto pack) {
    using T = decltype(zero);
    forward_pairs<T, decltype(pack)::value>
        <<<blocks_for(hops.pair_count * kWarp), kRowThreads, 0, stream>>>(
            hops, static_cast<T*>(output), static_cast<T*>(q));
  });
  check_launch("memory_hops");
}

void hops_backward(const Hops& hops, const HopsGradients& gradients, Stream stream) {
  const int64_t heads = hops.claim_count + hops.documents.count + 1;
  cudaMemsetAsync(gradients.heads, 0xff, heads * sizeof(int64_t), stream);  // all kEndOfList
  with_row_type(hops.scalar, {hops.lstm, hops.cnn}, [&](auto zero, auto pack) {
    using T = decltype(zero);
    constexpr int N = decltype(pack)::value;
    const auto launch = [&](auto kernel, int64_t threads, auto... more) {
      kernel<<<blocks_for(threads), kRowThreads, 0, stream>>>(hops, gradients, more...);
    };
    launch(backward_to_entries<T, N>, hops.pair_count * kWarp);
    if (gradients.by_claim) launch(link_in_order, hops.pair_count);
    if (const Packs packs = packs_for<N>(hops, &Memory::query_gradient); packs.lstm + packs.cnn) {
      launch(backward_to_claims<T, N>, hops.claim_count * (packs.lstm + packs.cnn), packs);
    }
    if (const Packs packs = packs_for<N>(hops, &Memory::passage_gradient); packs.lstm + packs.cnn) {
      launch(backward_to_documents<T, N>, hops.documents.count * (packs.lstm + packs.cnn), packs);
    }
  });
  check_launch("memory_hops backward");
}

}  // namespace clstance::cuda
