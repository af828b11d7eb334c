// A libFuzzer target for the readers of label files. scripts/fuzz.sh runs it.
#include <cstdlib>

#include "data/sources/index/build_index.h"

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* input, std::size_t size) {
  using namespace keel;
  data::LabelFile file = data::LabelFile::read("labels", std::string(input, input + size));
  data::clean_labels(file, {});
  for (const data::LabelRow& row : file.rows) {
    if (row.path.empty() || row.number < 1) std::abort();
  }
  data::FileList list;
  for (const char* name : {"1.jpg", "a/1.jpg", "a/2.jpg", "b/2.png", "b/c d.jpg"}) list.add(name);
  const data::FileSubset all = data::FileSubset::all_of(list);
  try {
    const data::Index index = data::index_by_label_file(all, data::ImageFinder(all).match(file));
    for (std::int64_t i = 0; i < index.size(); ++i) {
      if (index.names[i].empty() || index.class_names.at(index.labels[i]).empty()) std::abort();
    }
  } catch (const InputError&) {
    return 0;
  }
  return 0;
}
