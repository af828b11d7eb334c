#include "config/yaml_reader.h"

#include <spdlog/fmt/fmt.h>
#include <yaml-cpp/anchor.h>
#include <yaml-cpp/emitterstyle.h>
#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/exceptions.h>
#include <yaml-cpp/parser.h>

#include <algorithm>
#include <map>
#include <sstream>

#include "core/text.h"
#include "keel/error.h"

namespace keel::config {
namespace {

[[noreturn]] void refuse(const std::string& name, int line, std::string_view cause, const std::string& fix) {
  throw InputError(fmt::format("{}:{}: {}", name, line, cause), fix);
}

/// Collects the entries from the parser's events, so that a limit stops the parser as soon as it is passed.
class EntryCollector final : public YAML::EventHandler {
 public:
  explicit EntryCollector(std::string name) : name_(std::move(name)) {}

  [[nodiscard]] const std::vector<Entry>& entries() const { return entries_; }

  void OnDocumentStart(const YAML::Mark& mark) override {
    // yaml-cpp finds empty documents without end in some broken files.
    constexpr int kMostDocuments = 100;
    if (++documents_ > kMostDocuments) fail(mark, "this is not valid YAML.", "Check that line.");
  }
  void OnDocumentEnd() override {}

  void OnNull(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    if (!prefixes_.empty()) add({}, mark, anchor);  // an empty document holds nothing
  }
  void OnScalar(const YAML::Mark& mark, const std::string& /*tag*/, YAML::anchor_t anchor,
                const std::string& text) override {
    add({.items = {text}}, mark, anchor);
  }
  void OnAlias(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    if (!anchors_.contains(anchor)) {
      fail(mark, "an alias stands for a section, or is inside its own anchor.", "Write out its values.");
    }
    add(anchors_.at(anchor), mark, YAML::NullAnchor);
  }

  void OnSequenceStart(const YAML::Mark& mark, const std::string& /*tag*/, YAML::anchor_t anchor,
                       YAML::EmitterStyle::value /*style*/) override {
    require_value_position(mark);
    entries_.back().value.is_list = true;
    list_anchor_ = anchor;
    expected_ = Expected::kItem;
  }
  void OnSequenceEnd() override {
    if (list_anchor_ != YAML::NullAnchor) anchors_[list_anchor_] = entries_.back().value;
    expected_ = Expected::kKey;
  }

  void OnMapStart(const YAML::Mark& mark, const std::string& /*tag*/, YAML::anchor_t /*anchor*/,
                  YAML::EmitterStyle::value /*style*/) override {
    if (expected_ == Expected::kRoot) {
      prefixes_.emplace_back();
    } else {
      require_value_position(mark);
      prefixes_.push_back(entries_.back().key + ".");
      entries_.pop_back();  // a section is no entry
    }
    expected_ = Expected::kKey;
    if (std::ssize(prefixes_) <= kMaxYamlDepth) return;
    fail(mark, fmt::format("the nesting passes the limit of {} levels.", kMaxYamlDepth),
         "Settings need only two: a section and a key.");
  }
  void OnMapEnd() override {
    prefixes_.pop_back();
    if (prefixes_.empty()) expected_ = Expected::kEnd;
  }

 private:
  /// A value or a list item belongs to the last entry.
  enum class Expected : std::uint8_t { kRoot, kKey, kValue, kItem, kEnd };

  [[noreturn]] void fail(const YAML::Mark& mark, std::string_view cause, const std::string& fix) const {
    refuse(name_, mark.line + 1, cause, fix);
  }

  /// Anything but a text may only come after a key. yaml-cpp takes an unclosed bracket for the start of a nested map,
  /// and finds the syntax error only later.
  void require_value_position(const YAML::Mark& mark) const {
    switch (expected_) {
      case Expected::kValue:
        return;
      case Expected::kRoot:
        fail(mark, "expected settings of the form `key: value`.", "Put a colon and a space after each key.");
      case Expected::kKey:
        fail(mark, "this is not the name of a key.", "Write `key: value`, and check for an unclosed bracket.");
      case Expected::kItem:
        fail(mark, excerpt(entries_.back().key) + " has a list item that is empty or nested.",
             "Write it as [a, b], and check for an unclosed bracket.");
      case Expected::kEnd:
        fail(mark, "a second YAML document starts here.", "Check the indent, and remove any ---.");
    }
  }

  /// Takes a text, a null, or the list that an alias stands for.
  void add(const RawValue& value, const YAML::Mark& mark, YAML::anchor_t anchor) {
    constexpr std::size_t kLongestKey = 200;
    values_ += std::max<std::int64_t>(std::ssize(value.items), 1);
    for (const std::string& item : value.items) bytes_ += std::ssize(item);
    if (values_ > kMaxYamlValues || bytes_ > kMaxYamlBytes) {
      fail(mark,
           fmt::format("with its aliases expanded, the file passes the limit of {} values or {}.",
                       with_commas(kMaxYamlValues), format_bytes(kMaxYamlBytes)),
           "Keep only settings in it.");
    }
    if (anchor != YAML::NullAnchor) anchors_[anchor] = value;

    const bool is_text = !value.is_list && !value.is_null();
    if (is_text && expected_ == Expected::kItem) {
      entries_.back().value.items.push_back(value.text());
    } else if (is_text && expected_ == Expected::kKey && value.text().size() <= kLongestKey) {
      const Entry& entry = entries_.emplace_back(Entry{.key = prefixes_.back() + value.text(), .line = mark.line + 1});
      if (const auto [first, is_new] = lines_.emplace(entry.key, entry.line); !is_new) {
        fail(mark, fmt::format("{} is given twice, first on line {}.", excerpt(entry.key), first->second),
             "Merge the two, or remove one.");
      }
      expected_ = Expected::kValue;
    } else {
      require_value_position(mark);
      entries_.back().value = value;
      expected_ = Expected::kKey;
    }
  }

  std::string name_;
  std::vector<Entry> entries_;
  Expected expected_ = Expected::kRoot;
  /// What comes before the keys of each open map, such as "model.".
  std::vector<std::string> prefixes_;
  /// The line of every key so far.
  std::map<std::string, int> lines_;
  std::map<YAML::anchor_t, RawValue> anchors_;
  YAML::anchor_t list_anchor_ = YAML::NullAnchor;
  std::int64_t documents_ = 0, values_ = 0, bytes_ = 0;
};

/// yaml-cpp takes some tabs as part of a value, and blames others on a later line.
void refuse_tab_indents(std::string_view text, const std::string& name) {
  int number = 0;
  for (const std::string& line : split(text, '\n')) {
    ++number;
    const std::size_t first = line.find_first_not_of(" \t");
    if (first != std::string::npos && line[first] != '#' && line.find('\t') < first) {
      refuse(name, number, "this line is indented with a tab, which YAML does not allow.", "Indent with spaces.");
    }
  }
}

}  // namespace

std::vector<Entry> read_yaml(std::string_view bytes, const std::string& name) {
  const std::string text = decode_text(bytes) + "\n";
  if (const auto error = encoding_error(text, name)) throw InputError(*error);
  refuse_tab_indents(text, name);
  std::istringstream stream(text);
  EntryCollector collector(name);
  try {
    YAML::Parser parser(stream);
    while (parser.HandleNextDocument(collector)) {
    }
  } catch (const YAML::Exception& error) {
    refuse(name, std::max(error.mark.line, 0) + 1, fmt::format("this is not valid YAML ({}).", error.msg),
           "Check the indent, the brackets and the quotes on that line and the one before.");
  }
  return collector.entries();
}

}  // namespace keel::config
