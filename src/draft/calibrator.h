#pragma once

#include <array>
#include <span>

#include "batch/token_tree.h"

namespace brinco {

// Turns drafters' votes into chances of acceptance, and learns from what the target then writes.
//
// It learns three things:
//   - for each drafter, a small logistic regression that calibrates its confidence;
//   - a second one, which weighs what the other drafters say of the same node;
//   - for a draft model, its acceptance rate, and `trust`: the chance that it is useful at all on the text at hand.
// A draft model is judged only when it runs. So while it does not, both of its figures drift upwards, until the
// controller tries it again.
class Calibrator {
 public:
  enum class Standing { kRefuted, kUntried, kPromising, kProven };

  // A drafter without a model is always asked, so its regression keeps up by itself. A `copy` of the target starts out
  // proven.
  void add_drafter(bool runs_model, bool copy);

  // Sets every node's chance.
  void score(TokenTree& tree) const;

  // Every vote along the emitted path counts, whether or not the target checked that node.
  void observe(const TokenTree& tree, std::span<const Token> emitted);

  // How often a draft model's favourite is expected to be right, at the root or below it.
  double hit_rate(int drafter, bool at_root) const {
    return drafters_[drafter].trust * drafters_[drafter].hit_rates[at_root ? 0 : 1];
  }

  // The same below a guess of its own that proves right, which shows that it is useful.
  double hit_rate_after_hit(int drafter) const { return drafters_[drafter].hit_rates[1]; }

  // A new request may not suit a draft model as the last did.
  void expect_new_text(int drafter);

  Standing standing(int drafter) const { return drafters_[drafter].standing; }

 private:
  template <int kSize>
  using Vector = std::array<float, kSize>;

  struct DrafterEstimate {
    bool runs_model = false;
    Vector<4> own{-0.45F, 1.05F, -0.15F, 0.4F};  // on 1, the confidence's logit, not being the favourite, and depth
    Vector<3> joint{0.2F, 2.2F, -2.2F};          // on 1, the others' support, and their best rival
    float recent_bias = 0;                       // added to the first regression; it follows the last few errors
    double trust = 1;
    // While useful: at the root, which mostly follows a surprise, and below it, which follows a good guess.
    std::array<double, 2> hit_rates{0.75, 0.8};
    std::array<double, 2> seen{10, 10};  // how many observations each is worth
    int idle_tokens = 0;                 // since it was last judged
    int hits = 0;                        // since it was last refuted
    Standing standing = Standing::kUntried;
  };

  // What is known of one child before the drafters are weighed against each other.
  struct ChildEstimate {
    int node;
    std::array<Vector<4>, kMaxDrafters> features;
    Vector<kMaxDrafters> own;  // 0 without a vote
    int leader;                // the drafter that is surest
    bool contested;            // whether another drafter has a view of this parent
    Vector<3> joint_features;
    float chance;
  };
  static constexpr int kMaxChildren = 16;  // any more get no chance

  std::span<ChildEstimate> weigh(const TokenTree& tree, int parent,
                                 std::array<ChildEstimate, kMaxChildren>& room) const;
  void learn(const TokenTree& tree, int parent, Token token);
  static void drift(DrafterEstimate& estimate);
  static void update_trust(DrafterEstimate& estimate, double hit_rate, bool hit);

  std::array<DrafterEstimate, kMaxDrafters> drafters_;
  int count_ = 0;
};

}  // namespace brinco
