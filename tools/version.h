#pragma once

#include <string>

namespace keel::tools {

/// What `keel --version` prints: the release, then a line for each fact of the build.
std::string version_text();

/// Such as "506f485a1b2c", "506f485a1b2c, with changes" or "unknown". cmake/WriteCommit.cmake writes its definition.
const char* built_commit();

}  // namespace keel::tools
