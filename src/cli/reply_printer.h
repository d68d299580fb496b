// Shows replies as they come, and a summary of their speed.
#pragma once

#include <cstdint>
#include <string>

#include "brinco/engine.h"
#include "cli/options.h"

namespace brinco::cli {

// Leaves a reply to this prompt as text, with the markers of its reasoning and without the headers of gpt-oss's answer.
ReplyReader text_reader(const Engine& engine, const Prompt& prompt);

class ReplyPrinter {
 public:
  // `flags` must outlive the printer. `context` is the engine's.
  ReplyPrinter(const RunFlags& flags, bool show_drafts, int context);

  // Prints the reply to `request`, as streamed text or as one JSON line, and notes on standard error what limited it.
  // Returns the text that `reader` makes of it.
  std::string show(Stream& stream, ReplyReader reader, const Request& request, const std::string& category = "");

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

  std::string stream_text(Stream& stream, ReplyReader& reader);

  const RunFlags& flags_;
  int context_;
  bool colour_;
  bool legend_due_;
  std::string last_fallback_;
  Totals totals_;
};

}  // namespace brinco::cli
