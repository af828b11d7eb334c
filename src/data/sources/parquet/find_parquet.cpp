#include <spdlog/fmt/fmt.h>

#include <deque>

#include "core/log.h"
#include "core/text.h"
#include "data/sources/labels/cell_lists.h"
#include "data/sources/labels/find_label_files.h"
#include "data/sources/parquet/columns.h"
#include "data/sources/parquet/parquet_data.h"
#include "data/sources/parquet/parquet_splits.h"

namespace keel::data {
namespace {

/// The Parquet files in a folder and a few levels below. It gives up once it has seen many images, so that the start of
/// a run on image folders does not list them all. Then only the files at the top and in data/ count.
struct ParquetSearch {
  static constexpr std::int64_t kManyImages = 100;
  static constexpr std::int64_t kDeepest = 3;

  explicit ParquetSearch(const fs::path& root) {
    std::error_code ignored;
    for (std::deque<std::string> folders{""}; !folders.empty(); folders.pop_front()) {
      const std::string folder = folders.front();
      const bool always_counts = is_one_of(folder, {"", "data/"});
      for (fs::directory_iterator it(root / folder, ignored); it != fs::directory_iterator(); it.increment(ignored)) {
        const std::string name = folder + std::string(base_name(it->path().native()));
        if (images > kManyImages && (!always_counts || images > kManyImages * kManyImages)) break;
        if (is_junk(name)) continue;
        if (has_image_extension(name)) {
          ++images;
        } else if (it->is_directory(ignored)) {  // Spark writes a folder called NAME.parquet
          if (std::ranges::count(folder, '/') < kDeepest) folders.push_back(name + "/");
        } else if (has_parquet_extension(name)) {
          files.push_back(name);
        } else if (has_archive_extension(name)) {
          ++archives;
        }
      }
      if (images > kManyImages) {
        std::erase_if(folders, [&](const auto& left) { return left != folder && left != "data/"; });
      }
    }
    if (images > kManyImages) {
      std::erase_if(files, [&](const std::string& file) {
        return images > kManyImages * kManyImages || !is_one_of(folder_part(file), {"", "data/"});
      });
    }
    std::ranges::sort(files);
  }

  [[nodiscard]] bool has_other_data() const { return images > kManyImages || archives > 0; }

  std::vector<std::string> files;
  std::int64_t images = 0, archives = 0;
};

/// Whether the folder's images are in its Parquet files, which may also be mere tables about other files.
bool has_images_in_parquet(const fs::path& root, const ParquetSearch& found, const DataSettings& data) {
  if (found.files.empty()) return false;
  if (data.image_column || (found.images <= 1 && found.archives == 0)) return true;
  if (data.layout != "auto" || data.labels) return false;
  std::unique_ptr<const ParquetFile> file;
  std::string column;
  try {
    file = ParquetFile::open((root / found.files.front()).string());
    column = choose_image_column(*file, data, /*takes_paths=*/false);
  } catch (const NoImageColumn&) {
    return false;
  } catch (const InputError&) {
    return file != nullptr || !found.has_other_data();
  }
  const std::optional<int> bytes = ImageColumns::find(*file, column).value_or(ImageColumns()).bytes;
  if (found.images <= ParquetSearch::kManyImages || !bytes || first_values(*file, *bytes, 1).empty()) return true;
  throw InputError(fmt::format("{} has many image files, and also has images in {}.", root.string(), found.files[0]),
                   fmt::format("Choose the Parquet files with data.image_column={}, or the others with "
                               "data.layout=folders or label_files.",
                               shell_word(column)));
}

void refuse_unused_keys(const fs::path& root, const DataSettings& data) {
  const bool is_file = !is_folder(root);
  for (const auto& [key, is_set] : {std::pair{"data.labels", data.labels.has_value()},
                                    {"data.layout", data.layout != "auto"},
                                    {"data.class_level", data.class_level.has_value()},
                                    {"data.train_split", is_file && data.train_split && data.train_split != kWholeRoot},
                                    {"data.val_split", is_file && data.val_split && data.val_split != kHoldoutSplit}}) {
    if (!is_set) continue;
    throw InputError(fmt::format("{} is set, but the Parquet data in {} has no use for it.", key, root.string()),
                     fmt::format("Use {}=auto.", key));
  }
}

/// The length of the lists if they are all like [0, 1, 0], which means class 1. Otherwise zero.
std::int64_t count_flags(const ParquetFile& file, const ParquetPart& part) {
  constexpr std::int64_t kSampled = 1000;
  const std::optional<int> column = find_value_column(file, part.label_column);
  if (!column || file.columns[*column].type == ParquetColumn::Type::kText) return 0;
  const auto lists = first_values(file, *column, kSampled);
  const std::size_t length = lists.empty() ? 0 : lists.front().size();
  const auto is_flag = [](const std::string& value) { return is_one_of(value, {"0", "1", "false", "true"}); };
  const auto has_flags = [&](const auto& list) { return list.size() == length && std::ranges::all_of(list, is_flag); };
  const bool fits_names = part.class_names.empty() || (length > 2 && length == part.class_names.size());
  return length > 1 && fits_names && std::ranges::all_of(lists, has_flags) ? std::ssize(lists.front()) : 0;
}

std::optional<std::string> separator_in(const ParquetFile& file, const std::string& name,
                                        const LayoutOptions& options) {
  constexpr std::int64_t kSampled = 10'000;
  const std::optional<int> column = find_value_column(file, name);
  if (!column || file.columns[*column].type != ParquetColumn::Type::kText || file.columns[*column].is_list) return {};
  LabelFile table{.columns = {name}, .label_column = name};
  for (int group = 0; group < std::ssize(file.row_groups) && std::ssize(table.rows) < kSampled; ++group) {
    for (const ParquetCell& cell : file.cells(group, *column, kSampled)) {
      if (cell) table.rows.push_back({"row", printable(cell->front())});
    }
  }
  return evident_separator(table, declared_classes(options));
}

void choose_columns(ParquetData& found, const LayoutOptions& options) {
  const auto first = ParquetFile::open((found.train.files.empty() ? found.validation : found.train).files.front());
  const std::string images = choose_image_column(*first, options.data, /*takes_paths=*/true);
  const std::string labels = options.ignores_labels ? "" : choose_label_column(*first, options.data);
  for (ParquetPart* part : {&found.train, &found.validation}) {
    part->image_column = images;
    part->label_column = labels;
    if (part->files.empty() || labels.empty()) continue;
    const auto file = ParquetFile::open(part->files.front());
    part->class_names = stated_class_names(*file, labels);
    part->flags = count_flags(*file, *part);
    if (const std::vector<std::string> classes = class_columns(*file, labels); !classes.empty()) {
      part->class_names = classes;
      part->flags = std::ssize(classes);
    }
  }
  if (!found.train.files.empty()) found.validation.separator = separator_in(*first, labels, options);
}

/// Divides the rows of a data set that has no validation files by its column `split`. True if test rows then validate.
bool divide_rows(ParquetData& found, const DataSettings& data) {
  const std::vector<Role> roles = roles_of_rows(found.train.files);
  const auto has = [&](Role role) { return std::ranges::count(roles, role) > 0; };
  if (!has(Role::kTrain) || (!has(Role::kValidation) && !has(Role::kTest))) return false;
  found.train.rows = Role::kTrain;
  if (data.val_split == kHoldoutSplit) return false;
  found.validation = found.train;
  found.validation.rows = has(Role::kValidation) ? Role::kValidation : Role::kTest;
  return found.validation.rows == Role::kTest;
}

}  // namespace

std::vector<std::string> ParquetPart::cache_inputs() const {
  std::vector<std::string> inputs{fmt::format("{} {} {} {}", is_given, static_cast<int>(rows), flags, files.size()),
                                  image_column, label_column, separator.value_or("")};
  inputs.insert(inputs.end(), files.begin(), files.end());
  inputs.insert(inputs.end(), class_names.begin(), class_names.end());
  return inputs;
}

bool ParquetPart::only_numbers_classes() const {
  return std::ranges::all_of(class_names,
                             [&](const auto& name) { return class_number(name) == &name - class_names.data(); });
}

std::optional<ParquetData> find_parquet_data(const fs::path& root, const LayoutOptions& options) {
  const DataSettings& data = options.data;
  ParquetData found;
  bool is_test = false;
  if (is_folder(root)) {
    const ParquetSearch search(root);
    if (!has_images_in_parquet(root, search, data)) return std::nullopt;
    const ParquetSplits splits = choose_parquet_splits(search.files, root.string(), options);
    for (const std::string& file : splits.train) found.train.files.push_back((root / file).string());
    for (const std::string& file : splits.validation) found.validation.files.push_back((root / file).string());
    if (!splits.ignored.empty()) log::warn("ignoring {} in {}: in no split", list_some(splits.ignored), root.string());
    is_test = splits.is_test;
  } else {
    if (!has_parquet_extension(root.native())) return std::nullopt;
    found.train = {.files = {root.string()}, .is_given = true};
  }
  if (!options.takes_every_split) refuse_unused_keys(root, data);
  if (found.validation.files.empty() && !options.takes_every_split && data.train_split != kWholeRoot) {
    is_test = divide_rows(found, data);
  }
  choose_columns(found, options);
  if (is_test && !options.ignores_labels && !found.train.files.empty() && !has_real_labels(found.validation)) {
    log::warn("ignoring the test images in {}: without labels", found.validation.files.front());
    found.validation = {};
  }
  return found;
}

}  // namespace keel::data
