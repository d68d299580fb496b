#include "plan/verdict.h"

#include <algorithm>
#include <iomanip>
#include <limits>

#include "base/fail.h"

namespace brinco::plan {
namespace {

// Among candidates within this factor of the best, the one with the least memory wins.
constexpr double kTie = 1.02;

// A draft model is one more thing to ship, so it must beat lookup alone by this.
constexpr double kClearGain = 1.03;

std::string fixed(double value, int digits) { return cat(std::fixed, std::setprecision(digits), value); }
std::string times(double speedup) { return fixed(speedup, 2) + "x"; }
std::string percent(double share) { return fixed(100 * share, share < 0.095 ? 1 : 0) + "%"; }
std::string size(double bytes) { return bytes >= 1e9 ? fixed(bytes / 1e9, 2) + " GB" : fixed(bytes / 1e6, 0) + " MB"; }

const Load& goal_load(const Plan& plan, const Performance& performance) {
  return *std::ranges::find(performance.loads, plan.goal.concurrency, &Load::clients);
}

int replicas(const Performance& performance) {
  constexpr int kInfeasible = std::numeric_limits<int>::max();
  return performance.fleet ? performance.fleet->replicas.value_or(kInfeasible) : kInfeasible;
}

// Ranks candidates that need equally many replicas. Higher is better.
double ranking_score(const Plan& plan, const Setup& setup) {
  if (setup.fleet) return 1 / setup.fleet->p95_seconds;
  return plan.goal.concurrency > 1 ? goal_load(plan, setup).speedup : setup.request_speedup;
}

// The measured speed-up over the predicted one if a real run disagrees, and otherwise 1.
double correction(const Setup& setup) {
  const std::optional<Confirmation>& run = setup.confirmation;
  return run && !run->agrees ? run->measured_speedup / run->predicted_speedup : 1;
}

// The candidates that fit in memory, the best first.
std::vector<int> ranking(const Plan& plan) {
  std::vector<int> order;
  for (int i = 0; i < std::ssize(plan.candidates); ++i) {
    if (plan.candidates[i].fits) order.push_back(i);
  }
  std::stable_sort(order.begin(), order.end(), [&](int first, int second) {
    const Setup& a = plan.candidates[first];
    const Setup& b = plan.candidates[second];
    return replicas(a) != replicas(b) ? replicas(a) < replicas(b) : ranking_score(plan, a) > ranking_score(plan, b);
  });
  return order;
}

int choose(const Plan& plan) {
  const Setup& none = plan.candidates[0];
  std::vector<int> order = ranking(plan);
  // A short run is too noisy to rank by, but a draft that it shows not to pay is out.
  std::erase_if(order, [&](int i) {
    const Setup& setup = plan.candidates[i];
    return correction(setup) < 1 && setup.speedup * correction(setup) < kClearGain * none.speedup;
  });
  if (order.empty()) return 0;
  const Setup& best = plan.candidates[order[0]];
  const auto within = [&](const Setup& setup, double margin) {
    return replicas(setup) == replicas(best) && ranking_score(plan, setup) * margin >= ranking_score(plan, best);
  };
  if (replicas(none) < replicas(best) || within(none, kClearGain)) return 0;
  // Under load lookup may lose to plain decoding, and then it is not enough to beat lookup.
  if (!best.fleet && ranking_score(plan, best) < kClearGain) return 0;
  int chosen = order[0];
  for (const int i : order) {
    const Setup& setup = plan.candidates[i];
    if (within(setup, kTie) && setup.memory_bytes < plan.candidates[chosen].memory_bytes) chosen = i;
  }
  return chosen;
}

void widen_if_refuted(Setup& setup, Plan& plan) {
  const double factor = correction(setup);
  if (factor == 1) return;
  const auto widen = [](Interval& interval, double value) {
    interval = {std::min(interval.low, value), std::max(interval.high, value)};
  };
  widen(setup.speedup_interval, setup.speedup * factor);
  const double decoding = setup.request_seconds - setup.first_token_seconds;
  widen(setup.request_speedup_interval, plan.plain.request_seconds / (setup.first_token_seconds + decoding / factor));
  plan.notes.push_back(cat("A short real run with ", setup.label(),
                           " disagrees: ", times(setup.confirmation->measured_speedup),
                           " where the forecast for those prompts was ", times(setup.confirmation->predicted_speedup),
                           ". The machine may be busy. Its interval is widened; `brinco bench` will settle it."));
}

std::string gain_text(const Setup& setup) {
  return cat("whole requests ", times(setup.request_speedup), " as fast as plain decoding (",
             fixed(setup.request_speedup_interval.low, 2), " to ", fixed(setup.request_speedup_interval.high, 2), ")");
}

std::string why_no_draft(const Plan& plan) {
  if (plan.candidates.size() == 1) return " No draft model could be tried.";
  const std::vector<int> order = ranking(plan);
  const auto draft = std::ranges::find_if(order, [](int i) { return i != 0; });
  if (draft == order.end()) return cat(" No draft model fits in ", size(plan.goal.memory), ".");
  const Setup& best = plan.candidates[*draft];
  if (correction(best) < 1) return cat(" The best draft, ", best.label(), ", did not pay in a real run.");
  const bool loaded = plan.goal.concurrency > 1 || plan.goal.rate > 0;
  return cat(" The best draft, ", best.label(), ", does not clearly add to that", loaded ? " under this load" : "",
             ", and takes ", size(best.extra_memory_bytes), ".");
}

std::string choice_text(const Plan& plan) {
  const Setup& setup = plan.candidates[plan.recommended];
  if (!setup.fits) {
    std::string text = cat("Nothing fits in ", size(plan.goal.memory), ": the target at ", plan.format, " needs ",
                           size(setup.memory_bytes), " with no draft model.");
    const auto fitting = std::ranges::find(plan.targets, true, &TargetFormat::fits);
    if (fitting == plan.targets.end()) return text;
    return cat(text, " At ", fitting->format, " it fits, with other output; plan again with --quant ", fitting->format,
               ".");
  }
  if (plan.recommended == 0) {
    const bool gains = setup.request_speedup >= kTie;
    return cat("Use no draft model.",
               gains ? cat(" Lookup alone makes ", gain_text(setup), ".") : " Decoding is about as fast as plain.",
               why_no_draft(plan));
  }
  return cat("Use ", setup.label(), " as the draft. It makes ", gain_text(setup), " with the same output, for ",
             size(setup.extra_memory_bytes), " more. With no draft model they are ",
             times(plan.candidates[0].request_speedup), " as fast.");
}

std::string fleet_text(const Fleet& fleet) {
  if (!fleet.replicas) return cat("cannot be done (an idle replica takes ", fixed(fleet.p95_seconds, 2), " s)");
  return cat("takes ", *fleet.replicas, *fleet.replicas == 1 ? " replica" : " replicas");
}

std::string load_text(const Plan& plan) {
  const Setup& setup = plan.candidates[plan.recommended];
  std::string text;
  if (plan.goal.concurrency > 1) {
    text += cat(" With ", plan.goal.concurrency, " clients, this set-up gives ",
                fixed(goal_load(plan, setup).tokens_per_second, 1), " tokens a second in all, against ",
                fixed(goal_load(plan, plan.plain).tokens_per_second, 1), " without speculation.");
    if (goal_load(plan, setup).speedup * kClearGain < 1) text += " At this load --spec off is faster.";
  }
  if (setup.fleet && plan.plain.fleet) {
    text += cat(" At ", plan.goal.rate, plan.goal.rate == 1 ? " request" : " requests",
                " a second, answering 95% within ", plan.goal.latency, " s ", fleet_text(*setup.fleet),
                "; without speculation it ", fleet_text(*plan.plain.fleet), ".");
  }
  if (setup.gain_ends_at.value_or(1) > 1) text += cat(" The gain ends at about ", *setup.gain_ends_at, " clients.");
  return text;
}

// Mentions a smaller format of the target if it beats the recommendation even without speculation.
std::string smaller_format_text(const Plan& plan) {
  const Setup& setup = plan.candidates[plan.recommended];
  for (const TargetFormat& target : plan.targets) {
    if (!setup.fits || target.request_speedup <= setup.request_speedup) continue;
    return cat(" If the output may change, the target at ", target.format, " gives ", times(target.request_speedup),
               " before any speculation, in ", size(target.memory_bytes),
               target.departure ? cat(", and picks ", percent(*target.departure), " of tokens otherwise") : "", ".");
  }
  return "";
}

}  // namespace

std::vector<int> best_two(const Plan& plan) {
  std::vector<int> two = {choose(plan)};
  for (const int i : ranking(plan)) {
    if (two.size() == 1 && i != two[0]) two.push_back(i);
  }
  return two;
}

void decide(Plan& plan) {
  for (Setup& setup : plan.candidates) widen_if_refuted(setup, plan);
  plan.recommended = choose(plan);
  const Setup& setup = plan.candidates[plan.recommended];
  plan.verdict =
      cat(plan.estimated ? "By estimate only. " : "", choice_text(plan), setup.fits ? load_text(plan) : "",
          smaller_format_text(plan), correction(setup) != 1 ? " A short real run disagrees; see the notes." : "");
  for (const std::string& name : plan.suggestions)
    plan.verdict += cat(" This family has a small model: try -d ", name, ".");
}

}  // namespace brinco::plan
