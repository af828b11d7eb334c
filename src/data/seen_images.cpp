#include "data/seen_images.h"

#include <spdlog/fmt/fmt.h>
#include <spdlog/fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <optional>
#include <unordered_map>

#include "config/value.h"
#include "core/random.h"
#include "core/text.h"
#include "data/sources/names.h"
#include "keel/error.h"

namespace keel::data {
namespace {

constexpr std::size_t kMostSeen = 200'000;
constexpr std::size_t kDigitsOfEntry = 12;
constexpr unsigned kClassBits = 8;

/// 0 for an image that cannot be read.
std::uint64_t content_of(const Split& split, std::int64_t image) { return split.images->digest(image) >> 24U; }

/// In [0, 1). An image is held out if this is below the share.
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

/// What a class has on each side of a holdout.
struct ClassSides {
  void see(std::uint64_t content, bool is_held, bool is_free) {
    if (is_held) {
      if (!last_held || draw_of(content) > draw_of(*last_held)) last_held = content;
      return;
    }
    keeps_several = keeps_several || kept.value_or(content) != content;
    kept = content;
    if (is_free && (!first_free || draw_of(content) < draw_of(*first_free))) first_free = content;
  }

  std::optional<std::uint64_t> kept;
  bool keeps_several = false;
  /// Of those that may change sides, the nearest to the other.
  std::optional<std::uint64_t> first_free;
  std::optional<std::uint64_t> last_held;
};

}  // namespace

SeenImages SeenImages::from_text(std::string_view text) {
  const std::vector<std::string> parts = split(text, ':');
  if (parts.size() != 4) refuse_record();
  SeenImages record;
  const std::optional<double> share = config::parse_number(parts[0]);
  const std::vector<std::uint64_t> bound = entries_in(parts[1]);
  if (!share || bound.size() != 1) refuse_record();
  record.least_share_ = *share;
  record.bound_ = bound.front();
  record.held_ = entries_in(parts[2]);
  record.seen_ = entries_in(parts[3]);
  return record;
}

std::string SeenImages::text() const {
  return fmt::format("{}:{:012x}:{:012x}:{:012x}", least_share_, bound_, fmt::join(held_, ""), fmt::join(seen_, ""));
}

void SeenImages::add(const Split& split, const std::vector<bool>& held, double share) {
  const bool is_too_large = !is_complete() || seen_.size() + held.size() > kMostSeen;
  if (is_too_large && !overlaps(split)) *this = {};
  const std::vector<std::uint64_t> marks = class_marks(split);
  for (std::int64_t i = 0; i < split.images->size(); ++i) {
    const std::uint64_t content = content_of(split, i);
    if (!held[i] && content != 0) seen_.push_back((content << kClassBits) | marks[split.images->label(i)]);
    if (held[i] && draw_of(content) >= share) held_.push_back(content);
  }
  sort_unique(seen_);
  sort_unique(held_);
  least_share_ = std::min(least_share_, share);
}

void SeenImages::shrink() {
  if (seen_.size() > kMostSeen) bound_ = std::min(bound_, seen_[kMostSeen] >> kClassBits);
  std::erase_if(seen_, [&](std::uint64_t entry) {
    return entry >> kClassBits >= bound_ && draw_of(entry >> kClassBits) >= least_share_;
  });
}

bool SeenImages::has(std::uint64_t content) const {
  const auto found = std::ranges::lower_bound(seen_, content << kClassBits);
  return found != seen_.end() && *found >> kClassBits == content;
}

bool SeenImages::overlaps(const Split& split) const {
  constexpr double kFew = 0.05;
  double known = 0;
  double seen = 0;
  for (std::int64_t i = 0; i < split.images->size() && !seen_.empty(); ++i) {
    if (const std::uint64_t content = content_of(split, i); content < bound_) {
      ++known;
      seen += has(content) ? 1 : 0;
    }
  }
  return seen > kFew * known;
}

bool SeenImages::may_have(std::uint64_t content) const {
  if (content >= bound_ && draw_of(content) >= least_share_) return !std::ranges::binary_search(held_, content);
  return has(content);
}

std::vector<bool> SeenImages::among(const Split& split) const {
  std::vector<bool> seen(split.images->size());
  if (seen_.empty()) return seen;
  const std::vector<std::uint64_t> marks = class_marks(split);
  const bool is_same_data = overlaps(split);
  for (std::int64_t i = 0; i < split.images->size(); ++i) {
    const std::uint64_t content = content_of(split, i);
    seen[i] = is_same_data ? may_have(content)
                           : std::ranges::binary_search(seen_, (content << kClassBits) | marks[split.images->label(i)]);
  }
  return seen;
}

std::vector<bool> SeenImages::hold_out(const Split& split, double share) const {
  const Source& images = *split.images;
  std::vector<bool> held(images.size());
  if (share == 0) return held;
  const bool is_same_data = overlaps(split);
  std::vector<ClassSides> classes(split.class_names.size());
  for (std::int64_t i = 0; i < images.size(); ++i) {
    const std::uint64_t content = content_of(split, i);
    if (content == 0) continue;
    const bool is_free = !(is_same_data ? may_have(content) : has(content));
    held[i] = is_free && (draw_of(content) < share || std::ranges::binary_search(held_, content));
    classes[images.label(i)].see(content, held[i], is_free);
  }
  std::unordered_map<std::uint64_t, bool> moved;
  for (const ClassSides& sides : classes) {
    if (!sides.kept && sides.last_held) moved[*sides.last_held] = false;
    if (!sides.last_held && sides.keeps_several && sides.first_free) moved.emplace(*sides.first_free, true);
  }
  for (std::int64_t i = 0; i < images.size() && !moved.empty(); ++i) {
    if (const auto found = moved.find(content_of(split, i)); found != moved.end()) held[i] = found->second;
  }
  return held;
}

}  // namespace keel::data
