#include "config/yaml_reader.h"

#include <spdlog/fmt/fmt.h>
#include <yaml-cpp/anchor.h>
#include <yaml-cpp/emitterstyle.h>
#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/exceptions.h>
#include <yaml-cpp/parser.h>

#include <algorithm>
#include <map>
#include <memory>
#include <sstream>

#include "core/text.h"
#include "keel/error.h"

namespace keel::config {
namespace {

struct Tree {
  enum class Kind : std::uint8_t { kNull, kText, kList, kMap };

  Kind kind = Kind::kNull;
  int line = 0;
  std::string text;
  /// A map's keys and values take turns. An alias shares the node of its anchor.
  std::vector<std::shared_ptr<const Tree>> children;
  // With aliases expanded:
  std::int64_t values = 1;
  std::int64_t depth = 1;
  std::int64_t bytes = 0;
};

[[noreturn]] void refuse(const std::string& name, int line, std::string_view cause, const std::string& fix) {
  throw InputError(fmt::format("{}:{}: {}", name, line, cause), fix);
}

/// Builds the tree from the parser's events, so that a limit stops the parser as soon as it is passed.
class TreeBuilder final : public YAML::EventHandler {
 public:
  explicit TreeBuilder(std::string name) : name_(std::move(name)) {}

  [[nodiscard]] const Tree* root() const { return root_.get(); }

  void OnDocumentStart(const YAML::Mark& mark) override {
    // yaml-cpp finds empty documents without end in some broken files.
    constexpr int kMostDocuments = 100;
    if (++documents_ > kMostDocuments) refuse(name_, mark.line + 1, "this is not valid YAML.", "Check that line.");
  }
  void OnDocumentEnd() override {}
  void OnNull(const YAML::Mark& mark, YAML::anchor_t anchor) override { finish({.line = mark.line + 1}, anchor); }
  void OnScalar(const YAML::Mark& mark, const std::string& /*tag*/, YAML::anchor_t anchor,
                const std::string& value) override {
    finish({.kind = Tree::Kind::kText, .line = mark.line + 1, .text = value, .bytes = std::ssize(value)}, anchor);
  }
  void OnAlias(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    const auto found = anchors_.find(anchor);
    if (found == anchors_.end()) {
      refuse(name_, mark.line + 1, "an alias is inside its own anchor.", "Remove the alias.");
    }
    attach(found->second, mark.line + 1);
  }
  void OnSequenceStart(const YAML::Mark& mark, const std::string& /*tag*/, YAML::anchor_t anchor,
                       YAML::EmitterStyle::value /*style*/) override {
    open(Tree::Kind::kList, mark, anchor);
  }
  void OnMapStart(const YAML::Mark& mark, const std::string& /*tag*/, YAML::anchor_t anchor,
                  YAML::EmitterStyle::value /*style*/) override {
    open(Tree::Kind::kMap, mark, anchor);
  }
  void OnSequenceEnd() override { close(); }
  void OnMapEnd() override { close(); }

 private:
  void open(Tree::Kind kind, const YAML::Mark& mark, YAML::anchor_t anchor) {
    check_depth(std::ssize(open_) + 1, mark.line + 1);
    open_.emplace_back(Tree{.kind = kind, .line = mark.line + 1}, anchor);
  }

  void close() {
    auto [node, anchor] = std::move(open_.back());
    open_.pop_back();
    finish(std::move(node), anchor);
  }

  void finish(Tree node, YAML::anchor_t anchor) {
    const auto shared = std::make_shared<const Tree>(std::move(node));
    if (anchor != YAML::NullAnchor) anchors_[anchor] = shared;
    attach(shared, shared->line);
  }

  void attach(const std::shared_ptr<const Tree>& node, int line) {
    if (open_.empty()) {
      if (node->kind == Tree::Kind::kNull) return;
      if (root_) refuse(name_, line, "a second YAML document starts here.", "Check the indent, and remove any ---.");
      root_ = node;
      return;
    }
    Tree& parent = open_.back().first;
    parent.children.push_back(node);
    parent.values += node->values;
    parent.bytes += node->bytes;
    parent.depth = std::max(parent.depth, node->depth + 1);
    check_depth(parent.depth, line);
    if (parent.values > kMaxYamlValues || parent.bytes > kMaxYamlBytes) {
      refuse(name_, line,
             fmt::format("with its aliases expanded, the file passes the limit of {} values or {}.",
                         with_commas(kMaxYamlValues), format_bytes(kMaxYamlBytes)),
             "Keep only settings in it.");
    }
  }

  void check_depth(std::int64_t depth, int line) const {
    if (depth <= kMaxYamlDepth) return;
    refuse(name_, line, fmt::format("the nesting passes the limit of {} levels.", kMaxYamlDepth),
           "Settings need only two: a section and a key.");
  }

  std::string name_;
  int documents_ = 0;
  std::vector<std::pair<Tree, YAML::anchor_t>> open_;
  std::map<YAML::anchor_t, std::shared_ptr<const Tree>> anchors_;
  std::shared_ptr<const Tree> root_;
};

RawValue to_value(const Tree& node, const std::string& key, const std::string& name) {
  if (node.kind == Tree::Kind::kText) return {.items = {node.text}};
  RawValue value{.is_list = node.kind == Tree::Kind::kList};
  for (const auto& item : node.children) {
    if (item->kind != Tree::Kind::kText) {
      refuse(name, item->line, excerpt(key) + " has a list item that is empty or nested.", "Write it as [a, b].");
    }
    value.items.push_back(item->text);
  }
  return value;
}

/// The entries of a map, in order. What a merge key (<<) brings in yields to the map's own keys.
// NOLINTNEXTLINE(misc-no-recursion): bounded by kMaxYamlDepth
std::vector<Entry> flatten(const Tree& map, const std::string& prefix, const std::string& name) {
  if (map.kind != Tree::Kind::kMap) {
    refuse(name, map.line, "expected settings of the form `key: value`.", "Put a colon and a space after each key.");
  }
  std::vector<Entry> entries;
  std::map<std::string, int> lines;
  const auto claim = [&](const std::string& key, int line) {
    const auto [first, is_new] = lines.emplace(key, line);
    if (is_new) return;
    refuse(name, line, fmt::format("{} is given twice, first on line {}.", excerpt(key), first->second),
           "Merge the two, or remove one.");
  };

  std::vector<const Tree*> merged;
  for (std::size_t i = 0; i + 1 < map.children.size(); i += 2) {
    const Tree& key = *map.children[i];
    const Tree& value = *map.children[i + 1];
    constexpr std::size_t kLongestKey = 200;
    if (key.kind != Tree::Kind::kText || key.text.size() > kLongestKey) {
      refuse(name, key.line, "this is not the name of a key.", "Write `key: value`.");
    }
    if (key.text == "<<") {
      if (value.kind == Tree::Kind::kList) {
        for (const auto& item : value.children) merged.push_back(item.get());
      } else {
        merged.push_back(&value);
      }
      continue;
    }
    const std::string dotted = prefix + key.text;
    claim(dotted, key.line);
    if (value.kind != Tree::Kind::kMap) {
      entries.push_back({.key = dotted, .value = to_value(value, dotted, name), .line = key.line});
      continue;
    }
    for (Entry& entry : flatten(value, dotted + ".", name)) {
      claim(entry.key, entry.line);
      entries.push_back(std::move(entry));
    }
  }
  for (const Tree* source : merged) {
    for (Entry& entry : flatten(*source, prefix, name)) {
      if (lines.emplace(entry.key, entry.line).second) entries.push_back(std::move(entry));
    }
  }
  return entries;
}

/// Undoes what copying from a web page adds: code fences, and no-break spaces in an indent or after a colon.
std::string without_paste_marks(std::string_view text) {
  constexpr std::string_view kNoBreakSpace = "\xc2\xa0";
  std::string clean;
  for (const std::string& line : split(text, '\n')) {
    bool separates = true;  // only spaces have come since the line began, or since a colon
    for (std::string_view rest = line.starts_with("```") ? "" : std::string_view(line); !rest.empty();) {
      const bool pasted = separates && rest.starts_with(kNoBreakSpace);
      const char c = pasted ? ' ' : rest.front();
      rest.remove_prefix(pasted ? kNoBreakSpace.size() : 1);
      if (c != ' ' && c != '\t') separates = c == ':';
      clean += c;
    }
    clean += '\n';
  }
  return clean;
}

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
  const std::string text = without_paste_marks(decode_text(bytes));
  if (const auto error = encoding_error(text, name)) throw InputError(*error);
  refuse_tab_indents(text, name);
  std::istringstream stream(text);
  TreeBuilder builder(name);
  try {
    YAML::Parser parser(stream);
    while (parser.HandleNextDocument(builder)) {
    }
  } catch (const YAML::Exception& error) {
    refuse(name, std::max(error.mark.line, 0) + 1, fmt::format("this is not valid YAML ({}).", error.msg),
           "Check the indent, the brackets and the quotes on that line and the one before.");
  }
  return builder.root() == nullptr ? std::vector<Entry>() : flatten(*builder.root(), "", name);
}

}  // namespace keel::config
