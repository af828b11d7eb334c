// The entries of another program's config. Each one is read, or known to change nothing, or refused.
#pragma once

#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "core/json.h"
#include "weights/families/recognised.h"

namespace keel::weights {

using Note = nlohmann::json;

/// An entry whose value is null counts as absent.
class Entries {
 public:
  /// `name` is such as "config.json". `way_out` tells the user how to be rid of an entry.
  Entries(const Note& object, std::string name, std::string file, std::string way_out);

  [[nodiscard]] bool has(const std::string& key) const { return object_.contains(key); }
  /// Null if it is absent.
  Note read(const std::string& key);
  /// Those of a nested object, which may be absent.
  Entries within(const std::string& key);
  /// Gives a value to each entry that is absent.
  void fill_in(const Note& defaults);

  /// For entries that cannot change the result. The names are separated by spaces.
  void pass_over(std::string_view keys);

  // These throw InputError.
  /// The entry must be absent, or have that value.
  void require(const std::string& key, const Note& expected);
  [[noreturn]] void refuse(const std::string& key, std::string_view why) const;
  void refuse_unread() const;

  /// "its config.json has hidden_act 'relu'", of those keys that it has.
  [[nodiscard]] std::string quote(std::string_view keys) const;

 private:
  Note object_ = Note::object();
  std::set<std::string> unread_;
  std::string name_, file_, way_out_;
};

/// Gathers what the entries say of Keel's settings. For each key the first word counts.
class Findings {
 public:
  explicit Findings(Recognised& found) : found_(found) {}

  [[nodiscard]] const ModelSettings& model() const { return found_.settings.model; }
  /// Whether it has been stated or asked for.
  [[nodiscard]] bool covers(const std::string& key) const;

  /// Null says nothing. A value that the key cannot take is asked for. `source` is from Entries::quote.
  void state(const std::string& key, const Note& value, const std::string& source);
  void state(const std::string& key, Entries& entries, const std::string& entry);
  /// For an entry that Keel cannot follow, in whose place the user can choose a value.
  void ask(const std::string& key, const std::string& source);

  /// The size in pixels that the position table was made for, as [height, width], and who says so.
  struct Table {
    Note size;
    std::string source;
  };
  std::optional<Table> table;
  /// Whether the notes name a model whose equations Keel has.
  bool is_vouched_for = false;

 private:
  Recognised& found_;
};

/// [side, side] for one number, [height, width] as it is, and null for anything else.
Note both_sides(const Note& size);

/// Sets the table of `findings`, and returns its size. Null if the entry is absent. Throws InputError.
Note read_table_size(Entries& entries, const std::string& key, Findings& findings);

/// States model.head_size of a ViT.
void state_heads(const Note& heads, const std::string& source, Findings& findings);

}  // namespace keel::weights
