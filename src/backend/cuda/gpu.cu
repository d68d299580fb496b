// simt.h and Device on NVIDIA's runtime. The only file that nvcc compiles, and the only one that the host cannot test.
#include <cuda_runtime.h>

#include "backend/cuda/device.h"
#include "backend/cuda/launch.h"
#include "base/fail.h"

namespace brinco::cuda {

constexpr unsigned kAllLanes = 0xffffffffU;

BRINCO_DEVICE int thread_index() { return static_cast<int>(threadIdx.x); }
BRINCO_DEVICE int block_threads() { return static_cast<int>(blockDim.x); }
BRINCO_DEVICE Dim3 block_index() {
  return {static_cast<int>(blockIdx.x), static_cast<int>(blockIdx.y), static_cast<int>(blockIdx.z)};
}

BRINCO_DEVICE void sync_block(int /*line*/) { __syncthreads(); }
BRINCO_DEVICE void sync_warp(int /*line*/) { __syncwarp(); }
BRINCO_DEVICE float shuffle(float value, int from_lane, int /*line*/) {
  return __shfl_sync(kAllLanes, value, from_lane);
}
BRINCO_DEVICE int warp_max(int value, int /*line*/) { return __reduce_max_sync(kAllLanes, value); }

template <typename T>
BRINCO_DEVICE T load(const T* from) {
  __builtin_assume(__isGlobal(from));
  return *from;
}

template <typename T>
BRINCO_DEVICE void store(T* to, T value) {
  *to = value;
}

BRINCO_DEVICE Word load_once(const Word* from) {
  Word word;
  // Volatile, so that a load under a condition stays under it.
  asm volatile("ld.global.nc.L1::no_allocate.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(word.at[0]), "=r"(word.at[1]), "=r"(word.at[2]), "=r"(word.at[3])
               : "l"(__cvta_generic_to_global(from)));
  return word;
}

BRINCO_DEVICE void fence() { __threadfence(); }

BRINCO_DEVICE bool arrive(unsigned* counter, int expected) {
  const auto last = static_cast<unsigned>(expected - 1);
  __threadfence();
  const bool is_last = atomicInc(counter, last) == last;  // which wraps to 0
  __threadfence();
  return is_last;
}

BRINCO_DEVICE Quad load_fresh(const Quad* from) {
  const float4 quad = __ldcg(reinterpret_cast<const float4*>(from));
  return {{quad.x, quad.y, quad.z, quad.w}};
}

template <typename T>
BRINCO_DEVICE T load_shared(const std::byte* array, int /*bytes*/, int index) {
  return reinterpret_cast<const T*>(array)[index];
}

template <typename T>
BRINCO_DEVICE void store_shared(std::byte* array, int /*bytes*/, int index, T value) {
  reinterpret_cast<T*>(array)[index] = value;
}

BRINCO_DEVICE void start_copy(std::byte* array, int /*bytes*/, int index, const Word* from) {
  const auto to = static_cast<unsigned>(__cvta_generic_to_shared(reinterpret_cast<Word*>(array) + index));
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(to), "l"(__cvta_generic_to_global(from)) : "memory");
}

BRINCO_DEVICE void close_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

template <int kLater>
BRINCO_DEVICE void await_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kLater) : "memory");
}

BRINCO_DEVICE int dot_bytes(std::uint32_t a, std::uint32_t b, int total) {
  return __dp4a(static_cast<int>(a), static_cast<int>(b), total);
}
BRINCO_DEVICE float fused(float a, float b, float total) { return __fmaf_rn(a, b, total); }
BRINCO_DEVICE float square_root(float x) { return __fsqrt_rn(x); }

BRINCO_DEVICE float widen_half(std::uint16_t bits) {
  float x;
  asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
  return x;
}

BRINCO_DEVICE std::uint16_t round_to_half(float x) {
  std::uint16_t bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
  return bits;
}

namespace {

template <typename Kernel, typename Op>
__global__ void __launch_bounds__(Kernel::kMostThreads, Kernel::kBlocksPerCore) enter(const __grid_constant__ Op op) {
  __shared__ typename Kernel::Shared shared;
  Kernel::run(op, shared);
}

void check(cudaError_t status, const char* action) {
  if (status != cudaSuccess) fail("the GPU failed ", action, ": ", cudaGetErrorString(status));
}

std::string spell_version(int version) { return cat(version / 1000, ".", version % 1000 / 10); }

void require_gpu() {
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaSuccess && count > 0) return;
  int driver = 0;
  cudaDriverGetVersion(&driver);
  if (driver == 0) fail("no CUDA GPU can be used: NVIDIA's driver is not installed (libcuda.so.1 was not found)");
  fail("no CUDA GPU can be used: ", cudaGetErrorString(status == cudaSuccess ? cudaErrorNoDevice : status),
       " (the driver is for CUDA ", spell_version(driver), ", and this build for ", spell_version(CUDART_VERSION), ")");
}

// Every thread starts out on device 0, so none has to choose it.
class Gpu final : public Device {
 public:
  Gpu() {
    require_gpu();
    check(cudaGetDeviceProperties(&properties_, 0), "to describe itself");
    // The first call that needs a context, and so the first to find a GPU that is full or in exclusive use.
    if (const cudaError_t status = cudaSetDevice(0); status != cudaSuccess) {
      fail("the GPU ", name(), " cannot be used: ", cudaGetErrorString(status));
    }
    cudaFuncAttributes attributes;
    if (const cudaError_t status = cudaFuncGetAttributes(&attributes, enter<ScaleKernel, Scale>);
        status != cudaSuccess) {
      fail("the GPU ", name(), " (sm_", properties_.major, properties_.minor,
           ") cannot run this build's kernels: ", cudaGetErrorString(status),
           "; they need sm_80 or later, and a match in BRINCO_CUDA_ARCHITECTURES");
    }
    check(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking), "to start");
  }
  Gpu(const Gpu&) = delete;
  Gpu& operator=(const Gpu&) = delete;
  ~Gpu() override { cudaStreamDestroy(stream_); }

  std::string name() const override { return properties_.name; }
  std::size_t total_bytes() const override { return properties_.totalGlobalMem; }

  std::size_t free_bytes() const override {
    std::size_t free = 0;
    std::size_t total = 0;
    check(cudaMemGetInfo(&free, &total), "to report its memory");
    return free;
  }

  double peak_bandwidth() const override {
    int kilohertz = 0;
    if (cudaDeviceGetAttribute(&kilohertz, cudaDevAttrMemoryClockRate, 0) != cudaSuccess) return 0;
    return 2e3 * kilohertz * properties_.memoryBusWidth / 8;  // two transfers a cycle
  }

  std::byte* allocate(std::size_t bytes, Place place) override {
    if (place == Place::kDevice && bytes > total_bytes()) return nullptr;
    void* memory = nullptr;
    const cudaError_t status = place == Place::kDevice ? cudaMalloc(&memory, bytes) : cudaMallocHost(&memory, bytes);
    if (status == cudaErrorMemoryAllocation) return nullptr;
    check(status, "to allocate");
    return static_cast<std::byte*>(memory);
  }

  void release(std::byte* memory, Place place) noexcept override {
    cudaStreamSynchronize(stream_);
    place == Place::kDevice ? cudaFree(memory) : cudaFreeHost(memory);
  }

  void clear(std::byte* memory, std::size_t bytes) override {
    check(cudaMemsetAsync(memory, 0, bytes, stream_), "to clear memory");
  }

  void upload(std::byte* to, const std::byte* pinned, std::size_t bytes) override {
    check(cudaMemcpyAsync(to, pinned, bytes, cudaMemcpyHostToDevice, stream_), "to take a copy");
  }

  void download(std::byte* pinned, const std::byte* from, std::size_t bytes) override {
    check(cudaMemcpyAsync(pinned, from, bytes, cudaMemcpyDeviceToHost, stream_), "to give a copy");
  }

  void launch(const Operation& operation) override { std::visit(Launcher<Gpu>(*this), operation); }
  void finish() override { check(cudaStreamSynchronize(stream_), "to finish its work"); }

  template <typename Kernel, typename Op>
  void start(Dim3 grid, int threads, const Op& op) {
    void* arguments[] = {const_cast<Op*>(&op)};
    check(cudaLaunchKernel(enter<Kernel, Op>, dim3(grid.x, grid.y, grid.z), dim3(threads), arguments, 0, stream_),
          "to start a kernel");
  }

 private:
  cudaDeviceProp properties_{};
  cudaStream_t stream_ = nullptr;
};

}  // namespace

std::unique_ptr<Device> open_gpu() { return std::make_unique<Gpu>(); }

}  // namespace brinco::cuda
