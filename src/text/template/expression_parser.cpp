#include "text/template/expression_parser.h"

#include <algorithm>
#include <charconv>
#include <set>

#include "base/fail.h"

namespace brinco::jinja {
namespace {

void add_operand(Expression& parent, Expression operand) {
  parent.height = std::max(parent.height, operand.height + 1);
  if (parent.height > kMaxExpressionHeight) fail("an expression chains more than ", kMaxExpressionHeight, " operators");
  parent.operands.push_back(std::move(operand));
}

template <typename Number>
Number read_number(const std::string& text) {
  Number number = 0;
  if (std::from_chars(text.data(), text.data() + text.size(), number).ec != std::errc()) {
    fail("a number beyond 64 bits is not supported");
  }
  return number;
}

}  // namespace

ExpressionParser::ExpressionParser(std::vector<Lexeme> lexemes, int& line) : lexemes_(std::move(lexemes)), line_(line) {
  line_ = peek().line;
}

const Lexeme& ExpressionParser::peek(std::size_t ahead) const {
  return lexemes_[std::min(at_ + ahead, lexemes_.size() - 1)];
}

const Lexeme& ExpressionParser::next() {
  const Lexeme& lexeme = peek();
  ++at_;
  line_ = peek().line;
  return lexeme;
}

bool ExpressionParser::at(std::string_view word, std::size_t ahead) const {
  const Lexeme& lexeme = peek(ahead);
  return (lexeme.type == Lexeme::kName || lexeme.type == Lexeme::kSymbol) && lexeme.text == word;
}

bool ExpressionParser::at_any(std::initializer_list<std::string_view> words) const {
  return std::any_of(words.begin(), words.end(), [this](std::string_view word) { return at(word); });
}

bool ExpressionParser::skip(std::string_view word) {
  if (!at(word)) return false;
  next();
  return true;
}

void ExpressionParser::expect(std::string_view word) {
  if (!skip(word)) unexpected(cat("'", word, "'"));
}

std::string ExpressionParser::expect_name() {
  if (peek().type != Lexeme::kName) unexpected("a name");
  return next().text;
}

void ExpressionParser::unexpected(std::string_view wanted) const {
  const bool quotable = peek().type != Lexeme::kString && peek().type != Lexeme::kText;
  fail("expected ", wanted, ", found ", quotable ? "'" + peek().text + "'" : "a string");
}

Expression ExpressionParser::make(Expression::Type type, std::string name) const {
  return {.type = type, .line = line_, .name = std::move(name)};
}

Expression ExpressionParser::wrap(Expression::Type type, Expression operand, std::string name) const {
  Expression result = make(type, std::move(name));
  add_operand(result, std::move(operand));
  return result;
}

Expression ExpressionParser::constant(Value value) const { return {.line = line_, .value = std::move(value)}; }

Expression ExpressionParser::expression() {
  const Nesting level = nest();
  Expression value = disjunction();
  while (skip("if")) {
    value = wrap(Expression::kInlineIf, std::move(value));
    add_operand(value, disjunction());
    if (skip("else")) add_operand(value, expression());
  }
  return value;
}

Expression ExpressionParser::expressions(bool allow_inline_if) {
  Expression first = allow_inline_if ? expression() : disjunction();
  if (!at(",")) return first;
  Expression tuple = wrap(Expression::kTuple, std::move(first));
  while (skip(",") && !at_any({"}}", "%}", ")"})) add_operand(tuple, allow_inline_if ? expression() : disjunction());
  return tuple;
}

Expression ExpressionParser::target(bool allow_attributes) {
  const Nesting level = nest();
  Expression tuple = make(Expression::kTuple);
  bool several = false;
  do {
    if (skip("(")) {
      add_operand(tuple, target(false));
      expect(")");
    } else {
      Expression name = primary();
      if (name.type != Expression::kVariable) fail("only a name can be assigned to");
      if (allow_attributes && skip(".")) name = wrap(Expression::kAttribute, std::move(name), expect_name());
      add_operand(tuple, std::move(name));
    }
    several |= at(",");
  } while (skip(",") && !at(")"));
  if (several) return tuple;
  return std::move(tuple.operands[0]);
}

Expression ExpressionParser::disjunction() {
  Expression value = conjunction();
  while (skip("or")) {
    value = wrap(Expression::kOr, std::move(value));
    add_operand(value, conjunction());
  }
  return value;
}

Expression ExpressionParser::conjunction() {
  Expression value = negation();
  while (skip("and")) {
    value = wrap(Expression::kAnd, std::move(value));
    add_operand(value, negation());
  }
  return value;
}

Expression ExpressionParser::negation() {
  if (!skip("not")) return comparison();
  const Nesting level = nest();
  return wrap(Expression::kNot, negation());
}

Expression ExpressionParser::comparison() {
  const auto at_operator = [this] {
    return at_any({"==", "!=", "<", "<=", ">", ">=", "in"}) || (at("not") && at("in", 1));
  };
  Expression value = arithmetic(0);
  if (!at_operator()) return value;
  value = wrap(Expression::kCompare, std::move(value));
  while (at_operator()) {
    value.labels.emplace_back(skip("not") ? "not " : "");
    value.labels.back() += next().text;
    add_operand(value, arithmetic(0));
  }
  return value;
}

Expression ExpressionParser::arithmetic(std::size_t level) {
  static const std::vector<std::vector<std::string_view>> kLevels = {{"+", "-"}, {"~"}, {"*", "/", "//", "%"}, {"**"}};
  if (level == kLevels.size()) return filtered();
  Expression value = arithmetic(level + 1);
  while (std::any_of(kLevels[level].begin(), kLevels[level].end(), [this](auto op) { return at(op); })) {
    value = wrap(Expression::kOperator, std::move(value), peek().text);
    next();
    add_operand(value, arithmetic(level + 1));
  }
  return value;
}

Expression ExpressionParser::filtered() {
  Expression value = signed_value();
  while (at_any({"|", "is"})) value = next().text == "|" ? filter(std::move(value)) : test(std::move(value));
  return value;
}

Expression ExpressionParser::signed_value() {
  if (!at_any({"+", "-"})) return postfix(primary());
  const Nesting level = nest();
  Expression value = make(Expression::kSign, next().text);
  add_operand(value, signed_value());
  return value;
}

Expression ExpressionParser::postfix(Expression value) {
  while (at_any({".", "[", "("})) {
    if (at("(")) {
      value = wrap(Expression::kCall, std::move(value));
      arguments(value);
    } else if (next().text == "[") {
      value = subscript(std::move(value));
    } else if (peek().type == Lexeme::kInteger) {
      value = wrap(Expression::kItem, std::move(value));
      add_operand(value, number());
    } else {
      value = wrap(Expression::kAttribute, std::move(value));
      value.name = expect_name();
    }
  }
  return value;
}

Expression ExpressionParser::subscript(Expression value) {
  const auto bound = [this] { return at_any({":", "]"}) ? constant(Value()) : expression(); };
  value = wrap(Expression::kItem, std::move(value));
  if (at("]")) unexpected("an index");
  add_operand(value, bound());
  if (skip(":")) {
    value.type = Expression::kSlice;
    add_operand(value, bound());
    add_operand(value, skip(":") ? bound() : constant(Value()));
  }
  expect("]");
  return value;
}

Expression ExpressionParser::filter(Expression value) {
  value = wrap(Expression::kFilter, std::move(value));
  value.name = expect_name();
  if (at("(")) arguments(value);
  return value;
}

Expression ExpressionParser::test(Expression value) {
  const bool negated = skip("not");
  value = wrap(Expression::kTest, std::move(value));
  value.name = expect_name();
  if (at("(")) {
    arguments(value);
  } else if (at("is")) {
    fail("tests cannot be chained");
  } else if (peek().type == Lexeme::kSymbol ? at_any({"[", "{"}) : !at_any({"else", "or", "and"})) {
    add_operand(value, postfix(primary()));
  }
  if (negated) return wrap(Expression::kNot, std::move(value));
  return value;
}

Expression ExpressionParser::primary() {
  if (skip("true") || skip("True")) return constant(Value::boolean(true));
  if (skip("false") || skip("False")) return constant(Value::boolean(false));
  if (skip("none") || skip("None")) return constant(Value());
  if (skip("[")) return collection(Expression::kList, "]");
  if (skip("{")) return collection(Expression::kDict, "}");
  if (skip("(")) {
    Expression value = at(")") ? make(Expression::kTuple) : expressions();
    expect(")");
    return value;
  }
  switch (peek().type) {
    case Lexeme::kName: {
      Expression variable = make(Expression::kVariable);
      variable.name = expect_name();
      return variable;
    }
    case Lexeme::kString: {
      std::string text;
      while (peek().type == Lexeme::kString) text += next().text;
      return constant(Value::string(std::move(text)));
    }
    case Lexeme::kInteger:
    case Lexeme::kFloat: return number();
    default: unexpected("an expression");
  }
}

Expression ExpressionParser::number() {
  const Lexeme& lexeme = next();
  return constant(lexeme.type == Lexeme::kInteger ? Value::integer(read_number<std::int64_t>(lexeme.text))
                                                  : Value::real(read_number<double>(lexeme.text)));
}

Expression ExpressionParser::collection(Expression::Type type, std::string_view close) {
  Expression result = make(type);
  while (!at(close)) {
    add_operand(result, expression());
    if (type == Expression::kDict) {
      expect(":");
      add_operand(result, expression());
    }
    if (!skip(",")) break;
  }
  expect(close);
  return result;
}

void ExpressionParser::arguments(Expression& call) {
  expect("(");
  std::set<std::string> seen;
  while (!at(")")) {
    if (at_any({"*", "**"})) fail("unpacking arguments with * or ** is not supported");
    if (peek().type == Lexeme::kName && at("=", 1)) {
      call.labels.push_back(next().text);
      if (!seen.insert(call.labels.back()).second) fail("the argument '", call.labels.back(), "' is given twice");
      next();
    } else if (!call.labels.empty()) {
      fail("an argument without a name follows one with a name");
    }
    add_operand(call, expression());
    if (!skip(",")) break;
  }
  expect(")");
}

}  // namespace brinco::jinja
