#include <map>

#include "base/fail.h"
#include "text/template/builtins.h"
#include "text/template/loop.h"
#include "text/template/operators.h"
#include "text/template/print.h"
#include "text/template/strings.h"
#include "text/template/syntax.h"

namespace brinco::jinja {
namespace {

struct Scope;
using ScopePtr = std::shared_ptr<Scope>;

struct Scope {
  void set(std::string_view name, Value value) {
    spend_on_copy(name.size());
    if (variables.insert_or_assign(name, std::move(value)).second) memory.add(3 * sizeof(Value));
  }

  ScopePtr parent;
  std::map<std::string_view, Value> variables;  // The names are views into the syntax tree or the caller's variables.
  Reservation memory;
};

// An output buffer. It counts against the memory limit, because a recursive macro has one at each level.
struct Output {
  void write(std::string_view part) {
    append(text, part);
    memory.add(part.size());
  }

  std::string text;
  Reservation memory;
};

enum class Flow { kNext, kBreak, kContinue };

Value undefined_name(const std::string& name) { return Value::undefined("'" + name + "' is undefined"); }

ScopePtr open_scope(const ScopePtr& parent, const Block& block) {
  spend(1 + block.undefined_at_start.size());
  auto scope = std::make_shared<Scope>();
  scope->parent = parent;
  for (const std::string& name : block.undefined_at_start) scope->set(name, undefined_name(name));
  return scope;
}

Value look_up(const std::string& name, const Scope& innermost) {
  for (const Scope* scope = &innermost; scope; scope = scope->parent.get()) {
    spend_on_copy(name.size());
    if (const auto found = scope->variables.find(name); found != scope->variables.end()) return found->second;
  }
  if (std::optional<Value> global = find_global(name)) return *std::move(global);
  return undefined_name(name);
}

void assign(const Expression& target, const Value& value, Scope& scope) {
  spend(1);
  if (target.type == Expression::kVariable) return scope.set(target.name, value);
  if (target.type == Expression::kAttribute)
    return set_attribute(look_up(target.operands[0].name, scope), target.name, value);
  const Value parts = value.iterate();
  if (parts.items().size() != target.operands.size()) {
    fail("expected ", target.operands.size(), " values to unpack, found ", parts.items().size());
  }
  for (std::size_t at = 0; at < target.operands.size(); ++at) assign(target.operands[at], parts.items()[at], scope);
}

class Interpreter {
 public:
  explicit Interpreter(int& line) : line_(line) {}

  Flow run(const Block& block, const ScopePtr& scope, Output& out) {
    const Nesting level(depth_, kMaxRenderDepth);
    for (const Statement& statement : block.statements) {
      spend(1);
      line_ = statement.line;
      if (const Flow flow = execute(statement, scope, out); flow != Flow::kNext) return flow;
    }
    return Flow::kNext;
  }

 private:
  Flow execute(const Statement& statement, const ScopePtr& scope, Output& out) {
    const std::vector<Expression>& parts = statement.expressions;
    switch (statement.type) {
      case Statement::kPrint: out.write(to_text(evaluate(parts[0], scope))); break;
      case Statement::kSet: assign(parts[0], evaluate(parts[1], scope), *scope); break;
      case Statement::kMacro: define_macro(statement, scope); break;
      case Statement::kIf: {
        std::size_t at = 0;
        while (at < parts.size() && !evaluate(parts[at], scope).truthy()) ++at;
        return at < statement.blocks.size() ? run(statement.blocks[at], scope, out) : Flow::kNext;
      }
      case Statement::kFor: return run_loop(statement, scope, out);
      case Statement::kSetBlock:
      case Statement::kFilter: return capture(statement, scope, out);
      case Statement::kWith:
      case Statement::kGeneration: {
        const ScopePtr inner = open_scope(scope, statement.blocks[0]);
        for (std::size_t at = 0; at < parts.size(); at += 2) assign(parts[at], evaluate(parts[at + 1], scope), *inner);
        return run(statement.blocks[0], inner, out);
      }
      case Statement::kBreak: return Flow::kBreak;
      case Statement::kContinue: return Flow::kContinue;
    }
    return Flow::kNext;
  }

  Flow run_loop(const Statement& statement, const ScopePtr& scope, Output& out) {
    const std::vector<Expression>& parts = statement.expressions;
    std::function<bool(const Value&)> accept;
    if (parts.size() > 2) {
      accept = [&](const Value& item) {
        const ScopePtr inner = open_scope(scope, {});
        assign(parts[0], item, *inner);
        return evaluate(parts[2], inner).truthy();
      };
    }
    const auto loop = std::make_shared<Loop>(evaluate(parts[1], scope), std::move(accept));
    bool completed = false;  // Jinja runs `else` unless some iteration reached the end of the body.
    while (loop->advance()) {
      line_ = statement.line;
      const ScopePtr inner = open_scope(scope, statement.blocks[0]);
      assign(parts[0], loop->item(), *inner);
      inner->set("loop", Value(Kind::kLoop, loop));
      const Flow flow = run(statement.blocks[0], inner, out);
      if (flow == Flow::kBreak) break;
      completed |= flow == Flow::kNext;
    }
    return completed ? Flow::kNext : run(statement.blocks[1], open_scope(scope, statement.blocks[1]), out);
  }

  Flow capture(const Statement& statement, const ScopePtr& scope, Output& out) {
    const ScopePtr inner = open_scope(scope, statement.blocks[0]);
    Output body;
    if (const Flow flow = run(statement.blocks[0], inner, body); flow != Flow::kNext) return flow;
    line_ = statement.line;
    const Value text = Value::string(std::move(body.text));
    if (statement.type == Statement::kSetBlock) {
      assign(statement.expressions[0], text, *scope);
    } else {
      inner->set("", text);  // kCaptured reads the variable that has no name.
      out.write(evaluate(statement.expressions[0], inner).text());
    }
    return Flow::kNext;
  }

  // The macro holds its defining scope weakly. It cannot outlive that scope, and a strong reference would be a cycle.
  void define_macro(const Statement& macro, const ScopePtr& scope) {
    const auto body = [this, &macro, defining_scope = std::weak_ptr(scope)](Arguments& arguments) {
      return call_macro(macro, ScopePtr(defining_scope), arguments);
    };
    scope->set(macro.names[0], make_function(macro.names[0], body));
  }

  Value call_macro(const Statement& macro, const ScopePtr& defining_scope, Arguments& arguments) {
    const ScopePtr scope = open_scope(defining_scope, macro.blocks[0]);
    const std::size_t first_default = macro.names.size() - macro.expressions.size();
    std::vector<std::size_t> defaulted;
    spend(macro.names.size());
    for (std::size_t at = 1; at < macro.names.size(); ++at) {
      const std::string& name = macro.names[at];
      const bool given = arguments.has(name);
      scope->set(name, given ? arguments.take(name) : undefined_name(name));
      if (!given && at >= first_default) defaulted.push_back(at);
    }
    arguments.finish(macro.names[0]);
    for (const std::size_t at : defaulted)
      scope->set(macro.names[at], evaluate(macro.expressions[at - first_default], scope));
    Output out;
    run(macro.blocks[0], scope, out);
    return Value::string(std::move(out.text));
  }

  Value evaluate(const Expression& expression, const ScopePtr& scope) {
    // An exception skips the restore below, so the error gets the line of the innermost expression.
    const int outer_line = std::exchange(line_, expression.line);
    const Nesting level(depth_, kMaxRenderDepth);
    spend(1);
    Value value = compute(expression, scope);
    line_ = outer_line;
    return value;
  }

  Value compute(const Expression& expression, const ScopePtr& scope) {
    const auto operand = [&](std::size_t at) { return evaluate(expression.operands[at], scope); };
    switch (expression.type) {
      case Expression::kConstant: return expression.value;
      case Expression::kCaptured:
      case Expression::kVariable: return look_up(expression.name, *scope);
      case Expression::kNot: return Value::boolean(!operand(0).truthy());
      case Expression::kAnd:
      case Expression::kOr: {
        const Value left = operand(0);
        return left.truthy() == (expression.type == Expression::kOr) ? left : operand(1);
      }
      case Expression::kInlineIf:
        if (operand(1).truthy()) return operand(0);
        return expression.operands.size() > 2 ? operand(2)
                                              : Value::undefined("an inline 'if' is false and has no 'else'");
      case Expression::kCompare: return compare_chain(expression, scope);
      default: break;
    }
    Items values;
    Reservation memory;
    memory.add(expression.operands.size() * sizeof(Value));
    values.reserve(expression.operands.size());
    for (std::size_t at = 0; at < expression.operands.size(); ++at) values.push_back(operand(at));
    return combine(expression, std::move(values));
  }

  Value compare_chain(const Expression& expression, const ScopePtr& scope) {
    Value left = evaluate(expression.operands[0], scope);
    for (std::size_t at = 0; at < expression.labels.size(); ++at) {
      Value right = evaluate(expression.operands[at + 1], scope);
      if (!apply_comparison(expression.labels[at], left, right)) return Value::boolean(false);
      left = std::move(right);
    }
    return Value::boolean(true);
  }

  // Finishes an expression that needs the values of all its operands.
  static Value combine(const Expression& expression, Items values) {
    const std::string& name = expression.name;
    switch (expression.type) {
      case Expression::kList: return Value::list(std::move(values));
      case Expression::kTuple: return Value::list(std::move(values), Kind::kTuple);
      case Expression::kDict: {
        Entries entries;
        for (std::size_t at = 0; at < values.size(); at += 2) set_entry(entries, values[at], values[at + 1]);
        return Value::dict(std::move(entries));
      }
      case Expression::kAttribute: return get_attribute(values[0], name);
      case Expression::kItem: return get_item(values[0], values[1]);
      case Expression::kSlice: return get_slice(values[0], values[1], values[2], values[3]);
      case Expression::kSign: return apply_sign(name, values[0]);
      case Expression::kOperator: return apply_operator(name, values[0], values[1]);
      default: break;
    }
    Arguments arguments;
    const std::size_t first_named = values.size() - expression.labels.size();
    for (std::size_t at = 1; at < first_named; ++at) arguments.positional.push_back(values[at]);
    for (std::size_t at = first_named; at < values.size(); ++at) {
      arguments.named.emplace_back(Value::string(expression.labels[at - first_named]), values[at]);
    }
    if (expression.type == Expression::kFilter) return apply_filter(name, values[0], std::move(arguments));
    if (expression.type == Expression::kTest) return Value::boolean(apply_test(name, values[0], std::move(arguments)));
    if (!values[0].is(Kind::kFunction)) values[0].reject("a function");
    return values[0].object().call(arguments);
  }

  int& line_;
  int depth_ = 0;
};

}  // namespace

std::string render(const Block& root, const Entries& variables, int& line) {
  const ScopePtr passed = open_scope(nullptr, {});
  for (const auto& [name, value] : variables) passed->set(name.text(), value);
  Output out;
  Interpreter(line).run(root, open_scope(passed, root), out);
  return std::move(out.text);
}

}  // namespace brinco::jinja
