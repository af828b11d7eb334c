#include "ops/attention/attention_trial.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/SDPBackend.h>
#include <ATen/ops/_fused_sdp_choice.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/scaled_dot_product_attention.h>
#include <spdlog/fmt/fmt.h>
#include <torch/csrc/autograd/autograd.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "core/device.h"
#include "ops/accelerator.h"
#include "ops/tensors.h"

namespace keel::ops {
namespace {

constexpr std::int64_t kTrialHeads = 2;
/// The kernels take this many queries or keys at once, or a fraction of it.
constexpr std::int64_t kAttentionTile = 128;

/// q, k and v as [B, H, T, N], from [B, T, 3, H, N]. These are a ViT's strides.
Tensors split_qkv(const at::Tensor& joined) { return joined.transpose(1, 3).unbind(2); }

/// An example with its results on the CPU in fp64.
class AttentionTrial {
 public:
  AttentionTrial(const GpuAttention& kernel, AttentionShape shape)
      : head_size_(shape.head_size), tokens_(shape.tokens) {
    constexpr std::int64_t kTilesPerMultiprocessor = 4, kMostForTwoImages = 1024;
    const std::int64_t images = tokens_ <= kMostForTwoImages ? 2 : 1;
    const std::int64_t tiles = images * kTrialHeads * ((tokens_ + kAttentionTile - 1) / kAttentionTile);
    copies_ = std::max<std::int64_t>(kTilesPerMultiprocessor * gpu_of(kernel.device).multiprocessors / tiles, 1);
    const at::Generator generator = at::detail::createCPUGenerator(tokens_);
    const auto normal = [&](at::IntArrayRef sizes) {
      return at::empty(sizes).normal_(0, 1, generator).to(kernel.type);
    };
    const at::Tensor qkv = normal({images, tokens_, 3, kTrialHeads, head_size_});
    const at::Tensor grad_y = normal({images, tokens_, kTrialHeads, head_size_});
    expected_ = results(qkv.to(at::kDouble), grad_y.to(at::kDouble));
    qkv_ = qkv.repeat({copies_, 1, 1, 1, 1}).to(kernel.device);
    grad_y_ = grad_y.repeat({copies_, 1, 1, 1}).to(kernel.device);
  }

  /// Each copy of the batch is judged alone, so that one bad block among hundreds shows.
  void judge(double tolerance, CheckResult& verdict) const {
    const Tensors actual = results(qkv_, grad_y_);
    for (std::size_t i = 0; i < actual.size() && verdict.problem.empty(); ++i) {
      const at::Tensor expected = expected_[i].flatten();
      const at::Tensor errors = actual[i].cpu().reshape({copies_, -1}).sub(expected).norm(2, {1});
      const auto error = errors.max().div(expected.norm()).item<double>();
      verdict.error = std::max(verdict.error, error);
      if (error <= tolerance) continue;
      verdict.problem = fmt::format("answered wrongly: at {} tokens, {} is off by {:.2g}, and the limit is {:g}",
                                    tokens_, kResults.at(i), error, tolerance);
    }
  }

  /// Trained models have heads whose scores all lie below -89. A kernel that gives the padding of its last tile a
  /// score of 0 then overflows. Rounding alone moves these results far, so they need only be finite.
  void judge_low_scores(CheckResult& verdict) const {
    const at::Tensor qkv = qkv_.clone();
    const Tensors parts = split_qkv(qkv);
    parts[0].select(-1, 0).fill_(128 * std::sqrt(head_size_));
    parts[1].select(-1, 0).fill_(-1);
    const Tensors actual = results(qkv, grad_y_);
    for (std::size_t i = 0; i < actual.size() && verdict.problem.empty(); ++i) {
      if (actual[i].cpu().isfinite().all().item<bool>()) continue;
      verdict.problem =
          fmt::format("answered wrongly: at {} tokens and low scores, {} is not finite", tokens_, kResults.at(i));
    }
  }

 private:
  static constexpr std::array kResults{"the output in evaluation", "the output", "the gradient of q",
                                       "the gradient of k", "the gradient of v"};

  static Tensors results(const at::Tensor& qkv, const at::Tensor& grad_y) {
    const auto attend_to = [](const at::Tensor& joined) {
      const Tensors parts = split_qkv(joined);
      return at::scaled_dot_product_attention(parts[0], parts[1], parts[2]).transpose(1, 2);
    };
    const at::Tensor leaf = qkv.detach().requires_grad_(), y = attend_to(leaf);
    return concatenate({attend_to(qkv), y.detach()}, torch::autograd::grad({y}, {leaf}, {grad_y}).front().unbind(2));
  }

  std::int64_t head_size_, tokens_, copies_ = 1;
  at::Tensor qkv_, grad_y_;
  Tensors expected_;
};

/// Leaves LibTorch that method, and those that are tried after it.
void use_attention_from(AttentionMethod first) {
  using enum AttentionMethod;
  AttentionChoice choice{.methods = {kCudnn, kFlash, kEfficient}};
  choice.methods.erase(choice.methods.begin(), choice.methods.find(first));
  use_attention(choice);
}

bool is_offered(const GpuAttention& kernel, AttentionShape shape) {
  using enum at::SDPBackend;
  constexpr std::array kBackends{cudnn_attention, flash_attention, efficient_attention};
  const at::TensorOptions options = at::device(kernel.device).dtype(kernel.type);
  const Tensors parts =
      split_qkv(at::empty({1, shape.tokens, 3, kTrialHeads, shape.head_size}, options).requires_grad_());
  use_attention_from(kernel.method);
  return at::_fused_sdp_choice(parts[0], parts[1], parts[2]) ==
         static_cast<std::int64_t>(kBackends.at(static_cast<std::size_t>(kernel.method)));
}

}  // namespace

CheckResult try_attention(const GpuAttention& kernel, AttentionShape shape, const std::function<void()>& on_start) {
  // The reference takes seconds at the longest. The other length is that of 224 pixels: a whole tile and a partial one.
  constexpr std::int64_t kLongest = 32 * kAttentionTile, kOtherLength = 197;
  shape.tokens = std::min(shape.tokens, kLongest + (shape.tokens % kAttentionTile));
  open_device(kernel.device);
  if (!is_offered(kernel, shape)) return {.is_offered = false};
  use_attention_from(AttentionMethod::kFlash);  // the CPU's kernel heeds the same switch
  std::vector trials{AttentionTrial(kernel, shape)};
  if (shape.tokens != kOtherLength) trials.emplace_back(kernel, AttentionShape{shape.head_size, kOtherLength});
  use_attention({.methods = {kernel.method}});
  on_start();

  // A few roundings to the type. In fp32, the memory-efficient kernel makes each product of three in TF32.
  const double tolerance = kernel.type == at::kFloat ? 1e-4 : (kernel.type == at::kHalf ? 2.5e-3 : 2e-2);
  CheckResult verdict;
  for (const AttentionTrial& trial : trials) {
    if (verdict.problem.empty()) trial.judge(tolerance, verdict);
    if (verdict.problem.empty()) trial.judge_low_scores(verdict);
  }
  return verdict;
}

}  // namespace keel::ops
