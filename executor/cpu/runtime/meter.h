/* What a program that is being profiled calls between its steps. See executor/meter.py. */
#ifndef DY2STATIC_METER_H
#define DY2STATIC_METER_H

#include <stdint.h>
#include <stdlib.h>
#include <time.h>

#include "dy2static.h"

/* It lies in an array of the caller's, which cpu/metered.py lays out and reads. */
typedef struct {
    i64 step, start;            /* Of the lap under way. */
    i64 lap_count, most_laps;   /* Of those that are listed. */
    i64 step_count, saved_count;
    i64 tables[]; /* A count and a time for each step and for the end; the saved bytes; the listed laps. */
} Meter;

static __attribute__((noinline)) void meter_begin(Meter *meter, i64 step) {
    struct timespec clock;
    clock_gettime(CLOCK_MONOTONIC, &clock);
    const i64 now = clock.tv_sec * 1000000000LL + clock.tv_nsec;
    meter->tables[2 * meter->step + 1] += now - meter->start;
    meter->tables[2 * step]++;
    meter->step = step, meter->start = now;
    if (meter->lap_count < meter->most_laps) {
        i64 *lap = meter->tables + 2 * (meter->step_count + 1) + meter->saved_count + 2 * meter->lap_count++;
        lap[0] = step, lap[1] = now;
    }
}

/* A hash set of the addresses that have been weighed, since several saved values may be one buffer. */
typedef struct {
    const void **cells;
    i64 count, capacity;
} Weighed;

/* Whether the address is new. Without the memory to tell, it is taken to be. */
static int meter_is_new(Weighed *set, const void *address) {
    if (2 * set->count >= set->capacity) {
        Weighed grown = {calloc(4 * set->count + 64, sizeof address), 0, 4 * set->count + 64};
        if (!grown.cells) return 1;
        for (i64 i = 0; i < set->capacity; i++)
            if (set->cells[i]) meter_is_new(&grown, set->cells[i]);
        free(set->cells);
        *set = grown;
    }
    i64 i = ((uint64_t)(uintptr_t)address * 0x9E3779B97F4A7C15u >> 24) % set->capacity;
    while (set->cells[i] && set->cells[i] != address) i = (i + 1) % set->capacity;
    if (set->cells[i]) return 0;
    set->cells[i] = address, set->count++;
    return 1;
}

/* The bytes of a tensor inside `depth` lists. Memory that the caller lent takes none. */
static i64 meter_weight(Call *call, Weighed *weighed, const Slot *slot, int depth, int rank, i64 item_size) {
    i64 bytes = 0;
    if (depth) {
        for (i64 i = 0; i < d2s_list_extent(slot->owner); i++)
            if (d2s_list_has(slot->owner, i))
                bytes += meter_weight(call, weighed, d2s_list_get(call, 0, slot->owner, i), depth - 1, rank, item_size);
    } else if (!rank || (slot->owner && meter_is_new(weighed, slot->data.pointer))) {
        bytes = item_size;
        for (int axis = 0; axis < rank; axis++) bytes *= slot->sizes[axis];
    }
    return bytes;
}

static inline void meter_saved(Meter *meter, i64 number, i64 bytes) {
    meter->tables[2 * (meter->step_count + 1) + number] += bytes;
}

#endif
