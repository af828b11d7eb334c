// The operator attention, by Keel's CPU kernel, by one of LibTorch's fused kernels or by two plain products, and the
// check of LibTorch's kernels against the CPU in fp64.
#include <ATen/CPUGeneratorImpl.h>
#include <ATen/Context.h>
#include <ATen/SDPBackend.h>
#include <ATen/ops/_fused_sdp_choice.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/scaled_dot_product_attention.h>
#include <ATen/record_function.h>
#include <spdlog/fmt/fmt.h>
#include <torch/csrc/autograd/autograd.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "kernels/attention/attention.h"
#include "ops/accelerator.h"
#include "ops/linear/products.h"
#include "ops/linear/short_attention.h"
#include "ops/registry.h"

namespace keel::ops {
namespace {

using at::Tensor;

/// The kernel that scaled_dot_product_attention would take. This is the one use of that private choice of LibTorch's,
/// which tests/ops/libtorch_internals_test.cpp watches.
at::SDPBackend attention_backend(const Tensor& q, const Tensor& k, const Tensor& v) {
  return static_cast<at::SDPBackend>(at::_fused_sdp_choice(q, k, v));
}

Tensor by_two_products(const Tensor& q, const Tensor& k, const Tensor& v) {
  const Tensor scaled = q.flatten(0, 1).mul(1 / std::sqrt(q.size(-1)));
  const Tensor weights = paired_matmul(scaled, k.flatten(0, 1).mT()).softmax(-1).type_as(v);
  return paired_matmul(weights, v.flatten(0, 1)).unflatten(0, {q.size(0), q.size(1)});
}

/// On a GPU, plain products take the queries of the class tokens alone. The check before first use does not cover that
/// shape, and cuDNN has got the backward pass of a single query wrong.
Tensor attend(const Tensor& q, const Tensor& k, const Tensor& v) {
  constexpr std::int64_t kMostClassTokens = 2;
  if (has_attention_kernel(q.device(), q.scalar_type(), k.size(-2), q.size(-1))) return short_attention({q, k, v});
  if (attention_keeps_weights(q.device(), q.scalar_type(), k.size(-2), q.size(-1)) ||
      (!q.is_cpu() && q.size(-2) <= kMostClassTokens)) {
    return by_two_products(q, k, v);
  }
  if (!q.is_cpu() && attention_backend(q, k, v) == at::SDPBackend::math) {
    warn_of_no_kernel(find_operator("attention"), q.device(), q.size(-1));  // LibTorch says nothing
  }
  return at::scaled_dot_product_attention(q, k, v);
}

/// AMD's AVX-512 multiplies bf16 at twice the rate of fp32. Intel's does not, and LibTorch has AMX there.
bool processor_suits_bf16_kernel() {
#ifdef __x86_64__
  return __builtin_cpu_is("amd") && __builtin_cpu_supports("avx512bf16");
#else
  return false;
#endif
}

constexpr std::int64_t kCheckedHeads = 2;
/// The kernels take this many queries or keys at once, or a fraction of it.
constexpr std::int64_t kAttentionTile = 128;
constexpr std::array kAttentionResults{"the output in evaluation", "the output", "the gradient of q",
                                       "the gradient of k", "the gradient of v"};

/// LibTorch then takes no other kernel, whoever calls it.
void enable_only(const Choice& choice) {
  const auto has = [&](std::string_view name) { return std::ranges::count(choice.kernels, name, &Kernel::name) > 0; };
  at::globalContext().setSDPUseCuDNN(has("cuDNN"));
  at::globalContext().setSDPUseFlash(has("flash"));
  at::globalContext().setSDPUseMemEfficient(has("memory-efficient"));
}

/// In the order of `kAttentionResults`.
Tensors attention_results(const Tensor& qkv, const Tensor& grad_y) {
  const auto attend_to = [](const Tensor& joined) {
    const Tensors parts = split_qkv(joined);
    return at::scaled_dot_product_attention(parts[0], parts[1], parts[2]).transpose(1, 2);
  };
  const Tensor leaf = qkv.detach().requires_grad_(), y = attend_to(leaf);
  return concatenate({attend_to(qkv), y.detach()}, torch::autograd::grad({y}, {leaf}, {grad_y}).front().unbind(2));
}

/// Enough copies of one or two images to fill the GPU.
struct AttentionExample {
  AttentionExample(const KernelCase& checked, std::int64_t tokens) {
    constexpr std::int64_t kTilesPerMultiprocessor = 4, kMostForTwoImages = 1024;
    const std::int64_t images = tokens <= kMostForTwoImages ? 2 : 1;
    const std::int64_t tiles = images * kCheckedHeads * ((tokens + kAttentionTile - 1) / kAttentionTile);
    const auto copies =
        std::max<std::int64_t>(kTilesPerMultiprocessor * gpu_of(checked.device).multiprocessors / tiles, 1);
    const at::Generator generator = at::detail::createCPUGenerator(tokens);
    qkv = at::empty({images, tokens, 3, kCheckedHeads, checked.head_size}).normal_(0, 1, generator).to(checked.type);
    grad_y = at::empty({images, tokens, kCheckedHeads, checked.head_size}).normal_(0, 1, generator).to(checked.type);
    expected = attention_results(qkv.to(at::kDouble), grad_y.to(at::kDouble));
    qkv = qkv.repeat({copies, 1, 1, 1, 1}).to(checked.device);
    grad_y = grad_y.repeat({copies, 1, 1, 1}).to(checked.device);
  }

  void check(double tolerance, CheckResult& result) const {
    const Tensors actual = attention_results(qkv, grad_y);
    for (std::size_t i = 0; i < actual.size(); ++i) {
      result.compare(actual[i].cpu(), expected[i], tolerance,
                     fmt::format("at {} tokens, {}", qkv.size(1), kAttentionResults.at(i)));
      if (!result.passed()) return;
    }
    // Trained models have heads whose scores all lie below -89. A kernel that gives the padding of its last tile a
    // score of 0 then overflows. Rounding alone moves these results far, so they need only be finite.
    const Tensor low = qkv.clone();
    split_qkv(low)[0].select(-1, 0).fill_(128 * std::sqrt(qkv.size(-1)));
    split_qkv(low)[1].select(-1, 0).fill_(-1);
    const Tensors extreme = attention_results(low, grad_y);
    for (std::size_t i = 0; i < extreme.size() && result.passed(); ++i) {
      if (extreme[i].cpu().isfinite().all().item<bool>()) continue;
      result.problem = fmt::format("answered wrongly: at {} tokens and low scores, {} is not finite", qkv.size(1),
                                   kAttentionResults.at(i));
    }
  }

  Tensor qkv, grad_y;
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
  const Tensors parts =
      split_qkv(at::empty({1, tokens, 3, kCheckedHeads, checked.head_size}, options).requires_grad_());
  return attention_backend(parts[0], parts[1], parts[2]) == kBackends.at(place);
}

CheckResult check_attention(const KernelCase& checked, const std::function<void()>& on_start) {
  // The reference takes seconds at the longest. The other length is that of 224 pixels: a whole tile and a partial one.
  constexpr std::int64_t kLongest = 32 * kAttentionTile, kOtherLength = 197;
  const std::int64_t tokens = std::min(checked.tokens, kLongest + (checked.tokens % kAttentionTile));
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

const bool kAttentionRegistered = add_to_registry({
    .op = {.name = "attention",
           .gpu_kernels = {{.name = "cuDNN", .supports = needs_ampere_and_16_bits},
                           {.name = "flash", .supports = needs_ampere_and_16_bits},
                           {.name = "memory-efficient"}}},
    .checked_per = CheckedPer::kLength,
    .fallback = {.name = "plain"},
    .fallback_text = "plain products",
    .check = check_attention,
    .on_choice = enable_only,
});

}  // namespace

// On the CPU, two plain products beat LibTorch's fused kernel. What they keep is little only at the usual image sizes.
bool attention_keeps_weights(c10::Device device, c10::ScalarType type, std::int64_t tokens, std::int64_t head_size) {
  if (!device.is_cpu()) return find_operator("attention").falls_back(device, head_size);
  constexpr std::int64_t kMostTokens = 320;
  return tokens <= kMostTokens && (type == at::kFloat || (type == at::kBFloat16 && !emulates_bf16(device)));
}

bool has_attention_kernel(c10::Device device, c10::ScalarType type, std::int64_t tokens, std::int64_t head_size) {
  return device.is_cpu() && (type == at::kFloat || processor_suits_bf16_kernel()) &&
         head_size % kernels::attention::kMultiple == 0 && attention_keeps_weights(device, type, tokens, head_size);
}

Tensor attention(const Tensor& qkv) {
  const c10::ScalarType type = product_type(qkv);
  if (has_attention_kernel(qkv.device(), type, qkv.size(1), qkv.size(4))) return short_attention({qkv.to(type)});
  const Tensors parts = qkv.unbind(2);  // so that backward joins the gradients in the layout of `qkv`
  return attention(parts[0].transpose(1, 2), parts[1].transpose(1, 2), parts[2].transpose(1, 2));
}

Tensor attention(const Tensor& q, const Tensor& k, const Tensor& v) {
  RECORD_USER_SCOPE("attention");
  const auto rounded = [](const Tensor& x) { return x.to(product_type(x)); };
  if (product_type(q) != at::kBFloat16 || !emulates_bf16(q.device())) return attend(rounded(q), rounded(k), rounded(v));
  const auto wide = [&](const Tensor& x) { return rounded(x).to(at::kFloat); };
  const Tensor wide_q = wide(q), wide_k = wide(k), wide_v = wide(v);
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  return at::scaled_dot_product_attention(wide_q, wide_k, wide_v).to(at::kBFloat16);
}

}  // namespace keel::ops
