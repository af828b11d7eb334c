// A libFuzzer target for the readers of label files. scripts/fuzz.sh runs it.
#include <cstdlib>

#include "data/sources/labelling.h"

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* input, std::size_t size) {
  using namespace keel;
  const data::LabelFile file{"labels", std::string(input, input + size)};
  data::Listing listing;
  for (const char* name : {"1.jpg", "a/1.jpg", "a/2.jpg", "b/2.png", "b/c d.jpg"}) listing.add(name);
  try {
    file.read([](const data::LabelRow& row) {
      if (row.path.empty() || row.label.empty() || row.number < 1) std::abort();
    });
    const data::Index index = data::label_by_file(data::Selection(listing, ""), file, "images");
    for (std::int64_t i = 0; i < index.size(); ++i) {
      if (index.names[i].empty() || index.class_names.at(index.labels[i]).empty()) std::abort();
    }
  } catch (const InputError&) {
    return 0;
  }
  return 0;
}
