#pragma once

#include <span>
#include <vector>

#include "base/top_k.h"

namespace brinco {

// How a draft's probability is spread over the texts that may come next, as a tree of the target's tokens.
//
// Probability that ends at a node is open: the draft has not said what follows. Expanding the node hands it on, usually
// to children. But more text can join with the node's own token, and then it moves to another branch. Nothing allocates
// after construction.
class Continuations {
 public:
  static constexpr int kRoot = 0;
  static constexpr int kNone = -1;

  Continuations();

  void reset();

  int child(int parent, Token token) const;

  // The node at the end of `path`, which is added if it is new. kNone if there is no room.
  int reach(std::span<const Token> path);

  // Takes the node's open probability, for distribute() to place. Never 0, so that any guess can be followed.
  double expand(int node);

  // Places probability from `node` at the end of `tokens`, which replace the last `replaced` tokens of its path.
  void distribute(int node, int replaced, std::span<const Token> tokens, double amount);

  // The node's children, each with the log of its probability over the likeliest's. Empty if they have not changed
  // since the last call, or while much of the node's probability is still open.
  std::span<Candidate> take_changed_children(int node, std::span<Candidate> room);

 private:
  struct Node {
    Token token = 0;
    int parent = kNone;
    int first_child = kNone;
    int next_sibling = kNone;
    double total = 0;  // of all texts that go through it
    double open = 0;
    bool expanded = false;
    bool changed = false;
  };

  int add(int parent, Token token);

  std::vector<Node> nodes_;
};

}  // namespace brinco
