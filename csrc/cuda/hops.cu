// memory_hops in CUDA, given the queries. Forward reads each pair's passages once, with one warp.
// Backward finds each entry's weights, then sums each gradient row along its list of pairs.
#include <cub/block/block_scan.cuh>

#include "rows.cuh"

namespace clstance::cuda {
namespace {

constexpr int kCountThreads = 512;
// Few, as following the lists is slow and only many threads at once can hide that.
constexpr int kRowsPerWalk = 3;
// Blocks that must fit on a multiprocessor, which limits each thread's registers.
constexpr int kForwardBlocks = 6, kEntryBlocks = 8, kListBlocks = 10;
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
  return {hops.claim_index[pair],  offsets[0], hops.pairs[pair].first_entry,
          offsets[1] - offsets[0], kEndOfList, kEndOfList};
}

template <typename T>
__device__ const T* row_of(const void* rows, int64_t row, int width) {
  return static_cast<const T*>(rows) + row * width;
}

template <typename T>
__device__ void prefetch_hop(const Memory& memory, const Link& link) {
  prefetch(row_of<T>(memory.queries, link.claim, memory.width), memory.width);
  prefetch(row_of<T>(memory.passages, link.first_passage, memory.width),
           link.length * memory.width);
}

// Lane r gets the dot product of the claim's query with passage first + r.
template <typename T, int N>
__device__ Wide<T> hop(const Memory& memory, int64_t claim, int64_t first, int count) {
  const T* query = row_of<T>(memory.queries, claim, memory.width);
  const T* passages = row_of<T>(memory.passages, first, memory.width);
  return row_dots<T, N>([&](int) { return query; }, passages, count, memory.width);
}

template <typename T, int N>
__global__ void __launch_bounds__(kRowThreads, kForwardBlocks)
    forward_pairs(Hops hops, T* output, T* q) {
  using W = Wide<T>;
  const int64_t pair = thread_index() / kWarp;
  const int lane = lane_index(), width = hops.cnn.width;
  if (!is_sound(hops)) {
    fill_with_nan<T>(output, hops.pair_count * (width + kSummary));
    return fill_with_nan<T>(q, hops.entry_count);
  }
  if (pair >= hops.pair_count) return;

  Link link = link_of(hops, pair);
  prefetch_hop<T>(hops.lstm, link);
  prefetch_hop<T>(hops.cnn, link);
  link.first_entry += warp_sum(lane < pair / pairs_per_part(hops) ? hops.part_totals[lane] : 0);
  Entry<W>* entries = static_cast<Entry<W>*>(hops.entries) + link.first_entry;
  for (int first = 0, length = link.length; first < length; first += kWarp) {
    const int count = min(length - first, kWarp);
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
  for (int column = lane * N; column < width; column += kWarp * N) {
    Sums<T, N> sums;
    sums.add_rows(row_of<T>(hops.cnn.passages, link.first_passage, width) + column, width,
                  link.length, [&](int j) { return entries[j].p(); });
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
__global__ void __launch_bounds__(kRowThreads, kEntryBlocks)
    backward_to_entries(Hops hops, HopsGradients gradients) {
  using W = Wide<T>;
  const int64_t pair = thread_index() / kWarp;
  const int lane = lane_index(), width = hops.cnn.width;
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
  prefetch(row_of<T>(hops.cnn.passages, link.first_passage, width), link.length * width);
  prefetch(static_cast<const Entry<W>*>(hops.entries) + link.first_entry, link.length);
  prefetch(static_cast<const T*>(gradients.q) + link.first_entry, link.length);
  if (lane == 0 && gradients.by_claim == nullptr) {
    link.next_of_claim = push(gradients.heads + link.claim, pair);
    link.next_of_document =
        push(gradients.heads + hops.claim_count + hops.document_index[pair], pair);
  }
  const T* g = row_of<T>(gradients.output, pair, width + kSummary);
  for (int first = 0, length = link.length; first < length; first += kWarp) {
    const int count = min(length - first, kWarp);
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

template <typename T>
__device__ const Weights<Wide<T>>* weights_of(const HopsGradients& gradients, const Link& link) {
  return static_cast<const Weights<Wide<T>>*>(gradients.weights) + link.first_entry;
}

// N columns of the gradient of one claim's query.
struct ToClaim {
  static constexpr auto kGradient = &Memory::query_gradient;
  __host__ __device__ static int64_t owners(const Hops& hops) { return hops.claim_count; }

  template <typename T, int N, bool IsCnn>
  __device__ static void sum(const Hops& hops, const HopsGradients& gradients, int64_t claim,
                             int column) {
    const Memory& memory = IsCnn ? hops.cnn : hops.lstm;
    int64_t pair = gradients.heads[claim];
    if (spare_head(hops, gradients) != kEndOfList) return;
    Sums<T, N> sums;
    while (pair != kEndOfList) {
      const Link link = gradients.links[pair];
      const auto* weights = weights_of<T>(gradients, link);
      sums.add_rows(row_of<T>(memory.passages, link.first_passage, memory.width) + column,
                    memory.width, link.length,
                    [&](int j) { return IsCnn ? weights[j].cnn : weights[j].lstm; });
      pair = link.next_of_claim;
    }
    sums.store(static_cast<T*>(memory.query_gradient) + claim * memory.width + column);
  }
};

// N columns of the gradients of one document's passages.
struct ToDocument {
  static constexpr auto kGradient = &Memory::passage_gradient;
  __host__ __device__ static int64_t owners(const Hops& hops) { return hops.documents.count; }

  template <typename T, int N, bool IsCnn>
  __device__ static void sum(const Hops& hops, const HopsGradients& gradients, int64_t document,
                             int column) {
    const Memory& memory = IsCnn ? hops.cnn : hops.lstm;
    const int64_t head = gradients.heads[hops.claim_count + document];
    const int64_t start = hops.documents.offsets[document];
    const int length = hops.documents.offsets[document + 1] - start, width = memory.width;
    if (spare_head(hops, gradients) != kEndOfList) return;
    T* out = static_cast<T*>(memory.passage_gradient) + start * width + column;
    for (int first = 0; first < length; first += kRowsPerWalk, out += kRowsPerWalk * width) {
      Sums<T, N> sums[kRowsPerWalk];
#pragma unroll 1
      for (int64_t pair = head; pair != kEndOfList; pair = gradients.links[pair].next_of_document) {
        const Link& link = gradients.links[pair];
        const auto query = load_pack<N>(row_of<T>(memory.queries, link.claim, width) + column);
        Pack<T, N> g;
        if constexpr (IsCnn) {
          g = load_pack<N, false>(row_of<T>(gradients.output, pair, width + kSummary) + column);
        }
#pragma unroll
        for (int r = 0; r < kRowsPerWalk; ++r) {
          const auto& weights = weights_of<T>(gradients, link)[min(first + r, length - 1)];
          sums[r].add(IsCnn ? weights.cnn : weights.lstm, query);
          if constexpr (IsCnn) sums[r].add(weights.mean, g);
        }
      }
#pragma unroll
      for (int r = 0; r < kRowsPerWalk; ++r) {
        if (first + r < length) sums[r].store(out + r * width);
      }
    }
  }
};

// One thread for each pack of columns of each owner: the LSTM's in the first blocks, then the
// CNN's.
template <typename Target, typename T, int N>
__global__ void __launch_bounds__(kRowThreads, sizeof(T) == 2 ? kListBlocks : 8)
    sum_along_lists(Hops hops, HopsGradients gradients, unsigned lstm_blocks) {
  const bool is_cnn = blockIdx.x >= lstm_blocks;
  const int64_t thread = thread_index() - (is_cnn ? int64_t{lstm_blocks} * kRowThreads : 0);
  const int packs = (is_cnn ? hops.cnn.width : hops.lstm.width) / N;
  const int64_t owner = thread / packs;
  const int column = (thread - owner * packs) * N;
  if (owner >= Target::owners(hops)) return;
  if (is_cnn) {
    Target::template sum<T, N, true>(hops, gradients, owner, column);
  } else {
    Target::template sum<T, N, false>(hops, gradients, owner, column);
  }
}

template <typename Target, typename T, int N>
void launch_sums(const Hops& hops, const HopsGradients& gradients, Stream stream) {
  const auto blocks = [&](const Memory& memory) -> unsigned {
    const int64_t threads = memory.*Target::kGradient ? Target::owners(hops) * memory.width / N : 0;
    return ceil_div(threads, kRowThreads);
  };
  if (const unsigned all = blocks(hops.lstm) + blocks(hops.cnn)) {
    sum_along_lists<Target, T, N>
        <<<all, kRowThreads, 0, stream>>>(hops, gradients, blocks(hops.lstm));
  }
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
    backward_to_entries<T, N>
        <<<blocks_for(hops.pair_count * kWarp), kRowThreads, 0, stream>>>(hops, gradients);
    if (gradients.by_claim) {
      link_in_order<<<blocks_for(hops.pair_count), kRowThreads, 0, stream>>>(hops, gradients);
    }
    launch_sums<ToClaim, T, N>(hops, gradients, stream);
    launch_sums<ToDocument, T, N>(hops, gradients, stream);
  });
  check_launch("memory_hops backward");
}

}  // namespace clstance::cuda
