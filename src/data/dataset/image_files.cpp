#include "data/dataset/image_files.h"

#include <utility>

#include "data/dataset/dataset.h"
#include "data/sources/index/indexed_source.h"
#include "data/sources/parquet/parquet_splits.h"

namespace keel::data {
namespace {

/// The images of several sources, one after the other.
class JoinedImages final : public Source {
 public:
  void add(std::shared_ptr<const Source> part) {
    starts_.push_back(starts_.back() + part->size());
    parts_.push_back(std::move(part));
  }

  [[nodiscard]] std::int64_t size() const override { return starts_.back(); }
  [[nodiscard]] std::int64_t label(std::int64_t /*index*/) const override { return 0; }
  [[nodiscard]] LazyImage open(std::int64_t index) const override {
    const std::size_t part = part_with(index);
    return parts_[part]->open(index - starts_[part]);
  }
  [[nodiscard]] std::string name(std::int64_t index) const override {
    const std::size_t part = part_with(index);
    return parts_[part]->name(index - starts_[part]);
  }

 private:
  [[nodiscard]] std::size_t part_with(std::int64_t index) const {
    return std::ranges::upper_bound(starts_, index) - starts_.begin() - 1;
  }

  std::vector<std::shared_ptr<const Source>> parts_;
  std::vector<std::int64_t> starts_{0};
};

bool names_data_set(const std::string& path) {
  if (!path_exists(path)) return path.starts_with("hf:");
  return is_folder(path) || has_archive_extension(path) || has_parquet_extension(path);
}

}  // namespace

std::shared_ptr<const Source> open_inputs(const std::vector<std::string>& paths, const config::Config& config) {
  const auto all = std::make_shared<JoinedImages>();
  Index files;
  const auto add_files = [&] { all->add(open_index(std::exchange(files, {})).images); };
  for (const std::string& path : paths) {
    if (names_data_set(path)) {
      add_files();
      for (const Split& split : open_every_image(path, config)) all->add(split.images);
    } else {
      files.add(File::open_to_read(path).path().string(), 0);
    }
  }
  add_files();
  return all;
}

}  // namespace keel::data
