#include "schema/grammar.h"

#include <algorithm>

#include "schema/compiler.h"

namespace brinco::schema {
namespace {

void check_limits(const ReplyRules& reply) {
  constexpr std::size_t kMaxTriggerBytes = 64 << 10;
  if (reply.after.size() > kMaxMarkerBytes) {
    throw InvalidArgument("json_after", cat("it has over ", kMaxMarkerBytes, " bytes"));
  }
  if (reply.triggers.size() > kMaxTriggers) refuse("#", "there are over ", kMaxTriggers, " triggers");
  if (reply.triggers.empty() && (reply.required || (reply.schema.empty() && !reply.free_text))) {
    refuse("#", "a trigger must come, but there is none");
  }
  std::size_t schema_bytes = reply.schema.size();
  std::size_t trigger_bytes = 0;
  for (const Trigger& trigger : reply.triggers) {
    if (trigger.open.empty()) refuse("#", "a trigger is empty");
    schema_bytes += trigger.schema.size();
    trigger_bytes += trigger.open.size() + trigger.close.size();
  }
  if (trigger_bytes > kMaxTriggerBytes) refuse("#", "the triggers have over ", kMaxTriggerBytes, " bytes");
  if (schema_bytes > kMaxSchemaBytes)
    throw InvalidArgument("json_schema", cat("it has over ", kMaxSchemaBytes, " bytes"));
}

}  // namespace

Grammar compile(const ReplyRules& reply) {
  check_limits(reply);
  const bool has_untriggered_value = !reply.schema.empty() && !reply.required;
  Budget budget;
  Notes notes;
  std::deque<std::deque<Rule>> documents;
  std::vector<std::string> openings;
  for (const Trigger& trigger : reply.triggers) {
    documents.push_back(read_rules(trigger.schema, trigger.name, budget, notes));
    openings.push_back(trigger.open);
  }
  if (has_untriggered_value) documents.push_back(read_rules(reply.schema, "", budget, notes));
  Rules roots;
  bool has_conditions = false;
  for (const std::deque<Rule>& document : documents) {
    roots.push_back(&document.front());
    has_conditions =
        has_conditions || std::ranges::any_of(document, [](const Rule& rule) { return !rule.conditions.empty(); });
  }

  Grammar grammar = compile_rules(roots, has_conditions, budget, notes);
  grammar.note = notes.line();
  grammar.compile_steps = budget.spent();
  for (std::size_t i = 0; i < reply.triggers.size(); ++i) grammar.roots[i].close = reply.triggers[i].close;
  if (has_untriggered_value) grammar.untriggered_root = static_cast<int>(reply.triggers.size());
  grammar.after = MarkerTrie(std::vector{reply.after});
  grammar.triggers = MarkerTrie(openings);
  grammar.free_text = reply.free_text && reply.schema.empty();
  grammar.required = reply.required;
  grammar.single = reply.single;
  return grammar;
}

Grammar compile(std::string_view schema) {
  if (schema.empty()) refuse("#", "it is empty");
  return compile(ReplyRules{.schema = std::string(schema)});
}

}  // namespace brinco::schema
