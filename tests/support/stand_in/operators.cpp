// LibTorch's operators on the stand-in: queued for the CPU, under CUDA's rules for devices, waits and autocast.
#include <ATen/ATen.h>
#include <ATen/EmptyTensor.h>
#include <ATen/autocast_mode.h>
#include <ATen/native/CPUFallback.h>
#include <ATen/native/ForeachUtils.h>
#include <c10/util/ScopeExit.h>
#include <torch/library.h>

#include <algorithm>
#include <set>

#include "core/device.h"
#include "support/stand_in/fallback.h"
#include "support/stand_in/memory.h"
#include "support/stand_in/streams.h"

namespace keel::stand_in {
namespace {

using at::Tensor;
using std::optional;

/// The copies of the fallback are no part of what is being tested.
thread_local bool in_fallback = false;

Tensor empty_strided(at::IntArrayRef sizes, at::IntArrayRef strides, optional<at::ScalarType> type,
                     optional<at::Layout> /*layout*/, optional<at::Device> device, optional<bool> /*pinned*/) {
  const c10::OptionalDeviceGuard guard(device);
  return at::detail::empty_strided_generic(sizes, strides, c10::GetAllocator(kType),
                                           c10::DispatchKeySet(c10::DispatchKey::PrivateUse1),
                                           c10::dtype_or_default(type));
}

Tensor empty(at::IntArrayRef sizes, optional<at::ScalarType> type, optional<at::Layout> layout,
             optional<at::Device> device, optional<bool> pinned, optional<at::MemoryFormat> format) {
  const Tensor form = at::detail::empty_meta(sizes, c10::dtype_or_default(type), format);
  return empty_strided(sizes, form.strides(), type, layout, device, pinned);
}

/// Between host and device, only a copy that asks not to block and has pinned memory goes without a wait. Between two
/// devices it runs on the source's stream, and the target's waits.
Tensor copy_from(const Tensor& from, const Tensor& to, bool non_blocking) {
  const c10::Stream stream = current_stream(from.is_cpu() ? to.device() : from.device());
  const Tensor& host = from.is_cpu() ? from : to;
  const bool blocks = host.is_cpu() && !(non_blocking && host.is_pinned());
  const bool has_two_devices = !host.is_cpu() && from.device() != to.device();
  if (!in_fallback && blocks) ++counts.waits;
  if (!in_fallback && from.is_cpu() && stream.id() != 0) ++counts.side_copies;

  if (has_two_devices) wait_on_stream(stream, *record_event(current_stream(to.device())));
  enqueue_on_cpu(stream, [source = on_host(from), target = on_host(to)] {
    ++counts.microseconds;
    target.copy_(source);
  });
  if (has_two_devices) wait_on_stream(current_stream(to.device()), *record_event(stream));
  if (blocks) wait_for(*record_event(stream));
  if (host.is_cpu() && !blocks) record_stream(host.storage().data_ptr(), stream);
  return to;
}

const Tensor& resize(const Tensor& x, at::IntArrayRef sizes, optional<at::MemoryFormat> format) {
  if (x.sizes() != sizes || format) {
    const Tensor resized = at::empty(sizes, x.options(), format);
    const std::int64_t kept = std::min(x.numel(), resized.numel());
    if (kept > 0) copy_from(x.as_strided({kept}, {1}), resized.as_strided({kept}, {1}), /*non_blocking=*/true);
    x.set_data(resized);
  }
  return x;  // NOLINT(bugprone-return-const-ref-from-parameter): the operator's signature
}

Tensor copy_and_resize(const Tensor& from, const Tensor& to) {
  if (from.sizes() != to.sizes()) to.set_data(at::empty(from.sizes(), to.options()));
  return copy_from(from, to, /*non_blocking=*/false);
}

/// As on CUDA, all tensors must be on one device, except for scalars on the CPU in element-wise operators.
void check_devices(const c10::OperatorHandle& op, at::ArrayRef<c10::IValue> arguments) {
  optional<at::Device> common;
  for (const c10::IValue& argument : arguments) {
    const auto tensors = argument.isTensorList() ? argument.toTensorVector()
                                                 : std::vector{argument.isTensor() ? argument.toTensor() : Tensor()};
    for (const Tensor& x : tensors) {
      if (!x.defined() || (x.is_cpu() && x.dim() == 0 && op.hasTag(at::Tag::pointwise))) continue;
      const at::Device expected = common.value_or(x.device());
      TORCH_CHECK(expected == x.device(), "Expected all tensors to be on the same device, but ", op.schema().name(),
                  " found ", expected, " and ", x.device());
      common = x.device();
    }
  }
}

/// With the option "cublas": {"bytes": N, "at_product": K}, each thread takes that memory from the card at its Kth
/// matrix product, as cuBLAS does for a handle.
void make_cublas_handle(c10::Device device) {
  static const nlohmann::json kHandle = options().value("cublas", nlohmann::json());
  thread_local int products = 0;
  thread_local bool has_handle = kHandle.is_null();
  if (has_handle || ++products < kHandle.value("at_product", 1)) return;
  has_handle = allocate_outside(device.index(), kHandle.at("bytes"));
  TORCH_CHECK(has_handle, "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`");
}

/// With the option "workspace_mebibytes", each thread's first product takes that much of the card, and keeps it.
void take_workspace(const at::Tensor& beside) {
  thread_local const at::Tensor* workspace = nullptr;
  const std::int64_t bytes = options().value("workspace_mebibytes", std::int64_t{0}) << 20;
  if (bytes == 0 || workspace != nullptr) return;
  workspace = new at::Tensor(at::empty({bytes}, beside.options().dtype(at::kByte)));
}

void fallback(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  // These return a number, or a tensor whose size depends on the values.
  static const std::set<std::string> kWaiting{"aten::_local_scalar_dense", "aten::equal", "aten::nonzero",
                                              "aten::masked_select"};
  const std::string& name = op.schema().name();
  const auto arguments = torch::jit::last(*stack, op.schema().arguments().size());
  check_devices(op, arguments);
  if (name == "aten::mm" || name == "aten::addmm" || name == "aten::bmm") {
    make_cublas_handle(arguments[0].toTensor().device());
    take_workspace(arguments[0].toTensor());
  }
  if (name == "aten::_fused_adamw_" || name == "aten::_fused_sgd_") {
    TORCH_CHECK(
        at::native::check_fast_path_restrictions({arguments[0].toTensorVector(), arguments[1].toTensorVector()}),
        "on CUDA, ", name, " needs gradients with the types and strides of their parameters");
  }
  if (enqueue_operator(op, *stack)) return;
  ++(kWaiting.contains(name) ? counts.waits : counts.run_at_once);
  const auto restore = c10::make_scope_exit([was = std::exchange(in_fallback, true)] { in_fallback = was; });
  at::native::cpu_fallback(op, stack, /*error_on_views=*/true);
}

}  // namespace

TORCH_LIBRARY_IMPL(_, PrivateUse1, m) { m.fallback(torch::CppFunction::makeFromBoxedFunction<fallback>()); }

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  m.impl("empty.memory_format", empty);
  m.impl("empty_strided", empty_strided);
  m.impl("_copy_from", copy_from);
  m.impl("_copy_from_and_resize", copy_and_resize);
  m.impl("resize_", resize);
  m.impl("view", at::native::view);
  m.impl("as_strided", at::native::as_strided_tensorimpl);
  m.impl("_reshape_alias", at::native::_reshape_alias);
  m.impl("unfold", at::native::unfold);
  m.impl("record_stream", [](Tensor& x, c10::Stream stream) { record_stream(x.storage().data_ptr(), stream); });
  m.impl("_has_compatible_shallow_copy_type", [](const Tensor& /*a*/, const Tensor& /*b*/) { return true; });
}

// The lists are LibTorch's own, from which it registers CUDA's autocast.
TORCH_LIBRARY_IMPL(_, AutocastPrivateUse1, m) { m.fallback(torch::CppFunction::makeFallthrough()); }

TORCH_LIBRARY_IMPL(aten, AutocastPrivateUse1, m) {
  using namespace at;
#define KEEL_LOWER(...) KERNEL_PRIVATEUSEONE(__VA_ARGS__, lower_precision_fp)
#define KEEL_WIDEN(...) KERNEL_PRIVATEUSEONE(__VA_ARGS__, fp32)
#define KEEL_WIDEN_RESULT(...) KERNEL_PRIVATEUSEONE(__VA_ARGS__, fp32_set_opt_dtype)
  AT_FORALL_LOWER_PRECISION_FP(KEEL_LOWER)
  AT_FORALL_FP32(KEEL_WIDEN)
  AT_FORALL_FP32_SET_OPT_DTYPE(KEEL_WIDEN_RESULT)
}

}  // namespace keel::stand_in
