// Renames the keys of other code bases to those of timm and DINOv2, which are Keel's.
#include <ATen/ops/cat.h>

#include <algorithm>
#include <initializer_list>
#include <iterator>
#include <string_view>
#include <utility>
#include <vector>

#include "core/text.h"
#include "models/inference.h"
#include "models/key_renaming.h"
#include "weights/families/families.h"

namespace keel::weights {
namespace {

using models::rename_beginnings, models::rename_each;

void rename_in_blocks(NamedTensors& tensors, models::Renamings renamings) {
  models::rename_within(tensors, "blocks.", renamings);
}

void drop_beginning_with(NamedTensors& tensors, std::string_view prefix) {
  std::erase_if(tensors, [&](const auto& item) { return item.first.starts_with(prefix); });
}

/// Stacks the tensors that are named by `parts` into one, wherever all are there with one shape.
void join_parts(NamedTensors& tensors, std::initializer_list<std::string_view> parts, std::string_view joined) {
  const std::string_view first = *parts.begin();
  for (const auto& [key, tensor] : NamedTensors(tensors)) {
    const std::size_t place = key.find(first);
    if (place == std::string::npos || tensor.dim() == 0) continue;
    const auto sibling = [&, &name = key](std::string_view part) {
      return std::string(name).replace(place, first.size(), part);
    };
    std::vector<at::Tensor> pieces;
    for (const std::string_view part : parts) {
      const auto found = tensors.find(sibling(part));
      if (found != tensors.end() && found->second.sizes() == tensor.sizes()) pieces.push_back(found->second);
    }
    if (pieces.size() != parts.size() || !tensors.emplace(sibling(joined), at::cat(pieces)).second) continue;
    for (const std::string_view part : parts) tensors.erase(sibling(part));
  }
}

/// transformers 5 saves under the names of 4, but its modules, and so a plain state dict, have others.
void rename_hugging_faces(NamedTensors& tensors) {
  drop_beginning_with(tensors, "pooler.");
  rename_beginnings(tensors, {{"embeddings.position_embeddings", "pos_embed"},
                              {"embeddings.patch_embeddings.projection.", "patch_embed.proj."},
                              {"embeddings.patch_embeddings.", "patch_embed.proj."},
                              {"embeddings.distillation_token", "dist_token"},
                              {"embeddings.", ""},
                              {"encoder.layer.", "blocks."},
                              {"layers.", "blocks."},
                              {"layer.", "blocks."},
                              {"model.layer.", "blocks."},
                              {"layernorm.", "norm."},
                              {"classifier.", "head."},
                              {"cls_classifier.", "head."},
                              {"distillation_classifier.", "head_dist."}});
  join_parts(tensors, {"attention.attention.query", "attention.attention.key", "attention.attention.value"},
             "attn.qkv");
  join_parts(tensors, {"attention.q_proj", "attention.k_proj", "attention.v_proj"}, "attn.qkv");
  join_parts(tensors, {"mlp.gate_proj", "mlp.up_proj"}, "mlp.w12");
  const bool is_gated = tensors.contains("blocks.0.mlp.w12.weight");
  rename_in_blocks(tensors, {{".layernorm_before.", ".norm1."},
                             {".layernorm_after.", ".norm2."},
                             {".attention.output.dense.", ".attn.proj."},
                             {".attention.o_proj.", ".attn.proj."},
                             {".intermediate.dense.", ".mlp.fc1."},
                             {".output.dense.", ".mlp.fc2."},
                             {".mlp.weights_in.", ".mlp.w12."},
                             {".mlp.weights_out.", ".mlp.w3."},
                             {".mlp.up_proj.", ".mlp.fc1."},
                             {".mlp.down_proj.", is_gated ? ".mlp.w3." : ".mlp.fc2."},
                             {".attention.q_proj.bias", ".attn.q_bias"},
                             {".attention.k_proj.bias", ".attn.k_bias"},
                             {".attention.v_proj.bias", ".attn.v_bias"},
                             {".layer_scale1.lambda1", ".ls1.gamma"},
                             {".layer_scale2.lambda1", ".ls2.gamma"}});
  if (tensors.contains("register_tokens") && tensors.at("register_tokens").numel() == 0) {
    tensors.erase("register_tokens");
  }
}

/// Gives a tensor leading dimensions of size 1 until it has three.
void make_token_shaped(NamedTensors& tensors, const std::string& key) {
  while (tensors.contains(key) && tensors.at(key).dim() < 3) tensors[key] = tensors[key].unsqueeze(0);
}

/// The image tower of transformers' CLIP or SigLIP, with or without the rest of the model.
void rename_image_tower(NamedTensors& tensors) {
  for (const char* rest : {"text_", "logit_", "visual_projection.", "embeddings.position_ids"}) {
    drop_beginning_with(tensors, rest);
  }
  // Their classifiers read the mean patch: CLIP's before the final norm, and SigLIP's before the pooling.
  if (tensors.contains("classifier.weight")) {
    drop_beginning_with(tensors, tensors.contains("embeddings.class_embedding") ? "post_layernorm." : "head.");
  }
  for (const std::string part : {"weight", "bias"}) {
    const auto stacked = tensors.find("head.attention.in_proj_" + part);
    if (stacked == tensors.end() || stacked->second.dim() == 0) continue;
    const std::int64_t third = stacked->second.size(0) / 3;
    tensors["attn_pool.q." + part] = stacked->second.slice(0, 0, third).clone();
    tensors["attn_pool.kv." + part] = stacked->second.slice(0, third).clone();
    tensors.erase(stacked);
  }
  rename_beginnings(tensors, {{"embeddings.class_embedding", "cls_token"},
                              {"embeddings.position_embedding.weight", "pos_embed"},
                              {"embeddings.patch_embedding.", "patch_embed.proj."},
                              {"pre_layrnorm.", "norm_pre."},
                              {"encoder.layers.", "blocks."},
                              {"post_layernorm.", "norm."},
                              {"head.probe", "attn_pool.latent"},
                              {"head.attention.out_proj.", "attn_pool.proj."},
                              {"head.layernorm.", "attn_pool.norm."},
                              {"head.mlp.", "attn_pool.mlp."},
                              {"classifier.", "head."}});
  join_parts(tensors, {"self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"}, "attn.qkv");
  rename_in_blocks(
      tensors, {{".layer_norm1.", ".norm1."}, {".layer_norm2.", ".norm2."}, {".self_attn.out_proj.", ".attn.proj."}});
  for (const char* key : {"cls_token", "pos_embed"}) make_token_shaped(tensors, key);
}

/// Meta's DINOv3 multiplies the bias of q, k and v by a mask. Where that hides all of k's, k gets no bias to train.
void apply_bias_masks(NamedTensors& tensors) {
  constexpr std::string_view kEnding = "qkv.bias_mask";
  for (const auto& [key, mask] : NamedTensors(tensors)) {
    if (!key.ends_with(kEnding)) continue;
    const std::string layer = key.substr(0, key.size() - kEnding.size());
    const auto bias = tensors.find(layer + "qkv.bias");
    if (bias == tensors.end() || bias->second.sizes() != mask.sizes() || mask.dim() != 1 || mask.numel() % 3 != 0) {
      continue;
    }
    tensors.erase(key);
    bias->second = bias->second * mask;
    if (mask.view({3, -1})[1].any().item<bool>()) continue;
    tensors[layer + "q_bias"] = bias->second.view({3, -1})[0].clone();
    tensors[layer + "v_bias"] = bias->second.view({3, -1})[2].clone();
    tensors.erase(bias);
  }
}

/// Meta's DINOv3, and timm's names for its gated MLP.
void rename_dinov3(NamedTensors& tensors, KeyHints& hints) {
  if (auto node = tensors.extract("rope_embed.periods")) {
    const at::Tensor periods = node.mapped().to(at::kDouble).flatten().contiguous();
    std::copy_n(periods.const_data_ptr<double>(), periods.numel(), std::back_inserter(hints.rope_periods));
  }
  hints.has_local_norm = models::has_prefix(tensors, "local_cls_norm.");
  drop_beginning_with(tensors, "local_cls_norm.");
  rename_beginnings(tensors, {{"storage_tokens", "register_tokens"}});
  apply_bias_masks(tensors);
  join_parts(tensors, {"mlp.w1.", "mlp.w2."}, "mlp.w12.");
  join_parts(tensors, {"mlp.fc1_g.", "mlp.fc1_x."}, "mlp.w12.");
  if (tensors.contains("blocks.0.mlp.w12.weight")) rename_in_blocks(tensors, {{".mlp.fc2.", ".mlp.w3."}});
}

/// DINOv2's trainer groups the blocks, as blocks.<group>.<l>.
std::string without_block_group(const std::string& key) {
  const std::vector<std::string> parts = split(key, '.');
  const bool is_grouped =
      parts.size() > 3 && parts[0] == "blocks" && parts[2].find_first_not_of("0123456789") == std::string::npos;
  return is_grouped ? "blocks" + key.substr(key.find('.', parts[0].size() + 1)) : key;
}

/// For registers that have rows in the position table, after the class token's: each takes its row into itself.
void fold_positions_into_registers(NamedTensors& tensors) {
  using models::is_square, models::size_of;
  const std::int64_t count = size_of(tensors, "register_tokens", 1), rows = size_of(tensors, "pos_embed", 1);
  if (count == 0 || is_square(rows) || is_square(rows - 1) || !is_square(rows - 1 - count)) return;
  at::Tensor &table = tensors.at("pos_embed"), &registers = tensors.at("register_tokens");
  if (table.narrow(1, 1, count).sizes() != registers.sizes()) return;
  registers = registers.to(at::kFloat).add(table.narrow(1, 1, count));
  table = at::cat({table.slice(1, 0, 1), table.slice(1, 1 + count)}, 1);
}

/// The lesser differences among the code bases that have timm's names.
void rename_dialects(NamedTensors& tensors) {
  rename_each(tensors, without_block_group);
  rename_beginnings(tensors, {{"reg_token", "register_tokens"}, {"linear_head.", "head."}});
  rename_in_blocks(tensors, {{".gamma_1", ".ls1.gamma"}, {".gamma_2", ".ls2.gamma"}});
  if (models::size_of(tensors, "blocks.0.mlp.fc1.weight", 0) ==
      2 * models::size_of(tensors, "blocks.0.mlp.fc2.weight", 1)) {
    rename_in_blocks(tensors, {{".mlp.fc1.", ".mlp.w12."}, {".mlp.fc2.", ".mlp.w3."}});
  }
  // A second token that no head reads is a register.
  if (tensors.contains("head.weight") && !tensors.contains("head_dist.weight")) {
    rename_beginnings(tensors, {{"dist_token", "register_tokens"}});
  }
  fold_positions_into_registers(tensors);
  if (models::size_of(tensors, "mask_token", 2) > 0) tensors["mask_token"] = tensors["mask_token"].flatten(1);
}

}  // namespace

KeyHints rename_to_originals(NamedTensors& tensors) {
  KeyHints hints{.is_proteus = models::has_prefix(tensors, "student.backbone.")};
  if (hints.is_proteus) {
    std::erase_if(tensors, [](const auto& item) { return !item.first.starts_with("student.backbone."); });
    rename_beginnings(tensors, {{"student.backbone.", ""}});
  }
  NamedTensors vit = tensors;
  rename_beginnings(
      vit, {{"vit.", ""}, {"deit.", ""}, {"dinov2.", ""}, {"dinov2_with_registers.", ""}, {"vision_model.", ""}});
  const bool is_image_tower = vit.contains("embeddings.position_embedding.weight");
  hints.is_hugging_face = is_image_tower || vit.contains("embeddings.cls_token");
  if (hints.is_hugging_face) (is_image_tower ? rename_image_tower : rename_hugging_faces)(vit);
  if ((!vit.contains("cls_token") && !is_image_tower) || !models::has_prefix(vit, "blocks.")) return hints;

  hints.has_distillation_token = vit.contains("dist_token");
  hints.has_bare_gammas = vit.contains("blocks.0.gamma_1");
  hints.has_decoder = models::has_prefix(vit, "decoder");
  if (hints.has_decoder) {
    drop_beginning_with(vit, "decoder");
    vit.erase("mask_token");
  }
  rename_dialects(vit);
  if (!vit.contains("pos_embed")) rename_dinov3(vit, hints);
  tensors = std::move(vit);
  return hints;
}

bool remove_common_prefix(NamedTensors& tensors) {
  for (const char* loss : {"criterion.", "loss.", "loss_fn."}) drop_beginning_with(tensors, loss);
  if (tensors.empty()) return false;
  const std::string prefix = tensors.begin()->first.substr(0, tensors.begin()->first.find('.') + 1);
  if (prefix.empty() || !tensors.rbegin()->first.starts_with(prefix)) return false;  // the keys are sorted
  NamedTensors inner;
  for (const auto& [key, tensor] : tensors) inner[key.substr(prefix.size())] = tensor;
  tensors = std::move(inner);
  return true;
}

}  // namespace keel::weights
