#include "draft/calibrator.h"

#include <algorithm>
#include <cmath>

namespace brinco {
namespace {

constexpr double kFirstTrust = 0.9;
constexpr double kUselessHitRate = 0.03;

// For each token, the chance that a useful drafter turns useless, and the reverse.
constexpr double kDecline = 0.002;
constexpr double kRecovery = 0.02;

using Three = std::array<float, 3>;

// The slope's feature is several times larger than the others, so its rate is smaller.
constexpr Three kOwnRates = {0.03F, 0.006F, 0.03F};
constexpr Three kJointRates = {0.02F, 0.04F, 0.04F};

float logistic(float z) { return 1 / (1 + std::exp(-z)); }
float logit(float p) { return std::log(std::max(p, 1e-6F) / std::max(1 - p, 1e-6F)); }
float dot(const Three& a, const Three& b) { return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]; }

void descend(Three& weights, const Three& rates, const Three& features, float error) {
  for (int i = 0; i < 3; ++i) weights[i] += rates[i] * features[i] * error;
}

}  // namespace

void Calibrator::add_drafter(bool costly) {
  drafters_[count_++] = {.costly = costly, .trust = costly ? kFirstTrust : 1};
}

std::span<Calibrator::Opinion> Calibrator::weigh(const TokenTree& tree, int parent,
                                                 std::array<Opinion, kMaxChildren>& room) const {
  std::size_t count = 0;
  for (int node = tree[parent].first_child; node != TokenTree::kNone && count < room.size();
       node = tree[node].next_sibling) {
    room[count++] = {.node = node};
  }
  const std::span<Opinion> children(room.data(), count);

  int voters = 0;
  for (int d = 0; d < count_; ++d) {
    const int favourite = tree.favourite(parent, d);
    if (favourite == TokenTree::kNone) continue;
    ++voters;
    for (Opinion& child : children) {
      const float vote = tree[child.node].votes[d];
      if (vote == 0) continue;
      child.features[d] = {1, std::clamp(logit(vote), -6.0F, 6.0F), child.node == favourite ? 0.0F : 1.0F};
      child.own[d] = static_cast<float>(drafters_[d].trust) * logistic(dot(drafters_[d].own, child.features[d]));
      if (child.own[d] > child.own[child.leader]) child.leader = d;
    }
  }

  for (Opinion& child : children) {
    child.chance = child.own[child.leader];
    child.contested = voters > 1;
    if (!child.contested) continue;
    float support = 0;
    float rival = 0;
    for (const Opinion& other : children) {
      float& strongest = &other == &child ? support : rival;
      for (int d = 0; d < count_; ++d) strongest = std::max(strongest, d == child.leader ? 0 : other.own[d]);
    }
    child.joint_features = {1, support, rival};
    child.chance = logistic(logit(child.chance) + dot(drafters_[child.leader].joint, child.joint_features));
  }
  return children;
}

void Calibrator::score(TokenTree& tree) const {
  std::array<Opinion, kMaxChildren> room;
  for (int node = 1; node < tree.size(); ++node) tree[node].chance = 0;
  for (int parent = 0; parent < tree.size(); ++parent) {
    if (tree[parent].first_child == TokenTree::kNone) continue;
    const std::span<const Opinion> children = weigh(tree, parent, room);
    float total = 0;
    for (const Opinion& child : children) total += child.chance;
    // Siblings exclude each other, and a child always ranks below its parent.
    const float scale = tree[parent].chance * std::min(1.0F, 0.998F / total);
    for (const Opinion& child : children) tree[child.node].chance = child.chance * scale;
  }
}

void Calibrator::observe(const TokenTree& tree, std::span<const Token> emitted) {
  int node = TokenTree::kRoot;
  for (const Token token : emitted) {
    if (node != TokenTree::kNone) {
      learn(tree, node, token);
      node = tree.child(node, token);
    }
    for (Belief& belief : drafters_) {
      if (belief.costly) belief.trust += (1 - belief.trust) * kRecovery - belief.trust * kDecline;
    }
  }
}

void Calibrator::learn(const TokenTree& tree, int parent, Token token) {
  std::array<Opinion, kMaxChildren> room;
  for (const Opinion& child : weigh(tree, parent, room)) {
    const float outcome = tree[child.node].token == token ? 1 : 0;
    for (int d = 0; d < count_; ++d) {
      Belief& belief = drafters_[d];
      // The regressions describe a useful drafter, so a useless spell must not teach them.
      if (child.own[d] == 0 || belief.trust < 0.5) continue;
      descend(belief.own, kOwnRates, child.features[d], outcome - logistic(dot(belief.own, child.features[d])));
      if (child.contested && d == child.leader) {
        descend(belief.joint, kJointRates, child.joint_features, outcome - child.chance);
      }
    }
  }
  for (int d = 0; d < count_; ++d) {
    const int favourite = tree.favourite(parent, d);
    if (drafters_[d].costly && favourite != TokenTree::kNone)
      update_trust(drafters_[d], tree[favourite].token == token);
  }
}

void Calibrator::update_trust(Belief& belief, bool hit) {
  const double if_useful = belief.trust * (hit ? belief.hit_rate : 1 - belief.hit_rate);
  const double if_useless = (1 - belief.trust) * (hit ? kUselessHitRate : 1 - kUselessHitRate);
  belief.trust = if_useful / (if_useful + if_useless);
  if (belief.trust > 0.5)
    belief.hit_rate = std::clamp(belief.hit_rate + 0.02 * ((hit ? 1 : 0) - belief.hit_rate), 0.3, 0.95);
  belief.hits = belief.trust < 0.3 ? 0 : std::min(belief.hits + (hit ? 1 : 0), 100);
  if (belief.trust < 0.3) {
    belief.standing = Standing::kRefuted;
  } else if (belief.hits > 0) {
    belief.standing = belief.hits >= 4 ? Standing::kProven : Standing::kUntried;
  }
}

}  // namespace brinco
