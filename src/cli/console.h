// Results go to standard output; everything else goes to standard error.
#pragma once

#include <string>
#include <string_view>

#include "brinco/engine.h"

namespace brinco::cli {

// The reader of standard output has gone, as `head` does. That needs no message.
class ClosedPipe : public Error {
 public:
  ClosedPipe() : Error("standard output: the pipe is closed") {}
};

// `text` with nothing that a terminal would act on but line feeds and tabs. Control characters become their pictures,
// carriage returns go, and bytes that are not UTF-8 become U+FFFD.
std::string printable(std::string_view text);

// Writes to standard output at once and unchanged. Throws if it cannot.
void print(std::string_view text);

// The same for text that came from a model or a file, which a terminal gets as printable().
void print_foreign(std::string_view text);

// Writes to standard error unchanged. A failure there has nowhere to be reported, so it is ignored.
void print_aside(std::string_view text);

// One printable line on standard error.
void note(std::string_view line);

// Whether standard output is a terminal that takes colours, and NO_COLOR allows them.
bool use_colour();

// Shows downloads on standard error: a bar on a terminal, and otherwise a line at each tenth.
DownloadProgress download_progress();

// Such as "1.7 GB", in powers of 1000.
std::string format_bytes(std::uint64_t bytes);

}  // namespace brinco::cli
