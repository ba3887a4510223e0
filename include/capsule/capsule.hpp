// Everything that needs no optional dependency. io/readers.hpp imports files; storage/uring.hpp reads with io_uring.
#pragma once

#include <capsule/core/pipeline.hpp>
#include <capsule/core/sizes.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/graph/verify.hpp>
#include <capsule/io/import.hpp>
#include <capsule/load/loader.hpp>
#include <capsule/nn/layers.hpp>
#include <capsule/nn/row_operation.hpp>
#include <capsule/nn/schedules.hpp>
#include <capsule/train/trainer.hpp>
