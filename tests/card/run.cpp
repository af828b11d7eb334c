#include "card/run.h"

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <algorithm>

namespace keel::card {
namespace {

using kernels::Element;

/// Calls `action` with a value of the element's type.
auto with_type(Element element, const auto& action) {
  if (element == Element::kBFloat16) return action(__nv_bfloat16());
  return element == Element::kFloat16 ? action(__half()) : action(float());
}

std::int64_t bytes_of(std::int64_t count, Element element) { return count * (element == Element::kFloat32 ? 4 : 2); }

}  // namespace

Run::Run(const Card& card, const kernels::ScanKernel& kernel, const Operands& operands, std::int64_t copies)
    : card_(card),
      kernel_(kernel),
      scan_(*operands.scan),
      copies_(copies),
      output_(kernel.has_fp32_output ? Element::kFloat32 : operands.shape.element) {
  kernels::ScanCall& call = forward_;
  call.shape = operands.shape;
  call.shape.batch *= copies;
  call.plan = kernel.plan(call.shape, card.multiprocessors);
  call.stream = card.stream;
  for (std::size_t i = 0; i < scan_.inputs.size(); ++i) {
    const std::vector<double>& values = operands.inputs.at(scan_.inputs[i]);
    sizes_.push_back(std::ssize(values));
    call.inputs[i] = upload(values, element_of(i), scan_.is_parameter(i) ? 1 : copies);
  }
  sizes_.push_back(std::ssize(operands.inputs.at("grad_y")));
  call.saved = allocate(call.plan.saved_bytes);

  backward_ = call;
  call.y = allocate(bytes_of(copies * sizes_.back(), output_));
  call.scratch = allocate(call.plan.forward_scratch_bytes);
  backward_.scratch = allocate(call.plan.backward_scratch_bytes);
  backward_.grad_y = upload(operands.inputs.at("grad_y"), output_, copies);
  for (std::size_t i = 0; i < scan_.inputs.size(); ++i) {
    backward_.grads[i] = allocate(bytes_of(gradient_size(i), element_of(i)));
  }
}

void Run::forward() const { kernel_.forward(forward_); }
void Run::backward() const { kernel_.backward(backward_); }

void Run::infer() const {
  kernels::ScanCall call = forward_;
  call.saved = nullptr;
  kernel_.forward(call);
}

Tensors Run::results(std::int64_t copy) const {
  Tensors results{{"y", download(forward_.y, output_, copy * sizes_.back(), sizes_.back())}};
  for (std::size_t i = 0; i < scan_.inputs.size(); ++i) {
    std::vector<double>& grad = results["grad_" + scan_.inputs[i]];
    if (scan_.is_parameter(i)) {
      grad = sum_of_parts(download(backward_.grads[i], element_of(i), 0, gradient_size(i)), sizes_[i]);
      for (double& value : grad) value /= static_cast<double>(copies_);
    } else {
      grad = download(backward_.grads[i], element_of(i), copy * sizes_[i], sizes_[i]);
    }
  }
  return results;
}

std::int64_t Run::operand_bytes() const {
  std::int64_t bytes = 2 * bytes_of(sizes_.back(), output_);
  for (std::size_t i = 0; !scan_.is_parameter(i); ++i) bytes += 3 * bytes_of(sizes_[i], element_of(i));
  return copies_ * bytes;
}

std::int64_t Run::gradient_size(std::size_t input) const {
  return sizes_[input] * (scan_.is_parameter(input) ? plan().segments * forward_.shape.batch : copies_);
}

Element Run::element_of(std::size_t input) const {
  return scan_.is_parameter(input) ? Element::kFloat32 : forward_.shape.element;
}

void* Run::allocate(std::int64_t bytes) {
  return bytes == 0 ? nullptr : memory_.emplace_back(card_.allocate(bytes)).get();
}

void* Run::upload(const std::vector<double>& values, Element element, std::int64_t copies) {
  return with_type(element, [&]<class T>(T) -> void* {
    std::vector<T> converted(values.size());
    std::ranges::transform(values, converted.begin(), [](double x) { return T(static_cast<float>(x)); });
    const std::int64_t bytes = std::ssize(values) * std::int64_t{sizeof(T)};
    auto* first = static_cast<char*>(allocate(bytes * copies));
    card_.seconds([&] { card_.copy(first, converted.data(), bytes); });
    for (std::int64_t i = 1; i < copies; ++i) card_.copy(first + (i * bytes), first, bytes);
    return first;
  });
}

std::vector<double> Run::download(const void* from, Element element, std::int64_t first, std::int64_t count) const {
  return with_type(element, [&]<class T>(T) {
    std::vector<T> stored(count);
    card_.seconds([&] { card_.copy(stored.data(), static_cast<const T*>(from) + first, count * sizeof(T)); });
    std::vector<double> values(count);
    std::ranges::transform(stored, values.begin(), [](T x) { return static_cast<float>(x); });
    return values;
  });
}

Tensors results_of(const Card& card, const kernels::ScanKernel& kernel, const Operands& operands) {
  const Run run(card, kernel, operands);
  run.forward();
  run.backward();
  return run.results();
}

}  // namespace keel::card
