// The method of four Russians. The 16 sums of each four terms are tabled, so that one addition then
// does the work of four multiply-adds. The tables take 128 bytes of each of 32 terms at a time, and
// stay in the first-level cache. No result depends on the number of threads.
#include "subset_sums.h"

#include <bit>
#include <cstring>

#include "row_sums.h"
#include "team.h"

namespace clstance::cpu {
namespace {

constexpr int kTableBits = 4, kTables = kWordBits / kTableBits, kEntries = 1 << kTableBits;
constexpr int kPanelBytes = 128, kMostRows = 1024, kLeastRows = 128;
constexpr int64_t kTermsPerThread = 1 << 20;

// Some rows of one result, from one column on.
struct Task {
  const SubsetSums* sums;
  int64_t top, rows, column;
};

template <typename W, int VectorSize, int Bytes>
struct Panel {
  typedef W Vector __attribute__((vector_size(VectorSize)));
  static constexpr int kVectors = Bytes / VectorSize, kLanes = VectorSize / sizeof(W);

  alignas(64) Vector tables[kTables][kEntries][kVectors], totals[kMostRows][kVectors];

  // A term past the `count`-th is never chosen, so any other can stand in for it.
  void fill_tables(const W* terms, int64_t count, int64_t width) {
    for (int table = 0; table < kTables; ++table) {
      for (int v = 0; v < kVectors; ++v) {
        Vector sums[kEntries] = {};
#pragma GCC unroll 15
        for (unsigned entry = 1; entry < kEntries; ++entry) {
          const int last = std::bit_width(entry) - 1;
          const int64_t term = std::min<int64_t>(kTableBits * table + last, count - 1);
          const auto value = load<Vector>(terms + term * width + v * kLanes);
          sums[entry] = entry == 1u << last ? value : sums[entry - (1 << last)] + value;
        }
#pragma GCC unroll 16
        for (int entry = 0; entry < kEntries; ++entry) tables[table][entry][v] = sums[entry];
      }
    }
  }

  void add_chosen(uint32_t word, Vector* total) const {
    Vector sums[2][kVectors];  // two, so that no addition waits for the one before
#pragma GCC unroll 8
    for (int table = 0; table < kTables; ++table) {
      const Vector* entry = tables[table][(word >> kTableBits * table) % kEntries];
      for (int v = 0; v < kVectors; ++v) {
        sums[table % 2][v] = table < 2 ? entry[v] : sums[table % 2][v] + entry[v];
      }
    }
    for (int v = 0; v < kVectors; ++v) total[v] += sums[0][v] + sums[1][v];
  }

  void run(const Task& task, int64_t width) {
    const BitMatrix chosen = task.sums->chosen;
    const int64_t rows = task.rows;
    std::memset(totals, 0, rows * Bytes);
    for (int64_t g = 0; g < chosen.groups(); ++g) {
      const uint32_t* words = chosen.group(g) + task.top;
      if (std::all_of(words, words + rows, std::logical_not{})) continue;
      const int64_t left = chosen.columns - g * kWordBits;
      const W* terms = static_cast<const W*>(task.sums->terms) + g * kWordBits * width;
      fill_tables(terms + task.column, left, width);
      for (int64_t j = kWordBits; j < std::min<int64_t>(left, 2 * kWordBits); ++j) {
        const char* next = reinterpret_cast<const char*>(terms + j * width + task.column);
        for (int byte = 0; byte < Bytes; byte += 64) __builtin_prefetch(next + byte, 0, 2);
      }
      for (int64_t i = 0; i < rows; ++i) {
        if (words[i]) add_chosen(words[i], totals[i]);
      }
    }
    const W factor = task.sums->factor;
    W* out = static_cast<W*>(task.sums->out) + task.top * width + task.column;
    for (int64_t i = 0; i < rows; ++i, out += width) {
      for (int v = 0; v < kVectors; ++v) {
        W* at = out + v * kLanes;
        store(at, load<Vector>(at) + factor * totals[i][v], Write::Replace);
      }
    }
  }
};

template <typename W>
void count_chosen(const Task& task) {
  const BitMatrix& chosen = task.sums->chosen;
  W* counts = static_cast<W*>(task.sums->counts) + task.top;
  const W factor = task.sums->factor;
  for (int64_t g = 0; g < chosen.groups(); ++g) {
    const uint32_t* words = chosen.group(g) + task.top;
    Lanes{}.fill(counts, task.rows,
                 [&](int i) { return counts[i] + factor * count_bits(words[i]); });
  }
}

template <typename W, int VectorSize>
void run(VectorBytes<VectorSize>, const Task& task, int64_t width) {
  if (task.column == 0) count_chosen<W>(task);
  if ((width - task.column) * sizeof(W) >= kPanelBytes) {
    Panel<W, VectorSize, kPanelBytes> panel;
    panel.run(task, width);
  } else {
    Panel<W, VectorSize, kPanelBytes / 2> panel;
    panel.run(task, width);
  }
}

}  // namespace

void add_subset_sums(Scalar scalar, int64_t width, std::span<const SubsetSums> all) {
  with_wide_type(scalar, [&]<typename W>(W) {
    constexpr int64_t kColumns = kPanelBytes / sizeof(W);
    int64_t terms = 0;
    for (const SubsetSums& sums : all) terms += sums.chosen.rows * sums.chosen.columns * width;
    const int64_t threads = std::clamp<int64_t>(terms / kTermsPerThread, 1, at::get_num_threads());
    // Each part of the rows fills the tables again, so there are only enough to busy the threads.
    const int64_t parts = ceil_div(threads, ceil_div(width, kColumns));
    // A thread takes neighbouring tasks, so that it finds their rows in its own cache.
    const auto run_share = [&](auto bytes, int64_t begin, int64_t end) {
      int64_t done = 0;
      for (const SubsetSums& sums : all) {
        const int64_t rows = sums.chosen.rows;
        const int64_t most = std::min<int64_t>(kMostRows, kLeastRows * sums.chosen.groups());
        const int64_t height = std::clamp<int64_t>(ceil_div(rows, parts), kLeastRows, most);
        for (int64_t top = 0; top < rows; top += height) {
          for (int64_t column = 0; column < width; column += kColumns) {
            const Task task{&sums, top, std::min(height, rows - top), column};
            const int64_t thread = done * threads / terms;
            if (begin <= thread && thread < end) run<W>(bytes, task, width);
            done += task.rows * sums.chosen.columns * std::min(kColumns, width - column);
          }
        }
      }
    };
    at::parallel_for(0, threads, 1, [&](int64_t begin, int64_t end) {
      vectorized([&](auto bytes) { run_share(bytes, begin, end); });
    });
  });
}

}  // namespace clstance::cpu
