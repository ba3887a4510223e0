// The ranks that mpirun has started. Link capsule::mpi.
//
//   OutOfCoreTrainer trainer{graph, model, {.communicator = Mpi{}}};
//
// MPI cannot leave a collective call that one rank will never join. So each is started without blocking, and waited
// for beside an alarm, by which a failing rank sends its cause.
#pragma once

#include <algorithm>
#include <array>
#include <chrono>
#include <cstddef>
#include <cstdlib>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <thread>
#include <utility>
#include <vector>

#include <fmt/core.h>
#include <mpi.h>

#include <capsule/core/communicator.hpp>
#include <capsule/core/error.hpp>
#include <capsule/core/monitor.hpp>

namespace capsule {
namespace detail {

inline void check_mpi(int status) {
  if (status == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(status, text.data(), &length);
  throw Error{fmt::format("MPI failed: {}", text.data()), "check the network between the ranks"};
}

// NOLINTBEGIN(*.MPI-Checker): requests end in MPI_Test, which that check does not know.
class MpiGroup {
 public:
  explicit MpiGroup(MPI_Comm group) {
    start_mpi();
    check_mpi(MPI_Comm_dup(group, &group_));
    MPI_Comm_set_errhandler(group_, MPI_ERRORS_RETURN);
    MPI_Comm_rank(group_, &rank_);
    MPI_Comm_size(group_, &size_);
    check_mpi(MPI_Irecv(heard_.data(), most_cause_bytes, MPI_CHAR, MPI_ANY_SOURCE, 0, group_, &alarm_));
  }
  MpiGroup(const MpiGroup&) = delete;
  MpiGroup& operator=(const MpiGroup&) = delete;

  ~MpiGroup() {
    int ended = 0;
    MPI_Finalized(&ended);
    if (failure_ || ended != 0) return;
    MPI_Cancel(&alarm_);
    MPI_Wait(&alarm_, MPI_STATUS_IGNORE);
    MPI_Comm_free(&group_);
  }

  [[nodiscard]] std::size_t rank() const { return static_cast<std::size_t>(rank_); }
  [[nodiscard]] std::size_t size() const { return static_cast<std::size_t>(size_); }

  /// `start(data, count, group, request)` begins the call on a piece whose count fits an int.
  template <class T, class Start>
  void call(std::span<T> values, Start start) {
    for (std::size_t done = 0; done < values.size(); done += most_count) {
      if (failure_) throw RankFailed{failure_->first, failure_->second};
      MPI_Request request = MPI_REQUEST_NULL;
      check_mpi(start(&values[done], static_cast<int>(std::min(most_count, values.size() - done)), group_, &request));
      for (const Stopwatch waited; !is_done(request); pause(waited)) listen();
    }
  }

  void fail(std::string_view cause) {
    if (failure_ || size_ == 1) return;
    note_failure(rank(), cause.substr(0, most_cause_bytes));
    const std::string& text = failure_->second;
    std::vector<MPI_Request> sent(size(), MPI_REQUEST_NULL);
    for (int other = 0; other < size_; ++other) {
      if (other == rank_) continue;
      MPI_Issend(text.data(), static_cast<int>(text.size()), MPI_CHAR, other, 0, group_,
                 &sent[static_cast<std::size_t>(other)]);
    }
    // mpirun ends all ranks soon after the first has left, so the others get a moment to hear why.
    const Stopwatch waited;
    for (int heard = 0; heard == 0 && waited.seconds() < 2; pause(waited))
      MPI_Testall(size_, sent.data(), &heard, MPI_STATUSES_IGNORE);
  }

 private:
  static constexpr std::size_t most_count = 1U << 28U;
  static constexpr int most_cause_bytes = 2048;

  // After a failure, calls are left unfinished whose buffers are gone. MPI must not run again, even to finalize.
  static inline bool has_failed_ = false;

  static void start_mpi() {
    int started = 0;
    int level = 0;
    MPI_Initialized(&started);
    if (started == 0) {
      check_mpi(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &level));
      static_cast<void>(std::atexit([] {
        int ended = 0;
        MPI_Finalized(&ended);
        if (ended == 0 && !has_failed_) MPI_Finalize();
      }));
    }
    MPI_Query_thread(&level);
    if (level >= MPI_THREAD_SERIALIZED) return;
    throw Error{"MPI was started for one thread", "call MPI_Init_thread with MPI_THREAD_SERIALIZED or more"};
  }

  static bool is_done(MPI_Request& request) {
    int done = 0;
    check_mpi(MPI_Test(&request, &done, MPI_STATUS_IGNORE));
    return done != 0;
  }

  // The core is wanted for sampling and for the backward pass, and a long wait is for another rank's planning.
  static void pause(const Stopwatch& waited) {
    if (waited.seconds() < 0.05) return std::this_thread::yield();
    std::this_thread::sleep_for(std::chrono::microseconds{200});
  }

  void listen() {
    int rung = 0;
    MPI_Status status{};
    check_mpi(MPI_Test(&alarm_, &rung, &status));
    if (rung == 0) return;
    note_failure(static_cast<std::size_t>(status.MPI_SOURCE), heard_.data());
    throw RankFailed{static_cast<std::size_t>(status.MPI_SOURCE), heard_.data()};
  }

  void note_failure(std::size_t rank, std::string_view cause) {
    failure_.emplace(rank, cause);
    has_failed_ = true;
  }

  MPI_Comm group_ = MPI_COMM_NULL;
  int rank_ = 0;
  int size_ = 1;
  MPI_Request alarm_ = MPI_REQUEST_NULL;
  std::array<char, most_cause_bytes + 1> heard_{};
  std::optional<std::pair<std::size_t, std::string>> failure_;
};
// NOLINTEND(*.MPI-Checker)

}  // namespace detail

/// A Communicator. It starts MPI unless the program has, and then ends it at exit. After a failure, the program is to
/// exit with no further call to MPI.
class Mpi {
 public:
  explicit Mpi(MPI_Comm group = MPI_COMM_WORLD) : group_{std::make_shared<detail::MpiGroup>(group)} {}

  [[nodiscard]] std::size_t rank() const { return group_->rank(); }
  [[nodiscard]] std::size_t size() const { return group_->size(); }
  void sum(std::span<float> values) const { sum(values, MPI_FLOAT); }
  void sum(std::span<double> values) const { sum(values, MPI_DOUBLE); }
  void fail(std::string_view cause) const { group_->fail(cause); }

  void broadcast(std::span<std::byte> bytes, std::size_t from) const {
    group_->call(bytes, [&](std::byte* data, int count, MPI_Comm group, MPI_Request* request) {
      return MPI_Ibcast(data, count, MPI_BYTE, static_cast<int>(from), group, request);
    });
  }

 private:
  template <class T>
  void sum(std::span<T> values, MPI_Datatype type) const {
    group_->call(values, [&](T* data, int count, MPI_Comm group, MPI_Request* request) {
      return MPI_Iallreduce(MPI_IN_PLACE, data, count, type, MPI_SUM, group, request);
    });
  }

  std::shared_ptr<detail::MpiGroup> group_;
};

}  // namespace capsule
