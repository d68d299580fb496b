// Short ways to set up and run one job.
#pragma once

#include <utility>
#include <vector>

#include "backend/cpu/cpu_backend.h"
#include "support/rig.h"

namespace brinco::testing {

inline std::vector<Token> random_tokens(int count, int vocab, std::uint64_t seed) {
  Random random(seed);
  std::vector<Token> tokens(count);
  for (Token& token : tokens) token = random.between(0, vocab - 1);
  return tokens;
}

inline Job make_job(std::vector<Token> prompt, int max_tokens, int chain = 0) {
  Job job;
  job.prompt = std::move(prompt);
  job.max_tokens = max_tokens;
  job.speculation.draft_tokens = chain;
  return job;
}

inline Transcript run_plain(const TinyModel& model, Job job, RigOptions options = {}) {
  return Rig(make_cpu_backend(1), model, std::move(options)).run(std::move(job));
}

// The drafter takes `truth` for the prompt and the reply.
inline Transcript run_guessed(const TinyModel& model, Job job, const std::vector<Token>& truth,
                              Guessing guessing = Guessing::kPerfect, RigOptions options = {}) {
  Rig rig(make_cpu_backend(1), model, std::move(options));
  rig.add_drafter(make_scripted_drafter(
      guessing, [&](const RequestView&) { return std::span<const Token>(truth); }, model.shape.vocab));
  return rig.run(std::move(job));
}

// Submits all at once, and steps until they have ended.
inline std::vector<Transcript> run_together(Rig& rig, const std::vector<Job>& jobs) {
  std::vector<Transcript> transcripts(jobs.size());
  for (std::size_t i = 0; i < jobs.size(); ++i) rig.core().submit(jobs[i], transcripts[i]);
  while (!rig.core().idle()) rig.step();
  return transcripts;
}

inline TinyModel with_noise(TinyModel model, float noise) {
  model.noise = noise;
  return model;
}

}  // namespace brinco::testing
