// The optimiser, the loss, the policies and the storage of a run on the CPU. They are hot, unlike their callers.
#include <string_view>

#include <capsule/storage/backends.hpp>

#ifdef CAPSULE_HAS_URING
#include <capsule/storage/uring.hpp>
#endif

#include "choices.hpp"
#include "trainer.hpp"

namespace cli {

Trainer make_cpu_trainer(const capsule::Graph& graph, const TrainArguments& arguments) {
  return trainer_on<capsule::Cpu>(graph, arguments);
}

capsule::AnyStorage storage_named(std::string_view name) {
  if (name == "mmap") return capsule::MmapStorage{};
  if (name == "pread") return capsule::PreadStorage{};
#ifdef CAPSULE_HAS_URING
  return capsule::UringStorage{};
#else
  if (name == "auto") return capsule::PreadStorage{};
  throw capsule::Error{"this capsule was built without liburing",
                       "use --storage pread, or install liburing and build again"};
#endif
}

}  // namespace cli
