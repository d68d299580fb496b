#include "text/tokenizer/steps.h"

#include <array>
#include <charconv>
#include <utility>

#include "base/strings.h"

namespace brinco::text {
namespace {

// Byte-level vocabularies spell a visible Latin-1 byte as itself, and the other 68 as U+0100 onwards.
struct ByteAlphabet {
  constexpr ByteAlphabet() {
    bytes.fill(-1);
    char32_t next = 256;
    for (int byte = 0; byte < 256; ++byte) {
      const bool visible = (byte > ' ' && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
      characters[byte] = visible ? byte : next++;
      bytes[characters[byte]] = byte;
    }
  }

  std::array<char32_t, 256> characters{};
  std::array<int, 256 + 68> bytes{};
};
constexpr ByteAlphabet kByteAlphabet;

std::string spell_bytes(std::string_view bytes) {
  std::string spelling;
  for (const unsigned char byte : bytes) {
    const char32_t code = kByteAlphabet.characters[byte];
    if (code < 0x80) {
      spelling += static_cast<char>(code);
    } else {
      append_utf8(code, spelling);
    }
  }
  return spelling;
}

std::string replace_all(std::string_view text, std::string_view pattern, std::string_view content) {
  std::string out;
  for (std::size_t at = 0; (at = text.find(pattern)) != std::string_view::npos;) {
    out.append(text.substr(0, at)).append(content);
    text.remove_prefix(at + pattern.size());
  }
  return out.append(text);
}

// Whether two neighbouring spans belong to one word.
bool joins(SplitBehavior behavior, bool left_matched, bool right_matched) {
  switch (behavior) {
    case SplitBehavior::kMergedWithPrevious: return !left_matched && right_matched;
    case SplitBehavior::kMergedWithNext: return left_matched && !right_matched;
    case SplitBehavior::kContiguous: return left_matched == right_matched;
    default: return false;
  }
}

}  // namespace

Normalizer unicode_normalizer(NormalForm form) {
  return [form](Fragment& fragment) {
    if (fragment.at_start())
      fragment.start_bytes = normalize(fragment.text.substr(0, first_character(fragment.text).size), form).size();
    fragment.text = normalize(fragment.text, form);
  };
}

Normalizer lowercase_normalizer() {
  return [](Fragment& fragment) {
    fragment.start_bytes = to_lowercase(fragment.text.substr(0, fragment.start_bytes)).size();
    fragment.text = to_lowercase(fragment.text);
  };
}

Normalizer prepend_normalizer(std::string prefix) {
  return [prefix = std::move(prefix)](Fragment& fragment) { fragment.prepend(prefix); };
}

Normalizer replace_normalizer(Pattern pattern, std::string content) {
  return [pattern = std::move(pattern), content = std::move(content)](Fragment& fragment) {
    const std::string_view text = fragment.text;
    Fragment out;
    for (const Span& span : pattern.spans(text)) {
      if (!span.matched && span.begin < fragment.start_bytes)
        out.start_bytes = out.text.size() + std::min(fragment.start_bytes, span.end) - span.begin;
      out.text += span.matched ? content : text.substr(span.begin, span.end - span.begin);
      // `tokenizers` aligns a replacement with the last character of its match.
      if (span.matched && fragment.at_start() && span.end <= fragment.start_bytes) out.start_bytes = out.text.size();
    }
    fragment = std::move(out);
  };
}

Normalizer strip_normalizer(bool left, bool right) {
  return [left, right](Fragment& fragment) {
    const std::string& text = fragment.text;
    const std::size_t begin = left ? skip_whitespace(text, 0) : 0;
    const std::size_t end = right ? skip_whitespace_back(text, text.size(), begin) : text.size();
    fragment = fragment.part(begin, end);
  };
}

PreTokenizer split_pre_tokenizer(Pattern pattern, SplitBehavior behavior, bool invert) {
  return [pattern = std::move(pattern), behavior, invert](const Fragment& fragment, std::vector<Fragment>& out) {
    const std::vector<Span> spans = pattern.spans(fragment.text);
    std::size_t begin = 0;
    for (std::size_t i = 0; i < spans.size(); ++i) {
      const bool matched = spans[i].matched != invert;
      if (i + 1 < spans.size() && joins(behavior, matched, spans[i + 1].matched != invert)) continue;
      const std::size_t end = spans[i].end;
      if (begin < end && !(matched && behavior == SplitBehavior::kRemoved)) {
        out.push_back(fragment.part(begin, end));
      }
      begin = end;
    }
  };
}

PreTokenizer whitespace_pre_tokenizer() {
  return split_pre_tokenizer(Pattern::regex(R"(\s+)"), SplitBehavior::kRemoved, false);
}

PreTokenizer digits_pre_tokenizer(bool individual_digits) {
  const SplitBehavior behavior = individual_digits ? SplitBehavior::kIsolated : SplitBehavior::kContiguous;
  // This step of `tokenizers` uses Unicode 17, unlike its regex engine, so the numbers added in 17 are listed too.
  return split_pre_tokenizer(Pattern::regex(R"([\p{N}\x{11de0}-\x{11de9}\x{16ff4}-\x{16ff6}])"), behavior, false);
}

// The regular expression for this looks ahead to the end of the number for every group, which takes quadratic time.
PreTokenizer thousands_pre_tokenizer() {
  return [numbers = Pattern::regex(R"(\p{N}+)")](const Fragment& fragment, std::vector<Fragment>& out) {
    const std::string_view text = fragment.text;
    for (const Span& span : numbers.spans(text)) {
      std::size_t begin = span.begin;
      std::size_t digits_left = span.matched ? count_characters(text.substr(begin, span.end - begin)) : 0;
      for (std::size_t end = begin; digits_left > 3;) {
        end += first_character(text.substr(end)).size;
        if (--digits_left % 3 == 0) out.push_back(fragment.part(std::exchange(begin, end), end));
      }
      out.push_back(fragment.part(begin, span.end));
    }
  };
}

PreTokenizer byte_level_pre_tokenizer(bool add_prefix_space, bool use_regex) {
  PreTokenizer splitter;
  if (use_regex) splitter = split_pre_tokenizer(Pattern::regex(kGpt2Pattern), SplitBehavior::kIsolated, false);
  return [add_prefix_space, splitter = std::move(splitter)](Fragment&& fragment, std::vector<Fragment>& out) {
    if (add_prefix_space && !fragment.text.starts_with(' ')) fragment.prepend(" ");
    const std::size_t first = out.size();
    if (splitter) {
      splitter(std::move(fragment), out);
    } else {
      out.push_back(std::move(fragment));
    }
    for (std::size_t i = first; i < out.size(); ++i) {
      out[i] = {spell_bytes(out[i].text), spell_bytes(out[i].text.substr(0, out[i].start_bytes)).size()};
    }
  };
}

PreTokenizer metaspace_pre_tokenizer(std::string replacement, PrependScheme scheme, bool split) {
  PreTokenizer splitter;
  if (split) splitter = split_pre_tokenizer(Pattern::literal(replacement), SplitBehavior::kMergedWithNext, false);
  return [mark = std::move(replacement), scheme, splitter = std::move(splitter)](Fragment&& fragment,
                                                                                 std::vector<Fragment>& out) {
    fragment.start_bytes = replace_all(fragment.text.substr(0, fragment.start_bytes), " ", mark).size();
    fragment.text = replace_all(fragment.text, " ", mark);
    const bool prepend = scheme == PrependScheme::kAlways || (scheme == PrependScheme::kFirst && fragment.at_start());
    if (prepend && !fragment.text.starts_with(mark)) fragment.prepend(mark);
    if (splitter) return splitter(std::move(fragment), out);
    out.push_back(std::move(fragment));
  };
}

Decoder byte_level_decoder() {
  return [](std::string piece) {
    std::string bytes;
    for (std::string_view rest = piece; !rest.empty();) {
      const auto [code, size] = first_character(rest);
      if (code >= kByteAlphabet.bytes.size() || kByteAlphabet.bytes[code] < 0) return piece;  // An added token's text.
      bytes += static_cast<char>(kByteAlphabet.bytes[code]);
      rest.remove_prefix(size);
    }
    return bytes;
  };
}

Decoder byte_fallback_decoder() {
  return [](std::string piece) {
    if (piece.size() != 6 || !piece.starts_with("<0x") || !piece.ends_with('>')) return piece;
    unsigned char byte = 0;
    if (std::from_chars(&piece[3], &piece[5], byte, 16).ptr != &piece[5]) return piece;
    return std::string(1, static_cast<char>(byte));
  };
}

Decoder replace_decoder(std::string pattern, std::string content) {
  return [pattern = std::move(pattern), content = std::move(content)](const std::string& piece) {
    return replace_all(piece, pattern, content);
  };
}

}  // namespace brinco::text
