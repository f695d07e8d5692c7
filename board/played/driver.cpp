// The calls of XRT by which AMD's VART reaches a DPU, answered with no board. It is loaded by LD_PRELOAD.
//
// A buffer has two copies: the one that the CPU sees, and the one in DDR. Only a sync moves bytes between them, so a
// missing sync shows. Everything else is asked of board.py, at the socket that PLAYED_BOARD names: a request is a row of
// 64-bit words and then any bytes, and so is its answer.
#include <ert.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>
#include <xrt.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <cstdarg>
#include <cstddef>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <string>
#include <vector>

namespace {

// AMD's open VART has the DPU's registers, in dpu-controller/src.
constexpr uint32_t kCode = 0x50, kRegions = 0x60, kCounters = 0x180, kFingerprint = 0x1F0;
constexpr uint64_t kPage = 4096;  // also what lies between two cores' registers, in board.py's xclbin
constexpr size_t kMostCores = 4, kRegionCount = 8;
enum Request : uint64_t { kStart, kJob };
enum Outcome : uint64_t { kDone, kStuck, kRefused };

struct Buffer {
  char* cached;
  std::vector<char> ddr;
  bool is_pooled;  // commands are not
};

struct Fpga {
  std::recursive_mutex lock;
  std::map<uint64_t, Buffer> buffers;  // by address. A buffer's handle is its first page.
  uint64_t next_address = 0x10000000, pool = 0, used = 0;
  std::array<std::array<uint32_t, kPage / 4>, kMostCores> registers{};
};
Fpga& fpga = *new Fpga;  // VART still frees buffers while the process ends
thread_local int last_status;

struct Span {
  char* bytes = nullptr;
  uint64_t size = 0;
};

// From an address to the end of its buffer.
Span ddr_at(uint64_t address) {
  std::lock_guard guard(fpga.lock);
  auto after = fpga.buffers.upper_bound(address);
  if (after == fpga.buffers.begin()) return {};
  auto& [start, buffer] = *--after;
  uint64_t offset = address - start;
  return offset < buffer.ddr.size() ? Span{&buffer.ddr[offset], buffer.ddr.size() - offset} : Span{};
}

Buffer& buffer_of(xclBufferHandle handle) {
  std::lock_guard guard(fpga.lock);
  return fpga.buffers.at(handle * kPage);
}

// If the board breaks it off, the power has gone, and this process with it.
class Conversation {
 public:
  Conversation(Request request, uint64_t core) {
    sockaddr_un address{AF_UNIX, {}};
    const std::string name = std::getenv("PLAYED_BOARD");
    size_t size = offsetof(sockaddr_un, sun_path) + 1 + name.copy(address.sun_path + 1, sizeof address.sun_path - 1);
    if (connect(socket_, reinterpret_cast<sockaddr*>(&address), size)) raise(SIGKILL);
    say(request), say(core);
  }
  ~Conversation() { close(socket_); }

  void say(uint64_t word) { say({reinterpret_cast<char*>(&word), sizeof word}); }
  void say(Span span) {
    whole(span, [&](Span left) { return send(socket_, left.bytes, left.size, MSG_NOSIGNAL); });
  }
  void hear(Span span) {
    whole(span, [&](Span left) { return recv(socket_, left.bytes, left.size, 0); });
  }
  uint64_t hear() {
    uint64_t word;
    hear({reinterpret_cast<char*>(&word), sizeof word});
    return word;
  }

 private:
  template <typename Move>
  static void whole(Span left, Move move) {
    while (left.size) {
      ssize_t moved = move(left);
      if (moved > 0) left.bytes += moved, left.size -= moved;
      else if (moved == 0 || errno != EINTR) raise(SIGKILL);
    }
  }
  const int socket_ = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
};

}  // namespace

extern "C" {

// There is one device, and it has nothing to open, lock or close.
unsigned xclProbe() { return 1; }
xclDeviceHandle xclOpen(unsigned, const char*, xclVerbosityLevel) { return &fpga; }
void xclClose(xclDeviceHandle) {}
int xclLockDevice(xclDeviceHandle) { return 0; }
int xclOpenContext(xclDeviceHandle, const xuid_t, unsigned, bool) { return 0; }
int xclCloseContext(xclDeviceHandle, const xuid_t, unsigned) { return 0; }
int xclIPName2Index(xclDeviceHandle, const char* name) { return std::atoi(std::strrchr(name, '_') + 1) - 1; }

int xclGetDeviceInfo2(xclDeviceHandle, xclDeviceInfo2* info) {
  *info = {};
  return 0;
}

int xclLoadXclBin(xclDeviceHandle, const axlf*) {
  Conversation board(kStart, 0);
  uint64_t fingerprint = board.hear();
  fpga.pool = board.hear();
  for (auto& core : fpga.registers) std::memcpy(&core[kFingerprint / 4], &fingerprint, sizeof fingerprint);
  return 0;
}

// VART's build for a board reads registers with the first, and its build for a PC with the second.
int xclRegRead(xclDeviceHandle, uint32_t core, uint32_t offset, uint32_t* value) {
  *value = fpga.registers.at(core).at(offset / 4);
  return 0;
}

size_t xclRead(xclDeviceHandle device, xclAddressSpace, uint64_t address, void* value, size_t size) {
  xclRegRead(device, address / kPage % kMostCores, address % kPage, static_cast<uint32_t*>(value));
  return size;
}

xclBufferHandle xclAllocBO(xclDeviceHandle, size_t size, int, unsigned flags) {
  std::lock_guard guard(fpga.lock);
  bool is_pooled = !(flags & XCL_BO_FLAGS_EXECBUF);
  if (!size || (is_pooled && fpga.used + size > fpga.pool)) return XRT_NULL_BO;
  void* cached = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);  // VART unmaps it
  uint64_t address = fpga.next_address;
  fpga.buffers[address] = {static_cast<char*>(cached), std::vector<char>(size, '?'), is_pooled};
  fpga.next_address += (size / kPage + 1) * kPage;
  fpga.used += size * is_pooled;
  return address / kPage;
}

void xclFreeBO(xclDeviceHandle, xclBufferHandle handle) {
  std::lock_guard guard(fpga.lock);
  fpga.used -= buffer_of(handle).ddr.size() * buffer_of(handle).is_pooled;
  fpga.buffers.erase(handle * kPage);
}

void* xclMapBO(xclDeviceHandle, xclBufferHandle handle, bool) { return buffer_of(handle).cached; }

int xclGetBOProperties(xclDeviceHandle, xclBufferHandle handle, xclBOProperties* properties) {
  properties->paddr = handle * kPage;
  properties->size = buffer_of(handle).ddr.size();
  return 0;
}

int xclSyncBO(xclDeviceHandle, xclBufferHandle handle, xclBOSyncDirection direction, size_t size, size_t offset) {
  Buffer& buffer = buffer_of(handle);
  if (offset + size > buffer.ddr.size()) return -EINVAL;
  if (direction == XCL_BO_SYNC_BO_TO_DEVICE) std::copy_n(buffer.cached + offset, size, buffer.ddr.data() + offset);
  else std::copy_n(buffer.ddr.data() + offset, size, buffer.cached + offset);
  return 0;
}

// Only the build for a PC goes round the cache with these two.
ssize_t xclUnmgdPread(xclDeviceHandle, unsigned, void* into, size_t size, uint64_t address) {
  Span span = ddr_at(address);
  if (size > span.size) return -EFAULT;
  std::copy_n(span.bytes, size, static_cast<char*>(into));
  return 0;
}

ssize_t xclUnmgdPwrite(xclDeviceHandle, unsigned, const void* from, size_t size, uint64_t address) {
  Span span = ddr_at(address);
  if (size > span.size) return -EFAULT;
  std::copy_n(static_cast<const char*>(from), size, span.bytes);
  return 0;
}

// A job is a list of registers and their values. The board gets the DDR that they point to, and gives back what changed.
int xclExecBuf(xclDeviceHandle, xclBufferHandle handle) {
  auto job = reinterpret_cast<ert_start_kernel_cmd*>(buffer_of(handle).cached);
  const unsigned core = __builtin_ctz(job->cu_mask);
  auto& registers = fpga.registers.at(core);
  std::fill_n(&registers[kRegions / 4], 2 * kRegionCount, 0);
  const uint32_t* writes = &job->cu_mask + 1 + job->extra_cu_masks;
  for (int left = job->count - 1 - job->extra_cu_masks; left >= 2; left -= 2, writes += 2) {
    registers.at(writes[0] / 4) = writes[1];
  }
  auto pointed_to = [&](uint32_t at) { return ddr_at(registers[at / 4] | uint64_t(registers[at / 4 + 1]) << 32); };
  std::vector<Span> spans{pointed_to(kCode)};
  for (size_t region = 0; region < kRegionCount; region++) spans.push_back(pointed_to(kRegions + 8 * region));

  Conversation board(kJob, core);
  for (Span span : spans) board.say(span.size);
  for (Span span : spans) board.say(span);
  uint64_t outcome = board.hear();
  last_status = board.hear();
  for (size_t counter = 0; counter < 10; counter++) registers[kCounters / 4 + counter] = board.hear();
  if (outcome == kDone) board.hear(spans.at(1 + board.hear())), job->state = ERT_CMD_STATE_COMPLETED;
  return outcome == kRefused ? -EDEADLK : 0;
}

// The job is over by now, or never will be.
int xclExecWait(xclDeviceHandle, int) { return usleep(100), 1; }

// Two things that are not XRT's. VART 2.5's own DpuRunnerDdr::wait returns 0 whatever happened, though its interface
// allows a status.
int wait_for_a_job(void*, int, int) __asm__("_ZN4vart3dpu12DpuRunnerDdr4waitEii");
int wait_for_a_job(void*, int, int) { return last_status; }

// And VART's lock is in /tmp, which boards that are played side by side must not share.
int open(const char* path, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  mode_t mode = va_arg(rest, mode_t);
  va_end(rest);
  const char* root = std::strcmp(path, "/tmp/DPU_0") ? nullptr : std::getenv("OFFLOAD_SYSTEM_ROOT");
  return openat(AT_FDCWD, root ? (root + std::string(path)).c_str() : path, flags, mode);
}

}  // extern "C"
