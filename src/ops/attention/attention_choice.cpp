#include "ops/attention/attention_choice.h"

#include <ATen/Context.h>
#include <spdlog/fmt/fmt.h>

#include <array>
#include <mutex>

#include "core/compute.h"
#include "core/log.h"
#include "core/text.h"
#include "ops/accelerator.h"

namespace keel::ops {
namespace {

std::mutex attention_mutex;
AttentionChoice attention_choice;

}  // namespace

std::string_view name_of(AttentionMethod method) {
  constexpr std::array kNames{"cuDNN", "flash", "memory-efficient"};
  return kNames.at(static_cast<std::size_t>(method));
}

std::string GpuAttention::text() const {
  return fmt::format("the {} attention kernel for {}", name_of(method), precision_name(type));
}

std::vector<GpuAttention> gpu_attention_kernels(c10::Device device, c10::ScalarType type) {
  using enum AttentionMethod;
  if (type == c10::kFloat || !gpu_of(device).has_bf16()) return {{device, type, kEfficient}};
  return {{device, type, kCudnn}, {device, type, kFlash}, {device, type, kEfficient}};
}

void use_attention(const AttentionChoice& choice) {
  const std::scoped_lock lock(attention_mutex);
  attention_choice = choice;
  at::globalContext().setSDPUseCuDNN(choice.methods.contains(AttentionMethod::kCudnn));
  at::globalContext().setSDPUseFlash(choice.methods.contains(AttentionMethod::kFlash));
  at::globalContext().setSDPUseMemEfficient(choice.methods.contains(AttentionMethod::kEfficient));
}

std::string attention_in_use() {
  const std::scoped_lock lock(attention_mutex);
  std::vector<std::string> names;
  names.reserve(attention_choice.methods.size() + 1);
  for (const AttentionMethod method : attention_choice.methods) names.emplace_back(name_of(method));
  if (!attention_choice.plain_head_sizes.empty()) names.emplace_back("plain");
  return names.empty() ? "" : list_some(names, names.size());
}

bool attention_is_plain(std::int64_t head_size) {
  const std::scoped_lock lock(attention_mutex);
  return attention_choice.plain_head_sizes.contains(head_size);
}

void warn_of_unfused_attention(c10::Device device, std::int64_t head_size) {
  static std::once_flag warned;
  std::call_once(warned, [&] {
    log::warn(
        "no fused attention kernel takes heads of {} on {}, so attention is slower and needs more memory; "
        "model.head_size=64 has one",
        head_size, device.str());
  });
}

}  // namespace keel::ops
