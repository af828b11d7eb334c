#include "weights/hub_model.h"

#include <csignal>
#include <cstdlib>
#include <list>

#include "core/failure.h"
#include "core/progress.h"
#include "core/system/signals.h"
#include "hub/remote.h"
#include "io/safetensors.h"
#include "models/registry.h"
#include "support/messages.h"
#include "support/mock_server.h"
#include "support/models.h"
#include "support/tensors.h"
#include "support/workspace.h"
#include "weights/model_folder.h"

namespace keel::test {
namespace {

/// As on the real hub, weights are behind a redirect to a store, and other files behind one within the hub.
class Hub : public Workbench {
 protected:
  Hub() {
    if (!hub::can_download()) skip_test("this build has no libcurl");
    ::setenv("no_proxy", "127.0.0.1", 1);
    surroundings.environment.insert(kNoHubVariables.begin(), kNoHubVariables.end());
    surroundings.environment.insert({{"HF_ENDPOINT", hub.url() + "/"}, {"HF_HOME", folder / "home"}});
    publish("config.json", R"({"model_type": "toy"})");
    publish("model.safetensors", std::string(1000, 'w') + std::string(1000, 'x'));
  }

  void publish(const std::string& name, const std::string& bytes) {
    const auto kind = name.ends_with(".json") ? hub::HashKind::kGitBlob : hub::HashKind::kSha256;
    files[name] = {bytes, hub::hash_of(folder.write("published", bytes), kind)};
  }

  NamedTensors publish_model() {
    NamedTensors tensors = models::parameters_of(*scrambled_model(small_settings("vrwkv7")));
    io::write_safetensors(folder / "made", tensors);
    publish("model.safetensors", contents(folder / "made"));
    files.erase("config.json");
    return tensors;
  }

  HttpAnswer bytes_for(const HttpRequest& request) {
    const auto& [bytes, hash] = files.at(fs::path(request.target).filename());
    HttpAnswer answer{.headers = {{"ETag", "\"no hash\""}}, .body = bytes};
    if (request.headers.contains("range") && knows_ranges) {
      const std::size_t first = std::stoul(request.headers.at("range").substr(6));
      answer.status = 206;
      answer.headers["Content-Range"] = "bytes " + std::to_string(first) + "-" + std::to_string(bytes.size() - 1) +
                                        "/" + std::to_string(bytes.size());
      answer.body.erase(0, first);
    }
    return answer;
  }

  HttpAnswer answer_as_hub(const HttpRequest& request) {
    if (request.target.starts_with("/small/")) return bytes_for(request);
    const std::string name = fs::path(request.target).filename();
    if (!files.contains(name)) return {.status = 404, .headers = {{"X-Error-Code", "EntryNotFound"}}};
    const auto& [bytes, hash] = files.at(name);
    HttpAnswer answer{.status = 302, .headers = {{"X-Repo-Commit", commit}, {"X-Linked-Etag", '"' + hash + '"'}}};
    answer.headers["Location"] = (hash.size() == 40 ? "/small/" : store.url() + "/") + name;
    if (hash.size() == 64) answer.headers["X-Linked-Size"] = std::to_string(bytes.size());
    return answer;
  }

  fs::path fetch(const std::string& name = "hf:a/b") {
    return weights::fetch_model(hub::HubName(name), settings);
  }  // NOLINT(modernize-use-nodiscard)
  std::string refusal(const std::string& name = "hf:a/b") {
    return error_of([&] { fetch(name); });
  }
  [[nodiscard]] fs::path cached(const fs::path& name) const { return settings.cache / "models--a--b" / name; }
  [[nodiscard]] fs::path blob() const { return cached("blobs/" + files.at("model.safetensors").second); }
  [[nodiscard]] fs::path partial() const { return blob().string() + ".incomplete"; }

  void expect_the_weights() { EXPECT_EQ(contents(fetch() / "model.safetensors"), files.at("model.safetensors").first); }
  void expect_no_weights() {
    EXPECT_FALSE(path_exists(blob()));
    EXPECT_FALSE(path_exists(cached("refs/main")));
    EXPECT_FALSE(fs::is_symlink(cached("snapshots") / commit / "model.safetensors"));
  }

  std::vector<std::string> ranges_asked() {
    std::vector<std::string> ranges;
    for (HttpRequest& request : store.take_requests()) ranges.push_back(request.headers["range"]);
    return ranges;
  }

  /// The bytes and the hash, by name.
  std::map<std::string, std::pair<std::string, std::string>> files;
  std::string commit = std::string(40, 'a');
  bool knows_ranges = true;
  /// Each may spoil its server's answers.
  std::function<void(HttpAnswer&)> at_hub = [](HttpAnswer&) {};
  std::function<void(HttpAnswer&)> at_store = [](HttpAnswer&) {};
  MockServer store{[this](const HttpRequest& request) {
    HttpAnswer answer = bytes_for(request);
    at_store(answer);
    return answer;
  }};
  MockServer hub{[this](const HttpRequest& request) {
    HttpAnswer answer = answer_as_hub(request);
    at_hub(answer);
    return answer;
  }};
  hub::HubSettings settings{.endpoint = hub.url(), .cache = folder / "home/hub", .first_pause_seconds = 0.001};
};

TEST_F(Hub, ComputesTheHashesOfSha256sumAndGit) {
  const fs::path file = folder.write("x", "abc");
  EXPECT_EQ(hub::hash_of(file, hub::HashKind::kSha256),
            "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
  EXPECT_EQ(hub::hash_of(file, hub::HashKind::kGitBlob), "f2ba8f84ab5c1bce84a7b441cb1959cfc7093b7f");
}

TEST_F(Hub, LaysOutTheCacheAsPythonDoesAndDownloadsOnce) {
  const fs::path snapshot = fetch();
  EXPECT_EQ(snapshot, cached("snapshots") / commit);
  EXPECT_EQ(contents(cached("refs/main")), commit);
  for (const auto& [name, file] : files) {
    EXPECT_EQ(fs::read_symlink(snapshot / name), "../../blobs/" + file.second);
    EXPECT_EQ(contents(snapshot / name), file.first);
  }
  EXPECT_TRUE(path_exists(cached(".no_exist") / commit / "preprocessor_config.json"));
  hub.take_requests();
  fetch();
  EXPECT_EQ(hub.take_requests().size(), 1);
  fetch("hf:a/b@" + commit);
  EXPECT_EQ(hub.take_requests().size(), 0);
  EXPECT_EQ(store.take_requests().size(), 1);
}

TEST_F(Hub, FollowsARevisionAndKeepsTheBlobsThatItShares) {
  fetch();
  commit = std::string(40, 'b');
  publish("config.json", "{}");
  hub.take_requests();
  EXPECT_EQ(contents(fetch("hf:a/b@refs/pr/1") / "config.json"), "{}");
  EXPECT_EQ(hub.take_requests().at(0).target, "/a/b/resolve/refs%2Fpr%2F1/model.safetensors");
  EXPECT_EQ(contents(cached("refs/refs/pr/1")), commit);
  EXPECT_EQ(contents(cached("refs/main")), std::string(40, 'a'));
  EXPECT_EQ(store.take_requests().size(), 1);
}

TEST_F(Hub, FetchesShardsButNoneOutsideTheSnapshot) {
  files.erase("model.safetensors");
  publish("pytorch_model.bin.index.json", R"({"weight_map": {"a": "1.bin", "b": "2.bin"}})");
  publish("1.bin", "one");
  EXPECT_THAT(refusal(), says("lacks the shard '2.bin'"));
  publish("2.bin", "two");
  EXPECT_EQ(contents(fetch() / "2.bin"), "two");
  fs::remove(cached("snapshots") / commit / "2.bin");
  settings.offline_by = "HF_HUB_OFFLINE";
  EXPECT_THAT(refusal(), says("not in the cache"));

  settings.offline_by.clear();
  commit = std::string(40, 'b');
  publish("pytorch_model.bin.index.json", R"({"weight_map": {"a": "../../1.bin"}})");
  EXPECT_THAT(refusal(), says("not the name of a file beside it"));
}

TEST_F(Hub, MakesNoPathOfAServersWords) {
  for (const char* header : {"X-Repo-Commit", "X-Linked-Etag"}) {
    at_hub = [&](HttpAnswer& answer) { answer.headers[header] = "../../../../" + std::string(28, 'e'); };
    EXPECT_THAT(refusal(), says("does not answer as a hub does", "HF_ENDPOINT"));
  }
  at_hub = [](HttpAnswer& answer) { answer = {.body = "<html>Log in to the hotel's network"}; };
  EXPECT_THAT(refusal(), says("does not answer as a hub does", "login page"));
  EXPECT_FALSE(path_exists(folder / "home"));
}

TEST_F(Hub, SendsTheTokenToTheHubAlone) {
  settings.token = "hf_secret";
  fetch();
  for (HttpRequest& request : hub.take_requests()) EXPECT_EQ(request.headers["authorization"], "Bearer hf_secret");
  EXPECT_FALSE(store.take_requests().at(0).headers.contains("authorization"));
}

TEST_F(Hub, FollowsNoRedirectWithoutEndOrToAFile) {
  at_hub = [](HttpAnswer& answer) { answer = {.status = 302, .headers = {{"Location", "/again"}}}; };
  EXPECT_THAT(refusal(), says("redirects without end"));
  const std::string local = "file://" + folder.write("local", "x").string();
  at_hub = [&](HttpAnswer& answer) { answer = {.status = 302, .headers = {{"Location", local}}}; };
  EXPECT_THAT(refusal(), says("no http or https address"));
}

TEST_F(Hub, NamesWhatIsMissingOrClosedAndDoesNotAskAgain) {
  const auto refusal_after = [&](int status, const std::string& code) {
    at_hub = [=](HttpAnswer& answer) {
      answer = {.status = status, .headers = {{"X-Error-Code", code}, {"X-Error-Message", "no\x1b[2J"}}};
    };
    std::string text = refusal("hf:a/b@v1");
    EXPECT_EQ(hub.take_requests().size(), code.empty() && status == 404 ? weights::kModelFiles.size() : 1);
    return text;
  };
  EXPECT_THAT(refusal_after(401, ""), says("hf:a/b@v1 does not exist, or is not open", "set HF_TOKEN", "no\\x1b[2J"));
  EXPECT_THAT(refusal_after(401, "GatedRepo"), says("is gated", hub.url() + "/a/b", "set HF_TOKEN"));
  EXPECT_THAT(refusal_after(404, "RevisionNotFound"), says("no revision 'v1'"));
  EXPECT_THAT(refusal_after(404, ""), says("none of model.safetensors", "Check the name"));
  settings.token = "hf_secret";
  EXPECT_THAT(refusal_after(404, "RepoNotFound"),
              testing::AllOf(says("a valid token"), testing::Not(says("hf_secret"))));
}

TEST_F(Hub, TellsTheUserOfAGatedModelHowToGetAccess) {
  int status = 401;
  at_hub = [&](HttpAnswer& answer) { answer = {.status = status, .headers = {{"X-Error-Code", "GatedRepo"}}}; };
  const std::string terms = "Accept its terms at " + hub.url() + "/a/b";
  EXPECT_TRUE(fails_with(keel({"export", "hf:a/b", "--out", "x.pth"}), 2, {"hf:a/b is gated", terms, "set HF_TOKEN"}));
  status = 403;  // for a valid token whose owner has not been let in
  surroundings.environment["HF_TOKEN"] = "hf_given";
  EXPECT_TRUE(fails_with(keel({"plan", "distill_laptop", "distill.teacher=hf:a/b", "data.root=synthetic"}), 2,
                         {terms, "distill.teacher"}));
}

TEST_F(Hub, FetchesAJointProcessorWhereThereIsNoImageProcessor) {
  publish("processor_config.json", R"({"image_processor": {}})");
  EXPECT_THAT(weights::notes_beside(fetch() / "model.safetensors"),
              testing::Contains(testing::Key("processor_config.json")));
}

TEST_F(Hub, TriesABusyServerAgainButNotForEver) {
  int failures = 3;
  at_hub = [&](HttpAnswer& answer) {
    if (failures-- > 0) answer = {.status = failures == 1 ? 429 : 503};
  };
  at_store = [](HttpAnswer& answer) { answer = {.status = 500, .body = "an error page"}; };
  EXPECT_THAT(refusal(), says("answers 500 for model.safetensors", "again"));
  EXPECT_EQ(store.take_requests().size(), 4);
  EXPECT_EQ(contents(partial()), "");
  expect_no_weights();
}

TEST_F(Hub, NamesAPauseThatIsTooLongToWaitFor) {
  at_hub = [](HttpAnswer& answer) { answer = {.status = 429, .headers = {{"Retry-After", "3600"}}}; };
  EXPECT_THAT(refusal(), says("answers 429", "a pause of 3600 s"));
  EXPECT_EQ(hub.take_requests().size(), 1);
}

TEST_F(Hub, GoesOnAfterEachBreakForAsLongAsItGetsFurther) {
  at_store = [](HttpAnswer& answer) { answer.cut_at = 400; };
  EXPECT_THAT(log_of([&] { expect_the_weights(); }), says("lost the connection", "Trying again"));
  EXPECT_THAT(ranges_asked(), testing::ElementsAre("", "bytes=400-", "bytes=800-", "bytes=1200-", "bytes=1600-"));
}

TEST_F(Hub, KeepsABrokenDownloadOutOfTheCacheAndFinishesItLaterEvenWithoutRanges) {
  knows_ranges = false;
  at_store = [](HttpAnswer& answer) { answer.cut_at = 1200; };
  EXPECT_THAT(refusal(), says("lost the connection to " + store.url()));
  expect_no_weights();
  EXPECT_EQ(contents(partial()).size(), 1200);
  at_store = [](HttpAnswer&) {};
  ranges_asked();
  expect_the_weights();
  EXPECT_THAT(ranges_asked(), testing::ElementsAre("bytes=1200-"));
}

TEST_F(Hub, GivesUpOnAServerThatStalls) {
  settings.download_seconds = 0.2;
  at_store = [](HttpAnswer& answer) {
    answer.cut_at = 0;
    answer.stalls = true;
  };
  EXPECT_THAT(refusal(), says("sent nothing for 0.2 s", "HF_HUB_DOWNLOAD_TIMEOUT"));
}

TEST_F(Hub, KeepsNoWrongBytes) {
  at_store = [](HttpAnswer& answer) { answer.body[5] ^= 1; };
  EXPECT_THAT(refusal(), says("model.safetensors of hf:a/b", "wrong checksum twice"));
  EXPECT_FALSE(path_exists(partial()));
  at_store = [](HttpAnswer& answer) { answer.body += "more"; };
  EXPECT_THAT(refusal(), says("sends more than the 2,000 bytes"));
  expect_no_weights();

  at_store = [](HttpAnswer&) {};
  write_file(partial(), "left by a crash");
  expect_the_weights();
  fs::resize_file(blob(), 10);
  expect_the_weights();
}

TEST_F(Hub, FallsBackOnTheCacheWithoutANetwork) {
  fetch();
  hub.stop();
  EXPECT_THAT(log_of([&] { expect_the_weights(); }),
              says("warning", "cannot reach", "comes from the cache", "aaaaaaa"));
  EXPECT_THAT(refusal("hf:a/other"), says("cannot reach " + hub.url(), "HTTPS_PROXY", "give its folder"));
}

TEST_F(Hub, ASignalStopsADownloadAndKeepsItsBytes) {
  const StopSignals signals;
  at_store = [&](HttpAnswer& answer) {
    answer.cut_at = answer.status == 200 ? 300 : 0;
    answer.stalls = answer.status == 206;
    if (answer.stalls) std::raise(SIGINT);
  };
  try {
    fetch();
    FAIL() << "it went on";
  } catch (const Error& error) {
    EXPECT_EQ(explain(error).status, 130) << error.what();
  }
  EXPECT_EQ(contents(partial()).size(), 300);
  expect_no_weights();
}

TEST_F(Hub, ProcessesThatStartTogetherShareOneDownload) {
  const NamedTensors tensors = publish_model();
  folder.write("home/token", "hf_stored\n");
  const fs::path lock = settings.cache / ".locks/models--a--b" / (blob().filename().string() + ".lock");
  make_folder(lock.parent_path());
  std::list<Process> processes;
  {
    File held = File::open_to_append(lock);  // as Python would, in the middle of a download
    ASSERT_TRUE(held.try_lock());
    for (const char* out : {"1.pth", "2.pth"}) {
      processes.emplace_back(Words{"export", "hf:a/b", "--out", out}, surroundings);
    }
    const Stopwatch clock;
    for (int lookups = 0; lookups < 2; std::this_thread::sleep_for(std::chrono::milliseconds(20))) {
      ASSERT_LT(clock.seconds(), 120) << "they never asked";
      for (HttpRequest& request : hub.take_requests()) {
        lookups += request.target.ends_with("model.safetensors") ? 1 : 0;
        EXPECT_EQ(request.headers["authorization"], "Bearer hf_stored");
      }
    }
    EXPECT_THAT(store.take_requests(), testing::IsEmpty());
  }
  for (Process& process : processes) EXPECT_EQ(process.wait().status, 0);
  EXPECT_EQ(store.take_requests().size(), 1);
  EXPECT_TRUE(same_bits(read_weights(folder / "2.pth").tensors, tensors));
}

TEST_F(Hub, FollowsTheVariablesForProxyTokenAndCache) {
  publish_model();
  MockServer proxy([](const HttpRequest&) { return HttpAnswer{.status = 403}; });
  const Words command{"export", "hf:a/b", "--out", "x.pth"};
  auto& variables = surroundings.environment;
  variables["HF_HUB_OFFLINE"] = "1";
  EXPECT_TRUE(fails_with(keel(command), 2, {"not in the cache", "Unset HF_HUB_OFFLINE", "hf download a/b"}));
  variables["HF_HUB_OFFLINE"] = "0";
  variables["HF_TOKEN"] = "hf_a\r\nX-Injected: 1";
  EXPECT_TRUE(fails_with(keel(command), 2, {"the token in HF_TOKEN"}));
  variables["HF_TOKEN"] = "hf_given";
  variables["HTTP_PROXY"] = proxy.url();
  variables["no_proxy"] = variables["NO_PROXY"] = "";
  EXPECT_TRUE(fails_with(keel(command), 2, {"answers 403"}));
  EXPECT_EQ(proxy.take_requests().at(0).target, hub.url() + "/a/b/resolve/main/model.safetensors");
  EXPECT_THAT(hub.take_requests(), testing::IsEmpty());

  variables["no_proxy"] = "127.0.0.1";
  variables["HF_HUB_CACHE"] = folder.write("a file", "");
  EXPECT_TRUE(fails_with(keel(command), 2, {"a file", "HF_HOME chooses"}));
  variables["HF_HUB_CACHE"] = folder / "elsewhere";
  succeed(command);
  EXPECT_EQ(hub.take_requests().at(0).headers["authorization"], "Bearer hf_given");
  EXPECT_TRUE(path_exists(folder / "elsewhere/models--a--b/refs/main"));
}

TEST(HubName, IsRefusedUnlessEachPartIsSafeInAPath) {
  EXPECT_EQ(hub::HubName("hf:timm/vit_tiny.in1k-2@v1.0").repository, "timm/vit_tiny.in1k-2");
  for (const char* text :
       {"hf:", "hf:a", "hf:a/b/c", "hf:../b", "hf:a--b/c", "hf:a/b@", "hf:a/b@../x", "hf:a/b?c", "hf://a/b"}) {
    EXPECT_THAT(error_of([&] { return hub::HubName(text); }), says("hf:OWNER/NAME")) << text;
  }
}

using CacheOfPython = Workbench;

TEST_F(CacheOfPython, ServesOfflineAndTheNameSurvivesInARunsConfig) {
  const std::string commit(40, 'c');
  const fs::path model = folder.write("home/hub/models--a--b/refs/main", commit).parent_path().parent_path();
  make_folder(model / "blobs");
  make_folder(model / "snapshots" / commit);
  io::write_safetensors(model / "blobs/1", models::parameters_of(*scrambled_model(small_settings("vrwkv7"))));
  fs::create_symlink("../../blobs/1", model / "snapshots" / commit / "model.safetensors");
  surroundings.environment.insert({{"HF_HUB_OFFLINE", "1"}, {"HF_HOME", folder / "home"}});
  surroundings.environment.insert(kNoHubVariables.begin(), kNoHubVariables.end());

  const Exit exit = succeed(
      {"train", "model.weights=hf:a/b", "data.root=synthetic", "train.steps=1", "train.batch_size=2", "output=run"});
  EXPECT_THAT(exit.err, says("the cache lacks config.json"));
  const auto shown =
      json_lines(succeed({"config", "run/config.yaml", "distill.teacher=hf:a/b@main", "--json"}).out).at(0);
  EXPECT_EQ(shown["model"]["weights"], "hf:a/b");
  EXPECT_EQ(shown["model"]["width"], 64);
  EXPECT_EQ(shown["distill"]["teacher"], "hf:a/b@main");
}

}  // namespace
}  // namespace keel::test
