#include "draft/token_map.h"

#include <algorithm>
#include <unordered_map>

#include "base/fail.h"

namespace brinco {

TokenMap::TokenMap(int target_width, int draft_width)
    : to_draft_(target_width, kMissing), to_target_(draft_width, kMissing) {
  pair_by_id();
}

TokenMap::TokenMap(const Vocabulary& target, int target_width, const Vocabulary& draft, int draft_width)
    : to_draft_(target_width, kMissing), to_target_(draft_width, kMissing) {
  constexpr int kLeastPercent = 90;
  std::unordered_map<std::string_view, Token> ids;
  for (Token id = 0; id < std::min(draft.size(), draft_width); ++id) ids.emplace(draft.piece(id), id);
  int spelled = 0;
  int shared = 0;
  for (Token id = 0; id < std::min(target.size(), target_width); ++id) {
    if (target.piece(id).empty()) continue;
    ++spelled;
    const auto found = ids.find(target.piece(id));
    if (found == ids.end()) continue;
    ++shared;
    to_draft_[id] = found->second;
    to_target_[found->second] = id;
  }
  if (shared * 100 < spelled * kLeastPercent) {
    fail("its tokenizer has only ", shared, " of the target's ", spelled, " tokens; a draft needs ", kLeastPercent,
         "% of that vocabulary, so choose one of the same family");
  }
  pair_by_id();
}

void TokenMap::pair_by_id() {
  for (Token id = 0; id < std::min(std::ssize(to_draft_), std::ssize(to_target_)); ++id) {
    if (to_draft_[id] == kMissing && to_target_[id] == kMissing) to_draft_[id] = to_target_[id] = id;
  }
}

}  // namespace brinco
