// split_in_python of clstance/text/passages.py, step for step. The rules are explained there.
#pragma once

#include <Python.h>

#include <algorithm>
#include <string_view>
#include <utility>
#include <vector>

namespace clstance::text {

using Span = std::pair<int64_t, int64_t>;

template <typename Unit>
class Splitter {
 public:
  Splitter(const Unit* text, int64_t length) : text_(text), length_(length) {}

  std::vector<Span> passages() const {
    const std::vector<Span> all = lines();
    const std::vector<char> wrapped = wraps(all);
    std::vector<Span> pieces;
    for (size_t line = 0; line < all.size(); ++line) {
      const int64_t start = all[line].first;
      while (wrapped[line]) ++line;
      add_pieces(start, all[line].second, pieces);
    }
    return pieces;
  }

 private:
  static constexpr int64_t kPassageChars = 1000, kMostWrapWidth = 132, kLeastWrapWidth = 20;
  static constexpr int64_t kLongestWord = 25, kMostClosers = 3, kSample = 100;

  bool among(int64_t at, std::u32string_view set) const {
    const char32_t code = text_[at];
    return !(code >= 'a' && code <= 'z') && set.find(code) != set.npos;
  }
  bool is_space(int64_t at) const { return Py_UNICODE_ISSPACE(text_[at]); }
  bool is_closer(int64_t at) const { return among(at, U"\"'”’»)]」』"); }
  bool is_stop(int64_t at) const { return among(at, U".!?…؟۔।։።"); }
  bool is_wide_stop(int64_t at) const { return among(at, U"。！？"); }
  bool is_break(int64_t at) const {
    const char32_t code = text_[at];
    return code - U'\n' <= U'\r' - U'\n' || code == 0x85 || (code | 1) == 0x2029;
  }
  bool is_dense(int64_t at) const {
    const char32_t code = text_[at];
    return (code >= 0x3040 && code <= 0x30ff) || (code >= 0x3400 && code <= 0x9fff) ||
           (code >= 0xac00 && code <= 0xd7af);
  }

  int64_t skip_spaces(int64_t at) const {
    while (at < length_ && is_space(at)) ++at;
    return at;
  }

  Span stripped(int64_t start, int64_t end) const {
    while (is_space(end - 1)) --end;
    return {start, end};
  }

  std::vector<Span> lines() const {
    std::vector<Span> found;
    for (int64_t start = skip_spaces(0), end; start < length_; start = skip_spaces(end)) {
      for (end = start; end < length_ && !is_break(end);) ++end;
      found.push_back(stripped(start, end));
    }
    return found;
  }

  bool is_one_break(int64_t start, int64_t end) const {
    int breaks = 0;
    for (int64_t at = start; at < end; ++at) {
      if (!is_break(at) || (text_[at] == '\n' && text_[at - 1] == '\r')) continue;
      breaks += text_[at] == '\n' || text_[at] == '\r' ? 1 : 2;
    }
    return breaks == 1;
  }

  bool ends_sentence(int64_t start, int64_t end) const {
    int64_t at = end - 1;
    while (at > std::max(start, end - 1 - kMostClosers) && is_closer(at)) --at;
    return text_[end - 1] == ':' || is_stop(at) || is_wide_stop(at);
  }

  std::vector<char> wraps(const std::vector<Span>& lines) const {
    int64_t width = 0, narrow = 0, count = 0, mid_sentence = 0;
    for (const auto& [start, end] : lines) {
      if (end - start <= kMostWrapWidth) width = std::max(width, end - start), ++narrow;
    }
    std::vector<char> full(lines.size());
    if (width < kLeastWrapWidth || narrow < 0.9 * lines.size()) return full;
    for (size_t line = 0; line + 1 < lines.size(); ++line) {
      const auto [start, end] = lines[line];
      const int64_t following = lines[line + 1].first;
      int64_t word = 0;
      while (word < std::min(kLongestWord, length_ - following) && !is_space(following + word)) {
        ++word;
      }
      const bool fills_width = 0.9 * width < end - start + 1 + word && end - start <= width;
      if (fills_width && is_one_break(end, following)) {
        full[line] = true, ++count;
        mid_sentence += !ends_sentence(start, end);
      }
    }
    return 2 * mid_sentence >= count ? full : std::vector<char>(lines.size());
  }

  // Each of these returns 0 if there is none.
  int64_t last_sentence_end(int64_t start, int64_t end) const {
    for (int64_t at = end - 1; at >= start; --at) {
      if (!is_stop(at) && !is_wide_stop(at)) continue;
      int64_t after = at + 1;
      while (after < std::min(end, at + 1 + kMostClosers) && is_closer(after)) ++after;
      if (is_wide_stop(at) || (after < end && is_space(after))) return after;
    }
    return 0;
  }

  int64_t last_space_end(int64_t start, int64_t end) const {
    while (end > start && !is_space(end - 1)) --end;
    return end > start ? end : 0;
  }

  void add_pieces(int64_t start, int64_t end, std::vector<Span>& pieces) const {
    while (end - start > kPassageChars / 3) {
      int dense = 0;
      for (int64_t at = start; at < start + kSample; ++at) dense += is_dense(at);
      const int64_t limit = kPassageChars / (1 + 2.0 * dense / kSample);
      if (end - start <= limit) break;
      const int64_t earliest = start + limit / 8, half = start + limit / 2;
      int64_t cut = last_sentence_end(earliest, half);
      if (!cut) cut = last_sentence_end(earliest, start + limit);
      if (!cut) cut = last_space_end(earliest, half);
      if (!cut) cut = half;
      pieces.push_back(stripped(start, cut));
      start = skip_spaces(cut);
    }
    pieces.emplace_back(start, end);
  }

  const Unit* text_;
  int64_t length_;
};

}  // namespace clstance::text
