#include "schema/grammar.h"

#include <algorithm>

#include "schema/compiler.h"

namespace brinco::schema {
namespace {

void check_limits(const ReplyRules& reply) {
  constexpr std::size_t kMaxTriggerBytes = 64 << 10;
  constexpr std::size_t kMaxOtherOpenBytes = 1 << 20;
  if (reply.after.size() > kMaxMarkerBytes) {
    throw InvalidArgument("json_after", cat("it has over ", kMaxMarkerBytes, " bytes"));
  }
  if (reply.triggers.size() > kMaxTriggers) refuse("#", "there are over ", kMaxTriggers, " triggers");
  if (reply.triggers.empty() && (reply.required || (reply.schema.empty() && !reply.free_text))) {
    refuse("#", "a trigger must come, but there is none");
  }
  std::size_t schema_bytes = reply.schema.size();
  std::size_t trigger_bytes = 0;
  std::size_t other_open_bytes = 0;
  for (const Trigger& trigger : reply.triggers) {
    if (trigger.open.empty()) refuse("#", "a trigger is empty");
    schema_bytes += trigger.schema.size();
    trigger_bytes += trigger.open.size() + trigger.close.size();
    for (const std::string& open : trigger.other_opens) other_open_bytes += open.size();
  }
  if (other_open_bytes > kMaxOtherOpenBytes) refuse("#", "the triggers have over ", kMaxOtherOpenBytes, " bytes");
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
  for (const Trigger& trigger : reply.triggers) {
    documents.push_back(read_rules(trigger.schema, trigger.name, budget, notes));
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
  std::vector<std::string> openings;
  for (int root = 0; root < std::ssize(reply.triggers); ++root) {
    const Trigger& trigger = reply.triggers[root];
    grammar.roots[root].close = trigger.close;
    grammar.roots[root].notation = trigger.notation;
    openings.push_back(trigger.open);
    openings.insert(openings.end(), trigger.other_opens.begin(), trigger.other_opens.end());
    grammar.triggered_roots.resize(openings.size(), root);
  }
  if (has_untriggered_value) grammar.untriggered_root = static_cast<int>(reply.triggers.size());
  grammar.before = reply.before;
  grammar.resume = reply.resume;
  grammar.interrupt = reply.interrupt;
  std::vector preamble_ends = {reply.after};
  if (!reply.after.empty() && !reply.interrupt.empty()) preamble_ends.push_back(reply.interrupt);
  grammar.after = MarkerTrie(preamble_ends);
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
