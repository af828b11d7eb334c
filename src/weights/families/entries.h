// Reads the entries of another program's config into Keel's settings. Each entry is read, or known to change no result,
// or refused, so that no setting of the original model is ignored in silence.
#pragma once

#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "core/json.h"
#include "keel/settings.h"

namespace keel::weights {

/// One of Weights::notes, parsed, or a value within it.
using Note = nlohmann::json;

/// One JSON object of a config, which remembers the entries that nobody has read. A null entry counts as absent.
class Entries {
 public:
  /// `name` is such as "config.json". `remedy` tells the user how to remove an entry.
  Entries(const Note& object, std::string name, std::string file, std::string remedy);

  [[nodiscard]] bool has(const std::string& key) const { return object_.contains(key); }
  /// Returns null for an absent entry.
  Note read(const std::string& key);
  /// Returns the entries of a nested object, which may be absent.
  Entries within(const std::string& key);
  /// Gives a value to each entry that is absent.
  void set_defaults(const Note& defaults);
  /// Marks entries that cannot change the result as read. The names are separated by spaces.
  void ignore(std::string_view keys);

  // These throw InputError.
  /// The entry must be absent, or have that value.
  void require(const std::string& key, const Note& expected);
  [[noreturn]] void refuse(const std::string& key, std::string_view why) const;
  void refuse_unread() const;

  /// Returns a clause such as "its config.json has hidden_act 'relu'", about those of the keys that are present.
  [[nodiscard]] std::string quote(std::string_view keys) const;

 private:
  Note object_ = Note::object();
  std::set<std::string> unread_;
  std::string name_, file_, remedy_;
};

/// Settings that Keel will not guess. The weights cannot be used until the user has given them all.
struct MissingSetting {
  std::vector<std::string> keys;
  /// Why they are not known, as a clause.
  std::string cause;
  /// What to add, such as "data.fit=crop or data.fit=stretch".
  std::string fix;
};

/// What is known of weights that came without Keel's settings, and what is not.
struct Recognised {
  /// Such as "Hugging Face's ViT".
  std::string family;
  /// The architecture and the preprocessing.
  Settings settings;
  /// The keys whose values the weights' notes have given.
  std::vector<std::string> stated;
  /// What is taken from the family's conventions, in words.
  std::vector<std::string> assumptions;
  std::vector<MissingSetting> missing;
  /// The [height, width] in pixels that the position table was made for, or null, and the entry that says so.
  Note table_size;
  std::string table_source;
  /// Whether the notes name a model whose equations Keel has.
  bool is_known_model = false;

  [[nodiscard]] bool is_stated(const std::string& key) const;
  /// Whether the key is either stated or missing.
  [[nodiscard]] bool covers(const std::string& key) const;

  /// Sets the key, unless the value is null or the key is covered. A value that the key cannot take leaves it missing.
  /// `source` is from Entries::quote.
  void state(const std::string& key, const Note& value, const std::string& source);
  void state(const std::string& key, Entries& entries, const std::string& entry);
  /// States model.head_size of a ViT, from its number of heads.
  void state_heads(const Note& heads, const std::string& source);
  /// States model.mlp of a ViT whose MLP is not gated, unless `name` is null. Throws InputError if that is none of
  /// Keel's forms of GELU.
  void state_activation(const Note& name, const Entries& entries, const std::string& entry);
  /// Marks the key as missing, for an entry that Keel cannot follow.
  void ask(const std::string& key, const std::string& source);
  /// Sets `table_size` if the entry is present. Throws InputError.
  void read_table_size(Entries& entries, const std::string& key);
};

/// Returns [side, side] for one number, [height, width] as it is, and null for anything else.
Note both_sides(const Note& size);

}  // namespace keel::weights
