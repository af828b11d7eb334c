#include <ATen/ops/eye.h>

#include <cmath>

#include "models/registry.h"
#include "support/models.h"
#include "support/tensors.h"

namespace keel::test {
namespace {

// Channel 16 of 64, in layer 1 of 4.
constexpr double kF = 16.0 / 64;
constexpr double kG = 16.0 / 63;
constexpr double kRho = 1.0 / 3;
constexpr double kTau = 3.0 / 4;

NamedTensors fresh(const ModelSettings& settings, const std::string& prefix) {
  return under_prefix(models::parameters_of(*create_backbone(settings)), prefix);
}

void expect_channel(const NamedTensors& layer, const std::map<std::string, double>& expected) {
  for (const auto& [name, value] : expected) {
    EXPECT_NEAR(layer.at(name).flatten()[16].item<double>(), value, 1e-6) << name;
  }
}

/// Thousands of uniform draws come within a percent of their bound.
void expect_bounds(const NamedTensors& layer, const std::map<std::string, double>& expected) {
  for (const auto& [name, bound] : expected) {
    EXPECT_NEAR(layer.at(name).max().item<double>(), bound, 0.01 * bound) << name;
    EXPECT_NEAR(layer.at(name).min().item<double>(), -bound, 0.01 * bound) << name;
  }
}

TEST(InitialValues, OfVrwkv7AreThoseOfTheOriginal) {
  const NamedTensors layer = fresh(small_settings("vrwkv7"), "layers.1.");
  expect_channel(layer, {{"attn.time_maa_x", 1 - std::pow(kF, 0.6 * std::pow(kTau, 0.9))},
                         {"attn.time_maa_rg", 1 - std::pow(kF, 0.2 * kTau)},
                         {"attn.time_maa_wa", 1 - std::pow(kF, 0.9 * kTau)},
                         {"attn.time_maa_k", 1 - std::pow(kF, 0.9 * kTau) - (0.4 * kRho)},
                         {"attn.time_maa_v", 1 - std::pow(kF, 0.4 * kTau) - (0.6 * kRho)},
                         {"attn.time_decay", -6.5 + (5 * std::pow(kG, 0.85 + std::sqrt(kRho)))},
                         {"attn.time_misc_v", 1},
                         {"attn.time_misc_k", 0},
                         {"attn.time_faaaa", 0},
                         {"attn.ln_x.weight", 1},
                         {"mlp.spatial_mix_k", std::pow(kF, kTau)}});
  expect_bounds(layer, {{"attn.receptance.weight", 0.5 / 8},
                        {"attn.value.weight", 0.5 / 8},
                        {"attn.key.weight", 0.05 / 8},
                        {"attn.output.weight", 0},
                        {"attn.gate_w1", 0},
                        {"mlp.value.weight", 1.0 / 16}});
  EXPECT_TRUE(is_near(layer.at("lambdas"), at::eye(2)[0], 0));

  const at::Tensor wide = layer.at("attn.time_maa_w2")[2];
  const at::Tensor tall = layer.at("attn.gate_w2");
  EXPECT_TRUE(is_near(wide.mm(wide.t()), at::eye(28).mul(0.01), 1e-5));
  EXPECT_TRUE(is_near(tall.t().mm(tall), at::eye(64).mul(0.01 * 120 / 64), 1e-5));
}

TEST(InitialValues, OfVrwkv6AreThoseOfTheOriginal) {
  ModelSettings settings = small_settings("vrwkv6");
  settings.layer_scale = 0.25;
  const NamedTensors layer = fresh(settings, "layers.1.");
  expect_channel(layer, {{"att.time_maa_w", 1 - std::pow(kF, kTau)},
                         {"att.time_maa_v", 1 - std::pow(kF, kTau) - (0.3 * kRho)},
                         {"att.time_maa_g", 1 - std::pow(kF, 0.5 * kTau)},
                         {"att.time_decay", -6 + (5 * std::pow(kG, 0.7 + (1.3 * kRho)))},
                         {"att.time_faaaa", (kRho * (1 - kG)) + 0.1},
                         {"gamma2", 0.25}});
  expect_bounds(layer, {{"att.time_maa_w1", 1e-4}, {"att.time_decay_w2", 1e-4}, {"att.output.weight", 1.0 / 8}});
}

TEST(InitialValues, OfVrwkv4AreThoseOfTheOriginal) {
  const NamedTensors all = fresh(small_settings("vrwkv4"), "");
  expect_channel(under_prefix(all, "layers.1."), {{"att.spatial_decay", -5 + (8 * std::pow(kG, 0.7 + (1.3 * kRho)))},
                                                  {"att.spatial_first", std::log(0.3) + 0.5},
                                                  {"att.spatial_mix_k", std::pow(kF, kTau)},
                                                  {"att.spatial_mix_v", std::pow(kF, kTau) + (0.3 * kRho)},
                                                  {"att.spatial_mix_r", std::pow(kF, 0.5 * kTau)},
                                                  {"ffn.spatial_mix_r", std::pow(kF, kTau)}});
  for (const std::string name : {"layers.1.att.key", "layers.3.att.output", "layers.0.ffn.value", "classifier.1"}) {
    const at::Tensor weight = all.at(name + ".weight");
    EXPECT_NEAR(weight.std().item<double>(), 0.02, 4 * 0.02 / std::sqrt(2 * weight.numel())) << name;
  }
  expect_bounds(all,
                {{"classifier.1.bias", 0}, {"pos_embed", 0}, {"patch_embed.projection.weight", 1 / std::sqrt(48)}});
}

TEST(InitialValues, OfVitAreThoseOfTimm) {
  const NamedTensors all = fresh(small_settings("vit"), "");
  const std::map<std::string, double> deviations{
      {"blocks.1.attn.qkv.weight", 0.02}, {"blocks.1.mlp.fc2.bias", 0}, {"pos_embed", 0.02}, {"cls_token", 1e-6}};
  for (const auto& [name, deviation] : deviations) {
    const double four_standard_errors = 4 * deviation / std::sqrt(2 * all.at(name).numel());
    EXPECT_NEAR(all.at(name).square().mean().sqrt().item<double>(), deviation, four_standard_errors) << name;
  }
  expect_bounds(all, {{"patch_embed.proj.weight", 1 / std::sqrt(48)}});
}

TEST(InitialValues, OfTheRwkv7StudentAreDinov2sWithRwkvsVectors) {
  const NamedTensors all = fresh(small_settings("vit_rwkv7"), "");
  for (const std::string name : {"receptance", "key", "value", "output"}) {
    EXPECT_NEAR(all.at("blocks.1.attn." + name + ".weight").std().item<double>(), 0.02, 1e-3) << name;
  }
  expect_channel(all, {{"blocks.1.attn.time_maa_rg", 1 - std::pow(kF, 0.2 * kTau)},
                       {"blocks.1.attn.gate_w1", 0},
                       {"blocks.1.ls1.gamma", 1},
                       {"blocks.1.ls2.gamma", 1},
                       {"mask_token", 0}});
  EXPECT_FALSE(all.at("mask_token").requires_grad());
}

}  // namespace
}  // namespace keel::test
