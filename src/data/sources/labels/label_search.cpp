#include "data/sources/labels/label_search.h"

#include <spdlog/fmt/fmt.h>

#include <algorithm>
#include <map>
#include <span>

#include "core/result_tables.h"
#include "core/text.h"
#include "data/sources/archives/archives.h"
#include "data/sources/labels/label_values.h"

namespace keel::data {
namespace {

constexpr std::size_t kRowsTried = 200;

std::span<const LabelRow> first_rows(const LabelFile& file) {
  return std::span(file.rows).first(std::min(file.rows.size(), kRowsTried));
}

std::int64_t rows_with_image(const LabelFile& file, const std::function<const ImageFinder&()>& finder) {
  return std::ranges::count_if(first_rows(file), [&](const LabelRow& row) { return !finder().find(row.path).empty(); });
}

bool is_named_like_labels(std::string_view name) { return role_of(name) != Role::kNone || names_labels(name); }

bool may_be_label_file(std::string_view name) {
  const std::string lower = lowercase(name);
  return has_label_file_extension(name) && lower != "classes.txt" && !names_predictions(name);
}

/// Among the many text files of a folder with one for each image, only those that are named like a label file.
std::vector<ListedFile> text_files_in(const Selection& all) {
  constexpr std::size_t kMostInFolder = 64;
  std::map<std::string_view, std::vector<ListedFile>> by_folder;
  for (const ListedFile entry : all.others) {
    const std::string_view name = all.name(entry);
    if (may_be_label_file(base_name(name))) by_folder[name.substr(0, name.rfind('/') + 1)].push_back(entry);
  }
  std::vector<ListedFile> files;
  for (const auto& [folder, entries] : by_folder) {
    for (const ListedFile entry : entries) {
      const std::string_view name = base_name(all.name(entry));
      const bool stands_out =
          extension_of(name) != ".txt" || is_split_name(without_extension(name)) || names_labels(name);
      if (entries.size() <= kMostInFolder || stands_out) files.push_back(entry);
    }
  }
  return files;
}

class LabelFileReader {
 public:
  LabelFileReader(const std::function<const ImageFinder&()>& finder, const LayoutOptions& reading, Survey& survey)
      : finder_(finder), reading_(reading), survey_(survey) {}

  void read_given(const std::string& path) {
    survey_.watch(path);
    keep(read(path, read_file(path, kMaxLabelFileBytes)), Role::kNone);
  }

  /// Only the start of a large file is read before it shows that it is about the images.
  void try_on_disk(const std::string& path, std::string_view listed_as = {}) {
    constexpr std::int64_t kStart = 64 << 10;
    std::error_code ignored;
    const bool is_given = reading_.data.labels && fs::equivalent(*reading_.data.labels, path, ignored);
    if (is_given || !fs::is_regular_file(path, ignored)) return;
    survey_.watch(path);
    if (is_result_table(path)) return;
    const std::string start = File::open_to_read(path).read_start(kStart);
    LabelFile file = read(path, start);
    const bool names_image = rows_with_image(file, finder_) > 0;
    if (names_image && std::ssize(start) == kStart) file = read(path, read_file(path, kMaxLabelFileBytes));
    file.listed_as = listed_as;
    if (names_image || is_named_like_labels(base_name(path))) keep(std::move(file), role_of(base_name(path)));
  }

  void try_in_archive(const Listing& listing, ListedFile entry) {
    const File archive = File::open_to_read(listing.archives.paths[entry->member.archive]);
    const std::string path = listing.path(*entry);
    LabelFile file = read(path, read_member(archive, entry->member, path, kMaxLabelFileBytes));
    file.listed_as = listing.name(*entry);
    const std::string_view name = base_name(listing.name(*entry));
    if (rows_with_image(file, finder_) > 0 || is_named_like_labels(name)) keep(std::move(file), role_of(name));
  }

  /// The table of the test images often has all the columns of the training images but that of the classes.
  std::vector<LabelFile> finish() && {
    for (LabelFile& test : files_) {
      if (test.role != Role::kTest || !test.has_labels || (!test.guesses_column && test.text.empty())) continue;
      const auto train = std::ranges::find_if(
          files_, [](const LabelFile& file) { return file.role == Role::kTrain && !file.label_column.empty(); });
      const auto is_number = [](const LabelRow& row) { return class_number(row.label).has_value(); };
      // Names that are no classes are refused later, but any numbers would fit.
      test.has_labels = train != files_.end()
                            ? std::ranges::find(test.columns, train->label_column) != test.columns.end()
                            : !std::ranges::all_of(test.rows, is_number);
    }
    return std::move(files_);
  }

 private:
  [[nodiscard]] LabelFile read(const std::string& path, std::string_view bytes) const {
    return LabelFile::read(path, bytes, reading_.data.label_column);
  }

  void keep(LabelFile file, Role role) {
    if (reading_.takes_every_folder) {
      files_.emplace_back(std::move(file)).role = role;
      return;
    }
    survey_.watch(reading_.class_names_file.string());
    settle_labels(file, reading_.declared_classes());
    const std::int64_t rows_in_all = std::ssize(file.rows);
    std::map<Role, std::vector<LabelRow>> by_split;
    for (LabelRow& row : std::exchange(file.rows, {})) by_split[row.split].push_back(std::move(row));
    if (by_split.size() > 1 && by_split.contains(Role::kNone)) {
      const std::vector<LabelRow> others = std::move(by_split.extract(Role::kNone).mapped());
      if (!reading_.may_leave_out(std::ssize(others), rows_in_all)) {
        file.refuse(others.front().number,
                    fmt::format("this is the first of {} in no split", count_of(std::ssize(others), "row")),
                    "Give them train, val or test, or leave them out with data.max_unlabelled=1.");
      }
    }
    if (by_split.empty()) by_split[Role::kNone] = {};
    for (auto& [split, rows] : by_split) {
      LabelFile& part = files_.emplace_back(file);
      part.rows = std::move(rows);
      part.role = by_split.size() > 1 ? split : role;
    }
  }

  const std::function<const ImageFinder&()>& finder_;
  const LayoutOptions& reading_;
  Survey& survey_;
  std::vector<LabelFile> files_;
};

}  // namespace

std::vector<std::string> label_files_beside(const fs::path& root) {
  const bool is_archive = !is_folder(root);
  const std::string own = lowercase((is_archive ? root.stem() : root.filename()).string());
  const auto belongs = [&](const std::string& name) {
    const std::string stem = lowercase(without_extension(name));
    if (stem == own || (stem.starts_with(own + "_") && names_labels(name))) return true;
    if (role_of(own) != Role::kNone && role_of(name) != Role::kNone) return role_of(name) == role_of(own);
    return (is_archive || role_of(own) != Role::kNone) && is_named_like_labels(name);
  };
  std::vector<std::string> files;
  std::error_code error;  // a folder that cannot be read is no fault of the data
  fs::path above = root.parent_path();
  for (fs::directory_iterator it(above, error); !error && it != fs::directory_iterator(); it.increment(error)) {
    const std::string name = it->path().filename().string();
    if (may_be_label_file(name) && !is_junk(name) && belongs(name)) files.push_back(it->path().string());
  }
  // Kaggle keeps it above ILSVRC/Data/CLS-LOC/val.
  for (int level = 0; level < 4 && role_of(own) != Role::kTrain; ++level, above = above.parent_path()) {
    if (path_exists(above / "LOC_val_solution.csv")) files.push_back((above / "LOC_val_solution.csv").string());
  }
  std::ranges::sort(files);
  files.erase(std::unique(files.begin(), files.end()), files.end());
  return files;
}

bool is_about_images(const LabelFile& file, const std::function<const ImageFinder&()>& finder) {
  return 2 * rows_with_image(file, finder) > std::ssize(first_rows(file));
}

std::vector<LabelFile> read_label_files(const Selection& all, const std::vector<std::string>& beside,
                                        const std::function<const ImageFinder&()>& finder, const LayoutOptions& reading,
                                        Survey& survey) {
  LabelFileReader reader(finder, reading, survey);
  if (reading.data.labels) reader.read_given(reading.data.labels->string());
  for (const std::string& path : beside) reader.try_on_disk(path);
  for (const ListedFile entry : text_files_in(all)) {
    if (entry->member.archive == Member::kOnDisk) {
      reader.try_on_disk(all.listing->path(*entry), all.name(entry));
    } else {
      reader.try_in_archive(*all.listing, entry);
    }
  }
  return std::move(reader).finish();
}

}  // namespace keel::data
