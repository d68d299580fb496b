#pragma once

#include <optional>
#include <string>
#include <vector>

#include "check/report.h"
#include "engine/job.h"

namespace brinco::check {

// A reply, with the logits that each of its tokens was picked from.
struct Transcript final : Listener {
  void on_logits(std::span<const float> row) override { rows.emplace_back(row.begin(), row.end()); }
  void on_token(const Emitted& emitted) override { tokens.push_back(emitted.token); }
  void on_finish(Result finished) override { result = std::move(finished); }
  void on_error(const std::string& message) override { error = message; }

  std::vector<std::vector<float>> rows;
  std::vector<Token> tokens;
  Result result;
  std::optional<std::string> error;
};

// Compares `actual` with the first `length` tokens of `expected`, bit for bit. The caller fills in Difference::prompt.
std::optional<Difference> first_difference(const Transcript& expected, const Transcript& actual, int length);

// Hashes tokens, or every logit and token of a reply, into `digest`.
std::uint64_t fold(std::uint64_t digest, std::span<const Token> tokens);
std::uint64_t fold(std::uint64_t digest, const Transcript& transcript);

}  // namespace brinco::check
