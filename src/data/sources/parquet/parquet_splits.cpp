#include "data/sources/parquet/parquet_splits.h"

#include <spdlog/fmt/fmt.h>

#include <regex>
#include <set>

#include "core/text.h"

namespace keel::data {
namespace {

/// The files of one split of one configuration.
struct ParquetSeries {
  /// Such as data/train.
  std::string name;
  /// The folder of the configuration, with a final slash.
  std::string config;
  Role role = Role::kNone;
  std::vector<std::string> files;
};

using SeriesList = std::vector<ParquetSeries>;

/// The name without its extension and its number, as train for train-00000-of-00002-1f3a.parquet.
std::string without_shard_number(std::string_view file) {
  static const std::regex kCounted(R"((.*?)[-_]?\d+-of-\d+.*)"), kNumbered(R"((.*?)[-_.]?\d+([-_.].*)?)");
  constexpr std::size_t kLongestName = 255;
  const std::string stem(without_extension(base_name(file)).substr(0, kLongestName));
  std::smatch parts;
  if (std::regex_match(stem, parts, kCounted)) return parts.str(1);
  // In cifar10_train, the number is no shard's.
  const bool is_numbered = std::regex_match(stem, parts, kNumbered) && role_of(parts.str(2)) == Role::kNone;
  return is_numbered ? parts.str(1) : stem;
}

ParquetSeries series_of_file(const std::string& file) {
  const std::string stem = without_shard_number(file);
  const std::string_view folder = folder_part(file);
  ParquetSeries own{std::string(without_slash(std::string(folder) + stem)), std::string(folder), role_of(stem)};
  for (std::string_view above = folder; !above.empty(); above = folder_part(without_slash(above))) {
    const std::string_view name = without_slash(above);
    const Role role = role_of(base_name(name));
    const std::string config(folder_part(name));
    if (own.role != Role::kNone) return {own.name, role == own.role ? config : own.config, own.role};
    if (role == Role::kNone) continue;
    // The hub's own conversions go on from train-part0/ to train-part1/.
    return {config + std::string(base_name(name).substr(0, base_name(name).find("-part"))), config, role};
  }
  return own;
}

SeriesList series_of_files(const std::vector<std::string>& files) {
  std::map<std::string, ParquetSeries> by_name;
  for (const std::string& file : files) {
    const ParquetSeries own = series_of_file(file);
    by_name.emplace(own.name, own).first->second.files.push_back(file);
  }
  SeriesList all;
  for (auto& [name, series] : by_name) all.push_back(std::move(series));
  return all;
}

std::vector<std::string> names_of_series(const SeriesList& some) {
  std::vector<std::string> names;
  for (const ParquetSeries& series : some) names.push_back(series.name.empty() ? series.files.front() : series.name);
  return names;
}

class SeriesChoice {
 public:
  SeriesChoice(const std::vector<std::string>& files, const std::string& root, const DataSettings& data)
      : all_(series_of_files(files)), root_(root), data_(data) {}

  ParquetSplits choose(bool takes_every_split) {
    keep_one_config();
    const bool holds_out = data_.val_split == kHoldoutSplit;
    std::optional<ParquetSeries> train = take_given(Role::kTrain), validation = take_given(Role::kValidation);
    ParquetSplits splits;
    if (!train && !takes_every_split && data_.train_split != kWholeRoot) {
      const bool has_roles = std::ranges::any_of(all_, [](const auto& series) { return series.role != Role::kNone; });
      train = take(Role::kTrain, [&](const auto& series) { return !has_roles || series.role == Role::kTrain; });
    }
    for (const Role role : {Role::kValidation, Role::kTest}) {
      if (validation || holds_out || takes_every_split) break;
      validation = take(Role::kValidation, [&](const auto& series) { return series.role == role; });
      splits.is_test = validation && role == Role::kTest;
    }
    if (train) splits.train = train->files;
    if (validation) splits.validation = validation->files;
    for (const ParquetSeries& series : all_) {
      if (!train && (takes_every_split || data_.train_split == kWholeRoot)) {
        splits.train.insert(splits.train.end(), series.files.begin(), series.files.end());
      } else if (series.role == Role::kNone) {
        splits.ignored.push_back(names_of_series({series}).front());
      }
    }
    return splits;
  }

 private:
  /// Null unless the split's key names some files.
  [[nodiscard]] const std::string* given(Role role) const {
    const std::optional<std::string>& name = role == Role::kTrain ? data_.train_split : data_.val_split;
    return name && *name != (role == Role::kTrain ? kWholeRoot : kHoldoutSplit) ? &*name : nullptr;
  }

  /// The name of a configuration stands for its split of that role.
  [[nodiscard]] bool is_given(const ParquetSeries& series, Role role) const {
    const std::string* name = given(role);
    return name != nullptr && (is_named_by(series.name, *name) || is_named_by(series.files.front(), *name) ||
                               (series.role == role && is_named_by(without_slash(series.config), *name)));
  }

  /// Of several configurations with training files, one that a key names counts, or else the hub's default.
  void keep_one_config() {
    std::set<std::string> configs, named;
    for (const ParquetSeries& series : all_) {
      if (series.role == Role::kTrain) configs.insert(series.config);
      if (is_given(series, given(Role::kTrain) != nullptr ? Role::kTrain : Role::kValidation)) {
        named.insert(series.config);
      }
    }
    if (named.size() != 1) named = configs;
    if (named.size() > 1) {
      std::erase_if(named, [](const auto& name) { return !is_one_of(name, {"data/", "default/"}); });
    }
    if (named.size() != 1 || !configs.contains(*named.begin()) || data_.train_split == kWholeRoot) return;
    const auto is_own_choice = [&](const ParquetSeries& series) {
      return series.config == *named.begin() && is_given(series, Role::kValidation);
    };
    const bool has_own_choice = std::ranges::any_of(all_, is_own_choice);
    std::erase_if(all_, [&](const ParquetSeries& series) {
      const bool is_other = series.config != *named.begin() && configs.contains(series.config);
      return is_other && (has_own_choice || !is_given(series, Role::kValidation));
    });
  }

  /// Removes the one series that fits from those that are left.
  std::optional<ParquetSeries> take(Role role, const std::function<bool(const ParquetSeries&)>& fits) {
    SeriesList fitting;
    std::ranges::copy_if(all_, std::back_inserter(fitting), fits);
    if (fitting.empty()) return std::nullopt;
    if (const std::vector<std::string> names = names_of_series(fitting); names.size() > 1) {
      const bool has_no_splits = role == Role::kTrain && fitting.front().role == Role::kNone;
      throw InputError(
          fmt::format("{} has several sets of Parquet files for one split: {}.", root_, list_some(names, 8)),
          fmt::format("Choose one, as with {}={}.{}", key_of(role), shell_word(names.front()),
                      has_no_splits ? " To take them all, add data.train_split=." : ""));
    }
    std::erase_if(all_, fits);
    return fitting.front();
  }

  std::optional<ParquetSeries> take_given(Role role) {
    if (given(role) == nullptr) return std::nullopt;
    if (auto series = take(role, [&](const ParquetSeries& any) { return is_given(any, role); })) return series;
    throw InputError(
        fmt::format("{} is {}, but {} has no Parquet files of that name.", key_of(role), excerpt(*given(role)), root_),
        all_.empty() ? "Leave it out." : fmt::format("Choose among {}.", list_some(names_of_series(all_), 8)));
  }

  SeriesList all_;
  const std::string& root_;
  const DataSettings& data_;
};

}  // namespace

ParquetSplits choose_parquet_splits(const std::vector<std::string>& files, const std::string& root,
                                    const LayoutOptions& options) {
  return SeriesChoice(files, root, options.data).choose(options.takes_every_split);
}

}  // namespace keel::data
