#include "draft/bridged_text.h"

#include <algorithm>

#include "base/strings.h"

namespace brinco {
namespace {

// Open tokens are run again in every round, so text without spaces is settled this far from its end. Four byte tokens
// hold any character.
constexpr int kMaxOpenTokens = 4;

constexpr std::size_t kUsualRound = 4096;  // bytes or tokens

}  // namespace

BridgedText::BridgedText(Bridge& bridge, std::span<const Token> target_tokens, int more_tokens) : bridge_(bridge) {
  open_.reserve(kUsualRound);
  text_.reserve(kUsualRound);
  tail_.reserve(kUsualRound);
  append(target_tokens);
  const std::vector<Token>& opening = bridge.opening;
  if (settled_.size() < opening.size() || !std::equal(opening.begin(), opening.end(), settled_.begin())) {
    settled_.insert(settled_.begin(), opening.begin(), opening.end());
  }
  if (settled_.empty()) settled_.push_back(std::max(0, bridge.draft.find("\n")));
  settled_.reserve(settled_.size() + more_tokens);
}

// `text` begins with the open text.
void BridgedText::spell(std::span<const Token> target_tokens, std::string& text) const {
  for (const Token token : target_tokens) {
    if (bridge_.target.carries_over(token, bridge_.draft)) {
      text += bridge_.target.text(token);
    } else if (text.empty() ? !settled_.empty() : !text.ends_with('\n')) {
      text += '\n';
    }
  }
}

void BridgedText::append(std::span<const Token> target_tokens) {
  if (target_tokens.empty()) return;
  target_size_ += static_cast<int>(target_tokens.size());
  spell(target_tokens, open_);
  tail_.clear();
  bridge_.draft.encode(open_, tail_);

  // Tokens are matched to the text from its end, since a normaliser may have changed what lies further back.
  std::string_view before = open_;
  std::size_t cut = open_.size();
  open_size_ = 0;
  for (int count = 1; count <= std::min<int>(kMaxOpenTokens, std::ssize(tail_)); ++count) {
    const Token token = tail_[tail_.size() - count];
    const std::string_view text = bridge_.draft.text(token);
    if (bridge_.draft.is_special(token) || !before.ends_with(text)) break;
    before.remove_suffix(text.size());
    if (!continues_character(text[0])) cut = before.size(), open_size_ = count;
    if (text[0] == ' ') break;
  }
  settled_.insert(settled_.end(), tail_.begin(), tail_.end() - open_size_);
  open_.erase(0, cut);
}

std::span<const Token> BridgedText::tail(int from, std::span<const Token> path) {
  spell(path, text_.assign(open_));
  tail_.assign(settled_.begin() + from, settled_.end());
  bridge_.draft.encode(text_, tail_);
  return tail_;
}

}  // namespace brinco
