#include "data/dataset/fingerprint.h"

#include <spdlog/fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <unordered_map>

#include "config/value.h"
#include "core/text.h"
#include "data/sources/names.h"
#include "keel/error.h"

namespace keel::data {
namespace {

constexpr std::string_view kHoldoutMark = "-holdout-";
constexpr std::size_t kMostSeen = 200'000;
constexpr std::size_t kDigitsOfEntry = 12;
constexpr unsigned kClassBits = 8;

/// The top 40 bits of the image's digest, and 0 for an image that cannot be read.
std::uint64_t content_of(const Split& split, std::int64_t image) { return split.images->digest(image) >> 24U; }

/// A number in [0, 1). An image is held out if this is below the share.
double draw_of(std::uint64_t content) { return Random(Purpose::kHoldout, content).uniform(); }

std::vector<std::uint64_t> class_marks(const Split& split) {
  std::vector<std::uint64_t> marks;
  marks.reserve(split.class_names.size());
  for (const std::string& name : split.class_names) marks.push_back(hash_text(0, folded(name)) >> (64 - kClassBits));
  return marks;
}

void sort_unique(std::vector<std::uint64_t>& numbers) {
  std::ranges::sort(numbers);
  numbers.erase(std::unique(numbers.begin(), numbers.end()), numbers.end());
}

[[noreturn]] void refuse_record() {
  throw InputError("the weights' record of their training images is damaged.", "Copy the file again.");
}

std::vector<std::uint64_t> entries_in(std::string_view digits) {
  if (digits.size() % kDigitsOfEntry != 0) refuse_record();
  std::vector<std::uint64_t> entries(digits.size() / kDigitsOfEntry);
  for (std::uint64_t& entry : entries) {
    const std::string_view own = digits.substr(0, kDigitsOfEntry);
    if (std::from_chars(own.begin(), own.end(), entry, 16).ptr != own.end()) refuse_record();
    digits.remove_prefix(kDigitsOfEntry);
  }
  if (!std::ranges::is_sorted(entries)) refuse_record();
  return entries;
}

/// What one class has among the images that are kept for training, and among those that are held out.
struct ClassHoldout {
  void add(std::uint64_t content, bool is_held, bool is_unseen) {
    if (is_held) {
      if (!last_held || draw_of(content) > draw_of(*last_held)) last_held = content;
      return;
    }
    keeps_several = keeps_several || kept.value_or(content) != content;
    kept = content;
    if (is_unseen && (!first_unseen || draw_of(content) < draw_of(*first_unseen))) first_unseen = content;
  }

  std::optional<std::uint64_t> kept;
  bool keeps_several = false;
  /// In each split, the image that may move to the other and whose draw is nearest to it.
  std::optional<std::uint64_t> first_unseen, last_held;
};

/// `moved` says of some contents whether they are now held out.
void move_images(const Split& split, const std::unordered_map<std::uint64_t, bool>& moved, std::vector<bool>& held) {
  for (std::int64_t i = 0; i < split.size() && !moved.empty(); ++i) {
    if (const auto found = moved.find(content_of(split, i)); found != moved.end()) held[i] = found->second;
  }
}

}  // namespace

TrainingDigests TrainingDigests::from_text(std::string_view text) {
  const std::vector<std::string> parts = split(text, ':');
  if (parts.size() != 4) refuse_record();
  const std::optional<double> share = config::parse_number(parts[0]);
  const std::vector<std::uint64_t> bound = entries_in(parts[1]);
  if (!share || bound.size() != 1) refuse_record();
  TrainingDigests record;
  record.least_share_ = *share;
  record.bound_ = bound.front();
  record.held_ = entries_in(parts[2]);
  record.seen_ = entries_in(parts[3]);
  return record;
}

std::string TrainingDigests::text() const {
  return fmt::format("{}:{:012x}:{:012x}:{:012x}", least_share_, bound_, fmt::join(held_, ""), fmt::join(seen_, ""));
}

void TrainingDigests::add(const Split& split, const std::vector<bool>& held, double share) {
  const bool is_too_large = !is_complete() || seen_.size() + held.size() > kMostSeen;
  if (is_too_large && !overlaps(split)) *this = {};
  const std::vector<std::uint64_t> marks = class_marks(split);
  for (std::int64_t i = 0; i < split.size(); ++i) {
    const std::uint64_t content = content_of(split, i);
    if (!held[i] && content != 0) {
      const std::vector<std::int64_t> labels = split.images->labels(i);
      for (const std::int64_t label : labels) seen_.push_back((content << kClassBits) | marks[label]);
      if (labels.empty()) seen_.push_back(content << kClassBits);
    }
    if (held[i] && draw_of(content) >= share) held_.push_back(content);
  }
  sort_unique(seen_);
  sort_unique(held_);
  least_share_ = std::min(least_share_, share);
}

void TrainingDigests::shrink() {
  if (seen_.size() > kMostSeen) bound_ = std::min(bound_, seen_[kMostSeen] >> kClassBits);
  std::erase_if(seen_, [&](std::uint64_t entry) {
    return entry >> kClassBits >= bound_ && draw_of(entry >> kClassBits) >= least_share_;
  });
}

bool TrainingDigests::has(std::uint64_t content) const {
  const auto found = std::ranges::lower_bound(seen_, content << kClassBits);
  return found != seen_.end() && *found >> kClassBits == content;
}

bool TrainingDigests::overlaps(const Split& split) const {
  constexpr double kFew = 0.05;
  double known = 0;
  double seen = 0;
  for (std::int64_t i = 0; i < split.size() && !seen_.empty(); ++i) {
    if (const std::uint64_t content = content_of(split, i); content < bound_) {
      ++known;
      seen += has(content) ? 1 : 0;
    }
  }
  return seen > kFew * known;
}

bool TrainingDigests::may_have(std::uint64_t content) const {
  if (content >= bound_ && draw_of(content) >= least_share_) return !std::ranges::binary_search(held_, content);
  return has(content);
}

std::vector<bool> TrainingDigests::mark_seen(const Split& split) const {
  std::vector<bool> seen(split.size());
  if (seen_.empty()) return seen;
  const std::vector<std::uint64_t> marks = class_marks(split);
  const bool is_same_data = overlaps(split);
  for (std::int64_t i = 0; i < split.size(); ++i) {
    const std::uint64_t content = content_of(split, i);
    if (is_same_data) {
      seen[i] = may_have(content);
    } else if (split.images->is_multi_label()) {
      seen[i] = has(content);  // under any labels, some of what was learnt of it is right
    } else {
      seen[i] = std::ranges::binary_search(seen_, (content << kClassBits) | marks[split.images->label(i)]);
    }
  }
  return seen;
}

std::vector<bool> TrainingDigests::hold_out(const Split& split, double share) const {
  const Source& images = *split.images;
  std::vector<bool> held(images.size());
  if (share == 0) return held;
  const bool is_same_data = overlaps(split);
  std::vector<ClassHoldout> classes(split.class_names.size());
  for (std::int64_t i = 0; i < images.size(); ++i) {
    const std::uint64_t content = content_of(split, i);
    if (content == 0) continue;
    const bool is_unseen = !(is_same_data ? may_have(content) : has(content));
    held[i] = is_unseen && (draw_of(content) < share || std::ranges::binary_search(held_, content));
    for (const std::int64_t label : images.labels(i)) classes[label].add(content, held[i], is_unseen);
  }
  std::unordered_map<std::uint64_t, bool> moved;
  for (const ClassHoldout& one : classes) {
    if (!one.kept && one.last_held) moved[*one.last_held] = false;
    if (!one.last_held && one.keeps_several && one.first_unseen) moved.emplace(*one.first_unseen, true);
  }
  move_images(split, moved, held);
  if (!images.is_multi_label()) return held;
  // An image that was held out for one of its classes may have been the last of another.
  classes.assign(classes.size(), {});
  moved.clear();
  for (std::int64_t i = 0; i < images.size(); ++i) {
    const std::uint64_t content = content_of(split, i);
    for (const std::int64_t label : images.labels(i)) {
      if (content != 0) classes[label].add(content, held[i], /*is_unseen=*/false);
    }
  }
  for (const ClassHoldout& one : classes) {
    if (!one.kept && one.last_held) moved[*one.last_held] = false;
  }
  move_images(split, moved, held);
  return held;
}

Fingerprint Fingerprint::of(const Split& split, std::optional<double> holdout, bool with_content) {
  std::string names = fmt::format("{:016x}", split.fingerprint);
  if (holdout) names += fmt::format("{}{}", kHoldoutMark, *holdout);
  if (!with_content) return Fingerprint(names);
  std::uint64_t content = 0;
  for (std::int64_t i = 0; i < split.size(); ++i) content = make_key(content, split.images->digest(i));
  return Fingerprint(fmt::format("{} {:016x}", names, content));
}

std::string Fingerprint::text_with(TrainingDigests digests) const {
  digests.shrink();
  return fmt::format("{} {}", identity(), digests.text());
}

bool Fingerprint::has_only_names() const {
  return !text_.empty() && text_ != config::kSynthetic && names().size() == text_.size();
}

std::optional<double> Fingerprint::holdout() const {
  const std::size_t mark = names().find(kHoldoutMark);
  return mark == std::string::npos ? std::nullopt : config::parse_number(names().substr(mark + kHoldoutMark.size()));
}

TrainingDigests Fingerprint::digests(const Split* train) const {
  if (identity().size() < text_.size()) {
    return TrainingDigests::from_text(std::string_view(text_).substr(identity().size() + 1));
  }
  TrainingDigests seen;
  if (has_only_names() && train != nullptr && has_names_of(*train)) seen.add(*train, held_by_place(*train), 0);
  return seen;
}

std::vector<bool> Fingerprint::held_by_place(const Split& split) const {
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
