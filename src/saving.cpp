// Checkpoints, exported weights and the report, for capsule::compiled.
#include <capsule/train/saving.hpp>
