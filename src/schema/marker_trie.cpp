#include "schema/marker_trie.h"

namespace brinco::schema {

MarkerTrie::MarkerTrie(const std::vector<std::string>& markers) : nodes_(1) {
  for (int index = 0; index < std::ssize(markers); ++index) {
    int node = 0;
    for (const char byte : markers[index]) {
      const auto unused = static_cast<int>(nodes_.size());
      node = nodes_[node].children.try_emplace(static_cast<unsigned char>(byte), unused).first->second;
      if (node == unused) nodes_.emplace_back();
    }
    if (node != 0 && nodes_[node].found == kNone) nodes_[node].found = index;
  }
  // Breadth first, because a node's link needs those of the shallower nodes.
  std::vector<int> queue{0};
  for (std::size_t at = 0; at < queue.size(); ++at) {
    const int parent = queue[at];
    for (const auto& [byte, child] : nodes_[parent].children) {
      Node& node = nodes_[child];
      node.longest_suffix = parent == 0 ? 0 : search(nodes_[parent].longest_suffix, byte);
      if (node.found == kNone) node.found = nodes_[node.longest_suffix].found;
      queue.push_back(child);
    }
  }
}

int MarkerTrie::extend(int node, unsigned char byte) const {
  const auto child = nodes_[node].children.find(byte);
  return child == nodes_[node].children.end() ? kNone : child->second;
}

int MarkerTrie::search(int node, unsigned char byte) const {
  while (node != 0 && extend(node, byte) == kNone) node = nodes_[node].longest_suffix;
  const int next = extend(node, byte);
  return next == kNone ? 0 : next;
}

}  // namespace brinco::schema
