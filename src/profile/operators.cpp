// What an event of a profile is, by its name.
#include <ATen/core/dispatch/Dispatcher.h>

#include <algorithm>
#include <array>

#include "core/text.h"
#include "ops/registry.h"
#include "profile/summary.h"

namespace keel::profile {
namespace {

constexpr std::string_view kOwnKernel = "keel::";

/// Those whose schemas do not tell.
constexpr std::array kWithoutKernel{"aten::_local_scalar_dense",
                                    "aten::_unsafe_view",
                                    "aten::empty",
                                    "aten::empty_like",
                                    "aten::empty_strided",
                                    "aten::new_empty",
                                    "aten::new_empty_strided",
                                    "aten::record_stream",
                                    "aten::resize_",
                                    "aten::set_"};

constexpr std::array kProductNames{"aten::addbmm",      "aten::addmm",
                                   "aten::addmm_",      "aten::baddbmm",
                                   "aten::baddbmm_",    "aten::bmm",
                                   "aten::convolution", "aten::convolution_backward",
                                   "aten::mm",          "mkldnn::_linear_pointwise",
                                   "keel::bmm",         "keel::emulated_mm"};

bool is_among(std::string_view name, const auto& names) { return std::ranges::find(names, name) != names.end(); }

bool is_view(const c10::OperatorHandle& op) {
  const auto shares_memory = [](const c10::Argument& result) {
    return result.alias_info() != nullptr && !result.alias_info()->isWrite();
  };
  return op.hasTag(at::Tag::inplace_view) || std::ranges::any_of(op.schema().returns(), shares_memory);
}

bool is_wrapper(const c10::OperatorHandle& op) {
  return op.hasKernelForDispatchKey(c10::DispatchKey::CompositeImplicitAutograd) &&
         !op.hasKernelForDispatchKey(c10::DispatchKey::CPU);
}

}  // namespace

bool computes(const std::string& name, const std::string& overload) {
  if (name.starts_with(kOwnKernel)) return true;
  const auto op = c10::Dispatcher::singleton().findSchema({name, overload});
  return op && !is_among(name, kWithoutKernel) && !is_view(*op) && !is_wrapper(*op);
}

bool is_attention(std::string_view name) { return lowercase(name).find("attention") != std::string::npos; }

Kind kind_of(std::string_view name) {
  for (const ops::Registration* entry : ops::all_operators()) {
    if (entry->op.example && (name == entry->forward_name || name == entry->backward_name))
      return {1, entry->op.family};
  }
  if (is_among(name, kProductNames)) return kProducts;
  return name.starts_with(kOwnKernel) ? kFused : kOther;
}

}  // namespace keel::profile
