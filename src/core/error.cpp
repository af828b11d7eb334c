// Apart from failure.cpp, so that the fuzzers can link it without LibTorch.
#include "keel/error.h"

#include "core/text.h"

namespace keel {

// Both parts may quote what a user typed. Escaped, they hold no line break but the one between them.
Error::Error(const std::string& cause, const std::string& fix)
    : std::runtime_error(printable(cause) + "\n" + printable(fix)) {}

std::string Error::cause() const { return split(what(), '\n').front(); }

std::string Error::fix() const { return split(what(), '\n').back(); }

}  // namespace keel
