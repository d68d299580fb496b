// Holding replies to JSON schemas, for one model.
#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "base/text_codec.h"
#include "sample/constraint.h"

namespace brinco::schema {

struct Lexicon;

// Thread-safe. The constraints that it leads to must all be used on one thread.
class JsonConstraints {
 public:
  static constexpr std::size_t kMaxMarkerBytes = 1024;

  // The arguments are TextCodec's. The vocabulary must outlive the constraints.
  JsonConstraints(const Vocabulary& vocabulary, int width, Encode encode)
      : vocabulary_(vocabulary), width_(width), encode_(std::move(encode)) {}

  // Takes Request::json_schema and json_after. A token of `eos` may come only after a whole value. The first call also
  // indexes the vocabulary. Throws InvalidArgument.
  ConstraintMaker compile(const std::string& schema, const std::string& after, const std::vector<Token>& eos,
                          std::uint64_t tenant = 0) const;

 private:
  const Vocabulary& vocabulary_;
  int width_;
  Encode encode_;
  mutable std::mutex mutex_;
  mutable std::shared_ptr<Lexicon> lexicon_;
};

}  // namespace brinco::schema
