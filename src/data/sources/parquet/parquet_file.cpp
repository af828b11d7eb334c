#include "data/sources/parquet/parquet_file.h"

#include "core/system/plugin.h"

namespace keel::data {

std::unique_ptr<const ParquetFile> ParquetFile::open(const std::string& path) {
  File file = File::open_to_read(path);
  if (file.read_start(64).starts_with("version https://git-lfs")) {
    throw InputError(path + " is only a Git LFS pointer, and not the Parquet file itself.",
                     "Run git lfs pull in its repository, or use data.root=hf:OWNER/NAME.");
  }
  if (!KEEL_WITH_PARQUET) {
    throw InputError(path + " is a Parquet file, and this Keel was built without Apache Arrow.",
                     "Build it with scripts/run.sh, scripts/install.sh or -DKEEL_PARQUET=ON.");
  }
  static auto* const kOpen = plugin_function<decltype(keel_open_parquet)>("parquet", "keel_open_parquet");
  return std::unique_ptr<const ParquetFile>(kOpen(&file));
}

bool decode_parquet_page(std::uint32_t codec, std::string_view stored, std::span<char> page) {
  static auto* const kDecode = plugin_function<decltype(keel_decode_page)>("parquet", "keel_decode_page");
  return kDecode(codec, &stored, &page);
}

}  // namespace keel::data
