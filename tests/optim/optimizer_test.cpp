#include "optim/optimizer.h"

#include <cmath>

#include "optim/ema.h"
#include "optim/loss_scale.h"
#include "support/tensors.h"

namespace keel::test {
namespace {

constexpr double kRate = 0.1;

/// Not a multiple of any vector's length, so that the fused kernels' tails run too.
optim::Parameter parameter(const std::string& name, bool is_matrix) {
  return {.name = name, .value = random_tensor({5, 7}, 1).requires_grad_(), .is_weight_matrix = is_matrix};
}

optim::Update update_with(optim::Optimizer& optimizer, const std::vector<at::Tensor>& gradients) {
  for (std::size_t i = 0; i < gradients.size(); ++i) {
    optimizer.parameters()[i].value.mutable_grad() = gradients[i].clone();
  }
  return optimizer.update(kRate);
}

at::Tensor clipped(const at::Tensor& gradient, double most) {
  return gradient.to(at::kDouble).mul(std::min(1.0, most / (gradient.norm().item<double>() + 1e-6)));
}

TEST(Optimizer, AdamWFollowsItsFormulaWithClipping) {
  const optim::Parameter weight = parameter("weight", true);
  optim::Optimizer optimizer({weight}, {.weight_decay = 0.5, .clip_norm = 8, .betas = {0.8, 0.9}, .eps = 1e-3});
  at::Tensor expected = weight.value.detach().to(at::kDouble);
  at::Tensor m = expected.mul(0);
  at::Tensor v = expected.mul(0);
  for (int n = 1; n <= 5; ++n) {
    const at::Tensor gradient = random_tensor({5, 7}, n + 1).mul(n);  // its norm passes 8 at the third
    EXPECT_TRUE(is_near(update_with(optimizer, {gradient}).grad_norm, gradient.norm(), 1e-6));
    const at::Tensor g = clipped(gradient, 8);
    m = m.mul(0.8).add(g, 0.2);
    v = v.mul(0.9).add(g.square(), 0.1);
    const at::Tensor move = m.div(1 - std::pow(0.8, n)).div(v.div(1 - std::pow(0.9, n)).sqrt().add(1e-3));
    expected = expected.mul(1 - (kRate * 0.5)).sub(move, kRate);
    EXPECT_TRUE(is_near(weight.value, expected, 1e-6)) << "step " << n;
  }
}

TEST(Optimizer, MovesEachParameterAtItsShareOfTheRateButClipsAllTogether) {
  for (const std::string name : {"adamw", "sgd"}) {
    const auto moves = [&](double rate_scale) {
      optim::Parameter slow = parameter("slow", true);
      slow.rate_scale = rate_scale;
      const optim::Parameter fast = parameter("fast", true);
      optim::Optimizer optimizer({slow, fast}, {.name = name, .weight_decay = 0.5, .clip_norm = 1});
      update_with(optimizer, {random_tensor({5, 7}, 2), random_tensor({5, 7}, 3)});
      return std::pair{slow.value.sub(random_tensor({5, 7}, 1)), fast.value.sub(random_tensor({5, 7}, 1))};
    };
    EXPECT_TRUE(is_near(moves(0.25).first, moves(1).first.mul(0.25), 1e-5)) << name;
    EXPECT_TRUE(is_near(moves(0.25).second, moves(1).second, 0)) << name;
  }
}

TEST(Optimizer, SgdFollowsNesterovsFormulaWithClipping) {
  for (const double momentum : {0.0, 0.9}) {
    const optim::Parameter weight = parameter("weight", true);
    optim::Optimizer optimizer({weight}, {.name = "sgd", .weight_decay = 0.5, .clip_norm = 8, .momentum = momentum});
    at::Tensor expected = weight.value.detach().to(at::kDouble);
    at::Tensor velocity = expected.mul(0);
    for (int n = 1; n <= 5; ++n) {
      const at::Tensor gradient = random_tensor({5, 7}, n + 1).mul(n);
      update_with(optimizer, {gradient});
      const at::Tensor g = clipped(gradient, 8).add(expected, 0.5);
      velocity = velocity.mul(momentum).add(g);
      expected = expected.sub(g.add(velocity, momentum), kRate);
      EXPECT_TRUE(is_near(weight.value, expected, 1e-6)) << "step " << n << ", momentum " << momentum;
    }
  }
}

TEST(Optimizer, DecaysEmbeddingsOnlyOnRequestAndVectorsNever) {
  for (const bool requested : {false, true}) {
    const optim::Parameter embedding = parameter("embedding", false);
    const optim::Parameter bias{.name = "bias", .value = random_tensor({7}, 1).requires_grad_()};
    optim::Optimizer({embedding, bias}, {.weight_decay = 1, .decay_embeddings = requested}).update(kRate);
    EXPECT_TRUE(is_near(embedding.value, random_tensor({5, 7}, 1).mul(requested ? 1 - kRate : 1), 1e-7));
    EXPECT_TRUE(is_near(bias.value, random_tensor({7}, 1), 0));
  }
}

TEST(Optimizer, SkipsAnUpdateThatIsNotFiniteAsIfItHadNeverCome) {
  for (const OptimizerSettings& settings : {OptimizerSettings{}, {.clip_norm = {}}, {.name = "sgd"}}) {
    for (const float bad : {NAN, INFINITY}) {
      optim::Optimizer disturbed({parameter("a", true), parameter("b", true)}, settings);
      optim::Optimizer calm({parameter("a", true), parameter("b", true)}, settings);
      const at::Tensor good = random_tensor({5, 7}, 2);

      const optim::Update update = update_with(disturbed, {good.mul(100), good.add(bad)});
      EXPECT_EQ(update.skipped.item<float>(), 1);
      EXPECT_EQ(update.worst.item<float>(), 1);
      EXPECT_EQ(update_with(disturbed, {good, good}).skipped.item<float>(), 0);
      update_with(calm, {good, good});
      EXPECT_TRUE(same_bits(disturbed.state(), calm.state()));
      EXPECT_TRUE(is_near(disturbed.parameters()[0].value, calm.parameters()[0].value, 0));
    }
  }
}

TEST(Optimizer, TakesTheLossScaleOutBeforeItClips) {
  for (const OptimizerSettings& settings :
       {OptimizerSettings{.clip_norm = 2, .eps = 1}, {.name = "sgd", .clip_norm = {}}}) {
    optim::Optimizer scaled({parameter("a", true)}, settings);
    optim::Optimizer plain({parameter("a", true)}, settings);
    const at::Tensor gradient = random_tensor({5, 7}, 2);
    scaled.parameters()[0].value.mutable_grad() = gradient.mul(1024);
    EXPECT_TRUE(is_near(scaled.update(kRate, gradient.new_full({}, 1024)).grad_norm,
                        update_with(plain, {gradient}).grad_norm, 0));
    EXPECT_TRUE(same_bits(scaled.state(), plain.state()));
  }
}

TEST(LossScale, HalvesAtEachSkipAndDoublesAfterAnUnbrokenRunOfGoodUpdates) {
  optim::LossScale scale(at::kCPU);
  const auto after = [&](int updates, float skipped) {
    for (int i = 0; i < updates; ++i) scale.update(scale.value().new_full({}, skipped));
    return scale.value().item<float>();
  };
  EXPECT_EQ(after(1999, 0), 65536);
  EXPECT_EQ(after(1, 1), 32768);
  EXPECT_EQ(after(1999, 0), 32768);
  EXPECT_EQ(after(1, 0), 65536);
  EXPECT_EQ(after(1999, 0), 65536);
  EXPECT_EQ(after(30, 1), 1);
}

TEST(Ema, WarmsItsDecayUpSoThatAShortRunForgetsItsInitialWeights) {
  for (const double decay : {0.5, 0.9999}) {
    const at::Tensor weight = random_tensor({3}, 1).fill_(0);
    optim::Optimizer optimizer({{"w", weight}}, {.name = "sgd", .clip_norm = {}, .momentum = 0});
    optim::Ema ema({{"w", weight}}, decay);
    double expected = 0;
    for (int n = 0; n < 200; ++n) {
      for (const float gradient : {NAN, -1.0F}) {  // a skipped update counts for nothing
        weight.mutable_grad() = weight.new_full({3}, gradient);
        optimizer.update(/*rate=*/1, {}, &ema);
      }
      expected = std::lerp(n + 1.0, expected, std::min(decay, (1.0 + n) / (10.0 + n)));
    }
    EXPECT_NEAR(ema.averages().at("w")[0].item<double>(), expected, 1e-3);
    EXPECT_GT(ema.averages().at("w")[0].item<double>(), 175);  // without the warm-up it would be 2
  }
}

TEST(Ema, LendsItsAveragesToTheModel) {
  const at::Tensor weight = random_tensor({3}, 1).requires_grad_();
  optim::Ema ema({{"w", weight}}, 0.9);
  weight.detach().add_(1);
  {
    const optim::Ema::Applied applied(ema);
    EXPECT_TRUE(is_near(weight, random_tensor({3}, 1), 0));
  }
  EXPECT_TRUE(is_near(weight, random_tensor({3}, 1).add(1), 0));
  EXPECT_TRUE(is_near(ema.averages().at("w"), random_tensor({3}, 1), 0));
}

}  // namespace
}  // namespace keel::test
