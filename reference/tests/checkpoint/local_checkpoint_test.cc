#include "checkpoint/local_checkpoint.h"

#include <sys/stat.h>

#include "base/file_lock.h"
#include "checkpoint/state_folder.h"
#include "support/helpers.h"
#include "support/safetensors_builder.h"

namespace pulsepack::test {
namespace {

// Puts the checkpoint's files together again from its blocks.
Tree tree_from_blocks(LocalCheckpoint&& checkpoint) {
  const Layout& layout = checkpoint.layout();
  Tree tree;
  for (std::size_t i = 0; i < layout.files().size(); ++i) {
    const FileEntry& file = layout.files()[i];
    tree[file.path + (file.kind == FileKind::empty_directory ? "/" : "")].resize(layout.file_size(i));
  }
  for (std::uint64_t block = 0; block < layout.block_count(); ++block) {
    const BlockPlace place = layout.place_of(block);
    Bytes scratch(place.size);
    const ByteView bytes = checkpoint.read(block, scratch);
    std::memcpy(&tree[layout.files()[place.file].path][place.file_offset], bytes.data(), bytes.size());
  }
  checkpoint.check_unchanged();
  return tree;
}

class LocalInput : public testing::Test {
 protected:
  LocalInput() { write_tree(root_, tree_); }

  const TempDir dir_;
  const fs::path root_ = dir_ / "step";
  const fs::path model_ = root_ / "model.safetensors";
  const Bytes weights_ = safetensors_file({{"w", "BF16", {2, 3}, random_bytes(12, 1)}});
  Tree tree_ = {{"model.safetensors", weights_}, {"sub/config.json", {'{', '}'}}, {"void/", {}}};
};

TEST_F(LocalInput, ReadsEveryKindOfFileExactly) {
  tree_["odd.safetensors"] = safetensors_file({{"bytes", "U8", {3}, {1, 2, 3}},
                                               {"w", "F32", {300000}, random_bytes(1200000, 2)},
                                               {"scalar", "I64", {}, random_bytes(8, 3)},
                                               {"empty", "F16", {0, 4}, {}},
                                               {"nibbles", "F4", {2, 8}, random_bytes(8, 4)},
                                               {"scales", "F8_E8M0", {2}, {127, 128}},
                                               {"new\n\"", "F5_NEW", {8}, random_bytes(5, 5)}},
                                              "null", 7);
  tree_["sub.safetensors"] = safetensors_file({}, R"({"format":"pt"})");
  tree_["._model.safetensors"] = random_bytes(50, 6);
  tree_["sub/weights.bin"] = weights_;
  tree_["zero"] = {};
  for (int i = 0; i < 40; ++i) tree_["many/" + std::to_string(i)] = random_bytes(9, i);
  write_tree(root_, tree_);
  LocalCheckpoint checkpoint(root_ / "");
  EXPECT_FALSE(checkpoint.is_single_file());
  EXPECT_EQ(checkpoint.layout().tensors().size(), 8);  // with both of the name "w"
  EXPECT_TRUE(tree_from_blocks(std::move(checkpoint)) == tree_);
}

TEST_F(LocalInput, SkipsOurOwnFilesAndWhatIsExcluded) {
  write_text(root_ / "sub/.pulsepack/state", "x");
  write_text(temporary_sibling(model_), "x");
  write_text(root_ / "void/optimizer.pt", "x");
  fs::create_symlink("nowhere", root_ / "gone.pt");
  EXPECT_EQ(tree_from_blocks(LocalCheckpoint(root_, InputOptions{.exclude = {"*.pt"}})), tree_);
}

TEST_F(LocalInput, TakesOneFileWithOrWithoutTheExtension) {
  EXPECT_TRUE(LocalCheckpoint(model_).is_single_file());
  EXPECT_EQ(tree_from_blocks(LocalCheckpoint(model_)), (Tree{{"model.safetensors", weights_}}));
  write_bytes(dir_ / "3f9a", weights_);
  EXPECT_EQ(LocalCheckpoint(dir_ / "3f9a").layout().tensors().size(), 1);
  EXPECT_TRUE(LocalCheckpoint(dir_ / "3f9a", InputOptions{.opaque = {"*"}}).layout().tensors().empty());
  EXPECT_EQ(LocalCheckpoint(root_ / "sub/config.json").layout().files().at(0).kind, FileKind::opaque);
}

TEST_F(LocalInput, RefusesAHalfWrittenFileUnlessItIsOpaque) {
  for (std::size_t size = weights_.size(); size-- > 0;) {
    fs::resize_file(model_, size);
    EXPECT_ERROR(bad_checkpoint, "model.safetensors' as safetensors: it is cut short",
                 LocalCheckpoint(root_));
  }
  EXPECT_ERROR(bad_checkpoint, "[opaque 'model.safetensors']", LocalCheckpoint(model_));
  EXPECT_EQ(tree_from_blocks(LocalCheckpoint(root_, InputOptions{.opaque = {"model.*"}})), read_tree(root_));
}

TEST_F(LocalInput, FollowsLinksUnderTheirOwnNames) {
  fs::create_directory(dir_ / "snapshot");
  fs::rename(model_, dir_ / "blob");
  fs::create_symlink("../blob", dir_ / "snapshot/model.safetensors");
  fs::create_symlink("../step/sub", dir_ / "snapshot/sub");
  fs::create_symlink("../step/void", dir_ / "snapshot/void");
  EXPECT_ERROR(bad_checkpoint, "[follow_links]", LocalCheckpoint(dir_ / "snapshot"));
  EXPECT_EQ(tree_from_blocks(LocalCheckpoint(dir_ / "snapshot", InputOptions{.follow_links = true})), tree_);
}

TEST_F(LocalInput, FollowsLinksOutOfTheCheckpointOnlyToFilesOfAModel) {
  for (const char* path : {"hub/blobs/3f", "older/model.pt", "older/secrets.env", "step2/model.pt",
                           "step2/state.json", "older/tokenizer/vocab.txt", "older/.metadata", "older/.netrc",
                           "older/.aws/credentials", "home/notes.txt", "home/.cache/token"})
    write_text(dir_ / path, "x");
  const auto scan_with_link = [&](const fs::path& target, const InputOptions& options = {}) {
    fs::remove(root_ / "link");
    fs::create_symlink(target, root_ / "link");
    return LocalCheckpoint(root_, options).entries().size();
  };
  const std::size_t own = LocalCheckpoint(root_).entries().size();
  for (const char* target : {"sub", "sub/config.json", "../step/sub", "../hub/blobs/3f",
                             "../step2/state.json", "../older/tokenizer/vocab.txt", "../older/.metadata"})
    EXPECT_GT(scan_with_link(target), own) << target;
  fs::create_symlink("../home/notes.txt", dir_ / "older/relay");
  for (const char* target :
       {"../older", "../home", "../home/notes.txt", "../home/.cache/token", "../older/.netrc",
        "../older/.aws/credentials", "../older/relay", "../older/secrets.env"}) {
    EXPECT_ERROR(bad_checkpoint, "link' is a link to the", scan_with_link(target)) << target;
    EXPECT_GT(scan_with_link(target, {.follow_links = true}), own);
    EXPECT_EQ(scan_with_link(target, {.exclude = {"link"}}), own);
  }
  fs::remove(root_ / "link");
  fs::create_symlink("step", dir_ / "latest");
  EXPECT_EQ(LocalCheckpoint(dir_ / "latest").entries().size(), own);
}

TEST_F(LocalInput, RefusesToUploadAPrivateKeyUnderAnyName) {
  SigningKey::from_seed(random_bytes(32, 1)).save(dir_ / "pair");
  fs::copy_file(dir_ / "pair.pub", root_ / "pair.pub");
  write_text(root_ / "sign.py", "if text.startswith('-----BEGIN PRIVATE KEY-----'): " + std::string(99, 'x'));
  const std::string pem(text_of(read_file(dir_ / "pair.key", kMiB)));
  const auto with_breaks = [&](std::string_view line_break) {
    std::string text;
    for (const char letter : pem) text += letter == '\n' ? line_break : std::string_view(&letter, 1);
    return text;
  };
  for (const std::string& text :
       {pem, "\xEF\xBB\xBF" + with_breaks("\r\n\n  "), "{\"key\":\"" + with_breaks("\\n")}) {
    write_text(root_ / "sub/notes", text);
    EXPECT_ERROR(bad_checkpoint, "notes' holds a private key",
                 LocalCheckpoint(root_, InputOptions{.opaque = {"*"}}));
    EXPECT_ERROR(bad_checkpoint, "private key", LocalCheckpoint(root_ / "sub/notes"));
    EXPECT_NO_THROW(LocalCheckpoint(root_, InputOptions{.exclude = {"notes"}}));
    EXPECT_NO_THROW(LocalCheckpoint(root_, LocalCheckpoint::Purpose::inspect));
  }
}

TEST_F(LocalInput, ABaseIsTakenAsItIs) {
  write_text(root_ / "cut.pt", "PK\3\4");
  write_text(root_ / "cut-00001-of-00002.safetensors", "x");
  const Tree readable = read_tree(root_);
  fs::create_symlink("nowhere", root_ / "gone");
  fs::create_symlink("..", root_ / "sub/loop");
  EXPECT_EQ(tree_from_blocks(LocalCheckpoint(root_, LocalCheckpoint::Purpose::base)), readable);
}

TEST_F(LocalInput, RefusesWhatIsNotAFileOrDirectory) {
  const fs::path odd = root_ / "sub/odd";
  for (const auto& link : {std::pair{"nowhere", "odd' is a symbolic link to nothing"},
                           {"odd", "odd' is a loop"},
                           {"/dev/null", "odd' is a socket, a pipe or a device"}}) {
    fs::create_symlink(link.first, odd);
    EXPECT_ERROR(bad_checkpoint, link.second, LocalCheckpoint(root_));
    EXPECT_ERROR(bad_checkpoint, link.second, LocalCheckpoint(odd));
    fs::remove(odd);
  }
  fs::create_symlink("..", odd);
  EXPECT_ERROR(bad_checkpoint, "odd' is a loop", LocalCheckpoint(root_));
  fs::remove(odd);
  ASSERT_EQ(mkfifo(odd.c_str(), 0600), 0);
  EXPECT_ERROR(bad_checkpoint, "a pipe", LocalCheckpoint(root_));
}

TEST_F(LocalInput, RefusesNoFilesAndPathsThatTheFormatCannotHold) {
  EXPECT_ERROR(not_found, "absent", LocalCheckpoint(dir_ / "absent"));
  EXPECT_ERROR(bad_checkpoint, "no files", LocalCheckpoint(root_ / "void"));
  EXPECT_ERROR(bad_checkpoint, "no files", LocalCheckpoint(root_, InputOptions{.exclude = {"*.*"}}));
  write_text(root_ / "caf\xe9", "x");
  EXPECT_ERROR(bad_checkpoint, "caf\\xe9", LocalCheckpoint(root_));
  fs::path deep = dir_ / "deep";
  for (int i = 0; i < 33; ++i) deep /= "d";
  write_text(deep, "x");
  EXPECT_ERROR(limit, "levels deep", LocalCheckpoint(dir_ / "deep"));
}

TEST_F(LocalInput, NoticesEveryKindOfChange) {
  const std::vector<std::pair<std::string, std::function<void()>>> changes = {
      {"model.safetensors' changed",
       [&] { File::open_for_update(model_).write_at(weights_.size() - 1, Bytes{7}); }},
      {"model.safetensors' was replaced", [&] { write_file_atomically(model_, weights_); }},
      {"model.safetensors' vanished", [&] { fs::remove(model_); }},
      {"lost a directory", [&] { fs::remove(root_ / "void"); }},
      {"late' appeared", [&] { write_text(root_ / "void/late", ""); }},
      {"vanished", [&] { fs::remove_all(root_); }},
  };
  for (const auto& change : changes) {
    write_tree(root_, tree_);
    const LocalCheckpoint checkpoint(root_);
    change.second();
    EXPECT_ERROR(bad_checkpoint, change.first, checkpoint.check_unchanged());
  }
}

TEST_F(LocalInput, ANewHardLinkOrExcludedFileIsNoChange) {
  LocalCheckpoint checkpoint(root_, InputOptions{.exclude = {"*.log"}});
  fs::create_hard_link(model_, dir_ / "backup");
  write_text(root_ / "train.log", "x");
  EXPECT_EQ(tree_from_blocks(std::move(checkpoint)), tree_);
}

TEST_F(LocalInput, AFileThatShrinksOrIsSwappedFailsTheRead) {
  LocalCheckpoint checkpoint(root_);
  fs::resize_file(model_, weights_.size() - 1);
  write_file_atomically(root_ / "sub/config.json", bytes_of("[]"));
  Bytes tensor(12);
  Bytes config(2);
  EXPECT_ERROR(bad_checkpoint, "shrank", checkpoint.read(0, tensor));
  EXPECT_ERROR(bad_checkpoint, "was replaced", checkpoint.read(2, config));
}

TEST_F(LocalInput, SharesTheLockOfAPulledDirectory) {
  fs::create_directory(state_folder_of(root_));
  EXPECT_EQ(tree_from_blocks(LocalCheckpoint(root_)), tree_);
  FileLock pull(File::create(commit_lock_of(root_)));  // which would fail had the reader made it
  {
    const LocalCheckpoint first(root_);
    const LocalCheckpoint second(root_);
    EXPECT_FALSE(pull.try_lock(FileLock::Kind::exclusive));
  }
  write_text(journal_of(root_), "");
  EXPECT_ERROR(torn, "[pull_again]", LocalCheckpoint(root_));
  EXPECT_ERROR(torn, "[pull_again]", LocalCheckpoint(model_));
  ASSERT_TRUE(pull.try_lock(FileLock::Kind::exclusive));
  EXPECT_ERROR(busy, "is updating", LocalCheckpoint(root_));
}

TEST_F(LocalInput, OpensExactlyTheListedFiles) {
  const Layout layout = LocalCheckpoint(root_).layout();
  write_text(root_ / "notes.safetensors", "not part of the base");
  EXPECT_EQ(LocalCheckpoint(root_, layout.files()).layout(), layout);
  EXPECT_EQ(tree_from_blocks(LocalCheckpoint(root_, layout.files())), tree_);

  const std::vector<FileEntry> renamed = {{"other.bin", FileKind::opaque, weights_.size()}};
  EXPECT_EQ(tree_from_blocks(LocalCheckpoint(model_, renamed)), (Tree{{"other.bin", weights_}}));
  EXPECT_ERROR(wrong_base, "other.bin', which is absent", LocalCheckpoint(root_, renamed));
  EXPECT_ERROR(wrong_base, "is one file", LocalCheckpoint(model_, layout.files()));
  EXPECT_ERROR(malformed, "not allowed", LocalCheckpoint(root_, std::vector<FileEntry>{{"../x"}}));
  write_text(root_ / "sub/config.json", "{ }");
  EXPECT_ERROR(wrong_base, "has 3 bytes, not 2", LocalCheckpoint(root_, layout.files()));
  write_text(model_, "junk");
  EXPECT_ERROR(wrong_base, "model.safetensors", LocalCheckpoint(root_, layout.files()));
}

}  // namespace
}  // namespace pulsepack::test
