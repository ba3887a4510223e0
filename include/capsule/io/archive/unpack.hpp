// A zip or a tar as a folder in scratch. Only plain files and folders are ever made there, so no member can reach
// outside.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include <fmt/core.h>

#include <capsule/core/error.hpp>
#include <capsule/core/sizes.hpp>
#include <capsule/io/archive/archive.hpp>
#include <capsule/io/arrays/array_set.hpp>
#include <capsule/io/entry.hpp>
#include <capsule/io/import/job.hpp>
#include <capsule/io/text/rows.hpp>
#include <capsule/storage/context.hpp>
#include <capsule/storage/draft.hpp>
#include <capsule/storage/file.hpp>

namespace capsule::detail {

class Unpacked {
 public:
  /// An .npz is not: its arrays are read where they lie.
  static bool is_needed_for(const fs::path& source) {
    if (!is_there(source)) return false;
    const FileKind kind = kind_of(source);
    if (kind == FileKind::folder || kind == FileKind::npy) return false;
    if (starts_as_zip(first_bytes_of(source, 4))) {
      const auto is_array = [](const fs::path& member) {
        return member.extension() == ".npy" && !member.has_parent_path();
      };
      return source.extension() != ".npz" && !std::ranges::all_of(members_of_zip(source), is_array, &Entry::member);
    }
    Context probe{Budget{1_MiB, false}, 1};
    Archive file{source, probe};
    return file.next_file() && file.has_members();
  }

  /// The folder is named as a draft of the store, so that the next import removes what a killed one left.
  Unpacked(fs::path archive, const fs::path& store, const Context& context)
      : archive_{std::move(archive)}, draft_{context.scratch / plain_path(store).filename()} {}

  [[nodiscard]] const fs::path& archive() const { return archive_; }
  [[nodiscard]] fs::path path() const { return draft_.path(); }

  /// Returns the one file or folder that the archive holds, or else the folder of them all.
  fs::path fill(Context& context) const {
    fs::path top = draft_.path();
    make_folders(top);
    for (const auto& [link, target] : copy_files(context)) {
      std::error_code failure;
      if (!leads_out(target) && fs::is_regular_file(top / target, failure)) {
        make_folders((top / link).parent_path());
        fs::copy_file(top / target, top / link, failure);
        if (!failure) continue;
      }
      throw Error{
          fmt::format("{} in {} is a link to something other than a file in it", link.string(), archive_.string()),
          "unpack it, and import the folder"};
    }
    const std::vector<fs::path> contents = paths_in(top);
    return contents.size() == 1 ? contents.front() : top;
  }

  /// The message with the archive's name in place of the folder's, which the user never sees.
  [[nodiscard]] std::string renamed(std::string_view message) const {
    return replaced(message, draft_.path().string(), archive_.string());
  }

  [[nodiscard]] Error renamed(const Error& error) const {
    const std::string text = renamed(error.what());
    const std::size_t joint = text.rfind("; ");
    return {text.substr(0, joint), text.substr(joint + 2)};
  }

 private:
  using Links = std::vector<std::pair<fs::path, fs::path>>;

  static bool leads_out(const fs::path& path) { return path.is_absolute() || *path.begin() == ".."; }

  Links copy_files(Context& context) const {
    context.budget.require(least_import_bytes(1), "to import this graph");
    const auto block = context.arena.allocate<std::byte>(256_KiB);
    Links links;
    std::uint64_t done = 0;
    for (Archive files{archive_, context}; files.next_file();) {
      const Entry& entry = files.entry();
      if (leads_out(entry.member))
        throw Error{fmt::format("{} would lie outside the archive's folder", entry.name), "pack the files again"};
      if (!files.link().empty()) {
        links.emplace_back(entry.member, files.link());
        continue;
      }
      context.budget.require(least_import_bytes(1) + entry.window, fmt::format("to decompress {}", entry.name));
      require_disk(context.scratch, entry.bytes,
                   fmt::format("unpacking {} in {}", entry.name, context.scratch.string()));
      const fs::path path = draft_.path() / entry.member;
      make_folders(path.parent_path());
      const File out = File::create(path);
      for (std::uint64_t at = 0, count = 0; (count = files.read(block.span())) != 0; at += count) {
        out.write(at, block.first(count));
        context.bytes_written += count;
        done += count;
        context.report({"unpacking", "bytes", done, done + minus_or_zero(entry.bytes, at + count)});
      }
    }
    return links;
  }

  fs::path archive_;
  Draft draft_;
};

}  // namespace capsule::detail
