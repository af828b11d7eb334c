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
  return {.prefix = listing.folder + selection.prefix, .archives = listing.archives};
}

void add_member(Index& index, ListedFile entry) {
  if (!index.archives.empty()) index.members.push_back(entry->member);
}

/// The order of a walk through sorted folders. Of members with one name the last is kept, as when they are unpacked.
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
  [[nodiscard]] std::vector<std::size_t> find(std::string_view row) const {
    const bool has_extension = has_image_extension(row);
    const std::string extension = has_extension ? extension_of(row) : "";
    const std::string_view stem = has_extension ? without_extension(row) : row;
    std::vector<std::size_t> found = matches(stem, extension, true);
    if (found.empty()) found = matches("/" + std::string(stem), extension, false);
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
    (has_image_extension(path) && entry.member.storage != Member::Storage::kNoFile ? images : others).push_back(&entry);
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

Index label_by_folders(Selection selection) {
  sort_as_folders(selection);
  Index index = start_index(selection);
  const std::vector<std::string> classes = selection.folders();
  for (const std::string& name : classes) {
    index.class_names.push_back(printable(name));
    index.fingerprint = hash_text(index.fingerprint, name);
  }
  for (const ListedFile entry : selection.images) {
    const std::string_view name = selection.name(entry);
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
  index.warn_of_skipped("not an image by its name, outside the class folders, or a dead link");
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
  file.read([&](const LabelRow& row) {
    const auto refuse = [&](const std::string& cause, const std::string& fix) {
      throw InputError(fmt::format("{}: {}.", file.place(row), cause), fix);
    };
    const std::vector<std::size_t> found = finder.find(tidy_path(row.path));
    if (found.empty()) {
      refuse(fmt::format("{} has no image {}", place, excerpt(row.path)),
             "Restore the image, remove the line, or give the right label file with data.labels=FILE.");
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
