#include "launch.hpp"

#include <algorithm>
#include <cstddef>
#include <cstdlib>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <fmt/core.h>
#include <unistd.h>

#include <capsule/core/error.hpp>
#include <capsule/storage/file.hpp>

namespace cli {

#ifdef CAPSULE_HAS_MPI
const capsule::Mpi& mpi_world() {
  static const capsule::Mpi world;
  return world;
}
#endif

capsule::detail::AnyCommunicator launched_ranks() {
  const auto counts_several = [](const char* variable) {
    const char* const size = std::getenv(variable);  // NOLINT(concurrency-mt-unsafe): only read.
    return size != nullptr && *size != 0 && std::string_view{size} != "1";
  };
  if (!counts_several("OMPI_COMM_WORLD_SIZE") && !counts_several("PMI_SIZE")) return {};
#ifdef CAPSULE_HAS_MPI
  if (mpi_world().size() > 1) return mpi_world();
  throw capsule::Error{"several ranks were started, by another MPI than the one this capsule was built with",
                       "use the mpirun of that one, or build again"};
#else
  throw capsule::Error{"this capsule was built without MPI",
                       "start it without mpirun, or install libopenmpi-dev and build again"};
#endif
}

std::filesystem::path ship_folder(const std::filesystem::path& folder, capsule::detail::Ranks& ranks,
                                  std::optional<capsule::detail::Draft>& keeper) {
  namespace fs = std::filesystem;
  using capsule::detail::File;
  if (ranks.is_alone()) return folder;
  std::vector<std::string> names;
  fs::path own = folder;
  if (ranks.is_first()) {
    for (const auto& entry : fs::directory_iterator{folder}) {
      if (entry.is_regular_file()) names.push_back(entry.path().filename());
    }
  } else {
    own = keeper.emplace(fs::temp_directory_path() / fmt::format("capsule-{}-checkpoint", ::getuid())).path();
    capsule::detail::make_folders(own);
  }
  names.resize(ranks.gather(names.size()).front());
  std::vector<std::byte> room(1 << 16);
  for (const std::string& name : names) {
    const fs::path path = own / ranks.first(name);
    const File file = ranks.is_first() ? File::open(path) : File::create(path);
    const std::size_t size = ranks.gather(file.size()).front();
    for (std::size_t done = 0; done < size; done += room.size()) {
      const std::span<std::byte> piece = std::span{room}.first(std::min(room.size(), size - done));
      if (ranks.is_first()) file.read(done, piece);
      ranks.broadcast(piece);
      if (!ranks.is_first()) file.write(done, piece);
    }
  }
  return own;
}

}  // namespace cli
