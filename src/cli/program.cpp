// The table of commands, and the exit status.
#include "cli/program.h"

#include <fcntl.h>
#include <unistd.h>

#include <csignal>

#include "base/fail.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/run.h"

namespace brinco::cli {
namespace {

constexpr int kFailure = 1;
constexpr int kWrongUsage = 2;

void run(int argc, char** argv) {
  std::vector<Command> commands = {
      generate_command(),  //
      chat_command(),      //
      serve_command(),     //
      plan_command(),      //
      check_command(),     //
      bench_command(),     //
      tokenize_command(),  //
      inspect_command(),   //
      pull_command(),      //
  };
  commands.push_back(completion_command(commands));
  try {
    parse_and_run(commands, argc, argv);
  } catch (const InvalidArgument& error) {
    throw_as_flag(error);
  }
}

// If a standard stream is closed, the next file opened would take its number. So /dev/null takes it, opened in the
// wrong direction to make any use fail.
void reserve_standard_streams() {
  for (const int descriptor : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (::fcntl(descriptor, F_GETFD) < 0) ::open("/dev/null", descriptor == STDIN_FILENO ? O_WRONLY : O_RDONLY);
  }
}

int report(const char* message, int status) {
  note(cat("brinco: ", message));
  return status;
}

}  // namespace

int run_program(int argc, char** argv) {
  reserve_standard_streams();
  // A failed write is then an error like any other.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  try {
    run(argc, argv);
    return 0;
  } catch (const ClosedPipe&) {
    return kFailure;
  } catch (const UsageError& error) {
    return report(error.what(), kWrongUsage);
  } catch (const std::bad_alloc&) {
    return report("out of memory", kFailure);
  } catch (const std::exception& error) {
    return report(error.what(), kFailure);
  }
}

}  // namespace brinco::cli
