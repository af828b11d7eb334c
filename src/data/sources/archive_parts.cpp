#include "data/sources/archive_parts.h"

#include <spdlog/fmt/fmt.h>

#include <algorithm>

#include "core/text.h"
#include "data/sources/archives.h"
#include "data/sources/labelling.h"
#include "data/sources/names.h"
#include "data/sources/walk.h"

namespace keel::data {
namespace {

std::string stem_of_place(const fs::path& place) {
  return (is_folder(place) ? place.filename() : place.stem()).string();
}

std::vector<std::string> files_inside(const fs::path& place) {
  return is_folder(place) ? Contents(place).files : std::vector<std::string>();
}

/// Goes down while all images are in one folder that has folders itself, and is no split if `stops_at_split`.
Selection below_top_folders(const Listing& listing, bool stops_at_split) {
  constexpr int kMostLevels = 32;
  Selection selection(listing, "");
  for (int level = 0; level < kMostLevels; ++level) {
    const std::vector<std::string> folders = selection.folders();
    if (folders.size() != 1 || (stops_at_split && is_split_name(folders.front()))) break;
    Selection inner(listing, selection.prefix + folders.front() + "/");
    if (inner.images.size() < selection.images.size() || inner.folders().empty()) break;
    selection = std::move(inner);
  }
  return selection;
}

/// A member that lies in the selection's folder, or in one above it.
std::optional<LabelFile> label_file_within(const Selection& selection, std::string_view stem) {
  const Listing& listing = *selection.listing;
  std::vector<std::string> names;
  for (const Listing::Entry& entry : listing.entries) {
    const std::string_view name = listing.name(entry);
    const bool is_near = selection.prefix.starts_with(name.substr(0, name.rfind('/') + 1));
    if (is_near && !has_image_extension(name) && entry.member.storage != Member::Storage::kNoFile) {
      names.emplace_back(name);
    }
  }
  names = likely_label_files(names, stem);
  if (names.size() != 1) return std::nullopt;
  const Listing::Entry& entry = *std::ranges::find(listing.entries, names.front(),
                                                   [&](const Listing::Entry& each) { return listing.name(each); });
  const File archive = File::open_to_read(listing.archives[entry.member.archive]);
  return LabelFile{listing.path(entry), read_member(archive, entry.member, listing.path(entry), kMaxLabelFileBytes)};
}

Index index_selection(const Selection& selection, const std::string& place, std::string_view stem,
                      const LabelSearch& search, const Reading& reading, Survey& survey) {
  if (selection.images.empty()) {
    throw InputError(place + " holds no images.", fmt::format("Give an archive of {} files.", kImageFormats));
  }
  if (reading.ignores_labels) return leave_unlabelled(selection);
  const auto by_file_on_disk = [&] {
    const LabelFile file{.path = search.file()};
    survey.watch(file.path);
    return label_by_file(selection, file, place);
  };
  if (search.is_binding()) return by_file_on_disk();
  if (selection.has_own_labels()) return label_by_samples(selection);
  const std::vector<std::string> folders = selection.folders();
  if (folders.size() > 1) return label_by_folders(selection);

  const bool has_class =
      !folders.empty() && folders.front() != stem && folders.front() != "images" && !is_split_name(folders.front());
  if (search.files().empty()) {
    const Selection inner(*selection.listing, selection.prefix + (folders.empty() ? "" : folders.front() + "/"));
    if (const std::optional<LabelFile> file = label_file_within(inner, stem)) {
      return label_by_file(selection, *file, place);
    }
    if (has_class) return label_by_folders(selection);
  }
  return by_file_on_disk();
}

std::vector<std::string> inputs_of(std::string_view kind, std::vector<std::string> archives,
                                   std::initializer_list<const LabelSearch*> searches, const Reading& reading) {
  archives.push_back(fmt::format("{} {}", kind, reading.ignores_labels));
  for (const LabelSearch* search : searches) {
    archives.push_back(fmt::format("labels {}", search->is_binding()));
    archives.insert(archives.end(), search->files().begin(), search->files().end());
  }
  return archives;
}

}  // namespace

Index index_archives(const fs::path& place, const std::vector<std::string>& archives, const Reading& reading) {
  const std::string stem = stem_of_place(place);
  const LabelSearch search(place, stem, files_inside(place), reading);
  const auto build = [&](Survey& survey) {
    const Listing listing = list_archives(archives, survey);
    return index_selection(below_top_folders(listing, false), place.string(), stem, search, reading, survey);
  };
  return reading.cache.get_one(place, inputs_of("split", archives, {&search}, reading), build);
}

std::vector<Index> index_archived_data_set(const fs::path& place, const std::vector<std::string>& archives,
                                           const Reading& reading) {
  Reading training = reading;
  training.labels.reset();
  const std::string stem = stem_of_place(place);
  const LabelSearch of_all(place, stem, files_inside(place), reading);
  const LabelSearch of_train(place, "train", {}, training);
  const LabelSearch of_validation(place, "val", {}, reading);
  const auto build = [&](Survey& survey) {
    const Listing listing = list_archives(archives, survey);
    const Selection top = below_top_folders(listing, true);
    const auto inner = [&](const std::string& folder) { return Selection(listing, top.prefix + folder + "/"); };
    const auto splits = find_split_folders(top.folders(), [&](const std::string& folder) {
      const Selection part = inner(folder);
      return part.has_own_labels() || !part.folders().empty();
    });
    const auto index_split = [&](const std::string& folder, const LabelSearch& search) {
      if (folder.empty()) return Index();
      return index_selection(inner(folder), member_path(place.string(), top.prefix + folder), folder, search, reading,
                             survey);
    };
    std::vector<Index> indices(2);
    if (!splits || (of_all.is_binding() && top.folders().size() == 1)) {
      indices[0] = index_selection(top, place.string(), stem, of_all, reading, survey);
    } else {
      indices[0] = index_split(splits->train, of_train);
      indices[1] = index_split(splits->validation, of_validation);
    }
    return indices;
  };
  return reading.cache.get(place, inputs_of("all", archives, {&of_all, &of_train, &of_validation}, reading), build);
}

}  // namespace keel::data
