#pragma once

namespace brinco::cli {

// All of `brinco` but main(), so that the installed program can share one library with the API and with Python. Returns
// the exit status.
int run_program(int argc, char** argv);

}  // namespace brinco::cli
