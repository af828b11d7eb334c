#include "ops/copies.h"

#include <ATen/Parallel.h>
#include <ATen/SequenceNumber.h>
#include <ATen/record_function.h>
#include <torch/csrc/autograd/function.h>

#include <algorithm>
#include <functional>
#include <limits>
#include <mutex>
#include <optional>
#include <span>
#include <utility>

#include "kernels/copies/copies.h"
#include "ops/accelerator.h"
#include "ops/registry.h"
#include "ops/scans/scan.h"

namespace keel::ops {
namespace {

/// A matrix as lines of neighbouring values, which are its rows unless it is transposed.
struct DenseLines {
  int stride;
  bool is_transposed;
};

/// Nothing if the kernels cannot take the matrix.
std::optional<DenseLines> dense_lines_of(const at::Tensor& x) {
  const c10::ScalarType type = x.scalar_type();
  const bool is_transposed = x.stride(-1) != 1 && x.size(-1) > 1;
  const std::int64_t stride = x.dim() == 1 ? 0 : x.stride(is_transposed ? 1 : 0);
  if ((type != at::kFloat && type != at::kBFloat16 && (type != at::kHalf || x.is_cpu())) ||
      (is_transposed && (x.dim() == 1 || x.stride(0) != 1)) ||
      std::max(stride, x.numel()) > std::numeric_limits<int>::max() / 2) {
    return std::nullopt;
  }
  return DenseLines{static_cast<int>(stride), is_transposed};
}

std::optional<kernels::MatrixCopy> for_copy_kernel(const Copy& copy) {
  const at::Tensor &to = copy.to, &from = copy.from.defined() ? copy.from : to;
  const std::optional<DenseLines> source = dense_lines_of(from), target = dense_lines_of(to);
  const bool sums_rows = to.dim() == 1;
  if (!source || !target || from.numel() == 0) return std::nullopt;
  const bool can_sum =
      !source->is_transposed && to.dtype() == at::kFloat && (from.is_cpu() || from.dtype() == at::kFloat);
  if (sums_rows && !can_sum) return std::nullopt;
  // A target with dense columns is that of the copy of the transposes.
  return kernels::MatrixCopy{.from = copy.from.defined() ? from.const_data_ptr() : nullptr,
                             .to = to.data_ptr(),
                             .rows = static_cast<int>(from.size(target->is_transposed ? 1 : 0)),
                             .columns = static_cast<int>(from.size(target->is_transposed ? 0 : 1)),
                             .from_stride = source->stride,
                             .to_stride = target->stride,
                             .from_element = element_of(from.scalar_type()),
                             .to_element = element_of(to.scalar_type()),
                             .is_transposed = source->is_transposed != target->is_transposed,
                             .sums_rows = sums_rows};
}

void check_copy(const Copy& copy) {
  const auto& [from, to] = copy;
  const bool fits = from.defined() ? from.dim() == 2 && from.device() == to.device() &&
                                         to.sizes() == from.sizes().slice(to.dim() == 1 ? 1 : 0)
                                   : to.dim() == 2;
  TORCH_CHECK(fits, "the operands of a copy do not fit");
}

void launch_copies(std::span<const kernels::MatrixCopy> copies, c10::Device device) {
  RECORD_FUNCTION("keel::copies", std::vector<c10::IValue>());
  if (device.is_cpu()) {
    at::parallel_for(0, std::ssize(copies), 1, [&](std::int64_t begin, std::int64_t end) {
      kernels::cpu::copy_matrices(copies.subspan(begin, end - begin));
    });
    return;
  }
  launch_on(device, [&](void* stream) { accelerator().copies(copies, stream); }, [] { return "the fused copies"; });
}

/// Lies between an operator and its parameters. Of the nodes that are ready, autograd runs the one with the highest
/// sequence number, so with the number of a layer's start these wait until all of the layer's operators have run. Only
/// the count of launches rests on that order, which tests/ops/copies_test.cpp watches.
struct FinishGradients final : torch::autograd::Node {
  FinishGradients(std::uint64_t sequence, const Tensors& parameters, std::function<void()> finish)
      : Node(sequence, torch::autograd::collect_next_edges(parameters)), finish(std::move(finish)) {}

  Tensors apply(Tensors&& grads) override {
    finish();
    return std::move(grads);
  }

  [[nodiscard]] std::string name() const override { return "FinishGradients"; }

  std::function<void()> finish;
};

}  // namespace

void run_composed_copies(const std::vector<Copy>& copies) {
  for (const auto& [from, to] : copies) {
    if (from.defined()) {
      to.copy_(to.dim() == 1 ? from.sum(0) : from);
    } else {
      to.zero_();
    }
  }
}

void run_copies(const std::vector<Copy>& copies) {
  if (copies.empty()) return;
  const c10::Device device = copies.front().to.device();
  const bool has_kernel = has_fused_kernels(device);
  std::vector<kernels::MatrixCopy> taken;
  for (const Copy& copy : copies) {
    check_copy(copy);
    if (const auto plain = has_kernel && copy.to.device() == device ? for_copy_kernel(copy) : std::nullopt) {
      taken.push_back(*plain);
    } else {
      run_composed_copies({copy});
    }
  }
  for (std::size_t first = 0; first < taken.size(); first += kernels::kMostCopies) {
    const std::size_t count = std::min<std::size_t>(kernels::kMostCopies, taken.size() - first);
    launch_copies(std::span(taken).subspan(first, count), device);
  }
}

struct LateCopies::List {
  void run() {
    const c10::NoGradGuard no_grad;
    const std::scoped_lock lock(mutex);
    run_copies(std::exchange(copies, {}));
  }

  const std::uint64_t sequence = at::sequence_number::get_and_increment();
  std::mutex mutex;
  std::vector<Copy> copies;
};

thread_local std::shared_ptr<LateCopies::List> LateCopies::of_layer;

LateCopies::Layer::Layer() : outer_(std::exchange(of_layer, std::make_shared<List>())) {}

LateCopies::Layer::~Layer() { of_layer = std::move(outer_); }

LateCopies::LateCopies() : list_(of_layer ? of_layer : std::make_shared<List>()) {}

Tensors LateCopies::aliases_of(Tensors parameters) const {
  const auto is_wanted = [](const at::Tensor& x) { return x.defined() && x.requires_grad(); };
  if (std::ranges::none_of(parameters, is_wanted)) return parameters;
  Tensors wanted = parameters;
  std::erase_if(wanted, std::not_fn(is_wanted));
  const auto node = std::make_shared<FinishGradients>(list_->sequence, wanted, [list = list_] { list->run(); });
  for (at::Tensor& parameter : parameters) {
    if (!is_wanted(parameter)) continue;
    parameter = parameter.detach();
    torch::autograd::create_gradient_edge(parameter, node);
  }
  return parameters;
}

void LateCopies::add(Copy copy) const {
  const std::scoped_lock lock(list_->mutex);
  list_->copies.push_back(std::move(copy));
}

}  // namespace keel::ops
