// Checks that the emulation notices faults: for each of its rules there is a kernel that breaks it.
#include "cuda/checks.h"
#include "cuda/host_simt.h"

namespace brinco::testing {
namespace {

using namespace cuda;

using Array = SharedArray<2 * kWarp * sizeof(Word)>;
using Body = void (*)(float* data, Array& shared);

struct Probe {
  Body body;
  float* data;
};

struct ProbeKernel {
  static constexpr int kMostThreads = 2 * kWarp;
  using Shared = Array;
  static void run(const Probe& probe, Shared& shared) { probe.body(probe.data, shared); }
};

// Runs a kernel on fresh memory with a float for each thread, and returns the first float.
float run(Body body, Dim3 grid = {4}, int threads = ProbeKernel::kMostThreads) {
  Machine machine;
  auto* data = reinterpret_cast<float*>(machine.allocate(ProbeKernel::kMostThreads * sizeof(float)));
  machine.start<ProbeKernel>(grid, threads, Probe{body, data});
  return load(data);
}

Check notices(const std::string& name, const std::string& error, Body body) {
  return {name, [=] { expect_error(error, [&] { run(body); }); }};
}

void sum_across_warps(float* data, Array& shared) {
  shared.set(thread_index(), warp_sum(static_cast<float>(thread_index())));
  sync_block();
  const float total = shared.get<float>(0) + shared.get<float>(kWarp);
  store(data + thread_index(), total + static_cast<float>(warp_max(lane_index())));
}

std::vector<Check> checks() {
  return {
      {"a sound kernel", [] { run(sum_across_warps) == 63 * 32 + 31 ? void() : fail("its sum is wrong"); }},
      {"fresh memory", [] { std::isnan(run([](float*, Array&) {})) ? void() : fail("it is not poisoned"); }},
      {"an empty grid", [] { expect_error("grid is invalid", [] { run(sum_across_warps, {0}); }); }},
      {"a tall grid", [] { expect_error("grid is invalid", [] {
                             run(sum_across_warps, {1, 65536});
                           }); }},
      {"a large block", [] { expect_error("kernel's bounds", [] { run(sum_across_warps, {}, 3 * kWarp); }); }},
      notices("past the end", "out of bounds", [](float* data, Array&) { load(data + thread_index() + 1); }),
      notices("before the start", "out of bounds", [](float* data, Array&) { store(data + thread_index() - 1, 0.0F); }),
      notices("the host's memory", "out of bounds", [](float*, Array&) { load(&kWarp); }),
      notices("a crooked vector", "misaligned", [](float* data, Array&) { load(reinterpret_cast<Quad*>(data + 2)); }),
      notices("past a shared array", "shared access", [](float*, Array& a) { a.set(thread_index() + 1, Word{}); }),
      notices("unwritten shared memory", "no write", [](float*, Array& a) { a.get<int>(thread_index()); }),
      notices("a warp's barrier for a block's", "no write and barrier",
              [](float*, Array& a) {
                a.set(thread_index(), 1);
                sync_warp();
                a.get<int>(thread_index() ^ kWarp);
              }),
      notices("a shuffle for a barrier", "no write and barrier",
              [](float*, Array& a) {
                a.set(thread_index(), 1);
                warp_max(0);
                a.get<int>(thread_index() ^ 1);
              }),
      notices("a write too soon after a read", "overwritten",
              [](float*, Array& a) {
                a.set(thread_index(), 1);
                sync_block();
                warp_max(a.get<int>(thread_index() ^ 1));
                a.set(thread_index(), 2);
              }),
      notices("a barrier that a warp skips", "block's threads diverge",
              [](float*, Array&) { warp_index() == 0 ? sync_block() : void(); }),
      notices("a shuffle that a lane skips", "lanes diverge",
              [](float*, Array&) { lane_index() == 7 ? 0 : shuffle(1, 0); }),
      notices("two barriers", "block's threads diverge",
              [](float*, Array&) {
                if (warp_index() == 0) return sync_block();
                sync_block();
              }),
      notices("a copy of a later group", "waited for",
              [](float* data, Array& a) {
                a.fetch(thread_index(), reinterpret_cast<Word*>(data));
                close_copies();
                await_copies<1>();
                a.get<Word>(thread_index());
              }),
      notices("no fence", "fenced",
              [](float* data, Array&) {
                store(data + thread_index(), 0.0F);
                sync_block();
                if (thread_index() == 0) arrive(reinterpret_cast<unsigned*>(data), 4);
              }),
  };
}

}  // namespace
}  // namespace brinco::testing

int main() { return brinco::testing::run_checks(brinco::testing::checks()); }
