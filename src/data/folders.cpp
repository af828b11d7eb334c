#include "data/folders.h"

#include <algorithm>
#include <utility>

#include "core/log.h"
#include "core/random.h"
#include "core/text.h"
#include "data/sources/archive_parts.h"
#include "data/sources/archive_sets.h"
#include "data/sources/indexed_source.h"
#include "data/sources/labelling.h"
#include "data/sources/names.h"
#include "data/sources/walk.h"

namespace keel::data {
namespace {

[[noreturn]] void refuse_empty(const fs::path& folder) {
  throw InputError(folder.string() + " holds no images.",
                   fmt::format("Give each class a folder of {} files, as in {}.", kImageFormats,
                               (folder / "cat" / "1.jpg").string()));
}

/// Stored runs resume by this order and this fingerprint.
Index index_class_folders(const fs::path& folder, Survey& survey) {
  survey.watch(folder.string());
  const Contents contents(folder);
  Index index{.prefix = (folder / "").string()};
  for (const std::string& name : contents.files) {
    if (is_dead_link(folder / name)) {
      survey.watch(index.dead_links.emplace_back(index.prefix + name));  // a class that may come back
    } else {
      index.skip(index.prefix + name);
    }
  }
  for (const std::string& name : contents.folders) {
    index.class_names.push_back(printable(name));
    index.fingerprint = hash_text(index.fingerprint, name);
  }
  Walk walk(folder, &survey);
  MergedSplits splits;
  for (std::int32_t label = 0; label < std::ssize(contents.folders); ++label) {
    walk.enter(folder / contents.folders[label], [&](const std::string& path, Walk::Kind kind) {
      if (kind == Walk::Kind::kDeadLink) index.dead_links.push_back(path);
      if (kind == Walk::Kind::kOther) index.skip(path);
      if (kind != Walk::Kind::kImage) return true;
      const std::string_view name = std::string_view(path).substr(index.prefix.size());
      splits.see(name);
      index.add(name, label);
      index.fingerprint = hash_text(index.fingerprint, name);
      return true;
    });
  }
  index.warn_of_skipped("not an image by its name, outside the class folders, or a loop");
  splits.warn(index);
  return index;
}

Listing list_images(const fs::path& folder, Survey& survey) {
  Listing listing{.folder = (folder / "").string()};
  Walk(folder, &survey).enter(folder, [&](const std::string& path, Walk::Kind kind) {
    const std::string_view name = std::string_view(path).substr(listing.folder.size());
    if (kind == Walk::Kind::kImage) listing.add(name);
    if (kind == Walk::Kind::kDeadLink) listing.add(name, {.storage = Member::Storage::kNoFile});
    return true;
  });
  return listing;
}

/// What a folder holds, from a first look.
class ImageFolder {
 public:
  ImageFolder(const fs::path& path, const Reading& reading)
      : path_(path),
        reading_(reading),
        contents_(path),
        has_deep_images_(any_holds_images(path, contents_.folders)),
        search_(path, path.filename().string(), contents_.files, reading) {}

  [[nodiscard]] bool has_class_folders() const {
    const bool only_wraps = contents_.folders == std::vector<std::string>{"images"} && !search_.files().empty();
    return has_deep_images_ && !only_wraps && !search_.is_binding() && !reading_.ignores_labels;
  }
  [[nodiscard]] bool has_only_empty_folders() const {
    return !has_deep_images_ && !contents_.has_images() && std::ranges::none_of(contents_.files, has_archive_extension);
  }
  [[nodiscard]] const std::vector<std::string>& folders() const { return contents_.folders; }

  [[nodiscard]] Index index() const {
    if (has_class_folders()) {
      return cached({"classes"}, [&](Survey& survey) { return index_class_folders(path_, survey); });
    }
    if (!has_deep_images_ && !contents_.has_images()) {
      const std::vector<std::string> archives = usable_archives(path_, contents_.files);
      if (archives.empty()) refuse_empty(path_);
      return index_archives(path_, archives, reading_);
    }
    if (reading_.ignores_labels) {
      return cached({"unlabelled"}, [&](Survey& survey) {
        const Listing listing = list_images(path_, survey);
        return leave_unlabelled(Selection(listing, ""));
      });
    }
    return cached(search_.inputs(), [&](Survey& survey) {
      const LabelFile labels = search_.file(survey);
      const Listing listing = list_images(path_, survey);
      return label_by_file(Selection(listing, ""), labels, path_.string());
    });
  }

 private:
  [[nodiscard]] Index cached(const std::vector<std::string>& inputs, const std::function<Index(Survey&)>& build) const {
    Index index = reading_.cache.get_one(path_, inputs, build);
    if (index.size() == 0) refuse_empty(path_);
    return index;
  }

  const fs::path& path_;
  const Reading& reading_;
  Contents contents_;
  bool has_deep_images_;
  LabelSearch search_;
};

}  // namespace

Split open_folder(const fs::path& folder, const Reading& reading) {
  return reading.open(ImageFolder(folder, reading).index());
}

Split classes_in_folder(const fs::path& folder, const Reading& reading) {
  const ImageFolder look(folder, reading);
  if (!look.has_class_folders() && !look.has_only_empty_folders()) return reading.open(look.index());
  Split split{.class_names = look.folders()};
  std::ranges::transform(split.class_names, split.class_names.begin(), printable);
  return split;
}

std::vector<std::string> find_images(const std::vector<std::string>& files_and_folders) {
  std::vector<std::string> files;
  for (const std::string& path : files_and_folders) {
    if (!is_folder(path)) {
      files.push_back(File::open_to_read(path).path().string());
      continue;
    }
    const std::size_t before = files.size();
    Index passed_over;
    Walk(path, nullptr).enter(path, [&](const std::string& file, Walk::Kind kind) {
      if (kind == Walk::Kind::kImage) {
        files.push_back(file);
      } else {
        passed_over.skip(file);
      }
      return true;
    });
    if (files.size() == before) {
      throw InputError(path + " holds no images.", fmt::format("Give a folder of {} files.", kImageFormats));
    }
    passed_over.warn_of_skipped("not an image by its name, a dead link or a loop");
    for (const std::string& warning : passed_over.warnings) log::warn("{}", warning);
  }
  return files;
}

std::shared_ptr<const Source> open_files(const std::vector<std::string>& files, Exif exif) {
  Index index;
  for (const std::string& file : files) index.add(file, 0);
  return open_index(std::move(index), exif).images;
}

}  // namespace keel::data
