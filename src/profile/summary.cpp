#include "profile/summary.h"

#include <ATen/core/dispatch/Dispatcher.h>

#include <algorithm>
#include <array>
#include <utility>

#include "core/text.h"
#include "ops/registry.h"
#include "profile/scopes.h"

namespace keel::profile {
namespace {

constexpr std::string_view kOwnKernel = "keel::";

/// The operators that launch no kernel, although their schemas do not tell that.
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
                                   "keel::bmm",         "keel::emulated_mm",
                                   "keel::sparse_mm"};

bool is_among(std::string_view name, const auto& names) { return std::ranges::find(names, name) != names.end(); }

/// Whether the event launches a kernel on a GPU. Views, allocations, scopes and nodes of the backward pass do not, nor
/// do wrappers such as aten::linear, which leave the work to other operators. benchmarks/count_calls.py has the same
/// rule.
bool computes(const Event& event) {
  if (event.name.starts_with(kOwnKernel)) return true;
  const auto op = c10::Dispatcher::singleton().findSchema({event.name, event.overload});
  if (!op || is_among(event.name, kWithoutKernel)) return false;
  const auto shares_memory = [](const c10::Argument& result) {
    return result.alias_info() != nullptr && !result.alias_info()->isWrite();
  };
  const bool is_view = op->hasTag(at::Tag::inplace_view) || std::ranges::any_of(op->schema().returns(), shares_memory);
  const bool is_wrapper = op->hasKernelForDispatchKey(c10::DispatchKey::CompositeImplicitAutograd) &&
                          !op->hasKernelForDispatchKey(c10::DispatchKey::CPU);
  return !is_view && !is_wrapper;
}

/// The kind of an operator that computes, outside attention.
Kind kind_of(std::string_view name) {
  for (const ops::Registration* entry : ops::all_operators()) {
    const bool is_a_pass = name == entry->forward_name || name == entry->backward_name;
    if (entry->op.example && is_a_pass) return {1, entry->op.family};
  }
  if (is_among(name, kProductNames)) return kProducts;
  return name.starts_with(kOwnKernel) ? kFused : kOther;
}

struct Span {
  [[nodiscard]] bool holds(std::int64_t ns) const { return start_ns <= ns && ns < end_ns; }

  std::int64_t start_ns = 0;
  std::int64_t end_ns = 0;
  Part part = Part::kRest;
};

/// The innermost of the spans that holds that moment, or null.
const Span* span_at(const std::vector<Span>& spans, std::int64_t ns) {
  const auto found = std::find_if(spans.rbegin(), spans.rend(), [&](const Span& span) { return span.holds(ns); });
  return found != spans.rend() ? &*found : nullptr;
}

/// The steps and their parts. It goes by the clock alone, since on a GPU the backward pass has a thread of its own.
struct Timeline {
  /// The events are in the order of their starts.
  Timeline(const std::vector<Event>& events, std::int64_t most_steps) {
    const std::map<std::string_view, Part> names{{kData, Part::kDataWait},           {kForward, Part::kForwardPass},
                                                 {kRanks, Part::kRankWait},          {kBackward, Part::kBackwardPass},
                                                 {kRecompute, Part::kRecomputation}, {kUpdate, Part::kUpdating}};
    for (const Event& event : events) {
      const std::int64_t ns = event.start_ns;
      if (event.name == kStep && std::ssize(steps) < most_steps) steps.push_back({ns, event.end_ns});
      if (span_at(steps, ns) == nullptr) continue;
      if (names.contains(event.name)) parts.push_back({ns, event.end_ns, names.at(event.name)});
      if (event.name != kLastBucket) continue;
      const auto backward = std::ranges::find_if(
          parts, [&](const Span& span) { return span.part == Part::kBackwardPass && span.holds(ns); });
      if (backward != parts.end()) parts.push_back({ns, std::exchange(backward->end_ns, ns), Part::kAllReduce});
    }
  }

  std::vector<Span> steps, parts;
};

/// An event's place among the others of its thread.
struct Call {
  const Event* event = nullptr;
  Call* caller = nullptr;
  /// Autocast shows as an operator that casts, and then calls itself.
  bool calls_itself = false;
  bool in_attention = false;
  /// The outermost operator that computes, from this one up.
  const Call* owner = nullptr;
};

std::vector<Call> nest(const std::vector<Event>& events) {
  std::vector<Call> calls(events.size());
  std::map<std::uint64_t, Call*> latest;
  for (std::size_t i = 0; i < events.size(); ++i) {
    const Event& event = events[i];
    Call* caller = std::exchange(latest[event.thread], &calls[i]);
    while (caller != nullptr && caller->event->end_ns <= event.start_ns) caller = caller->caller;
    calls[i] = {.event = &event, .caller = caller};
    if (caller != nullptr && caller->event->name == event.name && caller->event->overload == event.overload) {
      caller->calls_itself = true;
    }
  }
  return calls;
}

/// Sets `owner` and `in_attention`. A node of the backward pass is in attention if the operator that made it was.
void attribute(std::vector<Call>& calls) {
  std::map<std::pair<std::uint64_t, std::int64_t>, bool> made_in_attention;
  for (Call& call : calls) {
    const Event& event = *call.event;
    if (call.caller != nullptr) call.owner = call.caller->owner;
    if (call.owner == nullptr && !call.calls_itself && computes(event)) call.owner = &call;
    call.in_attention = lowercase(event.name).find("attention") != std::string::npos ||
                        (call.caller != nullptr && call.caller->in_attention);
    if (event.sequence < 0) continue;
    if (event.forward_thread == 0) {
      made_in_attention[{event.thread, event.sequence}] = call.in_attention;
    } else if (made_in_attention[{event.forward_thread, event.sequence}]) {
      call.in_attention = true;
    }
  }
}

Summary mean_step(const Timeline& timeline, const std::vector<Call>& calls) {
  Summary summary{.steps = std::ssize(timeline.steps)};
  const auto steps = static_cast<double>(summary.steps);
  const auto mean_ms = [&](std::int64_t ns) { return static_cast<double>(ns) / 1e6 / steps; };
  for (const Span& step : timeline.steps) summary.step.host_ms += mean_ms(step.end_ns - step.start_ns);
  summary.parts[Part::kRest].host_ms = summary.step.host_ms;
  for (const auto& [start_ns, end_ns, part] : timeline.parts) {
    summary.parts[part].host_ms += mean_ms(end_ns - start_ns);
    if (part != Part::kRecomputation) summary.parts[Part::kRest].host_ms -= mean_ms(end_ns - start_ns);
  }

  for (const Call& call : calls) {
    const Event& event = *call.event;
    const bool counts = call.owner == &call;
    if ((!counts && event.gpu_ns == 0) || span_at(timeline.steps, event.start_ns) == nullptr) continue;
    const auto charge = [&](Cost& cost) {
      cost.gpu_ms += mean_ms(event.gpu_ns);
      if (counts) cost.calls += 1 / steps;
    };
    charge(summary.step);
    const Span* span = span_at(timeline.parts, event.start_ns);
    Part part = span != nullptr ? span->part : Part::kRest;
    if (event.name == "record_param_comms" || event.name.starts_with("nccl:")) part = Part::kAllReduce;
    charge(summary.parts[part]);
    if (part == Part::kRecomputation) charge(summary.parts[Part::kBackwardPass]);
    if (call.owner == nullptr) continue;
    const std::string& name = call.owner->event->name;
    const Kind kind = call.owner->in_attention ? kAttention : kind_of(name);
    for (Cost* cost : {&summary.kinds[kind], &summary.operators[name]}) {
      charge(*cost);
      if (counts) cost->host_ms += mean_ms(event.end_ns - event.start_ns);
    }
  }
  return summary;
}

}  // namespace

Summary summarise(std::vector<Event> events, std::int64_t steps) {
  std::ranges::stable_sort(events, {}, [](const Event& event) { return std::pair(event.start_ns, -event.end_ns); });
  std::vector<Call> calls = nest(events);
  attribute(calls);
  return mean_step(Timeline(events, steps), calls);
}

}  // namespace keel::profile
