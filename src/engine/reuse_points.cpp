#include "engine/reuse_points.h"

#include <algorithm>

namespace brinco {
namespace {

// The end of the last message and the opening of the reply's turn lie within this many tokens of a prompt's end.
constexpr int kTurnOpeningTokens = 16;

bool is_special(Token token, const Vocabulary& vocabulary) {
  return token < vocabulary.size() && vocabulary.bytes(token).empty() && !vocabulary.piece(token).empty();
}

// Tags such as <think> are often not special, so that they show in the reply.
bool is_tag(Token token, const Vocabulary& vocabulary) {
  const std::string_view text = token < vocabulary.size() ? vocabulary.bytes(token) : "";
  return is_special(token, vocabulary) || (text.size() > 2 && text.front() == '<' && text.back() == '>');
}

// The length up to the first token that ends a long enough message and that ends a later one too, or 0.
template <typename EndsMessage>
int end_of_first_message(std::span<const Token> prompt, const EndsMessage& ends_message) {
  if (std::ssize(prompt) <= kReuseSlack) return 0;
  const auto end = std::find_if(prompt.begin() + kReuseSlack, prompt.end(), ends_message);
  if (end == prompt.end() || std::find(end + 1, prompt.end(), *end) == prompt.end()) return 0;
  return static_cast<int>(end + 1 - prompt.begin());
}

}  // namespace

ReusePoints find_reuse_points(std::span<const Token> prompt, std::span<const Token> eos, const Vocabulary& vocabulary) {
  const auto ends_reply = [&](Token token) { return std::ranges::count(eos, token) > 0; };
  const auto special = [&](Token token) { return is_special(token, vocabulary); };
  const auto tag = [&](Token token) { return is_tag(token, vocabulary); };
  const bool turns_end_in_eos = std::ranges::any_of(prompt, ends_reply);

  // A template may follow the turn's opening with a tag for the reasoning, which it leaves out of the history.
  const std::span<const Token> tail = prompt.last(std::min<std::size_t>(prompt.size(), kTurnOpeningTokens));
  auto after_opening = std::find_if(tail.rbegin(), tail.rend(), special).base();
  if (const auto after_end = std::find_if(tail.rbegin(), tail.rend(), ends_reply).base(); after_end != tail.begin()) {
    const auto opening = std::find_if(after_end, tail.end(), tag);
    after_opening = opening == tail.end() ? opening : opening + 1;
  }
  // Without such a tag, the point is before the last token, which a regenerated reply must read again for its logits.
  const auto tokens_after_turn = std::max<std::ptrdiff_t>(1, tail.end() - std::find_if(after_opening, tail.end(), tag));
  return {.shared = turns_end_in_eos ? end_of_first_message(prompt, ends_reply) : end_of_first_message(prompt, special),
          .turn = static_cast<int>(std::ssize(prompt) - tokens_after_turn)};
}

}  // namespace brinco
