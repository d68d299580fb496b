#include "draft/model_drafter.h"

#include <algorithm>
#include <cmath>

#include "base/fail.h"
#include "base/math.h"

namespace brinco {
namespace {

// Up to this many unread tokens ride along with the first step, in place of a pass of their own.
constexpr int kTrunkRows = 16;

// Guesses come from this many of the highest logits. Noise and penalties seldom lift a lower one to the top.
constexpr int kGreedyCandidates = 12;
constexpr int kSampledCandidates = 64;

// Unless the distribution is so flat that as many tokens again, at the weight of the last, would hold this share. Then
// every token counts that is within this many temperatures of the best.
constexpr float kFlatShare = 0.08F;
constexpr float kFlatReach = 9;

constexpr int kMaxSiblings = 6;
constexpr float kLeastConfidence = 0.01F;

// Whether the target agrees depends on how far its logits stray from the draft's, not on the draft's own spread. A
// softmax at this temperature comes near that chance, and the calibrator does the rest.
constexpr float kAgreementTemperature = 0.9F;

}  // namespace

ModelDrafter::ModelDrafter(Runner& runner, TokenMap map, Reader reader)
    : runner_(runner),
      map_(std::move(map)),
      reader_(std::move(reader)),
      context_(runner.shape().context),
      head_(runner.shape().has_encoder() ? 1 : std::min(4, context_ / 8)) {
  outputs_.reserve(runner.max_rows());
  candidates_.resize(std::max(runner.shape().vocab, kSampledCandidates));
}

// A function of the request's length alone, as the rejection rule needs.
ModelDrafter::View ModelDrafter::widest_view(const Draft& draft) const {
  if (runner_.shape().has_encoder()) return {draft.prompt_size, std::min(draft.prompt_size, context_)};
  const int excess = draft.size() + std::min(16, context_ / 4) - context_;
  const int stride = std::max(1, context_ / 2);
  return {excess <= 0 ? 0 : ceil_div(excess + head_, stride) * stride, 0};
}

ModelDrafter::View ModelDrafter::choose_view(const Draft& draft, const Request& request, int window) const {
  const View widest = widest_view(draft);
  const bool started = request.kv.holds_pages() && request.start >= widest.start;
  if (window == kGoOn && started) return view_of(request);
  if (window == kWhole) return widest;
  if (widest.source > 0) {
    // A source that is already encoded costs nothing to keep.
    const int start = std::max(widest.start, draft.size() - std::max(1, window / 2));
    return {start, std::clamp(std::max(window - (draft.size() - start), view_of(request).source), 1, widest.source)};
  }
  const int start = std::max(widest.start, window == kGoOn ? last_start_ : draft.size() - window);
  return {start <= head_ ? widest.start : start, 0};
}

int ModelDrafter::unread(const Draft& draft, const Request& request) const {
  return draft.size() - request.start + head_size(request.start) - request.kv.size();
}

// The first `head` tokens and those from `from` on, in the draft's ids.
std::span<const Token> ModelDrafter::translate(const Draft& draft, int head, int from) {
  translated_.reserve(draft.most_tokens + head_);
  translated_.clear();
  for (const Token token : draft.tokens.first(head)) {
    translated_.push_back(runner_.shape().has_encoder() ? runner_.shape().start_token : map_.to_draft(token));
  }
  for (const Token token : draft.tokens.subspan(from)) translated_.push_back(map_.to_draft(token));
  return translated_;
}

void ModelDrafter::translate_source(const Draft& draft, int size, std::vector<Token>& source) const {
  source.clear();
  if (size == 0) return;
  source.reserve(draft.prompt_size);
  for (const Token token : draft.tokens.first(size - 1)) source.push_back(map_.to_draft(token));
  source.push_back(map_.to_draft(draft.tokens[draft.prompt_size - 1]));
}

int ModelDrafter::uncached(const Draft& draft, View view) {
  const auto window = translate(draft, head_size(view.start), view.start);
  translate_source(draft, view.source, source_);
  return view.source + static_cast<int>(window.size()) -
         runner_.kv().cached_prefix(window.first(window.size() - 1), source_, draft.tenant);
}

Drafter::Backlog ModelDrafter::backlog(const Draft& draft) {
  const View widest = widest_view(draft);
  Backlog backlog{.next = kNothingRead};
  const auto found = requests_.find(&draft);
  if (found != requests_.end() && found->second.kv.holds_pages() && found->second.start >= widest.start) {
    backlog.whole = backlog.next = unread(draft, found->second);
    if (view_of(found->second) == widest) return backlog;
  } else if (widest.source == 0 && last_start_ > widest.start && last_start_ < draft.size()) {
    // The next turn of a conversation can go on in the window that the last one left in the cache.
    const int tokens = uncached(draft, {last_start_, 0});
    if (tokens + kTrunkRows < draft.size() - last_start_) backlog.next = tokens;
  }
  backlog.whole = uncached(draft, widest);
  return backlog;
}

void ModelDrafter::close(Request& request) {
  runner_.kv().close(request.kv);
  request.in_round = false;
}

// Requests that have not been read for this round give way. They can be read again.
void ModelDrafter::make_room(Request& request, int rows) {
  for (auto& [draft, other] : requests_) {
    if (runner_.kv().room(request.kv) >= rows) break;
    if (&other != &request && !other.in_round) close(other);
  }
}

bool ModelDrafter::open(const Draft& draft, Request& request, View view) {
  close(request);
  request.start = view.start;
  translate_source(draft, view.source, request.source);
  make_room(request, view.source);
  const auto tokens = translate(draft, head_size(view.start), view.start);
  return runner_.kv().open(request.kv, tokens.first(tokens.size() - 1), request.source);
}

bool ModelDrafter::read(Draft& draft, int window) {
  Request& request = requests_.try_emplace(&draft, draft.most_tokens + head_, draft.tenant).first->second;
  const View view = choose_view(draft, request, window);
  const int start = view.start;
  if (view.source == 0 && widest_view(draft).start > 0 && draft.fallback.empty()) {
    draft.fallback = cat("the draft model's context holds ", context_, " tokens, so it sees only the latest ones");
  }
  if ((view != view_of(request) || !request.kv.holds_pages()) && !open(draft, request, view)) return false;

  const int rows = unread(draft, request);
  make_room(request, rows + kRoundRows);
  if (!runner_.kv().reserve(request.kv, rows + kRoundRows)) {
    close(request);
    return false;
  }
  draft.prompt_tokens_read +=
      view.source > 0 ? runner_.encode(request.kv) : std::max(0, rows - (draft.size() - draft.prompt_size));
  if (rows > kTrunkRows) {
    runner_.read(request.kv, translate(draft, head_size(start), start).last(rows).first(rows - 1));
    runner_.kv().reserve(request.kv, 1 + kRoundRows);
  }
  request.in_round = true;
  request.guess_of.fill(kNotRun);
  return true;
}

void ModelDrafter::add_rows(Draft& draft, Request& request) {
  KvCache& kv = runner_.kv();
  for (const int node : draft.frontier) {
    const TokenTree::Node& guess = draft.tree[node];
    if (node == TokenTree::kRoot) {
      const int rows = unread(draft, request);
      const bool head_unread = request.kv.size() < head_size(request.start);
      const auto tokens =
          head_unread ? translate(draft, head_, request.start) : translate(draft, 0, draft.size() - rows);
      kv.add_trunk(request.kv, tokens.last(rows), 1, runner_.batch());
      request.guess_of[node] = KvCache::kAfterTrunk;
      if (rows == 0) continue;  // a bridged request may have settled nothing since the last round
    } else if (request.guess_of[guess.parent] != kNotRun && request.kv.guesses() < kRoundRows &&
               request.kv.size() + guess.depth <= context_ && map_.knows(guess.token)) {
      request.guess_of[node] =
          kv.add_guess(request.kv, map_.to_draft(guess.token), request.guess_of[guess.parent], true, runner_.batch());
    } else {
      continue;
    }
    outputs_.push_back({&draft, node});
  }
}

void ModelDrafter::propose(std::span<Draft* const> drafts, int slot) {
  runner_.batch().clear();
  outputs_.clear();
  for (Draft* draft : drafts) {
    Request& request = requests_.at(draft);
    if (runner_.batch().size() + unread(*draft, request) + std::ssize(draft->frontier) > runner_.max_rows()) run(slot);
    add_rows(*draft, request);
  }
  run(slot);
}

// In the target's ids.
std::span<Candidate> ModelDrafter::candidates(int output, const SamplerSettings& settings) {
  const std::size_t wanted = settings.temperature == 0 ? kGreedyCandidates : kSampledCandidates;
  std::span<Candidate> list = runner_.top_k(output, std::span(candidates_).first(wanted));
  if (list.size() == kSampledCandidates && (settings.top_k == 0 || settings.top_k > kSampledCandidates)) {
    const float highest = list[0].logit;
    const auto weight = [&](const Candidate& c) { return exp_f32((c.logit - highest) / settings.temperature); };
    float total = 0;
    for (const Candidate& candidate : list) total += weight(candidate);
    if (weight(list.back()) * kSampledCandidates > kFlatShare * total) {
      const std::span<const float> logits = runner_.logits(output);
      const float lowest = highest - kFlatReach * settings.temperature;
      std::size_t count = 0;
      for (Token id = 0; id < std::ssize(logits); ++id) {
        if (logits[id] >= lowest) candidates_[count++] = {id, logits[id]};
      }
      list = std::span(candidates_).first(count);
    }
  }
  std::size_t count = 0;
  for (const auto [token, logit] : list) {
    if (map_.to_target(token) != TokenMap::kMissing) list[count++] = {map_.to_target(token), logit};
  }
  return list.first(count);
}

// The usual candidates, unless the request's constraint forbids them all.
std::span<Candidate> ModelDrafter::legal_candidates(int output, Draft& draft, int node) {
  const std::span<Candidate> usual = candidates(output, draft.sampler->settings());
  Constraint* constraint = draft.sampler->constraint();
  if (constraint == nullptr || !constraint->seek(draft.tree.path(node))) return usual;
  if (std::ranges::any_of(usual, [&](const Candidate& one) { return constraint->allows(one.token); })) return usual;
  const TokenMask& mask = constraint->mask();
  const std::span<const float> logits = runner_.logits(output);
  auto end = candidates_.begin();
  for (Token id = 0; id < std::ssize(logits); ++id) {
    const Token token = map_.to_target(id);
    if (token != TokenMap::kMissing && mask.has(token) && std::isfinite(logits[id])) *end++ = {token, logits[id]};
  }
  const auto kept = candidates_.begin() + std::min<std::ptrdiff_t>(end - candidates_.begin(), kSampledCandidates);
  std::partial_sort(candidates_.begin(), kept, end, ranks_before);
  return {candidates_.begin(), kept};
}

void ModelDrafter::run(int slot) {
  if (outputs_.empty()) return;
  runner_.run();
  for (int i = 0; i < std::ssize(outputs_); ++i) {
    const auto [draft, node] = outputs_[i];
    reader_ ? reader_(*draft, node, i) : vote(*draft, node, slot, legal_candidates(i, *draft, node));
  }
  outputs_.clear();
}

void ModelDrafter::vote(Draft& draft, int node, int slot, std::span<Candidate> candidates) {
  const Sampler::Fork fork(*draft.sampler, draft.tree.path(node));
  candidates = fork.process(candidates);
  if (candidates.empty()) return;
  if (draft.rejection) {
    draft.tree.vote(node, fork.draw(candidates, draft.proposals[draft.tree[node].depth]), slot, 1);
    return;
  }
  candidates = fork.perturb(candidates, kGreedyCandidates);
  const auto weight = [&](const Candidate& c) {
    return exp_f32((c.logit - candidates[0].logit) / kAgreementTemperature);
  };
  float total = 0;
  for (const Candidate& candidate : candidates) total += weight(candidate);
  for (int i = 0; i < std::min<int>(std::ssize(candidates), draft.chain > 0 ? 1 : kMaxSiblings); ++i) {
    const float confidence = weight(candidates[i]) / total;
    if (i > 0 && confidence * draft.tree[node].chance < kLeastConfidence) break;
    draft.tree.vote(node, candidates[i].token, slot, confidence);
  }
}

void ModelDrafter::observe(const Draft& draft, std::span<const Token> emitted) {
  const auto found = requests_.find(&draft);
  if (found == requests_.end() || !found->second.in_round) return;
  Request& request = found->second;
  // The last token stays unread: the next round needs its logits.
  int last = KvCache::kAfterTrunk;
  for (int i = 0, node = TokenTree::kRoot; i + 1 < std::ssize(emitted); ++i) {
    node = draft.tree.child(node, emitted[i]);
    if (request.guess_of[node] == kNotRun) break;
    last = request.guess_of[node];
  }
  runner_.kv().commit(request.kv, last);
  request.in_round = false;
}

void ModelDrafter::release(const Draft& draft) {
  const auto found = requests_.find(&draft);
  if (found == requests_.end()) return;
  last_start_ = found->second.start;
  close(found->second);
  requests_.erase(found);
}

void ModelDrafter::check_pages() const {
  std::vector<const KvSequence*> sequences;
  sequences.reserve(requests_.size());
  for (const auto& [draft, request] : requests_) sequences.push_back(&request.kv);
  runner_.kv().check(sequences);
}

}  // namespace brinco
