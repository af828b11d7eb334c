#include "data/sources/labels/find_label_files.h"

#include <set>
#include <utility>

#include "core/result_tables.h"
#include "core/text.h"
#include "data/sources/archives/archives.h"
#include "data/sources/labels/cell_lists.h"
#include "data/sources/labels/metadata.h"

namespace keel::data {
namespace {

constexpr std::int64_t kMaxLabelFileBytes = std::int64_t{2} << 30;

bool is_named_like_labels(std::string_view name) { return role_of(name) != Role::kNone || names_labels(name); }

bool may_be_label_file(std::string_view name) {
  if (lowercase(name) == "metadata.jsonl") return true;
  return has_label_file_extension(name) && lowercase(name) != "classes.txt" && !names_predictions(name);
}

/// Where a folder has a text file for each image, only those count that are named like a label file.
std::vector<FileRef> text_files_in(const FileSubset& all) {
  constexpr std::size_t kMostInFolder = 64;
  std::map<std::string_view, std::vector<FileRef>> by_folder;
  for (const FileRef entry : all.others) {
    const std::string_view name = all.name(entry);
    if (all.list->skips_later_formats && is_later_format(name)) continue;
    if (may_be_label_file(base_name(name))) by_folder[folder_part(name)].push_back(entry);
  }
  std::vector<FileRef> files;
  for (const auto& [folder, entries] : by_folder) {
    for (const FileRef entry : entries) {
      const std::string_view name = base_name(all.name(entry));
      const bool stands_out =
          extension_of(name) != ".txt" || is_split_name(without_extension(name)) || names_labels(name);
      if (entries.size() <= kMostInFolder || stands_out) files.push_back(entry);
    }
  }
  return files;
}

/// A small split may not show what parts its labels, so the largest file with the same columns speaks for it.
std::optional<std::string> separator_for(const LabelFile& file, const std::vector<LabelFile>& all,
                                         const LayoutOptions& options) {
  const LabelFile* largest = &file;
  for (const LabelFile& other : all) {
    const bool is_alike = other.has_labels && other.columns == file.columns &&
                          (!file.columns.empty() || (other.role != Role::kNone && file.role != Role::kNone));
    if (is_alike && other.rows.size() > largest->rows.size()) largest = &other;
  }
  if (options.data.label_separator || largest == &file) return options.data.label_separator;
  return evident_separator(*largest, declared_classes(options));
}

/// Cleans the labels, and adds the file to `files`: once for each split if its rows name several.
void add_by_split(LabelFile file, const std::optional<std::string>& separator, const LayoutOptions& options,
                  std::vector<LabelFile>& files) {
  clean_labels(file, declared_classes(options), {separator, options.data.empty_cells});
  const std::int64_t rows_in_all = std::ssize(file.rows);
  std::map<Role, std::vector<LabelRow>> by_split;
  for (LabelRow& row : std::exchange(file.rows, {})) by_split[row.split].push_back(std::move(row));
  if (by_split.size() > 1 && by_split.contains(Role::kNone)) {
    const std::vector<LabelRow> others = std::move(by_split.extract(Role::kNone).mapped());
    if (!options.may_leave_out(std::ssize(others), rows_in_all)) {
      file.refuse(others.front().number, "this is the first of " + count_of(std::ssize(others), "row") + " in no split",
                  "Give them train, val or test, or leave them out with data.max_unlabelled=1.");
    }
  }
  if (by_split.empty()) by_split[Role::kNone] = {};
  for (auto& [split, rows] : by_split) {
    LabelFile& part = files.emplace_back(file);
    part.rows = std::move(rows);
    if (by_split.size() > 1) part.role = split;
  }
}

std::vector<LabelFile> cleaned_by_split(std::vector<LabelFile> found, const LayoutOptions& options) {
  std::vector<std::optional<std::string>> separators;
  separators.reserve(found.size());
  for (const LabelFile& file : found) separators.push_back(separator_for(file, found, options));
  std::vector<LabelFile> files;
  for (std::size_t i = 0; i < found.size(); ++i) add_by_split(std::move(found[i]), separators[i], options, files);
  return files;
}

/// The table of the test images often has all the columns of the training images but that of the classes.
void mark_unlabelled_test_tables(std::vector<LabelFile>& files) {
  const auto train = std::ranges::find_if(
      files, [](const LabelFile& file) { return file.role == Role::kTrain && !file.label_column.empty(); });
  const auto is_number = [](const LabelRow& row) { return class_number(row.label).has_value(); };
  for (LabelFile& test : files) {
    if (test.role != Role::kTest || !test.has_labels || (!test.guesses_column && test.text.empty())) continue;
    // Names that are no classes are refused later, but any numbers would fit.
    test.has_labels = train != files.end() ? std::ranges::count(test.columns, train->label_column) > 0
                                           : !std::ranges::all_of(test.rows, is_number);
  }
}

}  // namespace

std::vector<std::string> label_files_beside(const fs::path& root) {
  const bool is_archive = !is_folder(root);
  const std::string own = lowercase(is_archive ? archive_stem(root.native()) : base_name(root.native()));
  const auto belongs = [&](const std::string& name) {
    const std::string stem = lowercase(without_extension(name));
    if (stem == own || (stem.starts_with(own + "_") && names_labels(name))) return true;
    if (role_of(own) != Role::kNone && role_of(name) != Role::kNone) return role_of(name) == role_of(own);
    return (is_archive || role_of(own) != Role::kNone) && is_named_like_labels(name);
  };
  std::set<std::string> files;
  std::error_code error;  // a folder that cannot be read is no fault of the data
  fs::path above = root.parent_path();
  for (fs::directory_iterator it(above, error); !error && it != fs::directory_iterator(); it.increment(error)) {
    const std::string name = it->path().filename().string();
    if (may_be_label_file(name) && !is_junk(name) && belongs(name)) files.insert(it->path().string());
  }
  // Kaggle keeps it above ILSVRC/Data/CLS-LOC/val.
  for (int level = 0; level < 4 && role_of(own) != Role::kTrain; ++level, above = above.parent_path()) {
    if (path_exists(above / "LOC_val_solution.csv")) files.insert((above / "LOC_val_solution.csv").string());
  }
  return {files.begin(), files.end()};
}

std::vector<LabelFile> read_label_files(const FileSubset& all, const std::vector<std::string>& beside,
                                        const ImageFinder& finder, const LayoutOptions& options,
                                        Dependencies& dependencies) {
  const DataSettings& data = options.data;
  std::vector<LabelFile> files;
  const auto keep = [&](LabelFile file, Role role) { files.emplace_back(std::move(file)).role = role; };
  const auto read_whole = [&](const std::string& path) {
    return read_label_file(path, read_file(path, kMaxLabelFileBytes), data.label_column);
  };
  // Only the start of a large file is read before it shows that it is about the images.
  const auto try_on_disk = [&](const std::string& path, std::string_view listed_as) {
    constexpr std::int64_t kStart = 64 << 10;
    std::error_code ignored;
    if ((data.labels && fs::equivalent(*data.labels, path, ignored)) || !fs::is_regular_file(path, ignored)) return;
    dependencies.add(path);
    if (is_result_table(path)) return;
    const std::string start = File::open_to_read(path).read_start(kStart);
    LabelFile file = read_label_file(path, start, data.label_column);
    const bool names_image = finder.share_found(file) > 0;
    if (names_image && std::ssize(start) == kStart) file = read_whole(path);
    file.listed_as = listed_as;
    if (names_image || is_named_like_labels(base_name(path))) keep(std::move(file), role_of(base_name(path)));
  };

  if (data.labels) {
    dependencies.add(data.labels->string());
    keep(read_whole(data.labels->string()), Role::kNone);
  }
  for (const std::string& path : beside) try_on_disk(path, "");
  for (const FileRef entry : text_files_in(all)) {
    const std::string path = all.list->path(*entry);
    if (entry->location.is_on_disk()) {
      try_on_disk(path, all.name(entry));
      continue;
    }
    const File archive = File::open_to_read(all.list->archives.files[entry->location.archive]);
    LabelFile file =
        read_label_file(path, read_member(archive, entry->location, path, kMaxLabelFileBytes), data.label_column);
    file.listed_as = all.name(entry);
    const std::string_view name = base_name(all.name(entry));
    if (finder.share_found(file) > 0 || is_named_like_labels(name)) keep(std::move(file), role_of(name));
  }
  if (!options.skips_later_formats) join_metadata_files(files, all.list->root);
  if (!options.takes_every_folder && !files.empty()) {
    dependencies.add(options.class_names_file.string());
    files = cleaned_by_split(std::move(files), options);
  }
  mark_unlabelled_test_tables(files);
  return files;
}

std::vector<std::string> declared_classes(const LayoutOptions& options) {
  constexpr std::int64_t kMostBytes = 64 << 20;
  if (!options.class_names.empty() || !path_exists(options.class_names_file)) return options.class_names;
  const std::string text = decode_text(read_file(options.class_names_file, kMostBytes));
  if (const auto error = encoding_error(text, options.class_names_file.string())) throw InputError(*error);
  std::vector<std::string> names;
  for (const std::string& line : split(text, '\n')) {
    if (!trim(line).empty()) names.push_back(printable(trim(line)));
  }
  return names;
}

}  // namespace keel::data
