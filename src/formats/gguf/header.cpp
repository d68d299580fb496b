#include "formats/gguf/header.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <memory>

#include "base/fail.h"
#include "base/file.h"
#include "formats/names.h"

namespace brinco::gguf {
namespace {

static_assert(std::endian::native == std::endian::little, "values are read as they are stored");

constexpr std::string_view kMagic = "GGUF";
constexpr std::uint64_t kMaxNameBytes = 256;
constexpr std::uint32_t kMaxDimensions = 4;
constexpr std::uint64_t kMaxValues = std::uint64_t{1} << 48;
constexpr std::uint64_t kMaxOffset = std::uint64_t{1} << 60;
constexpr char kListPlaceholder[] = "(a list)";

enum ValueType : std::uint32_t { kU8, kI8, kU16, kI16, kU32, kI32, kF32, kBool, kString, kList, kU64, kI64, kF64 };

// The size of each ValueType. For a string, this is the size of its length prefix.
constexpr std::size_t kValueBytes[] = {1, 1, 2, 2, 4, 4, 4, 1, 8, 0, 8, 8, 8};

template <typename T>
T load(const char* bytes) {
  T value;
  std::memcpy(&value, bytes, sizeof value);
  return value;
}

double load_number(std::uint32_t type, const char* bytes) {
  switch (type) {
    case kI8: return load<std::int8_t>(bytes);
    case kU16: return load<std::uint16_t>(bytes);
    case kI16: return load<std::int16_t>(bytes);
    case kU32: return load<std::uint32_t>(bytes);
    case kI32: return load<std::int32_t>(bytes);
    case kF32: return load<float>(bytes);
    case kU64: return static_cast<double>(load<std::uint64_t>(bytes));
    case kI64: return static_cast<double>(load<std::int64_t>(bytes));
    case kF64: return load<double>(bytes);
    default: return load<std::uint8_t>(bytes);
  }
}

// Reads a header front to back. GGUF does not store the header's length, so the file is read on demand.
class Cursor {
 public:
  explicit Cursor(const Source& source)
      : source_(source),
        capacity_(std::min(source.size, kMaxHeaderBytes)),
        buffer_(std::make_unique_for_overwrite<char[]>(capacity_)) {}

  std::uint64_t position() const { return position_; }
  std::string_view since(std::uint64_t start) const { return {buffer_.get() + start, position_ - start}; }

  // Consumes `count` bytes. The view is valid as long as the cursor.
  std::string_view take(std::uint64_t count) {
    if (count > source_.size - position_) {
      refuse("needs ", count, " bytes at byte ", position_, ", but the file is cut short at ", source_.size, " bytes");
    }
    if (count > capacity_ - position_) refuse("takes the header past the limit of ", kMaxHeaderBytes, " bytes");
    position_ += count;
    if (position_ > filled_) {
      constexpr std::uint64_t kReadAhead = 1 << 18;
      const std::uint64_t end = std::min(position_ + kReadAhead, capacity_);
      source_.read(filled_, end - filled_, buffer_.get() + filled_);
      filled_ = end;
    }
    return since(position_ - count);
  }

  template <typename T>
  T number() {
    return load<T>(take(sizeof(T)).data());
  }

  std::uint64_t count(const char* noun, std::uint64_t limit) {
    const auto claimed = number<std::uint64_t>();
    if (claimed > limit) refuse("claims ", claimed, " ", noun, ", over the limit of ", limit);
    return claimed;
  }

  std::string_view string() { return take(number<std::uint64_t>()); }
  std::string name() { return std::string(take(count("bytes for its name", kMaxNameBytes))); }

  template <typename... Parts>
  [[noreturn]] void refuse(const Parts&... reason) const {
    fail(source_.origin, ": ", subject, " ", reason...);
  }

  std::string subject = "the header";  // the thing being read, for error messages

 private:
  const Source& source_;
  std::uint64_t capacity_;
  std::unique_ptr<char[]> buffer_;
  std::uint64_t position_ = 0;
  std::uint64_t filled_ = 0;
};

std::string first_bytes(const Source& source) {
  std::string start(std::min<std::uint64_t>(source.size, 32), '\0');
  if (!start.empty()) source.read(0, start.size(), start.data());
  return start;
}

void check_magic(const Source& source) {
  const std::string start = first_bytes(source);
  if (start.starts_with(kMagic)) return;
  if (start.starts_with(kLfsPointerStart)) fail(source.origin, ": ", kLfsPointerAdvice);
  for (const char* older : {"lmgg", "fmgg", "tjgg"}) {
    if (start.starts_with(older))
      fail(source.origin, ": this is a GGML file, which is older than GGUF and not supported");
  }
  fail(source.origin, start.empty() ? ": the file is empty" : ": not a GGUF file");
}

void check_version(Cursor& cursor) {
  const auto version = cursor.number<std::uint32_t>();
  if (version != 0 && (version & 0xFFFF) == 0) cursor.refuse("is big-endian, which is not supported");
  if (version != 2 && version != 3) cursor.refuse("is of GGUF version ", version, "; only 2 and 3 are supported");
}

std::uint32_t read_value_type(Cursor& cursor) {
  const auto type = cursor.number<std::uint32_t>();
  if (type > kF64) cursor.refuse("has the unknown value type ", type);
  return type;
}

Metadata::List read_list(Cursor& cursor) {
  Metadata::List list{.item_type = read_value_type(cursor)};
  if (list.item_type == kList) cursor.refuse("is a list of lists, which is not supported");
  list.count = cursor.count("items", kMaxListItems);
  const std::uint64_t start = cursor.position();
  if (list.item_type == kString) {
    for (std::size_t i = 0; i < list.count; ++i) cursor.string();
  } else {
    cursor.take(list.count * kValueBytes[list.item_type]);
  }
  list.bytes = cursor.since(start);
  return list;
}

void read_entry(Cursor& cursor, Metadata& metadata) {
  const std::string key = cursor.name();
  cursor.subject = excerpt(key);
  const auto [entry, is_new] = metadata.values.try_emplace(key);
  if (!is_new) cursor.refuse("is given twice");
  const std::uint32_t type = read_value_type(cursor);
  if (type == kList) {
    metadata.lists[key] = read_list(cursor);
    entry->second = std::string(kListPlaceholder);
  } else if (type == kString) {
    entry->second = std::string(cursor.string());
  } else if (type == kBool) {
    entry->second = cursor.number<std::uint8_t>() != 0;
  } else {
    entry->second = load_number(type, cursor.take(kValueBytes[type]).data());
  }
}

// The entry's `begin` is relative to the data section here. read_header makes it relative to the file.
TensorEntry read_tensor(Cursor& cursor, std::uint64_t alignment) {
  TensorEntry tensor{.name = cursor.name()};
  cursor.subject = "tensor " + excerpt(tensor.name);
  const auto dimensions = cursor.number<std::uint32_t>();
  if (dimensions > kMaxDimensions) cursor.refuse("claims ", dimensions, " dimensions, over the limit of 4");
  std::uint64_t values = 1;
  for (std::uint32_t i = 0; i < dimensions; ++i) {
    const auto size = cursor.number<std::uint64_t>();
    if (size == 0 || size > kMaxValues / values) cursor.refuse("has an impossible dimension of ", size);
    values *= size;
    tensor.shape.push_back(static_cast<std::int64_t>(size));
  }
  // Writers differ in whether they list outer dimensions of 1.
  tensor.shape.resize(kMaxDimensions, 1);
  while (tensor.shape.size() > 1 && tensor.shape.back() == 1) tensor.shape.pop_back();
  std::reverse(tensor.shape.begin(), tensor.shape.end());

  tensor.type = cursor.number<std::uint32_t>();
  tensor.begin = cursor.number<std::uint64_t>();
  if (tensor.begin > kMaxOffset) cursor.refuse("has an impossible offset of ", tensor.begin);
  if (tensor.begin % alignment != 0) cursor.refuse("has offset ", tensor.begin, ", not a multiple of ", alignment);
  return tensor;
}

const Metadata::List& list_of(const Metadata& metadata, const std::string& key, const char* items,
                              bool (*accepts_type)(std::uint32_t type)) {
  if (!metadata.has(key)) metadata.refuse(key, "is missing");
  const auto found = metadata.lists.find(key);
  if (found == metadata.lists.end() || !accepts_type(found->second.item_type)) {
    metadata.refuse(key, cat("must be a list of ", items));
  }
  return found->second;
}

}  // namespace

Source Source::file(const std::filesystem::path& path) {
  const auto file = std::make_shared<const File>(path);
  return {path.string(), file->size(),
          [file](std::uint64_t offset, std::size_t count, void* out) { file->read(offset, count, out); }};
}

Source Source::memory(std::string_view bytes) {
  return {"GGUF in memory", bytes.size(), [bytes](std::uint64_t offset, std::size_t count, void* out) {
            std::copy_n(bytes.data() + offset, count, static_cast<char*>(out));
          }};
}

std::vector<std::string_view> Metadata::texts(const std::string& key) const {
  const List& list = list_of(*this, key, "strings", [](std::uint32_t type) { return type == kString; });
  std::vector<std::string_view> items(list.count);
  const char* at = list.bytes.data();
  for (std::string_view& item : items) {
    item = {at + sizeof(std::uint64_t), load<std::uint64_t>(at)};
    at = item.data() + item.size();
  }
  return items;
}

std::vector<float> Metadata::numbers(const std::string& key) const {
  const List& list = list_of(*this, key, "numbers", [](std::uint32_t type) { return type != kString; });
  std::vector<float> items(list.count);
  for (std::size_t i = 0; i < items.size(); ++i) {
    items[i] = static_cast<float>(load_number(list.item_type, &list.bytes[i * kValueBytes[list.item_type]]));
  }
  return items;
}

std::string_view Metadata::bytes(const std::string& key) const {
  return list_of(*this, key, "bytes", [](std::uint32_t type) { return type == kU8 || type == kI8; }).bytes;
}

Header read_header(const Source& source) {
  check_magic(source);
  Cursor cursor(source);
  cursor.take(kMagic.size());
  check_version(cursor);
  const std::uint64_t tensors = cursor.count("tensors", kMaxTensors);
  const std::uint64_t keys = cursor.count("keys", kMaxKeys);

  Header header;
  header.metadata.origin = source.origin;
  for (std::uint64_t i = 1; i <= keys; ++i) {
    cursor.subject = "key number " + std::to_string(i);
    read_entry(cursor, header.metadata);
  }
  const std::uint64_t alignment = header.metadata.count("general.alignment", 32, 1 << 30);
  for (std::uint64_t i = 1; i <= tensors; ++i) {
    cursor.subject = "tensor number " + std::to_string(i);
    header.tensors.push_back(read_tensor(cursor, alignment));
  }
  const std::uint64_t data_start = (cursor.position() + alignment - 1) / alignment * alignment;
  for (TensorEntry& tensor : header.tensors) tensor.begin += data_start;
  return header;
}

bool has_magic(const std::filesystem::path& path) {
  try {
    return first_bytes(Source::file(path)).starts_with(kMagic);
  } catch (const Error&) {
    return false;
  }
}

}  // namespace brinco::gguf
