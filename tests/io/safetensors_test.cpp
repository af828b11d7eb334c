#include "io/safetensors.h"

#include <bit>

#include "support/files.h"
#include "support/messages.h"
#include "support/mutation.h"
#include "support/tensors.h"

namespace keel::test {
namespace {

std::string length_field(std::uint64_t length) {
  const auto bytes = std::bit_cast<std::array<char, 8>>(length);
  return {bytes.begin(), bytes.end()};
}

std::string file_of(const std::string& header, std::string_view data = {}) {
  return length_field(header.size()).append(header).append(data);
}

class Safetensors : public testing::Test {
 protected:
  std::string refusal(const std::string& bytes) {
    return error_of<io::DamagedFile>([&] { read_tensors(folder.write("x.safetensors", bytes)); });
  }

  TempFolder folder;
};

TEST_F(Safetensors, WritesAndReadsTheBytesThatTheFormatPrescribes) {
  const std::string bytes = file_of(R"({"x":{"data_offsets":[0,4],"dtype":"F32","shape":[1]}}  )", {"\0\0\x80\x3f", 4});
  const NamedTensors one{{"x", random_tensor({1}, 0).fill_(1)}};
  EXPECT_TRUE(same_bits(read_tensors(folder.write("given", bytes)), one));
  io::write_safetensors(folder / "written", one);
  EXPECT_EQ(contents(folder / "written"), bytes);
}

TEST_F(Safetensors, KeepsEveryTypeShapeAndNote) {
  const at::Tensor values = random_tensor({3, 5}, 1, 0, 100);
  NamedTensors tensors{{"scalar", values.sum()}, {"empty", values.narrow(0, 0, 0)}, {"strided é", values.t()}};
  for (const auto type : {at::kDouble, at::kHalf, at::kBFloat16, at::kLong, at::kInt, at::kByte, at::kBool}) {
    tensors[c10::toString(type)] = values.to(type);
  }
  io::write_safetensors(folder / "x", tensors, {{"note", "a \"b\"\n"}});
  EXPECT_TRUE(same_bits(read_tensors(folder / "x"), tensors));
  EXPECT_EQ(io::SafetensorsFile(folder / "x").metadata().at("note"), "a \"b\"\n");
}

TEST_F(Safetensors, NamesWhatWasGivenInPlaceOfWeights) {
  EXPECT_THAT(refusal(""), says("x.safetensors", "only 0 bytes"));
  EXPECT_THAT(refusal("version https://git-lfs.github.com/spec/v1\n"), says("Git LFS pointer", "git lfs pull"));
  EXPECT_THAT(refusal("PK\x03\x04 and the rest of an archive"), says("not a valid safetensors file"));
  EXPECT_THAT(refusal("<!DOCTYPE html>"), says("a web page"));
  EXPECT_THAT(refusal("anything else"), says("not a valid safetensors file"));
}

TEST_F(Safetensors, RefusesAHeaderThatLiesOrPassesALimit) {
  const auto with_tensor = [&](const std::string& shape, const std::string& offsets, const std::string& more = "") {
    return refusal(file_of(
        R"({"x":{"dtype":"F32","shape":)" + shape + R"(,"data_offsets":)" + offsets + "}" + more + "}", "12345678"));
  };
  EXPECT_THAT(refusal(length_field(io::kMaxHeaderBytes + 1) + "{}"), says("the limit is 16 MiB"));
  EXPECT_THAT(refusal(length_field(100) + "{}"), says("cut short"));
  EXPECT_THAT(refusal(file_of("{\"x\":" + std::string(1000000, '['))), says("nests more than 16 deep"));
  EXPECT_THAT(with_tensor("[3]", "[0,12]"), says("cut short by 4 bytes"));
  EXPECT_THAT(with_tensor("[3]", "[0,8]"), says("does not match its offsets"));
  EXPECT_THAT(with_tensor("[-2]", "[8,0]"), says("does not match its offsets"));
  EXPECT_THAT(with_tensor("[4294967296,4294967296]", "[0,0]"), says("does not match its offsets"));
  EXPECT_THAT(with_tensor("[1,1,1,1,1,1,1,1,2]", "[0,8]"), says("more than 8 dimensions"));
  EXPECT_THAT(with_tensor("[2]", "[0,8]", R"(,"y":{"dtype":"U8","shape":[4],"data_offsets":[4,8]})"), says("overlap"));
}

TEST_F(Safetensors, NeverGivesMoreThanTheFileHoldsForAnyBytes) {
  const std::string header = R"({"__metadata__":{"a":"b"},"x":{"dtype":"F32","shape":[2,3],"data_offsets":[0,24]},)"
                             R"("y":{"dtype":"BF16","shape":[4],"data_offsets":[24,32]}})";
  int accepted = 0;
  for (std::uint64_t seed = 0; seed < 5000; ++seed) {
    const fs::path file =
        folder.write("x", file_of(mutated(header, seed, "0123456789-[]{},:\"e."), std::string(32, 0)));
    error_of<io::DamagedFile>([&] {
      std::size_t bytes = 0;
      for (const auto& [name, tensor] : read_tensors(file)) bytes += tensor.nbytes();
      EXPECT_LE(bytes, 32U) << "seed " << seed;
      ++accepted;
    });
  }
  EXPECT_GT(accepted, 10);
}

}  // namespace
}  // namespace keel::test
