#include "draft/continuations.h"

#include <algorithm>

#include "base/math.h"

namespace brinco {
namespace {

constexpr std::size_t kCapacity = 4096;

// Given to another drafter's guess that the draft did not think of.
constexpr double kUnforeseen = 1e-12;

// Anything less is as good as nothing, and its logarithm is safe.
constexpr double kLeast = 1e-200;

// With no more than this share open, a node's children are known without a step of the draft.
constexpr double kMaxOpenShare = 0.2;

}  // namespace

Continuations::Continuations() {
  nodes_.reserve(kCapacity);
  reset();
}

void Continuations::reset() { nodes_.assign(1, {.total = 1, .open = 1}); }

int Continuations::child(int parent, Token token) const {
  int node = nodes_[parent].first_child;
  while (node != kNone && nodes_[node].token != token) node = nodes_[node].next_sibling;
  return node;
}

int Continuations::add(int parent, Token token) {
  if (const int known = child(parent, token); known != kNone || nodes_.size() == kCapacity) return known;
  nodes_.push_back({.token = token, .parent = parent, .next_sibling = nodes_[parent].first_child});
  return nodes_[parent].first_child = static_cast<int>(nodes_.size()) - 1;
}

int Continuations::reach(std::span<const Token> path) {
  int node = kRoot;
  for (std::size_t i = 0; i < path.size() && node != kNone; ++i) node = add(node, path[i]);
  return node;
}

double Continuations::expand(int node) {
  nodes_[node].expanded = true;
  return nodes_[node].open > kLeast ? nodes_[node].open : kUnforeseen;
}

void Continuations::distribute(int node, int replaced, std::span<const Token> tokens, double amount) {
  for (; replaced > 0; --replaced) {
    nodes_[node].total -= amount;
    node = nodes_[node].parent;
    nodes_[node].changed = true;
  }
  for (const Token token : tokens) {
    nodes_[node].changed = true;
    node = add(node, token);
    if (node == kNone) return;
    nodes_[node].total += amount;
  }
  nodes_[node].open += amount;
}

std::span<Candidate> Continuations::take_changed_children(int node, std::span<Candidate> room) {
  Node& parent = nodes_[node];
  if (!parent.changed || (!parent.expanded && parent.open > kMaxOpenShare * parent.total)) return {};
  parent.changed = false;
  double most = 0;
  for (int at = parent.first_child; at != kNone; at = nodes_[at].next_sibling) most = std::max(most, nodes_[at].total);
  std::size_t count = 0;
  for (int at = parent.first_child; at != kNone && count < room.size(); at = nodes_[at].next_sibling) {
    if (nodes_[at].total > kLeast)
      room[count++] = {nodes_[at].token, static_cast<float>(log_f64(nodes_[at].total / most))};
  }
  return room.first(count);
}

}  // namespace brinco
