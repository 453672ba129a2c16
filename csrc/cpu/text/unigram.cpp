#include "cpu/text/unigram.h"

#include <algorithm>
#include <limits>

#include "cpu/pages.h"

namespace clstance::text {
namespace {

constexpr char32_t kWordStart = U'\u2581';
constexpr double kUnknownPenalty = 10;
constexpr size_t kFetchedLetters = 5, kStartsAhead = 3;

uint64_t extend(uint64_t hash, char32_t code) {
  return ((hash ^ hash >> 32) + code + 1) * 0x9e3779b97f4a7c15;
}

uint64_t take_varint(std::string_view& message) {
  uint64_t value = 0;
  for (int shift = 0; shift < 64 && !message.empty(); shift += 7) {
    const unsigned char byte = message[0];
    message.remove_prefix(1);
    value |= uint64_t{byte & 0x7fu} << shift;
    if (byte < 0x80) return value;
  }
  throw std::invalid_argument("it is not a SentencePiece model");
}

// Calls visit(field number, integer value, bytes value) for each field of a protobuf message.
template <typename Visit>
void read_fields(std::string_view message, const Visit& visit) {
  while (!message.empty()) {
    const uint64_t tag = take_varint(message), kind = tag & 7;
    const uint64_t integer = kind == 0 ? take_varint(message) : 0;
    const uint64_t size = kind == 0 ? 0 : kind == 2 ? take_varint(message) : kind == 5 ? 4 : 8;
    if (size > message.size()) throw std::invalid_argument("it is not a SentencePiece model");
    visit(tag >> 3, integer, message.substr(0, size));
    message.remove_prefix(size);
  }
}

struct Piece {
  enum Type { Normal = 1, Unknown = 2, Control = 3 };
  std::string_view text;
  float score = 0;
  uint64_t type = Normal;
};

// The field numbers are those of sentencepiece_model.proto.
struct ModelFile {
  std::vector<Piece> pieces;
  std::string_view rules;

  explicit ModelFile(std::string_view model) {
    bool usual = true;
    read_fields(model, [&](int part, uint64_t, std::string_view message) {
      if (part == 1) pieces.emplace_back();
      read_fields(message, [&](int field, uint64_t integer, std::string_view bytes) {
        if (part == 1 && field == 1) pieces.back().text = bytes;
        if (part == 1 && field == 2) bytes.copy(reinterpret_cast<char*>(&pieces.back().score), 4);
        if (part == 1 && field == 3) usual &= (pieces.back().type = integer) <= Piece::Control;
        // A unigram model whose pieces stay within words, with a space before the first.
        if (part == 2 && (field == 3 || field == 22)) usual &= integer == 1;
        if (part == 2 && field == 24) usual &= integer == 0;
        if (part == 3 && field >= 3 && field <= 5) usual &= integer == 1;
        if (part == 3 && field == 2) rules = bytes;
      });
    });
    if (!usual || pieces.empty()) throw std::invalid_argument("it is not a plain unigram model");
  }
};

// A short word of the Basic Multilingual Plane and its pieces, in one cache line.
struct alignas(64) Remembered {
  static constexpr size_t kLetters = 16, kPieces = 7;
  std::array<uint16_t, kLetters> word;  // padded with spaces, which no word has
  int32_t count;
  int32_t ids[kPieces];
};

}  // namespace

struct Unigram::Scratch {
  struct Best {
    double score;
    int32_t length, piece;
  };
  static constexpr int kRememberedBits = 15;
  std::vector<Remembered> remembered{size_t{1} << kRememberedBits};
  std::string utf8;
  std::u32string normalized;
  std::vector<Best> best;
};

Unigram::Unigram(std::string_view model) {
  const ModelFile file(model);
  normalizer_ = Normalizer(file.rules);
  std::u32string newline;
  normalizer_.append("\n", newline);
  newline_is_space_ = newline == U" ";
  size_ = file.pieces.size();

  // Pieces share their beginnings, so the table ends up under half full.
  size_t letters = 0;
  for (const Piece& piece : file.pieces) {
    letters += std::ranges::count_if(piece.text, [](char byte) { return (byte & 0xc0) != 0x80; });
  }
  edges_.reserve(letters + 1);
  ask_for_huge_pages(edges_.data(), edges_.capacity() * sizeof(Edge));
  edges_.resize(letters + 1);
  for (int id = 0; id < size_; ++id) {
    const Piece& piece = file.pieces[id];
    if (piece.type == Piece::Unknown) unknown_ = id;
    if (piece.type != Piece::Normal || piece.text.empty()) continue;
    int32_t node = kRoot;
    uint64_t path = 0;
    for (std::string_view rest = piece.text; !rest.empty();) {
      if ((rest[0] & 0xc0) == 0x80) throw std::invalid_argument("a piece is not UTF-8");
      const char32_t code = take_code_point(rest);
      const size_t slot = slot_of(path = extend(path, code), node, code);
      edges_[slot].parent = node;
      edges_[slot].code = code;
      node = slot;
    }
    edges_[node].piece = id;
    edges_[node].score = piece.score;
    unknown_score_ = std::min(unknown_score_, piece.score - kUnknownPenalty);
  }
}

Unigram::~Unigram() = default;

// The edge's slot, or the empty one where it would go.
size_t Unigram::slot_of(uint64_t path, int32_t parent, char32_t code) const {
  for (size_t slot = first_slot(path);; slot = slot + 1 < edges_.size() ? slot + 1 : 0) {
    const Edge& edge = edges_[slot];
    if (edge.parent == kEmpty || (edge.parent == parent && edge.code == code)) return slot;
  }
}

std::vector<int32_t> Unigram::encode(std::span<const Text> texts, int64_t* counts) {
  std::vector<int32_t> ids;
  std::unique_ptr<Scratch> scratch;
  if (const std::lock_guard lock(idle_lock_); !idle_.empty()) {
    scratch = std::move(idle_.back());
    idle_.pop_back();
  }
  if (!scratch) scratch = std::make_unique<Scratch>();
  for (const Text& text : texts) {
    const size_t before = ids.size();
    text.visit(
        [&](const auto* units, size_t length) { encode_text(units, length, *scratch, ids); });
    *counts++ = ids.size() - before;
  }
  if (scratch->normalized.capacity() > 1 << 16) return ids;  // frees what one huge word took
  const std::lock_guard lock(idle_lock_);
  idle_.push_back(std::move(scratch));
  return ids;
}

template <typename Unit>
void Unigram::encode_text(const Unit* text, size_t length, Scratch& scratch,
                          std::vector<int32_t>& ids) {
  const Unit other_space = newline_is_space_ ? '\n' : ' ';
  for (size_t start = 0, end; start < length; start = end + 1) {
    uint64_t hash = 0;
    uint32_t bits = 0;
    for (end = start; end < length && text[end] != ' ' && text[end] != other_space; ++end) {
      hash = extend(hash, text[end]);
      bits |= text[end];
    }
    if (end == start) continue;
    if (end - start > Remembered::kLetters || bits == 0 || bits > 0xffff) {
      encode_word(text + start, end - start, scratch, ids);
      continue;
    }
    std::array<uint16_t, Remembered::kLetters> word;
    word.fill(' ');
    std::copy(text + start, text + end, word.begin());
    Remembered& entry = scratch.remembered[hash >> (64 - Scratch::kRememberedBits)];
    if (entry.word == word) {
      for (int i = 0; i < entry.count; ++i) ids.push_back(entry.ids[i]);
      continue;
    }
    const size_t before = ids.size();
    encode_word(text + start, end - start, scratch, ids);
    if (ids.size() - before <= Remembered::kPieces) {
      entry.word = word;
      entry.count = std::copy(ids.begin() + before, ids.end(), entry.ids) - entry.ids;
    }
  }
}

// Normalizing may turn the word into several, or none.
template <typename Unit>
void Unigram::encode_word(const Unit* word, size_t length, Scratch& scratch,
                          std::vector<int32_t>& ids) {
  scratch.utf8.clear();
  for (size_t i = 0; i < length; ++i) append_utf8(scratch.utf8, word[i]);
  std::u32string& normalized = scratch.normalized = U" ";
  normalizer_.append(scratch.utf8, normalized);
  for (size_t start = 0, end; start < normalized.size(); start = end) {
    end = std::min(normalized.find(U' ', start + 1), normalized.size());
    normalized[start] = kWordStart;
    if (end > start + 1) segment({normalized.data() + start, end - start}, scratch, ids);
  }
}

// Viterbi: best[i] is the most probable way to spell the first i letters.
void Unigram::segment(std::u32string_view word, Scratch& scratch, std::vector<int32_t>& ids) const {
  auto& best = scratch.best;
  best.assign(word.size() + 1, {-std::numeric_limits<double>::infinity(), 1, unknown_});
  best[0].score = 0;
  const auto fetch = [&](size_t start) {
    uint64_t path = 0;
    for (size_t at = start; at < std::min(word.size(), start + kFetchedLetters); ++at) {
      __builtin_prefetch(&edges_[first_slot(path = extend(path, word[at]))]);
    }
  };
  for (size_t start = 0; start < kStartsAhead; ++start) fetch(start);
  for (size_t start = 0; start < word.size(); ++start) {
    fetch(start + kStartsAhead);
    const auto offer = [&](size_t end, double score, int32_t piece) {
      score += best[start].score;
      if (score > best[end].score) best[end] = {score, int32_t(end - start), piece};
    };
    int32_t node = kRoot;
    uint64_t path = 0;
    for (size_t end = start + 1; end <= word.size(); ++end) {
      path = extend(path, word[end - 1]);
      const Edge& edge = edges_[node = slot_of(path, node, word[end - 1])];
      if (edge.piece >= 0) {
        offer(end, edge.score, edge.piece);
      } else if (end == start + 1) {
        offer(end, unknown_score_, unknown_);
      }
      if (edge.parent == kEmpty) break;
    }
  }
  const size_t first = ids.size();
  for (size_t end = word.size(); end > 0; end -= best[end].length) {
    // A run of unknown letters is one token.
    const bool in_run = best[end].piece == unknown_ && ids.size() > first && ids.back() == unknown_;
    if (!in_run) ids.push_back(best[end].piece);
  }
  std::reverse(ids.begin() + first, ids.end());
}

}  // namespace clstance::text
