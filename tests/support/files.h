// The files that tests read and write.
#pragma once

#include <gtest/gtest.h>

#include <string>
#include <string_view>

#include "core/files.h"

namespace keel::test {

/// An empty folder that is removed with this object.
class TempFolder {
 public:
  TempFolder();
  ~TempFolder();
  TempFolder(const TempFolder&) = delete;
  TempFolder& operator=(const TempFolder&) = delete;

  [[nodiscard]] const fs::path& path() const { return path_; }
  fs::path operator/(const fs::path& name) const { return path_ / name; }
  /// Makes the file's folders too, and returns its path.
  fs::path write(const fs::path& name, std::string_view bytes) const;  // NOLINT(modernize-use-nodiscard)

 private:
  fs::path path_;
};

std::string contents(const fs::path& file);

/// Ends the current test as skipped, from any depth and from a fixture's constructor.
[[noreturn]] void skip_test(const std::string& reason);

/// A file of this repository.
inline fs::path source_file(const fs::path& name) { return KEEL_SOURCE_DIR / name; }

/// A file of the reference data, which is not in the repository. tests/README.md says what it holds.
inline fs::path reference_file(const fs::path& name) { return (KEEL_TEST_DATA / name).lexically_normal(); }

}  // namespace keel::test

#define KEEL_SKIP_WITHOUT(path) \
  if (!::keel::path_exists(path)) GTEST_SKIP() << "the reference data is absent: " << (path).string()
