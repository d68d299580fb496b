#include "backend/reference/recurrence.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "backend/arithmetic.h"
#include "backend/host_backend.h"

namespace brinco::reference {
namespace {

// Does what StateStep says. run(state, row, entry) computes a row's result and its entry for the log, and
// absorb(state, entry) moves a state past that row. Each guess works on a copy of the state.
template <typename Run, typename Absorb>
void step_states(const Batch& batch, const StateView& view, int state_floats, int log_floats, const Run& run,
                 const Absorb& absorb) {
  std::vector<float> entry(log_floats);
  for (const Batch::Segment& segment : batch.segments) {
    const StateStep& step = segment.state;
    float* state = open_state(view, step, 0, state_floats);
    for (const int log_row : step.accepted) absorb(state, log_entry(view, log_row));
    for (int i = 0; i < step.known_rows; ++i) {
      run(state, segment.first_row + i, entry.data());
      absorb(state, entry.data());
    }
    for (int i = step.known_rows; i < segment.rows; ++i) {
      const StateStep::Guess& guess = step.guesses[step.first_guess + i - step.known_rows];
      std::vector<int> ancestors;
      for (int at = guess.parent; at >= 0; at = step.guesses[at].parent) ancestors.insert(ancestors.begin(), at);
      std::vector<float> copy(state, state + state_floats);
      for (const int ancestor : ancestors) absorb(copy.data(), log_entry(view, step.guesses[ancestor].log_row));
      run(copy.data(), segment.first_row + i, log_entry(view, guess.log_row));
    }
  }
}

}  // namespace

void convolve(const Convolution& convolution, Rows x, const Batch& batch, const StateView& view, Rows out) {
  const int channels = convolution.channels;
  const int earlier = convolution.taps - 1;
  const float* weights = HostBackend::data(convolution.weights.get());
  const float* bias = HostBackend::data(convolution.bias.get());
  const auto run = [&](const float* state, int row, float* entry) {
    std::copy_n(HostBackend::data(x, row), channels, entry);
    for (int c = 0; c < channels; ++c) {
      float total = 0;
      for (int tap = 0; tap < earlier; ++tap) total += weights[tap * channels + c] * state[tap * channels + c];
      total += weights[earlier * channels + c] * entry[c];
      if (bias != nullptr) total += bias[c];
      HostBackend::data(out, row)[c] = activation_of(convolution.activation, total);
    }
  };
  const auto absorb = [&](float* state, const float* entry) {
    std::copy_n(entry, channels, std::copy(state + channels, state + earlier * channels, state));
  };
  step_states(batch, view, convolution.state_floats(), convolution.log_floats(), run, absorb);
}

void run_delta_rule(const DeltaRule& rule, const DeltaInputs& inputs, const Batch& batch, const StateView& view,
                    Rows out) {
  const DeltaSizes& sizes = rule.sizes;
  const auto cell = [&](int head, int i, int j) { return head * sizes.head_floats() + i * sizes.value_dim + j; };
  const auto run = [&](const float* state, int row, float* entry) {
    for (int head = 0; head < sizes.value_heads; ++head) {
      const DeltaToken token = delta_token(rule, inputs, row, head);
      std::copy_n(token.key, sizes.key_dim, entry + sizes.logged_key(head));
      entry[sizes.logged_decay(head)] = token.decay;
      for (int j = 0; j < sizes.value_dim; ++j) {
        float by_key = 0;
        float by_query = 0;
        for (int i = 0; i < sizes.key_dim; ++i) {
          by_key = std::fma(token.key[i], state[cell(head, i, j)], by_key);
          by_query = std::fma(token.query[i], state[cell(head, i, j)], by_query);
        }
        const float delta = (token.value[j] - token.decay * by_key) * token.strength;
        entry[sizes.logged_delta(head) + j] = delta;
        HostBackend::data(out, row)[head * sizes.value_dim + j] =
            (token.decay * by_query + token.overlap * delta) * rule.scale;
      }
    }
  };
  const auto absorb = [&](float* state, const float* entry) {
    for (int head = 0; head < sizes.value_heads; ++head) {
      const float* key = entry + sizes.logged_key(head);
      const float* delta = entry + sizes.logged_delta(head);
      const float decay = entry[sizes.logged_decay(head)];
      for (int i = 0; i < sizes.key_dim; ++i) {
        float* values = state + cell(head, i, 0);
        for (int j = 0; j < sizes.value_dim; ++j) values[j] = std::fma(key[i], delta[j], decay * values[j]);
      }
    }
  };
  step_states(batch, view, sizes.state_floats(), sizes.log_floats(), run, absorb);
}

}  // namespace brinco::reference
