#include "batch/token_tree.h"

#include <algorithm>

namespace brinco {

TokenTree::TokenTree() {
  nodes_.reserve(kCapacity);
  path_.reserve(kMaxGuesses);
  order_.reserve(kCapacity);
  stack_.reserve(kCapacity);
  reset();
}

void TokenTree::reset() { nodes_.assign(1, Node{}); }

int TokenTree::vote(int parent, Token token, int drafter, float confidence) {
  int node = child(parent, token);
  if (node == kNone) {
    if (size() == kCapacity || nodes_[parent].depth == kMaxGuesses) return kNone;
    node = size();
    nodes_.push_back({.token = token,
                      .parent = parent,
                      .depth = nodes_[parent].depth + 1,
                      .next_sibling = nodes_[parent].first_child});
    nodes_[parent].first_child = node;
  }
  // Written so that NaN from a faulty drafter becomes the lower bound.
  nodes_[node].votes[drafter] = confidence > 1e-4F ? std::min(confidence, 0.9999F) : 1e-4F;
  mark_asked(parent, drafter);
  return node;
}

int TokenTree::child(int parent, Token token) const {
  int node = nodes_[parent].first_child;
  while (node != kNone && nodes_[node].token != token) node = nodes_[node].next_sibling;
  return node;
}

int TokenTree::favourite(int parent, int drafter) const {
  int best = kNone;
  float most = 0;
  for (int node = nodes_[parent].first_child; node != kNone; node = nodes_[node].next_sibling) {
    const float confidence = nodes_[node].votes[drafter];
    if (confidence > 0 && confidence >= most) best = node, most = confidence;
  }
  return best;
}

std::span<const Token> TokenTree::path(int node) {
  path_.resize(nodes_[node].depth);
  for (; node != kRoot; node = nodes_[node].parent) path_[nodes_[node].depth - 1] = nodes_[node].token;
  return path_;
}

std::span<const int> TokenTree::kept_in_order() {
  order_.clear();
  stack_.assign(1, kRoot);
  while (!stack_.empty()) {
    const int parent = stack_.back();
    stack_.pop_back();
    if (parent != kRoot) order_.push_back(parent);
    const auto below = static_cast<std::ptrdiff_t>(stack_.size());
    for (int node = nodes_[parent].first_child; node != kNone; node = nodes_[node].next_sibling) {
      if (nodes_[node].kept) stack_.push_back(node);
    }
    std::sort(stack_.begin() + below, stack_.end(), [&](int a, int b) { return nodes_[a].chance < nodes_[b].chance; });
  }
  return order_;
}

}  // namespace brinco
