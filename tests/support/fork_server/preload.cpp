// Preloaded into a program, this makes it wait before `main` and fork once for each request on descriptor 3.
// tests/support/fork_client.h has the reason and the other end.
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <string>
#include <vector>

namespace {

using Main = int (*)(int, char**, char**);

constexpr int kSocket = 3;
Main real_main = nullptr;
/// The working folder, the files for stdout and stderr, and the command line, each ended by a zero byte.
char request[1U << 17U];

/// Makes /proc/self/cmdline show these bytes, since Keel starts its ranks with what it reads there.
bool set_command_line(const char* begin, const char* end) {
  std::string stat;
  std::getline(std::ifstream("/proc/self/stat") >> std::ws, stat);
  const auto field = [&](int number) {  // as proc(5) counts them
    std::size_t at = stat.rfind(')');
    for (int i = 2; i < number; ++i) at = stat.find(' ', at) + 1;
    return std::stoull(stat.substr(at));
  };
  const auto address = [](const void* pointer) { return reinterpret_cast<std::uintptr_t>(pointer); };
  prctl_mm_map map{.start_code = field(26),
                   .end_code = field(27),
                   .start_data = field(45),
                   .end_data = field(46),
                   .start_brk = field(47),
                   .start_stack = field(28),
                   .arg_start = address(begin),
                   .arg_end = address(end),
                   .env_start = field(50),
                   .env_end = field(51),
                   .exe_fd = ~0U};
  map.brk = address(::sbrk(0));
  return ::prctl(PR_SET_MM, PR_SET_MM_MAP, &map, sizeof(map), 0) == 0;
}

int run_request(std::size_t size) {
  std::vector<char*> words;
  for (char* word = request; word < request + size; word += std::strlen(word) + 1) words.push_back(word);
  words.push_back(nullptr);
  ::close(kSocket);
  ::dup2(::open(words[1], O_WRONLY | O_CLOEXEC), STDOUT_FILENO);
  ::dup2(::open(words[2], O_WRONLY | O_CLOEXEC), STDERR_FILENO);
  if (::chdir(words[0]) != 0) ::_exit(127);
  if (!set_command_line(words[3], request + size)) ::_exit(::execv(words[3], &words[3]));  // not every kernel allows it
  return real_main(static_cast<int>(words.size()) - 4, &words[3], environ);
}

int serve(int /*count*/, char** /*arguments*/, char** /*environment*/) {
  ::unsetenv("LD_PRELOAD");
  const pid_t client = ::getppid();
  for (ssize_t size = 0; (size = ::recv(kSocket, request, sizeof(request), 0)) > 0;) {
    // The process in between ends at once, so that the client adopts the program and can wait for it.
    if (::fork() > 0) {
      ::wait(nullptr);
    } else if (::fork() > 0) {
      ::_exit(0);
    } else {
      while (::getppid() != client && ::kill(client, 0) == 0) ::usleep(100);
      const pid_t pid = ::getpid();
      ::send(kSocket, &pid, sizeof(pid), 0);
      return run_request(size);
    }
  }
  ::_exit(0);
}

}  // namespace

// NOLINTNEXTLINE(bugprone-reserved-identifier, readability-identifier-naming): glibc's name
extern "C" int __libc_start_main(Main main, int count, char** arguments, void* init, void* fini, void* /*loader_fini*/,
                                 void* stack_end) {
  real_main = main;
  // The program's own destructors run at its exit. Those of its libraries, among which LibTorch's are slow, do not.
  const auto leave = [](int status, void* /*unused*/) {
    std::fflush(nullptr);
    ::_exit(status);
  };
  ::on_exit(leave, nullptr);
  const auto start = reinterpret_cast<decltype(&__libc_start_main)>(::dlsym(RTLD_NEXT, "__libc_start_main"));
  return start(serve, count, arguments, init, fini, nullptr, stack_end);
}
