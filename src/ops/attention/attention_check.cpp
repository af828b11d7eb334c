// LibTorch's fused attention kernels as an operator of the registry, and their check against the CPU in fp64.
#include <ATen/CPUGeneratorImpl.h>
#include <ATen/Context.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/scaled_dot_product_attention.h>
#include <spdlog/fmt/fmt.h>
#include <torch/csrc/autograd/autograd.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "ops/accelerator.h"
#include "ops/attention/backend.h"
#include "ops/registry.h"

namespace keel::ops::attention_check {
namespace {

constexpr std::int64_t kHeads = 2;
/// The kernels take this many queries or keys at once, or a fraction of it.
constexpr std::int64_t kTile = 128;
constexpr std::array kResults{"the output in evaluation", "the output", "the gradient of q", "the gradient of k",
                              "the gradient of v"};

/// LibTorch then takes no other kernel, whoever calls it.
void enable_only(const Choice& choice) {
  const auto has = [&](std::string_view name) { return std::ranges::count(choice.kernels, name, &Kernel::name) > 0; };
  at::globalContext().setSDPUseCuDNN(has("cuDNN"));
  at::globalContext().setSDPUseFlash(has("flash"));
  at::globalContext().setSDPUseMemEfficient(has("memory-efficient"));
}

/// q, k and v as [B, H, T, N], from [B, T, 3, H, N]. These are a ViT's strides.
Tensors split_qkv(const at::Tensor& joined) { return joined.transpose(1, 3).unbind(2); }

/// In the order of `kResults`.
Tensors results(const at::Tensor& qkv, const at::Tensor& grad_y) {
  const auto attend_to = [](const at::Tensor& joined) {
    const Tensors parts = split_qkv(joined);
    return at::scaled_dot_product_attention(parts[0], parts[1], parts[2]).transpose(1, 2);
  };
  const at::Tensor leaf = qkv.detach().requires_grad_(), y = attend_to(leaf);
  return concatenate({attend_to(qkv), y.detach()}, torch::autograd::grad({y}, {leaf}, {grad_y}).front().unbind(2));
}

/// Enough copies of one or two images to fill the GPU.
struct AttentionExample {
  AttentionExample(const KernelCase& checked, std::int64_t tokens) {
    constexpr std::int64_t kTilesPerMultiprocessor = 4, kMostForTwoImages = 1024;
    const std::int64_t images = tokens <= kMostForTwoImages ? 2 : 1;
    const std::int64_t tiles = images * kHeads * ((tokens + kTile - 1) / kTile);
    const auto copies =
        std::max<std::int64_t>(kTilesPerMultiprocessor * gpu_of(checked.device).multiprocessors / tiles, 1);
    const at::Generator generator = at::detail::createCPUGenerator(tokens);
    qkv = at::empty({images, tokens, 3, kHeads, checked.head_size}).normal_(0, 1, generator).to(checked.type);
    grad_y = at::empty({images, tokens, kHeads, checked.head_size}).normal_(0, 1, generator).to(checked.type);
    expected = results(qkv.to(at::kDouble), grad_y.to(at::kDouble));
    qkv = qkv.repeat({copies, 1, 1, 1, 1}).to(checked.device);
    grad_y = grad_y.repeat({copies, 1, 1, 1}).to(checked.device);
  }

  void check(double tolerance, CheckResult& result) const {
    const Tensors actual = results(qkv, grad_y);
    for (std::size_t i = 0; i < actual.size(); ++i) {
      result.compare(actual[i].cpu(), expected[i], tolerance,
                     fmt::format("at {} tokens, {}", qkv.size(1), kResults.at(i)));
      if (!result.passed()) return;
    }
    // Trained models have heads whose scores all lie below -89. A kernel that gives the padding of its last tile a
    // score of 0 then overflows. Rounding alone moves these results far, so they need only be finite.
    const at::Tensor low = qkv.clone();
    split_qkv(low)[0].select(-1, 0).fill_(128 * std::sqrt(qkv.size(-1)));
    split_qkv(low)[1].select(-1, 0).fill_(-1);
    const Tensors extreme = results(low, grad_y);
    for (std::size_t i = 0; i < extreme.size() && result.passed(); ++i) {
      if (extreme[i].cpu().isfinite().all().item<bool>()) continue;
      result.problem =
          fmt::format("answered wrongly: at {} tokens and low scores, {} is not finite", qkv.size(1), kResults.at(i));
    }
  }

  at::Tensor qkv, grad_y;
  Tensors expected;
};

/// Whether LibTorch would take this kernel if those before it had been passed over.
bool is_offered(const KernelCase& checked, std::int64_t tokens) {
  using enum at::SDPBackend;
  constexpr std::array kBackends{cudnn_attention, flash_attention, efficient_attention};
  const std::vector<Kernel>& all = checked.entry->op.gpu_kernels;
  const auto place = static_cast<std::size_t>(checked.kernel - all.data());
  Choice rest;
  for (std::size_t i = place; i < all.size(); ++i) rest.kernels.push_back(&all[i]);
  enable_only(rest);
  const at::TensorOptions options = at::device(checked.device).dtype(checked.type);
  const Tensors parts = split_qkv(at::empty({1, tokens, 3, kHeads, checked.head_size}, options).requires_grad_());
  return attention_backend(parts[0], parts[1], parts[2]) == kBackends.at(place);
}

CheckResult check(const KernelCase& checked, const std::function<void()>& on_start) {
  // The reference takes seconds at the longest. The other length is that of 224 pixels: a whole tile and a partial one.
  constexpr std::int64_t kLongest = 32 * kTile, kOtherLength = 197;
  const std::int64_t tokens = std::min(checked.tokens, kLongest + (checked.tokens % kTile));
  if (!is_offered(checked, tokens)) return {.is_offered = false};
  at::globalContext().setSDPUseFlash(true);  // the CPU's kernel has the same switch
  std::vector examples{AttentionExample(checked, tokens)};
  if (tokens != kOtherLength) examples.emplace_back(checked, kOtherLength);
  enable_only({.kernels = {checked.kernel}});
  on_start();

  // In fp32, the memory-efficient kernel makes each product of three in TF32.
  const double tolerance = checked.type == at::kFloat ? 1e-4 : tolerance_of(*checked.kernel, checked.type);
  CheckResult result;
  for (const AttentionExample& example : examples) {
    if (result.passed()) example.check(tolerance, result);
  }
  return result;
}

bool needs_ampere_and_16_bits(c10::Device device, c10::ScalarType type) {
  return type != c10::kFloat && gpu_of(device).has_bf16();
}

const bool kRegistered = add_to_registry({
    .op = {.name = "attention",
           .gpu_kernels = {{.name = "cuDNN", .supports = needs_ampere_and_16_bits},
                           {.name = "flash", .supports = needs_ampere_and_16_bits},
                           {.name = "memory-efficient"}}},
    .checked_per = CheckedPer::kLength,
    .fallback = {.name = "plain"},
    .fallback_text = "plain products",
    .check = check,
    .on_choice = enable_only,
});

}  // namespace
}  // namespace keel::ops::attention_check
