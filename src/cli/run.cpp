#include "cli/run.h"

#include <algorithm>

#include "api/runtime.h"
#include "base/fail.h"
#include "cli/console.h"
#include "cli/text_input.h"

namespace brinco::cli {

Engine load_engine(EngineOptions options) {
  options.on_download = download_progress();
  options.on_notice = note;
  return Engine::load(options);
}

Request make_request(const RunFlags& flags) {
  Request request = flags.request;
  if (flags.prediction_file) request.speculation.prediction = read_text(*flags.prediction_file);
  return request;
}

Stream submit(Engine& engine, const Request& request, const std::string& origin) {
  try {
    return engine.submit(request);
  } catch (const InvalidArgument& error) {
    if (error.field() == "prompt" || error.field() == "messages") fail(origin, ": ", error.reason());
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
