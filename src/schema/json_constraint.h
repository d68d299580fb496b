// Constrains one model's replies to JSON schemas.
#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "base/text_codec.h"
#include "sample/constraint.h"
#include "schema/reply_rules.h"

namespace brinco::schema {

struct SharedModelState;

// compile() is thread-safe. The constraints that it creates share state, so they must all be used on one thread.
class JsonConstraints {
 public:
  // The arguments are TextCodec's. The vocabulary must outlive the constraints.
  JsonConstraints(const Vocabulary& vocabulary, int width, Encode encode)
      : vocabulary_(vocabulary), width_(width), encode_(std::move(encode)) {}

  // Tokens in `eos` are allowed only where the reply is whole. If `note` is given, it receives Grammar::note. The first
  // call also indexes the vocabulary. Throws InvalidArgument.
  ConstraintMaker compile(const ReplyRules& reply, const std::vector<Token>& eos, std::uint64_t tenant = 0,
                          std::string* note = nullptr) const;

  // The same for a reply that is one value. `schema` and `after` are Request::json_schema and json_after.
  ConstraintMaker compile(const std::string& schema, const std::string& after, const std::vector<Token>& eos,
                          std::uint64_t tenant = 0) const {
    return compile({.schema = schema, .after = after}, eos, tenant);
  }

 private:
  const Vocabulary& vocabulary_;
  int width_;
  Encode encode_;
  mutable std::mutex mutex_;
  mutable std::shared_ptr<SharedModelState> shared_;
};

}  // namespace brinco::schema
