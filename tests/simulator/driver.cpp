// The driver calls that warpquet makes, served on the host.
//
// It is stricter than a GPU: queued work runs only when it is waited for, fresh and freed memory is poisoned, and
// a call fails without a current context, or with that of another device.
//
//   WARPQUET_SIM_MEMORY      a device's size in bytes
//   WARPQUET_SIM_FAIL_AT     fails the Nth allocation and all later ones, counted from when the value last changed
//   WARPQUET_SIM_GRANULE     the unit in which memory is mapped
//   WARPQUET_SIM_LOAD_MS     how long a module takes to load, as PTX does
//   WARPQUET_SIM_DEVICES     how many devices there are
//   WARPQUET_SIM_CAPABILITY  the compute capability that they report, times ten
//   WARPQUET_SIM_NO_REGISTER refuses to pin memory that the driver has not allocated, as some sandboxes do
//   WARPQUET_SIM_DRIVER      the driver's version, such as 12090
#include <dlfcn.h>
#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "fibres.h"

namespace {

enum Status {
  SUCCESS = 0,
  INVALID_VALUE = 1,
  NO_MEMORY = 2,
  NOT_INITIALIZED = 3,
  NO_DEVICE = 100,
  NO_CONTEXT = 201,
  NO_BINARY = 209,
  INVALID_HANDLE = 400,
  NOT_FOUND = 500,
  NOT_READY = 600,
  NOT_SUPPORTED = 801,
  CAPTURE_UNSUPPORTED = 900,
  CAPTURE_INVALIDATED = 901
};

// An H100's limits, or a T4's if the kernels are compiled for one.
#ifdef __CUDA_ARCH__
constexpr int CAPABILITY = 75, SHARED_BYTES = 64 << 10, MULTIPROCESSORS = 40;
constexpr uint64_t MEMORY_BYTES = 16'000'000'000;
#else
constexpr int CAPABILITY = 90, SHARED_BYTES = 227 << 10, MULTIPROCESSORS = 132;
constexpr uint64_t MEMORY_BYTES = 8ull << 30;
#endif

using Ranges = std::map<uint64_t, size_t>;

// It is its own context too.
struct Device {
  // What it can reach: its own mappings, and those of its peers that it has been granted.
  Ranges memory;
  uint64_t bytes_in_use = 0;
};

struct Memory {
  size_t size;
  bool is_mapped = false;
};

struct Stream {
  Device* device;
  std::deque<std::function<void()>> queue;
  uint64_t num_done = 0;

  uint64_t num_queued() const { return num_done + queue.size(); }

  void run_until(uint64_t count) {
    for (; num_done < count; num_done++, queue.pop_front()) queue.front()();
  }
};

struct Event {
  std::vector<std::pair<Stream*, uint64_t>> marks;
  Device* device = nullptr;
};

struct Function {
  std::string name;
  sim::Kernel kernel;
  Device* device;
  unsigned shared_limit = 48 << 10;
};

// Never destroyed, since threads may still call in while the process exits.
struct Driver {
  std::mutex mutex;
  std::vector<Stream*> streams;
  Device devices[8];
  Ranges pinned_memory;
  std::map<std::string, uint64_t> counts;
  std::atomic<int> num_loading = 0;
  uint64_t fail_at = 0, num_allocations = 0, num_launches_run = 0;
  bool is_forked = false, is_capturing = false, is_capture_ruined = false;
}& driver = *new Driver;

// A stack that needs no destructor.
thread_local Device* contexts[64];
thread_local unsigned context_depth = 0;
thread_local int capture_mode = 0;

Device* current() { return context_depth ? contexts[context_depth - 1] : nullptr; }

uint64_t setting(const char* name, uint64_t otherwise) {
  const char* text = getenv(name);
  return text ? strtoull(text, nullptr, 10) : otherwise;
}

uint64_t device_bytes() { return setting("WARPQUET_SIM_MEMORY", MEMORY_BYTES); }

// Far below a GPU's 2 MiB, so that few blocks share a segment, and each is poisoned and may fail by itself.
uint64_t granule() { return setting("WARPQUET_SIM_GRANULE", 256); }

bool must_fail_allocation() {
  if (const uint64_t fail_at = setting("WARPQUET_SIM_FAIL_AT", 0); fail_at != driver.fail_at) {
    driver.fail_at = fail_at, driver.num_allocations = 0;
  }
  return driver.fail_at && ++driver.num_allocations >= driver.fail_at;
}

bool ruins_capture() { return driver.is_capture_ruined |= driver.is_capturing, driver.is_capturing; }

bool is_inside(const Ranges& ranges, uint64_t address, size_t size) {
  auto range = ranges.upper_bound(address);
  return range-- != ranges.begin() && address + size <= range->first + range->second;
}

void require_inside(const Ranges& ranges, uint64_t address, size_t size, const char* problem) {
  if (size && !is_inside(ranges, address, size)) sim::die(problem);
}

void wait_for(const Event& event) {
  const uint64_t launches_run = driver.num_launches_run;
  for (const auto& [stream, count] : event.marks) stream->run_until(count);
  driver.counts["waits"] += driver.num_launches_run > launches_run;
}

Event everything() {
  Event event = {{}, current()};
  for (Stream* stream : driver.streams) {
    if (stream->device == current()) event.marks.emplace_back(stream, stream->num_queued());
  }
  return event;
}

Status queue_copy(Stream* stream, void* to, const Ranges& to_ranges, const void* from, const Ranges& from_ranges,
                  size_t size) {
  stream->queue.push_back([=, &to_ranges, &from_ranges] {
    require_inside(to_ranges, (uint64_t)to, size, "a copy writes outside pinned memory or its device's allocation");
    require_inside(from_ranges, (uint64_t)from, size, "a copy reads outside pinned memory or its device's allocation");
    memcpy(to, from, size);
  });
  return SUCCESS;
}

template <class T, class U>
Status give(T* out, U value) {
  *out = value;
  return SUCCESS;
}

}  // namespace

#define IN_CONTEXT                              \
  if (driver.is_forked) return NOT_INITIALIZED; \
  if (!current()) return NO_CONTEXT;            \
  const std::lock_guard lock(driver.mutex)

#define IN_CONTEXT_OF(handle) \
  IN_CONTEXT;                 \
  if (handle->device != current()) return INVALID_HANDLE

// For what a graph capture in the global mode forbids on every thread that has not opted out.
#define OUTSIDE_CAPTURE \
  if (capture_mode == 0 && ruins_capture()) return CAPTURE_UNSUPPORTED

extern "C" {

Status cuInit(unsigned) {
  const char* visible = getenv("CUDA_VISIBLE_DEVICES");
  if (visible && *visible != '0') return NO_DEVICE;
  pthread_atfork(nullptr, nullptr, [] { driver.is_forked = true; });
  return driver.is_forked ? NOT_INITIALIZED : SUCCESS;
}
Status cuDriverGetVersion(int* version) { return give(version, setting("WARPQUET_SIM_DRIVER", 12090)); }
Status cuDeviceGetCount(int* count) { return give(count, setting("WARPQUET_SIM_DEVICES", 1)); }
Status cuGetErrorString(int status, const char** text) {
  return give(text, status == NO_MEMORY ? "out of memory" : "refused by the simulator");
}
Status cuDeviceGetName(char* name, int size, int) { return strncpy(name, "warpquet simulator", size), SUCCESS; }
Status cuDeviceTotalMem_v2(size_t* total, int) { return give(total, device_bytes()); }
Status cuDeviceGetAttribute(int* value, int attribute, int) {
  constexpr int MULTIPROCESSOR_COUNT = 16, MAJOR = 75, MINOR = 76, MOST_SHARED_BYTES = 97, HAS_MAPPING = 102;
  const int capability = setting("WARPQUET_SIM_CAPABILITY", CAPABILITY);
  const std::map<int, int> known = {{MULTIPROCESSOR_COUNT, MULTIPROCESSORS},
                                    {MAJOR, capability / 10},
                                    {MINOR, capability % 10},
                                    {MOST_SHARED_BYTES, SHARED_BYTES},
                                    {HAS_MAPPING, 1}};
  return known.count(attribute) ? give(value, known.at(attribute)) : INVALID_VALUE;
}

Status cuDeviceCanAccessPeer(int* can, int, int) { return give(can, 1); }
Status cuDevicePrimaryCtxRetain(Device** context, int ordinal) { return give(context, &driver.devices[ordinal]); }
Status cuCtxPushCurrent_v2(Device* context) { return give(&contexts[context_depth++], context); }
Status cuCtxPopCurrent_v2(void**) { return context_depth ? (context_depth--, SUCCESS) : NO_CONTEXT; }
Status cuCtxGetCurrent(Device** context) { return give(context, current()); }
Status cuCtxGetDevice(int* device) { return current() ? give(device, current() - driver.devices) : NO_CONTEXT; }
Status cuCtxRecordEvent(Device*, Event* event) {
  IN_CONTEXT_OF(event);
  if (setting("WARPQUET_SIM_DRIVER", 12090) < 12050) sim::die("this driver has no cuCtxRecordEvent");
  return ruins_capture() ? CAPTURE_UNSUPPORTED : give(event, everything());
}
Status cuCtxSynchronize() {
  IN_CONTEXT;
  return ruins_capture() ? CAPTURE_UNSUPPORTED : (wait_for(everything()), SUCCESS);
}

// A capture records nothing. It only notes the calls that would ruin it.
Status cuThreadExchangeStreamCaptureMode(int* mode) { return std::swap(*mode, capture_mode), SUCCESS; }
Status cuStreamBeginCapture_v2(Stream*, int) {
  IN_CONTEXT;
  return driver.is_capture_ruined = false, give(&driver.is_capturing, true);
}
Status cuStreamEndCapture(Stream*, void**) {
  IN_CONTEXT;
  return driver.is_capturing = false, driver.is_capture_ruined ? CAPTURE_INVALIDATED : SUCCESS;
}

Status cuModuleLoadData(Device** module, const void* image) {
  // The real driver's compiler has exit handlers, which free what a load is using.
  [[maybe_unused]] static const int registered = atexit([] {
    if (driver.num_loading && !driver.is_forked) sim::die("the process exits while a module is loading");
  });
  driver.num_loading++, usleep(1000 * setting("WARPQUET_SIM_LOAD_MS", 0)), driver.num_loading--;
  IN_CONTEXT;
  const bool is_cubin = memcmp(image, "\177ELF", 4) == 0;
  return is_cubin && setting("CUDA_FORCE_PTX_JIT", 0) ? NO_BINARY : give(module, current());
}
Status cuModuleGetFunction(Function** function, Device* module, const char* name) {
  IN_CONTEXT;
  Dl_info self;
  dladdr((void*)cuInit, &self);
  const auto kernel = (sim::Kernel)dlsym(dlopen(self.dli_fname, RTLD_NOW), name);
  return kernel ? give(function, new Function{name, kernel, module}) : NOT_FOUND;
}
Status cuFuncSetAttribute(Function* function, int, int value) {
  return value > SHARED_BYTES ? INVALID_VALUE : give(&function->shared_limit, value);
}
Status cuLaunchKernel(Function* function, unsigned blocks, unsigned, unsigned, unsigned threads, unsigned, unsigned,
                      unsigned shared, Stream* stream, sim::Argument** arguments, void**) {
  IN_CONTEXT_OF(stream);
  if (shared > function->shared_limit || function->device != current()) return INVALID_VALUE;
  driver.counts["launches"]++, driver.counts[function->name]++;
  stream->queue.push_back([=, argument = **arguments] {
    // The first span holds the jobs, or is what `pull_bytes` fills.
    const bool fills_a_slot = function->name == "pull_bytes" && is_inside(driver.pinned_memory, argument.words[0], 1);
    if (!fills_a_slot) require_inside(stream->device->memory, argument.words[0], 1, "a launch outlives its jobs");
    sim::run_grid(function->kernel, function->name.c_str(), argument, blocks, threads, shared);
    driver.num_launches_run++;
  });
  return SUCCESS;
}

Status cuStreamCreate(Stream** stream, unsigned) {
  IN_CONTEXT;
  driver.counts["streams"]++;
  return give(stream, driver.streams.emplace_back(new Stream{current()}));
}
Status cuStreamSynchronize(Stream* stream) {
  IN_CONTEXT;
  OUTSIDE_CAPTURE;
  return wait_for({{{stream, stream->num_queued()}}}), SUCCESS;
}
Status cuStreamWaitEvent(Stream* stream, Event* event, unsigned) {
  IN_CONTEXT;
  // The default streams have small constants for handles, and run all work at once.
  if ((uint64_t)stream <= 2) return wait_for(*event), SUCCESS;
  stream->queue.push_back([marks = event->marks] {
    for (const auto& [other, count] : marks) other->run_until(count);
  });
  return SUCCESS;
}

Status cuEventCreate(Event** event, unsigned) {
  IN_CONTEXT;
  driver.counts["events"]++;
  return give(event, new Event{{}, current()});
}
Status cuEventDestroy_v2(Event* event) {
  const std::lock_guard lock(driver.mutex);
  return driver.counts["events"]--, delete event, SUCCESS;
}
Status cuEventRecord(Event* event, Stream* stream) {
  IN_CONTEXT;
  return event->device == stream->device ? give(event, Event{{{stream, stream->num_queued()}}, stream->device})
                                         : INVALID_HANDLE;
}
Status cuEventSynchronize(Event* event) {
  IN_CONTEXT;
  OUTSIDE_CAPTURE;
  return wait_for(*event), SUCCESS;
}
Status cuEventQuery(Event* event) {
  IN_CONTEXT;
  OUTSIDE_CAPTURE;
  for (const auto& [stream, count] : event->marks) {
    if (stream->num_done < count) return NOT_READY;
  }
  return SUCCESS;
}

Status cuMemGetInfo_v2(size_t* free, size_t* total) {
  IN_CONTEXT;
  return *free = device_bytes() - std::min(device_bytes(), current()->bytes_in_use), give(total, device_bytes());
}
Status cuMemGetAllocationGranularity(size_t* size, const void*, int) { return give(size, granule()); }
Status cuMemCreate(Memory** memory, size_t size, const void*, uint64_t) {
  IN_CONTEXT;
  OUTSIDE_CAPTURE;
  if (size == 0 || size % granule()) return INVALID_VALUE;
  if (must_fail_allocation() || size > device_bytes() - std::min(device_bytes(), current()->bytes_in_use)) {
    return NO_MEMORY;
  }
  current()->bytes_in_use += size;
  return give(memory, new Memory{size});
}
Status cuMemRelease(Memory* memory) {
  IN_CONTEXT;
  if (!memory->is_mapped) current()->bytes_in_use -= memory->size;
  return delete memory, SUCCESS;
}
Status cuMemAddressReserve(void** address, size_t size, size_t, uint64_t, uint64_t) {
  return posix_memalign(address, 256, size) ? NO_MEMORY : SUCCESS;
}
Status cuMemAddressFree(void* address, size_t) { return free(address), SUCCESS; }
Status cuMemMap(void* address, size_t size, size_t offset, Memory* memory, uint64_t) {
  IN_CONTEXT;
  if (size != memory->size || offset) return INVALID_VALUE;
  memset(address, 0xcd, size);
  return give(&memory->is_mapped, true);
}
Status cuMemSetAccess(uint64_t address, size_t size, const int* description, size_t) {
  IN_CONTEXT;
  const int ordinal = description[1];
  const bool is_for_peer = &driver.devices[ordinal] != current();
  if (is_for_peer && !current()->memory.count(address)) return INVALID_VALUE;
  return give(&driver.devices[ordinal].memory[address], size);
}
Status cuMemUnmap(void* address, size_t size) {
  IN_CONTEXT;
  OUTSIDE_CAPTURE;
  const auto range = current()->memory.extract((uint64_t)address);
  if (range.empty() || range.mapped() != size) sim::die("an unmapping of unknown memory");
  for (Device& peer : driver.devices) peer.memory.erase((uint64_t)address);
  explicit_bzero(address, size);
  current()->bytes_in_use -= size;
  return SUCCESS;
}

Status cuMemHostRegister_v2(void* address, size_t size, unsigned) {
  IN_CONTEXT;
  OUTSIDE_CAPTURE;
  if (setting("WARPQUET_SIM_NO_REGISTER", 0)) return NOT_SUPPORTED;
  if (must_fail_allocation()) return NO_MEMORY;
  return driver.pinned_memory.emplace((uint64_t)address, size).second ? SUCCESS : INVALID_VALUE;
}
Status cuMemHostAlloc(void** address, size_t size, unsigned) {
  IN_CONTEXT;
  OUTSIDE_CAPTURE;
  if (must_fail_allocation() || posix_memalign(address, 4096, size)) return NO_MEMORY;
  return give(&driver.pinned_memory[(uint64_t)*address], size);
}
Status cuMemFreeHost(void* address) {
  IN_CONTEXT;
  OUTSIDE_CAPTURE;
  return driver.pinned_memory.erase((uint64_t)address) ? (free(address), SUCCESS) : INVALID_VALUE;
}
Status cuMemHostGetDevicePointer_v2(uint64_t* on_device, void* address, unsigned) {
  IN_CONTEXT;
  *on_device = (uint64_t)address;
  return driver.pinned_memory.count(*on_device) ? SUCCESS : INVALID_VALUE;
}
Status cuMemHostUnregister(void* address) {
  IN_CONTEXT;
  OUTSIDE_CAPTURE;
  return driver.pinned_memory.erase((uint64_t)address) ? SUCCESS : INVALID_VALUE;
}

Status cuMemcpyHtoDAsync_v2(void* to, const void* from, size_t size, Stream* stream) {
  IN_CONTEXT_OF(stream);
  driver.counts["uploads"]++;
  return queue_copy(stream, to, stream->device->memory, from, driver.pinned_memory, size);
}
Status cuMemcpyDtoHAsync_v2(void* to, const void* from, size_t size, Stream* stream) {
  IN_CONTEXT_OF(stream);
  return queue_copy(stream, to, driver.pinned_memory, from, stream->device->memory, size);
}
Status cuMemcpyDtoDAsync_v2(void* to, const void* from, size_t size, Stream* stream) {
  IN_CONTEXT_OF(stream);
  return queue_copy(stream, to, stream->device->memory, from, stream->device->memory, size);
}
Status cuMemsetD8Async(void* to, unsigned char byte, size_t size, Stream* stream) {
  IN_CONTEXT_OF(stream);
  stream->queue.push_back([=] {
    require_inside(stream->device->memory, (uint64_t)to, size, "a fill leaves its device allocation");
    memset(to, byte, size);
  });
  return SUCCESS;
}

// For tests: "launches", "waits" (those that had to run a kernel), "uploads", "streams", live "events", or the
// launches of one kernel.
uint64_t warpquet_sim_count(const char* what) {
  const std::lock_guard lock(driver.mutex);
  return driver.counts[what];
}

}  // extern "C"
