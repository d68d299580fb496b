// A task is one sequence's rows over a run of channels. Earlier inputs are read where they lie: in the state, in the
// log or in the pass's own rows.
#include <algorithm>
#include <array>

#include "backend/cpu/recurrence.h"
#include "backend/host_backend.h"

namespace brinco::cpu {
namespace {

// Few enough for the weights and the last inputs to stay in the L1 cache.
constexpr int kChannelsPerTask = 512;

// The inputs of one row's taps, oldest first.
using TapInputs = std::array<const float*, kMaxTaps>;

struct ChannelRun {
  const Kernels& kernels;
  const Convolution& convolution;
  int first;
  int count;

  void convolve_row(const TapInputs& inputs, float* out) const {
    float totals[kChannelsPerTask] = {};
    for (int tap = 0; tap < convolution.taps; ++tap) {
      const float* weights = HostBackend::data(convolution.weights.get()) + tap * convolution.channels + first;
      const float* in = inputs[tap];
      for (int c = 0; c < count; ++c) totals[c] += weights[c] * in[c];
    }
    if (const float* bias = HostBackend::data(convolution.bias.get())) {
      for (int c = 0; c < count; ++c) totals[c] += bias[first + c];
    }
    kernels.activate(convolution.activation, totals, nullptr, count);
    std::copy_n(totals, count, out);
  }

  void run(const Batch::Segment& segment, Rows x, const StateView& view, Rows out) const {
    const StateStep& step = segment.state;
    const int earlier = convolution.taps - 1;
    const auto input = [&](int i) { return HostBackend::data(x, segment.first_row + i) + first; };
    const auto output = [&](int i) { return HostBackend::data(out, segment.first_row + i) + first; };
    const auto logged = [&](int log_row) { return log_entry(view, log_row) + first; };

    std::array<float*, kMaxTaps> state{};
    TapInputs inputs{};
    for (int tap = 0; tap < earlier; ++tap) {
      inputs[tap] = state[tap] = open_state(view, step, tap * convolution.channels + first, count);
    }
    const auto drop_oldest = [&] { std::copy_n(inputs.begin() + 1, earlier, inputs.begin()); };
    for (const int log_row : step.accepted) {
      inputs[earlier] = logged(log_row);
      drop_oldest();
    }
    for (int i = 0; i < step.known_rows; ++i) {
      inputs[earlier] = input(i);
      convolve_row(inputs, output(i));
      drop_oldest();
    }
    // An input that is already in the state only ever moves to an earlier tap.
    for (int tap = 0; tap < earlier; ++tap) {
      if (inputs[tap] != state[tap]) std::copy_n(inputs[tap], count, state[tap]);
    }

    for (int i = step.known_rows; i < segment.rows; ++i) {
      int guess = step.first_guess + i - step.known_rows;
      std::copy_n(input(i), count, logged(step.guesses[guess].log_row));
      int missing = convolution.taps;
      for (; missing > 0 && guess >= 0; guess = step.guesses[guess].parent) {
        inputs[--missing] = logged(step.guesses[guess].log_row);
      }
      std::copy_n(state.begin() + earlier - missing, missing, inputs.begin());
      convolve_row(inputs, output(i));
    }
  }
};

}  // namespace

void convolve(const Kernels& kernels, ThreadPool& pool, const Convolution& convolution, Rows x, const Batch& batch,
              const StateView& view, Rows out) {
  const auto segments = static_cast<int>(batch.segments.size());
  pool.run(ceil_div(convolution.channels, kChannelsPerTask) * segments, [&](int task, int) {
    const int first = task / segments * kChannelsPerTask;
    const ChannelRun channels{kernels, convolution, first, std::min(kChannelsPerTask, convolution.channels - first)};
    channels.run(batch.segments[task % segments], x, view, out);
  });
}

}  // namespace brinco::cpu
