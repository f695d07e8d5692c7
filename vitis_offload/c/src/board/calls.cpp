#include "board/calls.hpp"

#include <semaphore.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <csignal>
#include <memory>
#include <mutex>
#include <thread>

#include "board/board.hpp"

namespace offload::board {
namespace {

constexpr double kGraceSeconds = 5;
constexpr off_t kLogBytes = 8192;

double now() { return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count(); }

// A caller and its worker meet here. A signal's handler may post a semaphore, and little else.
struct Handover {
  Handover() { sem_init(&given, 0, 0), sem_init(&done, 0, 0); }
  sem_t given, done;
  std::function<void()> work;  // none ends the worker
  std::exception_ptr error;
  std::atomic<bool> aborted{false}, busy{false};

  bool is_done_soon() {
    timespec until;
    clock_gettime(CLOCK_REALTIME, &until);
    until.tv_sec++;
    while (sem_timedwait(&done, &until)) {
      if (errno != EINTR) return false;
    }
    return true;
  }
};

std::atomic<const Stopped*> stopped;
std::atomic<double> last_return;  // a call may wait long for its core, as long as others finish
struct sigaction earlier_action;
thread_local Handover* serving;

void on_abort(int number) {
  if (serving) {
    serving->aborted = true;
    sem_post(&serving->done);
    for (;;) pause();
  }
  sigaction(number, &earlier_action, nullptr);
  raise(number);
}

void serve(std::shared_ptr<Handover> handover) {
  sigset_t the_applications;
  sigfillset(&the_applications);
  for (int own : {SIGABRT, SIGSEGV, SIGBUS, SIGFPE, SIGILL}) sigdelset(&the_applications, own);
  pthread_sigmask(SIG_SETMASK, &the_applications, nullptr);
  for (serving = handover.get();; sem_post(&handover->done)) {
    while (sem_wait(&handover->given)) continue;
    if (!handover->work) return;
    try {
      handover->work();
    } catch (...) {
      handover->error = std::current_exception();
    }
    handover->work = nullptr, handover->busy = false, last_return = now();
  }
}

// Its thread ends with the caller's, unless VART has it for good.
struct Worker {
  std::shared_ptr<Handover> handover = std::make_shared<Handover>();
  pid_t process = getpid();
  std::unique_ptr<std::thread> thread = std::make_unique<std::thread>(serve, handover);

  ~Worker() {
    if (process != getpid()) {  // a fork has left it behind
      thread.release();
      return;
    }
    sem_post(&handover->given);
    handover->busy ? thread->detach() : thread->join();
  }
};

Handover& own_handover() {
  static std::once_flag handled;
  std::call_once(handled, [] {
    struct sigaction action{};
    action.sa_handler = on_abort;
    sigaction(SIGABRT, &action, &earlier_action);
  });
  thread_local std::unique_ptr<Worker> worker;
  if (!worker || worker->process != getpid()) worker = std::make_unique<Worker>();
  return *worker->handover;
}

// With the end of stderr, if that is a file that can be read.
void stop(bool timed_out, unsigned owner) {
  std::string log(kLogBytes, '\0');
  off_t start = std::max<off_t>(0, lseek(STDERR_FILENO, 0, SEEK_CUR) - kLogBytes);
  log.resize(std::max<ssize_t>(0, pread(STDERR_FILENO, log.data(), log.size(), start)));
  static const Stopped* first = new Stopped{log, timed_out, owner};
  stopped = first;
}

}  // namespace

void protect(unsigned owner, std::function<void()> work, const std::function<void()>& abandon) {
  if (stopped) throw *stopped.load();
  Handover& handover = own_handover();
  double start = now();
  handover.work = std::move(work), handover.error = nullptr, handover.busy = true;
  sem_post(&handover.given);
  while (!handover.is_done_soon()) {
    if (abandon && now() - std::max<double>(start, last_return) > timeout_seconds() + kGraceSeconds) stop(true, owner);
    if (!stopped) continue;
    if (abandon) abandon(), handover.is_done_soon();  // time for a copy that had begun
    throw *stopped.load();
  }
  if (handover.aborted) {
    stop(abandon && now() - start >= timeout_seconds(), owner);
    throw *stopped.load();
  }
  if (handover.error) std::rethrow_exception(handover.error);
}

}  // namespace offload::board
