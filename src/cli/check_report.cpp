#include "cli/check_report.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <nlohmann/json.hpp>

#include "base/fail.h"
#include "cli/console.h"
#include "cli/json_output.h"

namespace brinco::cli {
namespace {

using check::Difference;
using check::Outcome;
using check::Run;

constexpr const char* kOutcomes[] = {"same", "different", "error", "no_guesses", "skipped"};
constexpr const char* kVerdicts[] = {"passed", "failed", "incomplete"};

std::string bits_of(float value) { return fmt::format("0x{:08x}", std::bit_cast<std::uint32_t>(value)); }
std::string hex(std::uint64_t digest) { return fmt::format("{:016x}", digest); }

const Run* first_fault(const check::Report& report) {
  for (const Outcome outcome : {Outcome::kDifferent, Outcome::kError, Outcome::kNoGuesses}) {
    const auto found = std::ranges::find(report.runs, outcome, &Run::outcome);
    if (found != report.runs.end()) return &*found;
  }
  return nullptr;
}

std::string in_words(const Difference& at) {
  const auto pick = [](Token token) { return token == Difference::kNoToken ? "no token" : cat("token ", token); };
  std::string words = fmt::format("{} ({}), position {}: ", at.prompt, at.sampled ? "sampled" : "greedy", at.position);
  if (at.logits == 0) return cat(words, "it picked ", pick(at.actual_pick), ", not ", pick(at.expected_pick));
  words += fmt::format("the logit of token {} is {} ({}), not {} ({})", at.token, at.actual, bits_of(at.actual),
                       at.expected, bits_of(at.expected));
  return at.logits == 1 ? words : cat(words, ", and ", at.logits - 1, " more differ");
}

std::string fault_in_words(const Run& run) {
  const std::string name = cat("the run \"", run.name, "\" ");
  if (run.outcome == Outcome::kError) return cat(name, "ended in an error: ", run.note);
  if (run.outcome == Outcome::kNoGuesses) {
    return cat(name, "checked no guess, so it shows nothing", run.note.empty() ? "" : ": ", run.note);
  }
  if (run.difference) return cat(name, "differs from plain decoding at ", in_words(*run.difference));
  const check::Frequency& found = *run.frequency;
  return name + fmt::format("is biased: token {} made up {:.4f} of {} draws, not {:.4f} (p < {:.1e})", found.token,
                            found.observed, run.tokens, found.expected, std::max(found.p_value, 1e-300));
}

std::string result_in_words(const Run& run) {
  const std::string note = run.note.empty() ? "" : ": " + run.note;
  switch (run.outcome) {
    case Outcome::kSame:
      return (run.frequency ? "same distribution" : "same bits") + (run.note.empty() ? "" : cat(" (", run.note, ")"));
    case Outcome::kDifferent: return run.frequency ? "BIASED" : "DIFFERENT";
    case Outcome::kError: return "ERROR" + note;
    case Outcome::kNoGuesses: return "NO GUESSES" + note;
    case Outcome::kSkipped: break;
  }
  return "skipped" + note;
}

Json difference_json(const Run& run) {
  const Difference& at = *run.difference;
  const auto pick = [](Token token) { return token == Difference::kNoToken ? Json() : Json(token); };
  Json json = {{"run", run.name},
               {"prompt", at.prompt},
               {"sampled", at.sampled},
               {"position", at.position},
               {"expected_pick", pick(at.expected_pick)},
               {"actual_pick", pick(at.actual_pick)},
               {"differing_logits", at.logits}};
  if (at.logits == 0) return json;
  json.update({{"token", at.token},
               {"expected", at.expected},
               {"actual", at.actual},
               {"expected_bits", bits_of(at.expected)},
               {"actual_bits", bits_of(at.actual)}});
  return json;
}

Json run_json(const Run& run) {
  Json json = {{"name", run.name},
               {"result", kOutcomes[static_cast<int>(run.outcome)]},
               {"tokens", run.tokens},
               {"drafted", run.drafted},
               {"accepted", run.accepted}};
  if (!run.note.empty()) json["note"] = run.note;
  if (run.difference) json["difference"] = difference_json(run);
  if (const auto& found = run.frequency) {
    json["frequency"] = {{"position", found->position},
                         {"token", found->token},
                         {"expected", found->expected},
                         {"observed", found->observed},
                         {"p_value", found->p_value}};
  }
  return json;
}

Json model_json(const CheckedModel& model) {
  return {{"name", model.name}, {"format", model.format}, {"kv_format", model.kv_format}};
}

}  // namespace

std::string check_fault(const check::Report& report) {
  const Run* fault = first_fault(report);
  return fault == nullptr ? "" : fault_in_words(*fault);
}

void print_check_table(const check::Report& report, const CheckSetup& setup) {
  std::string text = cat(setup.model.name, " as ", setup.model.format, ", ", setup.model.kv_format, " cache");
  if (setup.draft) text += cat(", draft ", setup.draft->name, " as ", setup.draft->format);
  text += cat("\n", setup.processor, ", ", report.backend, "\n\n");
  const auto row = [&](const auto& name, const auto& tokens, const auto& drafted, const auto& accepted,
                       const auto& result) {
    text += fmt::format("{:<24}{:>7}{:>9}{:>10}  {}\n", name, tokens, drafted, accepted, result);
  };
  const auto count = [](int number) { return number == 0 ? "-" : std::to_string(number); };
  row("Run", "Tokens", "Guesses", "Accepted", "Result");
  row("plain", report.tokens, "-", "-", cat(report.replies, " replies to compare with"));
  for (const Run& run : report.runs) {
    row(run.name, count(run.tokens), count(run.drafted), run.drafted == 0 ? "-" : std::to_string(run.accepted),
        result_in_words(run));
  }
  text +=
      cat("\nDigest ", hex(report.digest), " (Brinco ", setup.version, ", prompts ", hex(report.prompt_digest), ")\n");
  if (const Run* fault = first_fault(report)) {
    text += cat(report.verdict == check::Verdict::kFailed ? "Failed: " : "Incomplete: ", fault_in_words(*fault), "\n");
  } else {
    text += "Passed: every logit and token is that of plain decoding, and the rejection rule shows no bias.\n";
  }
  print_untrusted(text);
}

void print_check_json(const check::Report& report, const CheckSetup& setup) {
  Json runs = Json::array();
  for (const Run& run : report.runs) runs.push_back(run_json(run));
  const Run* fault = first_fault(report);
  print_json({{"passed", report.verdict == check::Verdict::kPassed},
              {"verdict", kVerdicts[static_cast<int>(report.verdict)]},
              {"digest", hex(report.digest)},
              {"prompt_digest", hex(report.prompt_digest)},
              {"version", setup.version},
              {"processor", setup.processor},
              {"backend", report.backend},
              {"model", model_json(setup.model)},
              {"draft", setup.draft ? model_json(*setup.draft) : Json()},
              {"replies", report.replies},
              {"tokens", report.tokens},
              {"false_alarm_rate", check::kFalseAlarmRate},
              {"first_difference", fault != nullptr && fault->difference ? difference_json(*fault) : Json()},
              {"runs", runs}});
}

}  // namespace brinco::cli
