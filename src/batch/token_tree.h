#pragma once

#include <array>
#include <bitset>
#include <span>
#include <vector>

#include "brinco/token.h"

namespace brinco {

// Model, lookup and schema, four of a user's, and room for more kinds.
inline constexpr int kMaxDrafters = 12;
using DrafterSet = std::bitset<kMaxDrafters>;

// The most guesses that one sequence brings to a pass, and so the greatest depth.
inline constexpr int kMaxGuesses = 63;

// The guesses for one sequence, from all drafters. Node 0 stands for the last known token. A parent's number is below
// its children's. Nothing here allocates after construction.
class TokenTree {
 public:
  static constexpr int kRoot = 0;
  static constexpr int kNone = -1;
  static constexpr int kCapacity = 256;

  struct Node {
    Token token = 0;
    int parent = kNone;
    int depth = 0;
    int first_child = kNone;
    int next_sibling = kNone;
    std::array<float, kMaxDrafters> votes{};  // each drafter's own confidence given the parent; 0 if it did not vote
    DrafterSet asked;                         // the drafters that have said what follows this node
    float chance = 1;                         // estimated chance that the reply goes through this node
    bool kept = false;                        // whether the target will verify it
    bool predicted = false;                   // whether the request's prediction holds it

    bool was_asked(int drafter) const { return asked[drafter]; }
  };

  TokenTree();

  void reset();

  // Votes for `token` after `parent`, merging with an equal sibling. Returns the node, or kNone if there is no room.
  int vote(int parent, Token token, int drafter, float confidence);

  void mark_asked(int node, int drafter) { nodes_[node].asked[drafter] = true; }

  int child(int parent, Token token) const;

  // The child that `drafter` is surest of, or kNone.
  int favourite(int parent, int drafter) const;

  // The tokens from below the root down to `node`. Valid until the next call.
  std::span<const Token> path(int node);

  // The kept nodes, parents first and the likeliest chain at the front, which spares moving its keys when it is
  // accepted. A node is left out if its parent is. Valid until the next call.
  std::span<const int> kept_in_order();

  int size() const { return static_cast<int>(nodes_.size()); }
  Node& operator[](int node) { return nodes_[node]; }
  const Node& operator[](int node) const { return nodes_[node]; }

 private:
  std::vector<Node> nodes_;
  std::vector<Token> path_;
  std::vector<int> order_;
  std::vector<int> stack_;
};

}  // namespace brinco
