// Jinja resolves names at compile time, while our interpreter looks them up at run time from the innermost scope
// outward. The two agree except in one case, which this pass records in Block::undefined_at_start. If a scope assigns a
// name before any other use and outside any `if`, and no enclosing scope mentions it, then the name is undefined from
// the start of that scope, even if the caller passed it.
#include <set>

#include "base/fail.h"
#include "text/template/builtins.h"
#include "text/template/syntax.h"

namespace brinco::jinja {
namespace {

class ScopeChecker {
 public:
  ScopeChecker(Block& block, const ScopeChecker* parent, int& line) : block_(block), parent_(parent), line_(line) {
    if (!parent) return;
    can_break_ = parent->can_break_;
    in_loop_ = parent->in_loop_;
    in_macro_ = parent->in_macro_;
  }

  void run() {
    visit(block_, false);
    for (Statement* statement : nested_) check_nested(*statement);
  }

 private:
  bool mentions(const std::string& name) const { return names_.contains(name) || (parent_ && parent_->mentions(name)); }

  bool binds(const std::string& name) const { return bound_.contains(name) || (parent_ && parent_->binds(name)); }

  // Inside a conditional, Jinja reports an unknown filter or test only if it is executed.
  void use(const Expression& expression, bool conditional) {
    line_ = expression.line;
    const std::string& name = expression.name;
    if (expression.type == Expression::kVariable) {
      const bool special = in_macro_ && (name == "varargs" || name == "kwargs" || name == "caller") && !binds(name);
      if (special || name == "self") fail("'", name, "' is not supported");
      names_.insert(name);
    }
    if (expression.type == Expression::kFilter && !conditional) require_filter(name);
    if (expression.type == Expression::kTest && !conditional) require_test(name);
    for (const Expression& operand : expression.operands)
      use(operand, conditional || expression.type == Expression::kInlineIf);
  }

  void assign(const std::string& name, bool conditional) {
    if (in_loop_ && name == "loop") fail("'loop' cannot be assigned to inside a loop");
    if (!conditional && !mentions(name)) block_.undefined_at_start.push_back(name);
    names_.insert(name);
  }

  void assign(const Expression& target, bool conditional) {
    if (target.type == Expression::kVariable) return assign(target.name, conditional);
    if (target.type == Expression::kAttribute) return use(target, conditional);
    for (const Expression& part : target.operands) assign(part, conditional);
  }

  // A parameter or loop variable has a value from the start of its scope, so it is never undefined there.
  void declare(const Expression& target) { assign(target, true); }

  void visit(Block& block, bool conditional) {
    for (Statement& statement : block.statements) {
      line_ = statement.line;
      const std::vector<Expression>& parts = statement.expressions;
      switch (statement.type) {
        case Statement::kIf:
          for (const Expression& condition : parts) use(condition, true);
          for (Block& branch : statement.blocks) visit(branch, true);
          continue;
        case Statement::kPrint: use(parts[0], conditional); break;
        case Statement::kFilter: use(parts[0], false); break;
        case Statement::kFor: use(parts[1], conditional); break;
        case Statement::kSet: use(parts[1], conditional); [[fallthrough]];
        case Statement::kSetBlock: assign(parts[0], conditional); break;
        case Statement::kMacro: assign(statement.names[0], conditional); break;
        case Statement::kWith:
          for (std::size_t at = 1; at < parts.size(); at += 2) use(parts[at], conditional);
          break;
        case Statement::kBreak:
        case Statement::kContinue:
          if (!can_break_) fail("'break' and 'continue' must be inside a loop");
          break;
        case Statement::kGeneration: break;
      }
      if (!statement.blocks.empty()) nested_.push_back(&statement);
    }
  }

  void check_nested(Statement& statement) const {
    line_ = statement.line;
    const std::vector<Expression>& parts = statement.expressions;
    ScopeChecker inner(statement.blocks[0], this, line_);
    if (statement.type == Statement::kFor) {
      inner.can_break_ = inner.in_loop_ = true;
      inner.declare(parts[0]);
      inner.names_.insert("loop");
      if (parts.size() > 2) ScopeChecker(statement.blocks[0], this, line_).use(parts[2], false);
      ScopeChecker otherwise(statement.blocks[1], this, line_);
      otherwise.in_loop_ = true;
      otherwise.run();
    } else if (statement.type == Statement::kWith) {
      for (std::size_t at = 0; at < parts.size(); at += 2) inner.declare(parts[at]);
    } else if (statement.type == Statement::kMacro || statement.type == Statement::kGeneration) {
      inner.can_break_ = false;
      inner.in_macro_ = true;
      for (std::size_t at = 1; at < statement.names.size(); ++at) inner.bound_.insert(statement.names[at]);
      inner.names_ = inner.bound_;
      for (const Expression& fallback : parts) inner.use(fallback, false);
    }
    inner.run();
  }

  Block& block_;
  const ScopeChecker* parent_;
  int& line_;
  bool can_break_ = false;
  bool in_loop_ = false;
  bool in_macro_ = false;
  std::set<std::string> names_;
  std::set<std::string> bound_;  // a macro's parameters
  std::vector<Statement*> nested_;
};

}  // namespace

void check_scopes(Block& root, int& line) { ScopeChecker(root, nullptr, line).run(); }

}  // namespace brinco::jinja
