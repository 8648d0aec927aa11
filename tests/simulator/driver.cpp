// The driver calls that warpquet makes, served on the host.
//
// It is stricter than a GPU: queued work runs only when it is waited for, fresh and freed memory is poisoned, and
// a call without a current context fails.
//
//   WARPQUET_SIM_MEMORY   the device's size in bytes
//   WARPQUET_SIM_FAIL_AT  fails the Nth allocation and all later ones, counted from when the value last changed
#include <dlfcn.h>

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
  NO_DEVICE = 100,
  NO_CONTEXT = 201,
  NOT_FOUND = 500,
  NOT_READY = 600
};

struct Stream {
  std::deque<std::function<void()>> queue;
  uint64_t num_done = 0;

  uint64_t num_queued() const { return num_done + queue.size(); }

  void run_until(uint64_t count) {
    for (; num_done < count; num_done++, queue.pop_front()) queue.front()();
  }
};

struct Event {
  std::vector<std::pair<Stream*, uint64_t>> marks;
};

struct Function {
  std::string name;
  sim::Kernel kernel;
  unsigned shared_limit = 48 << 10;
  uint64_t num_launches = 0;
};

using Ranges = std::map<uint64_t, size_t>;

// Never destroyed, since threads may still call in while the process exits.
struct Driver {
  std::mutex mutex;
  std::vector<Stream*> streams;
  std::map<std::string, Function> functions;
  Ranges device_memory, pinned_memory;
  uint64_t bytes_in_use = 0, bytes_reserved = 0, num_launches = 0, num_launches_run = 0, num_waits = 0, num_uploads = 0;
  uint64_t fail_at = 0, num_allocations = 0;
}& driver = *new Driver;

thread_local unsigned context_depth = 0;
thread_local int capture_mode = 0;

uint64_t setting(const char* name, uint64_t otherwise) {
  const char* text = getenv(name);
  return text ? strtoull(text, nullptr, 10) : otherwise;
}

uint64_t device_bytes() { return setting("WARPQUET_SIM_MEMORY", 8ull << 30); }

void require_inside(const Ranges& ranges, uint64_t address, size_t size, const char* problem) {
  auto range = ranges.upper_bound(address);
  if (size && (range-- == ranges.begin() || address + size > range->first + range->second)) sim::die(problem);
}

void wait_for(const Event& event) {
  const uint64_t launches_run = driver.num_launches_run;
  for (const auto& [stream, count] : event.marks) stream->run_until(count);
  driver.num_waits += driver.num_launches_run > launches_run;
}

Event everything() {
  Event event;
  for (Stream* stream : driver.streams) event.marks.emplace_back(stream, stream->num_queued());
  return event;
}

Status queue_copy(Stream* stream, void* to, const void* from, size_t size, const void* on_device, const void* on_host) {
  stream->queue.push_back([=] {
    require_inside(driver.device_memory, (uint64_t)on_device, size, "a copy leaves its device allocation");
    require_inside(driver.pinned_memory, (uint64_t)on_host, size, "a copy leaves pinned memory");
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

#define IN_CONTEXT                           \
  if (context_depth == 0) return NO_CONTEXT; \
  const std::lock_guard lock(driver.mutex)

extern "C" {

Status cuInit(unsigned) {
  const char* visible = getenv("CUDA_VISIBLE_DEVICES");
  return visible && *visible != '0' ? NO_DEVICE : SUCCESS;
}
Status cuDriverGetVersion(int* version) { return give(version, 12090); }
Status cuDeviceGetCount(int* count) { return give(count, 1); }
Status cuGetErrorString(int status, const char** text) {
  return give(text, status == NO_MEMORY ? "out of memory" : "refused by the simulator");
}
Status cuDeviceGetName(char* name, int size, int) { return strncpy(name, "warpquet simulator", size), SUCCESS; }
Status cuDeviceTotalMem_v2(size_t* total, int) { return give(total, device_bytes()); }
Status cuDeviceGetAttribute(int* value, int attribute, int) {
  constexpr int MAJOR = 75, MINOR = 76;
  return attribute == MAJOR || attribute == MINOR ? give(value, attribute == MAJOR ? 9 : 0) : INVALID_VALUE;
}

Status cuDevicePrimaryCtxRetain(void** context, int) { return give(context, &driver); }
Status cuCtxPushCurrent_v2(void*) { return context_depth++, SUCCESS; }
Status cuCtxPopCurrent_v2(void**) { return context_depth ? (context_depth--, SUCCESS) : NO_CONTEXT; }
Status cuCtxGetCurrent(void** context) { return give(context, context_depth ? &driver : nullptr); }
Status cuCtxGetDevice(int* device) { return context_depth ? give(device, 0) : NO_CONTEXT; }
Status cuThreadExchangeStreamCaptureMode(int* mode) { return std::swap(*mode, capture_mode), SUCCESS; }
Status cuCtxRecordEvent(void*, Event* event) {
  IN_CONTEXT;
  return give(event, everything());
}

Status cuModuleLoadData(void** module, const void* image) {
  IN_CONTEXT;
  return memcmp(image, "\177ELF", 4) ? INVALID_VALUE : give(module, &driver);
}
Status cuModuleGetFunction(Function** function, void*, const char* name) {
  IN_CONTEXT;
  Dl_info self;
  dladdr((void*)cuInit, &self);
  const auto kernel = (sim::Kernel)dlsym(dlopen(self.dli_fname, RTLD_NOW), name);
  return kernel ? give(function, &(driver.functions[name] = {name, kernel})) : NOT_FOUND;
}
Status cuFuncSetAttribute(Function* function, int, int value) { return give(&function->shared_limit, value); }
Status cuLaunchKernel(Function* function, unsigned blocks, unsigned, unsigned, unsigned threads, unsigned, unsigned,
                      unsigned shared, Stream* stream, sim::Argument** arguments, void**) {
  IN_CONTEXT;
  if (shared > function->shared_limit) return INVALID_VALUE;
  driver.num_launches++, function->num_launches++;
  stream->queue.push_back([=, argument = **arguments] {
    require_inside(driver.device_memory, argument.words[0], 1, "a launch outlives its jobs");
    sim::run_grid(function->kernel, function->name.c_str(), argument, blocks, threads, shared);
    driver.num_launches_run++;
  });
  return SUCCESS;
}

Status cuStreamCreate(Stream** stream, unsigned) {
  IN_CONTEXT;
  return give(stream, driver.streams.emplace_back(new Stream));
}
Status cuStreamSynchronize(Stream* stream) {
  IN_CONTEXT;
  return wait_for({{{stream, stream->num_queued()}}}), SUCCESS;
}

Status cuEventCreate(Event** event, unsigned) {
  IN_CONTEXT;
  return give(event, new Event);
}
Status cuEventDestroy_v2(Event* event) { return delete event, SUCCESS; }
Status cuEventRecord(Event* event, Stream* stream) {
  IN_CONTEXT;
  return give(event, Event{{{stream, stream->num_queued()}}});
}
Status cuEventSynchronize(Event* event) {
  IN_CONTEXT;
  return wait_for(*event), SUCCESS;
}
Status cuStreamWaitEvent(Stream* stream, Event* event, unsigned) {
  IN_CONTEXT;
  stream->queue.push_back([marks = event->marks] {
    for (const auto& [other, count] : marks) other->run_until(count);
  });
  return SUCCESS;
}
Status cuEventQuery(Event* event) {
  IN_CONTEXT;
  for (const auto& [stream, count] : event->marks) {
    if (stream->num_done < count) return NOT_READY;
  }
  return SUCCESS;
}

Status cuMemGetInfo_v2(size_t* free, size_t* total) {
  IN_CONTEXT;
  return *free = device_bytes() - driver.bytes_reserved, give(total, device_bytes());
}
Status cuMemPoolCreate(void** pool, const void*) { return give(pool, &driver); }
Status cuMemPoolSetAttribute(void*, int, void*) { return SUCCESS; }
Status cuMemPoolGetAttribute(void*, int, uint64_t* reserved) {
  IN_CONTEXT;
  return give(reserved, driver.bytes_reserved);
}
Status cuMemPoolTrimTo(void*, uint64_t kept) {
  IN_CONTEXT;
  return give(&driver.bytes_reserved, std::max(driver.bytes_in_use, std::min(driver.bytes_reserved, kept)));
}
Status cuMemAllocFromPoolAsync(void** address, size_t size, void*, Stream*) {
  IN_CONTEXT;
  if (const uint64_t fail_at = setting("WARPQUET_SIM_FAIL_AT", 0); fail_at != driver.fail_at) {
    driver.fail_at = fail_at, driver.num_allocations = 0;
  }
  const bool fails = driver.fail_at && ++driver.num_allocations >= driver.fail_at;
  if (fails || driver.bytes_in_use + size > device_bytes() || posix_memalign(address, 256, size)) return NO_MEMORY;
  memset(*address, 0xcd, size);
  driver.device_memory[(uint64_t)*address] = size;
  driver.bytes_in_use += size;
  return give(&driver.bytes_reserved, std::max(driver.bytes_reserved, driver.bytes_in_use));
}
Status cuMemFreeAsync(void* address, Stream* stream) {
  IN_CONTEXT;
  const auto range = driver.device_memory.extract((uint64_t)address);
  if (range.empty() || !stream->queue.empty()) sim::die("a free of unknown memory, or on a busy stream");
  explicit_bzero(address, range.mapped());
  free(address);
  driver.bytes_in_use -= range.mapped();
  return SUCCESS;
}

Status cuMemHostRegister_v2(void* address, size_t size, unsigned) {
  IN_CONTEXT;
  return driver.pinned_memory.emplace((uint64_t)address, size).second ? SUCCESS : INVALID_VALUE;
}
Status cuMemHostUnregister(void* address) {
  IN_CONTEXT;
  return driver.pinned_memory.erase((uint64_t)address) ? SUCCESS : INVALID_VALUE;
}

Status cuMemcpyHtoDAsync_v2(void* to, const void* from, size_t size, Stream* stream) {
  IN_CONTEXT;
  driver.num_uploads++;
  return queue_copy(stream, to, from, size, to, from);
}
Status cuMemcpyDtoHAsync_v2(void* to, const void* from, size_t size, Stream* stream) {
  IN_CONTEXT;
  return queue_copy(stream, to, from, size, from, to);
}
Status cuMemcpyDtoDAsync_v2(void* to, const void* from, size_t size, Stream* stream) {
  IN_CONTEXT;
  stream->queue.push_back([=] {
    for (const void* end : {from, (const void*)to}) {
      require_inside(driver.device_memory, (uint64_t)end, size, "a copy leaves its device allocation");
    }
    memcpy(to, from, size);
  });
  return SUCCESS;
}
Status cuMemsetD8Async(void* to, unsigned char byte, size_t size, Stream* stream) {
  IN_CONTEXT;
  stream->queue.push_back([=] {
    require_inside(driver.device_memory, (uint64_t)to, size, "a fill leaves its device allocation");
    memset(to, byte, size);
  });
  return SUCCESS;
}

// For tests: "launches", "waits" (those that had to run a kernel), "uploads", or the launches of one kernel.
uint64_t warpquet_sim_count(const char* what) {
  const std::lock_guard lock(driver.mutex);
  const std::string name = what;
  if (name == "launches") return driver.num_launches;
  if (name == "waits") return driver.num_waits;
  if (name == "uploads") return driver.num_uploads;
  return driver.functions.count(name) ? driver.functions[name].num_launches : 0;
}

}  // extern "C"
