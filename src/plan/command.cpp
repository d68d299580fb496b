#include "plan/command.h"

#include <algorithm>
#include <cctype>

#include "base/fail.h"
#include "options/values.h"

namespace brinco::plan {
namespace {

std::string shell_word(const std::string& text) {
  const auto harmless = [](unsigned char c) {
    return std::isalnum(c) != 0 || std::string_view("_-./:=+,@").find(static_cast<char>(c)) != std::string_view::npos;
  };
  if (std::all_of(text.begin(), text.end(), harmless)) return text;
  std::string quoted = "'";
  for (const char c : text) quoted += c == '\'' ? std::string("'\\''") : std::string(1, c);
  return quoted + "'";
}

// In the largest unit that divides it.
std::string size_word(std::uint64_t bytes) {
  constexpr std::pair<std::uint64_t, const char*> kUnits[] = {
      {1000000000, "GB"}, {1 << 30, "GiB"}, {1000000, "MB"}, {1 << 20, "MiB"}};
  for (const auto& [size, unit] : kUnits) {
    if (bytes % size == 0) return cat(bytes / size, unit);
  }
  return cat(bytes);
}

}  // namespace

std::string command_line(const Options& options, const std::string& quant, const std::string& draft,
                         const std::string& draft_quant) {
  const EngineOptions& engine = options.engine;
  const bool serves = options.goal.concurrency > 1 || options.goal.rate > 0;
  std::string line = serves ? "brinco serve" : "brinco generate";
  const auto add = [&](const char* flag, const std::string& value) {
    if (!value.empty()) line += cat(" ", flag, " ", shell_word(value));
  };
  const auto add_unless_zero = [&](const char* flag, auto value) { add(flag, value == 0 ? "" : cat(value)); };
  add("-m", engine.model);
  add("--quant", quant);
  add("-d", draft);
  add("--draft-quant", draft_quant);
  add("--chat-template", engine.chat_template);
  add("--kv", engine.kv);
  add_unless_zero("--ctx", engine.context);
  add("--memory", options.goal.memory == 0 ? "" : size_word(options.goal.memory));
  add_unless_zero("-t", engine.threads);
  add("--device", engine.device == "cpu" ? "" : engine.device);
  if (serves) return line;
  if (options.raw) line += " --raw";
  Request request = options.request;
  request.sampling.seed.reset();  // A fixed seed is for measuring only.
  for (const std::string& word : brinco::options::to_flags(brinco::options::Group::kSampling, request)) {
    line += " " + shell_word(word);
  }
  return line;
}

}  // namespace brinco::plan
