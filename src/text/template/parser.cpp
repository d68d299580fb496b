// Parses statements. Expressions are parsed by ExpressionParser.
#include <algorithm>
#include <set>

#include "base/fail.h"
#include "text/template/expression_parser.h"
#include "text/template/syntax.h"

namespace brinco::jinja {
namespace {

class Parser {
 public:
  Parser(std::string_view source, int& line) : in_(lex(source, line), line), line_(line) {}

  // Reads up to the end of the source, or into a tag that starts with one of `ends`.
  Block statements(std::initializer_list<std::string_view> ends) {
    const Nesting level = in_.nest();
    Block block;
    while (in_.peek().type != Lexeme::kEnd) {
      Statement statement{.line = line_};
      if (in_.peek().type == Lexeme::kText) {
        statement.expressions.push_back({.line = statement.line, .value = Value::string(in_.next().text)});
      } else if (in_.skip("{{")) {
        statement.expressions.push_back(in_.expressions());
        in_.expect("}}");
      } else {
        in_.expect("{%");
        if (std::any_of(ends.begin(), ends.end(), [this](auto end) { return in_.at(end); })) break;
        read_tag(statement);
        in_.expect("%}");
      }
      block.statements.push_back(std::move(statement));
    }
    return block;
  }

 private:
  // Reads the end of the current tag, a body, and the word that ends the body, which it returns.
  std::string read_body(Statement& statement, std::initializer_list<std::string_view> ends) {
    in_.skip(":");
    in_.expect("%}");
    statement.blocks.push_back(statements(ends));
    if (in_.peek().type == Lexeme::kEnd) {
      line_ = statement.line;
      fail("this block has no '", *ends.begin(), "'");
    }
    return in_.next().text;
  }

  void read_tag(Statement& statement) {
    const std::string tag = in_.expect_name();
    if (tag == "if") return read_if(statement);
    if (tag == "for") return read_for(statement);
    if (tag == "set") return read_set(statement);
    if (tag == "with") return read_with(statement);
    if (tag == "filter") return read_filter(statement);
    if (tag == "macro") return read_macro(statement);
    if (tag == "generation") {
      statement.type = Statement::kGeneration;
      read_body(statement, {"endgeneration"});
    } else if (tag == "break" || tag == "continue") {
      statement.type = tag == "break" ? Statement::kBreak : Statement::kContinue;
    } else {
      const bool closing = tag.starts_with("end") || tag == "else" || tag == "elif";
      fail("the tag '", tag, closing ? "' is out of place" : "' is not supported");
    }
  }

  void read_if(Statement& statement) {
    statement.type = Statement::kIf;
    std::string end;
    do {
      statement.expressions.push_back(in_.expressions(false));
      end = read_body(statement, {"endif", "elif", "else"});
    } while (end == "elif");
    if (end == "else") read_body(statement, {"endif"});
  }

  void read_for(Statement& statement) {
    statement.type = Statement::kFor;
    statement.expressions.push_back(in_.target(false));
    in_.expect("in");
    statement.expressions.push_back(in_.expressions(false));
    if (in_.skip("if")) statement.expressions.push_back(in_.expression());
    if (in_.at("recursive")) fail("recursive loops are not supported");
    if (read_body(statement, {"endfor", "else"}) == "else") {
      read_body(statement, {"endfor"});
    } else {
      statement.blocks.emplace_back();
    }
  }

  void read_set(Statement& statement) {
    statement.expressions.push_back(in_.target(true));
    if (in_.skip("=")) {
      statement.type = Statement::kSet;
      statement.expressions.push_back(in_.expressions());
      return;
    }
    if (in_.at("|")) fail("a filter on a 'set' block is not supported");
    statement.type = Statement::kSetBlock;
    read_body(statement, {"endset"});
  }

  void read_with(Statement& statement) {
    statement.type = Statement::kWith;
    while (!in_.at("%}")) {
      if (!statement.expressions.empty()) in_.expect(",");
      statement.expressions.push_back(in_.target(false));
      in_.expect("=");
      statement.expressions.push_back(in_.expression());
    }
    read_body(statement, {"endwith"});
  }

  void read_filter(Statement& statement) {
    statement.type = Statement::kFilter;
    Expression chain{.type = Expression::kCaptured, .line = line_};
    do chain = in_.filter(std::move(chain));
    while (in_.skip("|"));
    statement.expressions.push_back(std::move(chain));
    read_body(statement, {"endfilter"});
  }

  void read_macro(Statement& statement) {
    statement.type = Statement::kMacro;
    statement.names.push_back(in_.expect_name());
    in_.expect("(");
    std::set<std::string> seen;
    while (!in_.skip(")")) {
      if (!seen.empty()) in_.expect(",");
      const std::string& name = statement.names.emplace_back(in_.expect_name());
      if (!seen.insert(name).second) fail("the parameter '", name, "' appears twice");
      if (in_.skip("=")) {
        statement.expressions.push_back(in_.expression());
      } else if (!statement.expressions.empty()) {
        fail("a parameter without a default follows one with a default");
      }
    }
    read_body(statement, {"endmacro"});
  }

  ExpressionParser in_;
  int& line_;
};

}  // namespace

Block parse(std::string_view source, int& line) { return Parser(source, line).statements({}); }

}  // namespace brinco::jinja
