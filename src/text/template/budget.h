// The limits that keep a template from hanging or exhausting the process. docs/chat-templates.md lists them.
#pragma once

#include <cstddef>

namespace brinco::jinja {

inline constexpr std::size_t kMaxSourceBytes = std::size_t{1} << 20;
inline constexpr int kMaxSyntaxDepth = 64;        // nested blocks and brackets
inline constexpr int kMaxExpressionHeight = 200;  // the height of an expression's tree
inline constexpr int kMaxRenderDepth = 1000;      // the interpreter's recursion, including macro calls
inline constexpr int kMaxValueDepth = 100;
inline constexpr std::size_t kMaxStringBytes = std::size_t{16} << 20;  // also limits the output
inline constexpr std::size_t kMaxItems = 1'000'000;
inline constexpr std::size_t kMaxRangeItems = 100'000;  // as in Jinja's sandbox
inline constexpr std::size_t kMaxLiveBytes = std::size_t{256} << 20;
inline constexpr std::size_t kMaxSteps = 20'000'000;

// Counts this thread's work and memory against the limits while it exists. Without one, nothing is counted.
class Budget {
 public:
  Budget();
  Budget(const Budget&) = delete;
  Budget& operator=(const Budget&) = delete;
  ~Budget();

 private:
  friend class Reservation;
  friend void spend(std::size_t steps);

  std::size_t steps_ = 0;
  std::size_t live_bytes_ = 0;
};

// Memory counted against the current budget, which must outlive it.
class Reservation {
 public:
  Reservation();
  Reservation(const Reservation&) = delete;
  Reservation& operator=(const Reservation&) = delete;
  ~Reservation();

  void add(std::size_t bytes);

 private:
  Budget* budget_;
  std::size_t bytes_ = 0;
};

// A step is about the cost of evaluating one expression.
void spend(std::size_t steps);
inline void spend_on_scan(std::size_t bytes) { spend(bytes / 8); }
inline void spend_on_copy(std::size_t bytes) { spend(bytes / 256); }

// Call these before growing a result, so that an oversized one is never built.
void check_string_size(std::size_t bytes);
void check_item_count(std::size_t items);

// Counts one level of recursion while it exists, and throws beyond `limit` levels.
class Nesting {
 public:
  Nesting(int& depth, int limit);
  Nesting(const Nesting&) = delete;
  Nesting& operator=(const Nesting&) = delete;
  ~Nesting() { --depth_; }

 private:
  int& depth_;
};

}  // namespace brinco::jinja
