#pragma once

#include <array>
#include <span>

#include "batch/token_tree.h"

namespace brinco {

// Turns drafters' votes into chances of acceptance, and learns from what the target then writes.
//
// Three things are learned. A small logistic regression for each drafter calibrates its confidence. A second one weighs
// what the other drafters say of the same node. And for a drafter that costs time, `trust` is the chance that it is
// useful at all just now: it falls within a few misses, and drifts back up while the drafter is not asked, which is
// what makes the controller try it again.
class Calibrator {
 public:
  enum class Standing { kRefuted, kUntried, kPromising, kProven };

  // Only costly drafters can be doubted; the others are always asked, so their regression keeps up by itself. A
  // `copy` of the target starts out proven.
  void add_drafter(bool costly, bool copy);

  // Sets every node's chance.
  void score(TokenTree& tree) const;

  // Every vote along the emitted path counts, whether or not the target checked that node.
  void observe(const TokenTree& tree, std::span<const Token> emitted);

  // How often a drafter's favourite after `node` is expected to be right.
  double hit_rate(int drafter, int node) const {
    return drafters_[drafter].trust * drafters_[drafter].hit_rates[node == TokenTree::kRoot ? 0 : 1];
  }

  // New text may not suit a drafter as the last did.
  void doubt(int drafter);

  Standing standing(int drafter) const { return drafters_[drafter].standing; }

 private:
  template <int kSize>
  using Vector = std::array<float, kSize>;

  struct Belief {
    bool costly = false;
    Vector<4> own{-0.45F, 1.05F, -0.15F, 0.4F};  // on 1, the confidence's logit, not being the favourite, and depth
    Vector<3> joint{0.2F, 2.2F, -2.2F};          // on 1, the others' support, and their best rival
    float mood = 0;  // added to the first regression; it follows the passage at hand, and fades
    double trust = 1;
    // While useful: at the root, which mostly follows a surprise, and below it, which follows a good guess.
    std::array<double, 2> hit_rates{0.65, 0.75};
    std::array<double, 2> seen{16, 16};  // the weight behind each
    int hits = 0;
    Standing standing = Standing::kUntried;
  };

  // What is known of one child before the drafters are weighed against each other.
  struct Opinion {
    int node;
    std::array<Vector<4>, kMaxDrafters> features;
    Vector<kMaxDrafters> own;  // 0 without a vote
    int leader;                // the drafter that is surest
    bool contested;            // whether another drafter has a view of this parent
    Vector<3> joint_features;
    float chance;
  };
  static constexpr int kMaxChildren = 16;  // any more get no chance

  std::span<Opinion> weigh(const TokenTree& tree, int parent, std::array<Opinion, kMaxChildren>& room) const;
  void learn(const TokenTree& tree, int parent, Token token);
  static void update_trust(Belief& belief, double hit_rate, bool hit);

  std::array<Belief, kMaxDrafters> drafters_;
  int count_ = 0;
};

}  // namespace brinco
