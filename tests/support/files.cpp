#include "support/files.h"

#include <cstdlib>
#include <limits>
#include <stdexcept>

namespace keel::test {

TempFolder::TempFolder() {
  std::string pattern = (fs::temp_directory_path() / "keel-test-XXXXXX").string();
  if (::mkdtemp(pattern.data()) == nullptr) throw std::runtime_error("cannot create " + pattern);
  path_ = fs::canonical(pattern);
}

TempFolder::~TempFolder() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

fs::path TempFolder::write(const fs::path& name, std::string_view bytes) const {
  fs::path file = path_ / name;
  make_folder(file.parent_path());
  File::create(file, file).write(bytes);
  return file;
}

void skip_test(const std::string& reason) {
  [&] { GTEST_SKIP() << reason; }();
  // GoogleTest takes this exception for a result that has been reported already.
  throw testing::AssertionException({testing::TestPartResult::kSkip, __FILE__, __LINE__, ""});
}

std::string contents(const fs::path& file) { return read_file(file, std::numeric_limits<std::int32_t>::max()); }

}  // namespace keel::test
