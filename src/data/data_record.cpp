#include "data/data_record.h"

#include <spdlog/fmt/fmt.h>

#include <algorithm>

#include "config/value.h"
#include "core/random.h"
#include "data/subsets.h"

namespace keel::data {
namespace {

constexpr std::string_view kHoldoutMark = "-holdout-";

std::string names_of(const Split& split) { return fmt::format("{:016x}", split.fingerprint); }

}  // namespace

DataRecord DataRecord::of(const Split& split, std::optional<double> holdout, bool with_content) {
  const std::string names = holdout ? fmt::format("{}{}{}", names_of(split), kHoldoutMark, *holdout) : names_of(split);
  if (!with_content) return DataRecord(names);
  std::uint64_t content = 0;
  for (std::int64_t i = 0; i < split.images->size(); ++i) content = make_key(content, split.images->digest(i));
  return DataRecord(fmt::format("{} {:016x}", names, content));
}

DataRecord DataRecord::with(SeenImages seen) const {
  seen.shrink();
  return DataRecord(fmt::format("{} {}", identity(), seen.text()));
}

std::string_view DataRecord::names() const { return std::string_view(text_).substr(0, text_.find(' ')); }

std::string_view DataRecord::identity() const {
  return std::string_view(text_).substr(0, text_.find(' ', names().size() + 1));
}

bool DataRecord::has_only_names() const {
  return !text_.empty() && text_ != config::kSynthetic && names().size() == text_.size();
}

bool DataRecord::has_names_of(const Split& split) const { return text_.starts_with(names_of(split)); }

std::optional<double> DataRecord::holdout() const {
  const std::size_t mark = names().find(kHoldoutMark);
  return mark == std::string::npos ? std::nullopt : config::parse_number(names().substr(mark + kHoldoutMark.size()));
}

SeenImages DataRecord::seen(const Split* train) const {
  if (identity().size() < text_.size()) {
    return SeenImages::from_text(std::string_view(text_).substr(identity().size() + 1));
  }
  SeenImages seen;
  if (has_only_names() && train != nullptr && has_names_of(*train)) seen.add(*train, held_by_place(*train), 0);
  return seen;
}

std::vector<bool> DataRecord::held_by_place(const Split& split) const {
  const Source& images = *split.images;
  const double share = std::clamp(holdout().value_or(0), 0.0, 1.0);
  const std::vector<std::int64_t> totals = count_by_class(images, split.class_names.size());
  std::vector<std::int64_t> passed(totals.size());
  std::vector<bool> held(images.size());
  for (std::int64_t i = 0; i < images.size() && share > 0; ++i) {
    const std::int64_t label = images.label(i);
    const std::int64_t rank = permute(passed[label]++, totals[label], make_key(Purpose::kHoldout, label));
    held[i] = rank < static_cast<std::int64_t>((share * static_cast<double>(totals[label])) + 1e-9);
  }
  return held;
}

}  // namespace keel::data
