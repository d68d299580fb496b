// Reads SentencePiece's .model file. It is a protocol buffer, and only a few of its fields affect encoding.
#include <bit>
#include <cstdint>

#include "text/tokenizer/readers.h"

namespace brinco::text {
namespace {

using Model = SentencePieceModel;

class Field {
 public:
  // Takes the next field off the front of a message.
  explicit Field(std::string_view& message) {
    const std::uint64_t tag = take_varint(message);
    number_ = tag >> 3;
    wire_ = static_cast<Wire>(tag & 7);
    switch (wire_) {
      case kVarint: value_ = take_varint(message); break;
      case kFixed64: take(message, 8); break;
      case kBytes: take(message, take_varint(message)); break;
      case kFixed32: take(message, 4); break;
      default: damaged("a field is of no known type");
    }
  }

  std::uint64_t number() const { return number_; }
  std::uint64_t integer() const { return as(kVarint).value_; }
  bool flag() const { return integer() != 0; }
  std::string_view bytes() const { return as(kBytes).bytes_; }

  float real() const {
    std::uint32_t bits = 0;
    for (int i = 3; i >= 0; --i) bits = bits << 8 | static_cast<unsigned char>(as(kFixed32).bytes_[i]);
    return std::bit_cast<float>(bits);
  }

  [[noreturn]] static void damaged(const std::string& reason) { fail("damaged or cut short: ", reason); }

 private:
  enum Wire : std::uint8_t { kVarint = 0, kFixed64 = 1, kBytes = 2, kFixed32 = 5 };

  static std::uint64_t take_varint(std::string_view& message) {
    std::uint64_t value = 0;
    for (int shift = 0; shift < 64 && !message.empty(); shift += 7) {
      const auto byte = static_cast<unsigned char>(message.front());
      message.remove_prefix(1);
      value |= std::uint64_t{byte & 0x7FU} << shift;
      if (byte < 0x80) return value;
    }
    damaged("a number does not end");
  }

  void take(std::string_view& message, std::uint64_t size) {
    if (size > message.size()) damaged(cat("a field claims ", size, " bytes where ", message.size(), " are left"));
    bytes_ = message.substr(0, size);
    message.remove_prefix(size);
  }

  const Field& as(Wire wire) const {
    if (wire != wire_) damaged(cat("field ", number_, " is of the wrong type"));
    return *this;
  }

  std::uint64_t number_;
  Wire wire_;
  std::uint64_t value_ = 0;
  std::string_view bytes_;
};

Model::Piece read_piece(std::string_view message) {
  enum { kText = 1, kScore, kType };
  Model::Piece piece;
  while (!message.empty()) {
    const Field field(message);
    if (field.number() == kText) piece.text = field.bytes();
    if (field.number() == kScore) piece.score = field.real();
    if (field.number() == kType) piece.type = static_cast<Model::Type>(field.integer());
  }
  if (piece.text.empty()) Field::damaged("a piece is empty");
  return piece;
}

void read_trainer_spec(std::string_view message, Model& model) {
  enum { kModelType = 3, kWhitespaceAsSuffix = 24, kByteFallback = 35 };
  enum { kUnigram = 1, kBpe };
  while (!message.empty()) {
    const Field field(message);
    if (field.number() == kByteFallback) model.byte_fallback = field.flag();
    if (field.number() == kWhitespaceAsSuffix && field.flag()) fail("treat_whitespace_as_suffix: not supported");
    if (field.number() != kModelType) continue;
    if (field.integer() != kUnigram && field.integer() != kBpe) fail("model_type: only UNIGRAM and BPE are supported");
    model.algorithm = field.integer() == kBpe ? Model::Algorithm::kBpe : Model::Algorithm::kUnigram;
  }
}

enum NormalizerField { kCharsmap = 2, kDummyPrefix, kRemoveExtraWhitespaces, kEscapeWhitespaces };

void read_normalizer_spec(std::string_view message, Model& model) {
  while (!message.empty()) {
    const Field field(message);
    if (field.number() == kCharsmap) model.charsmap = field.bytes();
    if (field.number() == kDummyPrefix && !field.flag()) model.dummy_prefix = Model::DummyPrefix::kNone;
    if (field.number() == kRemoveExtraWhitespaces) model.remove_extra_whitespaces = field.flag();
    if (field.number() == kEscapeWhitespaces && !field.flag()) fail("escape_whitespaces: only true is supported");
  }
}

}  // namespace

Model read_model_file(std::string_view bytes) {
  enum { kPiece = 1, kTrainerSpec, kNormalizerSpec, kDenormalizerSpec = 5 };
  // A model starts with a piece, whose tag byte is '\n'. Llama 3's tokenizer.model is a different, base64 format.
  if (!bytes.starts_with('\n')) fail("not a SentencePiece model; the folder needs a tokenizer.json");
  // The file omits fields that have their default value, so start from those defaults.
  Model model{.algorithm = Model::Algorithm::kUnigram, .byte_fallback = false, .remove_extra_whitespaces = true};
  model.inline_user_defined = true;
  bool complete = false;
  while (!bytes.empty()) {
    const Field field(bytes);
    if (field.number() == kPiece) {
      if (model.pieces.size() > kMaxTokenId) fail("more than ", kMaxTokenId + 1, " pieces");
      model.pieces.push_back(read_piece(field.bytes()));
    } else if (field.number() == kTrainerSpec) {
      read_trainer_spec(field.bytes(), model);
    } else if (field.number() == kNormalizerSpec) {
      read_normalizer_spec(field.bytes(), model);
      complete = true;
    } else if (field.number() == kDenormalizerSpec) {
      for (std::string_view spec = field.bytes(); !spec.empty();) {
        const Field rule(spec);
        if (rule.number() == kCharsmap && !rule.bytes().empty()) fail("denormalizer_spec: not supported");
      }
    }
  }
  if (!complete) Field::damaged("normalizer_spec is missing");
  return model;
}

}  // namespace brinco::text
