// A task is one value head of one sequence. It takes the head's state a tile at a time, which stays in the L1 cache
// while the rows go over it. A row costs one sweep, since its reading is joined to the update of the row before it.
#include <algorithm>
#include <array>
#include <optional>
#include <span>
#include <utility>

#include "backend/cpu/recurrence.h"
#include "backend/host_backend.h"

namespace brinco::cpu {
namespace {

static_assert(kStateColumns == kPanel);

// A tile whose last update is put off until it can share a sweep with a reading. Updates leave `from` as it is, unless
// that is `to`.
class LazyTile {
 public:
  LazyTile(const Kernels& kernels, int key_dim, const float* from, float* to)
      : kernels_(kernels), key_dim_(key_dim), from_(from), to_(to) {}

  // What the update points to must last until the next call.
  void absorb(const StateUpdate& update) {
    flush();
    pending_ = update;
  }

  void flush() {
    if (pending_) sweep(nullptr, nullptr, nullptr);
  }

  StateSums read(const DeltaToken& token) {
    StateSums sums;
    sweep(token.query, token.key, &sums);
    return sums;
  }

  void restart(const float* from) {
    from_ = from;
    pending_.reset();
  }

 private:
  void sweep(const float* query, const float* key, StateSums* sums) {
    kernels_.sweep_state({from_, to_, key_dim_, pending_ ? &*pending_ : nullptr, query, key, sums});
    if (pending_) restart(to_);
  }

  const Kernels& kernels_;
  int key_dim_;
  const float* from_;
  float* to_;
  std::optional<StateUpdate> pending_;
};

struct DeltaTask {
  const Kernels& kernels;
  const DeltaRule& rule;
  const DeltaInputs& inputs;
  const StateView& view;
  Rows out;
  const Batch::Segment& segment;
  int head;

  void run() const {
    const DeltaSizes& sizes = rule.sizes;
    const std::size_t head_floats = sizes.head_floats();
    float* state = open_state(view, segment.state, head * head_floats, head_floats);
    std::array<Row, kRowsAtOnce> buffer;
    for (int first = 0; first < segment.rows; first += kRowsAtOnce) {
      const std::span rows = std::span(buffer).first(std::min(kRowsAtOnce, segment.rows - first));
      prepare(first, rows);
      const std::span<const int> accepted = first == 0 ? segment.state.accepted : std::span<const int>();
      for (int column = 0; column < sizes.value_dim; column += kStateColumns) {
        run_tile(state + column * sizes.key_dim, column, accepted, rows);
      }
    }
  }

 private:
  static constexpr int kRowsAtOnce = 64;
  static constexpr int kNoGuess = -1;

  struct Row {
    DeltaToken token;
    int number;  // in the batch
    int guess;   // kNoGuess for a known token
    int parent;
  };

  // Known rows stay in front. Guesses are sorted by parent, so that all children of a node read one state, and a
  // leaf's own state is never built. A parent still comes before its children.
  void prepare(int first, std::span<Row> rows) const {
    const StateStep& step = segment.state;
    for (int i = first; Row & row : rows) {
      const int number = segment.first_row + i;
      const int guess = i < step.known_rows ? kNoGuess : step.first_guess + i - step.known_rows;
      row = {delta_token(rule, inputs, number, head), number, guess,
             guess == kNoGuess ? kNoGuess : step.guesses[guess].parent};
      ++i;
      if (guess == kNoGuess) continue;
      float* entry = log_entry(view, step.guesses[guess].log_row);
      entry[rule.sizes.logged_decay(head)] = row.token.decay;
      if (rule.sizes.is_first_of_key(head)) {
        std::copy_n(row.token.key, rule.sizes.key_dim, entry + rule.sizes.logged_key(head));
      }
    }
    std::ranges::sort(rows, {}, [](const Row& row) { return std::pair(row.parent, row.number); });
  }

  StateUpdate logged_update(int log_row, int column) const {
    const float* entry = log_entry(view, log_row);
    return {entry + rule.sizes.logged_key(head), entry + rule.sizes.logged_delta(head) + column,
            entry[rule.sizes.logged_decay(head)]};
  }

  // The key of a guess of this pass comes from its row, since another task may not have logged it yet.
  StateUpdate guess_update(int guess, int column) const {
    const StateStep& step = segment.state;
    StateUpdate update = logged_update(step.guesses[guess].log_row, column);
    if (guess >= step.first_guess) {
      const int row = segment.first_row + step.known_rows + guess - step.first_guess;
      update.key = HostBackend::data(inputs.keys, row) + rule.sizes.key_head_of(head) * rule.sizes.key_dim;
    }
    return update;
  }

  // Moves `branch` from the state after guess `from` to that after guess `to`, by way of `root` if it must.
  void move_branch(LazyTile& branch, const float* root, int column, int from, int to) const {
    if (to == from) return;
    if (to == kNoGuess) return branch.restart(root);
    move_branch(branch, root, column, from, segment.state.guesses[to].parent);
    branch.absorb(guess_update(to, column));
  }

  // Writes the row's result and its kStateColumns deltas. Those of the padding are 0, so the padding stays 0.
  void finish_row(const Row& row, const StateSums& sums, int column, float* deltas) const {
    const DeltaToken token = row.token;
    const float scale = rule.scale;
    const int count = std::min(kStateColumns, rule.sizes.value_dim - column);
    float* result = HostBackend::data(out, row.number) + head * rule.sizes.value_dim + column;
    for (int j = 0; j < count; ++j)
      deltas[j] = (token.value[column + j] - token.decay * sums.by_key[j]) * token.strength;
    std::fill(deltas + count, deltas + kStateColumns, 0.0F);
    for (int j = 0; j < count; ++j) result[j] = (token.decay * sums.by_query[j] + token.overlap * deltas[j]) * scale;
  }

  void run_tile(float* tile, int column, std::span<const int> accepted, std::span<const Row> rows) const {
    alignas(64) float scratch[kMaxStateKeyDim * kStateColumns];
    float known_deltas[kStateColumns];
    LazyTile committed(kernels, rule.sizes.key_dim, tile, tile);
    LazyTile branch(kernels, rule.sizes.key_dim, tile, scratch);
    int branch_guess = kNoGuess;
    for (const int log_row : accepted) committed.absorb(logged_update(log_row, column));
    for (const Row& row : rows) {
      if (row.guess == kNoGuess) {
        finish_row(row, committed.read(row.token), column, known_deltas);
        committed.absorb({row.token.key, known_deltas, row.token.decay});
        continue;
      }
      if (row.parent != kNoGuess) {
        committed.flush();
        move_branch(branch, tile, column, branch_guess, row.parent);
        branch_guess = row.parent;
      }
      float* entry = log_entry(view, segment.state.guesses[row.guess].log_row);
      const StateSums sums = (row.parent == kNoGuess ? committed : branch).read(row.token);
      finish_row(row, sums, column, entry + rule.sizes.logged_delta(head) + column);
    }
    committed.flush();
  }
};

}  // namespace

void run_delta_rule(const Kernels& kernels, ThreadPool& pool, const DeltaRule& rule, const DeltaInputs& inputs,
                    const Batch& batch, const StateView& view, Rows out) {
  const auto segments = static_cast<int>(batch.segments.size());
  // By head first, so that each thread's run of tasks has its share of a long prompt.
  pool.run(rule.sizes.value_heads * segments, [&](int task, int) {
    DeltaTask{kernels, rule, inputs, view, out, batch.segments[task % segments], task / segments}.run();
  });
}

}  // namespace brinco::cpu
