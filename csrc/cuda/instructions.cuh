// The PTX instructions that the tensor-core kernels use, one function for each. Addresses in
// shared memory are 32-bit numbers.
#pragma once

#include "common.cuh"

namespace clstance::cuda {

// The block's dynamic shared memory, from its first multiple of 1,024 bytes.
__device__ inline uint32_t aligned_shared() {
  extern __shared__ char dynamic_shared[];
  return (uint32_t(__cvta_generic_to_shared(dynamic_shared)) + 1023) & ~1023u;
}

template <typename T>
__device__ inline const T& in_shared(uint32_t address) {
  return *static_cast<const T*>(__cvta_shared_to_generic(address));
}

__device__ inline void copy_16_bytes(uint32_t to, const void* from) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(to), "l"(from) : "memory");
}

__device__ inline void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Waits for all of this thread's groups of copies but the last kPending.
template <int kPending>
__device__ inline void await_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
}

__device__ inline float fast_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// Transposes the warp's 8 × 8 matrix of 16-bit elements.
__device__ inline uint32_t transpose_8x8(uint32_t pair) {
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(pair));
  return pair;
}

// Four 8 × 8 matrices; each lane gives the address of one row.
template <bool kTransposed>
__device__ inline void load_matrices(uint32_t (&to)[4], uint32_t address) {
#define CLSTANCE_LOAD(variant)                                                            \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" variant ".shared.b16 {%0,%1,%2,%3}, [%4];" \
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])                       \
               : "r"(address)                                                             \
               : "memory")
  if constexpr (kTransposed) {
    CLSTANCE_LOAD(".trans");
  } else {
    CLSTANCE_LOAD("");
  }
#undef CLSTANCE_LOAD
}

#define CLSTANCE_4(d, i) "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3])
#define CLSTANCE_16(d, i) \
  CLSTANCE_4(d, i), CLSTANCE_4(d, i + 4), CLSTANCE_4(d, i + 8), CLSTANCE_4(d, i + 12)
#define CLSTANCE_32(d, i) CLSTANCE_16(d, i), CLSTANCE_16(d, i + 16)
#define CLSTANCE_FOR_TYPE(T, instruction)    \
  if constexpr (std::is_same_v<T, __half>) { \
    instruction("f16.f16");                  \
  } else {                                   \
    instruction("bf16.bf16");                \
  }

// One warp: d (16 × 8) += a (16 × 16) × b (16 × 8).
template <typename T>
__device__ inline void warp_product(float* d, const uint32_t (&a)[4], uint32_t b0, uint32_t b1){
#define CLSTANCE_MMA(types)                                   \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." types          \
      ".f32 "                                                 \
      "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};" \
      : CLSTANCE_4(d, 0)                                      \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
    CLSTANCE_FOR_TYPE(T, CLSTANCE_MMA)
#undef CLSTANCE_MMA
}

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

#define CLSTANCE_FIRST_32                                                                          \
  "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,%16,%17,%18,%19,%20,%21,%22,%23,%24,%25," \
  "%26,%27,%28,%29,%30,%31"
#define CLSTANCE_FIRST_64                                                                     \
  CLSTANCE_FIRST_32                                                                           \
  ",%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47,%48,%49,%50,%51,%52,%53," \
  "%54,%55,%56,%57,%58,%59,%60,%61,%62,%63"

// Rows of 128 bytes with the 128-byte swizzle, so groups of 8 rows are 1,024 bytes apart.
// `next_panel` is the distance to the next 64 columns.
__device__ inline uint64_t describe(uint32_t address, uint32_t next_panel = 16) {
  constexpr uint64_t kLayout = (uint64_t{1} << 62) | (uint64_t{1024 >> 4} << 32);
  return kLayout | (((address & 0x3ffff) >> 4) + (next_panel >> 4 << 16));
}

// Four warps: d (64 × 2N) = a (64 × 16) × bᵀ (2N × 16), plus d if `add`.
template <typename T, int N>
__device__ inline void group_product(float (&d)[N], uint64_t a, uint64_t b, bool add) {
#define CLSTANCE_NARROW(types)                                                   \
  asm volatile(                                                                  \
      "{.reg .pred add; setp.ne.b32 add, %34, 0;"                                \
      "wgmma.mma_async.sync.aligned.m64n64k16.f32." types " {" CLSTANCE_FIRST_32 \
      "}, %32, %33, add, 1, 1, 0, 0;}"                                           \
      : CLSTANCE_32(d, 0)                                                        \
      : "l"(a), "l"(b), "r"(int{add}))
#define CLSTANCE_WIDE(types)                                                      \
  asm volatile(                                                                   \
      "{.reg .pred add; setp.ne.b32 add, %66, 0;"                                 \
      "wgmma.mma_async.sync.aligned.m64n128k16.f32." types " {" CLSTANCE_FIRST_64 \
      "}, %64, %65, add, 1, 1, 0, 0;}"                                            \
      : CLSTANCE_32(d, 0), CLSTANCE_32(d, 32)                                     \
      : "l"(a), "l"(b), "r"(int{add}))
  if constexpr (N == 32) {
    CLSTANCE_FOR_TYPE(T, CLSTANCE_NARROW)
  } else {
    CLSTANCE_FOR_TYPE(T, CLSTANCE_WIDE)
  }
#undef CLSTANCE_NARROW
#undef CLSTANCE_WIDE
}

// Four warps: d (64 × 128) += a (64 × 16, in registers) × b (16 × 128).
template <typename T>
__device__ inline void group_product(float (&d)[64], const uint32_t (&a)[4], uint64_t b){
#define CLSTANCE_FROM_REGISTERS(types)                                            \
  asm volatile(                                                                   \
      "{.reg .pred add; setp.ne.b32 add, 1, 0;"                                   \
      "wgmma.mma_async.sync.aligned.m64n128k16.f32." types " {" CLSTANCE_FIRST_64 \
      "}, {%64,%65,%66,%67}, %68, add, 1, 1, 1;}"                                 \
      : CLSTANCE_32(d, 0), CLSTANCE_32(d, 32)                                     \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b))
    CLSTANCE_FOR_TYPE(T, CLSTANCE_FROM_REGISTERS)
#undef CLSTANCE_FROM_REGISTERS
}

// Four warps: d (64 × 64) = a (64 × 16 float16, in registers) × bᵀ (64 × 16), plus d if `add`.
__device__ inline void group_product(float (&d)[32], const uint32_t (&a)[4], uint64_t b, bool add) {
  asm volatile(
      "{.reg .pred add; setp.ne.b32 add, %37, 0;"
      "wgmma.mma_async.sync.aligned.m64n64k16.f32.f16.f16 {" CLSTANCE_FIRST_32
      "}, {%32,%33,%34,%35}, %36, add, 1, 1, 0;}"
      : CLSTANCE_32(d, 0)
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "r"(int{add}));
}

// Group products run on after they are issued. These keep the compiler from moving any use of
// their registers into that time.
template <int N>
__device__ inline void pin(float (&values)[N]) {
#pragma unroll
  for (int i = 0; i < N; ++i) asm volatile("" : "+f"(values[i])::"memory");
}

template <int N>
__device__ inline void pin(uint32_t (&values)[N][4]) {
#pragma unroll
  for (int i = 0; i < 4 * N; ++i) asm volatile("" : "+r"(values[i / 4][i % 4])::"memory");
}

template <typename... Registers>
__device__ inline void begin_products(Registers&... registers) {
  (pin(registers), ...);
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

template <typename... Registers>
__device__ inline void await_products(Registers&... registers) {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
  asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
  (pin(registers), ...);
}

#else

template <typename... Registers>
__device__ inline void begin_products(Registers&...) {}

template <typename... Registers>
__device__ inline void await_products(Registers&...) {}

#endif

}  // namespace clstance::cuda
