#include "draft/bridge_drafter.h"

#include <algorithm>
#include <cmath>

#include "base/math.h"

namespace brinco {
namespace {

// Each candidate costs a call of the target's tokenizer.
constexpr std::size_t kGreedyShortlist = 12;

// Of the target's tokens, as many as one word usually has.
constexpr int kLongestStem = 3;

// Text that would have joined with tokens already written is this much less likely: the target chose not to write it.
constexpr double kPassedOver = 1e-4;

// A repetition penalty scales logits, so theirs must be about as large as a target's.
constexpr float kUsualLogit = 16;

// Room for the draft's tokens. More is possible, and then costs an allocation.
constexpr int kTokensPerToken = 4;

constexpr std::size_t kUsualText = 4096;  // bytes or tokens

constexpr auto kRanksBefore = [](const Candidate& a, const Candidate& b) { return ranks_before(a, b); };

double weight(double log_chance) { return exp_f32(static_cast<float>(log_chance)); }

}  // namespace

// The tokens beyond the list count for nothing.
double BridgeDrafter::Shortlist::log_total() const {
  double total = 0;
  for (const Candidate& candidate : all()) total += weight(candidate.logit - room[0].logit);
  return room[0].logit + (total >= 1 ? log_f64(total) : 0);
}

BridgeDrafter::Twin::Twin(Bridge& bridge, const Draft& draft)
    : text(bridge, draft.tokens, kTokensPerToken * (draft.most_tokens - draft.size())), follows(TokenTree::kCapacity) {
  unrun.reserve(TokenTree::kCapacity);
  ends.reserve(TokenTree::kCapacity);
  overhangs.reserve(TokenTree::kCapacity);
  append({});
  prompt_size = size();
  most_tokens = size() + kTokensPerToken * (draft.most_tokens - draft.size());
  sampler = draft.sampler;
  tenant = draft.tenant;
}

// The last settled token stays out of the trunk, since every round needs its logits.
void BridgeDrafter::Twin::append(std::span<const Token> target_tokens) {
  text.append(target_tokens);
  tokens = text.settled().first(std::max<std::size_t>(1, text.settled().size() - 1));
}

BridgeDrafter::BridgeDrafter(Runner& runner, Bridge bridge)
    : runner_(runner),
      bridge_(std::move(bridge)),
      model_(runner, TokenMap(runner.shape().vocab, runner.shape().vocab),
             [this](Draft& twin, int node, int output) { take_logits(static_cast<Twin&>(twin), node, output); }),
      splits_(runner.shape().vocab),
      candidates_(std::max(runner.shape().vocab, TokenTree::kCapacity)) {
  for (Token id = 0; id < runner.shape().vocab; ++id) {
    splits_[id] = !bridge_.draft.is_special(id) && bridge_.target.find(bridge_.draft.text(id)) == TextCodec::kNone;
  }
  running_.reserve(runner.max_rows());
  stem_.reserve(kLongestStem);
  tokens_.reserve(kUsualText);
  text_.reserve(kUsualText);
}

BridgeDrafter::Twin& BridgeDrafter::twin_of(const Draft& draft) {
  Twin& twin = twins_.try_emplace(&draft, bridge_, draft).first->second;
  twin.append(draft.tokens.subspan(twin.text.target_size()));
  return twin;
}

Drafter::Backlog BridgeDrafter::backlog(const Draft& draft) {
  const Twin& twin = twin_of(draft);
  Backlog backlog = model_.backlog(twin);
  const int beyond_trunk = static_cast<int>(twin.text.settled().size()) - twin.size() + twin.text.open_size();
  if (backlog.next != kNothingRead) backlog.next += beyond_trunk;
  backlog.whole += beyond_trunk;
  return backlog;
}

bool BridgeDrafter::read(Draft& draft, int window) {
  Twin& twin = twin_of(draft);
  twin.in_round = model_.read(twin, window);
  draft.prompt_tokens_read = twin.prompt_tokens_read;
  if (draft.fallback.empty()) draft.fallback = twin.fallback;
  if (!twin.in_round) return false;
  twin.tree.reset();
  twin.continuations.reset();
  twin.unrun.assign(1, TokenTree::kRoot);
  twin.overhangs.clear();
  twin.log_chance = 0;
  twin.last = place(twin, {});
  return true;
}

// Puts the text of a path into the twin's tree. Returns the node where it ends, or kNone if there is no room.
int BridgeDrafter::place(Twin& twin, std::span<const Token> path) {
  int node = TokenTree::kRoot;
  for (const Token token : twin.text.tail(twin.size(), path)) {
    const int known = twin.tree.size();
    node = twin.tree.vote(node, token, 0, 1);
    if (node == TokenTree::kNone) break;
    if (node < known) continue;
    twin.follows[node].size = 0;
    twin.unrun.push_back(node);
  }
  return node;
}

void BridgeDrafter::propose(std::span<Draft* const> drafts, int slot) {
  for (Draft* draft : drafts) {
    Twin& twin = twins_.at(draft);
    twin.ends.clear();
    for (const int node : draft->frontier) {
      twin.ends.push_back(node == TokenTree::kRoot ? twin.last : place(twin, draft->tree.path(node)));
    }
  }
  run(drafts);
  for (Draft* draft : drafts) {
    Twin& twin = twins_.at(draft);
    for (std::size_t i = 0; i < twin.ends.size(); ++i) expand(*draft, twin, draft->frontier[i], twin.ends[i]);
    vote(*draft, twin, slot);
  }
}

// One turn, unless a request has more rows than a pass takes.
void BridgeDrafter::run(std::span<Draft* const> drafts) {
  do {
    running_.clear();
    for (const Draft* draft : drafts) {
      Twin& twin = twins_.at(draft);
      const auto end = twin.unrun.begin() + std::min<int>(std::ssize(twin.unrun), runner_.max_rows() / 2);
      twin.frontier.assign(twin.unrun.begin(), end);
      twin.unrun.erase(twin.unrun.begin(), end);
      if (!twin.frontier.empty()) running_.push_back(&twin);
    }
    model_.propose(running_, 0);
  } while (!running_.empty());
}

// The root's logits go unused, since whether it is run depends on the cache.
void BridgeDrafter::take_logits(Twin& twin, int node, int output) {
  if (node == TokenTree::kRoot) return;
  Shortlist& follows = twin.follows[node];
  const std::size_t wanted = twin.sampler->greedy() ? kGreedyShortlist : follows.room.size();
  follows.size = static_cast<int>(runner_.top_k(output, std::span(follows.room).first(wanted)).size());
  if (node < twin.last && follows.size > 0) find_overhangs(twin, node, runner_.logits(output));
}

void BridgeDrafter::find_overhangs(Twin& twin, int node, std::span<const float> logits) {
  text_.clear();
  for (int at = node + 1; at <= twin.last; ++at) text_ += bridge_.draft.text(twin.tree[at].token);
  auto end = candidates_.begin();
  for (const Token token : bridge_.draft.starting_with(text_)) {
    // One that the target has whole, it would have written whole.
    if (splits_[token] && std::isfinite(logits[token]) && bridge_.draft.text(token) != text_)
      *end++ = {token, logits[token]};
  }
  const Shortlist& follows = twin.follows[node];
  const auto kept = candidates_.begin() + std::min<std::ptrdiff_t>(end - candidates_.begin(), follows.size);
  std::partial_sort(candidates_.begin(), kept, end, kRanksBefore);
  twin.log_chance -= follows.log_total();
  for (const auto [token, logit] : std::span(candidates_.begin(), kept)) {
    twin.overhangs.push_back({bridge_.draft.text(token).substr(text_.size()), twin.log_chance + logit});
  }
  twin.log_chance += logits[twin.tree[node + 1].token];
}

// Hands a node's probability on to the texts that the draft expects at `end`.
void BridgeDrafter::expand(Draft& draft, Twin& twin, int node, int end) {
  const std::span<const Token> path = draft.tree.path(node);
  const int from = twin.continuations.reach(path);
  if (from == Continuations::kNone || end == TokenTree::kNone || twin.follows[end].size == 0) return;
  double amount = twin.continuations.expand(from);
  choose_stem(draft, path);
  const int depth = draft.tree[node].depth;

  if (node == TokenTree::kRoot) {
    double highest = twin.log_chance;
    for (const Overhang& overhang : twin.overhangs) highest = std::max(highest, overhang.log_chance);
    for (const auto [text, log_chance] : twin.overhangs) hand_on(twin, from, depth, text, weight(log_chance - highest));
    amount = weight(twin.log_chance - highest);
  }
  const double log_total = twin.follows[end].log_total();
  for (const auto [token, logit] : twin.follows[end].all()) {
    if (!bridge_.draft.carries_over(token, bridge_.target)) continue;
    hand_on(twin, from, depth, bridge_.draft.text(token), amount * weight(logit - log_total));
  }
}

// Sets stem_ to the last word's tokens, or to as many of them as the target's tokenizer gives back for their text.
void BridgeDrafter::choose_stem(const Draft& draft, std::span<const Token> path) {
  stem_.clear();
  for (int at = draft.size() + static_cast<int>(path.size()) - 1; at >= 0 && stem_.size() < kLongestStem; --at) {
    stem_.insert(stem_.begin(), at < draft.size() ? draft.tokens[at] : path[at - draft.size()]);
    if (bridge_.target.text(stem_[0]).starts_with(' ')) break;
  }
  for (;; stem_.erase(stem_.begin())) {
    text_.clear();
    for (const Token token : stem_) text_ += bridge_.target.text(token);
    tokens_.clear();
    bridge_.target.encode(text_, tokens_);
    if (tokens_ == stem_) return;
  }
}

// text_ holds the stem's text, before and after.
void BridgeDrafter::hand_on(Twin& twin, int from, int depth, std::string_view text, double amount) {
  if (!(amount > 0)) return;
  tokens_.clear();
  bridge_.target.encode(text_.append(text), tokens_);
  text_.resize(text_.size() - text.size());
  const auto [old_tokens, new_tokens] = std::mismatch(stem_.begin(), stem_.end(), tokens_.begin(), tokens_.end());
  if (const auto replaced = static_cast<int>(stem_.end() - old_tokens); replaced <= depth) {
    return twin.continuations.hand_on(from, replaced, {new_tokens, tokens_.end()}, amount);
  }
  tokens_.clear();
  bridge_.target.encode(text, tokens_);
  twin.continuations.hand_on(from, 0, tokens_, amount * kPassedOver);
}

// Votes anew wherever the continuations have changed, also below the nodes that this adds.
void BridgeDrafter::vote(Draft& draft, Twin& twin, int slot) {
  TokenTree& tree = draft.tree;
  std::array<int, TokenTree::kCapacity> places{Continuations::kRoot};
  for (int node = 0; node < tree.size(); ++node) {
    if (node != TokenTree::kRoot) {
      const int above = places[tree[node].parent];
      places[node] = above == Continuations::kNone ? above : twin.continuations.child(above, tree[node].token);
    }
    if (places[node] == Continuations::kNone || tree[node].depth >= draft.max_depth) continue;
    std::span<Candidate> news = twin.continuations.take_news(places[node], candidates_);
    if (news.empty()) continue;
    for (int child = tree[node].first_child; child != TokenTree::kNone; child = tree[child].next_sibling) {
      tree[child].votes[slot] = 0;
    }
    for (Candidate& candidate : news) candidate.logit += kUsualLogit;
    if (!draft.rejection) {
      ModelDrafter::vote(draft, node, slot, news);
    } else if (news = Sampler::Fork(*draft.sampler, tree.path(node)).process(news); !news.empty()) {
      tree.vote(node, std::min_element(news.begin(), news.end(), kRanksBefore)->token, slot, 1);
    }
  }
}

void BridgeDrafter::observe(const Draft& draft, std::span<const Token> emitted) {
  const auto found = twins_.find(&draft);
  if (found == twins_.end() || !found->second.in_round) return;
  Twin& twin = found->second;
  twin.in_round = false;
  const int trunk = twin.size();
  twin.append(emitted);

  // Of the newly settled tokens, those that were run are kept. To the model, the next one is the surprise.
  const std::span<const Token> settled = twin.text.settled().subspan(trunk);
  std::size_t kept = 0;
  for (int node = TokenTree::kRoot; kept + 1 < settled.size(); ++kept) {
    node = twin.tree.child(node, settled[kept]);
    if (node == TokenTree::kNone) break;
  }
  model_.observe(twin, settled.first(std::min(kept + 1, settled.size())));
}

void BridgeDrafter::release(const Draft& draft) {
  const auto found = twins_.find(&draft);
  if (found == twins_.end()) return;
  model_.release(found->second);
  twins_.erase(found);
}

}  // namespace brinco
