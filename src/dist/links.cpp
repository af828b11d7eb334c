#include "dist/links.h"

#include "core/device.h"
#include "core/text.h"
#include "keel/error.h"

namespace keel::dist {

void Links::talk(const std::function<void()>& exchange) const {
  try {
    exchange();
  } catch (const std::exception& error) {
    const bool is_own =
        dynamic_cast<const Error*>(&error) != nullptr || is_out_of_memory(error) || gpu_fault_behind(error);
    if (!is_own) activity->note_broken_link(link_problem(error));
    throw;
  }
}

std::string link_problem(const std::exception& error) {
  constexpr std::string_view kLastError = "Last error:\n";
  std::string problem = first_line_of(error);
  if (problem.starts_with('[')) problem = trim(problem.substr(problem.find(']') + 1));  // a place in Gloo's source
  const std::string_view all = error.what();
  if (const std::size_t found = all.find(kLastError); found != std::string_view::npos) {
    problem += " " + split(all.substr(found + kLastError.size()), '\n').front();
  }
  return problem;
}

std::optional<Failure> gpu_fault_behind(const std::exception& error) {
  const std::string problem = link_problem(error);
  if (problem.find("'out of memory'") != std::string::npos) return explain(std::runtime_error("CUDA out of memory"));
  const std::size_t start = problem.find("CUDA error:");
  return start == std::string::npos ? std::nullopt : std::optional(explain(std::runtime_error(problem.substr(start))));
}

}  // namespace keel::dist
