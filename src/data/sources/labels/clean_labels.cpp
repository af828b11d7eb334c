// Checks the labels of a label file against each other.
#include <spdlog/fmt/fmt.h>

#include <map>
#include <set>
#include <utility>

#include "config/value.h"
#include "core/text.h"
#include "data/sources/labels/cell_lists.h"
#include "data/sources/labels/label_lists.h"

namespace keel::data {
namespace {

constexpr std::string_view kDeclareIt = "If it is a class, list all classes in a classes.txt in the data set's folder.";

/// What is known of one text in the column of the classes.
struct Spelling {
  std::int64_t rows = 0;
  std::int64_t first_row = 0;
  bool is_declared = false;
  /// The class that it stands for. It is empty for a missing value.
  std::string meaning;
};

using Spellings = std::map<std::string, Spelling>;
using SpellingRef = const Spellings::value_type*;

/// The label without case and punctuation. It is empty unless a word is left, so for C++ and for 1.5.
std::string word_without_marks(const std::string& label) {
  std::string word = folded(label);
  std::erase_if(word, [](char c) { return std::string_view(" ._-,;:'!?").find(c) != std::string_view::npos; });
  return word.size() < 3 || word.find_first_of("0123456789") != std::string::npos ? "" : word;
}

void refuse_near_duplicate(LabelFile& file, const Spellings::value_type& rare, const Spellings::value_type& usual) {
  file.refuse(rare.second.first_row,
              fmt::format("the label {} is much like {}, which has {}", excerpt(rare.first), excerpt(usual.first),
                          count_of(usual.second.rows, "row")),
              fmt::format("Spell them alike. {}", kDeclareIt));
}

void join_near_duplicates(LabelFile& file, Spellings& spellings) {
  std::vector<Spellings::value_type*> commonest_first;
  for (auto& row : spellings) {
    if (!row.second.meaning.empty()) commonest_first.push_back(&row);
  }
  std::stable_sort(commonest_first.begin(), commonest_first.end(), [](SpellingRef a, SpellingRef b) {
    return std::pair{a->second.is_declared, a->second.rows} > std::pair{b->second.is_declared, b->second.rows};
  });
  std::map<std::string, SpellingRef> by_form;
  std::map<std::string, SpellingRef> by_letters;
  std::map<std::string, SpellingRef> by_word;
  for (Spellings::value_type* row : commonest_first) {
    auto& [label, own] = *row;
    const auto* same = by_form.emplace(composed(label), row).first->second;
    const auto* in_case = by_letters.emplace(folded(label), row).first->second;
    const std::string word = word_without_marks(label);
    const auto* in_marks = word.empty() ? row : by_word.emplace(word, row).first->second;
    // The letters A and a are two classes.
    const bool is_letter = std::ranges::count_if(composed(label), [](unsigned char c) { return c >> 6U != 2; }) == 1;
    if (same != row) {
      own.meaning = same->second.meaning;
    } else if (own.is_declared || is_letter) {
      continue;
    } else if (in_case != row && (own.rows == 1 || 4 * own.rows <= in_case->second.rows)) {
      own.meaning = in_case->second.meaning;
    } else if (in_case != row || in_marks != row) {
      refuse_near_duplicate(file, *row, in_case != row ? *in_case : *in_marks);
    }
  }
}

/// Whether one character is added, left out or changed, or two neighbours are exchanged.
bool is_one_typo_from(std::string_view a, std::string_view b) {
  const std::size_t start = std::ranges::mismatch(a, b).in1 - a.begin();
  a.remove_prefix(start);
  b.remove_prefix(start);
  while (!a.empty() && !b.empty() && a.back() == b.back()) {
    a.remove_suffix(1);
    b.remove_suffix(1);
  }
  return std::max(a.size(), b.size()) == 1 || (a.size() == 2 && b.size() == 2 && a[0] == b[1] && a[1] == b[0]);
}

void refuse_misspelling(LabelFile& file, const Spellings& spellings) {
  constexpr std::int64_t kManyRows = 8;
  std::vector<SpellingRef> common;
  for (const auto& row : spellings) {
    if (row.second.rows >= kManyRows && row.second.meaning == row.first) common.push_back(&row);
  }
  for (const auto& row : spellings) {
    const auto& [label, own] = row;
    if (own.rows > 1 || own.is_declared || own.meaning != label || word_without_marks(label).empty()) continue;
    for (const auto* usual : common) {
      if (is_one_typo_from(row.first, usual->first)) refuse_near_duplicate(file, row, *usual);
    }
  }
}

void refuse_measurements(LabelFile& file, const Spellings& spellings) {
  constexpr std::int64_t kManyValues = 20;
  const auto is_fraction = [](const auto& row) {
    return !row.second.is_declared && config::parse_number(row.first) && !config::parse_integer(row.first);
  };
  if (std::ranges::count_if(spellings, is_fraction) < kManyValues) return;
  const auto& [label, own] = *std::ranges::find_if(spellings, is_fraction);
  file.refuse(own.first_row, fmt::format("{} is one of many fractions, which look like measurements", excerpt(label)),
              fmt::format("Name a column of classes with data.label_column. {}", kDeclareIt));
}

}  // namespace

bool marks_missing_value(const std::string& label) {
  return is_one_of(label,
                   {"NaN", "nan", "NA", "N/A", "n/a", "#N/A", "<NA>", "null", "NULL", "None", "-1", "-1.0", "?"});
}

void clean_labels(LabelFile& file, const std::vector<std::string>& declared, const ListRules& rules) {
  split_cells(file, declared, rules);
  std::set<std::string> classes;
  for (const auto* names : {&declared, &std::as_const(file.classes)}) {
    for (const std::string& name : *names) classes.insert(composed(name));
  }
  Spellings spellings;
  for (const LabelRow& row : file.rows) {
    for (const std::string& label : labels_in(row.label)) {
      Spelling& own = spellings[label];
      if (own.rows++ > 0) continue;
      own.first_row = row.number;
      own.is_declared = classes.contains(composed(label));
      if (own.is_declared || !marks_missing_value(label)) own.meaning = label;
    }
  }
  refuse_measurements(file, spellings);
  join_near_duplicates(file, spellings);
  if (!file.problem) refuse_misspelling(file, spellings);
  for (LabelRow& row : file.rows) {
    std::vector<std::string> labels = labels_in(row.label);
    if (labels.empty()) continue;
    for (std::string& label : labels) label = spellings.at(label).meaning;
    std::erase(labels, "");
    row.label = labels.empty() ? "" : label_list(std::move(labels));
  }
}

}  // namespace keel::data
