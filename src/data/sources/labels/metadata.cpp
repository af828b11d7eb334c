#include "data/sources/labels/metadata.h"

#include <span>
#include <unordered_map>
#include <unordered_set>

#include "core/json.h"
#include "core/text.h"
#include "data/sources/archives/archives.h"
#include "data/sources/index/build_index.h"
#include "data/sources/labels/csv.h"
#include "data/sources/labels/find_label_files.h"

namespace keel::data {
namespace {

/// Writes JSON objects as the lines of a table, and has that read.
class JsonTable {
 public:
  /// What holds objects, or lists within lists, is no label and gets no column. The row is known by its `number`.
  void add(const nlohmann::json& object, std::int64_t number, std::string_view image = {}) {
    std::vector<std::string> cells;
    const auto put = [&](const std::string& key, std::string text) {
      const std::size_t column = std::ranges::find(keys_, key) - keys_.begin();
      if (column == keys_.size()) keys_.push_back(key);
      cells.resize(keys_.size());
      if (cells[column].empty()) cells[column] = std::move(text);
    };
    if (!image.empty()) put("path", std::string(image));
    const auto is_flat = [](const nlohmann::json& value) { return value.is_primitive(); };
    for (const auto& [key, value] : object.items()) {
      if (value.is_null() || value.is_object() || !std::all_of(value.begin(), value.end(), is_flat)) continue;
      put(key, value.is_string() ? value.get<std::string>() : value.dump());
    }
    if (std::ranges::all_of(cells, &std::string::empty)) return;
    rows_ += line_of(cells);
    numbers_.push_back(number);
  }

  [[nodiscard]] LabelFile read(const std::string& path, const std::optional<std::string>& column) const {
    LabelFile file = LabelFile::read(path, line_of(keys_) + rows_, column);
    std::erase_if(file.rows, [](const LabelRow& row) { return row.number < 2; });  // a header that names no image
    for (LabelRow& row : file.rows) row.number = numbers_.at(row.number - 2);
    return file;
  }

  [[nodiscard]] const std::vector<std::string>& keys() const { return keys_; }

 private:
  static std::string line_of(const std::vector<std::string>& cells) {
    std::string line;
    for (const std::string& cell : cells) {
      line += line.empty() ? "\"" : "\t\"";
      for (const unsigned char c : cell) line.append(c == '"' ? 2 : 1, c < ' ' ? ' ' : static_cast<char>(c));
      line += '"';
    }
    return line + '\n';
  }

  std::vector<std::string> keys_;
  std::string rows_;
  std::vector<std::int64_t> numbers_;
};

LabelFile read_json_lines(const std::string& path, std::string_view bytes, const std::optional<std::string>& column) {
  JsonTable table;
  std::int64_t number = 0;
  std::optional<std::pair<std::int64_t, std::string>> damaged;
  for (const std::string& line : split(decode_text(bytes), '\n')) {
    ++number;
    if (trim(line).empty()) continue;
    if (const nlohmann::json object = parse_json(line); object.is_object()) {
      table.add(object, number);
    } else if (!damaged) {
      damaged.emplace(number, line);
    }
  }
  LabelFile file = table.read(path, column);
  if (!damaged) return file;
  file.problem = file.error(damaged->first, "expected a JSON object, but found " + excerpt(damaged->second),
                            R"(Write each line as in {"file_name": "1.jpg", "label": "cat"}.)");
  return file;
}

/// The folder of the split that a listed file is in, or else nothing.
std::string_view split_folder_above(std::string_view name) {
  std::string_view folder = folder_part(name);
  while (!folder.empty() && role_of(base_name(without_slash(folder))) == Role::kNone) {
    folder = folder_part(folder.substr(0, folder.size() - 1));
  }
  return folder;
}

struct JsonSample {
  FileRef image;
  FileRef json;
};

/// The member for 1.left.jpg is 1.left.json, or else 1.json, unless there is a 1.jpg. Other archives may use the same
/// keys.
std::vector<JsonSample> samples_with_json(const FileSubset& images) {
  const FileList& list = *images.list;
  std::unordered_map<std::string_view, std::vector<FileRef>> by_stem;
  for (const FileList::Entry& entry : list.entries) {
    const bool is_member = !entry.location.is_on_disk() && entry.location.is_file();
    if (is_member && extension_of(list.name(entry)) == ".json") {
      by_stem[without_extension(list.name(entry))].push_back(&entry);
    }
  }
  if (by_stem.empty()) return {};
  std::unordered_set<std::string_view> stems;
  for (const FileRef image : images.images) stems.insert(without_extension(list.name(*image)));
  std::vector<JsonSample> samples;
  for (const FileRef image : images.images) {
    const std::string_view name = list.name(*image);
    auto found = by_stem.find(without_extension(name));
    const std::string_view key = name.substr(0, name.find('.', folder_part(name).size()));
    if (found == by_stem.end() && !stems.contains(key)) found = by_stem.find(key);
    if (found == by_stem.end()) continue;
    const std::vector<FileRef>& members = found->second;
    const auto after = std::ranges::lower_bound(members, image);
    const auto is_own = [&](auto member) { return (*member)->location.archive == image->location.archive; };
    const bool has_after = after != members.end() && is_own(after);
    const bool has_before = after != members.begin() && is_own(after - 1);
    if (has_after && has_before) {
      throw InputError(fmt::format("{} has a .json member of its name on either side.", list.path(*image)),
                       "Give each sample of a shard a key of its own.");
    }
    if (has_after || has_before) samples.push_back({image, has_after ? *after : *(after - 1)});
  }
  return samples;
}

JsonTable table_of_samples(const FileSubset& images, std::span<const JsonSample> samples) {
  constexpr std::int64_t kMostBytes = 16 << 20;
  const FileList& list = *images.list;
  JsonTable table;
  std::optional<File> archive;
  std::int64_t number = 0;
  for (const auto& [image, member] : samples) {
    const std::string& file = list.archives.files[member->location.archive];
    if (!archive || archive->path().native() != file) archive.emplace(File::open_to_read(file));
    const std::string path = list.path(*member);
    const nlohmann::json json = parse_json(decode_text(read_member(*archive, member->location, path, kMostBytes)));
    // What is no JSON gives no label, which counts against data.max_unlabelled.
    const bool is_bare = json.is_string() || json.is_number_integer();
    const nlohmann::json bare = is_bare ? nlohmann::json{{"label", json}} : nlohmann::json::object();
    table.add(json.is_object() ? json : bare, ++number, images.name(image));
  }
  return table;
}

}  // namespace

LabelFile read_label_file(const std::string& path, std::string_view bytes, const std::optional<std::string>& column) {
  return extension_of(path) == ".jsonl" ? read_json_lines(path, bytes, column) : LabelFile::read(path, bytes, column);
}

void join_metadata_files(std::vector<LabelFile>& files, const std::string& root) {
  std::map<std::pair<std::string, Role>, std::vector<LabelFile*>> groups;
  for (LabelFile& file : files) {
    const bool is_metadata = is_one_of(lowercase(base_name(file.listed_as)), {"metadata.csv", "metadata.jsonl"});
    if (!is_metadata || !file.has_labels || file.guesses_column || !file.text.empty()) continue;
    groups[{std::string(split_folder_above(file.listed_as)), file.role}].push_back(&file);
  }
  for (const auto& [key, parts] : groups) {
    if (folder_part(parts.front()->listed_as) == folder_part(parts.back()->listed_as)) continue;
    LabelFile& joined = *parts.front();
    std::vector<LabelRow> rows;
    for (LabelFile* part : parts) {
      for (LabelRow& row : part->rows) {
        row.path.insert(0, folder_part(part->listed_as));
        rows.push_back(std::move(row));
      }
      if (part == &joined) continue;
      joined.classes.insert(joined.classes.end(), part->classes.begin(), part->classes.end());
      if (!joined.problem) joined.problem = part->problem;
      part->path.clear();
    }
    joined.rows = std::move(rows);
    joined.listed_as = fmt::format("{}*/{}", key.first, base_name(joined.listed_as));
    joined.path = root + joined.listed_as;
  }
  std::erase_if(files, [](const LabelFile& file) { return file.path.empty(); });
}

std::optional<Index> index_by_json_members(const FileSubset& images, const LayoutOptions& options) {
  const std::vector<JsonSample> samples = samples_with_json(images);
  if (samples.empty()) return std::nullopt;
  const std::string name = "the .json members of " + images.place();
  const std::optional<std::string>& column = options.data.label_column;
  // Shards for other purposes have such members too, so a few must show a class before all are read.
  const JsonTable first = table_of_samples(images, std::span(samples).first(std::min(samples.size(), kSampleRows)));
  if (const LabelFile some = first.read(name, column); !some.has_labels || some.guesses_column || !some.text.empty()) {
    const std::vector<std::string> keys(first.keys().begin() + 1, first.keys().end());
    throw NoLabels(fmt::format("{} have no key {}{}.", name, excerpt(column.value_or("label")),
                               keys.empty() ? "" : ", but only " + list_some(keys, 8)),
                   "Name the key of the class with data.label_column=NAME.");
  }
  LabelFile file = table_of_samples(images, samples).read(name, column);
  file.unit = "sample";
  clean_labels(file, declared_classes(options), {options.data.label_separator, options.data.empty_cells});
  Match match{.file = &file};
  for (const LabelRow& row : file.rows) match.pairs.push_back({samples.at(row.number - 1).image, &row});
  Index index = index_by_label_file(images, match);
  index.labelled_by = "their .json members";
  return index;
}

}  // namespace keel::data
