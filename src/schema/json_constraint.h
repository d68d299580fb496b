// Constrains one model's replies to JSON schemas.
#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "base/text_codec.h"
#include "sample/constraint.h"

namespace brinco::schema {

struct SharedModelState;

// compile() is thread-safe. The constraints that it creates share state, so they must all be used on one thread.
class JsonConstraints {
 public:
  static constexpr std::size_t kMaxMarkerBytes = 1024;

  // The arguments are TextCodec's. The vocabulary must outlive the constraints.
  JsonConstraints(const Vocabulary& vocabulary, int width, Encode encode)
      : vocabulary_(vocabulary), width_(width), encode_(std::move(encode)) {}

  // `schema` and `after` are Request::json_schema and json_after. Tokens in `eos` are allowed only after a complete
  // value. The first call also indexes the vocabulary. Throws InvalidArgument.
  ConstraintMaker compile(const std::string& schema, const std::string& after, const std::vector<Token>& eos,
                          std::uint64_t tenant = 0) const;

 private:
  const Vocabulary& vocabulary_;
  int width_;
  Encode encode_;
  mutable std::mutex mutex_;
  mutable std::shared_ptr<SharedModelState> shared_;
};

}  // namespace brinco::schema
