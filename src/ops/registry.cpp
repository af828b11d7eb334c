#include "ops/registry.h"

#include <spdlog/fmt/fmt.h>
#include <spdlog/fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <memory>
#include <mutex>
#include <tuple>

#include "core/compute.h"
#include "core/log.h"
#include "core/text.h"
#include "keel/error.h"
#include "kernels/cpu/built_in.h"
#include "kernels/cpu/targets.h"
#include "ops/accelerator.h"

namespace keel::ops {
namespace {

struct Registry {
  std::map<std::string, Registration, std::less<>> by_name;
  std::vector<const Registration*> in_order;
  std::mutex choices_mutex;
  std::map<std::pair<const Registration*, int>, std::shared_ptr<const Choice>> choices;
};

Registry& registry() {
  static Registry one;
  return one;
}

/// Null if no choice has been made for that device.
std::shared_ptr<const Choice> choice_for(const Registration* entry, c10::Device device) {
  const std::scoped_lock lock(registry().choices_mutex);
  return registry().choices[{entry, device.is_cpu() ? -1 : device.index()}];
}

/// Such as "flash and plain".
std::string names_of(const Choice& choice, const Kernel& fallback) {
  std::vector<std::string> names(choice.kernels.size());
  std::ranges::transform(choice.kernels, names.begin(), &Kernel::name);
  if (names.empty() || !choice.fallback_head_sizes.empty()) names.push_back(fallback.name);
  return list_some(names, names.size());
}

}  // namespace

std::string KernelCase::text() const {
  std::string name = fmt::format("the {} {}", kernel->name, entry->op.label);
  if (entry->checked_per == CheckedPer::kDevice) return name;
  return fmt::format("{}{} for {}", name, entry->serves_every_model() ? "" : " kernel", precision_name(type));
}

void CheckResult::compare(const at::Tensor& actual, const at::Tensor& expected, double tolerance,
                          std::string_view what) {
  constexpr double kLeastSquare = 1e-60;
  const at::Tensor exact = expected.flatten().to(actual.device(), actual.is_cpu() ? at::kDouble : at::kFloat);
  const auto worst = actual.reshape({-1, exact.numel()}).sub(exact).square().sum(1).max().item<double>();
  const double relative = std::sqrt(worst / std::max(exact.square().sum().item<double>(), kLeastSquare));
  error = std::min(std::max(error, relative), 1e30);  // JSON has no infinity
  if (relative <= tolerance || !passed()) return;
  problem = fmt::format("answered wrongly: {} is off by {:.2g}, and the limit is {:g}", what, relative, tolerance);
}

bool Registration::takes_head_size(std::int64_t head_size) const {
  return op.head_sizes.empty() || std::ranges::count(op.head_sizes, head_size) > 0;
}

std::vector<const Kernel*> Registration::kernels_for(c10::Device device, c10::ScalarType type) const {
  std::vector<const Kernel*> found;
  if (!device.is_cpu()) {
    for (const Kernel& kernel : op.gpu_kernels) found.push_back(&kernel);
  } else if (op.cpu_kernel) {
    found.push_back(&*op.cpu_kernel);
  }
  std::erase_if(found, [&](const Kernel* kernel) { return !supports(*kernel, device, type); });
  return found;
}

const Kernel* Registration::kernel_in_use(c10::Device device, c10::ScalarType type) const {
  const std::vector<const Kernel*> all = kernels_for(device, type);
  const auto choice = choice_for(this, device);
  if (all.empty() || (choice && choice->kernels.empty())) return nullptr;
  const auto chosen = choice ? std::ranges::find_first_of(all, choice->kernels) : all.end();
  return chosen != all.end() ? *chosen : all.front();
}

bool Registration::falls_back(c10::Device device, std::int64_t head_size) const {
  const auto choice = choice_for(this, device);
  return choice && (choice->kernels.empty() || choice->fallback_head_sizes.contains(head_size));
}

void Registration::choose(c10::Device device, const std::optional<Choice>& choice) const {
  const std::scoped_lock lock(registry().choices_mutex);
  registry().choices[{this, device.is_cpu() ? -1 : device.index()}] =
      choice ? std::make_shared<Choice>(*choice) : nullptr;
  if (choice && on_choice) on_choice(*choice);
}

bool add_to_registry(Registration entry) {
  const std::string name = entry.op.name;
  if (entry.op.label.empty()) entry.op.label = name;
  if (entry.op.family.empty()) entry.op.family = entry.op.label;
  entry.forward_name = "keel::" + name;
  entry.backward_name = entry.forward_name + "_backward";
  const auto [added, is_new] = registry().by_name.emplace(name, std::move(entry));
  if (!is_new) {
    throw Error(fmt::format("an operator named {} is already registered.", excerpt(name)), "Choose another name.");
  }
  registry().in_order.push_back(&added->second);
  std::ranges::sort(registry().in_order, [](const Registration* a, const Registration* b) {
    return std::tie(a->checked_per, b->op.name) < std::tie(b->checked_per, a->op.name);
  });
  return true;
}

const std::vector<const Registration*>& all_operators() { return registry().in_order; }

const Registration& find_operator(std::string_view name) {
  const auto found = registry().by_name.find(name);
  if (found != registry().by_name.end()) return found->second;
  throw Error(fmt::format("no operator is named {}.", excerpt(name)), "Call keel::register_operator for it first.");
}

bool has_fused_kernels(c10::Device device, std::string_view name) {
  return (device.is_cpu() || find_gpu(device) != nullptr) && !find_operator(name).falls_back(device);
}

bool supports(const Kernel& kernel, c10::Device device, c10::ScalarType type) {
  if (kernel.supports) return kernel.supports(device, type);
  return type == at::kFloat || type == at::kBFloat16 || (type == at::kHalf && !device.is_cpu());
}

// The defaults allow a few roundings to the type: backward starts from some of forward's rounded results.
double tolerance_of(const Kernel& kernel, c10::ScalarType type) {
  if (kernel.tolerance) return kernel.tolerance(type);
  return type == at::kFloat ? 1e-5 : (type == at::kHalf ? 2.5e-3 : 2e-2);
}

std::string full_name(const Kernel& kernel) {
  return kernel.name == kHighway ? kernel.name + " " + instruction_set_in_use() : kernel.name;
}

std::vector<std::string> built_in_instruction_sets() { return kernels::cpu::built_in_targets(); }

std::string instruction_set_in_use() { return kernels::cpu::available_targets().front().name; }

void warn_of_no_kernel(const Registration& entry, c10::Device device, std::int64_t head_size) {
  static std::once_flag warned;
  std::call_once(warned, [&] {
    log::warn(
        "no fused {0} kernel takes heads of {1} on {2}, so {0} is slower and needs more memory; model.head_size=64 has "
        "one",
        entry.op.label, head_size, device.str());
  });
}

std::string kernels_in_use(const std::vector<std::string>& operators, c10::Device device, c10::ScalarType type) {
  for (const std::string& name : operators) find_operator(name);  // a misspelt one would go unchecked
  std::vector<std::string> parts;
  for (const Registration* entry : all_operators()) {
    const bool is_scan = entry->checked_per == CheckedPer::kHeadSize;
    const auto choice = choice_for(entry, device);
    const bool is_called =
        entry->serves_every_model() || (is_scan && std::ranges::count(operators, entry->op.name) > 0);
    if (!choice && !is_called) continue;
    const Kernel* first = choice ? nullptr : entry->kernel_in_use(device, type);
    const std::string names =
        choice ? names_of(*choice, entry->fallback) : full_name(first != nullptr ? *first : entry->fallback);
    const std::string part = fmt::format("{}{} {}", entry->op.family, is_scan ? " kernels" : "", names);
    if (parts.empty() || parts.back() != part) parts.push_back(part);
  }
  return fmt::to_string(fmt::join(parts, ", "));
}

}  // namespace keel::ops
