// The syntax tree of a template, and the functions that build, check and run it. Each keeps `line` set to the line that
// it is working on, so that the caller can locate an error.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "text/template/value.h"

namespace brinco::jinja {

// The comment on each type lists its operands, and then any other fields that it uses.
struct Expression {
  enum Type {
    kConstant,   // value
    kVariable,   // name
    kList,       // items...
    kTuple,      // items...
    kDict,       // key, value, key, value...
    kAttribute,  // object; name
    kItem,       // object, key
    kSlice,      // object, start, stop, step
    kCall,       // function, arguments...; labels name the last arguments
    kFilter,     // value, arguments...; name; labels as in kCall
    kTest,       // as kFilter
    kCaptured,   // the text of the filter block that this is part of
    kSign,       // value; name is the sign
    kOperator,   // left, right; name is the operator
    kCompare,    // values...; labels are the operators between them
    kNot,        // value
    kAnd,        // left, right
    kOr,         // left, right
    kInlineIf,   // value, condition, and optionally the alternative
  };

  Type type = kConstant;
  int line = 0;
  int height = 1;
  std::string name;
  Value value;
  std::vector<Expression> operands;
  std::vector<std::string> labels;
};

struct Statement;

struct Block {
  std::vector<Statement> statements;
  // Names that are undefined from the start of this block, whatever the caller passed. See check_scopes().
  std::vector<std::string> undefined_at_start;
};

struct Statement {
  enum Type {
    kPrint,       // expressions: value
    kIf,          // expressions: conditions; blocks: one each, and optionally the else
    kFor,         // expressions: target, sequence, optionally a condition; blocks: body, else
    kSet,         // expressions: target, value
    kSetBlock,    // expressions: target; blocks: body
    kWith,        // expressions: target, value, target, value...; blocks: body
    kFilter,      // expressions: filters applied to kCaptured; blocks: body
    kMacro,       // names: its own, then its parameters; expressions: defaults of the last ones; blocks: body
    kGeneration,  // blocks: body
    kBreak,
    kContinue,
  };

  Type type = kPrint;
  int line = 0;
  std::vector<std::string> names;
  std::vector<Expression> expressions;
  std::vector<Block> blocks;
};

Block parse(std::string_view source, int& line);

// Refuses what Jinja refuses when it compiles, and fills Block::undefined_at_start.
void check_scopes(Block& root, int& line);

// `variables` has strings for keys. Needs a Budget on this thread. Many threads may render one tree.
std::string render(const Block& root, const Entries& variables, int& line);

}  // namespace brinco::jinja
