// The steps that every generating command shares.
#pragma once

#include <string>

#include "cli/options.h"

namespace brinco::cli {

// Loads the models, with downloads and notices on standard error.
Engine load_engine(EngineOptions options);

// The request that the flags describe, with its files read, its schema checked and no prompt yet.
Request make_request(const RunFlags& flags);

// Engine::submit, with a fault of the prompt reported under `origin`. A schema waits for the model to end its
// thinking, unless the request says what it waits for.
Stream submit(Engine& engine, const Request& request, const std::string& origin);

// One line on standard error if a draft model is known for the target and the flags leave room for one.
void suggest_draft(const RunFlags& flags, Engine& engine);

// Throws `error` again under its flag's name: as a UsageError, unless it is about the content of a model or a file.
[[noreturn]] void throw_as_flag(const InvalidArgument& error);

}  // namespace brinco::cli
