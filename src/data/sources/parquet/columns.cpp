#include "data/sources/parquet/columns.h"

#include <spdlog/fmt/fmt.h>
#include <yaml-cpp/yaml.h>

#include <set>

#include "core/json.h"
#include "core/log.h"
#include "core/text.h"
#include "data/codecs/image_header.h"

namespace keel::data {
namespace {

constexpr std::size_t kColumnsNamed = 12;

std::optional<int> parquet_column(const ParquetFile& file, const std::string& name, ParquetColumn::Type type) {
  const auto found = std::ranges::find(file.columns, name, &ParquetColumn::name);
  if (found == file.columns.end() || found->type != type || found->is_list) return std::nullopt;
  return found - file.columns.begin();
}

/// As a user knows them, with image for image.bytes and image.path.
std::vector<std::string> column_names(const ParquetFile& file) {
  std::vector<std::string> names;
  for (const ParquetColumn& column : file.columns) {
    const std::string outer(without_extension(column.name));
    const bool is_field = outer != column.name && parquet_column(file, outer + ".bytes", ParquetColumn::Type::kBytes);
    if (names.empty() || !is_field || names.back() != outer) names.push_back(is_field ? outer : column.name);
  }
  return names;
}

std::string with_its_columns(const ParquetFile& file, const std::string& cause) {
  return fmt::format("{}. Its columns are {}.", cause, list_some(column_names(file), kColumnsNamed));
}

/// What `datasets` says of the column, or of its items if it is a list. It is an object, which may be empty.
nlohmann::json feature_of(const ParquetFile& file, const std::string& column) {
  nlohmann::json feature = parse_json(file.features);
  for (const std::string& key : {std::string("info"), std::string("features"), column}) {
    feature = feature.contains(key) ? nlohmann::json(feature[key]) : nlohmann::json();
  }
  if (feature.is_array() && feature.size() == 1) feature = nlohmann::json(feature[0]);
  if (feature.contains("feature")) feature = nlohmann::json(feature["feature"]);
  return feature.is_object() ? feature : nlohmann::json::object();
}

bool holds_images(const ParquetFile& file, const std::string& name, bool takes_paths) {
  constexpr std::int64_t kSampled = 8;
  const std::optional<ImageColumns> columns = ImageColumns::find(file, name);
  if (!columns) return false;
  if (feature_of(file, name)["_type"] == "Image") return true;
  const auto shows = [&](const std::optional<int>& column, const auto& is_image) {
    return column && std::ranges::any_of(first_values(file, *column, kSampled),
                                         [&](const auto& cell) { return is_image(cell.front()); });
  };
  const auto is_file = [](const std::string& bytes) { return read_image_header(bytes).size.width > 0; };
  const auto is_path = [](const std::string& text) {
    return has_image_extension(text) && text.find("://") == std::string::npos;
  };
  return shows(columns->bytes, is_file) || ((columns->bytes || takes_paths) && shows(columns->path, is_path));
}

/// Null if the node is no map with that key.
YAML::Node yaml_member(const YAML::Node& node, const char* key) {
  return node.IsMap() && node[key] ? node[key] : YAML::Node();
}

/// `info` is the card's entry for one configuration. It lists the names, or maps their numbers to them.
std::vector<std::string> class_names_in_info(const YAML::Node& info, const std::string& column) {
  std::vector<std::string> names;
  const YAML::Node features = yaml_member(info, "features");
  for (const YAML::Node& feature : features.IsSequence() ? features : YAML::Node()) {
    if (yaml_member(feature, "name").Scalar() != column) continue;
    for (const char* form : {"dtype", "sequence", "list"}) {
      const YAML::Node listed = yaml_member(yaml_member(yaml_member(feature, form), "class_label"), "names");
      std::map<std::size_t, std::string> by_number;
      for (const auto& item : listed) {
        const std::size_t number = listed.IsMap() ? item.first.as<std::size_t>() : by_number.size();
        by_number[number] = listed.IsMap() ? item.second.as<std::string>("None") : item.as<std::string>("None");
      }
      if (by_number.empty() || by_number.rbegin()->first + 1 != by_number.size()) continue;
      for (auto& [number, name] : by_number) names.push_back(std::move(name));
      return names;
    }
  }
  return names;
}

/// Of several configurations, that of the file is the one that a folder above it is named after, or the default.
std::vector<std::string> class_names_in_card(const fs::path& card, const fs::path& file, const std::string& column) {
  constexpr std::int64_t kMaxCardBytes = std::int64_t{16} << 20;
  const std::string text = decode_text(File::open_to_read(card).read_start(kMaxCardBytes));
  if (!text.starts_with("---\n")) return {};
  try {
    const YAML::Node infos = yaml_member(YAML::Load(text.substr(0, text.find("\n---", 3))), "dataset_info");
    if (!infos.IsSequence()) return class_names_in_info(infos, column);
    const fs::path below = file.lexically_relative(card.parent_path());
    for (const bool takes_default : {false, true}) {
      for (const YAML::Node& info : infos) {
        const std::string name = yaml_member(info, "config_name").Scalar();
        const bool is_its_own = std::find(below.begin(), below.end(), name) != below.end();
        if (takes_default ? name == "default" || infos.size() == 1 : is_its_own) {
          return class_names_in_info(info, column);
        }
      }
    }
  } catch (const YAML::Exception& error) {
    log::warn("taking no class names from {}, whose front matter is not valid: {}", card.string(), error.msg);
  }
  return {};
}

}  // namespace

std::vector<std::vector<std::string>> first_values(const ParquetFile& file, int column, std::int64_t most) {
  std::vector<std::vector<std::string>> values;
  const auto group = std::ranges::find_if(file.row_groups, [](std::int64_t rows) { return rows > 0; });
  if (group == file.row_groups.end()) return values;
  for (ParquetCell& cell : file.cells(static_cast<int>(group - file.row_groups.begin()), column, most)) {
    if (cell && !cell->empty()) values.push_back(std::move(*cell));
  }
  return values;
}

std::optional<ImageColumns> ImageColumns::find(const ParquetFile& file, const std::string& name) {
  using enum ParquetColumn::Type;
  for (const auto& [bytes, path] : {std::pair{name, name}, {name + ".bytes", name + ".path"}}) {
    const ImageColumns columns{parquet_column(file, bytes, kBytes), parquet_column(file, path, kText)};
    if (columns.bytes || columns.path) return columns;
  }
  return std::nullopt;
}

std::optional<int> find_value_column(const ParquetFile& file, const std::string& name) {
  using enum ParquetColumn::Type;
  const auto found = std::ranges::find(file.columns, name, &ParquetColumn::name);
  if (found == file.columns.end() || found->type == kBytes || found->type == kOther) return std::nullopt;
  return found - file.columns.begin();
}

std::vector<std::string> class_columns(const ParquetFile& file, const std::string& list) {
  std::vector<std::string> names;
  for (const std::string& item : split(list, ',')) {
    const std::optional<int> column = find_value_column(file, names.emplace_back(trim(item)));
    if (!column || file.columns[*column].is_list || std::ranges::count(names, names.back()) > 1) return {};
  }
  return names.size() > 1 && !find_value_column(file, list) ? names : std::vector<std::string>();
}

std::string choose_image_column(const ParquetFile& file, const DataSettings& data, bool takes_paths) {
  std::vector<std::string> names = column_names(file);
  if (data.image_column) {
    if (ImageColumns::find(file, *data.image_column)) return *data.image_column;
    throw InputError(with_its_columns(file, fmt::format("data.image_column is {}, but {} has no such column of images",
                                                        excerpt(*data.image_column), file.path)),
                     did_you_mean(*data.image_column, names) + "Name one with a file's bytes or path in each row.");
  }
  std::erase_if(names, [&](const std::string& name) { return !holds_images(file, name, takes_paths); });
  // A column of file names beside the images is no second choice.
  const auto has_bytes = [&](const std::string& name) {
    return ImageColumns::find(file, name).value_or(ImageColumns()).bytes.has_value();
  };
  if (std::ranges::any_of(names, has_bytes)) std::erase_if(names, std::not_fn(has_bytes));
  if (names.size() == 1) return names.front();
  if (names.empty()) {
    throw NoImageColumn(with_its_columns(file, file.path + " has no column of images"),
                        "If one has an image file's bytes or path in each row, name it with data.image_column=NAME.");
  }
  throw InputError(fmt::format("{} has several columns of images: {}.", file.path, list_some(names, kColumnsNamed)),
                   fmt::format("Choose one, as with data.image_column={}.", shell_word(names.front())));
}

std::string choose_label_column(const ParquetFile& file, const DataSettings& data) {
  std::vector<std::string> names = column_names(file);
  if (data.label_column) {
    const std::int32_t number = class_number(*data.label_column).value_or(0);
    if (find_value_column(file, *data.label_column) || !class_columns(file, *data.label_column).empty()) {
      return *data.label_column;
    }
    if (number >= 1 && number <= std::ssize(names) && find_value_column(file, names[number - 1])) {
      return names[number - 1];
    }
    throw InputError(with_its_columns(file, fmt::format("data.label_column is {}, but {} has no such column of classes",
                                                        excerpt(*data.label_column), file.path)),
                     did_you_mean(*data.label_column, names) + "Name one of text or of numbers.");
  }
  const auto words_of = [](const std::string& name) {
    std::string word = lowercase(name);
    std::erase_if(word, [](char c) { return c == '_' || c == '-' || c == ' '; });
    return word;
  };
  // The first kind that the file has decides.
  const std::array<std::function<bool(const std::string&)>, 4> kinds{
      [&](const std::string& name) { return is_one_of(lowercase(name), {"label", "labels"}); },
      [&](const std::string& name) { return !class_names_in_file(file, name).empty() && name != "split"; },
      [&](const std::string& name) {
        return is_one_of(words_of(name), {"class", "classes", "cls", "classname", "classid", "category", "categoryid",
                                          "labelname", "labelid", "target", "wnid", "synset"});
      },
      [&](const std::string& name) { return lowercase(name).ends_with("_label"); }};
  for (const auto& is_of_kind : kinds) {
    std::vector<std::string> fitting = names;
    std::erase_if(fitting,
                  [&](const std::string& name) { return !find_value_column(file, name) || !is_of_kind(name); });
    if (fitting.size() == 1) return fitting.front();
    if (fitting.empty()) continue;
    throw UnclearLabels(
        fmt::format("{} has several columns of classes: {}.", file.path, list_some(fitting, kColumnsNamed)),
        fmt::format("Choose one, as with data.label_column={}.", shell_word(fitting.front())));
  }
  throw NoLabels(with_its_columns(file, file.path + " has no column that is marked or named as the classes"),
                 "If one holds them, name it with data.label_column=NAME. If each class has a column of 0 and 1, list "
                 "those, as in data.label_column=cat,dog.");
}

std::vector<std::string> class_names_in_file(const ParquetFile& file, const std::string& column) {
  nlohmann::json feature = feature_of(file, column);
  std::vector<std::string> names;
  if (feature["_type"] != "ClassLabel" || !feature["names"].is_array()) return names;
  for (const nlohmann::json& name : feature["names"]) {
    names.push_back(name.is_string() ? name.get<std::string>() : name.dump());
  }
  return names;
}

std::vector<std::string> stated_class_names(const ParquetFile& file, const std::string& column) {
  constexpr int kLevelsToCard = 4;
  const std::optional<int> number = find_value_column(file, column);
  if (!number || file.columns[*number].type != ParquetColumn::Type::kInteger) return {};
  std::vector<std::string> names = class_names_in_file(file, column);
  const fs::path place = fs::absolute(file.path).lexically_normal();
  fs::path folder = place.parent_path();
  for (int level = 0; level < kLevelsToCard && names.empty(); ++level, folder = folder.parent_path()) {
    if (!path_exists(folder / "README.md")) continue;
    names = class_names_in_card(folder / "README.md", place, column);
    break;
  }
  std::set<std::string> seen;
  for (std::size_t label = 0; label < names.size(); ++label) {  // ImageNet has two classes called crane
    std::string& name = names[label] = printable(names[label]);
    while (name.empty() || !seen.insert(composed(name)).second) name += fmt::format(" ({})", label);
  }
  return names;
}

}  // namespace keel::data
