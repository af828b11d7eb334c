#include <spdlog/fmt/fmt.h>

#include <cmath>
#include <set>

#include "core/log.h"
#include "core/text.h"
#include "data/sources/archives/archives.h"
#include "data/sources/index/class_table.h"
#include "data/sources/labels/find_label_files.h"
#include "data/sources/labels/label_lists.h"
#include "data/sources/parquet/columns.h"
#include "data/sources/parquet/parquet_data.h"
#include "data/worker_pool.h"

namespace keel::data {
namespace {

/// The cells of a whole column, a row group at a time.
void visit_cells(const ParquetFile& file, int column, const std::function<void(ParquetCell&)>& visit) {
  for (int group = 0; group < std::ssize(file.row_groups); ++group) {
    for (ParquetCell& cell : file.cells(group, column)) visit(cell);
  }
}

/// Empty if the file has no column `split`.
std::vector<Role> roles_in_file(const ParquetFile& file) {
  std::vector<Role> roles;
  const std::optional<int> column = find_value_column(file, "split");
  if (!column || file.columns[*column].is_list) return roles;
  const std::vector<std::string> names = class_names_in_file(file, "split");
  std::map<std::string, Role> known;
  for (std::size_t number = 0; number < names.size(); ++number) known[std::to_string(number)] = role_of(names[number]);
  visit_cells(file, *column, [&](const ParquetCell& cell) {
    const std::string text = cell ? cell->front() : "";
    roles.push_back(known.contains(text) ? known[text] : known[text] = role_of(text));
  });
  return roles;
}

bool takes_row(const ParquetPart& part, const std::vector<Role>& roles, std::size_t row) {
  return part.rows == Role::kNone || (row < roles.size() && roles[row] == part.rows);
}

/// As in LabelRow, so it is empty if the label is missing, which -1 says too.
std::string label_of_cell(ParquetCell& cell, const ParquetColumn& column, const ParquetPart& part) {
  if (!cell) return {};
  std::vector<std::string> values = std::move(*cell), labels;
  for (std::size_t i = 0; i < values.size(); ++i) {
    const bool is_missing = column.type != ParquetColumn::Type::kText && is_one_of(values[i], {"-1", "nan", "-nan"});
    if (part.flags == 0) {
      if (is_missing || values[i].empty()) continue;
      labels.push_back(values[i].find('\0') == std::string::npos ? std::move(values[i]) : printable(values[i]));
    } else if (std::ssize(values) != part.flags || !is_one_of(values[i], {"0", "1", "false", "true"})) {
      return {};
    } else {
      labels.push_back(is_one_of(values[i], {"1", "true"}) ? std::to_string(i) : "");
    }
  }
  return labels.empty() && !values.empty() ? "" : label_list(std::move(labels));
}

/// Each row's cells in the columns of the classes, as one list. CelebA writes -1 for no, and never 0.
std::vector<ParquetCell> joined_flags(const ParquetFile& file, const std::vector<std::string>& names) {
  std::vector<std::vector<std::string>> rows;
  bool has_zeros = false;
  for (const std::string& name : names) {
    std::size_t row = 0;
    visit_cells(file, find_value_column(file, name).value_or(0), [&](const ParquetCell& cell) {
      if (row == rows.size()) rows.emplace_back();
      has_zeros = rows[row++].emplace_back(cell ? cell->front() : "") == "0" || has_zeros;
    });
  }
  std::vector<ParquetCell> cells;
  for (std::vector<std::string>& row : rows) {
    if (!has_zeros) std::ranges::replace(row, std::string("-1"), std::string("0"));
    cells.emplace_back(std::move(row));
  }
  return cells;
}

/// Those of the part's rows in the file. Empty if it lacks the column.
std::optional<std::vector<std::string>> labels_in_file(const ParquetFile& file, const ParquetPart& part) {
  const std::vector<std::string> classes = class_columns(file, part.label_column);
  const std::optional<int> column = find_value_column(file, classes.empty() ? part.label_column : classes.front());
  if (!column) return std::nullopt;
  const std::vector<Role> roles = part.rows == Role::kNone ? std::vector<Role>() : roles_in_file(file);
  std::vector<std::string> labels;
  std::size_t row = 0;
  const auto add = [&](ParquetCell& cell) {
    if (takes_row(part, roles, row++)) labels.push_back(label_of_cell(cell, file.columns[*column], part));
  };
  if (classes.empty()) visit_cells(file, *column, add);
  for (ParquetCell& cell : joined_flags(file, classes)) add(cell);
  return labels;
}

class ParquetIndexer {
 public:
  ParquetIndexer(const ParquetPart& part, const LayoutOptions& options) : part_(part), options_(options) {
    const std::int64_t others = std::ssize(part.files) - 1;
    index_.place = part.files.front() + (others > 0 ? " and " + count_of(others, "more file") : "");
    if (part.files.size() >= Location::kOnDisk) {
      throw InputError(index_.place + " are more than a split may have.", "Join them into larger files.");
    }
    index_.archives.paths = index_.archives.files = part.files;
    index_.archives.folder_bytes.resize(part.files.size());
  }

  /// The labels come first, so that their faults show before the slow part.
  Index build(Dependencies& dependencies) {
    constexpr std::int64_t kSlowBytes = std::int64_t{1} << 30;
    std::int64_t bytes = 0;
    for (const std::string& file : part_.files) {
      dependencies.add(file);
      index_.stamp = make_key(index_.stamp, dependencies.stamps.back().key());
      bytes += dependencies.stamps.back().bytes;
    }
    if (!part_.is_given) check_shard_numbers(part_.files, options_.data.max_unlabelled, index_.warnings);
    if (has_labels()) read_labels();
    if (bytes > kSlowBytes) {
      log::info("reading {} once ({}), to find each image", index_.place, format_bytes(static_cast<double>(bytes)));
    }
    for (std::size_t file = 0; file < part_.files.size(); ++file) add_file(file, dependencies);
    // The index is worth keeping for the bytes that were read, however few images they are.
    dependencies.entries = std::max(dependencies.entries, bytes / 4096);
    finish();
    return std::move(index_);
  }

 private:
  [[nodiscard]] bool has_labels() const { return !part_.label_column.empty(); }

  void read_labels() {
    index_.labelled_by = "the column " + printable(part_.label_column);
    std::vector<std::string> names;
    ParquetColumn column;
    for (const std::string& path : part_.files) {
      const auto file = ParquetFile::open(path);
      std::optional<std::vector<std::string>> own = labels_in_file(*file, part_);
      if (!own) {
        throw NoLabels(fmt::format("{} lacks {}, which the other files have.", path, index_.labelled_by),
                       "Move it away, or choose other files with data.train_split or data.val_split.");
      }
      std::ranges::move(*own, std::back_inserter(labels_));
      const std::vector<std::string> stated = class_names_in_file(*file, part_.label_column);
      if (path == part_.files.front()) {
        names = stated;
        column = file->columns[find_value_column(*file, part_.label_column).value_or(0)];
      } else if (stated != names) {
        throw InputError(fmt::format("{} and {} name their classes differently.", part_.files.front(), path),
                         "Write all files of a split with the same ClassLabel.");
      }
    }
    if (column.type != ParquetColumn::Type::kInteger && part_.flags == 0) clean(column.is_list);
    const std::int64_t missing = std::ranges::count(labels_, "");
    if (missing > 0 && missing == std::ssize(labels_)) {
      throw NoLabels(fmt::format("no row of {} has a label in {}.", index_.place, index_.labelled_by),
                     "Choose other files with data.train_split or data.val_split, or data.label_column=NAME.");
    }
    refuse_too_many(missing, std::ssize(labels_), "label");
  }

  /// Text is held to the rules of a label file.
  void clean(bool has_lists) {
    LabelFile table{.path = index_.place,
                    .unit = "row",
                    .columns = {part_.label_column},
                    .label_column = part_.label_column,
                    .has_lists = has_lists};
    for (std::string& label : labels_) table.rows.push_back({"row", std::move(label), std::ssize(table.rows)});
    const DataSettings& data = options_.data;
    clean_labels(table, declared_classes(options_),
                 {data.label_separator ? data.label_separator : part_.separator, data.empty_cells});
    if (table.problem) throw InputError(*table.problem);
    if (!table.warning.empty()) index_.warnings.push_back(table.warning);
    advice_ = table.advice_on_missing_labels();
    for (std::size_t row = 0; row < labels_.size(); ++row) labels_[row] = std::move(table.rows[row].label);
  }

  void refuse_too_many(std::int64_t lacking, std::int64_t rows, std::string_view what) const {
    if (options_.may_leave_out(lacking, rows)) return;
    throw InputError(
        fmt::format("{} of the {} of {} have no {}.", with_commas(lacking), count_of(rows, "row"), index_.place, what),
        "Fill them in, or leave them out with data.max_unlabelled=1." + advice_);
  }

  void add_file(std::size_t number, Dependencies& dependencies) {
    constexpr std::int64_t kThreads = 4;  // each holds a page
    const auto file = ParquetFile::open(part_.files[number]);
    const std::optional<ImageColumns> found = ImageColumns::find(*file, part_.image_column);
    if (!found) {
      throw InputError(
          fmt::format("{} lacks the column {}, which the other files have.", file->path, excerpt(part_.image_column)),
          "Move it away, or choose other files with data.train_split or data.val_split.");
    }
    const ImageColumns columns = *found;
    const std::vector<Role> roles = part_.rows == Role::kNone ? std::vector<Role>() : roles_in_file(*file);
    const auto read = [&](std::int64_t group) {
      std::pair<std::vector<StoredImage>, std::vector<ParquetCell>> rows;
      if (columns.bytes) rows.first = file->images(static_cast<int>(group), *columns.bytes);
      if (columns.path) rows.second = file->cells(static_cast<int>(group), *columns.path);
      rows.first.resize(file->row_groups[group]);
      rows.second.resize(file->row_groups[group]);
      return rows;
    };
    std::size_t row = 0;
    map_in_order(std::ssize(file->row_groups), kThreads, read, [&](std::int64_t /*group*/, auto rows) {
      for (std::size_t i = 0; i < rows.first.size(); ++i, ++row) {
        rows.first[i].place.location.archive = static_cast<std::uint16_t>(number);
        const ParquetCell& path = rows.second[i];
        if (takes_row(part_, roles, row)) add_row(row, rows.first[i], path ? path->front() : "");
        dependencies.count(1);
      }
      return true;
    });
  }

  void add_row(std::size_t row, const StoredImage& image, std::string path) {
    std::erase(path, '\0');
    const std::string label = has_labels() ? std::move(labels_.at(rows_)) : "0";
    ++rows_;
    Location location = image.place.location;
    const std::string& file = part_.files[location.archive];
    const bool is_stored = location.bytes > 0;
    std::string name = path.empty() ? std::to_string(row) : fmt::format("{}:{}", row, base_name(path));
    if (label.empty() || (!is_stored && path.empty())) {
      index_.skip(member_path(file, name));
      return;
    }
    if (!is_stored) {
      name = file_at(path, file);
      location = {};
      on_disk_.push_back(index_.size());
    }
    has_labels() ? classes_.add(index_, name, label, location) : index_.add(name, 0, location);
    index_.page_parts.push_back(image.place.part);
    index_.digests.push_back(image.digest);
    fingerprint_ = hash_text(is_stored ? make_key(fingerprint_, image.digest) : hash_text(fingerprint_, path), label);
  }

  /// A path starts from the folder of its Parquet file, or from one of the two above that.
  [[nodiscard]] std::string file_at(const std::string& path, const fs::path& file) {
    if (path.starts_with('/')) return path;
    const fs::path own = file.parent_path();
    for (const fs::path& folder : {own, own / "..", own / "../.."}) {
      if (!starts_.contains(own) && path_exists(folder / path)) starts_[own] = folder;
    }
    return ((starts_.contains(own) ? starts_[own] : own) / path).lexically_normal().string();
  }

  void finish() {
    if (index_.size() == 0) {
      throw InputError(fmt::format("{} has no image in its column {}.", index_.place, excerpt(part_.image_column)),
                       "Choose other files, or another column with data.image_column=NAME.");
    }
    refuse_too_many(index_.skipped_count, rows_, has_labels() ? "image or no label" : "image");
    index_.warn_of_skipped("a row without an image or a label");
    if (!on_disk_.empty()) expect_files_on_disk();
    if (has_labels()) name_classes();
    index_.fingerprint = fingerprint_;
    warn_of_whole_pages();
    if (std::ranges::count(index_.page_parts, PagePart::kPlain, &PagePart::codec) == index_.size()) {
      index_.page_parts = std::vector<PagePart>();
    }
  }

  void expect_files_on_disk() {
    constexpr std::size_t kTries = 16;
    index_.digests.clear();  // those of the files are read when they are wanted
    for (std::size_t i = 0; i < kTries; ++i) {
      if (path_exists(index_.path(on_disk_[i * on_disk_.size() / kTries]))) return;
    }
    throw InputError(fmt::format("{} has only the paths of its images, and they are not there, such as {}.",
                                 index_.place, index_.path(on_disk_.front())),
                     "Put the images there, or write the files again with the images' bytes in them.");
  }

  void name_classes() {
    for (std::int64_t flag = 0; flag < part_.flags; ++flag) classes_.declare(std::to_string(flag));
    classes_.finish(index_);
    if (part_.class_names.empty()) return;
    if (!index_.numbered || index_.class_names.size() > part_.class_names.size()) {
      throw InputError(fmt::format("{} names {}, but has other numbers than theirs in {}.", index_.place,
                                   count_of(std::ssize(part_.class_names), "class", "classes"), index_.labelled_by),
                       "Number the classes from 0, and give -1 to an image that has none.");
    }
    index_.class_names = part_.class_names;
    index_.numbered = part_.only_numbers_classes();
  }

  void warn_of_whole_pages() {
    constexpr double kMostWaste = 4;
    double decoded = 0, wanted = 0;
    for (std::int64_t image = 0; image < index_.size(); ++image) {
      const PagePart& part = index_.page_parts[image];
      wanted += index_.locations[image].bytes;
      if (part.needs_whole_page()) decoded += part.extent;
    }
    if (decoded <= kMostWaste * wanted) return;
    index_.warnings.push_back(
        fmt::format("reading {} is slow: its codec is not Snappy, so each image costs a whole page of about {}. "
                    "keel data pack makes shards that are quick to read",
                    index_.place, format_bytes(std::round(decoded / static_cast<double>(index_.size())))));
  }

  const ParquetPart& part_;
  const LayoutOptions& options_;
  Index index_;
  ClassTable classes_;
  /// For each row of the part, of which `rows_` have been added or skipped.
  std::vector<std::string> labels_;
  std::int64_t rows_ = 0;
  /// What else a missing label may mean.
  std::string advice_;
  std::uint64_t fingerprint_ = 0;
  /// The images that the files give only by their paths, and where those start from, by the folder of the file.
  std::vector<std::int64_t> on_disk_;
  std::map<fs::path, fs::path> starts_;
};

}  // namespace

bool has_real_labels(const ParquetPart& part) {
  std::set<std::string> seen{""};
  for (const std::string& path : part.files) {
    const auto labels = labels_in_file(*ParquetFile::open(path), part);
    if (!labels) return false;
    seen.insert(labels->begin(), labels->end());
    if (seen.size() > 2) return true;
  }
  return false;
}

std::vector<Role> roles_of_rows(const std::vector<std::string>& files) {
  std::set<Role> all;
  for (const std::string& path : files) {
    const std::vector<Role> roles = roles_in_file(*ParquetFile::open(path));
    if (roles.empty()) break;
    all.insert(roles.begin(), roles.end());
  }
  return {all.begin(), all.end()};
}

Index index_parquet(const ParquetPart& part, const LayoutOptions& options, Dependencies& dependencies) {
  return ParquetIndexer(part, options).build(dependencies);
}

}  // namespace keel::data
