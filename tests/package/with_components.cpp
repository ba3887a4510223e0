// Links code that needs each component's libraries. Nothing is at these paths, so it must be refused.
#include <capsule/io/readers.hpp>
#ifdef CAPSULE_HAS_URING
#include <capsule/storage/uring.hpp>
#endif

int main() {
#ifdef EXPECT_PARQUET
  if (::dlopen(capsule::detail::parquet_plugin, RTLD_NOW) == nullptr) return 1;
#endif
  try {
    capsule::import_graph("absent.npz", "absent.capsule");
#ifdef CAPSULE_HAS_URING
    capsule::open("absent.capsule", capsule::UringStorage{});
#endif
  } catch (const capsule::Error&) {
    return 0;
  }
  return 1;
}
