// Everything that needs no optional dependency. The others are io/readers.hpp, plan/update.hpp and plan/embed_part.hpp,
// which read files; plan/metis.hpp; storage/uring.hpp; and core/mpi.hpp. Pre-training is in pretrain/adapt.hpp.
#pragma once

#include <capsule/core/pipeline.hpp>
#include <capsule/core/sizes.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/graph/verify.hpp>
#include <capsule/io/import.hpp>
#include <capsule/load/loader.hpp>
#include <capsule/nn/ag2m.hpp>
#include <capsule/nn/dcrnn.hpp>
#include <capsule/nn/layers.hpp>
#include <capsule/nn/row_operation.hpp>
#include <capsule/nn/schedules.hpp>
#include <capsule/nn/topological.hpp>
#include <capsule/plan/graclus.hpp>
#include <capsule/plan/morton.hpp>
#include <capsule/plan/partition.hpp>
#include <capsule/plan/reorder.hpp>
#include <capsule/plan/spectral.hpp>
#include <capsule/train/trainer.hpp>
