// DINOv3, CLIP and SigLIP through the program: fine-tuning, resuming, exporting, embedding and probing.
#include "config/stored.h"
#include "io/keel_file.h"
#include "models/registry.h"
#include "support/images.h"
#include "support/messages.h"
#include "support/models.h"
#include "support/tensors.h"
#include "support/workspace.h"

namespace keel::test {
namespace {

class FineTunedVariant : public Workspace, public testing::WithParamInterface<std::string> {
 protected:
  [[nodiscard]] std::string embeddings_of(const std::string& weights) const {
    succeed({"embed", weights, "x.png", "--out", "x.npy"});
    return contents(folder / "x.npy");
  }
};

TEST_P(FineTunedVariant, TrainsEveryTensorResumesToTheSameBitsAndSurvivesAnExport) {
  Settings own{.model = variant_settings(GetParam()),
               .data = {.crop_ratio = 1, .fit = "crop", .crop_rounding = "down"}};
  own.model.depth = 2;
  own.model.image_size = {18, 18};
  if (own.model.positions == "rope") own.model.rope_periods = {1, 1.78125, 3.15625, 5.625, 10, 17.75, 31.625, 56.25};
  const NamedTensors before = models::parameters_of(*scrambled_model(own.model));
  io::write_keel_file(folder / "start.safetensors", before,
                      {.settings = config::to_stored(own, config::keys_of_weights())});
  const auto tune = [&](const std::string& output, const Words& more = {}) {
    succeed(Words{"train", "finetune", "model.weights=start.safetensors", "data.root=data", "output=" + output,
                  "train.steps=4", "train.batch_size=4", "train.recompute=1", "model.drop_path=0.2",
                  "launch.threads=1"} +
            more);
  };
  tune("whole");
  tune("parts", {"train.stop_after=2"});
  tune("parts");
  expect_same_run("parts", "whole");

  const Weights after = read_weights(folder / "whole");
  ASSERT_EQ(after.tensors.size(), before.size());
  for (const auto& [name, tensor] : before) {
    EXPECT_EQ(after.tensors.at(name).equal(tensor), name == "mask_token") << name;
  }
  own.model.classes = 3;
  std::vector<std::string> kept = config::keys_of_architecture();
  kept.emplace_back("data.crop_rounding");
  EXPECT_THAT(config::changes_to_result(own, config::from_stored(after.settings, "the run"), kept), testing::IsEmpty());

  folder.write("x.png", encoded(noise_image({18, 21}, 1), ".png"));
  succeed({"export", "whole", "--out", "x.pth"});
  EXPECT_EQ(embeddings_of("x.pth"), embeddings_of("whole"));
}

TEST_P(FineTunedVariant, IsProbedStraightFromItsFolder) {
  const fs::path source = GoldenModel::folder(GetParam());
  KEEL_SKIP_WITHOUT(source);
  const Exit exit = succeed({"eval", source.string(), "data.root=data", "--knn", "probe.neighbours=3", "--json"});
  EXPECT_THAT(exit.err, says("Hugging Face's"));
  EXPECT_GT(json_lines(exit.out).at(0).at("knn_top1"), 80);  // each class has its own tint
}

INSTANTIATE_TEST_SUITE_P(Family, FineTunedVariant, testing::Values("dinov3", "clip", "siglip"), name_of);

}  // namespace
}  // namespace keel::test
