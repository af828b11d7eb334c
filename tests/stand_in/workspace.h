#pragma once

#include "core/text.h"
#include "gpu/fixtures.h"
#include "support/messages.h"

namespace keel::test {

class StandInWorkspace : public GpuWorkspace {
 protected:
  /// For the programs that start from now on. support/stand_in/machine.cpp reads the options.
  void set_machine(const nlohmann::json& options) { surroundings.environment["KEEL_STAND_IN"] = options.dump(); }

  static std::vector<std::string> warnings(const Exit& exit) {
    std::vector<std::string> lines = split(exit.err, '\n');
    std::erase_if(lines, [](const std::string& line) { return !line.starts_with("warning: "); });
    return lines;
  }
};

}  // namespace keel::test
