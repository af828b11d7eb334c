// Renames the keys of other code bases to those of timm and DINOv2, which are Keel's.
#include <ATen/ops/cat.h>

#include <algorithm>
#include <initializer_list>
#include <string_view>
#include <utility>
#include <vector>

#include "core/text.h"
#include "models/inference.h"
#include "weights/families/families.h"

namespace keel::weights {
namespace {

using Renamings = std::initializer_list<std::pair<std::string_view, std::string_view>>;

/// A tensor whose new name is taken keeps its old one, so that loading complains of it.
void rename_each(NamedTensors& tensors, const auto& new_name) {
  for (const auto& [key, tensor] : NamedTensors(tensors)) {
    if (tensors.emplace(new_name(key), tensor).second) tensors.erase(key);
  }
}

void rename_beginnings(NamedTensors& tensors, Renamings renamings) {
  rename_each(tensors, [&](const std::string& key) {
    const auto* const found =
        std::ranges::find_if(renamings, [&](const auto& pair) { return key.starts_with(pair.first); });
    return found == renamings.end() ? key : std::string(found->second) + key.substr(found->first.size());
  });
}

/// Applies the first of the renamings that occurs anywhere in a block's key.
void rename_in_blocks(NamedTensors& tensors, Renamings renamings) {
  rename_each(tensors, [&](std::string key) {
    for (const auto& [from, to] : renamings) {
      const std::size_t place = key.starts_with("blocks.") ? key.find(from) : std::string::npos;
      if (place != std::string::npos) return key.replace(place, from.size(), to);
    }
    return key;
  });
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
                              {"embeddings.distillation_token", "dist_token"},
                              {"embeddings.", ""},
                              {"encoder.layer.", "blocks."},
                              {"layers.", "blocks."},
                              {"layernorm.", "norm."},
                              {"classifier.", "head."},
                              {"cls_classifier.", "head."},
                              {"distillation_classifier.", "head_dist."}});
  join_parts(tensors, {"attention.attention.query", "attention.attention.key", "attention.attention.value"},
             "attn.qkv");
  join_parts(tensors, {"attention.q_proj", "attention.k_proj", "attention.v_proj"}, "attn.qkv");
  join_parts(tensors, {"mlp.gate_proj", "mlp.up_proj"}, "mlp.w12");
  rename_in_blocks(tensors, {{".layernorm_before.", ".norm1."},
                             {".layernorm_after.", ".norm2."},
                             {".attention.output.dense.", ".attn.proj."},
                             {".attention.o_proj.", ".attn.proj."},
                             {".intermediate.dense.", ".mlp.fc1."},
                             {".output.dense.", ".mlp.fc2."},
                             {".mlp.weights_in.", ".mlp.w12."},
                             {".mlp.weights_out.", ".mlp.w3."},
                             {".mlp.down_proj.", ".mlp.w3."},
                             {".layer_scale1.lambda1", ".ls1.gamma"},
                             {".layer_scale2.lambda1", ".ls2.gamma"}});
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
  rename_beginnings(vit, {{"vit.", ""}, {"deit.", ""}, {"dinov2.", ""}, {"dinov2_with_registers.", ""}});
  hints.is_hugging_face = vit.contains("embeddings.cls_token");
  if (hints.is_hugging_face) rename_hugging_faces(vit);
  if (!vit.contains("cls_token") || !models::has_prefix(vit, "blocks.")) return hints;

  hints.has_distillation_token = vit.contains("dist_token");
  hints.has_bare_gammas = vit.contains("blocks.0.gamma_1");
  hints.has_decoder = models::has_prefix(vit, "decoder");
  if (hints.has_decoder) {
    drop_beginning_with(vit, "decoder");
    vit.erase("mask_token");
  }
  rename_dialects(vit);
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
