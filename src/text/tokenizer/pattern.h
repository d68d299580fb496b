#pragma once

#include <cstddef>
#include <memory>
#include <string_view>
#include <vector>

struct pcre2_real_code_8;

namespace brinco::text {

struct Span {
  std::size_t begin;
  std::size_t end;
  bool matched;
};

// What a Split or Replace step looks for. Cheap to copy, and thread-safe.
class Pattern {
 public:
  static constexpr std::size_t kMaxBytes = 1 << 16;

  static Pattern literal(std::string_view text);
  static Pattern regex(std::string_view oniguruma_pattern);

  // Splits valid UTF-8 into the matches and the gaps between them, in order. A match may be empty. Throws if the
  // pattern backtracks too much for the text's length.
  std::vector<Span> spans(std::string_view text) const;

 private:
  Pattern(std::string_view source, bool is_regex);

  std::shared_ptr<pcre2_real_code_8> code_;
  bool uses_categories_;
};

}  // namespace brinco::text
