// Gathers what config files, their bases and presets assign.
#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "config/keys.h"

namespace keel::config {

inline constexpr std::string_view kDefaultPreset = "vrwkv7_tiny";

/// The names of the files of configs/, which are compiled into the program.
std::vector<std::string> preset_names();

// A folder with both of these is a run folder.
inline constexpr std::string_view kRunConfig = "config.yaml";
inline constexpr std::string_view kRunCheckpoints = "checkpoints";

/// Where a setting was given. The kinds are in the order of their precedence.
struct Origin {
  enum class Kind : std::uint8_t { kPreset, kFile, kCommandLine };

  Kind kind = Kind::kCommandLine;
  /// "my.yaml:6"
  std::string place;
};

struct Assignment {
  RawValue value;
  Origin origin;
};

/// The assignments by dotted key.
using Assignments = std::map<std::string, Assignment>;

/// Adds an assignment in place of any earlier one. Throws InputError for an unknown key or a value that does not suit
/// it.
void assign(Assignments& assignments, const std::string& key, const Assignment& assignment);

/// Which keys a kind of config file has. The default is Keel's own.
struct Dialect {
  /// The key that names a file's bases.
  std::string_view base = "base";
  bool (*is_section)(std::string_view name) = config::is_section;
  void (*assign)(Assignments& assignments, const std::string& key, const Assignment& assignment) = config::assign;
};

/// All that a file or a preset assigns, itself or through its bases. A file wins over a preset of the same name.
Assignments read_config(const std::string& file_or_preset, const Dialect& dialect = {});

}  // namespace keel::config
