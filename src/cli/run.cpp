#include "cli/run.h"

#include <algorithm>
#include <limits>

#include "api/runtime.h"
#include "api/thinking.h"
#include "base/fail.h"
#include "cli/console.h"
#include "cli/text_input.h"
#include "schema/grammar.h"

namespace brinco::cli {
namespace {

std::string read_schema(const std::string& given) {
  const std::string_view text = trim(given);
  const bool is_json = text.starts_with('{') || text.starts_with('[') || text == "true" || text == "false";
  try {
    return is_json ? given : read_text(given);
  } catch (const Error& error) {
    fail("--json-schema: ", error.what());
  }
}

// For a prompt that was refused for its length, if the model can take more than the engine was set up for.
std::string context_advice(Engine& engine, const InvalidArgument& error) {
  if (!error.reason().ends_with(cat("context of ", engine.context()))) return "";
  // LongRoPE gives its whole context only to those who ask for more than the original one.
  const Checkpoint& checkpoint = EngineInternals::runtime(engine).checkpoint();
  const int longest = describe(checkpoint, "", "", std::numeric_limits<int>::max()).shape.context;
  return longest > engine.context() ? cat("; --ctx can raise it to ", longest) : "";
}

}  // namespace

Engine load_engine(EngineOptions options) {
  options.on_download = download_progress();
  options.on_notice = note;
  return Engine::load(options);
}

Request make_request(const RunFlags& flags) {
  Request request = flags.request;
  if (flags.prediction_file) request.speculation.prediction = read_text(*flags.prediction_file);
  if (flags.json_object) request.json_schema = R"({"type": "object"})";
  if (flags.json_schema) {
    request.json_schema = read_schema(*flags.json_schema);
    schema::compile(request.json_schema);  // to refuse it before a model is loaded
  }
  return request;
}

Stream submit(Engine& engine, const Request& request, const std::string& origin) {
  try {
    Request complete = request;
    leave_room_to_think(complete, EngineInternals::runtime(engine).checkpoint());
    return engine.submit(complete);
  } catch (const InvalidArgument& error) {
    if (error.field() == "prompt") fail(origin, ": ", error.reason(), context_advice(engine, error));
    if (error.field() == "messages") fail(origin, ": ", error.reason());
    if (error.field() == "tools" || error.field() == "variables") fail(origin, ": ", error.what());
    throw;
  } catch (const Error& error) {
    fail(origin, ": ", error.what());  // such as a template that rejects these messages
  }
}

void suggest_draft(const RunFlags& flags, Engine& engine) {
  const Speculation& speculation = flags.request.speculation;
  if (!flags.engine.draft.empty() || !speculation.enabled || !speculation.drafters.empty()) return;
  if (speculation.accept != Accept::kCoupled) return;  // a draft would change the text
  const std::string draft = known_draft(EngineInternals::runtime(engine).checkpoint().config());
  if (!draft.empty()) note(cat("Add -d auto to draft with ", draft, ": the same text, usually sooner."));
}

void throw_as_flag(const InvalidArgument& error) {
  if (error.field() == "tools" || error.field() == "variables") throw Error(error.what());
  const std::string field = error.field() == "messages" ? "prompt" : error.field();
  std::string flag = "--" + (field == "context" ? "ctx" : field);
  std::replace(flag.begin(), flag.end(), '_', '-');
  const std::string message = flag + ": " + error.reason();
  if (field == "model" || field == "draft" || field == "prompt" || field == "prediction") throw Error(message);
  throw UsageError(message);
}

}  // namespace brinco::cli
