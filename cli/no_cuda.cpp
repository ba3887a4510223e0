// Stands in for cuda_trainer.cu in a build without CUDA. It includes nothing, so that it compiles at once.
namespace cli {

struct CudaSupport;

const CudaSupport* cuda_support() { return nullptr; }

}  // namespace cli
