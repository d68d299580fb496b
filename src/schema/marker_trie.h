// Recognises a set of markers, one byte at a time: a trie with Aho-Corasick failure links.
#pragma once

#include <map>
#include <string>
#include <vector>

namespace brinco::schema {

// Node 0 is the root, at which no part of a marker has been seen.
class MarkerTrie {
 public:
  static constexpr int kNone = -1;

  MarkerTrie() : nodes_(1) {}
  explicit MarkerTrie(const std::vector<std::string>& markers);

  bool empty() const { return nodes_.size() == 1; }

  // The next node for a marker that must start at the beginning of the text, or kNone.
  int extend(int node, unsigned char byte) const;

  // The next node for a marker that may start anywhere in the text.
  int search(int node, unsigned char byte) const;

  // The index of the longest marker that ends at this node, or kNone.
  int found(int node) const { return nodes_[node].found; }

 private:
  struct Node {
    std::map<unsigned char, int> children;
    int longest_suffix = 0;  // the node of the longest proper suffix that is also in the trie
    int found = kNone;
  };

  std::vector<Node> nodes_;
};

}  // namespace brinco::schema
