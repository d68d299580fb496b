#include "draft/lookup_drafter.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <list>
#include <unordered_map>

#include "draft/suffix_index.h"

namespace brinco {
namespace {

using Match = SuffixIndex::Match;

// Tokens of earlier replies. When they fill this, the older half goes.
constexpr int kHistoryTokens = 1 << 16;

// Each tenant has a history of its own. Past this many, the one that has gone longest without a reply is dropped.
constexpr std::size_t kMaxTenants = 16;

// The end of a prompt is indexed in front of its reply or prediction, so that those match from their first token.
constexpr int kLeadTokens = 8;

// A match of this many tokens predicts the next one half the time.
constexpr float kEvenLength = 2.4F;

// Under the controller, a branch ends once its rough chance falls below this.
constexpr float kLeastReach = 0.03F;
constexpr int kMaxBranches = 3;

// Leaves room in the tree for other drafters.
constexpr int kMaxNodes = TokenTree::kCapacity * 5 / 8;

class LookupDrafter final : public Drafter {
 public:
  LookupDrafter() {
    matches_.reserve(256);
    context_.reserve(SuffixIndex::kLongestMatch + kMaxGuesses);
  }

  DrafterTraits traits() const override { return {.name = "lookup", .label = {.lookup = true}}; }

  void propose(std::span<Draft* const> drafts, int slot) override {
    for (Draft* draft : drafts) {
      const RequestIndex& own = index_of(draft->request);
      const auto history = draft->request.rejection ? histories_.end() : find_history(draft->request.tenant);
      predicted_ = own.index.text().first(own.predicted);
      for (const int node : draft->frontier) {
        if (draft->tree[node].was_asked(slot)) continue;
        const auto tail = draft->request.tokens.last(std::min(draft->request.size(), SuffixIndex::kLongestMatch));
        const auto path = draft->tree.path(node);
        context_.assign(tail.begin(), tail.end());
        context_.insert(context_.end(), path.begin(), path.end());
        matches_.clear();
        own.index.find(context_, matches_);
        if (history != histories_.end()) history->index.find(context_, matches_);
        grow(*draft, slot, node, matches_, draft->tree[node].chance);
      }
    }
  }

  void release(const RequestView& request) override {
    requests_.erase(&request);
    const int reply = std::min(request.reply_size() + kLeadTokens, std::min(request.size(), kHistoryTokens / 4));
    if (request.reply_size() == 0) return;
    SuffixIndex& history = use_history(request.tenant);
    if (std::ssize(history.text()) + reply >= kHistoryTokens) {
      const auto newer = history.text().last(kHistoryTokens / 2);
      const std::vector<Token> kept(newer.begin(), newer.end());
      history.clear();
      history.append(kept);
    }
    history.append(request.tokens.last(reply));
    history.append({&SuffixIndex::kBreak, 1});
  }

  void forget() override { histories_.clear(); }

 private:
  struct RequestIndex {
    explicit RequestIndex(int capacity) : index(capacity) {}
    SuffixIndex index;
    int indexed = 0;            // of the request's tokens
    std::size_t predicted = 0;  // where the prediction ends in the index
  };

  struct History {
    std::uint64_t tenant;
    SuffixIndex index;
  };

  // The matches that go on with one token.
  struct Branch {
    std::span<Match> matches;
    float length = 0;
    float weight = 0;
  };

  std::list<History>::iterator find_history(std::uint64_t tenant) {
    return std::find_if(histories_.begin(), histories_.end(), [&](const History& one) { return one.tenant == tenant; });
  }

  SuffixIndex& use_history(std::uint64_t tenant) {
    if (const auto found = find_history(tenant); found != histories_.end()) {
      histories_.splice(histories_.begin(), histories_, found);
    } else {
      if (histories_.size() == kMaxTenants) histories_.pop_back();
      histories_.push_front({tenant, SuffixIndex(kHistoryTokens)});
    }
    return histories_.front().index;
  }

  const RequestIndex& index_of(const RequestView& request) {
    const int capacity = request.max_size + static_cast<int>(request.prediction.size()) + kLeadTokens + 1;
    const auto [entry, added] = requests_.try_emplace(&request, capacity);
    RequestIndex& own = entry->second;
    if (added && !request.prediction.empty()) {
      own.index.append(request.tokens.first(request.prompt_size).last(std::min(request.prompt_size, kLeadTokens)));
      own.index.append(request.prediction);
      own.predicted = own.index.text().size();
      own.index.append({&SuffixIndex::kBreak, 1});
    }
    own.index.append(request.tokens.subspan(own.indexed));
    own.indexed = request.size();
    return own;
  }

  // The lead is the prompt's, so a match within it is not from the prediction.
  bool from_prediction(const Draft& draft, const Match& match) const {
    const auto prediction = predicted_.last(draft.request.prediction.size());
    const Token* place = match.continuation.data();
    return !std::less()(place, prediction.data()) && std::less()(place, prediction.data() + prediction.size());
  }

  // `reach` is the rough chance of getting to `parent`.
  void grow(Draft& draft, int slot, int parent, std::span<Match> matches, float reach) const {
    if (draft.tree[parent].depth >= draft.max_depth) return;
    const auto end = std::remove_if(matches.begin(), matches.end(), [](const Match& match) {
      return match.continuation.empty() || match.continuation[0] == SuffixIndex::kBreak;
    });
    // Fully ordered, since under the rejection rule the choice must not depend on the standard library.
    std::sort(matches.begin(), end, [](const Match& a, const Match& b) {
      return a.continuation[0] != b.continuation[0] ? a.continuation[0] < b.continuation[0] : a.length > b.length;
    });

    std::array<Branch, kMaxBranches> best;
    float total = 0;
    for (auto first = matches.begin(), last = first; first != end; first = last) {
      while (last != end && last->continuation[0] == first->continuation[0]) ++last;
      Branch branch{{first, last}};
      branch.length = first->length + std::sqrt(static_cast<float>(branch.matches.size())) - 1;
      total += branch.weight = branch.length * branch.length;
      for (Branch& other : best) {
        if (branch.weight > other.weight) std::swap(branch, other);
      }
    }

    for (const Branch& branch : std::span(best).first(draft.request.chain > 0 ? 1 : kMaxBranches)) {
      if (branch.matches.empty() || draft.tree.size() >= kMaxNodes) break;
      // The shares are squared lengths; their root keeps a crowd of weak matches from drowning the best one.
      const float share = branch.weight / total;
      const float confidence =
          (&branch == best.data() ? std::sqrt(share) : share) * branch.length / (branch.length + kEvenLength);
      if (draft.request.chain == 0 && reach * confidence < kLeastReach) break;
      const int node = draft.tree.vote(parent, branch.matches[0].continuation[0], slot, confidence);
      if (node == TokenTree::kNone) break;
      for (Match& match : branch.matches) {
        if (from_prediction(draft, match)) draft.tree[node].predicted = true;
        match = {match.continuation.subspan(1), match.length + 1};
      }
      grow(draft, slot, node, branch.matches, reach * confidence);
    }
  }

  std::unordered_map<const RequestView*, RequestIndex> requests_;
  std::list<History> histories_;      // the latest first
  std::span<const Token> predicted_;  // the start of the index at hand, up to its prediction's end
  std::vector<Token> context_;
  std::vector<Match> matches_;
};

}  // namespace

std::unique_ptr<Drafter> make_lookup_drafter() { return std::make_unique<LookupDrafter>(); }

}  // namespace brinco
