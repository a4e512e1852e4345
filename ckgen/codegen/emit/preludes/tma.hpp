struct alignas(64) tensor_map { u64 opaque[16]; };

CKGEN_INLINE void prefetch_tensor_map(const tensor_map& map) {
    asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

CKGEN_INLINE void publish_to_tma() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

template <int InFlight> CKGEN_INLINE void tma_store_wait() {
    asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(InFlight) : "memory");
}

CKGEN_INLINE void mbarrier_init(char* mbarrier, u32 arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(lds_address(mbarrier)), "r"(arrivals) : "memory");
}

CKGEN_INLINE void mbarrier_arrive(char* mbarrier) {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(lds_address(mbarrier)) : "memory");
}

// Arrives at the same place in the cluster's workgroup number `rank`.
CKGEN_INLINE void mbarrier_arrive_in(char* mbarrier, u32 rank) {
    asm volatile("{ .reg .b32 at; mapa.shared::cluster.u32 at, %0, %1; mbarrier.arrive.shared::cluster.b64 _, [at]; }"
                 ::"r"(lds_address(mbarrier)), "r"(rank) : "memory");
}

CKGEN_INLINE void mbarrier_expect(char* mbarrier, u32 bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
                 ::"r"(lds_address(mbarrier)), "r"(bytes) : "memory");
}

CKGEN_INLINE void mbarrier_wait(char* mbarrier, u32 parity) {
    asm volatile("{ .reg .pred done; again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1; "
                 "@!done bra again; }"
                 ::"r"(lds_address(mbarrier)), "r"(parity) : "memory");
}

// It must not be `.relaxed`: a workgroup could then end while an arrival from the other is still on its way.
CKGEN_INLINE void sync_cluster() { asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory"); }

CKGEN_INLINE void wgmma_begin() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
CKGEN_INLINE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int InFlight> CKGEN_INLINE void wgmma_wait() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(InFlight) : "memory");
}

// Keeps the compiler from moving a use of the sums across this point.
template <int Count> CKGEN_INLINE void pin_registers(vec<fp32, 4> (&sums)[Count]) {
    #pragma unroll
    for (int i = 0; i < 4 * Count; ++i) asm volatile("" : "+f"(sums[i / 4].word[i % 4])::"memory");
}

// A tile in swizzled rows, which come in groups of 8. The swizzle follows the address, so any row can be the first.
CKGEN_INLINE u64 wgmma_operand(const char* tile, u32 offset, u32 row_bytes, u32 box_bytes) {
    const u32 start = (lds_address(tile) & 0x3ffff) / 16 + offset / 16;
    const u64 swizzle = row_bytes == 128 ? 1 : row_bytes == 64 ? 2 : 3;
    return (swizzle << 62 | u64(8 * row_bytes / 16) << 32) | (start + (box_bytes / 16 << 16));
}
