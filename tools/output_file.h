// Checks, before any work is done, that a command can write its output file.
#pragma once

#include <filesystem>
#include <string_view>

namespace keel::tools {

/// Throws InputError, so that no work is spent on a file that cannot be written.
void check_writable(const std::filesystem::path& file);

/// Throws InputError unless the file that `flag` names has the extension of `example`, and can be written.
void check_output_file(std::string_view flag, const std::filesystem::path& file, const std::filesystem::path& example);

/// As check_output_file. It also refuses a file that Keel did not write, since a data set's labels may be in a .csv
/// file.
void check_table_file(std::string_view flag, const std::filesystem::path& file, const std::filesystem::path& example);

/// Throws InputError if the file is `input`, under any name. A table of Keel's may have become a label file.
void refuse_to_replace(std::string_view flag, const std::filesystem::path& file, const std::filesystem::path& input);

}  // namespace keel::tools
