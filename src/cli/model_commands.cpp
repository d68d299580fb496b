// The commands that run no model: tokenize, inspect and pull.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <nlohmann/json.hpp>

#include "api/checkpoint.h"
#include "api/describe.h"
#include "base/fail.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/json_output.h"
#include "cli/prompts.h"
#include "formats/hub.h"

namespace brinco::cli {
namespace {

std::string text_of(const Prompt& prompt, const Checkpoint& checkpoint, const std::string& origin) {
  if (const auto* chat = std::get_if<Chat>(&prompt)) return checkpoint.render(*chat);
  if (const auto* text = std::get_if<std::string>(&prompt)) return *text;
  throw UsageError(cat("--rendered: ", origin, " holds token ids, which have no text"));
}

// The same fields as the JSON, for people.
void print_table(const Json& fields) {
  for (const auto& field : fields.items()) {
    const Json& value = field.value();
    std::string shown = value.is_string() ? value.get<std::string>() : value.dump();
    if (field.key().find("bytes") != std::string::npos) {
      shown += fmt::format(" ({})", format_bytes(value.get<std::uint64_t>()));
    }
    print_foreign(fmt::format("{:<20}{}\n", field.key(), shown));
  }
}

}  // namespace

void tokenize(const TokenizeFlags& flags) {
  const std::vector<PromptEntry> entries = read_prompts(flags.prompt);
  const Framer framer(flags.prompt);
  const Checkpoint checkpoint(flags.model, Checkpoint::Need::kText, download_progress());
  for (const PromptEntry& entry : entries) {
    const Prompt prompt = framer.frame(entry, checkpoint.has_chat_template());
    if (&entry == &entries.front()) note_unread(prompt, std::bind_front(&Checkpoint::encode, &checkpoint));
    if (flags.json) {
      Json line = {{"tokens", checkpoint.encode(prompt)}};
      if (flags.rendered) line["text"] = text_of(prompt, checkpoint, entry.origin);
      if (!entry.category.empty()) line["category"] = entry.category;
      print_json(line);
    } else if (flags.rendered) {
      print_foreign(text_of(prompt, checkpoint, entry.origin) + "\n");
    } else {
      print(fmt::format("{}\n", fmt::join(checkpoint.encode(prompt), " ")));
    }
  }
}

void inspect(const InspectFlags& flags) {
  const EngineOptions& options = flags.engine;
  const Checkpoint checkpoint(options.model, Checkpoint::Need::kWeights, download_progress());
  const Description description = describe(checkpoint, options.quant, options.kv, options.context);
  const ModelShape& shape = description.shape;
  if (options.context > shape.context) {
    throw UsageError(cat("--ctx: ", options.context, " is more than the model's context of ", shape.context));
  }
  const int context = options.context > 0 ? options.context : shape.context;
  const std::size_t kv_bytes = description.kv_bytes_per_token * context;
  Json fields = {{"folder", checkpoint.folder().string()},
                 {"family", description.family},
                 {"parameters", description.parameters},
                 {"layers", shape.layers},
                 {"encoder_layers", shape.encoder_layers},
                 {"width", shape.width},
                 {"feed_forward", shape.feed_forward},
                 {"heads", shape.heads},
                 {"kv_heads", shape.kv_heads},
                 {"head_dim", shape.head_dim},
                 {"vocab", shape.vocab},
                 {"context", context},
                 {"stored_format", description.stored_format},
                 {"run_format", description.run_format},
                 {"kv_format", dtype_name(description.kv_type)},
                 {"weight_bytes", description.weight_bytes},
                 {"kv_bytes_per_token", description.kv_bytes_per_token},
                 {"kv_bytes", kv_bytes},
                 {"memory_bytes", description.weight_bytes + kv_bytes},
                 {"eos", checkpoint.eos()},
                 {"chat_template", checkpoint.has_chat_template()}};
  if (const std::string draft = known_draft(checkpoint.config()); !draft.empty()) fields["known_draft"] = draft;
  if (flags.json) {
    print_json(fields);
  } else {
    print_table(fields);
  }
}

void pull(const PullFlags& flags) {
  const std::string folder = pull_model(flags.model, download_progress()).string();
  if (flags.json) {
    print_json({{"model", flags.model}, {"folder", folder}});
  } else {
    print_foreign(folder + "\n");
  }
}

}  // namespace brinco::cli
