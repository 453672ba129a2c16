// Kernels that are wrong on purpose, to show that the simulator notices. See test_simulator.py.
#include <map>

#include "instructions.h"

namespace {

using namespace clstance::cuda;

// Each runs as two blocks of 64 threads, with 128 written floats in `given` and none in `fresh`.
using Kernel = void (*)(float* given, float* fresh);

int index() { return blockIdx.x * blockDim.x + threadIdx.x; }

// Each thread writes to shared memory, and reads what the thread at a distance wrote.
template <int kDistance, void (*wait)()>
void pass_on(float* given, float* fresh) {
  __shared__ float values[64];
  values[threadIdx.x] = given[index()];
  wait();
  fresh[index()] = values[threadIdx.x ^ kDistance];
}

template <int kPending>
void copy(float* given, float* fresh) {
  copy_16_bytes(16 * threadIdx.x, given);
  commit_copies();
  await_copies<kPending>();
  fresh[index()] = in_shared<float>(16 * threadIdx.x);
}

void shuffle() { __shfl_xor_sync(~0u, 0, 1); }

Kernel find(const char* name) {
  const std::map<std::string, Kernel> kernels = {
      {"block barrier", pass_on<32, __syncthreads>},
      {"warp barrier", pass_on<1, __syncwarp>},
      {"awaited copy", copy<0>},
      {"warp barrier between warps", pass_on<32, __syncwarp>},
      {"shuffle as a barrier", pass_on<1, shuffle>},
      {"pending copy", copy<1>},
      {"two blocks write", [](float*, float* fresh) { fresh[threadIdx.x] = 1; }},
      {"write after read", [](float* given, float*) { given[index()] = given[127]; }},
      {"unwritten", [](float* given, float* fresh) { given[index()] = fresh[index()]; }},
      {"past the end", [](float* given, float* fresh) { fresh[index()] = given[index() + 1]; }},
      {"past shared", [](float*, float* fresh) { fresh[index()] = in_shared<float>(1024); }},
      {"misaligned", [](float* given, float* fresh) { *fresh = ((float2*)(given + 1))->x; }},
      {"half a block", [](float*, float*) { threadIdx.x < 32 ? __syncthreads() : void(); }},
      {"half a warp", [](float*, float*) { threadIdx.x < 16 ? shuffle() : void(); }},
  };
  return kernels.at(name);
}

}  // namespace

extern "C" [[gnu::visibility("default")]] const char* fault_of(const char* name, float* given,
                                                               float* fresh) {
  find(name) % simulator::Launch(2, 64, 1024, nullptr)(given, fresh);
  return cudaGetLastError();
}
