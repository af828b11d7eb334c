#include "data/dataset/image_files.h"

#include <utility>

#include "core/log.h"
#include "data/sources/index/indexed_source.h"
#include "data/sources/list_files.h"
#include "data/sources/names.h"

namespace keel::data {

std::vector<std::string> find_images(const std::vector<std::string>& files_and_folders) {
  std::vector<std::string> files;
  for (const std::string& path : files_and_folders) {
    if (!is_folder(path)) {
      files.push_back(File::open_to_read(path).path().string());
      continue;
    }
    const std::size_t before = files.size();
    Index passed_over;
    walk_folder(path, [&](const std::string& file, EntryKind kind) {
      if (kind == EntryKind::kImage) {
        files.push_back(file);
      } else if (kind != EntryKind::kFolder) {
        passed_over.skip(file);
      }
    });
    if (files.size() == before) {
      throw InputError(path + " holds no images.", fmt::format("Give a folder of {} files.", kImageFormats));
    }
    passed_over.warn_of_skipped("not an image by its name, a dead link or a loop");
    for (const std::string& warning : passed_over.warnings) log::warn("{}", warning);
  }
  return files;
}

std::shared_ptr<const Source> open_files(const std::vector<std::string>& files) {
  Index index;
  for (const std::string& file : files) index.add(file, 0);
  return open_index(std::move(index)).images;
}

}  // namespace keel::data
