#pragma once

#include <cstddef>
#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "text/template/lexer.h"
#include "text/template/syntax.h"

namespace brinco::jinja {

// Parses expressions from lexemes, with Jinja's precedence. It keeps `line` set to the current lexeme's line.
class ExpressionParser {
 public:
  ExpressionParser(std::vector<Lexeme> lexemes, int& line);

  const Lexeme& peek(std::size_t ahead = 0) const;
  const Lexeme& next();
  // A word is a name or a symbol.
  bool at(std::string_view word, std::size_t ahead = 0) const;
  bool skip(std::string_view word);
  void expect(std::string_view word);
  std::string expect_name();
  [[noreturn]] void unexpected(std::string_view wanted) const;

  Nesting nest() { return {depth_, kMaxSyntaxDepth}; }

  Expression expression();
  // One expression, or a tuple of several. If `allow_inline_if` is false, an `if` ends the expression.
  Expression expressions(bool allow_inline_if = true);
  // The target of an assignment: a name, a namespace's attribute, or a tuple of those.
  Expression target(bool allow_attributes);
  // Applies the filter whose name comes next.
  Expression filter(Expression value);

 private:
  Expression make(Expression::Type type, std::string name = {}) const;
  Expression wrap(Expression::Type type, Expression operand, std::string name = {}) const;
  Expression constant(Value value) const;
  bool at_any(std::initializer_list<std::string_view> words) const;

  Expression disjunction();
  Expression conjunction();
  Expression negation();
  Expression comparison();
  Expression arithmetic(std::size_t level);
  Expression filtered();
  Expression signed_value();
  Expression postfix(Expression value);
  Expression subscript(Expression value);
  Expression test(Expression value);
  Expression primary();
  Expression number();
  Expression collection(Expression::Type type, std::string_view close);
  void arguments(Expression& call);

  std::vector<Lexeme> lexemes_;
  int& line_;
  std::size_t at_ = 0;
  int depth_ = 0;
};

}  // namespace brinco::jinja
