#include "draft/calibrator.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace brinco {
namespace {

constexpr double kFirstTrust = 0.9;
constexpr double kFreshTrust = 0.95;  // at most, at the start of a request
constexpr double kUselessHitRate = 0.03;
constexpr int kHitsToProve = 4;
constexpr double kHitRateMemory = 64;  // observations

// Below the first the regressions stop learning, and below the second a draft model counts as refuted.
constexpr double kTrustToLearn = 0.5;
constexpr double kTrustToRefute = 0.3;

// Once a draft model has been idle for kIdleTokens, each token moves its acceptance rates by kIdleDrift of the way to
// kHopedHitRate, and they come to count for as little as kIdleObservations. It is then tried again well within 512
// tokens wherever a high rate would pay.
constexpr int kIdleTokens = 16;
constexpr double kIdleDrift = 0.012;
constexpr double kHopedHitRate = 0.93;
constexpr double kIdleObservations = 8;

// For each token, the chance that a useful drafter turns useless, and the reverse.
constexpr double kDecline = 0.004;
constexpr double kRecovery = 0.02;

// The slope's feature is several times larger than the others, so its rate is smaller.
constexpr std::array kOwnRates = {0.02F, 0.004F, 0.02F, 0.015F};
constexpr std::array kJointRates = {0.02F, 0.04F, 0.04F};
constexpr float kRecentBiasRate = 0.15F;
constexpr float kRecentBiasMemory = 0.95F;

float logistic(float z) { return 1 / (1 + std::exp(-z)); }
float logit(float p) { return std::log(std::max(p, 1e-6F) / std::max(1 - p, 1e-6F)); }

template <typename Vector>
float dot(const Vector& a, const Vector& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0F);
}

template <typename Vector>
void descend(Vector& weights, const Vector& rates, const Vector& features, float error) {
  for (std::size_t i = 0; i < weights.size(); ++i) weights[i] += rates[i] * features[i] * error;
}

}  // namespace

void Calibrator::add_drafter(bool runs_model, bool copy) {
  DrafterEstimate& estimate = drafters_[count_++];
  estimate.runs_model = runs_model;
  if (runs_model && !copy) estimate.trust = kFirstTrust;
  if (!copy) return;
  // A copy differs by rounding alone, so its favourite is right more often than its own spread says.
  estimate.own = {0.7F, 1.3F, -1.0F, 0.3F};
  estimate.hit_rates = {0.85, 0.88};
  estimate.hits = kHitsToProve;
  estimate.standing = Standing::kProven;
}

std::span<Calibrator::ChildEstimate> Calibrator::weigh(const TokenTree& tree, int parent,
                                                       std::array<ChildEstimate, kMaxChildren>& room) const {
  std::size_t count = 0;
  for (int node = tree[parent].first_child; node != TokenTree::kNone && count < room.size();
       node = tree[node].next_sibling) {
    room[count++] = {.node = node};
  }
  const std::span<ChildEstimate> children(room.data(), count);

  int voters = 0;
  for (int d = 0; d < count_; ++d) {
    const int favourite = tree.favourite(parent, d);
    if (favourite == TokenTree::kNone) continue;
    ++voters;
    for (ChildEstimate& child : children) {
      const float vote = tree[child.node].votes[d];
      if (vote == 0) continue;
      child.features[d] = {1, std::clamp(logit(vote), -6.0F, 6.0F), child.node == favourite ? 0.0F : 1.0F,
                           parent == TokenTree::kRoot ? 0.0F : 1.0F};
      child.own[d] = static_cast<float>(drafters_[d].trust) *
                     logistic(dot(drafters_[d].own, child.features[d]) + drafters_[d].recent_bias);
      if (child.own[d] > child.own[child.leader]) child.leader = d;
    }
  }

  for (ChildEstimate& child : children) {
    child.chance = child.own[child.leader];
    child.contested = voters > 1;
    if (!child.contested) continue;
    float support = 0;
    float rival = 0;
    for (const ChildEstimate& other : children) {
      float& strongest = &other == &child ? support : rival;
      for (int d = 0; d < count_; ++d) strongest = std::max(strongest, d == child.leader ? 0 : other.own[d]);
    }
    child.joint_features = {1, support, rival};
    child.chance = logistic(logit(child.chance) + dot(drafters_[child.leader].joint, child.joint_features));
  }
  return children;
}

void Calibrator::expect_new_text(int drafter) {
  drafters_[drafter].trust = std::min(drafters_[drafter].trust, kFreshTrust);
}

void Calibrator::score(TokenTree& tree) const {
  std::array<ChildEstimate, kMaxChildren> room;
  for (int node = 1; node < tree.size(); ++node) tree[node].chance = 0;
  for (int parent = 0; parent < tree.size(); ++parent) {
    if (tree[parent].first_child == TokenTree::kNone) continue;
    const std::span<const ChildEstimate> children = weigh(tree, parent, room);
    float total = 0;
    for (const ChildEstimate& child : children) total += child.chance;
    // Siblings exclude each other, and a child always ranks below its parent.
    const float scale = tree[parent].chance * std::min(1.0F, 0.998F / total);
    for (const ChildEstimate& child : children) tree[child.node].chance = child.chance * scale;
  }
}

void Calibrator::observe(const TokenTree& tree, std::span<const Token> emitted) {
  int node = TokenTree::kRoot;
  for (const Token token : emitted) {
    if (node != TokenTree::kNone) {
      learn(tree, node, token);
      node = tree.child(node, token);
    }
    for (DrafterEstimate& estimate : std::span(drafters_).first(count_)) {
      if (estimate.runs_model) drift(estimate);
    }
  }
}

void Calibrator::drift(DrafterEstimate& estimate) {
  estimate.trust += (1 - estimate.trust) * kRecovery - estimate.trust * kDecline;
  estimate.idle_tokens = std::min(estimate.idle_tokens + 1, kIdleTokens);
  if (estimate.idle_tokens < kIdleTokens) return;
  // From here on its rates are hopes, and a proven draft model could borrow against them.
  if (estimate.standing == Standing::kProven) {
    estimate.standing = Standing::kPromising;
    estimate.hits = 0;
  }
  for (double& hit_rate : estimate.hit_rates) hit_rate += kIdleDrift * std::max(0.0, kHopedHitRate - hit_rate);
  for (double& seen : estimate.seen) seen += kIdleDrift * (kIdleObservations - seen);
}

void Calibrator::learn(const TokenTree& tree, int parent, Token token) {
  std::array<ChildEstimate, kMaxChildren> room;
  for (const ChildEstimate& child : weigh(tree, parent, room)) {
    const float outcome = tree[child.node].token == token ? 1 : 0;
    for (int d = 0; d < count_; ++d) {
      DrafterEstimate& estimate = drafters_[d];
      // The regressions describe a useful drafter, so a useless spell must not teach them.
      if (child.own[d] == 0 || estimate.trust < kTrustToLearn) continue;
      const float error = outcome - logistic(dot(estimate.own, child.features[d]) + estimate.recent_bias);
      descend(estimate.own, kOwnRates, child.features[d], error);
      if (child.features[d][2] == 0)
        estimate.recent_bias = kRecentBiasMemory * estimate.recent_bias + kRecentBiasRate * error;
      if (child.contested && d == child.leader) {
        descend(estimate.joint, kJointRates, child.joint_features, outcome - child.chance);
      }
    }
  }
  const int right = tree.child(parent, token);
  for (int d = 0; d < count_; ++d) {
    DrafterEstimate& estimate = drafters_[d];
    const int favourite = tree.favourite(parent, d);
    if (!estimate.runs_model || favourite == TokenTree::kNone) continue;
    estimate.idle_tokens = 0;
    double& hit_rate = estimate.hit_rates[parent == TokenTree::kRoot ? 0 : 1];
    update_trust(estimate, hit_rate, right != TokenTree::kNone && tree[right].votes[d] > 0);
    if (estimate.trust < kTrustToLearn) continue;
    // A plain average at first, with the prior worth a few observations; then a running one.
    double& seen = estimate.seen[parent == TokenTree::kRoot ? 0 : 1];
    seen = std::min(seen + 1, kHitRateMemory);
    hit_rate = std::clamp(hit_rate + ((favourite == right ? 1 : 0) - hit_rate) / seen, 0.25, 0.97);
  }
}

// `hit` is whether any of the drafter's votes was right. That tells a weak drafter from a useless one best.
void Calibrator::update_trust(DrafterEstimate& estimate, double hit_rate, bool hit) {
  // Misses come in runs even from a good drafter, so one never counts as a great surprise.
  const double expected = std::min(hit_rate + 0.1, 0.75);
  const double if_useful = estimate.trust * (hit ? expected : 1 - expected);
  const double if_useless = (1 - estimate.trust) * (hit ? kUselessHitRate : 1 - kUselessHitRate);
  estimate.trust = if_useful / (if_useful + if_useless);
  if (estimate.trust < kTrustToRefute) {
    estimate.hits = 0;
    estimate.standing = Standing::kRefuted;
  } else if (hit) {
    estimate.hits = std::min(estimate.hits + 1, kHitsToProve);
    estimate.standing = estimate.hits == kHitsToProve ? Standing::kProven : Standing::kPromising;
  }
}

}  // namespace brinco
