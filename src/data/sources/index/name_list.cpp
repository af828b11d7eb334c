#include "data/sources/index/name_list.h"

#include <algorithm>

namespace keel::data {

void NameList::push_back(std::string_view name) {
  if (added_++ % kRun == 0) {
    starts_.push_back(text_.size());
    last_.clear();
  }
  const auto shared = std::min<std::size_t>(std::ranges::mismatch(name, last_).in1 - name.begin(), UINT8_MAX);
  text_ += static_cast<char>(shared);
  text_ += name.substr(shared);
  text_ += '\0';
  last_ = name;
}

std::string NameList::operator[](std::int64_t index) const {
  std::string name;
  std::size_t at = starts_.at(index / kRun);
  for (std::int64_t step = 0; step <= index % kRun; ++step) {
    name.resize(static_cast<unsigned char>(text_.at(at)));
    const std::string_view rest(text_.c_str() + at + 1);
    name += rest;
    at += rest.size() + 2;
  }
  return name;
}

}  // namespace keel::data
