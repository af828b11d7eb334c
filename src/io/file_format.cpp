#include "io/file_format.h"

#include <spdlog/fmt/fmt.h>

#include <array>
#include <string_view>

#include "core/bytes.h"
#include "core/text.h"

namespace keel::io {
namespace {

constexpr std::int64_t kSignatureBytes = 512;

struct Signature {
  std::size_t offset;
  std::string_view bytes, what, fix;
};

constexpr std::string_view kUnpack = "Unpack it, and give the weights inside.";
constexpr std::string_view kFindPyTorch = "Give the model's PyTorch weights: a .safetensors, .pth or .bin file.";
constexpr std::string_view kCheckOrder = "Check the order of the arguments: the weights come first.";

constexpr std::array<Signature, 11> kSignatures{{
    {0, "version https://", "a Git LFS pointer", "Fetch them with: git lfs pull"},
    {0, "\x1f\x8b\x08", "a gzip archive", kUnpack},
    {257, "ustar", "a tar archive", kUnpack},
    {0, "<", "a web page",
     "Download them again by their direct link, which on Hugging Face has /resolve/ in place of /blob/, or give "
     "hf:OWNER/NAME."},
    {0, "\x89HDF", "an HDF5 file, as Keras writes", kFindPyTorch},
    {0, "GGUF", "a GGUF file", kFindPyTorch},
    {0, "\x93NUMPY", "a NumPy array", kFindPyTorch},
    {2, "\x12\x07pytorch", "an ONNX graph", kFindPyTorch},
    {0, "\xff\xd8\xff", "a JPEG image", kCheckOrder},
    {0, "\x89PNG", "a PNG image", kCheckOrder},
    {0, "\x80", "a pickle that torch.save did not write", "Save it in Python: torch.save(state_dict, \"model.pth\")."},
}};

}  // namespace

FileFormat format_of(const File& file) {
  // The number that torch.save pickles first. From protocol 4 on, a frame's length stands before it.
  constexpr std::string_view kStreamMagic = "\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";
  const std::string start = file.read_start(kSignatureBytes);
  if (start.starts_with("PK\x03\x04")) return FileFormat::kPthZip;
  if (start.starts_with('\x80') && start.find(kStreamMagic) <= 11) return FileFormat::kPthStream;
  if (start.size() > 8 && little_endian(start, 4, 4) == 0 && start[8] == '{') return FileFormat::kSafetensors;
  return trim(start).starts_with('{') ? FileFormat::kJson : FileFormat::kOther;
}

void refuse_mistaken_file(const File& file) {
  if (format_of(file) != FileFormat::kOther) return;
  const std::string start(trim(file.read_start(kSignatureBytes)));
  for (const auto& [offset, bytes, what, fix] : kSignatures) {
    if (start.size() <= offset || !start.substr(offset).starts_with(bytes)) continue;
    throw DamagedFile(fmt::format("{} is {}, not the weights themselves.", file.path().string(), what),
                      std::string(fix));
  }
}

}  // namespace keel::io
