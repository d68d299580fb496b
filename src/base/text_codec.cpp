#include "base/text_codec.h"

#include <algorithm>

#include "base/strings.h"

namespace brinco {
namespace {

// No vocabulary merges this control character with what follows it.
constexpr std::string_view kDummyPrefix = "\x01";

// Line breaks at the very end of a text can become a token that never occurs in the middle of one. To avoid that, this
// letter is appended as a dummy next line, and its token is then dropped.
constexpr std::string_view kNextLine = "A";

constexpr std::size_t kScratchBytes = 4096;

}  // namespace

TextCodec::TextCodec(const Vocabulary& vocabulary, int width, Encode encode)
    : vocabulary_(&vocabulary), size_(std::min(vocabulary.size(), width)), encode_(std::move(encode)) {
  std::vector<std::pair<std::string_view, Token>> texts;
  for (Token id = 0; id < size_; ++id) {
    if (!text(id).empty()) texts.emplace_back(text(id), id);
  }
  std::sort(texts.begin(), texts.end());
  for (const auto& entry : texts) by_text_.push_back(entry.second);

  std::vector<Token> probe;
  encode_(kNextLine, probe);
  if (probe.empty() || !text(probe[0]).starts_with(' ')) return;
  probe.clear();
  encode_(kDummyPrefix, probe);
  prefix_ = kDummyPrefix;
  prefix_tokens_ = std::ssize(probe);
}

std::string_view TextCodec::text(Token token) const {
  if (token < 0 || token >= size_) return {};
  const std::string_view bytes = vocabulary_->bytes(token);
  return bytes.empty() ? vocabulary_->piece(token) : bytes;
}

bool TextCodec::carries_over(Token token, const TextCodec& other) const {
  return is_special(token) ? other.find(text(token)) != kNone : !text(token).empty();
}

std::span<const Token> TextCodec::starting_with(std::string_view prefix) const {
  const auto beginning = [&](Token token) { return text(token).substr(0, prefix.size()); };
  const auto first =
      std::partition_point(by_text_.begin(), by_text_.end(), [&](Token t) { return beginning(t) < prefix; });
  return {first, std::partition_point(first, by_text_.end(), [&](Token t) { return beginning(t) == prefix; })};
}

Token TextCodec::find(std::string_view whole) const {
  const auto found = std::partition_point(by_text_.begin(), by_text_.end(), [&](Token t) { return text(t) < whole; });
  return found != by_text_.end() && text(*found) == whole ? *found : kNone;
}

void TextCodec::encode(std::string_view bytes, std::vector<Token>& out) {
  scratch_.reserve(kScratchBytes);
  const std::size_t first = out.size();
  while (!bytes.empty()) {
    const std::string_view characters = bytes.substr(0, valid_utf8_size(bytes));
    if (!characters.empty()) encode_characters(characters, characters.ends_with('\n'), out);
    bytes.remove_prefix(characters.empty() ? encode_partial_character(bytes, first, out) : characters.size());
  }
}

void TextCodec::encode_characters(std::string_view characters, bool line_follows, std::vector<Token>& out) {
  const std::ptrdiff_t first = std::ssize(out);
  encode_(scratch_.assign(prefix_).append(characters).append(line_follows ? kNextLine : ""), out);
  if (line_follows) {
    if (std::ssize(out) == first || text(out.back()) != kNextLine) {
      out.resize(first);
      return encode_characters(characters, false, out);
    }
    out.pop_back();
  }
  out.erase(out.begin() + first, out.begin() + std::min(first + prefix_tokens_, std::ssize(out)));
  out.erase(std::remove_if(out.begin() + first, out.end(), [&](Token token) { return text(token).empty(); }),
            out.end());
}

// Encodes the start of `bytes`, an incomplete character, with the longest token that matches. If the previous token is
// at index `first` or later and one token covers both, that token replaces it. Returns the number of bytes consumed.
std::size_t TextCodec::encode_partial_character(std::string_view bytes, std::size_t first, std::vector<Token>& out) {
  std::size_t length = 1;
  while (length < std::min<std::size_t>(3, bytes.size()) && continues_character(bytes[length])) ++length;
  for (; length > 0; --length) {
    const std::string_view part = bytes.substr(0, length);
    if (const Token joined = out.size() > first ? find(scratch_.assign(text(out.back())).append(part)) : kNone;
        joined != kNone) {
      out.back() = joined;
      return length;
    }
    if (const Token alone = find(part); alone != kNone) {
      out.push_back(alone);
      return length;
    }
  }
  return 1;
}

}  // namespace brinco
