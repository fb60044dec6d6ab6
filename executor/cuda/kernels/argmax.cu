/* The position of the first extreme, or of the first NaN: among several, CuPy's own would choose any.
 * EXTREME(x, y) is the maximum or the minimum, which keeps a NaN. TEAM threads share each search. */
extern "C" __global__ void argmax(i64 *result, const T *x, i64 before, i64 along, i64 after) {
    const int lane = threadIdx.x % TEAM;
    FOR_EACH_TEAM(i64, i, before * after, TEAM) {
        const T *const line = x + i / after * along * after + i % after;
        T best = line[0];
        i64 at = 0;
        for (i64 j = lane; j < along; j += TEAM) {
            const T found = EXTREME(line[j * after], best);
            if (found != best && best == best) best = found, at = j;
        }
        const T extreme = across_team<TEAM>(best, [](T a, T b) -> T { return EXTREME(a, b); });
        at =
            across_team<TEAM>(best == extreme || best != best ? at : along, [](i64 a, i64 b) { return smaller(a, b); });
        if (lane == 0) result[i] = at;
    }
}
