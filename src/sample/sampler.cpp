#include "sample/sampler.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "base/fail.h"
#include "base/hash.h"
#include "base/math.h"

namespace brinco {
namespace {

// Gumbel noise from a 52-bit uniform number lies between -3.7 and 36.8. So a token whose logit, divided by the
// temperature, is further than this below the best can never win.
constexpr float kNoiseSpan = 41;

// A lower bias counts as a ban, since the largest repetition penalty would take the logit to -infinity.
constexpr float kBanningBias = -1e32F;

constexpr auto kRanksBefore = [](const Candidate& a, const Candidate& b) { return ranks_before(a, b); };

double gumbel(std::uint64_t bits) { return -log_f64(-log_f64(to_uniform(bits))); }

// An upper bound on gumbel(bits) that needs no logarithm. The noise is below -log(1 - u), and each leading one bit of u
// halves 1 - u. 0.6932 is ln 2, rounded up.
double gumbel_bound(std::uint64_t bits) { return (std::countl_one(bits) + 1) * 0.6932; }

Candidate best_of(std::span<const float> logits) {
  Candidate best;
  if (top_k(logits, {&best, 1}).empty() || std::isinf(best.logit)) {
    fail("the model's logits are not finite: its weights are damaged, or its keys and values need an f32 cache");
  }
  return best;
}

float highest_of(std::span<const Candidate> candidates) {
  float highest = candidates[0].logit;
  for (const Candidate& candidate : candidates) highest = std::max(highest, candidate.logit);
  return highest;
}

void require_in_range(bool holds, const char* field, const char* range, float value) {
  if (!holds) throw InvalidArgument(field, cat("must be ", range, ", not ", value));
}

}  // namespace

SamplerSettings SamplerSettings::with(const Sampling& asked) const {
  std::map<Token, float> biases = asked.logit_bias;
  biases.insert(logit_bias.begin(), logit_bias.end());
  return {.temperature = asked.temperature.value_or(temperature),
          .top_k = asked.top_k.value_or(top_k),
          .top_p = asked.top_p.value_or(top_p),
          .min_p = asked.min_p.value_or(min_p),
          .repetition_penalty = asked.repetition_penalty.value_or(repetition_penalty),
          .presence_penalty = asked.presence_penalty,
          .frequency_penalty = asked.frequency_penalty,
          .logit_bias = std::move(biases),
          .seed = asked.seed.value_or(seed)};
}

void SamplerSettings::validate(int vocab) const {
  require_in_range(temperature >= 0 && temperature <= 1e6F, "temperature", "from 0 to 1e6", temperature);
  require_in_range(top_k >= 0, "top_k", "0 or more", static_cast<float>(top_k));
  require_in_range(top_p > 0 && top_p <= 1, "top_p", "above 0 and at most 1", top_p);
  require_in_range(min_p >= 0 && min_p <= 1, "min_p", "from 0 to 1", min_p);
  require_in_range(repetition_penalty >= 1e-6F && repetition_penalty <= 1e6F, "repetition_penalty", "from 1e-6 to 1e6",
                   repetition_penalty);
  require_in_range(std::abs(presence_penalty) <= 1e6F, "presence_penalty", "from -1e6 to 1e6", presence_penalty);
  require_in_range(std::abs(frequency_penalty) <= 1e6F, "frequency_penalty", "from -1e6 to 1e6", frequency_penalty);
  int banned = 0;
  for (const auto& [token, bias] : logit_bias) {
    if (token < 0 || token >= vocab) {
      throw InvalidArgument("logit_bias", cat("token ", token, " is outside the vocabulary of ", vocab));
    }
    require_in_range(bias <= 1e6F, "logit_bias", "at most 1e6", bias);
    banned += bias < kBanningBias ? 1 : 0;
  }
  if (banned == vocab) throw InvalidArgument("logit_bias", "it bans every token");
}

Sampler::Sampler(SamplerSettings settings, std::span<const Token> prompt, int vocab, Constraint* constraint)
    : settings_(std::move(settings)), constraint_(constraint), position_(static_cast<int>(prompt.size())) {
  if (settings_.repetition_penalty == 1 && settings_.presence_penalty == 0 && settings_.frequency_penalty == 0) return;
  reply_counts_.resize(vocab);
  seen_.resize(vocab);
  seen_list_.reserve(vocab);
  for (const Token token : prompt) {
    if (!seen_[token]) seen_list_.push_back(token);
    seen_[token] = true;
  }
}

void Sampler::advance(Token token) {
  ++position_;
  if (constraint_ != nullptr) constraint_->advance(token);
  if (!penalises()) return;
  if (!seen_[token]) seen_list_.push_back(token);
  seen_[token] = true;
  ++reply_counts_[token];
}

std::uint64_t Sampler::key(Purpose purpose, int position) const {
  return mix(mix(mix(0, settings_.seed), static_cast<std::uint64_t>(purpose)), position);
}

float Sampler::penalise(Token token, float logit, int uses_in_path) const {
  if (!seen_[token] && uses_in_path == 0) return logit;
  logit = logit < 0 ? logit * settings_.repetition_penalty : logit / settings_.repetition_penalty;
  const int uses = reply_counts_[token] + uses_in_path;
  return uses == 0 ? logit
                   : logit - static_cast<float>(uses) * settings_.frequency_penalty - settings_.presence_penalty;
}

std::span<const float> Sampler::apply_bias_and_penalties(std::span<const float> logits, Scratch& scratch) const {
  if (settings_.logit_bias.empty() && !penalises()) return logits;
  std::vector<float>& adjusted = scratch.logits;
  adjusted.assign(logits.begin(), logits.end());
  for (const auto& [token, bias] : settings_.logit_bias) adjusted[token] += bias;
  for (const Token token : seen_list_) adjusted[token] = penalise(token, adjusted[token], 0);
  return adjusted;
}

// Sets the logits of forbidden tokens to -infinity. `logits` may already be `scratch.logits`.
std::span<const float> Sampler::apply_constraint(std::span<const float> logits, Scratch& scratch) const {
  constexpr float kForbidden = -std::numeric_limits<float>::infinity();
  if (constraint_ == nullptr) return logits;
  constraint_->seek({});
  const std::span<const std::uint64_t> words = constraint_->mask().words();
  std::vector<float>& allowed = scratch.logits;
  if (logits.data() != allowed.data()) allowed.assign(logits.begin(), logits.end());
  for (std::size_t first = 0; first < allowed.size(); first += TokenMask::kWordBits) {
    const auto group =
        std::span(allowed).subspan(first, std::min<std::size_t>(TokenMask::kWordBits, allowed.size() - first));
    const std::uint64_t word = words[first / TokenMask::kWordBits];
    if (word == 0) {
      std::fill(group.begin(), group.end(), kForbidden);
      continue;
    }
    for (std::uint64_t rest = ~word; rest != 0; rest &= rest - 1) {
      if (const std::size_t at = std::countr_zero(rest); at < group.size()) group[at] = kForbidden;
    }
  }
  if (std::ranges::all_of(allowed, [&](float logit) { return logit == kForbidden; })) {
    fail("json_schema: the model has no token for what must come next, or logit_bias bans them all");
  }
  return allowed;
}

float Sampler::weight(float logit, float highest) const { return exp_f32((logit - highest) / settings_.temperature); }

std::span<Candidate> Sampler::survivors(std::span<const float> logits, Scratch& scratch) const {
  constexpr int kMaxInsertionSort = 256;
  logits = apply_constraint(apply_bias_and_penalties(logits, scratch), scratch);
  const float highest = best_of(logits).logit;
  const std::span<Candidate> buffer = scratch.candidates;
  if (settings_.top_k > 0 && settings_.top_k <= kMaxInsertionSort) {
    return truncate(top_k(logits, buffer.first(std::min<std::size_t>(settings_.top_k, buffer.size()))), highest);
  }
  const float lowest = highest - kNoiseSpan * settings_.temperature;
  std::size_t count = 0;
  for (std::size_t id = 0; id < logits.size(); ++id) {
    buffer[count] = {static_cast<Token>(id), logits[id]};
    count += logits[id] >= lowest ? 1 : 0;
  }
  return truncate(buffer.first(count), highest);
}

// Applies top-k, top-p and min-p. The list is only sorted by a total order or filtered stably, so the order of the sums
// does not depend on the standard library.
std::span<Candidate> Sampler::truncate(std::span<Candidate> candidates, float highest) const {
  const auto drop_lighter_than = [&](double min_weight) {
    const double lowest = highest + settings_.temperature * log_f64(min_weight);
    const auto end = std::remove_if(candidates.begin(), candidates.end(), [&](auto c) { return c.logit < lowest; });
    candidates = candidates.first(end - candidates.begin());
  };
  if (settings_.top_k > 0 && settings_.top_k < std::ssize(candidates)) {
    std::partial_sort(candidates.begin(), candidates.begin() + settings_.top_k, candidates.end(), kRanksBefore);
    candidates = candidates.first(settings_.top_k);
  }
  if (settings_.top_p < 1) {
    double total = 0;
    for (const Candidate& candidate : candidates) total += weight(candidate.logit, highest);
    // Tokens below this weight add up to less than the mass that top-p removes, so they are dropped without sorting.
    // The factor 0.99 is a margin for rounding.
    drop_lighter_than(0.99 * total * (1.0 - settings_.top_p) / static_cast<double>(candidates.size()));
    std::sort(candidates.begin(), candidates.end(), kRanksBefore);
    std::size_t count = 0;
    for (double sum = 0; count < candidates.size() && sum < settings_.top_p * total; ++count) {
      sum += weight(candidates[count].logit, highest);
    }
    candidates = candidates.first(count);
  }
  if (settings_.min_p > 0) drop_lighter_than(settings_.min_p);
  return candidates;
}

Token Sampler::gumbel_argmax(std::span<const Candidate> candidates, std::uint64_t key) const {
  const double highest = highest_of(candidates);
  const double inverse_temperature = 1.0 / settings_.temperature;
  Token best = candidates[0].token;
  double best_score = -std::numeric_limits<double>::infinity();
  for (const auto [token, logit] : candidates) {
    const std::uint64_t bits = mix(key, token);
    const double scaled = (logit - highest) * inverse_temperature;
    if (scaled + gumbel_bound(bits) < best_score) continue;
    const double score = scaled + gumbel(bits);
    if (score > best_score || (score == best_score && token < best)) best = token, best_score = score;
  }
  return best;
}

Token Sampler::pick(std::span<const float> logits, Scratch& scratch) const {
  if (!greedy()) return gumbel_argmax(survivors(logits, scratch), key(Purpose::kPick, position_));
  logits = apply_bias_and_penalties(logits, scratch);
  const Token best = best_of(logits).token;
  // The model's best token is usually legal, and then no mask has to be computed.
  if (constraint_ == nullptr || (constraint_->seek({}) && constraint_->allows(best))) return best;
  return best_of(apply_constraint(logits, scratch)).token;
}

Token Sampler::resolve(std::span<const float> logits, Token guess, std::span<const TokenChance> q,
                       Scratch& scratch) const {
  if (greedy()) return pick(logits, scratch);
  const std::span<const Candidate> candidates = survivors(logits, scratch);
  const float highest = highest_of(candidates);
  std::vector<float>& mass = scratch.logits;  // indexed by token; valid only for the candidates and q's tokens
  const TokenChance certain{guess, 1};
  if (q.empty()) q = {&certain, 1};
  for (const TokenChance& entry : q) mass[entry.token] = 0;
  double total = 0;
  for (const Candidate& candidate : candidates) total += mass[candidate.token] = weight(candidate.logit, highest);

  const double uniform = to_uniform(key(Purpose::kAccept, position_));
  for (const auto [token, chance] : q) {
    if (token == guess && uniform * chance * total < mass[token]) return guess;
    mass[token] = static_cast<float>(std::max(0.0, mass[token] - chance * total));
  }
  double residual = 0;
  for (const Candidate& candidate : candidates) residual += mass[candidate.token];
  residual *= to_uniform(key(Purpose::kResidual, position_));
  for (const Candidate& candidate : candidates) {
    residual -= mass[candidate.token];
    if (residual < 0) return candidate.token;
  }
  return gumbel_argmax(candidates, key(Purpose::kPick, position_));  // reached only if p and q differ by rounding alone
}

std::span<Candidate> Sampler::Fork::process(std::span<Candidate> candidates) const {
  const auto& bias = base_.settings_.logit_bias;
  for (auto& [token, logit] : candidates) {
    if (const auto found = bias.find(token); found != bias.end()) logit += found->second;
    if (base_.penalises()) logit = base_.penalise(token, logit, static_cast<int>(std::ranges::count(path_, token)));
  }
  Constraint* constraint = base_.constraint_;
  if (constraint != nullptr) constraint->seek(path_);
  const auto end = std::remove_if(candidates.begin(), candidates.end(), [&](const Candidate& one) {
    return !std::isfinite(one.logit) || (constraint != nullptr && !constraint->allows(one.token));
  });
  candidates = candidates.first(end - candidates.begin());
  return base_.greedy() || candidates.empty() ? candidates : base_.truncate(candidates, highest_of(candidates));
}

std::span<Candidate> Sampler::Fork::perturb(std::span<Candidate> survivors, int count) const {
  if (!base_.greedy()) {
    const std::uint64_t key = base_.key(Purpose::kPick, position());
    for (auto& [token, logit] : survivors) {
      logit += base_.settings_.temperature * static_cast<float>(gumbel(mix(key, token)));
    }
  }
  const auto best = survivors.first(std::min<std::size_t>(count, survivors.size()));
  std::partial_sort(survivors.begin(), survivors.begin() + std::ssize(best), survivors.end(), kRanksBefore);
  return best;
}

Token Sampler::Fork::draw(std::span<const Candidate> survivors, std::vector<TokenChance>& q) const {
  q.clear();
  if (base_.greedy()) return std::min_element(survivors.begin(), survivors.end(), kRanksBefore)->token;
  const float highest = highest_of(survivors);
  double total = 0;
  for (const Candidate& candidate : survivors) {
    q.push_back({candidate.token, base_.weight(candidate.logit, highest)});
    total += q.back().chance;
  }
  for (TokenChance& entry : q) entry.chance /= total;
  return base_.gumbel_argmax(survivors, base_.key(Purpose::kDraft, position()));
}

}  // namespace brinco
