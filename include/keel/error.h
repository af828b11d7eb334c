// The errors that Keel throws.
#pragma once

#include <stdexcept>
#include <string>

namespace keel {

/// A failure with its cause and its fix, one line each in `what()`. The program prints it and exits with status 1.
class Error : public std::runtime_error {
 public:
  Error(const std::string& cause, const std::string& fix);

  [[nodiscard]] std::string cause() const;
  [[nodiscard]] std::string fix() const;
};

/// Bad input or settings, found before any work was done. Exit status 2.
class InputError : public Error {
 public:
  using Error::Error;
};

}  // namespace keel
