// `keel compare`, and the sizes that it and `keel report` state.
#include <ATen/ATen.h>

#include <csignal>
#include <tuple>

#include "bench/families.h"
#include "bench/model_cost.h"
#include "models/registry.h"
#include "profile/flops.h"
#include "support/messages.h"
#include "support/ranks.h"

namespace keel::test::comparing {
namespace {

TEST(MultiplyAdds, CountsEachProductOnceWhateverItIsMadeOf) {
  const auto count = [](const auto& work) { return profile::count_multiply_adds(work); };
  EXPECT_EQ(count([] { at::linear(at::ones({2, 3, 5}), at::ones({7, 5}), at::ones({7})).relu(); }), 6 * 5 * 7);
  EXPECT_EQ(count([] { at::conv2d(at::ones({1, 4, 8, 8}), at::ones({6, 2, 3, 3}), {}, 2, 1, 1, 2); }), 16 * 6 * 2 * 9);
  const at::Tensor queries = at::ones({1, 2, 3, 8}), keys = at::ones({1, 2, 5, 8});
  EXPECT_EQ(count([&] { at::scaled_dot_product_attention(queries, keys, keys); }), 2 * 2 * 3 * 5 * 8);
}

// With pooling over the patches, no part of the last layer is skipped.
TEST(ModelCost, OfAVitIsThatOfItsFormulaByEitherRouteOfAttention) {
  for (const std::int64_t side : {14, 20}) {
    const double patches = static_cast<double>(side * side), tokens = patches + 1, width = 96;
    const bench::ModelCost cost = bench::cost_of({.arch = "vit",
                                                  .image_size = {2 * side, 2 * side},
                                                  .patch_size = 2,
                                                  .width = 96,
                                                  .depth = 2,
                                                  .classes = 10,
                                                  .pool = "mean"});
    EXPECT_EQ(cost.multiply_adds, width * ((12 * patches) + (2 * tokens * ((12 * width) + (2 * tokens))) + 10));
  }
}

TEST(ModelCost, IsThePublishedOneOfVmambaTinyAndOfVrwkvTiny) {
  for (const auto& [preset, parameters, billions] :
       {std::tuple{"vmamba_tiny", 30'249'064, 4.9}, {"vrwkv4_tiny", 6'155'176, 1.2}}) {
    ModelSettings model = config::Config(preset).settings().model;
    model.classes = 1000;
    const bench::ModelCost cost = bench::cost_of(model);
    EXPECT_EQ(cost.parameters, parameters);
    EXPECT_NEAR(cost.multiply_adds / 1e9, billions, 0.05) << preset;
  }
}

TEST(ComparedFamilies, HaveTheParametersOfTheVitWithinATenth) {
  for (const auto& [preset, size] :
       {std::pair{"compare", 32}, {"compare", 224}, {"vit_tiny", 224}, {"vit_small", 224}, {"vit_base", 384}}) {
    std::vector<double> counts;
    const config::Config config(preset, {"model.image_size=" + std::to_string(size)});
    for (const bench::Family& family : bench::families_of_like_size(config)) {
      ModelSettings model = config::Config(preset, family.settings).settings().model;
      model.classes = 0;
      EXPECT_FALSE(models::check(model)) << family.arch;
      EXPECT_EQ(model.width % (family.arch == "vmamba" ? 16 : 32), 0) << family.arch << " lacks fused kernels";
      counts.push_back(models::footprint(model, at::kCPU, at::kFloat).parameters);
    }
    EXPECT_THAT(counts,
                testing::AllOf(testing::SizeIs(5), testing::Each(testing::DoubleNear(counts[0], counts[0] / 10))))
        << preset << " at " << size;
  }
}

class Compare : public Workspace {
 protected:
  static inline const Words kBrief{"compare",        "data.root=data",     "model.width=64",    "model.depth=2",
                                   "train.epochs=1", "train.batch_size=8", "train.log_every=1", "launch.threads=1"};
};

TEST_F(Compare, StopsOnASignalThenGoesOnAndReportsOnAllFive) {
  Process first(kBrief + Words{"train.epochs=2000"}, surroundings);
  first.await(run("runs/compare/vit").metrics(), "\"step\":1,");
  first.signal(SIGTERM);
  const Exit stopped = first.wait();
  EXPECT_EQ(stopped.status, -SIGTERM);
  EXPECT_THAT(stopped.err, says("saved and stopped"));
  EXPECT_FALSE(path_exists(folder / "runs/compare/vrwkv4"));

  const std::string stop = "train.stop_after=" + std::to_string(rows("runs/compare/vit", "train").size() + 5);
  const Exit exit = succeed(kBrief + Words{"train.epochs=2000", stop, "--json"});
  EXPECT_EQ(occurrences(exit.err, "resuming after step"), 1);
  std::vector<std::string> names;
  for (const nlohmann::json& row : json_lines(exit.out)) {
    names.push_back(row.at("run"));
    for (const char* figure : {"parameters", "flops", "training_s", "images_per_s", "peak_bytes"}) {
      EXPECT_GT(row.at(figure), 0) << figure;
    }
    EXPECT_THAT(contents(run("runs/compare/" + names.back()).config()), says("batch_size: 8"));
  }
  EXPECT_THAT(names, testing::ElementsAre("vit", "vrwkv4", "vrwkv6", "vrwkv7", "vmamba"));
  EXPECT_THAT(contents(folder / "runs/compare/report.html"), says("images seen", "seconds of training", "GFLOPs"));
}

TEST_F(Compare, WarnsOfAFamilyThatCannotBeAsSmallAsTheVit) {
  const Exit exit = keel(kBrief + Words{"model.width=32", "model.depth=1", "train.memory_limit=1MB"});
  EXPECT_THAT(exit.err, says("the nearest vmamba has", "times the ViT's parameters"));
  EXPECT_THAT(exit.err, testing::Not(says("the nearest vrwkv4")));
}

TEST_F(Compare, RefusesWhatSuitsNotAllFiveBeforeItTrainsAny) {
  for (const auto& [setting, part] : {std::pair{"model.arch=vit", "all five families"},
                                      {"model.weights=run", "only one of the five"},
                                      {"model.registers=2", "model.registers"},
                                      {"model.registers=2", "the same settings"},
                                      {"model.post_norm=true", "the same settings"},
                                      {"model.head_size=16", "model.head_size"},
                                      {"data.root=nowhere", "does not exist"}}) {
    EXPECT_TRUE(fails_with(keel(kBrief + Words{setting}), 2, {part})) << setting;
  }
  EXPECT_FALSE(path_exists(folder / "runs"));
}

}  // namespace
}  // namespace keel::test::comparing
