#include "support/stand_in/fallback.h"

#include <ATen/EmptyTensor.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/empty_strided.h>
#include <ATen/record_function.h>
#include <c10/core/GradMode.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "core/device.h"
#include "support/stand_in/memory.h"
#include "support/stand_in/streams.h"

namespace keel::stand_in {
namespace {

using at::Tensor;
using torch::jit::Stack;

class OnlyKernels {
  c10::impl::ForceDispatchKeyGuard keys_{
      c10::DispatchKeySet(c10::DispatchKey::BackendSelect),
      c10::autograd_dispatch_keyset_with_ADInplaceOrView | c10::autocast_dispatch_keyset};
  c10::NoGradGuard no_grad_;
  at::DisableRecordFunctionGuard no_profile_;
};

/// With each tensor that is defined, in a list or not, replaced.
Stack map_tensors(at::ArrayRef<c10::IValue> values, const std::function<Tensor(const Tensor&)>& replace) {
  const auto if_defined = [&](const Tensor& x) { return x.defined() ? replace(x) : x; };
  Stack mapped;
  for (const c10::IValue& value : values) {
    if (value.isTensor()) {
      mapped.emplace_back(if_defined(value.toTensor()));
    } else if (value.isTensorList()) {
      c10::List<Tensor> list;
      for (const Tensor& x : value.toTensorVector()) list.push_back(if_defined(x));
      mapped.emplace_back(list);
    } else if (value.isOptionalTensorList()) {
      c10::List<std::optional<Tensor>> list;
      for (const auto& x : value.toOptionalTensorVector()) list.push_back(x ? std::optional(if_defined(*x)) : x);
      mapped.emplace_back(list);
    } else {
      mapped.push_back(value);
    }
  }
  return mapped;
}

std::vector<Tensor> tensors_in(at::ArrayRef<c10::IValue> values) {
  std::vector<Tensor> tensors;
  map_tensors(values, [&](const Tensor& x) { return tensors.emplace_back(x); });
  return tensors;
}

/// All that the shapes of the results depend on. None if there is an argument such as a generator or a storage.
std::optional<std::string> signature_of(const c10::OperatorHandle& op, const Stack& arguments) {
  std::string bytes = op.schema().name() + "." + op.schema().overload_name();
  const auto add = [&]<class T>(const T& plain) { bytes.append(reinterpret_cast<const char*>(&plain), sizeof(T)); };
  const auto add_list = [&](at::IntArrayRef list) {
    add(list.size());
    bytes.append(reinterpret_cast<const char*>(list.data()), list.size() * sizeof(std::int64_t));
  };
  for (const c10::IValue& argument : arguments) {
    bytes += argument.tagKind();
    for (const c10::IValue& value : argument.isList() ? argument.toListRef() : at::ArrayRef(argument)) {
      if (value.isTensor() && value.toTensor().defined()) {
        const Tensor& x = value.toTensor();
        add(x.scalar_type());
        add(x.unsafeGetTensorImpl()->is_wrapped_number());
        add_list(x.sizes());
        add_list(x.strides());
      } else if (value.isScalar() && !value.isComplexDouble()) {
        value.isDouble() ? add(value.toDouble()) : add(value.toScalar().toLong());
      } else if (value.isString()) {
        bytes += value.toStringRef();
      } else if (!value.isNone() && !value.isTensor()) {
        return std::nullopt;
      }
      bytes += ',';
    }
  }
  return bytes;
}

bool has_results_of_known_shape(const c10::OperatorHandle& op) {
  const bool has_mask_or_count = op.hasTag(at::Tag::dynamic_output_shape) || op.hasTag(at::Tag::data_dependent_output);
  const auto is_own_tensor = [](const c10::Argument& result) {
    const bool is_view = result.alias_info() != nullptr && !result.alias_info()->isWrite();
    return !is_view &&
           (result.type()->kind() == c10::TensorType::Kind || *result.type() == *c10::ListType::ofTensors());
  };
  // The indices of this one are numbers by the time that its results have been allocated.
  const bool is_indexing = op.schema().name() == "aten::index" && op.schema().is_mutable();
  return (!has_mask_or_count || is_indexing) && std::ranges::all_of(op.schema().returns(), is_own_tensor);
}

/// Tensors without values.
struct Shapes {
  /// As the operator leaves them.
  std::vector<Tensor> arguments;
  Stack results;
};

Tensor shape_of(const Tensor& x) { return at::detail::empty_strided_meta(x.sizes(), x.strides(), x.scalar_type()); }

Tensor zeros_for(const Tensor& x) {
  if (x.is_cpu()) return x;
  Tensor zeros = at::detail::empty_strided_cpu(x.sizes(), x.strides(), x.scalar_type());
  if (x.numel() > 0) std::memset(zeros.data_ptr(), 0, zeros.storage().nbytes());
  return zeros;
}

/// A kernel may use an output of one number as scratch of another shape, as that of mse_loss does.
Stack with_resizable_outputs(const c10::OperatorHandle& op, Stack stack) {
  for (std::size_t i = 0; i < stack.size(); ++i) {
    if (op.schema().arguments()[i].is_out() && stack[i].isTensor() && stack[i].toTensor().dim() == 0) {
      stack[i] = at::empty({0}, stack[i].toTensor().options());
    }
  }
  return stack;
}

/// LibTorch's C++ has no shapes for many operators, so the kernel runs on zeros. None if it refuses them, or changes
/// the layout of a tensor that holds values.
std::optional<Shapes> find_shapes(const c10::OperatorHandle& op, const Stack& arguments) {
  const OnlyKernels only_kernels;
  Stack stack = with_resizable_outputs(op, map_tensors(arguments, zeros_for));
  const std::vector<Tensor> before = tensors_in(arguments), after = tensors_in(stack);
  try {
    op.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), &stack);
  } catch (const std::exception&) {
    return std::nullopt;
  }
  Shapes shapes{.results = map_tensors(stack, shape_of)};
  for (std::size_t i = 0; i < before.size(); ++i) {
    const bool is_as_before = before[i].sizes() == after[i].sizes() && before[i].strides() == after[i].strides();
    if (!is_as_before && before[i].numel() > 0) return std::nullopt;
    shapes.arguments.push_back(shape_of(after[i]));
  }
  return shapes;
}

const Shapes* known_shapes(const c10::OperatorHandle& op, const Stack& arguments) {
  static std::mutex mutex;
  static auto& known = *new std::map<std::string, std::optional<Shapes>>;
  const std::optional<std::string> signature = signature_of(op, arguments);
  if (!signature) return nullptr;
  const std::scoped_lock lock(mutex);
  if (!known.contains(*signature)) known.emplace(*signature, find_shapes(op, arguments));
  const std::optional<Shapes>& shapes = known.at(*signature);
  return shapes ? &*shapes : nullptr;
}

Tensor allocate_for(const Tensor& shape, c10::Device device) {
  const at::TensorOptions options = shape.options().device(device);
  return shape.is_non_overlapping_and_dense() ? at::empty_strided(shape.sizes(), shape.strides(), options)
                                              : at::empty(shape.sizes(), options);
}

/// As a launch does, it takes the value of what is on the host and the address of what is on the device.
Tensor as_launched(const Tensor& x) {
  if (!x.is_cpu()) return on_host(x);
  return x.unsafeGetTensorImpl()->is_wrapped_number() ? x : x.clone();
}

}  // namespace

void enqueue_on_cpu(c10::Stream stream, std::function<void()> work) {
  enqueue(stream, [work = std::move(work)] {
    const OnlyKernels only_kernels;
    work();
  });
}

bool enqueue_operator(const c10::OperatorHandle& op, Stack& stack) {
  const std::vector<c10::Argument>& declared = op.schema().arguments();
  const Stack arguments = torch::jit::last(stack, declared.size()).vec();
  const std::vector<Tensor> tensors = tensors_in(arguments);
  const auto first = std::ranges::find_if(tensors, [](const Tensor& x) { return !x.is_cpu(); });
  if (first == tensors.end() || op.hasTag(at::Tag::nondeterministic_seeded) || !has_results_of_known_shape(op)) {
    return false;
  }
  const Shapes* shapes = known_shapes(op, arguments);
  if (shapes == nullptr) return false;

  const c10::Device device = first->device();
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    if (tensors[i].sizes() != shapes->arguments[i].sizes()) {
      tensors[i].set_data(allocate_for(shapes->arguments[i], device));
    }
  }
  Stack results;
  for (std::size_t i = 0; i < shapes->results.size(); ++i) {
    const c10::AliasInfo* alias = op.schema().returns()[i].alias_info();
    const auto written = std::ranges::find_if(declared, [&](const c10::Argument& argument) {
      return alias != nullptr && argument.alias_info() != nullptr && *argument.alias_info() == *alias;
    });
    const auto allocate = [&](const Tensor& shape) { return allocate_for(shape, device); };
    results.push_back(written != declared.end() ? arguments[written - declared.begin()]
                                                : map_tensors(shapes->results[i], allocate).front());
  }

  const OnlyKernels only_kernels;
  enqueue_on_cpu(current_stream(device), [op, launched = map_tensors(arguments, as_launched),
                                          targets = tensors_in(map_tensors(results, on_host))] {
    const Stack given = with_resizable_outputs(op, launched);  // a boxed call with several outputs does not own them
    Stack own = given;
    op.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), &own);
    const std::vector<Tensor> computed = tensors_in(own);
    for (std::size_t i = 0; i < targets.size(); ++i) {
      TORCH_CHECK(computed.at(i).sizes() == targets[i].sizes(), "the shapes of ", op.schema().name(), " have changed");
      if (computed[i].data_ptr() != targets[i].data_ptr()) targets[i].copy_(computed[i]);
    }
  });
  torch::jit::drop(stack, declared.size());
  stack.insert(stack.end(), results.begin(), results.end());
  return true;
}

}  // namespace keel::stand_in
