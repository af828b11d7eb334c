#include "data/sources/unicode.h"

#include <utf8proc.h>

#include <cstdlib>
#include <memory>

namespace keel::data {
namespace {

std::string normalised(std::string_view name, unsigned options) {
  utf8proc_uint8_t* result = nullptr;
  const utf8proc_ssize_t bytes =
      utf8proc_map(reinterpret_cast<const utf8proc_uint8_t*>(name.data()), std::ssize(name), &result,
                   static_cast<utf8proc_option_t>(options | UTF8PROC_STABLE | UTF8PROC_COMPOSE));
  const std::unique_ptr<utf8proc_uint8_t, void (*)(void*)> owner(result, std::free);
  return bytes < 0 ? std::string(name) : std::string(result, result + bytes);
}

}  // namespace

std::string composed(std::string_view name) { return normalised(name, 0); }

std::string folded(std::string_view name) { return normalised(name, UTF8PROC_CASEFOLD | UTF8PROC_COMPAT); }

}  // namespace keel::data
