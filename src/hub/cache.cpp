#include "hub/cache.h"

#include <system_error>

#include "core/failure.h"
#include "core/log.h"
#include "core/text.h"

namespace keel::hub {
namespace {

bool has_size(const fs::path& path, std::int64_t bytes) {
  std::error_code error;
  return fs::file_size(path, error) == static_cast<std::uintmax_t>(bytes) && !error;
}

}  // namespace

void if_writable(const std::function<void()>& write) {
  try {
    write();
  } catch (const Error& error) {
    stop_if_signalled();
    log::write(log::Level::kDetail, error.cause());
  }
}

CachedRepository::CachedRepository(const HubName& name, const HubSettings& settings)
    : name_(name), settings_(settings), remote_(name, settings) {
  const std::string own = (name.is_data_set() ? "datasets--" : "models--") +
                          std::string(name.repository).replace(name.repository.find('/'), 1, "--");
  folder_ = settings.cache / own;
  locks_ = settings.cache / ".locks" / own;
}

std::string CachedRepository::noted_commit() const {
  if (is_commit(name_.revision)) return name_.revision;
  return path_exists(reference()) && !is_folder(reference()) ? std::string(trim(read_file(reference(), 4096))) : "";
}

void CachedRepository::note_commit(const std::string& commit) const {
  if_writable([&] {
    if (noted_commit() == commit) return;
    const File held = lock("refs");
    make_folder(reference().parent_path());
    write_file(reference(), commit);
  });
}

File CachedRepository::lock(const std::string& name) const {
  constexpr double kSecondsPerTry = 0.05;
  constexpr int kSilentTries = 20;
  make_folder(locks_);
  const fs::path path = locks_ / (name + ".lock");
  for (std::int64_t tries = 0;; ++tries) {
    File file = File::open_to_append(path);  // anew each time, since Python may remove the file as it lets go
    if (file.try_lock()) return file;
    if (tries == kSilentTries) log::info("waiting for another process that downloads into {}", folder_.string());
    pause_for(kSecondsPerTry);
  }
}

bool CachedRepository::has(const RemoteFile& file) const {
  return has_size(snapshot(file.commit) / file.name, file.bytes);
}

void CachedRepository::fetch(const RemoteFile& file) {
  constexpr std::int64_t kSmallestLogged = std::int64_t{1024} * 1024;
  if (has(file)) return;
  const fs::path link = snapshot(file.commit) / file.name, blob = folder_ / "blobs" / file.hash;
  const File held = lock(file.hash);
  if (!has_size(blob, file.bytes)) {
    log::write(
        file.bytes < kSmallestLogged ? log::Level::kDetail : log::Level::kInfo,
        fmt::format("downloading {} of {} ({})", file.name, name_.text, format_bytes(static_cast<double>(file.bytes))));
    const fs::path partial = blob.string() + ".incomplete";
    make_folder(blob.parent_path());
    remote_.download(file, partial);
    rename_file(partial, blob);
  }
  // Hidden, so that a data set never lists it.
  const auto temporary = fs::path(link).replace_filename("." + file.hash + std::string(AtomicFile::kSuffix));
  make_folder(link.parent_path());
  std::error_code error;
  fs::remove(temporary, error);
  fs::create_symlink(blob.lexically_relative(link.parent_path()), temporary, error);
  if (error) fs::copy_file(blob, temporary, error);  // a file system without links
  if (error) fail_to_write(link, error.value());
  rename_file(temporary, link);
}

fs::path CachedRepository::updated_snapshot(const std::optional<std::string>& cached, bool is_pinned,
                                            const std::function<std::string(int)>& update) const {
  try {
    const bool asks_hub = !is_pinned && settings_.offline_by.empty() && can_download();
    if (asks_hub) return snapshot(update(cached ? 1 : kHubAttempts));
  } catch (const HubFailure& failure) {
    if (!cached) throw;
    log::warn("{} So {} comes from the cache, as of commit {}.", failure.cause(), name_.text, cached->substr(0, 7));
  } catch (const InputError&) {
    throw;
  } catch (const RelayedError&) {
    throw;
  } catch (const Error& error) {
    throw InputError(error.cause(), error.fix() + " HF_HOME chooses another place for downloads.");
  }
  if (!cached) refuse_uncached();
  return snapshot(*cached);
}

void CachedRepository::refuse_uncached() const {
  const bool is_offline = !settings_.offline_by.empty();
  throw InputError(
      fmt::format("{} is not in the cache {}, and {}.", name_.text, settings_.cache.string(),
                  is_offline ? settings_.offline_by + " forbids the network" : "this Keel was built without libcurl"),
      fmt::format("{}, or fill the cache with: hf download {} --revision {}{}",
                  is_offline ? "Unset " + settings_.offline_by : "Build it with -DKEEL_CURL=ON", name_.repository,
                  name_.revision, name_.is_data_set() ? " --repo-type dataset" : ""));
}

}  // namespace keel::hub
