#include "draft/token_map.h"

#include <algorithm>
#include <unordered_map>

namespace brinco {
namespace {

// From all over the list, since a vocabulary's first tokens are special ones and single bytes.
std::vector<Token> examples(const std::vector<Token>& tokens) {
  std::vector<Token> few(std::min<std::size_t>(5, tokens.size()));
  for (std::size_t i = 0; i < few.size(); ++i) few[i] = tokens[i * tokens.size() / few.size()];
  return few;
}

}  // namespace

TokenMap::TokenMap(int target_width, int draft_width)
    : to_draft_(target_width, kMissing), to_target_(draft_width, kMissing) {
  pair_by_id();
}

TokenMap::TokenMap(const Vocabulary& target, int target_width, const Vocabulary& draft, int draft_width)
    : to_draft_(target_width, kMissing), to_target_(draft_width, kMissing) {
  std::unordered_map<std::string_view, Token> ids;
  const int draft_size = std::min(draft.size(), draft_width);
  for (Token id = 0; id < draft_size; ++id) {
    if (draft.piece(id).empty()) continue;
    ++overlap_.draft_tokens;
    ids.emplace(draft.piece(id), id);
  }
  std::vector<Token> moved;
  std::vector<Token> missing;
  for (Token id = 0; id < std::min(target.size(), target_width); ++id) {
    if (target.piece(id).empty()) continue;
    ++overlap_.target_tokens;
    const auto found = ids.find(target.piece(id));
    if (found == ids.end()) {
      missing.push_back(id);
      continue;
    }
    // Some vocabularies spell two tokens alike.
    const Token partner = id < draft_size && draft.piece(id) == target.piece(id) ? id : found->second;
    if (partner != id) moved.push_back(id);
    to_draft_[id] = partner;
    to_target_[partner] = id;
  }
  overlap_.shared = overlap_.target_tokens - static_cast<int>(missing.size());
  overlap_.same_id = overlap_.shared - static_cast<int>(moved.size());
  overlap_.moved = examples(moved);
  overlap_.missing = examples(missing);
  pair_by_id();
}

void TokenMap::pair_by_id() {
  for (Token id = 0; id < std::min(std::ssize(to_draft_), std::ssize(to_target_)); ++id) {
    if (to_draft_[id] == kMissing && to_target_[id] == kMissing) to_draft_[id] = to_target_[id] = id;
  }
}

}  // namespace brinco
