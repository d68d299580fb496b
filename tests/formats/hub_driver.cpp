// Lets test_hub.py call the hub client: hub_driver text|all|pull NAME [STOP_AT_BYTE]
// Prints "DONE TOTAL FILE" for each progress call, and then the folder.
#include <iostream>

#include "base/fail.h"
#include "formats/hub.h"

int main(int argc, char** argv) try {
  if (argc < 3) brinco::fail("usage: hub_driver text|all|pull NAME [STOP_AT_BYTE]");
  const std::string mode = argv[1];
  const auto progress = [&](const std::string& file, std::uint64_t done, std::uint64_t total) {
    std::cout << done << ' ' << total << ' ' << file << '\n' << std::flush;
    if (argc > 3 && done >= std::stoull(argv[3])) brinco::fail("stopped by the callback");
  };
  const auto files = mode == "text" ? brinco::ModelFiles::kText : brinco::ModelFiles::kAll;
  const auto folder =
      mode == "pull" ? brinco::pull_model(argv[2], {progress}) : brinco::locate_model(argv[2], files, {progress});
  std::cout << folder.string() << '\n';
  return 0;
} catch (const brinco::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
