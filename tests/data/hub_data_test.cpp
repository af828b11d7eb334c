#include "core/json.h"
#include "hub/remote.h"
#include "support/messages.h"
#include "support/mock_server.h"
#include "support/trees.h"

namespace keel::test {
namespace {

/// The data set a/b, behind the hub's API as huggingface_hub uses it. It lists two files to a page.
class HubData : public DataTree {
 protected:
  HubData() {
    if (!hub::can_download()) skip_test("this build has no libcurl");
    for (const auto& [name, value] : kNoHubVariables) surroundings.environment[name] = value;
    surroundings.environment.insert({{"HF_ENDPOINT", server.url()}, {"HF_HOME", folder / "home"}});
  }

  void publish(const std::string& name, const std::string& bytes) {
    const auto kind = name.ends_with(".parquet") ? hub::HashKind::kSha256 : hub::HashKind::kGitBlob;
    files[name] = {bytes, hub::hash_of(folder.write("published", bytes), kind)};
  }

  void publish_parquet(const std::string& config = "data") {
    if (!KEEL_WITH_PARQUET) skip_test("this build has no Apache Arrow");
    for (const auto& file : list_folder(source_file("tests/fixtures/parquet/hub/data"))) {
      publish(config + "/" + file.path().filename().string(), contents(file));
    }
  }

  HttpAnswer list_from(std::int64_t first) {
    Json entries{Json{{"type", "directory"}, {"path", "data"}, {"size", 0}, {"oid", commit}}};
    auto file = std::next(files.begin(), first);
    for (; file != files.end() && entries.size() < 3; ++file) {
      const auto& [bytes, hash] = file->second;
      Json entry{{"type", "file"}, {"path", file->first}, {"size", bytes.size()}, {"oid", hash.substr(0, 40)}};
      if (hash.size() == 64) entry["lfs"] = {{"oid", is_gated ? std::string(64, '*') : hash}, {"size", bytes.size()}};
      entries.push_back(entry);
    }
    HttpAnswer answer{.body = entries.dump()};
    if (file == files.end()) return answer;
    answer.headers["Link"] =
        fmt::format(R"(<{}/api/datasets/a/b/tree/{}?cursor={}>; rel="next")", server.url(), commit, first + 2);
    return answer;
  }

  HttpAnswer answer(HttpRequest request) {
    const std::string& target = request.target;
    const std::string tree = "/api/datasets/a/b/tree/" + commit, resolve = "/datasets/a/b/resolve/" + commit + "/";
    if (target == "/api/datasets/a/b/revision/main?expand=sha") return {.body = Json{{"sha", commit}}.dump()};
    if (target == tree + "?recursive=true") return list_from(0);
    if (target.starts_with(tree + "?cursor=")) return list_from(std::stoll(target.substr(tree.size() + 8)));
    if (!target.starts_with(resolve)) {
      return {404, {{"X-Error-Code", target.find("/a/b/") == std::string::npos ? "RepoNotFound" : "RevisionNotFound"}}};
    }
    if (is_gated && request.headers["authorization"] != "Bearer hf_key") return {401, {{"X-Error-Code", "GatedRepo"}}};
    std::string name = target.substr(resolve.size());
    if (const std::size_t space = name.find("%20"); space != std::string::npos) name.replace(space, 3, " ");
    const auto& [bytes, hash] = files.at(name);
    const std::size_t first = request.headers.contains("range") ? std::stoul(request.headers["range"].substr(6)) : 0;
    if (request.method == "GET") downloads.push_back(first > 0 ? fmt::format("{} from {}", name, first) : name);
    if (name == breaks_in && first > 0) return {.status = 400};
    return {.status = first > 0 ? 206 : 200,
            .headers = {{"X-Repo-Commit", commit}, {"ETag", hash}},
            .body = bytes.substr(first),
            .cut_at = name == breaks_in ? std::optional<std::size_t>(1000) : std::nullopt};
  }

  Words take_downloads() {
    server.take_requests();  // its lock orders this after the handler
    return std::exchange(downloads, {});
  }
  Exit check(const Words& more = {}) { return keel(Words{"data", "check", "data.root=hf:a/b"} + more); }
  [[nodiscard]] fs::path cached(const std::string& name) const { return folder / "home/hub/datasets--a--b" / name; }

  /// The bytes and the hash, by name.
  std::map<std::string, std::pair<std::string, std::string>> files;
  std::string commit = std::string(40, 'c');
  bool is_gated = false;
  /// The download of this file breaks off, and the attempt to go on is refused.
  std::string breaks_in;
  Words downloads;
  const std::string train0 = "data/train-00000-of-00002.parquet", train1 = "data/train-00001-of-00002.parquet",
                    validation = "data/validation-00000-of-00001.parquet";
  MockServer server{[this](const HttpRequest& request) { return answer(request); }};
};

TEST_F(HubData, DownloadsTheUsedSplitsOnceForAllRanksAndThenWorksOffline) {
  publish_parquet();
  publish("README.md", "# A card");
  publish("teaser.png", image_for("teaser"));
  const std::string trained = train_once({"data.root=hf:a/b", "launch.ranks=2"});
  EXPECT_EQ(take_downloads(), (Words{"README.md", validation, train0, train1}));
  EXPECT_EQ(fs::read_symlink(cached("snapshots") / commit / train0), "../../../blobs/" + files[train0].second);
  EXPECT_EQ(parse_json(contents(cached("trees/" + commit + ".json")))["files"][train0]["lfs_sha256"],
            files[train0].second);

  succeed({"data", "check", "data.root=hf:a/b@" + commit});
  surroundings.environment["HF_HUB_OFFLINE"] = "1";
  EXPECT_THAT(succeed({"eval", trained}).err, says("6 images"));
  EXPECT_THAT(server.take_requests(), testing::IsEmpty());
  EXPECT_TRUE(fails_with(check({"data.val_split=test"}), 2, {"not in the cache", "--repo-type dataset"}));

  surroundings.environment["HF_HUB_OFFLINE"] = "";
  surroundings.environment["HF_HOME"] = folder / "other";
  succeed({"eval", trained});
  EXPECT_EQ(take_downloads(), (Words{"README.md", validation}));
  server.stop();
  EXPECT_THAT(succeed({"eval", trained}).err, says("comes from the cache"));
}

TEST_F(HubData, GoesOnWhereADownloadBrokeOffAndUsesNoPartOfTheSet) {
  publish_parquet();
  breaks_in = train1;
  EXPECT_TRUE(fails_with(check(), 2, {"answers 400", train1}));
  EXPECT_FALSE(path_exists(cached("snapshots") / commit / train1));
  surroundings.environment["HF_HUB_OFFLINE"] = "1";
  EXPECT_TRUE(fails_with(check({"data.root=hf:a/b@" + commit, "data.max_unlabelled=1"}), 2, {"not in the cache"}));

  surroundings.environment["HF_HUB_OFFLINE"] = "";
  take_downloads();
  breaks_in.clear();
  EXPECT_THAT(check().out, says("36 training images and 6 validation images: no problems"));
  EXPECT_EQ(take_downloads(), Words{train1 + " from 1000"});
}

TEST_F(HubData, AsksForAConfigurationOrATokenBeforeItDownloads) {
  publish_parquet("big");
  publish_parquet("small");
  is_gated = true;
  EXPECT_TRUE(fails_with(check(), 2, {"hf:a/b has several sets", "data.train_split=big/train"}));
  EXPECT_TRUE(fails_with(check({"data.train_split=small"}), 2, {"is gated", "/datasets/a/b", "HF_TOKEN"}));
  EXPECT_THAT(take_downloads(), testing::IsEmpty());
  surroundings.environment["HF_TOKEN"] = "hf_key";
  EXPECT_EQ(check({"data.train_split=small"}).status, 0);
  EXPECT_THAT(take_downloads(), testing::AllOf(testing::SizeIs(3), testing::Each(testing::StartsWith("small/"))));
}

TEST_F(HubData, FetchesImageFoldersAndFollowsANewCommit) {
  for (const std::string& name : expanded("{train,val}/{cat,dog}/{1,2}.png")) publish(name, image_for(name));
  publish(".gitattributes", "");
  EXPECT_EQ(balance({"data.root=hf:a/b"}), (Balance{{"cat", {2, 2}}, {"dog", {2, 2}}}));
  EXPECT_EQ(take_downloads().size(), 8);
  commit = std::string(40, 'd');
  publish("train/cat/new one.png", image_for("new"));
  EXPECT_THAT(check().out, says("5 training images"));
  EXPECT_EQ(take_downloads(), Words{"train/cat/new one.png"});
}

TEST_F(HubData, SaysWhatIsWrongWithARepositoryAndWritesNothingOutsideTheCache) {
  publish("b.py", "import datasets");
  EXPECT_TRUE(fails_with(check(), 2, {"no Parquet files, images or archives", "hf:a/b@refs/convert/parquet"}));
  EXPECT_TRUE(fails_with(check({"data.root=hf:a/c"}), 2, {"does not exist", "If the data set is private"}));
  EXPECT_TRUE(fails_with(check({"data.root=hf:a/b@v9"}), 2, {"has no revision 'v9'"}));
  EXPECT_TRUE(fails_with(check({"data.root=hf:mnist"}), 2, {"not the name of a data set", "hf:OWNER/NAME"}));
  commit = std::string(40, 'd');
  publish("../../../../../out.png", image_for("out"));
  EXPECT_TRUE(fails_with(check(), 2, {"does not answer as a hub does"}));
  EXPECT_THAT(take_downloads(), testing::IsEmpty());
}

}  // namespace
}  // namespace keel::test
