#include "schema/duplicate_filter.h"

#include <bit>
#include <charconv>
#include <utility>

#include "base/hash.h"
#include "schema/escapes.h"

namespace brinco::schema {
namespace {

constexpr std::size_t kBuckets = 1 << 14;
constexpr std::size_t kReservedEntries = 1 << 17;
constexpr std::size_t kReservedContainers = 1 << 14;

// Past this many entries only whole items are remembered. Duplicates are still refused, but at their last byte.
constexpr std::size_t kMaxPrefixEntries = kReservedEntries / 2;

// The positions that one search ahead may visit. It is enough to find the last unused value of an enum of hundreds.
constexpr int kMaxVisits = 2048;

// Seeds that keep the hashes of different things apart.
enum HashSeed : std::uint8_t { kStringSeed = 1, kNumberSeed, kWordSeed, kArraySeed, kObjectSeed, kWholeItemSeed };

std::uint64_t combine(std::uint64_t first, std::uint64_t second) { return mix(mix(first, 0), second); }

bool is_literal_byte(unsigned char byte) {
  return std::string_view(" \n\t,:\"[]{}").find(static_cast<char>(byte)) == std::string_view::npos;
}

// Numbers that round to the same double count as equal, as they do for most validators.
std::uint64_t hash_of_literal(std::string_view text) {
  double number = 0;
  if (std::from_chars(text.data(), text.data() + text.size(), number).ec != std::errc())
    return combine(kWordSeed, text[0]);
  return combine(kNumberSeed, number == 0 ? 0 : std::bit_cast<std::uint64_t>(number));
}

// Strings are hashed as UTF-16, so that a character and its escape agree.
std::uint64_t hash_with_character(std::uint64_t hash, char32_t character) {
  constexpr char32_t kFirstPaired = 0x10000;
  if (character < kFirstPaired) return mix(hash, character);
  const char32_t offset = character - kFirstPaired;
  return mix(mix(hash, kFirstSurrogate + (offset >> 10)), kFirstLowSurrogate + (offset & 0x3FF));
}

// Whether the next value in the container must differ from earlier ones.
bool wants_distinct(const DuplicateFilter::Container& container) {
  return container.is_object ? container.key == 0 : container.unique_items;
}

class FilteredSink final : public JsonSink {
 public:
  FilteredSink(DuplicateFilter& filter, const Matcher& matcher, DuplicateFilter::Cursor& cursor, State state)
      : filter_(filter), matcher_(matcher), cursor_(cursor), state_(state) {}

  bool put(std::string_view json) override {
    state_ = filter_.step(cursor_, state_, json);
    return state_ != kDead;
  }
  bool takes(std::string_view json) override {
    DuplicateFilter::Cursor copy = cursor_;
    return filter_.step(copy, state_, json) != kDead;
  }
  Position position() const override { return matcher_.position(state_); }

 private:
  DuplicateFilter& filter_;
  const Matcher& matcher_;
  DuplicateFilter::Cursor& cursor_;
  State state_;
};

}  // namespace

DuplicateFilter::DuplicateFilter(Matcher& matcher) : matcher_(matcher) {
  if (!matcher.grammar().has_unique_items) return;
  buckets_.assign(kBuckets, -1);
  entries_.reserve(kReservedEntries);
  containers_.reserve(kReservedContainers);
}

State DuplicateFilter::step(Cursor& cursor, State state, std::string_view bytes) {
  if (!needed()) return matcher_.step(state, bytes);
  const auto in_notation = [&] { return matcher_.position(state).phase == Phase::kNotation; };
  for (std::size_t at = 0; at < bytes.size() && state != kDead; ++at) {
    const auto byte = static_cast<unsigned char>(bytes[at]);
    state = in_notation() ? step_notation(cursor, state, byte) : step_byte(cursor, state, byte);
  }
  int visits_left = kMaxVisits;
  return state != kDead && (in_notation() || can_differ(cursor, state, visits_left)) ? state : kDead;
}

// The filter reads the JSON that the byte stands for.
State DuplicateFilter::step_notation(Cursor& cursor, State state, unsigned char byte) {
  const State after = matcher_.step(state, byte);
  FilteredSink json(*this, matcher_, cursor, matcher_.position(state).parent);
  return after != kDead && matcher_.translate(state, byte, json) ? after : kDead;
}

bool DuplicateFilter::is_distinct(const Cursor& cursor) {
  rewind(cursor);
  return !is_earlier_prefix(cursor);
}

bool DuplicateFilter::makes_distinct(Cursor cursor, State state, unsigned char byte) {
  return step_byte(cursor, state, byte) != kDead && cursor.in_string && !cursor.in_escape && !is_earlier_prefix(cursor);
}

State DuplicateFilter::step_byte(Cursor& cursor, State state, unsigned char byte) {
  const State after = matcher_.step(state, byte);
  if (after == kDead) return kDead;
  rewind(cursor);
  const State in_value = matcher_.value_state(after);
  if (in_value == kDead) {
    cursor = {.opened = cursor.opened};  // what began like an array may have been a trigger
  } else if (cursor.in_unique_array()) {
    if (!read_byte(cursor, in_value, byte)) return kDead;
    remember_prefixes(cursor);
  } else if (byte == '[' && matcher_.starts_unique_array(in_value)) {
    open_container(cursor, in_value, false);
  }
  cursor.entries = entries_.size();
  cursor.containers = containers_.size();
  return after;
}

// The matcher has accepted the byte, so the syntax is valid. Returns false if the byte completes a duplicate.
bool DuplicateFilter::read_byte(Cursor& cursor, State after, unsigned char byte) {
  if (cursor.in_string) return read_string_byte(cursor, byte);
  if (is_literal_byte(byte)) {
    cursor.innermost.after_comma = false;
    cursor.literal.at(cursor.literal_size++) = static_cast<char>(byte);
    cursor.scalar = hash_of_literal({cursor.literal.data(), cursor.literal_size});
    return true;
  }
  if (std::exchange(cursor.literal_size, 0) > 0) {
    if (!finish_value(cursor, cursor.scalar)) return false;
    remember_prefixes(cursor);  // a later item can stop here, with white space
  }
  if (byte == ']' || byte == '}') return close_container(cursor);
  if (byte == ',') cursor.innermost.after_comma = true;
  if (byte == '"' || byte == '[' || byte == '{') cursor.innermost.after_comma = false;
  if (byte == '[' || byte == '{') open_container(cursor, after, byte == '{');
  if (byte == '"') {
    cursor.in_string = true;
    cursor.scalar = combine(kStringSeed, 0);
  }
  return true;
}

bool DuplicateFilter::read_string_byte(Cursor& cursor, unsigned char byte) {
  if (cursor.missing > 0) {
    --cursor.missing;
    cursor.character =
        cursor.in_escape ? cursor.character << 4 | hex_value(byte) : cursor.character << 6 | (byte & 0x3F);
  } else if (cursor.in_escape) {
    cursor.missing = byte == 'u' ? 4 : 0;
    cursor.character = byte == 'u' ? 0 : kEscaped[kEscapes.find(static_cast<char>(byte))];
  } else if (byte == '\\') {
    cursor.in_escape = true;
    return true;
  } else if (byte == '"') {
    cursor.in_string = false;
    return finish_value(cursor, cursor.scalar);
  } else {
    const int size = std::countl_one(byte);
    cursor.missing = size == 0 ? 0 : size - 1;
    cursor.character = byte & (0x7F >> size);
  }
  if (cursor.missing > 0) return true;
  cursor.in_escape = false;
  cursor.scalar = hash_with_character(cursor.scalar, cursor.character);
  return true;
}

void DuplicateFilter::open_container(Cursor& cursor, State after, bool is_object) {
  const int parent = cursor.in_unique_array() ? static_cast<int>(containers_.size()) : -1;
  if (parent >= 0) containers_.push_back(cursor.innermost);
  cursor.innermost = {.id = ++cursor.opened,
                      .contents = combine(is_object ? kObjectSeed : kArraySeed, 0),
                      .parent = parent,
                      .is_object = is_object,
                      .unique_items = matcher_.starts_unique_array(after)};
}

bool DuplicateFilter::close_container(Cursor& cursor) {
  const Container closed = cursor.innermost;
  cursor.innermost = closed.parent < 0 ? Container{} : containers_[closed.parent];
  return closed.parent < 0 || finish_value(cursor, closed.contents);
}

// Adds an item, a key or a member's value to the innermost container.
bool DuplicateFilter::finish_value(Cursor& cursor, std::uint64_t value) {
  Container& container = cursor.innermost;
  cursor.scalar = 0;
  if (wants_distinct(container) && !insert(combine(container.id, combine(kWholeItemSeed, value)), container.count++)) {
    return false;
  }
  if (!container.is_object) {
    container.contents = combine(container.contents, value);
  } else if (container.key == 0) {
    container.key = value;
  } else {
    container.contents += combine(std::exchange(container.key, 0), value);  // a sum, so that order does not matter
  }
  return true;
}

// Visits each container whose unfinished item or key must be distinct, with a hash of that item so far.
template <typename Visit>
void DuplicateFilter::for_each_prefix(const Cursor& cursor, const Visit& visit) const {
  std::uint64_t prefix = cursor.scalar;
  for (const Container* container = &cursor.innermost; container->id != 0;
       container = &containers_[container->parent]) {
    if (prefix != 0 && wants_distinct(*container)) visit(*container, combine(container->id, prefix));
    if (container->parent < 0) break;
    prefix = combine(container->contents + container->key, prefix);
  }
}

void DuplicateFilter::remember_prefixes(const Cursor& cursor) {
  if (entries_.size() >= kMaxPrefixEntries) return;
  for_each_prefix(cursor, [&](const Container& container, std::uint64_t prefix) { insert(prefix, container.count); });
}

bool DuplicateFilter::is_earlier_prefix(const Cursor& cursor) const {
  bool found = cursor.innermost.after_comma && wants_distinct(cursor.innermost);
  for_each_prefix(cursor, [&](const Container& container, std::uint64_t prefix) {
    const Entry* entry = find(prefix);
    found = found || (entry != nullptr && entry->item < container.count);
  });
  return found;
}

// A depth-first search for a continuation that no earlier item has. If it succeeds within the limit, it also does from
// every position along that continuation, so the limit creates no dead end within an item.
bool DuplicateFilter::can_differ(const Cursor& cursor, State state, int& visits_left) {
  if (!is_earlier_prefix(cursor)) return true;
  const unsigned char first = cursor.in_string ? ' ' : '!';  // white space between values changes nothing
  const int last = cursor.in_string ? 0xFF : '}';
  for (int byte = first; byte <= last && visits_left > 0; ++byte) {
    if (matcher_.step(state, static_cast<unsigned char>(byte)) == kDead) continue;
    --visits_left;
    Cursor next = cursor;
    const State after = step_byte(next, state, static_cast<unsigned char>(byte));
    if (after != kDead && can_differ(next, after, visits_left)) return true;
  }
  return false;
}

const DuplicateFilter::Entry* DuplicateFilter::find(std::uint64_t hash) const {
  for (int at = buckets_[hash % kBuckets]; at >= 0; at = entries_[at].next) {
    if (entries_[at].hash == hash) return &entries_[at];
  }
  return nullptr;
}

// Returns false if the hash is already there.
bool DuplicateFilter::insert(std::uint64_t hash, int item) {
  if (find(hash) != nullptr) return false;
  const auto index = static_cast<int>(entries_.size());
  entries_.push_back({hash, std::exchange(buckets_[hash % kBuckets], index), item});
  return true;
}

// Forgets what was read after the cursor.
void DuplicateFilter::rewind(const Cursor& cursor) {
  for (; entries_.size() > cursor.entries; entries_.pop_back()) {
    buckets_[entries_.back().hash % kBuckets] = entries_.back().next;
  }
  containers_.resize(cursor.containers);
}

}  // namespace brinco::schema
