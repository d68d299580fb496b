#include "formats/safetensors.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <map>
#include <optional>
#include <vector>

#include "base/fail.h"
#include "base/file.h"
#include "formats/id_tables.h"
#include "formats/json.h"
#include "formats/names.h"

namespace brinco {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;

static_assert(std::endian::native == std::endian::little, "safetensors files are little-endian");

// Enough for about 40,000 tensors a file. The format allows 100 MB, but a corrupt length would make us parse that much.
constexpr std::uint64_t kMaxHeaderBytes = 8 << 20;
constexpr std::ptrdiff_t kMaxHeaderValues = 300'000;
constexpr std::uint64_t kMaxCount = std::numeric_limits<std::int64_t>::max();

std::optional<DType> supported_dtype(const std::string& name) {
  if (name == "F32") return DType::kF32;
  if (name == "F16") return DType::kF16;
  if (name == "BF16") return DType::kBF16;
  return {};
}

bool is_byte_dtype(const std::string& name) { return name == "U8" || name == "F8_E4M3"; }

struct StoredTensor final : Tensor {
  void read(std::size_t first, std::size_t count, void* out) const override {
    if (first > values || count > values - first) refuse("holds ", values, " values, not ", count, " from ", first);
    if (holds_ids) return read_ids_as_floats(count, out, [&](void* ids) { read_stored(first, count, ids); });
    read_stored(first, count, out);
  }

  void read_stored(std::size_t first, std::size_t count, void* out) const {
    file->read(begin + first * value_bytes, count * value_bytes, out);
  }

  template <typename... Parts>
  [[noreturn]] void refuse(const Parts&... reason) const {
    fail(file->path().string(), ": tensor ", excerpt(name), " ", reason...);
  }

  std::shared_ptr<const File> file;
  std::string stored_type;
  std::uint64_t begin = 0;  // from the start of the file
  std::uint64_t end = 0;
  std::uint64_t values = 1;
  std::uint64_t value_bytes = 0;  // 0 for a dtype that cannot be read
  bool holds_ids = false;
};

using Tensors = std::map<std::string, StoredTensor>;

std::string read_header(const File& file) {
  const std::string path = file.path().string();
  std::string start(std::min<std::uint64_t>(file.size(), 64), '\0');
  file.read(0, start.size(), start.data());
  if (start.starts_with(kLfsPointerStart)) fail(path, ": ", kLfsPointerAdvice);
  if (start.starts_with("GGUF")) fail(path, ": this is a GGUF file, not a safetensors one; rename it to end in .gguf");

  std::uint64_t size = 0;
  if (file.size() < sizeof size) fail(path, ": the file is cut short at ", file.size(), " bytes");
  file.read(0, sizeof size, &size);
  if (size > kMaxHeaderBytes) {
    fail(path, ": not a safetensors file: a header of ", size, " bytes is over the limit of ", kMaxHeaderBytes);
  }
  if (size > file.size() - sizeof size) fail(path, ": the file is cut short at ", file.size(), " bytes, in its header");
  std::string header(size, '\0');
  file.read(sizeof size, size, header.data());
  const auto starts_value = [](char c) { return c == ',' || c == '[' || c == '{'; };
  if (std::count_if(header.begin(), header.end(), starts_value) > kMaxHeaderValues) {
    fail(path, ": its header is over the limit of ", kMaxHeaderValues, " values");
  }
  return header;
}

std::vector<std::int64_t> read_counts(const StoredTensor& tensor, const json& entry, const char* key) {
  const auto is_count = [](const json& item) {
    return item.is_number_unsigned() && item.get<std::uint64_t>() <= kMaxCount;
  };
  const auto list = entry.find(key);
  if (list == entry.end() || !list->is_array() || !std::all_of(list->begin(), list->end(), is_count)) {
    tensor.refuse("needs a list of whole numbers as its ", key);
  }
  return list->get<std::vector<std::int64_t>>();
}

void parse_tensor_entry(StoredTensor& tensor, const json& entry, std::uint64_t data_start) {
  const auto dtype = entry.find("dtype");
  if (dtype == entry.end() || !dtype->is_string()) tensor.refuse("has no dtype");
  tensor.stored_type = dtype->get<std::string>();

  tensor.shape = read_counts(tensor, entry, "shape");
  for (const std::uint64_t size : tensor.shape) {
    if (size != 0 && tensor.values > kMaxCount / sizeof(float) / size) tensor.refuse("has a shape that overflows");
    tensor.values *= size;
  }

  const auto offsets = read_counts(tensor, entry, "data_offsets");
  if (offsets.size() != 2 || offsets[0] > offsets[1]) tensor.refuse("needs a start and an end as its data_offsets");
  tensor.begin = data_start + offsets[0];
  tensor.end = data_start + offsets[1];

  if (const auto type = supported_dtype(tensor.stored_type)) {
    tensor.type = *type;
    tensor.value_bytes = float_bytes(*type);
  } else if (is_byte_dtype(tensor.stored_type)) {
    tensor.value_bytes = 1;
  } else if (tensor.stored_type == "I64" && is_id_table(tensor.name)) {
    tensor.holds_ids = true;
    tensor.value_bytes = sizeof(std::int64_t);
  }
  const std::uint64_t needed = tensor.values * tensor.value_bytes;
  if (tensor.value_bytes > 0 && needed != tensor.end - tensor.begin) {
    tensor.refuse("needs ", needed, " bytes for its shape, but its data_offsets span ", tensor.end - tensor.begin);
  }
}

// The format requires the tensors to fill the rest of the file, without gaps or overlaps.
void check_layout(const Tensors& tensors, const File& file, std::uint64_t data_start) {
  std::vector<const StoredTensor*> ordered;
  for (const auto& [name, tensor] : tensors) ordered.push_back(&tensor);
  std::sort(ordered.begin(), ordered.end(),
            [](auto* a, auto* b) { return std::pair(a->begin, a->end) < std::pair(b->begin, b->end); });
  std::uint64_t end = data_start;
  for (const StoredTensor* tensor : ordered) {
    if (tensor->begin != end) tensor->refuse(tensor->begin < end ? "overlaps another" : "follows a gap in the data");
    end = tensor->end;
  }
  if (file.size() < end) fail(file.path().string(), ": the file is cut short at ", file.size(), " of ", end, " bytes");
  if (file.size() > end) fail(file.path().string(), ": ", file.size() - end, " stray bytes follow the last tensor");
}

Tensors open_file(const fs::path& path) {
  const auto file = std::make_shared<const File>(path);
  const std::string text = read_header(*file);
  const json header = parse_json(text, path.string());
  if (!header.is_object()) fail(path.string(), ": not a safetensors file: its header is not a JSON object");
  const std::uint64_t data_start = sizeof(std::uint64_t) + text.size();
  Tensors tensors;
  for (const auto& [name, entry] : header.items()) {
    if (name == "__metadata__") continue;
    StoredTensor& tensor = tensors[name];
    tensor.name = name;
    tensor.file = file;
    parse_tensor_entry(tensor, entry, data_start);
  }
  check_layout(tensors, *file, data_start);
  return tensors;
}

// The names of each shard's tensors.
std::map<std::string, std::vector<std::string>> read_index(const fs::path& path) {
  const json index = read_json_object(path);
  const auto map = index.find("weight_map");
  if (map == index.end() || !map->is_object() || map->empty()) fail(path.string(), ": weight_map is missing or empty");
  std::map<std::string, std::vector<std::string>> shards;
  for (const auto& [name, shard] : map->items()) {
    if (!shard.is_string() || !is_plain_file_name(shard.get<std::string>())) {
      fail(path.string(), ": tensor ", excerpt(name), " is placed in ", excerpt(shard.dump()),
           ", which is not the name of a file in the same folder");
    }
    shards[shard.get<std::string>()].push_back(name);
  }
  return shards;
}

Tensors open_shards(const fs::path& index) {
  Tensors tensors;
  for (const auto& [shard, names] : read_index(index)) {
    const fs::path path = index.parent_path() / shard;
    Tensors shard_tensors = open_file(path);
    for (const std::string& name : names) {
      if (!shard_tensors.contains(name))
        fail(path.string(), ": lacks tensor ", excerpt(name), ", which the index puts there");
      tensors.insert(shard_tensors.extract(name));
    }
  }
  return tensors;
}

[[noreturn]] void explain_missing_weights(const fs::path& folder) {
  std::error_code error;
  std::set<fs::path> names;
  for (fs::directory_iterator at(folder, error), end; !error && at != end; at.increment(error)) {
    names.insert(at->path().filename());
  }
  if (error) fail(folder.string(), ": ", error.message());
  for (const fs::path& name : names) {
    const std::string path = (folder / name).string();
    if (name.extension() == ".safetensors" && name.string().starts_with("model-")) {
      fail((folder / kWeightsIndex).string(), ": missing, though the folder holds the shard ", name.string());
    }
    if (name.extension() == ".bin" && name.string().starts_with("pytorch_model")) {
      fail(path, ": PyTorch pickles are not supported; save the model again with transformers to get ", kWeightsFile);
    }
  }
  fail(folder.string(), ": no weights here, neither ", kWeightsFile, " nor ", kWeightsIndex, " nor a GGUF model");
}

class Store final : public SafetensorsStore {
 public:
  Store(fs::path origin, Tensors tensors) : origin_(std::move(origin)), tensors_(std::move(tensors)) {}

  const Tensor* find(const std::string& name) const override {
    const auto found = tensors_.find(name);
    if (found == tensors_.end()) return nullptr;
    const StoredTensor& tensor = found->second;
    if (!supported_dtype(tensor.stored_type) && !tensor.holds_ids) {
      tensor.refuse("has dtype ", excerpt(tensor.stored_type),
                    ", and only F32, F16, BF16, and F8_E4M3 with scales are supported");
    }
    return &tensor;
  }

  ByteTensor find_bytes(const std::string& name) const override {
    const auto found = tensors_.find(name);
    if (found == tensors_.end() || !is_byte_dtype(found->second.stored_type)) return {};
    return {&found->second, found->second.stored_type};
  }

  std::string origin() const override { return origin_.string(); }

 private:
  fs::path origin_;
  Tensors tensors_;
};

// Whether the path exists. A dangling link counts, so that the error from opening it names the link.
bool is_listed(const fs::path& path) {
  std::error_code absent;
  return fs::exists(fs::symlink_status(path, absent));
}

}  // namespace

bool has_safetensors(const fs::path& folder) {
  return is_listed(folder / kWeightsFile) || is_listed(folder / kWeightsIndex);
}

std::unique_ptr<SafetensorsStore> open_safetensors(const fs::path& folder) {
  if (const fs::path file = folder / kWeightsFile; is_listed(file))
    return std::make_unique<Store>(file, open_file(file));
  if (const fs::path index = folder / kWeightsIndex; is_listed(index)) {
    return std::make_unique<Store>(index, open_shards(index));
  }
  explain_missing_weights(folder);
}

std::set<std::string> shard_names(const fs::path& index) {
  std::set<std::string> names;
  for (const auto& [shard, tensors] : read_index(index)) names.insert(shard);
  return names;
}

}  // namespace brinco
