#include "data/sources/archive_parts.h"

#include <spdlog/fmt/fmt.h>

#include <algorithm>
#include <map>
#include <set>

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
Selection below_top_folders(Selection selection, bool stops_at_split) {
  constexpr int kMostLevels = 32;
  const Listing& listing = *selection.listing;
  for (int level = 0; level < kMostLevels; ++level) {
    const std::vector<std::string> folders = selection.folders();
    if (folders.size() != 1 || (stops_at_split && is_split_name(folders.front()))) break;
    Selection inner(listing, selection.prefix + folders.front() + "/");
    if (inner.images.size() < selection.images.size() || inner.folders().empty()) break;
    selection = std::move(inner);
  }
  return selection;
}

/// The one folder, at any depth, that has a folder for training and another for validation.
std::optional<std::string> only_folder_with_splits(const Selection& selection) {
  std::map<std::string_view, std::set<bool>> trains;
  for (const Listing::Entry* entry : selection.images) {
    const std::string_view name = selection.name(entry);
    for (std::size_t at = 0, end = 0; (end = name.find('/', at)) != std::string_view::npos; at = end + 1) {
      const std::string_view folder = name.substr(at, end - at);
      if (at > 0 && is_split_name(folder)) trains[name.substr(0, at)].insert(role_of(folder) == Role::kTrain);
    }
  }
  std::erase_if(trains, [](const auto& row) { return row.second.size() < 2; });
  if (trains.size() != 1) return std::nullopt;
  return selection.prefix + std::string(trains.begin()->first);
}

/// The images and folders of `all` that lie beside the way to the folder `inner`, or in that and in none of its splits
/// if it `has_splits`.
std::vector<std::string> strays_of(const Selection& all, std::string_view inner, bool has_splits) {
  std::set<std::string_view> strays;
  for (const Listing::Entry* entry : all.images) {
    const std::string_view path = all.listing->name(*entry);
    const std::size_t shared = std::ranges::mismatch(path, inner).in1 - path.begin();
    const std::size_t end = path.find('/', shared);
    if (shared == inner.size() && (!has_splits || is_split_name(path.substr(shared, end - shared)))) continue;
    strays.insert(path.substr(0, end));
  }
  return {strays.begin(), strays.end()};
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
  if (names.empty()) return std::nullopt;
  if (names.size() > 1) {
    throw InputError(fmt::format("{} has several label files: {}.", listing.archives.front(), list_some(names)),
                     "Remove all but one from the archive, or put a copy of the right one beside it.");
  }
  const Listing::Entry& entry = *std::ranges::find(listing.entries, names.front(),
                                                   [&](const Listing::Entry& each) { return listing.name(each); });
  const File archive = File::open_to_read(listing.archives[entry.member.archive]);
  return LabelFile{listing.path(entry), read_member(archive, entry.member, listing.path(entry), kMaxLabelFileBytes)};
}

/// Labels the splits in one listing, the training images first.
class ArchiveIndexer {
 public:
  ArchiveIndexer(const Reading& reading, Survey& survey) : reading_(reading), survey_(survey) {}

  Index index(const Selection& selection, const std::string& place, std::string_view stem, const LabelSearch& search) {
    if (selection.images.empty()) {
      throw InputError(place + " holds no images.", fmt::format("Give an archive of {} files.", kImageFormats));
    }
    if (reading_.ignores_labels) return leave_unlabelled(selection);
    const auto by_file = [&](LabelFile file) {
      file.split = role_of(stem);
      const auto [first, is_first] = takers_.emplace(file.path, place);
      if (!is_first && !search.is_binding()) file.shared_with = first->second;
      return label_by_file(selection, file, place);
    };
    if (search.is_binding()) return by_file(search.file(survey_));
    if (selection.has_own_labels()) return label_by_samples(selection);
    const std::vector<std::string> folders = selection.folders();
    if (folders.size() > 1) return label_by_folders(selection);
    if (!search.files().empty()) return by_file(search.file(survey_));

    const Selection inner(*selection.listing, selection.prefix + (folders.empty() ? "" : folders.front() + "/"));
    if (std::optional<LabelFile> file = label_file_within(inner, stem)) return by_file(*std::move(file));
    const std::size_t loose = selection.images.size() - inner.images.size();
    if (loose > 0 && loose < inner.images.size() && !inner.folders().empty()) {
      Index found = label_by_folders(below_top_folders(inner, false));
      found.warnings.push_back(fmt::format("ignoring {} in {}: outside the class folders",
                                           list_some(strays_of(selection, inner.prefix, false)), place));
      return found;
    }
    const bool has_class =
        !folders.empty() && folders.front() != stem && folders.front() != "images" && !is_split_name(folders.front());
    return has_class ? label_by_folders(selection) : by_file(search.file(survey_));
  }

 private:
  const Reading& reading_;
  Survey& survey_;
  /// By label file, the first split that took it.
  std::map<std::string, std::string> takers_;
};

std::optional<SplitFolders> split_folders_in(const Selection& top) {
  const std::vector<std::string> folders = top.folders();
  return find_split_folders(folders, [&](const std::string& folder) {
    const Selection part(*top.listing, top.prefix + folder + "/");
    return part.has_own_labels() || !part.folders().empty() || std::ranges::count_if(folders, is_split_name) > 1;
  });
}

/// The folder that holds the splits, whatever stray images lie outside it. Without splits, that of all images.
Selection top_of_data_set(const Selection& all) {
  Selection top = below_top_folders(all, true);
  if (split_folders_in(top)) return top;
  if (const std::vector<std::string> folders = top.folders(); folders.size() == 1) {
    Selection inner = below_top_folders(Selection(*all.listing, top.prefix + folders.front() + "/"), true);
    if (2 * inner.images.size() > all.images.size() && split_folders_in(inner)) return inner;
  }
  if (const std::optional<std::string> folder = only_folder_with_splits(top)) return {*all.listing, *folder};
  return top;
}

std::vector<std::string> inputs_of(std::string_view kind, std::vector<std::string> archives,
                                   std::initializer_list<const LabelSearch*> searches, const Reading& reading) {
  archives.push_back(fmt::format("{} {}", kind, reading.ignores_labels));
  for (const LabelSearch* search : searches) {
    const std::vector<std::string> inputs = search->inputs();
    archives.insert(archives.end(), inputs.begin(), inputs.end());
  }
  return archives;
}

}  // namespace

Index index_archives(const fs::path& place, const std::vector<std::string>& archives, const Reading& reading) {
  const std::string stem = stem_of_place(place);
  const LabelSearch search(place, stem, files_inside(place), reading);
  const auto build = [&](Survey& survey) {
    const Listing listing = list_archives(archives, survey);
    const Selection top = below_top_folders(Selection(listing, ""), false);
    return ArchiveIndexer(reading, survey).index(top, place.string(), stem, search);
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
  const LabelSearch of_test(place, "test", {}, reading);
  const auto build = [&](Survey& survey) {
    const Listing listing = list_archives(archives, survey);
    const Selection all(listing, "");
    const Selection top = top_of_data_set(all);
    const std::optional<SplitFolders> splits = split_folders_in(top);
    ArchiveIndexer indexer(reading, survey);
    std::vector<Index> indices(2);
    if (!splits || (of_all.is_binding() && top.folders().size() == 1)) {
      indices[0] = indexer.index(top, place.string(), stem, of_all);
      return indices;
    }
    const auto index_split = [&](const std::string& folder, const LabelSearch& search) {
      if (folder.empty()) return Index();
      return indexer.index(Selection(listing, top.prefix + folder + "/"),
                           member_path(place.string(), top.prefix + folder), folder, search);
    };
    const Role second = role_of(splits->validation);
    indices[0] = index_split(splits->train, second == Role::kNone && reading.labels ? of_all : of_train);
    indices[1] = index_split(splits->validation, second == Role::kTest ? of_test : of_validation);
    if (const std::vector<std::string> strays = strays_of(all, top.prefix, true); !strays.empty()) {
      indices[splits->train.empty() ? 1 : 0].warnings.push_back(fmt::format(
          "ignoring {} in {}{}", list_some(strays), place.string(),
          second == Role::kValidation ? ": in no split" : "; a folder of validation images must be named val"));
    }
    return indices;
  };
  return reading.cache.get(place, inputs_of("all", archives, {&of_all, &of_train, &of_validation, &of_test}, reading),
                           build);
}

}  // namespace keel::data
