// Shows replies as they come, and a summary of their speed.
#pragma once

#include <cstdint>
#include <string>

#include "cli/options.h"

namespace brinco::cli {

class ReplyPrinter {
 public:
  // `flags` must outlive the printer. `context` is the engine's.
  ReplyPrinter(const RunFlags& flags, bool show_drafts, int context);

  // Prints the reply to `request`, as streamed text or as one JSON line, and notes on standard error what limited it.
  Result show(Stream& stream, const Request& request, const std::string& category = "");

  // Prints tokens a second and tokens a pass on standard error, for the replies since the last call.
  void summarise();

 private:
  struct Totals {
    std::int64_t replies = 0;
    std::int64_t tokens = 0;
    std::int64_t decoded = 0;  // the first token of a reply comes with the prompt, so it is not counted here
    std::int64_t rounds = 0;
    double first_token_seconds = 0;
    double decode_seconds = 0;
  };

  Result stream_text(Stream& stream);

  const RunFlags& flags_;
  int context_;
  bool colour_;
  bool legend_due_;
  std::string last_fallback_;
  Totals totals_;
};

}  // namespace brinco::cli
