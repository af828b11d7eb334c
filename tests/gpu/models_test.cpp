// The models and the engine on a GPU.
#include <ATen/Context.h>
#include <ATen/ops/tensor.h>

#include "gpu/fixtures.h"
#include "models/registry.h"
#include "ops/linear/products.h"
#include "runtime/devices.h"
#include "support/messages.h"
#include "support/models.h"
#include "support/tensors.h"
#include "support/wkv_cases.h"
#include "train/engine.h"
#include "train/tasks/classification.h"

namespace keel::test {
namespace {

class GpuModels : public OnGpu<> {
 protected:
  GpuModels() { at::globalContext().setAllowTF32CuBLAS(false); }

  static Batch batch() {
    return {
        .images = chirp({2, 3, 16, 16}, 0).to(device()), .labels = at::tensor({4L, 0L}).to(device()), .update_size = 2};
  }

  static train::Engine engine(const std::shared_ptr<Backbone>& model, c10::ScalarType precision) {
    return {model, std::make_unique<train::LabelObjective>(0), {}, {.device = device(), .precision = precision}};
  }

  static NamedTensors snapshot(const train::Engine& engine) {
    NamedTensors state = engine.state();
    for (auto& [name, tensor] : state) tensor = tensor.detach().cpu();
    return state;
  }
};

TEST_F(GpuModels, GiveTheOriginalsLogitsLossAndGradients) {
  for (const char* name : {"vit", "vrwkv4", "vrwkv6", "vrwkv6_opengvlab", "vrwkv7"}) {
    expect_the_original(name, device());
  }
}

TEST_F(GpuModels, FollowTheOriginalsForTenSteps) {
  for (const char* name : {"vit", "vrwkv7"}) expect_the_trajectory(name, device());
}

TEST_F(GpuModels, StayNearFp32InHalfPrecision) {
  std::vector<std::string> names = kArchitectures;
  names.insert(names.end(), {"dinov3", "clip", "siglip"});
  for (const std::string& arch : names) {
    std::vector<train::UpdateReport> reports;
    for (const c10::ScalarType precision : precisions()) {
      SCOPED_TRACE(arch + " in " + std::string(precision_name(precision)));
      train::Engine trained = engine(scrambled_model(variant_settings(arch)), precision);
      if (precision == at::kHalf) trained.state().at("loss_scale.value").fill_(256);
      trained.accumulate(batch());
      const train::UpdateReport& report = reports.emplace_back(trained.update(0));
      const double tolerance = precision == at::kHalf ? 1e-2 : 8e-2;  // ten of the type's last places
      EXPECT_TRUE(is_near(report.loss, reports.front().loss, tolerance));
      EXPECT_TRUE(is_near(report.update.grad_norm, reports.front().update.grad_norm, tolerance));
    }
  }
}

TEST_F(GpuModels, GiveTheCpusTokensUnderMasks) {
  const at::Tensor images = random_tensor({2, 3, 8, 12}, 1), token = random_tensor({1, 64}, 2);
  const at::Tensor masks = random_tensor({2, 6}, 3).gt(0);
  for (const std::string& name : kVariants) {
    const auto model = scrambled_model(variant_settings(name));
    const auto tokens_on = [&](c10::Device where) {
      model->to(where);
      return model->tokens({.images = images.to(where), .masks = masks.to(where), .mask_token = token.to(where)}, 1)
          .at(0);
    };
    const Backbone::Tokens expected = tokens_on(at::kCPU), actual = tokens_on(device());
    EXPECT_TRUE(is_near(actual.summary, expected.summary, 1e-4)) << name;
    EXPECT_TRUE(is_near(actual.patches, expected.patches, 1e-4)) << name;
  }
}

TEST_F(GpuModels, Vrwkv7TakesKeysWhoseSquaresVanishOrOverflowInFp16) {
  const auto model = scrambled_model(small_settings("vrwkv7"));
  for (const auto& [name, parameter] : models::parameters_of(*model)) {
    if (name.ends_with("attn.key.weight") || name.ends_with("time_kkk_w2")) parameter.detach().mul_(2e-5);
    if (name.ends_with("mlp.key.weight")) parameter.detach().mul_(1000);
  }
  model->to(device());
  const Autocast autocast({.device = device(), .precision = at::kHalf});
  EXPECT_TRUE(model->forward({.images = batch().images}).isfinite().all().item<bool>());
}

TEST_F(GpuModels, SkipTheUpdateAndHalveTheScaleWhenFp16Overflows) {
  train::Engine trained = engine(scrambled_model(small_settings("vrwkv7")), at::kHalf);
  const at::Tensor scale = trained.state().at("loss_scale.value").fill_(0x1p24);
  NamedTensors expected = snapshot(trained);
  trained.accumulate(batch());
  const train::UpdateReport report = trained.update(1e-3);
  EXPECT_EQ(report.update.skipped.item<float>(), 1);
  EXPECT_TRUE(report.loss.isfinite().item<bool>());
  expected.at("loss_scale.value").fill_(0x1p23);
  EXPECT_TRUE(same_bits(snapshot(trained), expected));  // weights, moments, their step and the EMA

  scale.fill_(64);
  trained.accumulate(batch());
  EXPECT_EQ(trained.update(1e-3).update.skipped.item<float>(), 0);
  EXPECT_EQ(scale.item<float>(), 64);
  EXPECT_FALSE(same_bits({{"w", snapshot(trained).at("model.pos_embed")}}, {{"w", expected.at("model.pos_embed")}}));
}

TEST_F(GpuModels, AttendAsTheCpuDoesWithAVitsStrides) {
  const auto results = [](c10::Device place, c10::ScalarType type, std::int64_t queries) {
    const at::Tensor joined = random_tensor({2, 197, 3, 3, 64}, 1).to(place, type).requires_grad_();
    const auto qkv = joined.transpose(1, 3).unbind(2);  // each [B, H, T, N]
    const at::Tensor y = ops::attention(qkv[0].narrow(2, 0, queries), qkv[1], qkv[2]);
    y.backward(random_tensor(y.sizes(), 2).to(place, type));
    const auto grads = joined.grad().unbind(2);
    return NamedTensors{{"y", y}, {"grad_q", grads[0]}, {"grad_k", grads[1]}, {"grad_v", grads[2]}};
  };
  for (const std::int64_t queries : {1, 197}) {
    const NamedTensors expected = results(at::kCPU, at::kDouble, queries);
    for (const c10::ScalarType type : precisions()) {
      const double tolerance = type == at::kFloat ? 1e-4 : 3e-2;  // a few of bf16's last places
      EXPECT_TRUE(all_near(results(device(), type, queries), expected, tolerance)) << precision_name(type) << queries;
    }
  }
}

TEST_F(GpuModels, UseTf32OnlyWhereItIsSet) {
  for (const bool wanted : {true, false}) {
    const Words settings{"launch.devices=" + std::to_string(device().index()),
                         wanted ? "train.tf32=true" : "train.tf32=false"};
    runtime::claim_compute(config::Config("vit_tiny", settings), device(), /*cores=*/1);
    EXPECT_EQ(at::globalContext().allowTF32CuBLAS(), wanted);
    EXPECT_EQ(at::globalContext().allowTF32CuDNN(), wanted);
  }
}

TEST_F(GpuModels, AttendWithAFusedKernelOrSayOnceThatTheyCannot) {
  const at::Tensor qkv = random_tensor({2, 17, 3, 2, 64}, 1).to(device(), precisions().back()).requires_grad_();
  const at::Tensor q = qkv.select(2, 0).transpose(1, 2);
  EXPECT_EQ(log_of([&] { ops::attention(q, q, q); }), "");
  const auto attend_with_odd_heads = [&] { ops::attention(q.slice(3, 0, 3), q.slice(3, 0, 3), q.slice(3, 0, 5)); };
  EXPECT_THAT(log_of(attend_with_odd_heads), says("warning: no fused attention"));
  EXPECT_EQ(log_of(attend_with_odd_heads), "");
}

}  // namespace
}  // namespace keel::test
