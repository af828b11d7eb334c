#include "data/sources/idx.h"

#include <spdlog/fmt/fmt.h>
#include <zlib.h>

#include "core/bytes.h"
#include "core/text.h"
#include "data/sources/options.h"

namespace keel::data {
namespace {

constexpr std::int64_t kMaxIdxBytes = std::int64_t{4} << 30;

[[noreturn]] void refuse_idx(const fs::path& file, const std::string& why) {
  throw InputError(fmt::format("{} {}.", file.string(), why), "Download the data set again.");
}

struct IdxArray {
  std::vector<std::int64_t> shape;
  std::string bytes;
};

IdxArray read_idx_array(const fs::path& path, std::int64_t dimensions) {
  File::open_to_read(path);  // refuses what zlib would wait on for ever, such as a pipe
  const std::unique_ptr<gzFile_s, int (*)(gzFile)> file(gzopen(path.c_str(), "rb"), gzclose);
  if (!file) refuse_idx(path, "cannot be opened");
  // A read can deliver all its bytes and still meet an early end, which the next read forgets.
  const auto failed = [&] {
    int status = Z_OK;
    gzerror(file.get(), &status);
    return status != Z_OK;
  };
  // The result grows only as bytes arrive, so a header that lies costs no memory.
  const auto read = [&](std::int64_t count) {
    constexpr std::int64_t kPiece = 1 << 20;
    std::string bytes;
    for (std::int64_t done = 0; done < count; done += kPiece) {
      const auto piece = static_cast<int>(std::min(kPiece, count - done));
      bytes.resize(done + piece);
      if (gzread(file.get(), &bytes[done], piece) != piece || failed()) refuse_idx(path, "is cut short or damaged");
    }
    return bytes;
  };

  constexpr std::int64_t kUnsignedBytes = 0x0800;
  if (big_endian(read(4), 0, 4) != kUnsignedBytes + dimensions) {
    refuse_idx(path, "is not an IDX file of bytes in " + count_of(dimensions, "dimension"));
  }
  IdxArray array;
  std::int64_t count = 1;
  for (std::int64_t i = 0; i < dimensions; ++i) {
    const std::int64_t size = array.shape.emplace_back(big_endian(read(4), 0, 4));
    if (size == 0) refuse_idx(path, "is empty");
    if (size > kMaxIdxBytes / count) refuse_idx(path, "claims more than the limit of " + format_bytes(kMaxIdxBytes));
    count *= size;
  }
  array.bytes = read(count);
  // Reading to the end is what makes zlib compare its checksum.
  if (gzgetc(file.get()) != -1 || failed()) refuse_idx(path, "is damaged, or longer than its header says");
  return array;
}

class GreyImages final : public Source {
 public:
  GreyImages(std::string file, IdxArray images, std::string labels)
      : file_(std::move(file)), images_(std::move(images)), labels_(std::move(labels)) {}

  [[nodiscard]] std::int64_t size() const override { return std::ssize(labels_); }
  [[nodiscard]] std::int64_t label(std::int64_t index) const override { return big_endian(labels_, index, 1); }
  [[nodiscard]] std::string name(std::int64_t index) const override { return fmt::format("{}:{}", file_, index); }

  [[nodiscard]] LazyImage open(std::int64_t index) const override {
    Image image({.height = images_.shape[1], .width = images_.shape[2]});
    const std::int64_t area = image.size.height * image.size.width;
    auto out = image.pixels.begin();
    for (const char grey : std::string_view(images_.bytes).substr(index * area, area)) {
      out = std::fill_n(out, kChannels, grey);
    }
    return LazyImage(std::move(image));
  }

 private:
  std::string file_;
  IdxArray images_;
  std::string labels_;
};

/// Archivers turn the hyphen before "idx" into a dot, and may have inflated the file.
std::optional<fs::path> find_idx_file(const fs::path& folder, const std::string& ending, std::string_view type) {
  for (const auto& entry : list_folder(folder)) {
    const std::string name = entry.path().filename().string();
    if (name.starts_with('.') || is_folder(entry.path())) continue;
    for (const char separator : {'-', '.'}) {
      const std::string plain = fmt::format("{}{}{}-ubyte", ending, separator, type);
      if (name.ends_with(plain) || name.ends_with(plain + ".gz")) return entry.path();
    }
  }
  return std::nullopt;
}

}  // namespace

std::optional<fs::path> find_idx_images(const fs::path& folder, std::string_view part) {
  return find_idx_file(folder, std::string(part) + "-images", "idx3");
}

Split open_idx(const fs::path& images_file, bool ignores_labels) {
  const std::string name = images_file.filename().string();
  const std::string labels_name = name.substr(0, name.rfind("-images")) + "-labels";
  const auto labels_file = find_idx_file(images_file.parent_path(), labels_name, "idx1");
  if (!labels_file && !ignores_labels) {
    throw NoLabels(fmt::format("{} has no {}-idx1-ubyte.gz beside it.", images_file.string(), labels_name),
                   "Download the data set again.");
  }
  IdxArray images = read_idx_array(images_file, 3);
  IdxArray labels = labels_file ? read_idx_array(*labels_file, 1) : IdxArray{.bytes = std::string(images.shape[0], 0)};
  if (labels_file && labels.shape[0] != images.shape[0]) {
    refuse_idx(*labels_file,
               fmt::format("has {} for {}", count_of(labels.shape[0], "label"), count_of(images.shape[0], "image")));
  }

  Split split{.fingerprint = hash_text(hash_text(0, images.bytes), labels.bytes), .origin = images_file.string()};
  const auto classes = 1 + std::ranges::max(std::vector<std::uint8_t>(labels.bytes.begin(), labels.bytes.end()));
  for (int label = 0; label < classes; ++label) split.class_names.push_back(std::to_string(label));
  split.images = std::make_shared<GreyImages>(images_file.string(), std::move(images), std::move(labels.bytes));
  return split;
}

}  // namespace keel::data
