#include "bench/bench.h"

#include <spdlog/fmt/fmt.h>
#include <spdlog/fmt/ranges.h>

#include "core/text.h"
#include "profile/summary.h"
#include "tools/commands.h"

namespace keel::tools {
namespace {

double number(const Json& row, const char* key) { return row.at(key).get<double>(); }
std::string word(const Json& row, const char* key) { return row.at(key).get<std::string>(); }
std::string threads(const Json& row) { return count_of(row.at("threads").get<std::int64_t>(), "thread"); }
std::string heads(const Json& row) {
  if (row.at("has_heads") == false) return count_of(row.at("heads").get<std::int64_t>(), "channel");
  return fmt::format("{} of {}", count_of(row.at("heads").get<std::int64_t>(), "head"), number(row, "head_size"));
}

/// The first column of a table of scans, padded to one width, and blanks for what it takes beyond four letters.
struct ScanNames {
  explicit ScanNames(const std::vector<Json>& rows) : names(rows.size()) {
    std::size_t width = 4;
    for (std::size_t i = 1; i < rows.size(); ++i) {
      const bool has_state = rows[i].at("has_heads") == false && rows[1].at("head_size") != rows.back().at("head_size");
      names[i] = word(rows[i], "case") + (has_state ? fmt::format(" N={}", number(rows[i], "head_size")) : "");
      width = std::max(width, names[i].size());
    }
    for (std::string& name : names) name.resize(width, ' ');
    indent.resize(width - 4, ' ');
  }

  std::vector<std::string> names;
  std::string indent;
};

std::string cpu_table(const std::vector<Json>& rows) {
  const Json& product = rows.front();
  const Json& first = rows.at(1);
  std::string text =
      fmt::format("fp32 matrix product ({}), {}: {:.1f} GFLOP/s\n{}, {}, batch {}, {}\n\n", word(product, "route"),
                  threads(product), number(product, "gflops"), word(first, "kernels"), word(first, "precision"),
                  number(first, "batch"), heads(first));
  const auto [names, indent] = ScanNames(rows);
  text += indent + "                ------------- forward -------------   ---- forward + backward ----\n";
  text += indent + "       tokens        ms  ns/token  GFLOP/s  of matmul        ms  ns/token  forwards\n";
  for (std::size_t i = 1; i < rows.size(); ++i) {
    const Json& row = rows[i];
    text += fmt::format("{} {:8} {:9.2f} {:9.0f} {:8.1f} {:9.0f}% {:9.2f} {:9.0f} {:9.2f}\n", names[i],
                        number(row, "tokens"), number(row, "forward_ms"), number(row, "forward_ns_per_token_head"),
                        number(row, "forward_gflops"), 100 * number(row, "share_of_matmul"),
                        number(row, "forward_backward_ms"), number(row, "forward_backward_ns_per_token_head"),
                        number(row, "forward_backward_in_forwards"));
  }
  return text + fmt::format("\nns/token is per token and {}.\n", first.at("has_heads") == true ? "head" : "channel");
}

std::string gpu_table(const std::vector<Json>& rows) {
  const Json& first = rows.at(1);
  std::string text = fmt::format("{}: a copy moves {:.0f} GB/s\n{}, {}\n\n", word(rows.front(), "device"),
                                 number(rows.front(), "gb_per_s"), word(first, "precision"), heads(first));
  const auto [names, indent] = ScanNames(rows);
  text += indent + "                               ---- forward ----   forward + backward\n";
  text += indent + "     kernels    batch  tokens        ms  of copy          ms  of copy\n";
  for (std::size_t i = 1; i < rows.size(); ++i) {
    const Json& row = rows[i];
    text += fmt::format("{} {:9} {:6} {:7} {:9.3f} {:7.0f}% {:11.3f} {:7.0f}%\n", names[i], word(row, "kernels"),
                        number(row, "batch"), number(row, "tokens"), number(row, "forward_ms"),
                        100 * number(row, "forward_share_of_copy"), number(row, "forward_backward_ms"),
                        100 * number(row, "forward_backward_share_of_copy"));
  }
  return text + "\n\"of copy\" is the kernel's bytes per second over the copy's.\n";
}

/// The lines that one row adds to the table.
std::string fused_lines(const Json& row) {
  const auto figures = [&](const std::string& pass) {
    return fmt::format(" {:9.3f} {:7.0f}%", row.at(pass + "ms").get<double>(),
                       100 * row.at(pass + "share_of_copy").get<double>());
  };
  if (word(row, "case") == "copy") {
    return fmt::format("{}: a copy moves {:.0f} GB/s\n\n{:20}{}\n{}\n", word(row, "device"), number(row, "gb_per_s"),
                       "", " ----- forward ---- ---- backward ----",
                       "operator       width        ms  of copy        ms  of copy");
  }
  if (word(row, "case") == "update") {
    return fmt::format("{:20}{}{:21}{}\n", "update", figures(""), "",
                       count_of(row.at("parameters").get<std::int64_t>(), "weight"));
  }
  return fmt::format("{:14} {:5}{}{}  {}\n", word(row, "operator"), number(row, "width"), figures("forward_"),
                     figures("backward_"), word(row, "variant"));
}

std::string step_line(const Json& row) {
  const bool on_gpu = row.contains("peak_bytes");
  return fmt::format("{}, {}, batch {}, {}: {:.{}f} ms per step, {:.2f} images/s, {}\n", word(row, "arch"),
                     word(row, "precision"), number(row, "batch"), on_gpu ? word(row, "device") : threads(row),
                     number(row, "step_ms"), on_gpu ? 1 : 0, number(row, "images_per_s"),
                     on_gpu ? "peak memory " + format_bytes(number(row, "peak_bytes"))
                            : fmt::format("{:.2f} images per CPU-second", number(row, "images_per_cpu_s")));
}

std::string fed_line(const Json& row) {
  if (!row.contains("fed_step_ms")) return "";
  return fmt::format("fed from {} by {}: {:.1f} ms per step, {:.2f} images/s, {:.1f} cores busy\n",
                     printable(word(row, "data")), count_of(row.at("workers").get<std::int64_t>(), "worker"),
                     number(row, "fed_step_ms"), number(row, "fed_images_per_s"), number(row, "fed_busy_cores"));
}

std::string step_details(const Json& row) {
  std::vector<std::string> parts;
  if (row.contains("operator_calls")) {
    parts.push_back(count_of(row.at("operator_calls").get<std::int64_t>(), "operator call"));
  }
  if (row.contains("matmul_share")) {
    parts.push_back(fmt::format("{:.0f}% of the time in matrix products", 100 * number(row, "matmul_share")));
  }
  if (row.contains("peak_resident_bytes")) {
    parts.push_back("peak resident memory " + format_bytes(number(row, "peak_resident_bytes")));
  }
  return parts.empty() ? "" : fmt::format("{}\n", fmt::join(parts, ", "));
}

}  // namespace

int bench_wkv(const Arguments& arguments) {
  constexpr int kRounds = 30;  // long enough that every case meets a quiet moment on a shared machine
  const std::vector<Json> rows = bench::measure_wkv(arguments.config(), arguments.repeats.value_or(kRounds));
  if (!arguments.json) print(word(rows.front(), "case") == "copy" ? gpu_table(rows) : cpu_table(rows));
  for (std::size_t i = 0; arguments.json && i < rows.size(); ++i) print(to_line(rows[i]) + "\n");
  return 0;
}

int bench_fused(const Arguments& arguments) {
  constexpr int kRounds = 10;
  bench::measure_fused(arguments.config(), arguments.repeats.value_or(kRounds),
                       [&](const Json& row) { print(arguments.json ? to_line(row) + "\n" : fused_lines(row)); });
  return 0;
}

int bench_step(const Arguments& arguments) {
  constexpr int kRounds = 8;
  const auto trace = arguments.profile ? std::optional<std::filesystem::path>(arguments.trace) : std::nullopt;
  auto [row, summary] = bench::measure_step(arguments.config(), arguments.repeats.value_or(kRounds), trace);
  if (arguments.profile) row["profile"] = profile::to_json(summary);
  const std::string tables = arguments.profile ? "\n" + profile::to_text(summary) : "";
  print(arguments.json ? to_line(row) + "\n" : step_line(row) + fed_line(row) + step_details(row) + tables);
  return 0;
}

int bench_loader(const Arguments& arguments) {
  constexpr int kRounds = 3;
  for (const Json& row : bench::measure_loader(arguments.config(), arguments.repeats.value_or(kRounds))) {
    print(arguments.json
              ? to_line(row) + "\n"
              : fmt::format("{}, {}, batch {}, to {}: {:.0f} images/s, {:.0f} images per CPU-second\n",
                            word(row, "pipeline") == "train" ? "training" : "evaluation",
                            count_of(row.at("workers").get<std::int64_t>(), "worker"), number(row, "batch"),
                            word(row, "device"), number(row, "images_per_s"), number(row, "images_per_cpu_s")));
  }
  return 0;
}

}  // namespace keel::tools
