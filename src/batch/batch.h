#pragma once

#include <span>
#include <vector>

#include "batch/token_tree.h"
#include "brinco/token.h"

namespace brinco {

inline constexpr int kPageTokens = 32;

constexpr int ceil_div(int count, int unit) { return (count + unit - 1) / unit; }

constexpr int slot_in(std::span<const int> pages, int index) {
  return pages[index / kPageTokens] * kPageTokens + index % kPageTokens;
}

// The input of an encoder. Its keys and values have pages of their own, and every row of the sequence attends to all.
struct Source {
  std::span<const Token> tokens;
  std::span<const int> pages;

  int size() const { return static_cast<int>(tokens.size()); }
};

// What a pass does with one sequence's recurrent state. In each recurrent layer, in this order:
//
// 1. The state absorbs the `accepted` rows of the log.
// 2. It absorbs the segment's first `known_rows` rows, one at a time.
// 3. The other rows are guesses. Each goes on from that state through its ancestors, and writes its row of the log.
//    Guesses do not change the state. An ancestor that ran in an earlier pass of the round is only in the log.
//
// The guesses' rows of the log differ from all the `accepted` ones, which other segments may be reading too.
struct StateStep {
  struct Guess {
    int parent;  // the number of an earlier guess, or -1 to follow the state
    int log_row;
  };

  int slot = -1;
  bool empty = false;             // the state counts as zeros, whatever the slot holds; then `accepted` is empty
  std::span<const int> accepted;  // in the order of their positions
  int known_rows = 0;
  int first_guess = 0;             // the number of the guess in the row after those; the next rows count up from it
  std::span<const Guess> guesses;  // all of this round so far, by number, to the segment's last
};

// The rows of one pass: the known tokens and the guesses of several sequences, laid end to end. KvCache fills it.
//
// A sequence's keys and values are numbered by *index*; index i lies in slot i % kPageTokens of its page number
// i / kPageTokens. For known tokens the index equals the position. Guesses follow in the order they were added, so a
// guess's index may be above its position.
struct Batch {
  struct Row {
    int index;      // where the row's own key and value go
    int direct;     // for positions below this, the row reads the index that equals the position
    int first_hop;  // for later positions, its own included, it reads the indices listed in `hops` from here on
    int segment;
    int first = 0;  // it attends to no position before this; only a trained head's rows set it
  };

  // The consecutive rows of one sequence.
  struct Segment {
    int first_row;
    int rows;
    std::span<const int> pages;
    Source source;  // empty for a model with no encoder

    // Takes the place of `pages` in a store of windows. Entries that no row's window reaches are not valid.
    std::span<const int> window_pages{};

    StateStep state{};  // for a model with recurrent layers

    std::span<const int> pages_for(bool windowed) const { return windowed ? window_pages : pages; }
  };

  std::vector<Token> tokens;
  std::vector<int> positions;
  std::vector<Row> rows;
  std::vector<int> hops;
  std::vector<Segment> segments;
  std::vector<int> outputs;  // the rows that need logits, ascending

  int size() const { return static_cast<int>(rows.size()); }

  // The index that `row` reads for a position at or below its own.
  int index_of(int row, int position) const {
    return position < rows[row].direct ? position : hops[rows[row].first_hop + position - rows[row].direct];
  }

  // The slot in the whole store that holds `index` of the row's sequence.
  int slot_of(int row, int index, bool windowed = false) const {
    return slot_in(segments[rows[row].segment].pages_for(windowed), index);
  }

  // Drops the rows that need no logits. The others attend to what they did before. A segment may be left empty.
  void keep_outputs() {
    for (Segment& segment : segments) segment.first_row = segment.rows = 0;
    int kept = 0;
    for (int& output : outputs) {
      tokens[kept] = tokens[output];
      positions[kept] = positions[output];
      rows[kept] = rows[output];
      Segment& segment = segments[rows[kept].segment];
      if (segment.rows++ == 0) segment.first_row = kept;
      output = kept++;
    }
    tokens.resize(kept);
    positions.resize(kept);
    rows.resize(kept);
  }

  // Makes room for any pass of up to `most_rows`, so that filling it allocates nothing.
  void reserve(std::size_t most_rows) {
    tokens.reserve(most_rows);
    positions.reserve(most_rows);
    rows.reserve(most_rows);
    hops.reserve(most_rows * kMaxGuesses);
    segments.reserve(most_rows);
    outputs.reserve(most_rows);
  }

  // Makes this a batch for the encoder: `count` tokens of `source`, from `first` on.
  void assign(const Source& source, int first, int count) {
    clear();
    segments.push_back({0, count, source.pages, source});
    for (int position = first; position < first + count; ++position) {
      tokens.push_back(source.tokens[position]);
      positions.push_back(position);
      rows.push_back({.index = position, .direct = position + 1});
    }
  }

  void clear() {
    tokens.clear();
    positions.clear();
    rows.clear();
    hops.clear();
    segments.clear();
    outputs.clear();
  }
};

}  // namespace brinco
