#pragma once

#include <absl/functional/function_ref.h>
#include <absl/time/time.h>

#include <condition_variable>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

namespace grpc {
class Alarm;
class CompletionQueue;
}  // namespace grpc

namespace oarlock::rpc {

// Drives a completion queue. The owning thread polls it whenever it waits, so a message reaches
// that thread with no hand-off. A deputy thread polls only while the owner is away: at once if
// there is a backlog, and otherwise after a few milliseconds.
//
// Callbacks run on either thread, under the loop's lock. Every method needs that lock unless it
// says otherwise.
class EventLoop {
 public:
  using Callback = std::function<void()>;

  // The lock, as the owning thread holds it.
  class Visit {
   public:
    explicit Visit(EventLoop& loop) : loop_(loop), lock_(loop.mutex_) {}
    ~Visit();

    // Runs callbacks until `done`, or until `wait` has passed. Releases the lock meanwhile.
    void WaitUntil(absl::FunctionRef<bool()> done, absl::Duration wait);
    // Runs the callbacks of operations that have already finished, until `done`.
    void CatchUpUntil(absl::FunctionRef<bool()> done);

   private:
    EventLoop& loop_;
    std::unique_lock<std::mutex> lock_;
  };

  // Calls back once, unless it is restarted, cancelled or destroyed first.
  class Timer {
   public:
    explicit Timer(EventLoop& loop) : loop_(loop) {}
    void Start(absl::Duration delay, Callback callback);
    void Cancel() { alarm_ = nullptr; }

   private:
    EventLoop& loop_;
    std::shared_ptr<grpc::Alarm> alarm_;
  };

  explicit EventLoop(grpc::CompletionQueue& queue);
  // Shuts the queue down and waits for its operations, whose callbacks must start no more. Call it
  // without the lock.
  ~EventLoop();

  // The tag for one operation on the queue.
  static void* Tag(std::function<void(bool ok)> callback);

  // Calls back soon, in order. Any thread may call it, with or without the lock.
  void Defer(Callback callback);
  // Calls back just before the next poll.
  void BeforePoll(Callback callback) { before_poll_.push_back(std::move(callback)); }
  // Counts work that stalls unless somebody polls.
  void AddBacklog(int change) { backlog_ += change; }

 private:
  enum class Outcome { kHandled, kTimeout, kShutdown };

  Outcome HandleNext(absl::Duration wait, std::unique_lock<std::mutex>* lock);
  Outcome Poll(absl::Duration wait, std::unique_lock<std::mutex>& lock);
  void RunDeferred();
  void Deputize();

  grpc::CompletionQueue& queue_;

  std::mutex deferred_mutex_;  // Guards these two, and is taken after mutex_.
  std::vector<Callback> deferred_;
  std::unique_ptr<grpc::Alarm> deferred_alarm_;

  std::mutex mutex_;  // Guards the rest.
  std::condition_variable wake_owner_;
  std::condition_variable wake_deputy_;
  std::vector<Callback> before_poll_;
  int backlog_ = 0;
  int64_t polls_ = 0;
  bool owner_waiting_ = false;
  bool owner_returned_ = false;
  bool deputy_polling_ = false;
  bool deputy_parked_ = false;
  bool stopping_ = false;
  std::thread deputy_;
};

}  // namespace oarlock::rpc
