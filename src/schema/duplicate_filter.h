// Enforces uniqueItems. That needs a memory of earlier items, which would make every state of the Matcher a new one
// and defeat its caches. So the matcher ignores the keyword, and this filter runs beside it.
//
// Values are compared by hash, so that spelling, white space and the order of keys do not matter. The filter also
// remembers every prefix of every item. While the current item is such a prefix, the filter searches ahead for a way
// to make it differ, and refuses the text if there is none. The keys of an object within an item are kept distinct in
// the same way, because parsers disagree on the value of an object with a repeated key.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>
#include <vector>

#include "schema/matcher.h"

namespace brinco::schema {

// It does not allocate until an array has tens of thousands of items.
class DuplicateFilter {
 public:
  // An open array or object, within or at the outermost array with unique items.
  struct Container {
    std::uint64_t id = 0;        // 0 if there is no such array
    std::uint64_t contents = 0;  // a hash of the finished items or members
    std::uint64_t key = 0;       // a hash of the current member's key, or 0 before that is finished
    int parent = -1;             // an index into containers_
    int count = 0;               // of the finished items or keys
    bool is_object = false;
    bool unique_items = false;
    bool after_comma = false;
  };

  // A position in the text. Stepping from a cursor invalidates those that were made after it.
  struct Cursor {
    bool in_unique_array() const { return innermost.id != 0; }

    Container innermost{};
    std::uint64_t opened = 0;  // containers so far
    std::size_t entries = 0;   // the sizes of entries_ and containers_
    std::size_t containers = 0;

    // The unfinished string, number or word.
    std::uint64_t scalar = 0;  // its hash so far, or 0 if there is none
    bool in_string = false;
    bool in_escape = false;
    int missing = 0;  // digits of a \u escape, or bytes of a character
    char32_t character = 0;
    std::array<char, 48> literal{};  // long enough for any number that the matcher accepts
    std::size_t literal_size = 0;
  };

  explicit DuplicateFilter(Matcher& matcher);

  // False if the grammar has no uniqueItems. The filter then passes everything.
  bool needed() const { return !buckets_.empty(); }

  // Like Matcher::step, but also returns kDead if the bytes repeat an item or leave no way to avoid that.
  State step(Cursor& cursor, State state, std::string_view bytes);

  // Whether the unfinished item already differs from all earlier ones.
  bool is_distinct(const Cursor& cursor);

  // Inside a string: whether this ASCII byte keeps the string open and makes it differ from all earlier items, so
  // that no text can be refused before the string ends.
  bool makes_distinct(Cursor cursor, State state, unsigned char byte);

 private:
  struct Entry {
    std::uint64_t hash;
    int next;  // in the same bucket
    int item;  // the first item or key that had this hash
  };

  State step_notation(Cursor& cursor, State state, unsigned char byte);
  State step_byte(Cursor& cursor, State state, unsigned char byte);
  bool read_byte(Cursor& cursor, State after, unsigned char byte);
  bool read_string_byte(Cursor& cursor, unsigned char byte);
  void open_container(Cursor& cursor, State after, bool is_object);
  bool close_container(Cursor& cursor);
  bool finish_value(Cursor& cursor, std::uint64_t value);

  template <typename Visit>
  void for_each_prefix(const Cursor& cursor, const Visit& visit) const;
  void remember_prefixes(const Cursor& cursor);
  bool is_earlier_prefix(const Cursor& cursor) const;
  bool can_differ(const Cursor& cursor, State state, int& visits_left);

  const Entry* find(std::uint64_t hash) const;
  bool insert(std::uint64_t hash, int item);
  void rewind(const Cursor& cursor);

  Matcher& matcher_;
  std::vector<Entry> entries_;  // a hash table from which the latest entries can be removed
  std::vector<int> buckets_;
  std::vector<Container> containers_;  // as each was when a container opened inside it
};

}  // namespace brinco::schema
