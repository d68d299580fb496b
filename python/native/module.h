// What the source files of brinco._native share. The Python side has checked the types of all arguments.
//
// No native thread ever takes the GIL. So none can deadlock with Python or call into an interpreter that has exited.
#pragma once

#include <nanobind/nanobind.h>
#include <sys/types.h>

#include <functional>
#include <memory>
#include <string_view>

#include "brinco/engine.h"

namespace brinco::python {

namespace nb = nanobind;

// Each source file adds its part in one of these, which module.cpp calls.
void bind_engine(nb::module_& module);
void bind_service(nb::module_& module);
void bind_stream(nb::module_& module);

// Use this in place of nb::gil_scoped_release, which aborts the process if a daemon thread comes back during its exit.
void without_gil(const std::function<void()>& work);

// Calls `wait`, without the GIL, until it returns true. Each call should give up after kSignalCheckMs. In between,
// Python's signal handlers run, and what they raise is passed on.
inline constexpr int kSignalCheckMs = 50;
void wait_until(const std::function<bool()>& wait);

// Bytes that are not UTF-8, as a file's name in an error may have, become U+FFFD.
nb::str to_str(std::string_view text);

// From the JSON that brinco._options.encode_options returns. Checks the ranges, and leaves the prompt empty.
Request to_request(nb::handle options);

// _native.Engine, which brinco.Engine keeps as `_handle`. Its methods need the GIL.
class EngineHandle {
 public:
  explicit EngineHandle(Engine engine);
  EngineHandle(const EngineHandle&) = delete;
  EngineHandle& operator=(const EngineHandle&) = delete;
  ~EngineHandle();

  // Throws if it is closed, or if this is a forked child. The engine lives on while a copy does.
  std::shared_ptr<Engine> get() const;

  void close();

 private:
  // Runs after the interpreter has exited, for engines that Python never freed.
  static void close_all();

  std::shared_ptr<Engine> take();

  std::shared_ptr<Engine> engine_;
  pid_t process_;
};

// Throws unless `process` is the current one, since a forked child has none of the engine's threads.
void require_process(pid_t process);

// Tokens, text, or the JSON that parse_chat reads as bytes.
Prompt to_prompt(nb::handle prompt);

// Runs `work` without the GIL. Any Error that it throws is the caller's fault, and becomes a ValueError.
void as_argument(const std::function<void()>& work);

}  // namespace brinco::python
