#include "weights/model_folder.h"

#include "io/pth/pth.h"
#include "io/safetensors.h"
#include "support/files.h"
#include "support/messages.h"
#include "support/tensors.h"

namespace keel::test {
namespace {

using testing::ElementsAre;
using testing::Pair;

class ModelFolder : public testing::Test {
 protected:
  [[nodiscard]] std::string refusal(const fs::path& name = {}) const {
    return error_of([&] { read_weights(folder / name); });
  }

  void write_index(const std::string& name, const std::string& first, const std::string& second) const {
    folder.write(name, R"({"metadata": {}, "weight_map": {"a": ")" + first + R"(", "module.b": ")" + second + "\"}}");
  }

  TempFolder folder;
  at::Tensor a = random_tensor({2, 3}, 1);
  at::Tensor b = random_tensor({4}, 2);
};

TEST_F(ModelFolder, PrefersSafetensorsAndBringsTheNotes) {
  folder.write("config.json", R"({"hidden_size": 3})");
  folder.write("preprocessor_config.json", "{}");
  io::write_pth(folder / "pytorch_model.bin", {{"b", b}});
  EXPECT_TRUE(same_bits(read_weights(folder.path()).tensors, {{"b", b}}));
  io::write_safetensors(folder / "model.safetensors", {{"a", a}});
  EXPECT_TRUE(same_bits(read_weights(folder.path()).tensors, {{"a", a}}));
  for (const char* name : {"", "model.safetensors", "pytorch_model.bin"}) {
    EXPECT_THAT(read_weights(folder / name).notes,
                ElementsAre(Pair("config.json", R"({"hidden_size": 3})"), Pair("preprocessor_config.json", "{}")));
  }
  folder.write("config.json", R"({"hidden_size": )");
  EXPECT_THAT(refusal(), says("config.json is not a JSON object", "move it away"));
}

TEST_F(ModelFolder, LeavesTheConfigOfAnotherProgramAlone) {
  io::write_safetensors(folder / "mine.safetensors", {{"a", a}});
  for (const char* text : {R"({"theme": "dark"})", "// not JSON"}) {
    folder.write("config.json", text);
    EXPECT_THAT(read_weights(folder / "mine.safetensors").notes, testing::IsEmpty());
  }
  folder.write("config.json", R"({"model_type": "vit"})");
  EXPECT_TRUE(read_weights(folder / "mine.safetensors").notes.contains("config.json"));
}

TEST_F(ModelFolder, JoinsShardsOfEitherFormat) {
  io::write_pth(folder / "1.bin", {{"a", b}, {"unlisted", a}});
  io::write_pth(folder / "2.bin", {{"module.b", a}});
  write_index("pytorch_model.bin.index.json", "1.bin", "2.bin");
  EXPECT_TRUE(same_bits(read_weights(folder.path()).tensors, {{"a", b}, {"b", a}}));
  io::write_safetensors(folder / "1.safetensors", {{"a", a}, {"unlisted", a}});
  io::write_safetensors(folder / "2.safetensors", {{"module.b", b}});
  write_index("model.safetensors.index.json", "1.safetensors", "2.safetensors");
  for (const char* name : {"", "model.safetensors.index.json"}) {
    EXPECT_TRUE(same_bits(read_weights(folder / name).tensors, {{"a", a}, {"b", b}}));
  }
}

TEST_F(ModelFolder, RefusesAnIndexThatDoesNotHoldOrLeavesItsFolder) {
  const std::string index = "model/model.safetensors.index.json";
  make_folder(folder / "model");
  io::write_safetensors(folder / "model/1", {{"a", a}});
  io::write_safetensors(folder / "outside", {{"module.b", b}});
  for (const std::string& name : {std::string("../outside"), (folder / "outside").string(), std::string("..")}) {
    write_index(index, "1", name);
    EXPECT_THAT(refusal("model"), says("not the name of a file beside it")) << name;
  }
  write_index(index, "1", "2");
  EXPECT_THAT(refusal("model"), says("'2', which is missing", "download"));
  write_index(index, "1", "1");
  EXPECT_THAT(refusal("model"), says("'module.b' in '1', which does not have it"));
  folder.write(index, R"({"weight_map": {"a": )");
  EXPECT_THAT(refusal("model"), says("whole index"));
}

TEST_F(ModelFolder, NamesWhatWasGivenInPlaceOfWeights) {
  const auto refusal_of = [&](const char* name, const std::string& bytes) {
    return refusal(folder.write(name, bytes));
  };
  for (const char* name : {"x.pth", "x.safetensors"}) {
    EXPECT_THAT(refusal_of(name, "version https://git-lfs.github.com/spec/v1\n"), says(name, "LFS", "git lfs pull"));
    EXPECT_THAT(refusal_of(name, "\n<!DOCTYPE html><html>"), says(name, "web page", "/resolve/"));
    EXPECT_THAT(refusal_of(name, "\x1f\x8b\x08 and so on"), says("gzip", "Unpack"));
    EXPECT_THAT(refusal_of(name, "\x80\x04}q\x01 and so on"), says("torch.save did not write"));
    EXPECT_THAT(refusal_of(name, ""), says(name, "0 bytes"));
  }
  EXPECT_THAT(refusal_of("x.pth", "\xff\xd8\xff\xe0"), says("JPEG", "order of the arguments"));
  EXPECT_THAT(refusal_of("x.pth", "anything else"), says("neither a safetensors file nor one that torch.save wrote"));
}

// A header of 640 bytes starts as a pickle does, and one of 123 as JSON does.
TEST_F(ModelFolder, KnowsSafetensorsByAnyNameAndWithAHeaderOfAnyLength) {
  for (const std::size_t length : {640, 123}) {
    std::string header = R"({"a":{"dtype":"U8","shape":[1],"data_offsets":[0,1]}})";
    header.resize(length, ' ');
    std::string bytes{static_cast<char>(length % 256), static_cast<char>(length / 256)};
    bytes.append(6, '\0').append(header).append("\x07");
    EXPECT_EQ(read_weights(folder.write("x.pth", bytes)).tensors.at("a").item<int>(), 7);
  }
}

}  // namespace
}  // namespace keel::test
