// Everything that needs no optional dependency. The others are io/readers.hpp, plan/update.hpp and plan/embed_part.hpp,
// which read files; plan/metis.hpp; storage/uring.hpp; and core/mpi.hpp. Pre-training is in pretrain/adapt.hpp.
#pragma once

#include <capsule/core/pipeline.hpp>
#include <capsule/core/sizes.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/graph/verify.hpp>
#include <capsule/io/import.hpp>
#include <capsule/nn/layers/dcrnn.hpp>
#include <capsule/nn/layers/embedding.hpp>
#include <capsule/nn/layers/layers.hpp>
#include <capsule/nn/layers/pna.hpp>
#include <capsule/nn/layers/relations.hpp>
#include <capsule/nn/layers/row_operation.hpp>
#include <capsule/nn/layers/topological.hpp>
#include <capsule/nn/optim/ag2m.hpp>
#include <capsule/nn/optim/schedules.hpp>
#include <capsule/plan/partition.hpp>
#include <capsule/plan/partition/graclus.hpp>
#include <capsule/plan/partition/morton.hpp>
#include <capsule/plan/partition/spectral.hpp>
#include <capsule/plan/reorder.hpp>
#include <capsule/presets.hpp>
#include <capsule/train/leak_check.hpp>
#include <capsule/train/loader.hpp>
#include <capsule/train/trainer.hpp>
