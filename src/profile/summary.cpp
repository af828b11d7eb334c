#include "profile/summary.h"

#include <algorithm>
#include <string_view>
#include <utility>

#include "profile/scopes.h"

namespace keel::profile {
namespace {

struct Span {
  [[nodiscard]] bool holds(std::int64_t ns) const { return start_ns <= ns && ns < end_ns; }
  [[nodiscard]] std::int64_t length_ns() const { return end_ns - start_ns; }

  std::int64_t start_ns = 0;
  std::int64_t end_ns = 0;
  Part part = Part::kRest;
};

/// Goes by the clock alone, since on a GPU the backward pass has a thread of its own.
class Timeline {
 public:
  /// The events are in the order of their starts.
  Timeline(const std::vector<Event>& events, std::int64_t steps) {
    const std::map<std::string_view, Part> parts{{kData, Part::kDataWait},           {kForward, Part::kForwardPass},
                                                 {kRanks, Part::kRankWait},          {kBackward, Part::kBackwardPass},
                                                 {kRecompute, Part::kRecomputation}, {kUpdate, Part::kUpdating}};
    for (const Event& event : events) {
      if (event.name == kStep && std::ssize(steps_) < steps) steps_.push_back({event.start_ns, event.end_ns});
      if (!in_step(event.start_ns)) continue;
      if (const auto found = parts.find(event.name); found != parts.end()) {
        spans_.push_back({event.start_ns, event.end_ns, found->second});
      } else if (event.name == kLastBucket) {
        end_backward(event.start_ns);
      }
    }
  }

  [[nodiscard]] const std::vector<Span>& steps() const { return steps_; }
  [[nodiscard]] const std::vector<Span>& spans() const { return spans_; }

  [[nodiscard]] bool in_step(std::int64_t ns) const {
    return std::ranges::any_of(steps_, [&](const Span& step) { return step.holds(ns); });
  }

  /// The innermost.
  [[nodiscard]] Part part_at(std::int64_t ns) const {
    const auto found = std::find_if(spans_.rbegin(), spans_.rend(), [&](const Span& span) { return span.holds(ns); });
    return found == spans_.rend() ? Part::kRest : found->part;
  }

 private:
  void end_backward(std::int64_t ns) {
    const auto backward = std::ranges::find_if(
        spans_, [&](const Span& span) { return span.part == Part::kBackwardPass && span.holds(ns); });
    if (backward != spans_.end()) spans_.push_back({ns, std::exchange(backward->end_ns, ns), Part::kAllReduce});
  }

  std::vector<Span> steps_;
  std::vector<Span> spans_;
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

void find_owners(std::vector<Call>& calls) {
  for (Call& call : calls) {
    if (call.caller != nullptr) call.owner = call.caller->owner;
    if (call.owner == nullptr && !call.calls_itself && computes(call.event->name, call.event->overload)) {
      call.owner = &call;
    }
  }
}

/// A node of the backward pass belongs where the operator that made it does.
void find_attention(std::vector<Call>& calls) {
  std::map<std::pair<std::uint64_t, std::int64_t>, bool> made_in_attention;
  for (Call& call : calls) {
    const Event& event = *call.event;
    call.in_attention = is_attention(event.name) || (call.caller != nullptr && call.caller->in_attention);
    if (event.sequence < 0) continue;
    if (event.forward_thread == 0) {
      made_in_attention[{event.thread, event.sequence}] = call.in_attention;
    } else if (made_in_attention[{event.forward_thread, event.sequence}]) {
      call.in_attention = true;
    }
  }
}

/// Adds up the mean step.
class Tally {
 public:
  explicit Tally(const Timeline& timeline) : timeline_(timeline), summary_{.steps = std::ssize(timeline.steps())} {
    for (const Span& step : timeline.steps()) summary_.step.host_ms += mean_ms(step.length_ns());
    double rest_ms = summary_.step.host_ms;
    for (const Span& span : timeline.spans()) {
      summary_.parts[span.part].host_ms += mean_ms(span.length_ns());
      if (span.part != Part::kRecomputation) rest_ms -= mean_ms(span.length_ns());
    }
    summary_.parts[Part::kRest].host_ms = rest_ms;
  }

  void add(const Call& call) {
    const Event& event = *call.event;
    const bool counts = call.owner == &call;
    if ((!counts && event.gpu_ns == 0) || !timeline_.in_step(event.start_ns)) return;
    const auto charge = [&](Cost& cost) {
      cost.gpu_ms += mean_ms(event.gpu_ns);
      if (counts) cost.calls += 1 / static_cast<double>(summary_.steps);
    };
    charge(summary_.step);
    const bool is_nccl = event.name == "record_param_comms" || event.name.starts_with("nccl:");
    const Part part = is_nccl ? Part::kAllReduce : timeline_.part_at(event.start_ns);
    charge(summary_.parts[part]);
    if (part == Part::kRecomputation) charge(summary_.parts[Part::kBackwardPass]);
    if (call.owner == nullptr) return;
    const std::string& name = call.owner->event->name;
    const Kind kind = call.owner->in_attention ? kAttention : kind_of(name);
    for (Cost* cost : {&summary_.kinds[kind], &summary_.operators[name]}) {
      charge(*cost);
      if (counts) cost->host_ms += mean_ms(event.end_ns - event.start_ns);
    }
  }

  [[nodiscard]] const Summary& summary() const { return summary_; }

 private:
  [[nodiscard]] double mean_ms(std::int64_t ns) const {
    return static_cast<double>(ns) / 1e6 / static_cast<double>(summary_.steps);
  }

  const Timeline& timeline_;
  Summary summary_;
};

}  // namespace

Summary summarise(std::vector<Event> events, std::int64_t steps) {
  std::ranges::stable_sort(events, {}, [](const Event& event) { return std::pair(event.start_ns, -event.end_ns); });
  const Timeline timeline(events, steps);
  std::vector<Call> calls = nest(events);
  find_owners(calls);
  find_attention(calls);
  Tally tally(timeline);
  for (const Call& call : calls) tally.add(call);
  return tally.summary();
}

}  // namespace keel::profile
