// The commands. Each returns on success and throws otherwise.
#pragma once

#include "cli/options.h"

namespace brinco::cli {

void generate(const GenerateFlags& flags);
void chat(const ChatFlags& flags);
void bench(const BenchFlags& flags);
void tokenize(const TokenizeFlags& flags);
void inspect(const InspectFlags& flags);
void pull(const PullFlags& flags);

}  // namespace brinco::cli
