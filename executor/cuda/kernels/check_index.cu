/* The host raises the fault at its next wait. Until then 0 stands in, so that no kernel reads out of bounds. */
extern "C" __global__ void check_index(i64 *result, const i64 *index, i64 count, i64 size, b8 wrap, u64 fault_address,
                                       i64 site) {
    FOR_EACH(i64, i, count) {
        const bool inside = index[i] < size && index[i] >= (wrap ? -size : 0);
        result[i] = !inside ? 0 : index[i] < 0 ? index[i] + size : index[i];
        u64 *const fault = (u64 *)fault_address;
        if (!inside && atomicCAS(fault, 0ULL, (u64)site) == 0) fault[1] = index[i], fault[2] = size;
    }
}
