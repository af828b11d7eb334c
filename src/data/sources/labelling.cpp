#include "data/sources/labelling.h"

#include <spdlog/fmt/fmt.h>

#include <algorithm>
#include <set>
#include <utility>

#include "core/files.h"
#include "core/random.h"
#include "core/text.h"
#include "data/sources/class_table.h"
#include "data/sources/names.h"

namespace keel::data {
namespace {

using ListedFile = const Listing::Entry*;

Index start_index(const Selection& selection) {
  const Listing& listing = *selection.listing;
  Index index{.prefix = listing.folder + selection.prefix, .archives = listing.archives};
  for (const ListedFile entry : selection.dead_links) index.dead_links.push_back(listing.path(*entry));
  return index;
}

void add_member(Index& index, ListedFile entry) {
  if (!index.archives.empty()) index.members.push_back(entry->member);
}

/// The order of a walk through sorted folders. Of an archive's members with one name the last is kept, as when they are
/// unpacked. In two archives they may be copies or two images, and are refused.
void sort_as_folders(Selection& selection) {
  const auto name = [&](ListedFile entry) { return selection.name(entry); };
  const auto rank = [](char c) { return c == '/' ? 0 : static_cast<unsigned char>(c); };
  const auto comes_before = [&](std::string_view a, std::string_view b) {
    const auto [left, right] = std::ranges::mismatch(a, b);
    return right != b.end() && (left == a.end() || rank(*left) < rank(*right));
  };
  std::vector<ListedFile>& images = selection.images;
  std::ranges::reverse(images);
  std::stable_sort(images.begin(), images.end(),
                   [&](ListedFile a, ListedFile b) { return comes_before(name(a), name(b)); });
  const auto same_name = [&](ListedFile a, ListedFile b) { return name(a) == name(b); };
  const auto clash = std::ranges::adjacent_find(
      images, [&](ListedFile a, ListedFile b) { return a->member.archive != b->member.archive && same_name(a, b); });
  if (clash != images.end()) {
    throw InputError(fmt::format("{} and {} have the same name, so one may be a copy of the other.",
                                 selection.listing->path(**std::next(clash)), selection.listing->path(**clash)),
                     "Move one of the archives away, or unpack both and give the images names of their own.");
  }
  images.erase(std::unique(images.begin(), images.end(), same_name), images.end());
}

/// Finds images by the ends of their paths.
class ImageFinder {
 public:
  explicit ImageFinder(const Selection& selection) {
    keys_.reserve(selection.images.size());
    for (std::size_t image = 0; image < selection.images.size(); ++image) {
      const std::string_view name = selection.name(selection.images[image]);
      keys_.push_back({name, without_extension(name).size(), image});
    }
    std::ranges::sort(keys_, backwards, &Key::stem);
  }

  /// The places in the selection of up to two images that a row may mean.
  [[nodiscard]] std::vector<std::size_t> find(std::string_view row, bool drops_folders) const {
    const bool has_extension = has_image_extension(row);
    const std::string extension = has_extension ? extension_of(row) : "";
    const std::string_view stem = has_extension ? without_extension(row) : row;
    std::vector<std::size_t> found = matches(stem, extension, true);
    if (found.empty()) found = matches("/" + std::string(stem), extension, false);
    if (!drops_folders) return found;
    // Only a whole name counts from here on, or cat/1.jpg would be taken for dog/1.jpg.
    for (std::size_t at = stem.find('/'); found.empty() && at != std::string_view::npos; at = stem.find('/', at + 1)) {
      found = matches(stem.substr(at + 1), extension, true);
    }
    return found;
  }

 private:
  struct Key {
    [[nodiscard]] std::string_view stem() const { return name.substr(0, stem_bytes); }

    std::string_view name;
    std::size_t stem_bytes;
    std::size_t image;
  };

  static bool backwards(std::string_view a, std::string_view b) {
    return std::lexicographical_compare(a.rbegin(), a.rend(), b.rbegin(), b.rend());
  }

  [[nodiscard]] std::vector<std::size_t> matches(std::string_view end, const std::string& extension, bool whole) const {
    std::vector<std::size_t> found;
    for (auto key = std::ranges::lower_bound(keys_, end, backwards, &Key::stem);
         key != keys_.end() && found.size() < 2 && (whole ? key->stem() == end : key->stem().ends_with(end)); ++key) {
      if (extension.empty() || extension_of(key->name) == extension) found.push_back(key->image);
    }
    return found;
  }

  std::vector<Key> keys_;
};

}  // namespace

Selection::Selection(const Listing& all, std::string folder) : listing(&all), prefix(std::move(folder)) {
  for (const Listing::Entry& entry : all.entries) {
    const std::string_view path = all.name(entry);
    if (!path.starts_with(prefix)) continue;
    if (entry.member.storage == Member::Storage::kNoFile) {
      dead_links.push_back(&entry);
    } else {
      (has_image_extension(path) ? images : others).push_back(&entry);
    }
  }
}

std::vector<std::string> Selection::folders() const {
  std::set<std::string_view> found;
  for (const ListedFile entry : images) {
    const std::size_t slash = name(entry).find('/');
    if (slash != std::string_view::npos) found.insert(name(entry).substr(0, slash));
  }
  return {found.begin(), found.end()};
}

bool Selection::has_own_labels() const {
  return std::ranges::any_of(images, [](ListedFile entry) { return entry->label >= 0; });
}

void MergedSplits::see(std::string_view image) {
  std::size_t start = 0;
  for (int level = 0; level < 2; ++level) {
    const std::size_t end = image.find('/', start);
    if (end == std::string_view::npos) return;
    const std::string_view folder = image.substr(start, end - start);
    if (is_split_name(folder.substr(0, folder.find_last_not_of("0123456789") + 1)) || folder == "dev" ||
        folder == "eval") {
      std::string& first = role_of(folder) == Role::kTrain ? train_ : validation_;
      if (first.empty()) first = image.substr(0, end);
    }
    start = end + 1;
  }
}

void MergedSplits::warn(Index& index) const {
  if (train_.empty() || validation_.empty()) return;
  index.warnings.push_back(fmt::format(
      "{0}{1} and {0}{2} are read as class folders or parts of them, not as splits; splits must be "
      "train/CLASS and val/CLASS, directly in data.root",
      index.archives.empty() ? index.prefix : member_path(index.archives.front(), index.prefix), train_, validation_));
}

Index label_by_folders(Selection selection) {
  sort_as_folders(selection);
  Index index = start_index(selection);
  const std::vector<std::string> classes = selection.folders();
  for (const std::string& name : classes) {
    index.class_names.push_back(printable(name));
    index.fingerprint = hash_text(index.fingerprint, name);
  }
  MergedSplits splits;
  for (const ListedFile entry : selection.images) {
    const std::string_view name = selection.name(entry);
    splits.see(name);
    const std::size_t slash = name.find('/');
    if (slash == std::string_view::npos) {
      index.skip(selection.listing->path(*entry));
      continue;
    }
    const auto label = std::lower_bound(classes.begin(), classes.end(), name.substr(0, slash)) - classes.begin();
    index.add(name, static_cast<std::int32_t>(label));
    add_member(index, entry);
    index.fingerprint = hash_text(index.fingerprint, name);
  }
  for (const ListedFile entry : selection.others) index.skip(selection.listing->path(*entry));
  index.warn_of_skipped("not an image by its name, or outside the class folders");
  splits.warn(index);
  return index;
}

Index label_by_samples(const Selection& selection) {
  Index index = start_index(selection);
  ClassTable classes;
  for (const ListedFile entry : selection.images) {
    if (entry->label < 0) {
      index.skip(selection.listing->path(*entry));
      continue;
    }
    classes.add(index, selection.name(entry), std::to_string(entry->label));
    add_member(index, entry);
    index.fingerprint = make_key(index.fingerprint, entry->member.bytes);  // the keys of shards say little
  }
  classes.finish(index);
  index.warn_of_skipped("an image without a class in a .cls member");
  return index;
}

Index label_by_file(const Selection& selection, const LabelFile& file, const std::string& place) {
  Selection sorted = selection;
  sort_as_folders(sorted);
  const ImageFinder finder(sorted);
  Index index = start_index(sorted);
  ClassTable classes;
  struct Sighting {
    std::int64_t row = 0;
    std::uint64_t label = 0;
  };
  std::vector<Sighting> seen(sorted.images.size());
  std::int64_t repeats = 0;
  std::int64_t of_other_splits = 0;
  file.read([&](const LabelRow& row) {
    const auto refuse = [&](const std::string& cause, const std::string& fix) {
      throw InputError(fmt::format("{}: {}.", file.place(row), cause), fix);
    };
    const std::string path = tidy_path(row.path);
    const Role split = role_of_folders(path);
    if (split == Role::kNone && !file.shared_with.empty()) {
      refuse(fmt::format("{} may be in {} or in {}, since both take this file", excerpt(row.path), file.shared_with,
                         place),
             "Begin each path with its split's folder, as in train/1.jpg. If the file labels one split only, name it "
             "after that, as in train.csv, and if the other has no labels, give data.root the labelled one alone.");
    }
    const bool is_elsewhere = split != Role::kNone && file.split != Role::kNone && split != file.split;
    const std::vector<std::size_t> found = finder.find(path, !is_elsewhere);  // train/ may be a class
    if (found.empty() && is_elsewhere) {
      ++of_other_splits;
      return;
    }
    if (found.empty()) {
      refuse(fmt::format("{} has no image {}", place, excerpt(row.path)),
             file.split == Role::kTrain
                 ? "Restore the image or remove the line. If it is of another split, write it as in val/1.jpg."
                 : "Restore the image, remove the line, or give the right label file with data.labels=FILE.");
    }
    const ListedFile entry = sorted.images[found.front()];
    if (found.size() > 1) {
      refuse(fmt::format("{} may be {} or {}", excerpt(row.path), sorted.name(entry),
                         sorted.name(sorted.images[found.back()])),
             "Give its folder and its extension too.");
    }
    Sighting& first = seen[found.front()];
    const std::uint64_t label = hash_text(0, row.label);
    if (first.row == 0) {
      first = {row.number, label};
      classes.add(index, sorted.name(entry), row.label);
      add_member(index, entry);
    } else if (first.label == label) {
      ++repeats;
    } else {
      refuse(fmt::format("{} has another class in {} {}", excerpt(row.path), row.unit, first.row),
             "Give each image one class.");
    }
  });
  if (index.size() == 0) {
    throw InputError(fmt::format("{} labels no image of {}: its paths lie in other splits.", file.path, place),
                     "Add lines for these images, or give them a label file that is named after their split.");
  }
  if (of_other_splits > 0 && role_of(base_name(file.path)) != Role::kNone) {
    index.warnings.push_back(fmt::format("ignoring {} of {}: not in {}, but in another split's folder",
                                         count_of(of_other_splits, "row"), file.path, place));
  }
  classes.finish(index);
  for (std::size_t image = 0; image < seen.size(); ++image) {
    if (seen[image].row == 0) index.skip(sorted.listing->path(*sorted.images[image]));
  }
  index.warn_of_skipped("an image that is not in " + file.path);
  if (repeats > 0) {
    index.warnings.push_back(
        fmt::format("{} has {}; each image counts once", file.path, count_of(repeats, "repeated row")));
  }
  return index;
}

Index leave_unlabelled(Selection selection) {
  if (selection.listing->archives.size() <= 1) sort_as_folders(selection);  // shards may use the same keys
  Index index = start_index(selection);
  for (const ListedFile entry : selection.images) {
    index.add(selection.name(entry), 0);
    add_member(index, entry);
    index.fingerprint = hash_text(index.fingerprint, selection.name(entry));
  }
  return index;
}

Index index_listed_files(const LabelFile& list, Survey& survey) {
  constexpr std::int64_t kTries = 16;
  survey.watch(list.path);
  Index index{.prefix = (fs::path(list.path).parent_path() / "").string()};
  ClassTable classes;
  list.read([&](const LabelRow& row) {
    classes.add(index, row.path, row.label);
    survey.count(1);
  });
  classes.finish(index);
  for (std::int64_t i = 0; i < kTries; ++i) {
    if (path_exists(index.path(i * index.size() / kTries))) return index;
  }
  throw InputError(fmt::format("{} lists images that are not there, such as {}.", list.path, index.path(0)),
                   "Put the list in the folder from which its paths start.");
}

}  // namespace keel::data
