#include "data/sources/labels/cell_lists.h"

#include <spdlog/fmt/fmt.h>

#include <map>
#include <set>
#include <utility>

#include "config/value.h"
#include "core/json.h"
#include "core/text.h"
#include "data/sources/labels/label_lists.h"

namespace keel::data {
namespace {

using CellParts = std::vector<std::string>;
using ClassSet = std::set<std::string, std::less<>>;

/// The first row of each text in the column.
using FirstRows = std::map<std::string, std::int64_t>;

ClassSet composed_set(const std::vector<std::string>& names) {
  ClassSet classes;
  for (const std::string& name : names) classes.insert(composed(name));
  return classes;
}

/// Leaves out the cells that are missing values or declared classes.
FirstRows cells_to_split(const LabelFile& file, const ClassSet& declared) {
  FirstRows cells;
  for (const LabelRow& row : file.rows) cells.try_emplace(row.label, row.number);
  std::erase_if(cells, [&](const auto& cell) {
    return cell.first.empty() || marks_missing_value(cell.first) || declared.contains(composed(cell.first));
  });
  return cells;
}

CellParts parts_of_cell(std::string_view text, std::string_view separator) {
  if (separator == kSpaceSeparator) separator = " ";
  CellParts parts;
  for (std::size_t start = 0; start <= text.size();) {
    const std::size_t end = std::min(text.find(separator, start), text.size());
    const std::string_view part = trim(text.substr(start, end - start));
    if (!part.empty()) parts.push_back(without_zero_fraction(std::string(part)));
    start = end + separator.size();
  }
  return parts;
}

bool are_all_numbers(const CellParts& parts) {
  return std::ranges::all_of(parts, [](const std::string& part) { return config::parse_number(part).has_value(); });
}

/// Takes a string of Python or of JSON from the start of `rest`, which is its quote.
std::optional<std::string> take_quoted(std::string_view& rest) {
  const char quote = rest.front();
  std::string json = "\"", plain;
  std::size_t at = 1;
  for (; at < rest.size() && rest[at] != quote; ++at) {
    const bool is_escaped = rest[at] == '\\' && at + 1 < rest.size();
    at += is_escaped ? 1 : 0;
    if (rest[at] == '"' || (is_escaped && rest[at] != '\'')) json += '\\';
    json += rest[at];
    plain += rest[at];
  }
  if (at == rest.size()) return std::nullopt;
  rest.remove_prefix(at + 1);
  const nlohmann::json decoded = parse_json(json + "\"");  // which takes nothing but UTF-8
  const std::string text = decoded.is_string() ? decoded.get<std::string>() : plain;
  return is_label_list(text) ? std::nullopt : std::optional(std::string(trim(text)));
}

/// The items of ['a', 'b'], ["a","b"], [a, b], [1 2], ('a',) or {'a'}. None if the text is no such list.
std::optional<CellParts> items_in_brackets(std::string_view text) {
  if (text.size() < 2 || !is_one_of(std::string{text.front(), text.back()}, {"[]", "()", "{}"})) return std::nullopt;
  std::string_view rest = trim(text.substr(1, text.size() - 2));
  if (!rest.starts_with('\'') && !rest.starts_with('"')) {
    const CellParts by_commas = parts_of_cell(rest, ","), by_spaces = parts_of_cell(rest, " ");
    if (text.front() == '(' || rest.find_first_of("[]{}") != std::string_view::npos) return std::nullopt;
    return are_all_numbers(by_spaces) ? by_spaces : by_commas;
  }
  CellParts items;
  for (; !rest.empty(); rest.remove_prefix(std::min(rest.find_first_not_of(", "), rest.size()))) {
    const auto item = rest.front() == '\'' || rest.front() == '"' ? take_quoted(rest) : std::nullopt;
    if (!item) return std::nullopt;
    items.push_back(*item);
  }
  return items;
}

/// Whether the cells are lists in brackets. A class such as [unknown] among others is none.
bool are_in_brackets(const FirstRows& cells) {
  bool are_all = !cells.empty();
  for (const auto& [text, row] : cells) {
    const std::optional<CellParts> items = items_in_brackets(text);
    if (items && (items->size() > 1 || text == "[]")) return true;
    are_all = are_all && items && (are_all_numbers(*items) || text.find_first_of("'\"") == 1);
  }
  return are_all;
}

/// Whether all cells are like 0 1 1 0, with a place for each class.
bool are_indicator_vectors(const std::map<std::string, CellParts>& lists) {
  const auto is_vector = [&](const auto& cell) {
    const auto is_bit = [](const std::string& part) { return part == "0" || part == "1"; };
    return cell.second.size() == lists.begin()->second.size() && std::ranges::all_of(cell.second, is_bit);
  };
  return lists.size() > 1 && lists.begin()->second.size() > 1 && std::ranges::all_of(lists, is_vector);
}

/// Whether the cells are like [0, 10] and [10, 20], the bins of a measurement.
bool are_ranges(const std::map<std::string, CellParts>& lists) {
  std::map<double, double> ranges;
  for (const auto& [text, parts] : lists) {
    if (parts.size() != 2 || !are_all_numbers(parts)) return false;
    const double low = config::parse_number(parts[0]).value_or(0), high = config::parse_number(parts[1]).value_or(0);
    if (low >= high || !ranges.emplace(low, high).second) return false;
  }
  const auto overlap = [](const auto& one, const auto& next) { return one.second > next.first; };
  return ranges.size() > 1 && std::ranges::adjacent_find(ranges, overlap) == ranges.end();
}

/// Whether the column is called tags, labels or the like.
bool is_named_for_several(const std::string& column) {
  const WordList plurals{"labels", "tags", "classes", "categories", "genres", "attributes", "findings"};
  return std::ranges::any_of(plurals, [&](std::string_view plural) { return lowercase(column).ends_with(plural); });
}

/// What the cells say of one separator.
class SeparatorEvidence {
 public:
  enum class Reading : std::uint8_t { kNames, kLikelyNames, kInDoubt, kLists };

  SeparatorEvidence(const FirstRows& cells, const ClassSet& declared, std::string_view separator)
      : declared_(declared), separator_(separator) {
    for (const auto& [text, row] : cells) {
      const CellParts& parts = lists_[text] = parts_of_cell(text, separator);
      const ClassSet own(parts.begin(), parts.end());
      const bool is_new = sets_.insert(own).second;
      if (is_new && parts.size() > 1) combinations_.push_back(own);
      for (std::size_t place = 0; place < parts.size(); ++place) {
        Part& part = parts_[parts[place]];
        if (is_new) part.sets.insert(sets_.size());
        if (parts.size() > 1) (place == 0 ? part.leads : part.follows) = true;
      }
      if (parts.size() < 2) continue;
      // The example is the first cell that most looks like a list.
      const auto rank = std::pair(!is_of_classes(own) && !are_all_numbers(parts), row);
      if (example_.empty() || rank < example_rank_) std::tie(example_, example_rank_) = std::pair(text, rank);
    }
  }

  [[nodiscard]] Reading reading(const LabelFile& file) const {
    using enum Reading;
    if (combinations_.empty()) return kNames;
    const bool are_declared = share([&](const ClassSet& set) { return is_declared(set); }) == 1;
    if (are_declared || are_indicator_vectors(lists_)) return kLists;
    if (separator_ == "|") return are_paths() ? kInDoubt : kLists;
    if (std::ranges::all_of(lists_, [](const auto& cell) { return are_all_numbers(cell.second); })) {
      return are_lists_of_numbers(!file.columns.empty()) ? kLists : kInDoubt;
    }
    const bool by_spaces = separator_ == kSpaceSeparator;
    const double of_classes = share([&](const ClassSet& set) { return is_of_classes(set); });
    const double recombined = share([&](const ClassSet& set) { return count_parts(set, &Part::recurs) == set.size(); });
    const auto extending = std::ranges::count_if(combinations_, [&](const ClassSet& set) { return extends(set); });
    const bool are_nested = extending >= 4 && 2 * extending > std::ssize(sets_);
    // The words of names keep their places, as in "ace of spades", and hardly give more names than there are words.
    const auto moving = std::ranges::count_if(parts_, [](const auto& part) { return part.second.moves(); });
    const bool has_triples = share([](const ClassSet& set) { return set.size() > 2; }) > 0;
    const bool are_mixed_freely = sets_.size() > parts_.size() && recombined >= 0.75 &&
                                  (3 * moving >= std::ssize(parts_) || (are_nested && has_triples));
    // With "orange" and "juice", "orange juice" may be a class too.
    const bool are_of_classes = of_classes > 0.5 && (!by_spaces || combinations_.size() >= 3);
    // Names such as "sandy clay loam" and "chicken soup" share their words just as lists of tags do.
    const bool may_be_names =
        (by_spaces && !is_named_for_several(file.label_column)) || (separator_ != ";" && has_inseparable_parts());
    if (are_mixed_freely || are_of_classes) return may_be_names ? kInDoubt : kLists;
    const bool has_numbers = share([](const ClassSet& set) { return are_all_numbers({set.begin(), set.end()}); }) > 0;
    if (of_classes > 0 || are_nested || has_numbers) return kInDoubt;
    if (by_spaces) return kNames;
    if (share([&](const ClassSet& set) { return count_parts(set, &Part::moves) > 0; }) >= 0.5) return kInDoubt;
    return recombined >= 0.75 ? kLikelyNames : kNames;
  }

  /// A cell with the separator in it, and its first row.
  [[nodiscard]] const std::string& example() const { return example_; }
  [[nodiscard]] std::int64_t example_row() const { return example_rank_.second; }

 private:
  struct Part {
    [[nodiscard]] bool recurs() const { return sets.size() > 1; }
    [[nodiscard]] bool moves() const { return leads && follows; }

    /// The numbers of the sets that have it.
    std::set<std::size_t> sets;
    /// Whether it is the first of several parts in some cell, and a later one in some cell.
    bool leads = false;
    bool follows = false;
  };

  [[nodiscard]] double share(const std::function<bool(const ClassSet&)>& holds) const {
    return static_cast<double>(std::ranges::count_if(combinations_, holds)) / static_cast<double>(combinations_.size());
  }
  [[nodiscard]] std::size_t count_parts(const ClassSet& set, bool (Part::*holds)() const) const {
    return std::ranges::count_if(set, [&](const std::string& part) { return (parts_.at(part).*holds)(); });
  }
  [[nodiscard]] bool is_declared(const ClassSet& set) const {
    return std::ranges::all_of(set, [&](const std::string& part) { return declared_.contains(composed(part)); });
  }
  /// Whether each part is a class by itself.
  [[nodiscard]] bool is_of_classes(const ClassSet& set) const {
    const auto is_class = [&](const std::string& part) { return lists_.contains(part) || is_declared({part}); };
    return set.size() > 1 && std::ranges::all_of(set, is_class);
  }
  /// Whether another cell has all its parts but one.
  [[nodiscard]] bool extends(const ClassSet& set) const {
    return std::ranges::any_of(set, [&](const std::string& part) {
      ClassSet fewer = set;
      fewer.erase(part);
      return sets_.contains(fewer);
    });
  }
  /// Whether two parts only ever occur together, as the words of one name would.
  [[nodiscard]] bool has_inseparable_parts() const {
    std::set<std::set<std::size_t>> seen;
    return std::ranges::any_of(parts_, [&](const auto& part) { return !seen.insert(part.second.sets).second; });
  }
  /// Whether no later part ever comes first, as in Men|Shoes and Home|Kitchen|Pans.
  [[nodiscard]] bool are_paths() const {
    const auto comes_first = [&](const auto& part) {
      return part.second.follows && (part.second.leads || lists_.contains(part.first));
    };
    return combinations_.size() > 2 && std::ranges::none_of(parts_, comes_first);
  }
  /// Without a header, as many numbers in each row are more likely columns, such as a class and a box.
  [[nodiscard]] bool are_lists_of_numbers(bool has_header) const {
    bool lengths_differ = false;
    for (const auto& [text, parts] : lists_) {
      if (ClassSet(parts.begin(), parts.end()).size() < parts.size()) return false;
      if (!std::ranges::all_of(parts, [](const auto& part) { return class_number(part).has_value(); })) return false;
      lengths_differ = lengths_differ || parts.size() != lists_.begin()->second.size();
    }
    // One comma in each number may be a decimal one.
    const bool may_be_decimals = separator_ == "," && share([](const ClassSet& set) { return set.size() > 2; }) == 0 &&
                                 share([&](const ClassSet& set) { return is_of_classes(set); }) <= 0.5;
    return (lengths_differ || has_header) && !may_be_decimals;
  }

  const ClassSet& declared_;
  std::string_view separator_;
  /// The parts of each cell, their distinct sets, and those sets that have several.
  std::map<std::string, CellParts> lists_;
  std::set<ClassSet> sets_;
  std::vector<ClassSet> combinations_;
  std::map<std::string, Part> parts_;
  std::string example_;
  std::pair<bool, std::int64_t> example_rank_;
};

struct SeparatorGuess {
  SeparatorEvidence::Reading reading = SeparatorEvidence::Reading::kNames;
  std::string separator, example;
  std::int64_t row = 0;
};

/// The first separator that the cells say anything for. Spaces come last, since the labels of any list may have them.
SeparatorGuess guess_separator(const LabelFile& file, const FirstRows& cells, const ClassSet& declared) {
  for (const std::string_view separator : WordList{"|", ";", ",", kSpaceSeparator}) {
    const std::string_view mark = separator == kSpaceSeparator ? " " : separator;
    if (std::ranges::all_of(cells, [&](const auto& cell) { return cell.first.find(mark) == std::string::npos; })) {
      continue;
    }
    const SeparatorEvidence evidence(cells, declared, separator);
    const SeparatorEvidence::Reading reading = evidence.reading(file);
    if (reading == SeparatorEvidence::Reading::kNames) continue;
    return {reading, std::string(separator), evidence.example(), evidence.example_row()};
  }
  return {};
}

void refuse_doubt(LabelFile& file, const std::string& separator, const std::string& cell, std::int64_t row) {
  file.refuse(row, excerpt(cell) + " may be several labels, or one class",
              fmt::format("Add data.label_separator={} for the first, or data.label_separator={} for the second.{}",
                          shell_word(separator), kNoSeparator,
                          file.columns.empty() ? " If these are columns, add data.label_column=NUMBER." : ""));
}

/// Notes a doubt in the file.
std::optional<std::string> settle_separator(LabelFile& file, const FirstRows& cells, const ClassSet& declared) {
  using enum SeparatorEvidence::Reading;
  const auto [reading, separator, example, row] = guess_separator(file, cells, declared);
  if (reading == kLikelyNames) {
    file.warning = fmt::format("taking {} in {} as one class; if it is several labels, add data.label_separator={}",
                               excerpt(example), file.path, shell_word(separator));
  }
  if (reading == kInDoubt) refuse_doubt(file, separator, example, row);
  return reading == kLists ? std::optional(separator) : std::nullopt;
}

/// Keeps the first row of each image, with the labels of all its rows.
void join_rows_of_images(LabelFile& file) {
  std::map<std::pair<std::string, Role>, std::size_t> places;
  std::vector<LabelRow> rows;
  for (LabelRow& row : file.rows) {
    const auto [found, is_new] = places.try_emplace({row.path, row.split}, rows.size());
    if (is_new) {
      rows.push_back(std::move(row));
    } else if (std::string& all = rows[found->second].label; !row.label.empty()) {
      all = label_list(labels_in(all.append(1, '\0').append(row.label)));
    }
  }
  file.rows = std::move(rows);
}

/// Replaces each vector by the numbers of its ones, and makes each of its places a class.
void number_the_ones(LabelFile& file, std::map<std::string, CellParts>& lists) {
  while (file.classes.size() < lists.begin()->second.size()) {
    file.classes.push_back(std::to_string(file.classes.size()));
  }
  for (auto& [text, parts] : lists) {
    for (std::size_t place = 0; place < parts.size(); ++place) {
      parts[place] = parts[place] == "1" ? file.classes[place] : "";
    }
  }
}

}  // namespace

std::optional<std::string> evident_separator(const LabelFile& file, const std::vector<std::string>& declared) {
  const ClassSet classes = composed_set(declared);
  const FirstRows cells = file.has_lists ? FirstRows() : cells_to_split(file, classes);
  const SeparatorGuess guess = are_in_brackets(cells) ? SeparatorGuess() : guess_separator(file, cells, classes);
  return guess.reading == SeparatorEvidence::Reading::kLists ? std::optional(guess.separator) : std::nullopt;
}

void split_cells(LabelFile& file, const std::vector<std::string>& declared, const ListRules& rules) {
  std::optional<std::string> separator = rules.separator;
  if (file.has_lists || separator == kNoSeparator) return;
  file.has_lists = true;
  if (separator == kRowSeparator) return join_rows_of_images(file);
  const ClassSet classes = composed_set(declared);
  const FirstRows cells = cells_to_split(file, classes);
  const bool has_brackets = are_in_brackets(cells);
  if (!has_brackets && !separator) separator = settle_separator(file, cells, classes);
  if (!has_brackets && !separator) return;

  std::map<std::string, CellParts> lists;
  for (const auto& [text, row] : cells) {
    const std::optional<CellParts> items = has_brackets ? items_in_brackets(text) : parts_of_cell(text, *separator);
    const CellParts& parts = lists[text] = items.value_or(CellParts{text});
    const bool are_figures =
        parts.size() > 1 && are_all_numbers(parts) && std::ranges::any_of(parts, [&](auto& part) {
          return !class_number(part) && part.find_first_of(".-") != std::string::npos && !classes.contains(part);
        });
    if (!are_figures && (items || (!text.starts_with('[') && !text.ends_with(']')))) continue;
    file.refuse(row, excerpt(text) + " is no list of classes",
                "Write a list as in ['cat', 'dog'] or [0, 3], or name another column with data.label_column.");
  }
  if (are_indicator_vectors(lists)) number_the_ones(file, lists);
  if (has_brackets && !separator && are_ranges(lists)) {
    refuse_doubt(file, ",", cells.begin()->first, cells.begin()->second);
  }
  // A file without any label, as test images have it, does not say that they have no class.
  const bool has_labels = std::ranges::any_of(file.rows, [](const LabelRow& row) { return !row.label.empty(); });
  file.has_bare_lists = !has_brackets;
  const bool takes_empty_cells = rules.empty_cells == "no_class" && has_labels;
  for (LabelRow& row : file.rows) {
    if (const auto found = lists.find(row.label); found != lists.end()) {
      row.label = label_list(found->second);
    } else if (row.label.empty() && takes_empty_cells) {
      row.label = label_list({});
    }
  }
}

}  // namespace keel::data
