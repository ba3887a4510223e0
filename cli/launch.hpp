// The ranks that mpirun has started, if it has.
#pragma once

#include <filesystem>
#include <optional>

#include <capsule/core/communicator.hpp>
#include <capsule/core/ranks.hpp>
#include <capsule/storage/draft.hpp>

#ifdef CAPSULE_HAS_MPI
#include <capsule/core/mpi.hpp>
#endif

namespace cli {

#ifdef CAPSULE_HAS_MPI
/// The one group that all of the command's work shares, so that a failure is heard wherever a rank waits.
const capsule::Mpi& mpi_world();
#endif

/// One process, unless mpirun has started several. MPI is started only then, since that takes time and memory.
capsule::detail::AnyCommunicator launched_ranks();

/// Gives every other rank a copy of the first's folder, since they may not share its disk. The copy lasts as long as
/// `keeper`. Returns where this rank has it.
std::filesystem::path ship_folder(const std::filesystem::path& folder, capsule::detail::Ranks& ranks,
                                  std::optional<capsule::detail::Draft>& keeper);

}  // namespace cli
