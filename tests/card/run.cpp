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

}  // namespace

Run::Run(const Card& card, const kernels::ScanKernel& kernel, const Operands& operands, std::int64_t copies)
    : card_(card), kernel_(kernel), letters_(operands.letters()), copies_(copies) {
  kernels::ScanCall& call = forward_;
  kernels::Sequences& shape = call.shape = operands.shape;
  shape.batch *= copies;
  call.plan = kernel.plan(shape, card.multiprocessors);
  call.stream = card.stream;
  const std::int64_t channels = shape.count() * shape.head_size;
  const std::int64_t tensor_bytes = channels * shape.tokens * (shape.element == Element::kFloat32 ? 4 : 2);
  for (std::size_t i = 0; i < letters_.size(); ++i) {
    const bool is_u = letters_[i] == 'u';
    call.inputs[i] =
        upload(operands.inputs.at({letters_[i]}), is_u ? Element::kFloat32 : shape.element, is_u ? 1 : copies);
  }
  call.saved = allocate(call.plan.saved_bytes);

  backward_ = call;
  call.y = allocate(tensor_bytes);
  call.scratch = allocate(call.plan.forward_scratch_bytes);
  backward_.scratch = allocate(call.plan.backward_scratch_bytes);
  backward_.grad_y = upload(operands.inputs.at("grad_y"), shape.element, copies);
  for (std::size_t i = 0; i < letters_.size(); ++i) {
    backward_.grads[i] = allocate(letters_[i] == 'u' ? call.plan.segments * channels * 4 : tensor_bytes);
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
  const kernels::Sequences& shape = forward_.shape;
  const std::int64_t channels = shape.count() * shape.head_size;
  const std::int64_t count = channels * shape.tokens / copies_;
  const auto of_copy = [&](const void* from) { return download(from, shape.element, copy * count, count); };
  Tensors results{{"y", of_copy(forward_.y)}};
  for (std::size_t i = 0; i < letters_.size(); ++i) {
    std::vector<double>& grad = results[std::string("grad_") + letters_[i]];
    if (letters_[i] != 'u') {
      grad = of_copy(backward_.grads[i]);
      continue;
    }
    grad = sum_of_parts(download(backward_.grads[i], Element::kFloat32, 0, plan().segments * channels),
                        shape.heads * shape.head_size);
    for (double& value : grad) value /= static_cast<double>(copies_);
  }
  return results;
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
