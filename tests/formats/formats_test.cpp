#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <random>

#include "base/fail.h"
#include "formats/config.h"
#include "formats/folder.h"
#include "formats/safetensors.h"

namespace brinco {
namespace {

namespace fs = std::filesystem;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

std::string entry(const std::string& name, const std::string& dtype, const std::string& shape,
                  const std::string& offsets) {
  return cat('"', name, R"(":{"dtype":")", dtype, R"(","shape":[)", shape, R"(],"data_offsets":[)", offsets, "]}");
}

std::string little_endian(std::uint64_t value) { return {reinterpret_cast<const char*>(&value), sizeof value}; }

std::string weights(const std::string& entries, const std::string& data) {
  return little_endian(entries.size() + 2) + "{" + entries + "}" + data;
}

std::string one_tensor(const std::string& name, const std::string& data = "abcd") {
  return weights(entry(name, "F32", "1", "0,4"), data);
}

std::string values(const Tensor* tensor, std::size_t first, std::size_t count) {
  std::string out(count * float_bytes(tensor->type), '\0');
  tensor->read(first, count, out.data());
  return out;
}

class Safetensors : public Folder {
 protected:
  std::string open_error() const {
    return error_of([&] { open_safetensors(folder); });
  }
};

using Config = Folder;

TEST_F(Safetensors, ReadsPartsOfEachFloatType) {
  write(kWeightsFile, weights(cat(R"("__metadata__":{"format":"pt"},)", entry("z", "F32", "2", "0,8"), ",",
                                  entry("a", "F16", "1,3", "8,14"), ",", entry("empty", "F16", "0,3", "14,14"), ",",
                                  entry("scalar", "BF16", "", "14,16")),
                              "0123456789abcdef"));
  const auto store = open_safetensors(folder);
  EXPECT_EQ(store->origin(), (folder / kWeightsFile).string());
  EXPECT_EQ(values(store->find("z"), 1, 1), "4567");
  EXPECT_EQ(store->find("a")->type, DType::kF16);
  EXPECT_THAT(store->find("a")->shape, ElementsAre(1, 3));
  EXPECT_EQ(values(store->find("a"), 1, 2), "abcd");
  EXPECT_EQ(store->find("scalar")->type, DType::kBF16);
  EXPECT_EQ(values(store->find("scalar"), 0, 1), "ef");
  EXPECT_EQ(store->find("__metadata__"), nullptr);
  EXPECT_THROW(values(store->find("z"), 1, 2), Error);
  EXPECT_THROW(values(store->find("z"), SIZE_MAX, 2), Error);
}

TEST_F(Safetensors, OtherTypesFailOnlyWhenAskedFor) {
  write(kWeightsFile, weights(entry("ids", "I64", "1", "0,8") + "," + entry("w", "F32", "1", "8,12"), "01234567abcd"));
  const auto store = open_safetensors(folder);
  EXPECT_EQ(values(store->find("w"), 0, 1), "abcd");
  EXPECT_THAT(error_of([&] { store->find("ids"); }), HasSubstr("tensor ids has dtype I64"));
}

TEST_F(Safetensors, CorruptFilesGetAOneLineError) {
  const std::pair<std::string, const char*> cases[] = {
      {"", "cut short at 0 bytes"},
      {little_endian(100) + "{}", "in its header"},
      {little_endian(UINT64_MAX) + "{}", "over the limit"},
      {little_endian(2) + "[]", "not a JSON object"},
      {little_endian(2) + "{x", "not valid JSON"},
      {"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"},
      {"GGUF" + little_endian(3), "GGUF"},
      {one_tensor("w", "abc"), "cut short"},
      {one_tensor("w", "abcde"), "stray bytes"},
      {weights(R"("line\nbreak":3)", ""), "tensor line?break has no dtype"},
      {weights(entry("w", "F32", "2", "0,4"), "abcd"), "needs 8 bytes"},
      {weights(entry("w", "F32", "-1", "0,4"), "abcd"), "its shape"},
      {weights(entry("w", "F32", "1.0", "0,4"), "abcd"), "its shape"},
      {weights(entry("w", "F32", "4611686018427387905", "0,4"), "abcd"), "overflows"},
      {weights(entry("w", "F32", "4294967296,4294967296", "0,0"), ""), "overflows"},
      {weights(entry("w", "F32", "1", "4,0"), "abcd"), "a start and an end"},
      {weights(entry("w", "F32", "1", "4"), "abcd"), "a start and an end"},
      {weights(entry("w", "F32", "1", "18446744073709551611,18446744073709551615"), "abcd"), "its data_offsets"},
      {weights(entry("w", "F32", "1", "1,5"), "abcde"), "follows a gap"},
      {weights(entry("v", "F32", "1", "0,4") + "," + entry("w", "F32", "1", "2,6"), "abcdef"), "w overlaps"},
  };
  for (const auto& [content, reason] : cases) {
    write(kWeightsFile, content);
    EXPECT_THAT(open_error(), AllOf(HasSubstr(kWeightsFile), HasSubstr(reason), Not(HasSubstr("\n"))));
  }
}

TEST_F(Safetensors, AChangedByteIsRefusedOrLeavesTensorsReadable) {
  const std::string good =
      weights(entry("v", "F32", "2,2", "0,16") + "," + entry("w", "F16", "4", "16,24"), std::string(24, 'x'));
  std::mt19937 random(1);
  int opened = 0;
  for (int round = 0; round < 500; ++round) {
    std::string content = good;
    content[random() % content.size()] = "0123456789-,[]{}\"\xff"[random() % 18];
    write(kWeightsFile, content);
    if (open_error() != "no error") continue;
    ++opened;
    const auto store = open_safetensors(folder);
    const std::string error = error_of([&] {
      if (const Tensor* tensor = store->find("w")) values(tensor, 0, tensor->shape.at(0));
    });
    EXPECT_THAT(error, testing::AnyOf("no error", HasSubstr("has dtype")));
  }
  EXPECT_GT(opened, 0);
  EXPECT_LT(opened, 250);
}

TEST_F(Safetensors, ShardsFollowTheIndex) {
  write(kWeightsIndex, "\xEF\xBB\xBF{\"weight_map\":\r\n{\"a\":\"1.safetensors\",\"b\":\"2.safetensors\"}}\r\n");
  write("1.safetensors", weights(entry("a", "F32", "1", "0,4") + "," + entry("b", "F32", "1", "4,8"), "aaaaxxxx"));
  write("3.safetensors", one_tensor("c"));
  write("4.safetensors", "damaged");
  EXPECT_THAT(open_error(), HasSubstr("2.safetensors: No such file"));
  write("2.safetensors", one_tensor("b", "bb"));
  EXPECT_THAT(open_error(), HasSubstr("2.safetensors: the file is cut short"));
  write("2.safetensors", one_tensor("other"));
  EXPECT_THAT(open_error(), HasSubstr("2.safetensors: lacks tensor b"));

  write("2.safetensors", one_tensor("b", "bbbb"));
  const auto store = open_safetensors(folder);
  EXPECT_EQ(values(store->find("a"), 0, 1), "aaaa");
  EXPECT_EQ(values(store->find("b"), 0, 1), "bbbb");
  EXPECT_EQ(store->find("c"), nullptr);
}

TEST_F(Safetensors, AnIndexCannotNameFilesOutsideItsFolder) {
  write("outside", one_tensor("w"));
  for (const std::string& shard : {cat(R"("../outside")"), cat('"', (folder / "outside").string(), '"'), cat(R"("..")"),
                                   cat(R"("")"), cat(R"("a\u0000b")"), cat(7)}) {
    write(cat("model/", kWeightsIndex), cat(R"({"weight_map":{"w":)", shard, "}}"));
    EXPECT_THAT(error_of([&] { open_safetensors(folder / "model"); }), HasSubstr("not the name of a file")) << shard;
  }
}

TEST_F(Safetensors, OtherKindsOfWeightsAreRecognised) {
  EXPECT_THAT(open_error(), HasSubstr("no weights here"));
  for (const auto& [file, reason] : {std::pair("pytorch_model.bin", "pytorch_model.bin: PyTorch pickles"),
                                     std::pair("model-00001-of-00002.safetensors", "index.json: missing")}) {
    write(file, "x");
    EXPECT_THAT(open_error(), HasSubstr(reason));
    fs::remove(folder / file);
  }
}

TEST_F(Config, IsFlattened) {
  write("config.json", R"({"n":3,"on":true,"none":null,"rope":{"type":"yarn","list":[0.5,{"deep":"x"}]}})");
  const ConfigValues config = read_config(folder / "config.json");
  EXPECT_EQ(config.values.size(), 6U);
  EXPECT_EQ(config.count("n"), 3);
  EXPECT_TRUE(config.flag("on", false));
  EXPECT_TRUE(config.is_null("none"));
  EXPECT_EQ(config.text("rope.type"), "yarn");
  EXPECT_EQ(config.number("rope.list.0"), 0.5);
  EXPECT_EQ(config.text("rope.list.1.deep"), "x");
  EXPECT_THAT(error_of([&] { config.text("n"); }), HasSubstr("config.json: n must be a string"));
}

TEST_F(Config, TheTotalSizeOfFlattenedKeysIsLimited) {
  std::string list = "0";
  for (int i = 0; i < 100'000; ++i) list += ",0";
  write("config.json", cat("{\"", std::string(1 << 20, 'k'), "\":[", list, "]}"));
  EXPECT_THAT(error_of([&] { read_config(folder / "config.json"); }), HasSubstr("its keys come to more than"));
}

}  // namespace
}  // namespace brinco
