// What the flags of each command come to.
#pragma once

#include <optional>
#include <string>

#include "brinco/engine.h"
#include "cli/usage_error.h"

namespace brinco::cli {

// What every conversation gets, unless it brings its own.
struct TemplateFlags {
  std::optional<std::string> system;
  std::optional<std::string> tools_file;
  std::optional<bool> thinking;
};

// Where the prompts come from and how they are framed. With no source, the prompt is standard input.
struct PromptFlags {
  std::optional<std::string> text;     // -p
  std::optional<std::string> file;     // -f
  std::optional<std::string> prompts;  // --prompts
  TemplateFlags chat;
  bool raw = false;
};

// The flags of every command that generates: the engine, sampling, speculation and limits.
struct RunFlags {
  EngineOptions engine;
  Request request;  // all but the prompt, the prediction and the schema
  std::optional<std::string> prediction_file;
  std::optional<std::string> json_schema;  // itself, or its file
  bool json_object = false;
  bool json = false;
};

struct GenerateFlags {
  RunFlags run;
  PromptFlags prompt;
  bool show_drafts = false;
  int parallel = 1;
};

struct ChatFlags {
  RunFlags run;
  TemplateFlags chat;
  bool show_drafts = false;
};

struct BenchFlags {
  RunFlags run;
  PromptFlags prompt;  // with no file, the built-in prompts
  int every = 1;
  std::optional<int> rounds;
  bool curve = false;
  int depth = 0;
  bool replay = false;
};

struct TokenizeFlags {
  std::string model;
  PromptFlags prompt;
  bool rendered = false;
  bool json = false;
};

struct InspectFlags {
  EngineOptions engine;  // the models, their formats and the context
  bool json = false;
};

struct PullFlags {
  std::string model;
  bool json = false;
};

}  // namespace brinco::cli
