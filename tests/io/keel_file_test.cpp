#include "io/keel_file.h"

#include "io/run_files.h"
#include "support/files.h"
#include "support/messages.h"
#include "support/tensors.h"

namespace keel::test {
namespace {

const io::Description kCheckpoint{.settings = "{}",
                                  .class_names = {"cat", "é \"dog\""},
                                  .trained_on = "abc",
                                  .validated_on = "def",
                                  .progress = R"({"step":1})"};

NamedTensors weights_numbered(std::uint64_t number) { return {{"w", random_tensor({2, 3}, number)}}; }

/// Its moving average has the number after that of its weights.
void write_checkpoint(const fs::path& file, std::uint64_t number) {
  make_folder(file.parent_path());
  io::write_keel_file(file, {{"model.w", weights_numbered(number)["w"]}, {"ema.w", weights_numbered(number + 1)["w"]}},
                      kCheckpoint);
}

TEST(KeelFile, NoticesAChangeToAnyByteThatMatters) {
  const TempFolder folder;
  write_checkpoint(folder / "whole", 1);
  const std::string bytes = contents(folder / "whole");
  for (std::size_t at = 0; at < bytes.size(); ++at) {
    std::string changed = bytes;
    changed[at] ^= 1;
    error_of([&] {
      const io::KeelFile archive(folder.write("changed", changed));
      EXPECT_TRUE(same_bits(archive.read(), read_tensors(folder / "whole"))) << "byte " << at;
      EXPECT_TRUE(archive.description() == kCheckpoint) << "byte " << at;
    });
    EXPECT_THROW(read_tensors(folder.write("cut", bytes.substr(0, at))), io::DamagedFile) << at << " bytes";
  }
}

TEST(KeelFile, RefusesALaterFormatWithoutCallingItDamaged) {
  const TempFolder folder;
  io::write_safetensors(folder / "x", weights_numbered(1), {{"keel.version", "99"}});
  EXPECT_THAT(error_of([&] { read_tensors(folder / "x"); }), says("format version 99", "a later one"));
}

TEST(ReadWeights, TakesTheLastTheBestOrTheAverageOfARun) {
  const TempFolder folder;
  const io::RunFiles run(folder.path());
  write_checkpoint(run.checkpoint(99'999'999), 10);
  write_checkpoint(run.checkpoint(100'000'000), 20);
  write_checkpoint(run.best(), 30);
  EXPECT_TRUE(same_bits(read_weights(run.folder()).tensors, weights_numbered(20)));
  EXPECT_TRUE(same_bits(read_weights(run.folder(), {.ema = true}).tensors, weights_numbered(21)));
  EXPECT_TRUE(same_bits(read_weights(run.folder(), {.best = true}).tensors, weights_numbered(30)));
  EXPECT_TRUE(same_bits(read_weights(run.folder(), {.best = true, .ema = true}).tensors, weights_numbered(31)));
  EXPECT_EQ(read_weights(run.best()).class_names, kCheckpoint.class_names);
}

TEST(ReadWeights, StripsThePrefixesOfWrappers) {
  const TempFolder folder;
  const at::Tensor w = weights_numbered(1)["w"];
  io::write_safetensors(folder / "x", {{"_orig_mod.module.backbone.w", w}});
  EXPECT_TRUE(same_bits(read_weights(folder / "x").tensors, {{"w", w}}));
  io::write_safetensors(folder / "x", {{"module.w", w}, {"w", w}});
  EXPECT_THAT(error_of([&] { read_weights(folder / "x"); }), says("twice"));
}

TEST(ReadWeights, NeverGivesOtherWeightsThanThoseAskedFor) {
  const TempFolder folder;
  io::write_safetensors(folder / "bare", weights_numbered(1));
  EXPECT_THAT(error_of([&] { read_weights(folder / "bare", {.ema = true}); }), says("no moving average", "--ema"));
  EXPECT_THAT(error_of([&] { read_weights(folder / "bare", {.best = true}); }), says("--best"));
  EXPECT_THAT(error_of([&] { read_weights(folder.path()); }), says("neither a checkpoint nor model.safetensors"));
}

}  // namespace
}  // namespace keel::test
