// The plug-in libcapsule_parquet.so: a Parquet file as an Arrow C stream, decoded by Apache Arrow's library on the
// caller's thread, a page at a time, in memory that knows its limit. Nothing else in capsule includes Arrow's headers.
#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <exception>
#include <memory>
#include <string>

#include <arrow/c/bridge.h>
#include <arrow/io/file.h>
#include <arrow/memory_pool.h>
#include <arrow/record_batch.h>
#include <parquet/arrow/reader.h>
#include <parquet/file_reader.h>
#include <sys/mman.h>

#include <capsule/io/arrow/parquet_plugin.hpp>

namespace capsule::detail {
namespace {

/// Arrow's own allocators keep what is freed. Here large buffers are mapped, and leave the resident size at once.
class BoundedPool : public arrow::MemoryPool {
 public:
  explicit BoundedPool(std::int64_t limit) : limit_{limit} {}

  /// Counts memory that lives elsewhere too.
  arrow::Status take(std::int64_t bytes) {
    if (bytes < 0 || bytes > limit_ - used_) return refuse();
    used_ += bytes;
    return {};
  }

  /// Arrow wraps some failures in others.
  [[nodiscard]] bool has_refused() const { return has_refused_; }

  arrow::Status Allocate(std::int64_t size, std::int64_t alignment, std::uint8_t** out) override {
    ARROW_RETURN_NOT_OK(take(size));
    const auto bytes = static_cast<std::size_t>(size);
    void* memory = MAP_FAILED;
    if (size >= mapped_from) {
      memory = ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    } else if (::posix_memalign(&memory, static_cast<std::size_t>(std::max<std::int64_t>(alignment, 64)), bytes + 1) !=
               0) {
      memory = MAP_FAILED;
    }
    *out = static_cast<std::uint8_t*>(memory);
    return memory == MAP_FAILED ? refuse() : arrow::Status{};
  }

  arrow::Status Reallocate(std::int64_t old_size, std::int64_t new_size, std::int64_t alignment,
                           std::uint8_t** memory) override {
    std::uint8_t* moved = nullptr;
    ARROW_RETURN_NOT_OK(Allocate(new_size, alignment, &moved));
    std::memcpy(moved, *memory, static_cast<std::size_t>(std::min(old_size, new_size)));
    Free(*memory, old_size, alignment);
    *memory = moved;
    return {};
  }

  void Free(std::uint8_t* memory, std::int64_t size, std::int64_t /*alignment*/) override {
    size >= mapped_from ? void(::munmap(memory, static_cast<std::size_t>(size))) : std::free(memory);
    used_ -= size;
  }

  [[nodiscard]] std::int64_t bytes_allocated() const override { return used_; }
  [[nodiscard]] std::int64_t total_bytes_allocated() const override { return used_; }
  [[nodiscard]] std::int64_t num_allocations() const override { return 0; }
  [[nodiscard]] std::string backend_name() const override { return "capsule"; }

 private:
  static constexpr std::int64_t mapped_from = 128 << 10;

  arrow::Status refuse() {
    has_refused_ = true;
    return arrow::Status::OutOfMemory("over the budget");
  }

  std::int64_t limit_;
  std::atomic<std::int64_t> used_ = 0;
  bool has_refused_ = false;
};

class ParquetStream {
 public:
  ParquetStream(const char* path, std::int64_t memory, ParquetSizes& sizes) : pool_{memory} {
    attempt([&, this] { return open(path, memory, sizes); });
  }

  int get_schema(ArrowSchema* out) {
    return attempt([&, this] { return arrow::ExportSchema(*batches_->schema(), out); });
  }

  int get_next(ArrowArray* out) {
    return attempt([&, this] {
      std::shared_ptr<arrow::RecordBatch> batch;
      ARROW_RETURN_NOT_OK(batches_->ReadNext(&batch));
      out->release = nullptr;
      return batch ? arrow::ExportRecordBatch(*batch, out) : arrow::Status{};
    });
  }

  [[nodiscard]] const char* error() const { return status_.message().c_str(); }

 private:
  static constexpr std::int64_t read_bytes = 16 << 10;  // For the headers of pages. A page is read whole.

  /// The first failure stays.
  int attempt(const auto& work) {
    try {
      if (status_.ok()) status_ = work();
    } catch (const std::exception& failure) {
      status_ = arrow::Status::IOError(failure.what());
    }
    return status_.ok() ? 0 : pool_.has_refused() ? ENOMEM : EIO;
  }

  arrow::Status open(const char* path, std::int64_t memory, ParquetSizes& sizes) {
    parquet::ReaderProperties pages{&pool_};
    pages.enable_buffered_stream();
    pages.set_buffer_size(read_bytes);
    pages.set_page_checksum_verification(true);
    ARROW_ASSIGN_OR_RAISE(const auto input, arrow::io::ReadableFile::Open(path, &pool_));
    parquet::arrow::FileReaderBuilder builder;
    ARROW_RETURN_NOT_OK(builder.Open(input, pages));

    const std::shared_ptr<parquet::FileMetaData> footer = builder.raw_reader()->metadata();
    // The footer, once parsed, and each column's decoders live on the heap.
    const std::int64_t heap_bytes = 8 * std::int64_t{footer->size()} + std::int64_t{8192} * footer->num_columns();
    ARROW_RETURN_NOT_OK(pool_.take(heap_bytes));
    double row_bytes = 1;
    double group_bytes = 0;
    for (int index = 0; index < footer->num_row_groups(); ++index) {
      const auto group = footer->RowGroup(index);
      sizes.rows += static_cast<std::uint64_t>(group->num_rows());  // Some writers leave the footer's own count at 0.
      double stored = 0;
      double decoded = 0;
      for (int column = 0; column < group->num_columns(); ++column) {
        const auto chunk = group->ColumnChunk(column);
        const auto bytes = static_cast<double>(chunk->total_uncompressed_size());
        stored += 3 * bytes + 2 * read_bytes;  // A page as it is read and as it is unpacked, and a dictionary.
        decoded += std::max(bytes, 12 * static_cast<double>(chunk->num_values()));
      }
      group_bytes = std::max(group_bytes, stored);
      row_bytes = std::max(row_bytes, decoded / std::max(1.0, static_cast<double>(group->num_rows())));
    }
    sizes.row_group_bytes = static_cast<std::uint64_t>(std::min(group_bytes + static_cast<double>(heap_bytes), 0x1p60));

    parquet::ArrowReaderProperties batches{false};
    batches.set_pre_buffer(false);
    batches.set_batch_size(static_cast<std::int64_t>(
        std::clamp(std::min(static_cast<double>(memory) / 64, 0x1p22) / row_bytes, 1.0, 8192.0)));
    // In nanoseconds, Spark's dates after 2262 would wrap round, and 9999-12-31 is a common one.
    batches.set_coerce_int96_timestamp_unit(arrow::TimeUnit::MICRO);
    ARROW_ASSIGN_OR_RAISE(file_, builder.memory_pool(&pool_)->properties(batches)->Build());
    ARROW_ASSIGN_OR_RAISE(batches_, file_->GetRecordBatchReader());
    return {};
  }

  BoundedPool pool_;
  std::unique_ptr<parquet::arrow::FileReader> file_;
  std::unique_ptr<arrow::RecordBatchReader> batches_;
  arrow::Status status_;
};

ParquetStream* parquet_of(ArrowArrayStream* stream) { return static_cast<ParquetStream*>(stream->private_data); }

}  // namespace
}  // namespace capsule::detail

[[gnu::visibility("default")]] void capsule_open_parquet(const char* path, std::size_t memory, ArrowArrayStream* stream,
                                                         capsule::detail::ParquetSizes* sizes) {
  using capsule::detail::parquet_of;
  *stream = {.get_schema = [](ArrowArrayStream* self, ArrowSchema* out) { return parquet_of(self)->get_schema(out); },
             .get_next = [](ArrowArrayStream* self, ArrowArray* out) { return parquet_of(self)->get_next(out); },
             .get_last_error = [](ArrowArrayStream* self) { return parquet_of(self)->error(); },
             .release =
                 [](ArrowArrayStream* self) {
                   delete parquet_of(self);
                   self->release = nullptr;
                 },
             .private_data = new capsule::detail::ParquetStream{path, static_cast<std::int64_t>(memory), *sizes}};
}
