// A libFuzzer target for the readers of zips and tars. Its seeds decide which it explores. scripts/fuzz.sh runs it.
#include <spdlog/fmt/fmt.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>

#include "data/sources/archives/archives.h"
#include "data/sources/archives/tar.h"
#include "data/sources/index/build_index.h"

namespace {

using namespace keel;

/// Without this, hardly any change to a header would get past its checksum.
void mend_tar_checksums(std::string& bytes) {
  for (std::size_t at = 0; at + data::kTarBlock <= bytes.size(); at += data::kTarBlock) {
    if (bytes.compare(at + 257, 3, "ust") != 0) continue;
    bytes.replace(at + 148, 8, 8, ' ');
    int sum = 0;
    for (const unsigned char byte : std::string_view(bytes).substr(at, data::kTarBlock)) sum += byte;
    bytes.replace(at + 148, 6, fmt::format("{:06o}", sum));
  }
}

void read_everything(const std::string& path) {
  const data::FileList list = data::list_archive(path);
  data::FileSubset all = data::FileSubset::all_of(list);
  all.sort();
  std::vector indices{data::index_by_samples(all)};
  if (const auto folders = data::ClassFolders::find(all, 1, nullptr))
    indices.push_back(data::index_by_folders(all, *folders));
  const File file = File::open_to_read(path);
  for (const data::Index& index : indices) {
    for (std::int64_t i = 0; i < index.size(); ++i) {
      const data::Location& member = index.locations.at(i);
      if (index.labels[i] >= std::ssize(index.class_names)) std::abort();
      if (data::read_member(file, member, index.path(i), 1 << 24).size() != member.bytes) std::abort();
    }
  }
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* input, std::size_t size) {
  static const int kDescriptor = ::memfd_create("archive", 0);
  std::string bytes(input, input + size);
  if (!bytes.starts_with("PK")) mend_tar_checksums(bytes);
  if (::ftruncate(kDescriptor, 0) != 0 || ::pwrite(kDescriptor, bytes.data(), size, 0) != std::ssize(bytes)) {
    std::abort();
  }
  try {
    read_everything(fmt::format("/proc/self/fd/{}", kDescriptor));
  } catch (const InputError&) {
    return 0;
  }
  return 0;
}
