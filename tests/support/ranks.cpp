#include "support/ranks.h"

#include <unistd.h>

#include <fstream>
#include <regex>

#include "core/progress.h"
#include "core/text.h"
#include "dist/launch/network.h"
#include "dist/watchdog/waiting.h"

namespace keel::test {
namespace {

/// One that nobody has reaped yet has ended too.
bool is_running(pid_t pid) {
  std::string status;
  std::getline(std::ifstream("/proc/" + std::to_string(pid) + "/stat"), status);
  return !status.empty() && status.at(status.rfind(')') + 2) != 'Z';
}

}  // namespace

std::vector<pid_t> pids_of_ranks(const io::RunFiles& run) {
  const std::string log = contents(run.log());
  const std::regex line(R"(rank (\d+): pid (\d+), device )");
  std::vector<pid_t> pids;
  for (std::sregex_iterator it(log.begin(), log.end(), line), end; it != end; ++it) {
    pids.resize(std::stoi(it->str(1)));
    pids.push_back(std::stoi(it->str(2)));
  }
  return pids;
}

bool all_end(const std::vector<pid_t>& pids) {
  for (const Stopwatch clock; std::ranges::any_of(pids, is_running); dist::sleep_seconds(0.01)) {
    if (clock.seconds() > 10) return false;
  }
  return !pids.empty();
}

int free_port() {
  const dist::Listener listener = dist::listen_at({dist::kLoopback, 0});
  close(listener.descriptor);
  return listener.address.port;
}

fs::path program_or_skip(const std::string& name) {
  const char* path = std::getenv("PATH");
  for (const std::string& folder : split(path != nullptr ? path : "", ':')) {
    if (const fs::path file = fs::path(folder) / name; access(file.c_str(), X_OK) == 0) return file;
  }
  skip_test("another program is needed: " + name + " is not on PATH");
}

int occurrences(const std::string& text, const std::string& part) {
  int count = 0;
  for (std::size_t at = text.find(part); at != std::string::npos; at = text.find(part, at + 1)) ++count;
  return count;
}

void RankWorkspace::use_odd_program(const nlohmann::json& fault) {
  surroundings.program = fs::path(KEEL_PROGRAM).replace_filename("keel_odd");
  surroundings.environment["KEEL_ODD"] = fault.dump();
}

void RankWorkspace::await_step(const Process& process, const std::string& output, int step) const {
  process.await(run(output).metrics(), "\"step\":" + std::to_string(step) + ",");
}

void RankWorkspace::expect_close_runs(const std::string& output, const std::string& other) const {
  constexpr double kRounding = 1e-4;  // another sample or another weight moves a loss by 1e-2
  for (const std::string event : {"train", "eval"}) {
    const auto own = rows(output, event), expected = rows(other, event);
    ASSERT_EQ(own.size(), expected.size());
    ASSERT_FALSE(own.empty());
    for (std::size_t i = 0; i < own.size(); ++i) {
      for (const auto& [key, value] : expected[i].items()) {
        if (key == "grad_norm") {
          EXPECT_NEAR(own[i].at(key).get<double>() / value.get<double>(), 1, i == 0 ? 1e-5 : 1e-2) << own[i];
        } else if (key.ends_with("loss")) {
          EXPECT_NEAR(own[i].at(key).get<double>() / value.get<double>(), 1, kRounding) << own[i];
        } else {
          EXPECT_EQ(own[i].at(key), value) << own[i];
        }
      }
    }
  }
}

}  // namespace keel::test
