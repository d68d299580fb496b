#include "schema/token_index.h"

#include <algorithm>

#include "base/strings.h"
#include "schema/matcher.h"

namespace brinco::schema {
namespace {

using Node = TokenIndex::Node;

std::vector<Node> make_trie(const Vocabulary& vocabulary, std::span<const Token> sorted) {
  std::vector<Node> nodes;
  std::vector<int> open;  // the node at each depth of the last token
  const auto close_from = [&](std::size_t depth) {
    for (; open.size() > depth; open.pop_back()) nodes[open.back()].end = static_cast<int>(nodes.size());
  };
  std::string_view last;
  for (const Token token : sorted) {
    const std::string_view bytes = vocabulary.bytes(token);
    // A second token with the same bytes becomes a sibling of the first.
    const std::size_t shared =
        std::min<std::size_t>(std::ranges::mismatch(bytes, last).in1 - bytes.begin(), bytes.size() - 1);
    close_from(shared);
    for (std::size_t depth = shared; depth < bytes.size(); ++depth) {
      open.push_back(static_cast<int>(nodes.size()));
      nodes.push_back(
          {0, TokenIndex::kNoToken, static_cast<std::uint16_t>(depth), static_cast<unsigned char>(bytes[depth])});
    }
    nodes.back().token = token;
    last = bytes;
  }
  close_from(0);
  return nodes;
}

}  // namespace

TokenIndex::TokenIndex(const Vocabulary& vocabulary, int width, std::span<const Token> sorted)
    : plain_(kLongestPlain + 1, TokenMask(width)), with_comma_(width) {
  const auto indexed = [&](Token token) {
    return token < vocabulary.size() && !vocabulary.bytes(token).empty() &&
           vocabulary.bytes(token).size() <= kLongestToken;
  };
  for (Token token = 0; token < width; ++token) {
    if (!indexed(token)) others_.push_back(token);
  }

  // A plain token leaves the matcher's state unchanged inside an unconstrained string.
  const Grammar grammar = compile("{\"type\": \"string\"}");
  Matcher matcher(grammar);
  const State inside = matcher.step(matcher.start(), "\"");
  std::vector<Token> all;
  std::vector<Token> not_plain;
  for (const Token token : sorted) {
    if (!indexed(token)) continue;
    all.push_back(token);
    const std::string_view bytes = vocabulary.bytes(token);
    with_comma_.set(token, bytes.find(',') != bytes.npos);
    const auto characters = static_cast<int>(count_characters(bytes));
    if (characters > kLongestPlain || bytes.find_first_of("\\'<") != bytes.npos ||
        matcher.step(inside, bytes) != inside) {
      not_plain.push_back(token);
    } else {
      for (auto max = characters; max <= kLongestPlain; ++max) plain_[max].set(token, true);
    }
  }
  all_ = make_trie(vocabulary, all);
  not_plain_ = make_trie(vocabulary, not_plain);
}

}  // namespace brinco::schema
