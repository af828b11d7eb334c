# cmake -DSOURCE=folder -DOUTPUT=file -P WriteCommit.cmake: writes the source file that names the folder's commit. It
# leaves the file alone if that has not changed.

# `git archive` fills this in.
file(STRINGS ${SOURCE}/cmake/archived_commit.txt commit REGEX "^[0-9a-f]+$")
# Without a .git of its own, git would answer for a repository further up.
if(NOT commit AND EXISTS ${SOURCE}/.git)
  set(git git --no-optional-locks -C ${SOURCE})
  execute_process(COMMAND ${git} rev-parse --verify --quiet HEAD OUTPUT_VARIABLE commit ERROR_QUIET)
  execute_process(COMMAND ${git} status --porcelain --untracked-files=no OUTPUT_VARIABLE changes ERROR_QUIET)
endif()

string(SUBSTRING "${commit}" 0 12 commit)
if(commit STREQUAL "")
  set(commit unknown)
elseif(changes)
  string(APPEND commit ", with changes")
endif()
file(CONFIGURE OUTPUT ${OUTPUT} @ONLY CONTENT [[
namespace keel::tools {
const char* built_commit() { return "@commit@"; }
}  // namespace keel::tools
]])
