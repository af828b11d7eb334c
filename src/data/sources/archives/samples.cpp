#include "data/sources/archives/samples.h"

#include <spdlog/fmt/fmt.h>

#include <algorithm>
#include <set>
#include <span>
#include <unordered_map>
#include <unordered_set>

#include "data/sources/names.h"

namespace keel::data {
namespace {

using SampleEntries = std::span<Listing::Entry>;

/// A key ends at the first dot of the file's name.
std::string_view sample_key(std::string_view path) { return path.substr(0, path.find('.', path.rfind('/') + 1)); }

bool is_class_entry(const Listing& listing, const Listing::Entry& entry) {
  return entry.member.storage != Member::Storage::kNoFile && extension_of(listing.name(entry)) == ".cls";
}

/// The first entries, for as long as they have one key and no name comes again.
SampleEntries first_sample(const Listing& listing, SampleEntries entries) {
  const std::string_view key = sample_key(listing.name(entries.front()));
  std::set<std::string_view> names;
  const auto end = std::ranges::find_if(entries, [&](const Listing::Entry& entry) {
    return sample_key(listing.name(entry)) != key || !names.insert(listing.name(entry)).second;
  });
  return {entries.begin(), end};
}

/// Labels the image that has the name of a .cls entry, or else the only one, unless that name is among the `stems` of
/// all images. Returns the entries that have no image here.
std::vector<const Listing::Entry*> label_sample(const Listing& listing, SampleEntries sample,
                                                const std::unordered_set<std::string_view>& stems) {
  std::unordered_multimap<std::string_view, Listing::Entry*> images;
  std::vector<const Listing::Entry*> classes;
  for (Listing::Entry& entry : sample) {
    if (has_image_extension(listing.name(entry))) images.emplace(without_extension(listing.name(entry)), &entry);
    if (is_class_entry(listing, entry)) classes.push_back(&entry);
  }
  const bool has_one_class = classes.size() == 1;
  std::erase_if(classes, [&](const Listing::Entry* cls) {
    const std::string_view stem = without_extension(listing.name(*cls));
    auto [first, last] = images.equal_range(stem);
    if (has_one_class && !stems.contains(stem)) std::tie(first, last) = std::pair{images.begin(), images.end()};
    if (first == last) return false;
    if (std::next(first) != last) {
      throw InputError(fmt::format("{} may be the class of {} or of {}.", listing.path(*cls),
                                   listing.name(*first->second), listing.name(*std::next(first)->second)),
                       "Keep one image in each sample.");
    }
    first->second->label = cls->label;
    return true;
  });
  return classes;
}

}  // namespace

void label_samples(Listing& listing) {
  const auto is_class = [&](const Listing::Entry& entry) { return is_class_entry(listing, entry); };
  if (std::ranges::none_of(listing.entries, is_class)) return;
  std::unordered_set<std::string_view> stems;
  for (const Listing::Entry& entry : listing.entries) {
    if (has_image_extension(listing.name(entry))) stems.insert(without_extension(listing.name(entry)));
  }
  // An archive of a folder has its files in any order.
  std::unordered_map<std::string_view, std::int32_t> apart;
  for (SampleEntries rest(listing.entries); !rest.empty();) {
    const SampleEntries sample = first_sample(listing, rest);
    for (const Listing::Entry* cls : label_sample(listing, sample, stems)) {
      const auto [known, is_new] = apart.emplace(without_extension(listing.name(*cls)), cls->label);
      if (known->second != cls->label) known->second = -1;
    }
    rest = rest.subspan(sample.size());
  }
  for (Listing::Entry& entry : listing.entries) {
    const auto found = apart.find(without_extension(listing.name(entry)));
    if (entry.label < 0 && found != apart.end()) entry.label = found->second;
  }
  std::erase_if(listing.entries, [&](const Listing::Entry& entry) {
    return entry.member.storage != Member::Storage::kNoFile && !has_image_extension(listing.name(entry));
  });
}

}  // namespace keel::data
