// SentencePiece's normalization: the longest matching rule replaces each part of the text.
#pragma once

#include <cstdint>
#include <cstring>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace clstance::text {

inline void append_utf8(std::string& out, char32_t code) {
  if (code < 0x80) return out.push_back(code);
  const int more = code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
  out.push_back((0xff80 >> more & 0xff) | code >> 6 * more);
  for (int i = more - 1; i >= 0; --i) out.push_back(0x80 | (code >> 6 * i & 0x3f));
}

// Takes one code point off the front of UTF-8 text, which must not be empty.
inline char32_t take_code_point(std::string_view& text) {
  const unsigned char lead = text[0];
  const size_t length = lead < 0x80 ? 1 : lead < 0xe0 ? 2 : lead < 0xf0 ? 3 : 4;
  char32_t code = length == 1 ? lead : lead & 0x7f >> length;
  size_t at = 1;
  for (; at < length && at < text.size(); ++at) code = code << 6 | (text[at] & 0x3f);
  text.remove_prefix(at);
  return code;
}

class Normalizer {
 public:
  // `rules` is a model's precompiled_charsmap: the size of a Darts double-array trie, the trie,
  // and the replacements, each ending in a zero byte.
  explicit Normalizer(std::string_view rules = {}) {
    if (rules.empty()) return;
    uint32_t size = 0;
    if (rules.size() >= 4) std::memcpy(&size, rules.data(), 4);
    if (size < 4 || size > rules.size() - 4) throw std::invalid_argument("its rules are damaged");
    units_.resize(size / 4);
    std::memcpy(units_.data(), rules.data() + 4, 4 * units_.size());
    replacements_ = rules.substr(4 + size);
  }

  void append(std::string_view text, std::u32string& out) const {
    while (!text.empty()) {
      auto [length, replacement] = longest_rule(text);
      if (length == 0) {
        out.push_back(take_code_point(text));
        continue;
      }
      text.remove_prefix(length);
      while (!replacement.empty()) out.push_back(take_code_point(replacement));
    }
  }

 private:
  struct Rule {
    size_t length = 0;
    std::string_view replacement;
  };

  uint32_t unit(uint32_t at) const { return at < units_.size() ? units_[at] : 1u << 31; }
  static uint32_t offset(uint32_t unit) { return unit >> 10 << ((unit & 0x200) >> 6); }

  Rule longest_rule(std::string_view text) const {
    size_t length = 0, value = 0;
    uint32_t at = offset(unit(0));
    for (size_t i = 0; i < text.size() && text[i] != 0; ++i) {
      const unsigned char byte = text[i];
      const uint32_t next = unit(at ^= byte);
      if ((next & 0x800000ff) != byte) break;
      at ^= offset(next);
      if (next & 0x100) length = i + 1, value = unit(at) & 0x7fffffff;
    }
    if (length == 0 || value >= replacements_.size()) return {};
    return {length, replacements_.c_str() + value};
  }

  std::vector<uint32_t> units_;
  std::string replacements_;
};

}  // namespace clstance::text
