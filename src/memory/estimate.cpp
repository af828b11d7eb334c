#include "memory/estimate.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "core/text.h"
#include "data/loader.h"

namespace keel::memory {
namespace {

struct MemoryPart {
  const char* key;
  const char* name;
  double bytes;
  std::string remark;
};

/// Whether a save in the background should be over before the next pass has taken much. A core takes as long for the
/// forward pass of some 800 tokens as a local disk for the state.
bool saves_before_the_peak(const MemoryEstimate& estimate) {
  constexpr double kTokensPerThread = 2048;
  const auto& [work, budget, plan] = estimate;
  const double tokens = work.model.tokens * static_cast<double>(plan.images_per_pass(work.share));
  return plan.saves_in_background && work.compute.device.is_cpu() &&
         tokens >= kTokensPerThread * static_cast<double>(work.compute.threads);
}

/// The peak to expect. The plan itself allows for a disk of any speed.
double peak_of(const MemoryEstimate& estimate) {
  const MemoryUse use = estimate_memory(estimate.work, estimate.plan);
  if (!saves_before_the_peak(estimate)) return estimate.budget.program + use.peak;
  MemoryPlan without_copy = estimate.plan;
  without_copy.saves_in_background = false;
  const double while_saving = use.peak - use.activations;
  return estimate.budget.program + std::max(estimate_memory(estimate.work, without_copy).peak, while_saving);
}

std::vector<MemoryPart> parts_of(const MemoryEstimate& estimate) {
  const auto& [work, budget, plan] = estimate;
  const MemoryUse use = estimate_memory(work, plan);
  const bool on_cpu = work.compute.device.is_cpu();
  std::string saving = plan.saves_in_background ? "in the background" : "in the foreground";
  if (saves_before_the_peak(estimate)) saving += "; only a slow disk adds it to the peak";
  const std::string host = on_cpu ? "" : ", on the host";
  std::vector<MemoryPart> parts{
      {"program", "program and libraries", budget.program, on_cpu ? "" : "with the workspaces of cuBLAS"},
      {"weights", "weights", use.weights, work.model.casts > 0 ? "with their copies for the products" : ""},
      {"gradients", "gradients", use.gradients, work.exchanges_gradients ? "with the buckets that are sent" : ""},
      {"optimizer", "optimiser", use.optimizer, work.settings.optimizer.name},
      {"ema", "EMA", use.ema, ""},
      {"activations", "activations", use.activations, ""},
      {"loader", "loader", use.loader,
       count_of(data::loader_workers(work.settings.data, work.compute), "worker") + host},
      {"evaluation", "evaluation", use.evaluation,
       work.evaluates ? count_of(plan.evaluation_batch, "image") + " at a time, in place of the activations" : ""},
      {"saving", "saving", use.saving, saving + host}};
  if (work.teacher) parts.insert(parts.begin() + 2, {"teacher", "teacher", use.teacher, work.teacher->arch});
  return parts;
}

}  // namespace

double MemoryEstimate::spare_on_host() const {
  const MemoryUse use = estimate_memory(work, plan);
  return std::max(work.compute.device.is_cpu() ? budget.bytes - budget.program - use.peak
                                               : budget.host_bytes - use.loader - use.saving,
                  0.0);
}

std::string MemoryEstimate::summary() const {
  return fmt::format("about {} at the peak, and {}; {}{}", format_bytes(peak_of(*this)), budget.text,
                     plan_text(work, plan),
                     work.saves_midway && !plan.saves_in_background ? ", checkpoints written in the foreground" : "");
}

std::string MemoryEstimate::table() const {
  const Settings& settings = work.settings;
  std::string text = fmt::format("model: {}, {}, {} per image\n", settings.model.arch,
                                 count_of(std::llround(work.model.parameters), "parameter"),
                                 count_of(std::llround(work.model.tokens), "token"));
  if (work.is_guess) {
    text += "This backbone does not state its memory, so all of this is a guess.\n";
  }
  text += fmt::format("each rank: {} of {} per update, on {} in {}\nplan: {}\n\n", with_commas(work.share),
                      count_of(settings.train.batch_size, "image"), work.compute.device.str(),
                      precision_name(work.compute.precision), plan_text(work, plan));
  std::vector<MemoryPart> rows = parts_of(*this);
  rows.push_back({"peak", "peak", peak_of(*this), budget.text});
  for (const MemoryPart& row : rows) {
    text += fmt::format("{:<22}{:>11}{}{}\n", row.name, format_bytes(row.bytes), row.remark.empty() ? "" : "  ",
                        row.remark);
  }
  return text;
}

Json MemoryEstimate::to_json() const {
  Json parts;
  for (const MemoryPart& part : parts_of(*this)) parts[part.key] = std::llround(part.bytes);
  return {{"parameters", std::llround(work.model.parameters)},
          {"tokens", std::llround(work.model.tokens)},
          {"device", work.compute.device.str()},
          {"precision", precision_name(work.compute.precision)},
          {"micro_batch", plan.images_per_pass(work.share)},
          {"micro_batches", plan.passes(work.share)},
          {"recompute", plan.recomputed_layers},
          {"keep_activations", plan.keeping_layers},
          {"saves_in_background", plan.saves_in_background},
          {"peak_bytes", std::llround(peak_of(*this))},
          {"available_bytes", std::llround(budget.bytes)},
          {"parts", parts}};
}

}  // namespace keel::memory
