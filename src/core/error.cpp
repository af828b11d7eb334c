#include "keel/error.h"

#include <string_view>

#include "core/text.h"

namespace keel {

// Both parts may quote what a user typed. Escaped, they hold no line break but the one between them.
Error::Error(const std::string& cause, const std::string& fix)
    : std::runtime_error(printable(cause) + "\n" + printable(fix)) {}

std::string Error::cause() const {
  const std::string_view text = what();
  return std::string(text.substr(0, text.find('\n')));
}

std::string Error::fix() const {
  const std::string_view text = what();
  return std::string(text.substr(text.find('\n') + 1));
}

}  // namespace keel
