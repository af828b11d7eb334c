// A libFuzzer target for .pth files. A bare pickle is put into a zip first, since hardly any change to one that is
// already in a zip would get past its checksum. scripts/fuzz.sh runs it.
#include <unistd.h>

#include <cstdlib>

#include "core/json.h"
#include "core/log.h"
#include "core/zip.h"
#include "io/file_format.h"
#include "io/pth/pth_file.h"
#include "keel/error.h"

namespace {

using namespace keel;

/// In memory, since each write is synced.
struct ScratchFile {
  ~ScratchFile() { ::unlink(path.c_str()); }

  fs::path path = fmt::format("/dev/shm/keel-fuzz-{}.pth", ::getpid());
};

void store(const fs::path& path, std::string_view bytes) {
  write_file(path, bytes);
  if (io::format_of(File::open_to_read(path)) != io::FileFormat::kOther || !bytes.starts_with('\x80')) return;
  ZipWriter zip(path);
  zip.add("a/data.pkl", bytes);
  for (const char key : std::string_view("0123456789")) zip.add(fmt::format("a/data/{}", key), std::string(192, key));
  zip.commit();
}

/// Each element that LibTorch would take must lie in what was read.
void check_view(const io::StoredTensor& tensor) {
  if (io::count_bytes(tensor.shape, *tensor.type).value_or(0) == 0) return;
  std::int64_t last = 0;
  for (std::size_t i = 0; i < tensor.shape.size(); ++i) {
    if (tensor.strides.at(i) < 0) std::abort();
    last += (tensor.shape[i] - 1) * tensor.strides[i];
  }
  if ((last + 1) * tensor.type->bytes != tensor.span) std::abort();
}

void read_everything(const fs::path& path) {
  io::PthFile file(path);
  for (const auto& note : io::notes_in(file)) {
    if (!parse_json(note.second).is_object()) std::abort();
  }
  for (const io::Averaged averaged : {io::Averaged::kYes, io::Averaged::kNo}) {
    for (const auto& [name, value] : io::find_state_dict(file, averaged)) {
      const io::StoredTensor located = file.locate(*value, name);
      check_view(located);
      if (located.offset + located.span > File::open_to_read(path).size()) std::abort();
      std::string bytes(located.span, '\0');
      file.read(located, bytes);
    }
  }
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* input, std::size_t size) {
  static const ScratchFile kScratch;
  log::mute(true);
  store(kScratch.path, std::string(input, input + size));
  try {
    read_everything(kScratch.path);
  } catch (const InputError&) {
    return 0;
  }
  return 0;
}
