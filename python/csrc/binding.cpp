// Calls the kernels of the scans on PyTorch's tensors, through its stable ABI alone.
//
// keel_torch.ops converts and allocates the tensors, and explains mistakes. Anyone can call these operators, so they
// check again all that a kernel relies on for its memory accesses.
#include <torch/csrc/stable/accelerator.h>
#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/ops.h>
#include <torch/csrc/stable/tensor.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "kernels/selective_scan/selective_scan.h"
#include "kernels/wkv4/wkv4.h"
#include "kernels/wkv6/wkv6.h"
#include "kernels/wkv7/wkv7.h"
#include "python/csrc/card.h"

namespace keel::python {
namespace {

using kernels::Element;
using kernels::Range;
using kernels::ScanCall;
using torch::headeronly::ScalarType;
using torch::stable::Tensor;
using Tensors = std::vector<Tensor>;

// keel_torch.ops numbers these alike.
enum Scan : std::uint8_t { kWkv4, kWkv6, kWkv7, kSelective };
enum Method : std::uint8_t { kReference, kHighway, kChunked, kRecurrent };

struct Signature {
  std::string_view name;
  /// A letter for each dimension of each input. Those without a B are parameters.
  std::array<std::string_view, 6> layouts;
};
constexpr std::array<Signature, 4> kSignatures{{{"wkv4", {"BTN", "BTN", "N", "N"}},
                                                {"wkv6", {"BTHN", "BTHN", "BTHN", "BTHN", "HN"}},
                                                {"wkv7", {"BTHN", "BTHN", "BTHN", "BTHN", "BTHN", "BTHN"}},
                                                {"selective_scan", {"BTH", "BTGX", "GRH", "GH", "GNH", "GH"}}}};
constexpr std::int64_t kSavedAlignment = 64, kFloat = sizeof(float);

void require(bool holds, const char* what) {
  if (!holds) throw std::runtime_error(std::string("keel-torch's kernels need ") + what + ". Call keel_torch.ops.");
}

Element element_of(ScalarType type) {
  if (type == ScalarType::Double) return Element::kFloat64;
  if (type == ScalarType::BFloat16) return Element::kBFloat16;
  if (type == ScalarType::Half) return Element::kFloat16;
  require(type == ScalarType::Float, "floating-point tensors");
  return Element::kFloat32;
}

template <class Operands, class Pointer>
Operands operands(const std::array<Pointer, 8>& pointers) {
  return [&]<std::size_t... kIndex>(std::index_sequence<kIndex...>) {
    return Operands{pointers[kIndex]...};
  }(std::make_index_sequence<sizeof(Operands) / sizeof(void*)>());
}

void run_wkv4(const ScanCall& call, Range range, bool is_reference) {
  using namespace kernels;
  const auto in = operands<Wkv4Inputs>(call.inputs);
  if (call.y != nullptr) {
    return (is_reference ? reference::wkv4_forward : cpu::wkv4_forward)(call.shape, range, in, call.y);
  }
  (is_reference ? reference::wkv4_backward : cpu::wkv4_backward)(call.shape, range, in, call.grad_y,
                                                                 operands<Wkv4Gradients>(call.grads));
}

void run_wkv6(const ScanCall& call, Range range, bool is_reference) {
  using namespace kernels;
  const auto in = operands<Wkv6Inputs>(call.inputs);
  if (call.y != nullptr) {
    return (is_reference ? reference::wkv6_forward : cpu::wkv6_forward)(call.shape, range, in, call.y);
  }
  (is_reference ? reference::wkv6_backward : cpu::wkv6_backward)(call.shape, range, in, call.grad_y,
                                                                 operands<Wkv6Gradients>(call.grads));
}

void run_wkv7(const ScanCall& call, Range range, bool is_reference) {
  using namespace kernels;
  const auto in = operands<Wkv7Inputs>(call.inputs);
  const auto grad = operands<Wkv7Gradients>(call.grads);
  auto* z = static_cast<float*>(call.saved);
  if (is_reference && call.y != nullptr) return reference::wkv7_forward(call.shape, range, in, call.y);
  if (is_reference) return reference::wkv7_backward(call.shape, range, in, call.grad_y, grad);
  if (call.y != nullptr) return cpu::wkv7_forward(call.shape, range, in, call.y, z);
  cpu::wkv7_backward(call.shape, range, in, z, call.grad_y, grad);
}

void run_selective(const ScanCall& call, Range range, bool is_reference) {
  using namespace kernels;
  const auto in = operands<SelectiveInputs>(call.inputs);
  const auto grad = operands<SelectiveGradients>(call.grads);
  auto* states = static_cast<float*>(call.saved);
  if (is_reference && call.y != nullptr) return reference::selective_scan_forward(call.shape, range, in, call.y);
  if (is_reference) return reference::selective_scan_backward(call.shape, range, in, call.grad_y, grad);
  if (call.y != nullptr) return cpu::selective_scan_forward(call.shape, range, in, static_cast<float*>(call.y), states);
  cpu::selective_scan_backward(call.shape, range, in, states, static_cast<const float*>(call.grad_y), grad);
}

/// One kernel and its checked inputs.
class Launch {
 public:
  Launch(std::int64_t scan, std::int64_t method, const Tensors& inputs, std::int64_t columns, bool reverse)
      : scan_(static_cast<Scan>(scan)), method_(static_cast<Method>(method)), inputs_(inputs) {
    require(scan >= kWkv4 && scan <= kSelective && method >= kReference && method <= kRecurrent, "a known kernel");
    read_shape(columns, reverse);
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      check(inputs[i], is_parameter(i) ? sum_type() : inputs[0].scalar_type(), inputs[i].numel());
      call_.inputs.at(i) = inputs[i].const_data_ptr();
    }
    if (method_ <= kHighway) {
      plan_on_cpu();
    } else {
      plan_on_card();
    }
  }

  /// Zero if the card has no such kernel for these inputs.
  [[nodiscard]] double tolerance() const { return kernel_ != nullptr ? kernel_->tolerance(call_.shape.element) : 0; }

  /// The bytes of `saved` and of each pass's scratch, then how many partial sums make up each input's gradient.
  [[nodiscard]] std::vector<std::int64_t> plan() const {
    const kernels::ScanPlan& plan = call_.plan;
    std::vector<std::int64_t> sizes{plan.saved_bytes, plan.forward_scratch_bytes, plan.backward_scratch_bytes};
    for (std::size_t i = 0; i < inputs_.size(); ++i) sizes.push_back(terms(i));
    return sizes;
  }

  /// Forward writes `y`. Backward, for which there are `grads`, reads y's gradient from it.
  void run(const Tensor& y, const Tensor& saved, const Tensor& scratch, const Tensors& grads) {
    const bool is_forward = grads.empty();
    check(y, scan_ == kSelective ? sum_type() : inputs_[0].scalar_type(), inputs_[0].numel());
    call_.scratch = bytes(scratch, is_forward ? call_.plan.forward_scratch_bytes : call_.plan.backward_scratch_bytes);
    const bool must_save = method_ > kHighway ? !is_forward : scan_ == kWkv7;
    if (must_save || (saved.defined() && saved.numel() > 0)) call_.saved = bytes(saved, call_.plan.saved_bytes);
    require(is_forward || grads.size() == inputs_.size(), "a gradient for each input");
    for (std::size_t i = 0; i < grads.size(); ++i) {
      check(grads[i], inputs_[i].scalar_type(), terms(i) * inputs_[i].numel());
      call_.grads.at(i) = grads[i].mutable_data_ptr();
    }
    if (is_forward) {
      call_.y = y.mutable_data_ptr();
    } else {
      call_.grad_y = y.const_data_ptr();
    }
    if (method_ > kHighway) {
      require(kernel_ != nullptr, "a card and a type that the kernel is made for");
      return (is_forward ? kernel_->forward : kernel_->backward)(call_);
    }
    const auto pass = std::array{run_wkv4, run_wkv6, run_wkv7, run_selective}.at(scan_);
    torch::stable::parallel_for(0, call_.shape.batch * items_per_image(), 1, [&](std::int64_t begin, std::int64_t end) {
      pass(call_, {.begin = begin, .end = end}, method_ == kReference);
    });
  }

 private:
  [[nodiscard]] const Signature& signature() const { return kSignatures.at(scan_); }
  [[nodiscard]] bool is_parameter(std::size_t input) const { return !signature().layouts.at(input).starts_with('B'); }
  [[nodiscard]] ScalarType sum_type() const { return method_ == kReference ? ScalarType::Double : ScalarType::Float; }

  [[nodiscard]] std::int64_t items_per_image() const {
    if (scan_ == kWkv4) return kernels::wkv4_strips_per_image(call_.shape);
    if (scan_ != kSelective) return call_.shape.heads;
    return method_ == kHighway ? kernels::cpu::selective_parts(call_.shape) : 1;
  }

  [[nodiscard]] std::int64_t terms(std::size_t input) const {
    if (is_parameter(input)) return call_.plan.segments * call_.shape.batch;
    return scan_ == kSelective && input == 1 ? items_per_image() : 1;
  }

  void read_shape(std::int64_t columns, bool reverse) {
    const auto& layouts = signature().layouts;
    require(std::ssize(inputs_) == std::ranges::count_if(layouts, &std::string_view::size), "all their inputs");
    std::map<char, std::int64_t> sizes;
    for (std::size_t i = 0; i < inputs_.size(); ++i) {
      const Tensor& x = inputs_[i];
      require(x.defined() && x.dim() == std::ssize(layouts.at(i)) && x.numel() > 0, "tensors of the right shapes");
      for (std::int64_t d = 0; const char letter : layouts.at(i)) {
        const std::int64_t size = x.size(d++);
        require(sizes.emplace(letter, size).first->second == size, "tensors of the right shapes");
      }
    }
    const auto size = [&](char letter) { return sizes.emplace(letter, 1).first->second; };
    require(columns > 0 && size('T') % columns == 0, "columns that divide the tokens");
    kernels::Sequences& shape = call_.shape;
    shape = {size('B'), size('T'), size('H'), size('N'), element_of(inputs_[0].scalar_type())};
    if (scan_ == kSelective) {
      shape.cross_columns = columns;
      shape.directions = size('G');
      shape.rank = size('R');
      require(size('X') == kernels::x_width(shape), "R + 2 N values in x");
    } else if (scan_ != kWkv4) {
      shape.columns = columns;
      shape.reversed = reverse;
      require(method_ == kReference || shape.head_size == 32 || shape.head_size == 64, "a head size of 32 or 64");
    }
  }

  void plan_on_cpu() {
    const kernels::Sequences& shape = call_.shape;
    require(inputs_[0].is_cpu(), "tensors on the kernel's device");
    if (method_ == kReference) return require(shape.element == Element::kFloat64, "float64 for the reference");
    require(shape.element == Element::kFloat32 || (shape.element == Element::kBFloat16 && scan_ != kSelective),
            "a type that the kernel is made for");
    if (scan_ == kWkv7) call_.plan.saved_bytes = kFloat * inputs_[0].numel();
    if (scan_ == kSelective) call_.plan.saved_bytes = kFloat * shape.batch * kernels::cpu::selective_states(shape);
  }

  void plan_on_card() {
    const kernels::Sequences& shape = call_.shape;
    require(inputs_[0].is_cuda(), "tensors on the kernel's device");
    require(std::max(shape.tokens, shape.count()) <= kernels::kGpuMostItems, "at most 2^30 tokens and sequences");
    guard_.emplace(inputs_[0].get_device_index());
    const Card card = open_card(inputs_[0].get_device_index());
    call_.stream = card.stream;
    for (const kernels::ScanKernel& each : card.kernels) {
      if (each.op != signature().name || each.method != (method_ == kChunked ? "chunked" : "recurrent")) continue;
      if (each.oldest_architecture > card.architecture || std::ranges::count(each.elements, shape.element) == 0) return;
      kernel_ = &each;
      call_.plan = each.plan(shape, card.multiprocessors);
    }
  }

  void check(const Tensor& x, ScalarType type, std::int64_t count,
             std::int64_t alignment = kernels::kGpuAlignment) const {
    require(x.defined() && x.scalar_type() == type && x.numel() == count, "tensors of the right types and sizes");
    require(x.is_cpu() == inputs_[0].is_cpu() && x.is_cuda() == inputs_[0].is_cuda() &&
                x.get_device_index() == inputs_[0].get_device_index(),
            "tensors on one device");
    const auto address = reinterpret_cast<std::uintptr_t>(x.const_data_ptr());
    require(x.is_contiguous() && address % alignment == 0, "contiguous, aligned tensors");
    std::int64_t stored = 0;
    TORCH_ERROR_CODE_CHECK(aoti_torch_get_storage_size(x.get(), &stored));
    require(count == 0 || x.storage_offset() + count <= stored / static_cast<std::int64_t>(x.element_size()),
            "tensors whose storage has not been freed");
  }

  [[nodiscard]] void* bytes(const Tensor& buffer, std::int64_t count) const {
    require(buffer.defined() && buffer.numel() >= count, "buffers of the planned sizes");
    check(buffer, ScalarType::Byte, buffer.numel(), kSavedAlignment);
    return buffer.data_ptr();
  }

  Scan scan_;
  Method method_;
  Tensors inputs_;
  ScanCall call_;
  const kernels::ScanKernel* kernel_ = nullptr;
  std::optional<torch::stable::accelerator::DeviceGuard> guard_;
};

double tolerance(std::int64_t scan, std::int64_t method, const Tensors& inputs) {
  return Launch(scan, method, inputs, 1, false).tolerance();
}

std::vector<std::int64_t> plan(std::int64_t scan, std::int64_t method, const Tensors& inputs, std::int64_t columns,
                               bool reverse) {
  return Launch(scan, method, inputs, columns, reverse).plan();
}

void run(std::int64_t scan, std::int64_t method, const Tensors& inputs, std::int64_t columns, bool reverse,
         const Tensor& y, const Tensor& saved, const Tensor& scratch, const Tensors& grads) {
  Launch(scan, method, inputs, columns, reverse).run(y, saved, scratch, grads);
}

void implement(torch::stable::detail::StableLibrary& library) {
  library.impl("_tolerance", TORCH_BOX(&tolerance)).impl("_plan", TORCH_BOX(&plan)).impl("_run", TORCH_BOX(&run));
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(keel, library) {
  library.def("_tolerance(int scan, int method, Tensor[] inputs) -> float");
  library.def("_plan(int scan, int method, Tensor[] inputs, int columns, bool reverse) -> int[]");
  library.def(
      "_run(int scan, int method, Tensor[] inputs, int columns, bool reverse, Tensor(a!) y, Tensor(b!) saved, "
      "Tensor(c!) scratch, Tensor(d!)[] grads) -> ()");
}

STABLE_TORCH_LIBRARY_IMPL(keel, CPU, library) { implement(library); }
STABLE_TORCH_LIBRARY_IMPL(keel, CUDA, library) { implement(library); }

}  // namespace keel::python
